"""The endpoint's metrics, in Prometheus's text format. docs/monitoring.md lists them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from ..statements.accounting import DURATION_BOUNDS
from ..statements.submission import Json

# Each has a name, the key of its value in a tenant's figures, and its help. A counter's name
# ends in `_total`.
_OF_TENANTS = [
    ("tenant_up", "is_up", "Whether the tenant answers and its engine can serve."),
    ("tenant_restarts_total", "restarts", "Times that the tenant's process was started again."),
    ("tenant_memory_bytes", "memory", "Resident memory of the tenant's process."),
    ("tenant_memory_limit_bytes", "max_memory", "The memory at which that process is stopped."),
    ("tenant_cpu_seconds_total", "cpu_seconds", "CPU time of the tenant's process."),
    ("sessions", "sessions", "Open sessions."),
    ("sessions_limit", "max_sessions", "The most sessions that may be open."),
    ("statements_running", "running", "Statements that hold a running slot."),
    ("statements_running_limit", "max_running", "The number of running slots."),
    ("statements_queued", "queued", "Statements that wait for a running slot."),
    ("statements_paused", "paused", "Queries that wait for their readers."),
    ("rows_total", "rows", "Rows that statements returned or changed."),
    ("result_bytes_total", "bytes", "Bytes of the results of ended statements, as stored."),
    ("stored_bytes", "stored_bytes", "Bytes of results and uploads in the store."),
    ("stored_limit_bytes", "quota", "The most bytes that may be in the store."),
    ("leases_lapsed_total", "lapsed_leases", "Leases that ran out, as their clients went silent."),
]
_OF_ENDPOINT = [
    ("store_up", "store_up", "Whether the store can be written and read."),
    ("draining", "is_draining", "Whether the endpoint is about to stop."),
    ("connections", "connections", "Open HTTP connections."),
    ("connections_limit", "max_connections", "The most HTTP connections that may be open."),
    ("logins_refused_total", "refused", "Requests whose token was missing or wrong."),
]


def render(tenants: Sequence[Json], endpoint: Json | None) -> bytes:
    """Return the text for these tenants' figures, and the endpoint's own if they are given.

    A figure that is missing or None, as when its tenant is down, has no sample.
    """
    families = list(_of_tenants(tenants))
    if endpoint is not None:
        families += _of_endpoint(endpoint)
    return generate_latest(_Collected([family for family in families if family.samples]))


@dataclass(frozen=True)
class _Collected:
    """Metrics in the form that prometheus-client renders."""

    families: Sequence[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def _of_tenants(tenants: Sequence[Json]) -> Iterator[Metric]:
    for name, key, help_ in _OF_TENANTS:
        family = _family(name, help_, "tenant")
        for figures in tenants:
            if figures.get(key) is not None:
                family.add_metric([figures["name"]], figures[key])
        yield family
    outcomes = _family("statements_total", "Statements that have ended.", "tenant", "outcome")
    durations = HistogramMetricFamily(
        "cloudfetch_statement_duration_seconds", "How long statements took.", labels=["tenant"]
    )
    bounds = [*map(str, DURATION_BOUNDS), "+Inf"]
    for figures in tenants:
        if "outcomes" in figures:
            for outcome, count in figures["outcomes"].items():
                outcomes.add_metric([figures["name"], outcome], count)
            buckets = list(zip(bounds, accumulate(figures["durations"]), strict=True))
            durations.add_metric([figures["name"]], buckets, figures["seconds"])
    yield from (outcomes, durations)


def _of_endpoint(figures: Json) -> Iterator[Metric]:
    for name, key, help_ in _OF_ENDPOINT:
        family = _family(name, help_)
        if figures[key] is not None:
            family.add_metric([], figures[key])
        yield family
    dropped = _family("connections_dropped_total", "Connections that a limit closed.", "reason")
    for reason, count in figures["dropped"].items():
        dropped.add_metric([reason], count)
    yield dropped
    yield from ProcessCollector(registry=None).collect()


def _family(name: str, help_: str, *labels: str) -> CounterMetricFamily | GaugeMetricFamily:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(f"cloudfetch_{name}", help_, labels=labels)
