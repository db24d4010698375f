"""The path of a URL with a host names the catalog."""

import pytest
import sqlalchemy as sa

import cloudfetch_dbapi
from tests.support import servers


@pytest.mark.parametrize(
    ("ending", "connect_args", "catalog"),
    [
        ("/shop", {}, "shop"),
        ("/caf%C3%A9%20100%25", {}, "café 100%"),
        ("/missing", {"catalog": "shop"}, "shop"),
    ],
)
def test_the_path_names_the_catalog(ending, connect_args, catalog):
    with servers.serve_in_process() as url:
        with cloudfetch_dbapi.connect(url) as connection:
            connection.execute(f"""ATTACH ':memory:' AS "{catalog}" """)
        engine = sa.create_engine(url + ending, connect_args=connect_args, future=True)
        with engine.connect() as db:
            assert db.scalar(sa.text("SELECT current_catalog()")) == catalog
        engine.dispose()
