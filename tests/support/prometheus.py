"""A real Prometheus on loopback, its `promtool`, and a reader of /metrics."""

import http.client
import json
import os
import shutil
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from . import ROOT, TOOLS
from .servers import answers, free_port, running
from .tools import _alone, unavailable

ALERTS = ROOT / "deploy" / "alerts.yml"


def program(name):
    """Return the path of `prometheus` or `promtool`, which conda-forge's package lacks.

    Debian's package is only unpacked, as installing it would start a service.
    """
    folder = TOOLS / "prometheus"
    path = folder / "usr" / "bin" / name
    with _alone("apt"):
        if not (path.exists() or shutil.which(name)):
            if not shutil.which("apt-get"):
                unavailable(f"this test needs {name} on PATH")
            if os.environ.get("CI"):
                subprocess.run(["apt-get", "update", "-qq"], check=True)
            with tempfile.TemporaryDirectory() as scratch:
                subprocess.run(["apt-get", "download", "prometheus"], check=True, cwd=scratch)
                (package,) = Path(scratch).glob("*.deb")
                subprocess.run(["dpkg", "--extract", package, folder], check=True)
    return path if path.exists() else shutil.which(name)


def promtool(*arguments, text=None):
    command = [program("promtool"), *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def get(port, path, token=None):
    """Return the status and the text of a server's answer."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def scrape(port, token):
    """Return each sample's value by its name, less our prefix, and its labels' values."""
    status, text = get(port, "/metrics", token)
    assert status == 200, text
    return {
        " ".join([sample.name.removeprefix("cloudfetch_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


@contextmanager
def prometheus(target_port, token):
    """Scrape an endpoint and evaluate our alerts. Yield a function that calls Prometheus's API."""
    job = {
        "job_name": "cloudfetch",
        "authorization": {"credentials": token},
        "static_configs": [{"targets": [f"127.0.0.1:{target_port}"]}],
    }
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [job],
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.yml").write_text(json.dumps(config))
        port = free_port()
        flags = [f"--web.listen-address=127.0.0.1:{port}", f"--storage.tsdb.path={folder}/data"]
        with running([program("prometheus"), "--config.file=config.yml", *flags], cwd=folder) as it:
            it.wait_for(lambda: answers(f"http://127.0.0.1:{port}/-/ready"))
            yield lambda path: json.loads(get(port, f"/api/v1/{path}")[1])["data"]
