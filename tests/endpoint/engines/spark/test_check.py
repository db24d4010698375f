"""`cloudfetch check` on Spark, whose SQL is also that of Databricks."""

import pytest

from tests.support.cli import succeed

pytestmark = [pytest.mark.servers, pytest.mark.timeout(300)]


def test_every_step_works(local):
    ran = succeed("check", "--url", local.url)
    assert "all correct, delivered by links" in ran.out
    assert "came back unchanged" in ran.out
