"""How tenants are sorted into processes, and how they divide the machine."""

import argparse

import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi.cli import serve
from cloudfetch_dbapi.endpoint.tenancy.machine import Machine, _cgroup_limits, divided
from cloudfetch_dbapi.endpoint.tenancy.plan import make_plan

GB = 10**9
MACHINE = Machine(memory=12 * GB, spill=60 * GB, stored=90 * GB)


@pytest.fixture
def groups(tmp_path, monkeypatch):
    """Returns the groups of tenants with these keys, by their tenants' names."""
    monkeypatch.chdir(tmp_path)

    def groups(*flags, machine=MACHINE, **tenants):
        sections = (f"[{name}]\ntoken = {name}\n{keys}\n" for name, keys in tenants.items())
        (tmp_path / "t.ini").write_text("".join(sections))
        parser = argparse.ArgumentParser()
        serve.register(parser.add_subparsers())
        config = serve.serve_config(parser.parse_args(["serve", "--tenants=t.ini", *flags]))
        found = divided(make_plan(config).groups, machine, config)
        return {group.name: group for group in found.values()}

    return groups


def sizes(group):
    stored = [member.limits.max_stored_bytes for member in group.members]
    return [size // GB for size in (group.max_memory, group.engine_config.max_spill, *stored)]


def test_tenants_divide_the_machine(groups):
    assert [sizes(group) for group in groups(a="", b="", c="").values()] == [[4, 20, 30]] * 3


def test_the_rest_divide_what_a_tenant_with_its_own_limits_leaves(groups):
    found = groups(a="max_memory = 8GB\nmax_spill = 10GB\nmax_stored_bytes = 70GB", b="", c="")
    assert [sizes(group) for group in found.values()] == [[8, 10, 70], [2, 25, 10], [2, 25, 10]]
    assert [group.members[0].limits.has_own_quota for group in found.values()] == [1, 0, 0]


def test_a_bucket_has_no_size_to_divide(groups):
    found = groups(a="", machine=Machine(GB, GB, None))
    assert found["a"].members[0].limits.max_stored_bytes is None


def test_a_share_is_never_too_small_to_start_in(groups, caplog):
    found = groups(a="", b="", c="", machine=Machine(GB, GB, GB))
    assert {group.max_memory for group in found.values()} == {GB}
    assert "more than the machine has" in caplog.text


@pytest.mark.parametrize(
    ("limit", "expected"), [("200MB", GB), ("2 GB", 3.7 * GB), ("50%", 6 * GB)]
)
def test_duckdbs_memory_limit_implies_one_for_the_process(groups, limit, expected):
    assert groups(f"--conf=Memory_Limit={limit}", a="", b="")["a"].max_memory == expected


def test_tenants_of_one_file_share_a_process_however_it_is_spelled(groups, tmp_path, caplog):
    (tmp_path / "link.duckdb").symlink_to("a.duckdb")
    found = groups(
        a="database = a.duckdb\nmax_memory = 2GB",
        b="",
        c="database = link.duckdb\nread_only = true",
    )
    assert list(found) == ["a, c", "b"]
    assert sizes(found["a, c"]) == [2, 30, 30, 30]
    assert not found["a, c"].engine_config.read_only
    assert [member.read_only for member in found["a, c"].members] == [False, True]
    assert not caplog.text


def test_a_file_that_nobody_may_write_is_opened_as_read_only(groups):
    found = groups("--read-only", a="database = a.duckdb", b="database = a.duckdb")
    assert found["a, b"].engine_config.read_only


def test_databases_in_memory_are_never_shared(groups):
    assert list(groups(a="database = :memory:", b="database = :memory:")) == ["a", "b"]


def test_two_writers_of_one_file_get_a_warning(groups, caplog):
    groups(a="database = a.duckdb", b="database = a.duckdb")
    assert "tenants a, b can all write the same database" in caplog.text


@pytest.mark.parametrize("key", ["allow_folder = data", "init_sql = a.sql", "max_spill = 2GB"])
def test_tenants_of_one_file_must_agree_on_what_they_share(groups, key):
    with pytest.raises(cf.InterfaceError, match=f"need the same {key.split()[0]}"):
        groups(a="database = a.duckdb\nmax_spill = 1GB", b=f"database = a.duckdb\n{key}")


def test_the_operators_token_is_no_tenants(groups):
    with pytest.raises(cf.InterfaceError, match="must differ"):
        groups("--operator-token=a", a="")


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": GB}),
        ("0::/a.slice/b", {"a.slice/memory.high": GB, "a.slice/b/memory.max": "max"}),
        ("5:cpu:/\n4:memory:/a/b\n0::/", {"memory/a/b/memory.limit_in_bytes": GB}),
        ("4:memory:/docker/outside", {"memory/memory.limit_in_bytes": GB}),
    ],
)
def test_the_limit_of_a_container_or_a_unit_is_found(tmp_path, membership, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert _cgroup_limits(tmp_path) == [GB]
