"""DuckDB's types as Arrow fields."""

import pyarrow as pa
import pytest

from cloudfetch_dbapi.arrow.sql_types import sql_type


class TestTypes:
    def test_every_field_has_its_type(self, run):
        def walk(field):
            assert sql_type(field)
            assert not isinstance(field.type, pa.BaseExtensionType)
            inner = field.type.field(0).type if pa.types.is_map(field.type) else field.type
            for index in range(inner.num_fields):
                walk(inner.field(index))

        rows = run.start("FROM test_all_types()")
        for field in rows.schema:
            walk(field)
        (batch,) = rows.pieces
        assert batch.schema.equals(rows.schema, check_metadata=True)

    def test_every_type_survives_the_joining_of_batches(self, run):
        for name in run.table("FROM test_all_types()").column_names:
            values = run.table(f'SELECT "{name}" FROM test_all_types()')[0].chunk(0)
            sql = f"""SELECT "{name}", '' FROM range(3500), test_all_types() WITH ORDINALITY t"""
            column = run.table(f"{sql} ORDER BY range, ordinality")[0]
            assert max(map(len, column.chunks)) > 2048 or name == "large_enum" or "blob" in name
            for start in (6141, 6144):  # on each side of a seam; as text, since NaN is not NaN
                assert str(column[start : start + 3].chunk(0)) == str(values), name

    def test_duplicate_names_of_a_prepared_query(self, run):
        assert run.table("PREPARE p AS SELECT 1 a, 2 a; EXECUTE p").column_names == ["a", "a"]

    def test_nested_names_and_text_forms(self, run):
        table = run.table("SELECT [{'a b': MAP {'01'::BIT: (2::BIGNUM, [1.10::VARIANT])}}] AS x")
        field = table.schema.field("x").type.value_type.field("a b")
        assert sql_type(field) == "MAP(BIT, TUPLE(BIGNUM, VARIANT[]))"
        assert sql_type(field.type.item_type.field(0)) == "BIGNUM"
        pair = {"element1": "2", "element2": ["1.10"]}
        assert table["x"].to_pylist() == [[{"a b": [("01", pair)]}]]

    @pytest.mark.parametrize(
        "sql",
        [
            "SELECT {} FROM t LIMIT ?",
            "DELETE FROM t WHERE ? RETURNING {}",
            "CREATE SEQUENCE s; SELECT {} FROM t WHERE nextval('s') = ?",
        ],
    )
    def test_duplicate_names(self, run, sql):
        run("INSERT INTO t VALUES (1, 'x')")
        table = run.table(sql.format("a, '01'::BIT AS a, b AS a_1"), [1])
        assert table.column_names == ["a", "a", "a_1"]
        assert [column[0].as_py() for column in table.columns] == [1, "01", "x"]

    @pytest.mark.parametrize(
        "shape",
        [
            "{}",
            "[[{}]]",
            "[{}]::INTERVAL[1]",
            "(1, {})",
            "MAP {{{}: 1}}",
            'union_value("a b" := {})',
        ],
    )
    @pytest.mark.parametrize("sign", [1, -1])
    def test_intervals_at_the_limit(self, run, shape, sign):
        sql = f"SELECT {shape.format('to_microseconds(?)')} AS span"
        most = (2**63 - 1) // 1000
        assert f"nanoseconds={sign * most * 1000})" in repr(run(sql, [sign * most]))
        assert run.sqlstate(sql, [sign * (most + 1)], match="'span'.*cast") == "22015"

    @pytest.mark.parametrize(
        "sql",
        [
            "SET arrow_lossless_conversion = true",
            "SET GLOBAL \"ARROW_output_version\" = '1.5'",
            "PRAGMA arrow_large_buffer_size = true",
        ],
    )
    def test_arrow_settings_are_pinned(self, run, sql):
        assert run.sqlstate(sql) == "0A000"
