"""Datasets and charts: every time grain, epoch columns and time ranges."""

import json
from collections import Counter
from contextlib import ExitStack
from datetime import datetime, timedelta, timezone

import pytest

from tests.support.servers import serve
from tests.support.superset import Database, Refused

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]

# They fall on every day of the week, and on both sides of a new year and a leap day.
MOMENTS = [datetime(2023, 12, 25) + timedelta(seconds=150_017.25 * n) for n in range(60)]


def midnight(moment):
    return datetime(moment.year, moment.month, moment.day)


def every(**length):
    return lambda moment: moment - (moment - midnight(moment)) % timedelta(**length)


def week(first_weekday, label=0):
    return lambda moment: (
        midnight(moment) + timedelta(label - (moment.weekday() - first_weekday) % 7)
    )


GRAINS = {
    **{f"PT{n}S": every(seconds=n) for n in (1, 5, 30)},
    **{f"PT{n}M": every(minutes=n) for n in (1, 5, 10, 15, 30)},
    **{f"PT{n}H": every(hours=n) for n in (1, 6)},
    "P1D": midnight,
    "P1W": week(0),
    "1969-12-28T00:00:00Z/P1W": week(6),
    "1969-12-29T00:00:00Z/P1W": week(0),
    "P1W/1970-01-03T00:00:00Z": week(6, label=6),
    "P1W/1970-01-04T00:00:00Z": week(0, label=6),
    "P1M": lambda moment: datetime(moment.year, moment.month, 1),
    "P3M": lambda moment: datetime(moment.year, (moment.month - 1) // 3 * 3 + 1, 1),
    "P1Y": lambda moment: datetime(moment.year, 1, 1),
}


@pytest.fixture(scope="module")
def events(endpoint):
    naive = "TIMESTAMP" if endpoint.catalog == "memory" else "TIMESTAMP_NTZ"
    zoned = "TIMESTAMPTZ" if endpoint.catalog == "memory" else "TIMESTAMP"
    endpoint.run(
        f"CREATE TABLE events (moment {naive}, zoned {zoned}, day DATE, seconds INT, millis BIGINT,"
        " note STRING)"
    )
    values = []
    for n, moment in enumerate(MOMENTS):
        zoned = moment.replace(tzinfo=timezone.utc)
        epoch, note = zoned.timestamp(), "it's 50% \\ :odd?" if n % 2 else "even"
        values += [moment, zoned, moment.date(), int(epoch), int(epoch * 1000), note]
    endpoint.run("INSERT INTO events VALUES " + ", ".join(["(?, ?, ?, ?, ?, ?)"] * 60), values)
    name = f"events_{endpoint.catalog}"  # Superset wants each dataset's name to be its own
    endpoint.run(f"CREATE VIEW {name} AS SELECT * FROM events")
    dataset = endpoint.database.dataset(name, schema=endpoint.schema)
    dataset.set_date_formats(seconds="epoch_s", millis="epoch_ms")
    return dataset


def test_every_grain_is_offered(client, events):
    offered = client.get(f"dataset/{events.id}")["result"]["time_grain_sqla"]
    assert {grain for grain, _ in offered} - {None} == set(GRAINS)


@pytest.mark.parametrize("grain", GRAINS)
def test_a_grain_groups_rows_into_its_periods(events, grain):
    assert events.counts("moment", grain) == Counter(map(GRAINS[grain], MOMENTS))


@pytest.mark.parametrize("column", ["moment", "zoned", "day", "seconds", "millis"])
def test_each_kind_of_time_column_takes_a_grain_and_a_range(events, column):
    inside = [m for m in MOMENTS if datetime(2024, 1, 10) <= m < datetime(2024, 3, 5)]
    counts = events.counts(column, "P1M", during="2024-01-10 : 2024-03-05")
    assert counts == Counter(map(GRAINS["P1M"], inside))


# In UTC. New York's clocks skip 02:30 on 10 March, and show 01:30 twice on 3 November.
CLOCK_CHANGES = [
    *(datetime(2024, 3, 10, hour, 30) for hour in (2, 4, 6, 7)),
    *(datetime(2024, 11, 3, hour, 30) for hour in (5, 6)),
]


@pytest.fixture(scope="module", params=["duckdb", "spark"])
def new_york(request, client):
    """A table, and a query, on an endpoint in New York. Each holds CLOCK_CHANGES, twice."""
    with ExitStack() as stack:
        if request.param == "spark":
            database, schema = request.getfixturevalue("spark").database, "default"
            zoned, naive = "TIMESTAMP", "TIMESTAMP_NTZ"
        else:
            served = stack.enter_context(serve(env={"TZ": "America/New_York"}))
            database, schema = Database(client, served.url), "main"
            zoned, naive = "TIMESTAMPTZ", "TIMESTAMP"
        name = f"new_york_{request.param}"
        rows = ", ".join(f"({zoned} '{at}+00:00', {naive} '{at}')" for at in CLOCK_CHANGES)
        database.execute(f"CREATE TABLE {name} AS SELECT * FROM (VALUES {rows}) t(zoned, naive)")
        query = database.dataset(f"{name}_query", schema=schema, sql=f"SELECT * FROM {name}")
        yield database.dataset(name, schema=schema), query


@pytest.mark.parametrize("column", ["zoned", "naive", "coalesce(zoned, zoned)"])
def test_the_endpoints_zone_does_not_move_a_chart(new_york, column):
    table, _ = new_york
    assert table.counts(column, None) == Counter(CLOCK_CHANGES)
    for grain in ("PT1H", "PT6H", "P1D"):
        assert table.counts(column, grain) == Counter(map(GRAINS[grain], CLOCK_CHANGES))


@pytest.mark.parametrize("column", ["zoned", "naive"])
def test_the_endpoints_zone_does_not_move_a_filter(new_york, column):
    during = "2024-03-10T02:30:00 : 2024-03-10T06:30:00"
    clicked = CLOCK_CHANGES[-1].replace(tzinfo=timezone.utc).timestamp() * 1000
    point = {"col": column, "op": "==", "val": clicked}
    for dataset in new_york:
        assert dataset.counts(column, None, during) == Counter(CLOCK_CHANGES[:2])
        assert dataset.chart_data(metrics=["count"], filters=[point]) == [(1,)]


def test_a_filter_keeps_its_text(events):
    odd = {"col": "note", "op": "IN", "val": ["it's 50% \\ :odd?"]}
    rows = events.chart_data(columns=["note"], metrics=["count"], filters=[odd])
    assert rows == [("it's 50% \\ :odd?", 30)]


def test_a_saved_chart_draws_on_a_query(client, duckdb):
    sql = "SELECT DATE '2024-01-01' + n::INT AS day, n FROM range(60) t(n)"
    dataset = duckdb.database.dataset("sixty_days", sql=sql)
    total = {"expressionType": "SQL", "sqlExpression": "sum(n // 1)", "label": "total"}
    axis = {"columnType": "BASE_AXIS", "sqlExpression": "day", "label": "day", "timeGrain": "P1M"}
    query = {"columns": [axis], "metrics": [total], "orderby": [[total, True]]}
    context = {"datasource": {"id": dataset.id, "type": "table"}, "queries": [query]}
    chart = client.post(
        "chart/",
        slice_name="By month",
        viz_type="echarts_timeseries_bar",
        datasource_id=dataset.id,
        datasource_type="table",
        query_context=json.dumps(context),
    )
    data = client.get(f"chart/{chart['id']}/data/")["result"][0]["data"]
    assert [row["total"] for row in data] == [sum(range(31)), sum(range(31, 60))]


def test_a_chart_shows_the_engines_error(events):
    broken = {"expressionType": "SQL", "sqlExpression": "sum(nonesuch)", "label": "total"}
    with pytest.raises(Refused, match="nonesuch") as caught:
        events.chart_data(metrics=[broken])
    assert caught.value.status == 400
