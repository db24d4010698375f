"""Temporary folders: those of dead processes are swept, and no others."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi._util.scratch import ScratchFolder, _machine, sweep_scratch
from tests.support import servers

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs flock")

HOST, BOOT = _machine()
OTHER = "0" * 8
DEAD = f"cloudfetch-1-{HOST}-{BOOT}-89abcdef"


def test_only_a_folder_that_nobody_holds_is_swept(tmp_path):
    spared = [tmp_path / name for name in ("cloudfetch-a1b2c3d4", "cloudfetch-spill-a1b2c3d4", "x")]
    for folder in [tmp_path / DEAD, *spared]:
        folder.mkdir()
        (folder / "file").touch()
    (tmp_path / DEAD.replace("-1-", "-2-")).symlink_to(tmp_path / "x")
    with closing(ScratchFolder("cloudfetch-", str(tmp_path))) as live:
        assert not (tmp_path / DEAD).exists()
        sweep_scratch("cloudfetch-", str(tmp_path))
        assert Path(live.path).stat().st_mode & 0o777 == 0o700
    assert not Path(live.path).exists()
    assert all((folder / "file").exists() for folder in spared)


@pytest.mark.parametrize(
    ("host", "boot", "stays"),
    [(HOST, OTHER, False), (OTHER, BOOT, False), (OTHER, OTHER, True)],
    ids=["before a reboot", "another container", "another machine"],
)
def test_a_folder_is_spared_if_its_lock_might_not_be_seen(tmp_path, host, boot, stays):
    (folder := tmp_path / f"cloudfetch-1-{host}-{boot}-89abcdef").mkdir()
    sweep_scratch("cloudfetch-", str(tmp_path))
    assert folder.exists() == stays


def test_another_users_folder_is_spared(tmp_path, monkeypatch):
    (tmp_path / DEAD).mkdir()
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    sweep_scratch("cloudfetch-", str(tmp_path))
    assert (tmp_path / DEAD).exists()


@pytest.mark.slow
def test_a_killed_endpoints_folders_go_at_the_next_start(tmp_path, three_tries):
    env = {"TMPDIR": str(tmp_path)}
    embedded = [
        sys.executable,
        "-c",
        "import cloudfetch_dbapi as c; c.connect('cloudfetch://').close()",
    ]
    with servers.serve(env=env) as endpoint, closing(cf.connect(endpoint.url)) as c:
        c.cursor().execute("FROM range(9)", keep=True)
        subprocess.run(embedded, env=os.environ | env, check=True)
        assert list(tmp_path.rglob("*.chunk"))
        endpoint.popen.kill()
    assert list(tmp_path.rglob("*.chunk"))
    subprocess.run(embedded, env=os.environ | env, check=True)
    assert list(tmp_path.iterdir()) == []
