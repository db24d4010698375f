"""The lexer, under each flavour's rules."""

import random
import re

import duckdb
import pytest

from cloudfetch_dbapi.sql import DUCKDB, GENERIC, SPARK
from cloudfetch_dbapi.sql.lexer import TokenKind

QUOTED = (TokenKind.STRING, TokenKind.QUOTED_NAME)


@pytest.mark.parametrize(
    ("flavour", "sql", "expected"),
    [
        (DUCKDB, r"'C:\' E'\'' date'\' x", [r"'C:\'", r"E'\''", "date", r"'\'", "x"]),
        (DUCKDB, "$a1$ $$ ; $a1$ a$b$ $1", ["$a1$ $$ ; $a1$", "a$b$", "$1"]),
        (DUCKDB, "a /* /* */ ; */ b -- ;\rc /* open", ["a", "b", "c"]),
        (DUCKDB, r"{a:e'\''}", ["{", "a", ":", r"e'\''", "}"]),
        (DUCKDB, "\ufeffSELECT\u00a0🦆::\u200bint", ["SELECT", "🦆", "::", "int"]),
        (SPARK, r"""'\'' "\"" r'\' `a``b`""", [r"'\''", r'"\""', r"r'\'", "`a``b`"]),
        (SPARK, r"or'\'' $$ ? $$", ["or", r"'\''", "$", "$", "?", "$", "$"]),
        (GENERIC, "/* /* */ v$a$ `;` $$;$$", ["v$a$", "`;`", "$$;$$"]),
        (GENERIC, r"'it\'s' = :a", [r"'it\'", "s", "'", "=", ":a"]),
    ],
)
def test_tokens(flavour, sql, expected):
    tokens = list(flavour.tokens(sql))
    assert [token.text for token in tokens] == expected
    assert [sql[token.start : token.end] for token in tokens] == expected


def random_sql(rng):
    """Return a jumble of tokens, often with nothing between them."""

    def inside(*more):
        pieces = ["a", " ", ";", "?", ":n", "--", "é🦆", "$", *more]
        return "".join(rng.choices(pieces, k=rng.randrange(5)))

    makers = [
        lambda: "'" + inside("''", "\\", '"', "/*", "\n") + "'",
        lambda: " E'" + inside("''", "\\'", "\\\\", '"', "*/") + "'",
        lambda: '"a' + inside('""', "'", "\\", "/*") + '"',
        lambda: " $t1$" + inside("'", "$$", "$t$", '"', "/*") + " $t1$",
        lambda: "/* " + inside("'", '"', "/* ' */", "\n") + " */",
        lambda: "--" + inside("'", '"', "/*") + rng.choice("\r\n"),
        lambda: rng.choice(
            ["select", "date ", "a$b$", "_x1", "é", "🦆", " 12 ", " 1.5e3 ", " x'ab'"]
        ),
        lambda: rng.choice([*"()[]{},;+=<% \n\t", "::", "? ", " $1 ", " $name ", " :name "]),
    ]
    return "".join(rng.choice(makers)() for _ in range(rng.randrange(1, 12)))


def duckdb_tokens(sql):
    """Return the start and the kind of each token, as DuckDB finds them."""
    data = sql.encode()  # its offsets count bytes
    return [(len(data[:offset].decode()), kind.name) for offset, kind in duckdb.tokenize(sql)]


def test_duckdb_finds_the_same_tokens():
    rng, compared = random.Random(1), 0
    for _ in range(2000):
        sql = random_sql(rng)
        tokens = list(DUCKDB.tokens(sql))
        if any(t.kind is TokenKind.SYMBOL and t.text[-1] in "'\"$" for t in tokens):
            continue  # neighbours ran together and left a quote open, which is not SQL
        compared += 1
        theirs = [(start, kind) for start, kind in duckdb_tokens(sql) if kind != "comment"]
        # DuckDB joins symbols into operators, and splits a marker after its first character.
        ours = [
            (token.start + (token.kind is TokenKind.MARKER), token.kind is TokenKind.STRING)
            for token in tokens
            if token.kind is not TokenKind.SYMBOL and token.text != "?"
        ]
        assert ours == [(at, kind == "string_const") for at, kind in theirs if kind != "operator"]
        punctuation = [token.start for token in tokens if token.text in "();,?"]
        assert punctuation == [at for at, _ in theirs if sql[at] in "();,?"], sql
    assert compared > 1500


@pytest.mark.parametrize("flavour", [DUCKDB, SPARK, GENERIC])
def test_the_text_without_quoted_parts_agrees_with_the_tokens(flavour):
    rng = random.Random(2)
    for _ in range(500):
        sql = random_sql(rng)
        unquoted = "".join(token.text for token in flavour.tokens(sql) if token.kind not in QUOTED)
        assert re.findall(r"[;?(]", flavour.lexer.without_quoted(sql)) == re.findall(
            r"[;?(]", unquoted
        )


@pytest.mark.parametrize("flavour", [DUCKDB, SPARK, GENERIC])
def test_long_tokens(flavour):
    filling = "x" * 2**24
    assert [len(token.text) for token in flavour.tokens(f"'{filling}' /*{filling}")] == [2**24 + 2]


def test_quotes_that_never_close_are_searched_for_once():
    # A search for each of them would read 800 GB.
    sql = "".join(f"$t{number}$ " for number in range(50_000)) + "--" + "x" * 2**24
    assert sum(1 for _ in DUCKDB.tokens(sql)) == 50_000
