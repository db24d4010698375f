"""Real Superset, in an environment of its own, and a headless Chromium to look at it."""

import json
import os
import shutil
import subprocess
import tempfile
import urllib.error
import urllib.request
import uuid
from contextlib import contextmanager
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlencode

from .servers import answers, free_port, running
from .tools import debian_program, environment

# Superset 6.1.0 does not start without the three after it.
PACKAGES = ["apache-superset==6.1.0", "rich", "cachetools", "flask-caching==2.3.1"]
# With a later Celery, its worker does not start.
_CELERY = ["celery==5.5.3", "kombu<5.6"]
USER = PASSWORD = "admin"

_CONFIG = """
SECRET_KEY = "only-for-tests-0123456789-0123456789-0123456789"
SQLALCHEMY_DATABASE_URI = "sqlite:///{folder}/superset.db?check_same_thread=false&timeout=60"
SSL_CERT_PATH = "{folder}"
TALISMAN_ENABLED = WTF_CSRF_ENABLED = RATELIMIT_ENABLED = False

from cachelib import FileSystemCache

RESULTS_BACKEND = FileSystemCache("{folder}/results")

class CELERY_CONFIG:
    broker_url = "sqla+sqlite:///{folder}/broker.db"
    imports = ["superset.sql_lab"]
"""


def python():
    """Return the Python of Superset's environment, which has this project in it."""
    return environment("superset", *PACKAGES, *_CELERY, "adbc-driver-flightsql", "protobuf")


def playwright_python():
    return environment("playwright", "playwright", project=False)


def chromium():
    return debian_program("chromium")


@contextmanager
def superset():
    """Run a new Superset, and yield a client that is logged in as its administrator."""
    programs, port = python().parent, free_port()
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "superset_config.py")
        config.write_text(_CONFIG.format(folder=folder))
        env = {
            "SUPERSET_CONFIG_PATH": str(config),
            "SUPERSET_HOME": folder,
            "HOME": folder,
            "SCARF_ANALYTICS": "false",
        }
        _initialize(programs, Path(folder, "superset.db"), env)
        flags = ["--bind", f"127.0.0.1:{port}", "--threads", 8, "--timeout", 600]
        with running([programs / "gunicorn", *flags, "superset.app:create_app()"], env) as process:
            process.wait_for(lambda: answers(f"http://127.0.0.1:{port}/health"), 600)
            yield Client(f"http://127.0.0.1:{port}", process, env)


def _initialize(programs, metadata, env):
    blank = programs.parent / f"{PACKAGES[0]}.db"
    if blank.exists():
        shutil.copy(blank, metadata)
        return
    account = ["--username", USER, "--password", PASSWORD, "--email", "admin@example.com"]
    account += ["--firstname", "Test", "--lastname", "Admin"]
    for command in (["db", "upgrade"], ["fab", "create-admin", *account], ["init"]):
        subprocess.run([programs / "superset", *command], env={**os.environ, **env}, check=True)
    shutil.copy(metadata, blank)


class Refused(Exception):
    """An HTTP error from Superset."""

    def __init__(self, status, text):
        super().__init__(f"HTTP {status}: {text}")
        self.status, self.text = status, text

    @property
    def error(self):
        return json.loads(self.text)["errors"][0]


class Client:
    """Superset's REST API, as its own pages call it."""

    def __init__(self, url, process, env):
        self.url, self.process, self._env = url, process, env
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self._headers = {}
        login = self.post("security/login", username=USER, password=PASSWORD, provider="db")
        self._headers = {"Authorization": f"Bearer {login['access_token']}"}

    def celery_worker(self):
        """Run a worker, which takes this Superset's queued queries one at a time, in order."""
        app = "--app=superset.tasks.celery_app:app"
        return running([python().parent / "celery", app, "worker", "--pool=solo"], self._env)

    def get(self, path, **query):
        return self._call("GET", f"{path}?{urlencode(query)}")

    def post(self, path, **body):
        return self._call("POST", path, json.dumps(body).encode())

    def put(self, path, **body):
        return self._call("PUT", path, json.dumps(body).encode())

    def post_file(self, path, content, **fields):
        boundary = uuid.uuid4().hex
        parts = {f'name="{name}"': value for name, value in fields.items()}
        parts['name="file"; filename="data.csv"'] = content
        body = "".join(
            f"--{boundary}\r\nContent-Disposition: form-data; {heading}\r\n\r\n{value}\r\n"
            for heading, value in parts.items()
        )
        kind = f"multipart/form-data; boundary={boundary}"
        return self._call("POST", path, f"{body}--{boundary}--\r\n".encode(), kind)

    def _call(self, method, path, body=None, kind="application/json"):
        headers = self._headers | ({"Content-Type": kind} if body else {})
        request = urllib.request.Request(f"{self.url}/api/v1/{path}", body, headers, method=method)
        try:
            with self._opener.open(request) as response:
                return json.load(response, parse_float=Decimal)
        except urllib.error.HTTPError as error:
            with error:
                raise Refused(error.code, error.read().decode()) from None


class Database:
    """A database that is added to Superset."""

    def __init__(self, client, url, name=None, **settings):
        self.client = client
        settings = {"allow_dml": True, "allow_file_upload": True, **settings}
        name = name or uuid.uuid4().hex
        self.id = client.post("database/", database_name=name, sqlalchemy_uri=url, **settings)["id"]

    def get(self, what, **query):
        return self.client.get(f"database/{self.id}/{what}/", **query)

    def names(self, what, **query):
        """List `catalogs`, `schemas` or `tables`."""
        rison = ",".join(f"{key}:'{value}'" for key, value in query.items())
        found = self.get(what, q=f"({rison})")["result"]
        return {item["value"] if what == "tables" else item for item in found}

    def execute(self, sql, **settings):
        """Run a script in SQL Lab."""
        return self.client.post("sqllab/execute/", database_id=self.id, sql=sql, **settings)

    def rows(self, sql, **settings):
        return [tuple(row.values()) for row in self.execute(sql, **settings)["data"]]

    def upload(self, table, text, **fields):
        path = f"database/{self.id}/upload/"
        self.client.post_file(path, text, type="csv", table_name=table, **fields)

    def dataset(self, table, **settings):
        made = self.client.post("dataset/", database=self.id, table_name=table, **settings)
        return Dataset(self.client, made["id"])


class Dataset:
    def __init__(self, client, id):
        self.client, self.id = client, id

    @property
    def columns(self):
        found = self.client.get(f"dataset/{self.id}")["result"]["columns"]
        return {column["column_name"]: column for column in found}

    def set_date_formats(self, **formats):
        columns = [
            {"id": column["id"], "column_name": name}
            | ({"is_dttm": True, "python_date_format": formats[name]} if name in formats else {})
            for name, column in self.columns.items()
        ]
        self.client.put(f"dataset/{self.id}", columns=columns)

    def chart_data(self, **query):
        source = {"id": self.id, "type": "table"}
        reply = self.client.post("chart/data", datasource=source, queries=[query], force=True)
        return [tuple(row.values()) for row in reply["result"][0]["data"]]

    def counts(self, column, grain, during=None):
        """Return the data of a time series chart: the number of rows in each period."""
        axis = {"columnType": "BASE_AXIS", "sqlExpression": column, "label": column}
        rows = self.chart_data(
            columns=[{**axis, "expressionType": "SQL", "timeGrain": grain}],
            metrics=["count"],
            filters=[{"col": column, "op": "TEMPORAL_RANGE", "val": during}] if during else [],
        )
        return {datetime(1970, 1, 1) + timedelta(milliseconds=int(ms)): n for ms, n in rows}
