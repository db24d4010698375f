"""The sqlglot dialects with which Superset parses our engines' SQL, and prints it again."""

from __future__ import annotations

import re
from typing import Any, ClassVar

from sqlglot import Dialect, exp, tokens
from sqlglot.dialects import Databricks, DuckDB, Postgres
from sqlglot.tokens import TokenType

from .as_written import AsWrittenGenerator, AsWrittenParser
from .writes import POSTGRESQL_UNPARSED, POSTGRESQL_WRITES, WriteMarkingParser


class AnyFlavour(Dialect):
    """The sqlglot dialect for a Flight SQL server, whose flavour of SQL is unknown."""

    class Tokenizer(tokens.Tokenizer):
        """A tokenizer that takes names in double quotes and in backticks."""

        IDENTIFIERS: ClassVar = ['"', "`"]

    class Parser(WriteMarkingParser, AsWrittenParser):
        """A parser that marks writes and keeps the text of expressions."""

    class Generator(AsWrittenGenerator):
        """A generator that prints expressions as they were written."""


class _DuckDBParser(WriteMarkingParser, DuckDB.Parser):
    """DuckDB's parser, which also marks writes."""


class _DuckDBGenerator(AsWrittenGenerator, DuckDB.Generator):
    """DuckDB's generator, which prints writing statements as they were written."""


class _SparkParser(WriteMarkingParser, AsWrittenParser, Databricks.Parser):
    """Databricks' parser, which also marks writes and keeps the text of expressions."""

    DESCRIBE_STYLES = Databricks.Parser.DESCRIBE_STYLES | {"DETAIL", "QUERY"}

    def _parse_colon_as_variant_extract(self, this: Any) -> Any:
        """Parse `raw:a.b[0]`. sqlglot's own method refuses some paths, and requotes others."""
        if not (this and self._next and self._match(TokenType.COLON)):
            return this
        first = self._curr
        if first.token_type != TokenType.L_BRACKET:
            self._advance()
        while self._next:
            if self._match(TokenType.DOT):
                self._advance()
            elif self._match(TokenType.L_BRACKET):
                self._advance()  # a position, a quoted name or a star
                if not self._match(TokenType.R_BRACKET):
                    self.raise_error("Expected ]")
            else:
                break
        path = exp.Var(this=self.sql[first.start : self._prev.end + 1])
        return self._parse_column_ops(exp.JSONExtract(this=this, expression=path))

    def _parse_version(self) -> Any:
        """Parse `t@v3` too, which is short for `t VERSION AS OF 3`."""
        version = self._next and re.fullmatch(r"[vV](\d+)", self._next.text)
        if version and self._match(TokenType.PARAMETER):
            self._advance()
            number = exp.Literal.number(version[1])
            return exp.Version(this="VERSION", kind="AS OF", expression=number)
        return super()._parse_version()


class _SparkGenerator(AsWrittenGenerator, Databricks.Generator):
    """Databricks' generator, which prints expressions as they were written."""


class _PostgreSQLParser(WriteMarkingParser, AsWrittenParser, Postgres.Parser):
    """PostgreSQL's parser, which also marks writes and keeps the text of expressions."""

    WRITES = POSTGRESQL_WRITES
    UNPARSED = POSTGRESQL_UNPARSED
    RANGE_PARSERS: ClassVar = {
        **Postgres.Parser.RANGE_PARSERS,
        TokenType.DAT: lambda self, this: exp.Operator(
            this=this, operator=self._prev.text, expression=self._parse_bitwise()
        ),
    }

    def _parse_equality(self) -> Any:
        # For the conditions beside one that has a subquery.
        return self._parse_and_remember(super()._parse_equality)


class _PostgreSQLGenerator(AsWrittenGenerator, Postgres.Generator):
    """PostgreSQL's generator, which prints expressions as they were written."""


class CloudFetchPostgreSQL(Postgres):
    """The sqlglot dialect for PostgreSQL."""

    class Tokenizer(Postgres.Tokenizer):
        """A tokenizer that gives the token of `@@` to the operators that sqlglot gets wrong."""

        KEYWORDS: ClassVar = Postgres.Tokenizer.KEYWORDS | dict.fromkeys(
            ["@?", "^@", "<<=", ">>=", "<=>", "<#>", "<+>"], TokenType.DAT
        )


class CloudFetchDuckDB(DuckDB):
    """The sqlglot dialect for DuckDB."""


class CloudFetchSpark(Databricks):
    """The sqlglot dialect for Spark and Databricks, which share a URL scheme.

    Databricks' grammar includes Spark's. Expressions are printed as written, so neither server is
    sent what only the other understands.
    """


# Not in the class bodies: sqlglot strips features, such as printing SORT BY, from the parser and
# the generator of any dialect whose name it does not know.
CloudFetchDuckDB.parser_class, CloudFetchDuckDB.generator_class = _DuckDBParser, _DuckDBGenerator
CloudFetchSpark.parser_class, CloudFetchSpark.generator_class = _SparkParser, _SparkGenerator
CloudFetchPostgreSQL.parser_class = _PostgreSQLParser
CloudFetchPostgreSQL.generator_class = _PostgreSQLGenerator
