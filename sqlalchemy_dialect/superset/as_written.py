"""Mixins for sqlglot that print SQL as it was written.

Superset parses each statement and prints it again, and sqlglot translates as it prints: it renames
functions and types, reorders arguments and drops NULLS FIRST. With these mixins a name or an
expression keeps its own text, unless something has changed it since it was parsed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from sqlglot import exp, generator, parser


def remember(node: exp.Expression, text: str) -> None:
    """Have `AsWrittenGenerator` print `text` for the node, for as long as it is unchanged."""
    node.meta["written"] = text, hash(node)


class AsWrittenParser(parser.Parser):
    """A parser that remembers the text of quoted names and of expressions."""

    FUNCTIONS: ClassVar[dict[str, Any]] = {}  # sqlglot translates only the functions that it knows

    def parse(self, raw_tokens: Any, sql: str = "") -> Any:
        statements = super().parse(raw_tokens, sql)
        for statement in filter(None, statements):
            for name in statement.find_all(exp.Identifier):
                if name.quoted and "start" in name.meta:
                    remember(name, sql[name.meta["start"] : name.meta["end"] + 1])
        return statements

    def _parse_disjunction(self) -> Any:
        return self._parse_and_remember(super()._parse_disjunction)

    def _parse_unary(self) -> Any:
        # For the operands beside a subquery, as in `x::int IN (SELECT ...)`.
        return self._parse_and_remember(super()._parse_unary)

    def _parse_and_remember(self, parse: Callable[[], Any]) -> Any:
        first, node = self._curr, parse()
        # Superset edits queries, to add a limit or row-level security.
        if node and not node.find(exp.Query, exp.Table):
            remember(node, self.sql[first.start : self._prev.end + 1])
        return node

    def _parse_ordered(self, parse_method: Any = None) -> Any:
        ordered = super()._parse_ordered(parse_method)
        ending = " ".join(token.text for token in self._tokens[self._index - 2 : self._index])
        if ordered and ending.upper() in ("NULLS FIRST", "NULLS LAST"):
            ordered.meta["nulls"] = ending
            # The dialect's default, for which sqlglot prints nothing.
            are_large = self.dialect.NULL_ORDERING == "nulls_are_large"
            ordered.set("nulls_first", bool(ordered.args["desc"]) == are_large)
        return ordered


class AsWrittenGenerator(generator.Generator):
    """A generator that prints the text that a parser has remembered."""

    def sql(self, expression: Any, key: str | None = None, comment: bool = True) -> Any:
        if key is None and isinstance(expression, exp.Expression):
            text, original = expression.meta.get("written", (None, None))
            if text and hash(expression) == original:
                return self._replace_line_breaks(text)  # or strings would be indented
        return super().sql(expression, key, comment)

    def ordered_sql(self, expression: Any) -> str:
        return f"{super().ordered_sql(expression)} {expression.meta.get('nulls', '')}".rstrip()
