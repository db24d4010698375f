"""The C extension that builds rows. Schemas and batches are Arrow C data interface capsules."""

def make_plan(schema: object, hints: tuple[object, ...], is_flat: bool, /) -> object:
    """Choose a C reader for each column. `is_flat` promises that no value is a container."""

def left_to_python(plan: object, /) -> list[int]:
    """Return the columns that have no C reader, which Python must convert."""

def build(
    plan: object, batch: object, converted: tuple[list[object], ...], shape: object = ..., /
) -> list[object]:
    """Return the rows of an array capsule, given the values of the columns left to Python.

    `shape` is the class of tuples to build, or a dict whose keys each row gets.

    The batch must be valid and of the plan's schema. A value that Python cannot hold raises
    `OverflowError`.
    """

def doubtful_columns(schema: object, batch: object, /) -> list[int]:
    """Return the columns that a quick scan cannot prove valid. Buffer sizes are trusted."""
