PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

# Tests start many processes, and without cached bytecode each would compile all its imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint bench soak dist clean

$(READY): setup.cfg setup.py $(shell find cloudfetch_dbapi -name '*.c' -o -name '*.h')
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[test]'
	touch $@

demo: $(READY)
	$(BIN)/cloudfetch demo

test: $(READY)
	$(BIN)/pytest -q -m 'not servers and not slow' -n 2 --dist loadfile --no-loadscope-reorder

test-all: $(READY)
	$(BIN)/pytest -q -m 'slow and not servers' -n 2 --dist loadfile
	$(BIN)/pytest -q -m servers -n 2 --dist loadgroup

bench: $(READY)
	$(BIN)/python -m tests.benchmarks.bench_postgresql
	$(BIN)/python -m tests.benchmarks.bench_embedded
	$(BIN)/python -m tests.benchmarks.bench_served
	$(BIN)/python -m tests.benchmarks.bench_small
	$(BIN)/python -m tests.benchmarks.bench_tenants
	$(BIN)/python -m tests.benchmarks.bench_everyday
	$(BIN)/python -m tests.benchmarks.bench_unread
	$(BIN)/python -m tests.benchmarks.bench_load
	$(BIN)/python -m tests.benchmarks.bench_upserts
	$(BIN)/python -m tests.benchmarks.bench_copy
	$(BIN)/python -m tests.benchmarks.bench_peers

soak: $(READY)
	$(BIN)/python -m tests.benchmarks.soak_driver
	$(BIN)/python -m tests.benchmarks.soak
	FULL_SIZE=1 $(BIN)/pytest -q tests/system/test_minio.py -k every_value
	FULL_SIZE=1 $(BIN)/pytest -q tests/endpoint/engines/postgresql/test_damage.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The wheel is built from the sdist, which so has to be complete. LDSHARED replaces Python's own
# link command, which may write the folder of this machine's Python into the extensions.
dist: $(READY)
	rm -rf build/dist
	CLOUDFETCH_REQUIRE_EXTENSIONS=1 LDSHARED='$(CC) -shared' \
		$(BIN)/uv build --no-cache --python $(PYTHON) --out-dir build/dist
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --strip --wheel-dir dist build/dist/*.whl
	mv build/dist/*.tar.gz dist

clean:
	rm -rf .venv .tools build dist *.egg-info
