"""Small frame helpers that several analyses share."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tracekit.analysis.columns import filled, nulls
from tracekit.analysis.intervals import Bools, Intervals, Ints, Rows
from tracekit.model import schema

ROW = pl.Int32  # The number of a row, in a frame that may be long.
DURATION = pl.col("end_ns") - pl.col("start_ns")
IS_KERNEL = pl.col("kind") == "kernel"
AS_TEXT = (pl.selectors.categorical() | pl.selectors.enum()).cast(pl.String)
First = TypeVar("First")
Second = TypeVar("Second")
_NAMES_WORTH_A_QUERY = _ROWS_WORTH_A_QUERY = 300


def ints(frame: pl.DataFrame, column: str | pl.Expr) -> Ints:
    """A column as an array, with -1 for null."""
    if isinstance(column, str) and schema.is_compact(frame, column):
        return np.broadcast_to(ints(frame.head(1), column), len(frame))
    if isinstance(column, str):
        values = frame.get_column(column)
    elif column is DURATION:  # A query would take ten times as long on a small frame.
        values = frame.get_column("end_ns") - frame.get_column("start_ns")
    else:
        values = frame.select(column).to_series()
    values = values if values.dtype == pl.Int64 else values.cast(pl.Int64)
    return filled(values, -1).to_numpy()


def column_of(frame: pl.DataFrame, name: str) -> pl.Series:
    """`frame[name]`, which leaves a compact column compact."""
    return frame[[name]].to_series() if len(frame) >= schema.LONG else frame.get_column(name)


def intervals_of(frame: pl.DataFrame) -> Intervals:
    return Intervals(ints(frame, "start_ns"), ints(frame, "end_ns"))


def ids(index: Rows, dtype: type[pl.DataType] = pl.Int64) -> pl.Series:
    """An array as a column, with null for -1."""
    absent = index < 0
    if absent.all():
        return nulls("", dtype, len(index))
    column = pl.Series(index).cast(dtype, wrap_numerical=True)
    return column.zip_with(pl.Series(~absent), nulls("", dtype, 1)) if absent.any() else column


def taken(column: pl.Series, rows: pl.Series) -> pl.Series:
    """`column.gather(rows)`, which plans a query, and that costs more than a small frame's rows do."""
    return column[_as_index(rows)]


def taken_rows(frame: pl.DataFrame, rows: pl.Series) -> pl.DataFrame:
    """Null where `rows` is. Columns that are constant, as many are in a trace without shapes, are not gathered."""
    return schema.compact(frame, len(rows))[_as_index(rows)]


def _as_index(rows: pl.Series) -> pl.Series:
    """Unchecked, it is no copy. A negative row still fails, as one beyond the end."""
    return rows.cast(pl.get_index_type(), wrap_numerical=True)


def rows_where(frame: pl.DataFrame, flags: Bools) -> pl.DataFrame:
    """As `filter`, but no copy if the rows are in one run, as when only the first few ops lack a launch."""
    if not flags.any():
        return frame.clear()
    first, count = int(flags.argmax()), int(np.count_nonzero(flags))
    return frame.slice(first, count) if flags[first : first + count].all() else frame.filter(flags)


def beside(*frames: pl.DataFrame) -> pl.DataFrame:
    """As `hstack`, which would spell compact columns out."""
    return pl.concat(frames, how="horizontal")


def per_name(names: pl.Series, function: Callable[[str], object], dtype: pl.DataType | type[pl.DataType]) -> pl.Series:
    """`function` of every value of a categorical column, called once for each distinct one."""
    distinct, rows = _factorized(names)
    return pl.Series([None if name is None else function(name) for name in distinct], dtype=dtype)[rows]


def factorized(names: pl.Series) -> tuple[list[str | None], NDArray[np.uint32]]:
    """The distinct values of a categorical column, with None first, and each row's index among them."""
    distinct, rows = _factorized(names)
    return distinct, rows.to_numpy()


def names_in(names: pl.Series) -> list[str]:
    """The distinct values of a categorical column, without null."""
    return [name for name in factorized(names)[0] if name is not None]


def _factorized(names: pl.Series) -> tuple[list[str | None], pl.Series]:
    if names.null_count() == len(names):
        return [None], pl.Series(np.zeros(len(names), np.uint32))
    if len(names) < _ROWS_WORTH_A_QUERY:
        places: dict[str | None, int] = {None: 0}
        rows = pl.Series([places.setdefault(name, len(places)) for name in names.to_list()], dtype=pl.UInt32)
        return list(places), rows
    physical = names.to_physical()
    used = np.flatnonzero(
        np.bincount((physical.filter(physical >= 0) if physical.has_nulls() else physical).to_numpy())
    )
    index = np.zeros(used[-1] + 1, np.uint32)
    index[used] = np.arange(1, len(used) + 1)
    rows = filled(taken(pl.Series(index), physical), 0)
    assert isinstance(names.dtype, pl.Categorical | pl.Enum)
    if len(used) > _NAMES_WORTH_A_QUERY:
        return [None, *pl.Series(used, dtype=physical.dtype).cat.to(names.dtype).to_list()], rows
    texts = names.dtype.categories
    return [None, *(str(texts[code]) for code in used.tolist())], rows


def ordered(frame: pl.DataFrame, column: str, ties: Sequence[str | pl.Expr]) -> pl.DataFrame:
    """Sort by an integer column, then by `ties`. Events come nearly sorted and seldom tie, which makes this quick."""
    values = ints(frame, column)
    if (values[1:] > values[:-1]).all():
        return frame
    order = np.argsort(values, kind="stable")
    same = np.diff(values[order]) == 0
    if same.any():
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
        order[tied] = order[tied][ints(frame[order[tied]], pl.arg_sort_by(column, *ties))]
    return frame if (np.diff(order) == 1).all() else taken_rows(frame, pl.Series(order))


def known_sum(column: str) -> pl.Expr:
    """A sum that is null, not 0, where nothing is known."""
    return pl.when(pl.col(column).count() > 0).then(pl.col(column).sum()).alias(column)


def unknown(frame: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """`frame` with those of the integer `columns` that it has made null."""
    return frame.with_columns(pl.lit(None, pl.Int64).alias(name) for name in columns if name in frame)


def renumbered(ranks: Mapping[int | None, int | None]) -> pl.Expr:
    """The `rank` column under new numbers; the key None is for rows with no rank."""
    known = {old: new for old, new in ranks.items() if old is not None}
    rank = pl.col("rank")
    return (rank.replace(known) if known else rank).fill_null(pl.lit(ranks.get(None), pl.Int64))


def side_by_side(rows: int, first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Two independent pieces of work. numpy uses one core, but lets go of the interpreter's lock on long arrays."""
    if rows < schema.LONG:
        return first(), second()
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(second)
        return first(), other.result()
