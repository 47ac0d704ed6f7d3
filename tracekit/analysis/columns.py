"""Tests of a column, as arrays.

polars plans a query for `is_null`, `fill_null`, `eq_missing`, `is_in` and most other methods of a series, which takes
30 times as long as the work on a few hundred rows. Comparisons, `zip_with`, `filter` and indexing plan none.
"""

from functools import cache

import numpy as np
import polars as pl

from tracekit.analysis.intervals import Bools

_FALSE = pl.Series([False])


def is_true(flags: pl.Series) -> Bools:
    """False where they are null."""
    return (flags.zip_with(flags, _FALSE) if flags.has_nulls() else flags).to_numpy()


def is_known(column: pl.Series) -> Bools:
    if column.null_count() in (0, len(column)):
        return np.full(len(column), not column.has_nulls())
    return is_true(column == column)


def is_among(column: pl.Series, *values: object) -> Bools:
    """False where it is null."""
    found = np.zeros(len(column), np.bool_)
    if not column.count():
        return found
    for value in values:
        found |= is_true(column == value)
    return found


def filled(numbers: pl.Series, value: int) -> pl.Series:
    """With `value` for null."""
    if not numbers.has_nulls():
        return numbers
    return numbers.zip_with(numbers == numbers, _single(value, numbers.dtype))


def only_where(flags: Bools, column: pl.Series) -> pl.Series:
    """Null everywhere else."""
    return column.zip_with(pl.Series(flags), nulls(column.name, column.dtype, len(column)))


def nulls(name: str, dtype: pl.DataType | type[pl.DataType], length: int) -> pl.Series:
    return _single(None, dtype).new_from_index(0, length).alias(name)


@cache
def _single(value: int | None, dtype: pl.DataType | type[pl.DataType]) -> pl.Series:
    return pl.Series([value], dtype=dtype)
