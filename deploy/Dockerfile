# An image of an endpoint for DuckDB and PostgreSQL. Build it from the root of the repository:
#     docker build -f deploy/Dockerfile -t cloudfetch .

FROM python:3.12-bookworm AS build
ARG EXTRAS=cloud,postgresql
WORKDIR /source
COPY pyproject.toml setup.cfg setup.py MANIFEST.in README.md ./
COPY cloudfetch_dbapi cloudfetch_dbapi
COPY sqlalchemy_dialect sqlalchemy_dialect
RUN python -m venv /opt/cloudfetch \
    && CLOUDFETCH_REQUIRE_EXTENSIONS=1 /opt/cloudfetch/bin/pip install --no-cache-dir ".[$EXTRAS]"

FROM python:3.12-slim-bookworm
RUN useradd --uid 10001 --user-group --home-dir /var/lib/cloudfetch cloudfetch \
    && install -d -o cloudfetch -g cloudfetch -m 0700 /var/lib/cloudfetch /var/cache/cloudfetch
COPY --from=build /opt/cloudfetch /opt/cloudfetch
USER 10001:10001
WORKDIR /var/lib/cloudfetch
VOLUME ["/var/lib/cloudfetch", "/var/cache/cloudfetch"]

# Each variable sets the flag of its name. On this address the endpoint needs a token or tenants.
ENV PATH=/opt/cloudfetch/bin:$PATH \
    CLOUDFETCH_HOST=0.0.0.0 \
    CLOUDFETCH_STORE=/var/cache/cloudfetch \
    CLOUDFETCH_DRAIN_TIME=60s
EXPOSE 8815
ENTRYPOINT ["cloudfetch"]
CMD ["serve"]
