"""Superset's engine spec for `cloudfetch+flight://`, whose SQL may be of any flavour."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from sqlalchemy.dialects import plugins
from sqlalchemy.engine import URL, CreateEnginePlugin, Dialect, Engine
from superset.sql.parse import SQLGLOT_DIALECTS

from ..superset.base import DriverSpec
from ..superset.grains import date_trunc, whole_units
from ..superset.grammars import AnyFlavour

if TYPE_CHECKING:
    from superset.models.core import Database
    from superset.sql.parse import Table


class ConnectAtOnce(CreateEnginePlugin):
    """An engine plugin that connects as soon as the engine is created.

    The dialect learns the server's quoting by connecting, and Superset compiles SQL before that.
    """

    def update_url(self, url: URL) -> URL:
        return url

    def engine_created(self, engine: Engine) -> None:
        engine.connect().close()


plugins.register("cloudfetch_connect", __name__, ConnectAtOnce.__name__)
SQLGLOT_DIALECTS.setdefault("cloudfetch_flight", AnyFlavour)


class CloudFetchFlightEngineSpec(DriverSpec):
    """Superset's engine spec for a Flight SQL server."""

    # Superset picks a spec by backend and driver, and then its SQL flavour by `engine`.
    engine = "cloudfetch_flight"
    engine_aliases: ClassVar = {"cloudfetch"}
    drivers: ClassVar = {"flight": "Cloud Fetch for Python"}
    default_driver = "flight"
    engine_name = "Cloud Fetch (Flight SQL)"
    sqlalchemy_uri_placeholder = "cloudfetch+flight://token:SECRET@host:port"

    _time_grain_expressions = whole_units(date_trunc)

    @staticmethod
    def update_params_from_encrypted_extra(database: Database, params: dict[str, Any]) -> None:
        DriverSpec.update_params_from_encrypted_extra(database, params)
        params["plugins"] = ["cloudfetch_connect"]

    @classmethod
    def select_star(cls, database: Database, table: Table, dialect: Dialect, **options: Any) -> str:
        with cls.get_engine(database) as engine:
            return str(super().select_star(database, table, engine.dialect, **options))
