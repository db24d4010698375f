"""The verdict of the soak test. Each check prints its figures, and yields what it finds wrong."""

import json
from collections import Counter, defaultdict
from statistics import median, quantiles

import duckdb

from .soak_clients import NOISY, PARTS, QUIET, TENANTS

# The classes of SQLSTATE that each tenant has a reason to meet: the store's failures, and for
# the noisy one also lost sessions and limits.
EXPECTED_ERRORS = {NOISY: ("58", "08", "53", "57"), **dict.fromkeys(QUIET, ("58",))}
MOST_FAILED = 0.1  # of their work; beyond that, the clients are waiting and not testing anything
# A figure is flat if its last fifth is within a quarter of its second, and this much more.
NOISE = {"MB of memory": 30, "descriptors": 20, "MB of disk": 30}
SHORTEST_FOR_GROWTH = 300  # seconds, so that each fifth has a flood


def read_journals(folder):
    """Return all notes by their kind. A killed client's last line may be cut short."""
    notes = defaultdict(list)
    for path in folder.iterdir():
        for line in path.read_text().split("\n")[:-1]:
            note = json.loads(line)
            notes[note["kind"]].append(note)
    return notes


def reads(notes):
    rows = sum(note["rows"] for note in notes["read"])
    print(f"Reads: {len(notes['read']):,}, of {rows:,} rows; {len(notes['wrong'])} went wrong")
    for note in notes["wrong"][:5]:
        yield f"a client of {note['tenant']} met a wrong row or a stray exception:\n{note['text']}"
    for tenant in set(TENANTS) - {note["tenant"] for note in notes["read"]}:
        yield f"{tenant} finished no read"


def errors(notes):
    counts = Counter((note["tenant"], note["sqlstate"] or "none") for note in notes["error"])
    examples = {(note["tenant"], note["sqlstate"] or "none"): note for note in notes["error"]}
    for (tenant, sqlstate), count in sorted(counts.items()):
        line = f"{count} of {tenant} with SQLSTATE {sqlstate}: {examples[tenant, sqlstate]['text']}"
        print(f"Errors: {line}")
        if not sqlstate.startswith(EXPECTED_ERRORS[tenant]):
            yield f"errors that no fault explains: {line}"
    failed, done = (
        sum(note["tenant"] in QUIET for kind in kinds for note in notes[kind])
        for kinds in (["error"], ["read", "committed"])
    )
    if failed > MOST_FAILED * (failed + done):
        yield f"{failed:,} of the other tenants' {failed + done:,} reads and commits failed"
    for tenant, count in Counter(note["tenant"] for note in notes["session lost"]).items():
        if tenant in QUIET:
            yield f"{tenant} lost {count} sessions"


def commits(notes, folder):
    """Compare the journals with the database files, once the endpoint has stopped."""
    for tenant in TENANTS:
        sql = "SELECT client, number, list(part ORDER BY part) FROM ledger GROUP BY ALL"
        config = {"autoinstall_known_extensions": False}
        with duckdb.connect(folder / f"{tenant}.duckdb", read_only=True, config=config) as database:
            stored = {(client, n): parts for client, n, parts in database.sql(sql).fetchall()}
        sent, acknowledged = (
            {tuple(note["key"]) for note in notes[kind] if note["tenant"] == tenant}
            for kind in ("committing", "committed")
        )
        faults = {
            "lost": acknowledged - stored.keys(),
            "stored with no commit": stored.keys() - sent,
            "partial or doubled": {key for key in stored if stored[key] != list(range(PARTS))},
        }
        found = ", ".join(f"{len(keys)} {what}" for what, keys in faults.items())
        print(f"Commits of {tenant}: {len(acknowledged):,} acknowledged, {found}")
        if any(faults.values()):
            yield f"the commits of {tenant} are wrong: {str(faults)[:500]}"
        if not acknowledged:
            yield f"{tenant} committed nothing"


def harm(notes, metrics, log, kills, store_faults):
    """Check that the faults really happened, and that only the noisy tenant restarted."""
    restarts = {name: int(metrics[f"tenant_restarts_total {name}"]) for name in TENANTS}
    done = {
        "client processes killed": kills,
        "leases lapsed": int(sum(metrics[f"leases_lapsed_total {name}"] for name in QUIET)),
        "segfaults": sum("tenant_down" in line and "SIGSEGV" in line for line in log.splitlines()),
        "runaway queries": len(notes["runaway"]),
        "faults of the store": store_faults.total(),
    }
    print("Harm:", ", ".join(f"{count:,} {what}" for what, count in done.items()))
    print(f"The store's faults: {dict(store_faults)}\nRestarts: {restarts}")
    yield from (f"there were no {what}" for what, count in done.items() if not count)
    yield from (f"{name} restarted" for name in QUIET if restarts[name])


def flatness(samples, seconds):
    if seconds < SHORTEST_FOR_GROWTH:
        print(f"Growth is not judged: a run under {SHORTEST_FOR_GROWTH} s is mostly warming up")
    for (owner, unit), values in samples.items():
        size = len(values) / 5
        fifths = [median(values[int(n * size) : int((n + 1) * size)]) for n in range(5)]
        print(f"{unit} of {owner}, in each fifth: {[round(value) for value in fifths]}")
        if seconds >= SHORTEST_FOR_GROWTH and fifths[-1] > 1.25 * fifths[1] + NOISE[unit]:
            yield f"the {unit} of {owner} grew"


def latency(notes):
    for tenant in set(QUIET) - {note["tenant"] for note in notes["timed to the end"]}:
        yield f"the SELECT 1 of {tenant} was not timed to the end"
    for flood, when in [(False, "between floods"), (True, "in floods and crashes")]:
        times = [note["seconds"] * 1000 for note in notes["timed"] if note["flood"] == flood]
        if len(times) < 2:
            yield f"the other tenants answered no SELECT 1 {when}"
            continue
        p99 = quantiles(times, n=100, method="inclusive")[98]
        print(
            f"The other tenants' SELECT 1 {when}: median {median(times):.1f} ms, "
            f"99th percentile {p99:.1f} ms, slowest {max(times):.1f} ms, of {len(times):,}"
        )


def clean_log(log, store_key):
    faults, secrets = [], ("-secret", "X-Amz-Signature", store_key)
    for line in log.splitlines():
        if not line.startswith(("Serving on ", "Clients connect to ")):
            try:
                is_fault = json.loads(line)["level"] in ("error", "critical")
            except ValueError:
                is_fault = True
            if is_fault or any(secret in line for secret in secrets):
                faults.append(line)
    yield from (f"the log has an error, a secret or no JSON: {line[:2000]}" for line in faults[:5])
