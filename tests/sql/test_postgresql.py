"""In each statement here, ¿ stands for a `?` that is a marker, and ¡ for such a colon."""

import pytest

from cloudfetch_dbapi.sql import POSTGRESQL


@pytest.mark.parametrize(
    "marked",
    [
        "SELECT ¿, f(¿), ¿::int, -¿, ¿||'a', a[¿:¿], ARRAY[¿], x=¿, x <@¿",
        "SELECT d ? 'a', d?¿, d ?| ¿, d ?& ¿, d @? ¿, ¿ ? ¿, f(d) ? 'a', a[1] ? 'a', d::json ? 'a'",
        """SELECT "select" ? 'a', t.limit ? 'a', d OPERATOR(pg_catalog.?) 'a', l ?# m, p ?- q""",
        "SELECT groups ? 'a', zone ? ¿, first ? 'a', rows ? ¿, CASE WHEN ¿ THEN ¿ ELSE ¿ END ? 'a'",
        "SELECT t AT TIME ZONE ¿, sum(x) OVER (ROWS ¿ PRECEDING) OFFSET ¿ FETCH FIRST ¿ ROWS ONLY",
        "SELECT 1 WHERE a BETWEEN ¿ AND ¿ OR b LIKE ¿ ESCAPE ¿ OR c IS DISTINCT FROM ¿ ORDER BY ¿",
        """SELECT '?', E'\\'?', "?", $$?$$, $a$ $$ ? $a$, a$b /* /* ? */ ? */, ¿ -- ?""",
        "SELECT ¡a, ¡a::int, x::text, a[1:n], a[i:n], a[¡i], f(x := ¡b), ':c', d ? ¡key, ¡ž",
    ],
)
def test_markers(marked):
    sql = marked.replace("¿", "?").replace("¡", ":")
    expected = [at for at, character in enumerate(marked) if character in "¿¡"]
    assert [marker.start for marker in POSTGRESQL.markers(sql)] == expected


def test_postgresqls_own_markers():
    markers = POSTGRESQL.markers("SELECT $1, $12::int, a$3, '$4', $x$ $5 $x$")
    assert [marker.text for marker in markers] == ["$1", "$12"]
