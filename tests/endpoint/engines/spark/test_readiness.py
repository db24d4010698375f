"""The engine's check of Spark, and the limit on the nesting of a result."""

import pytest

from cloudfetch_dbapi import OperationalError
from tests.support import eventually
from tests.support.servers import answers

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]


@pytest.mark.parametrize("served", ["local", "remote"], indirect=True)
def test_a_running_spark_is_ready(served):
    eventually(lambda: answers(f"http://127.0.0.1:{served.port}/ready"))


@pytest.mark.parametrize("served", ["local"], indirect=True)
def test_a_result_that_is_nested_too_deeply_names_the_limit(run):
    with pytest.raises(OperationalError, match=r"'deep'.*limit of 62 levels"):
        run(f"SELECT CAST(NULL AS {'ARRAY<' * 100}INT{'>' * 100}) AS deep")
