"""Frames as their tables are declared: columns, types, and the rule by which ranks add up."""

from collections.abc import Iterable, Mapping
from functools import cache

import polars as pl

from tracekit.analysis.timeline.rollup import combine
from tracekit.model.tables.declaration import First, Part, Sum, Table

_DTYPES = {int: pl.Int64, float: pl.Float64, str: pl.String, bool: pl.Boolean}


@cache
def schema(table: Table) -> pl.Schema:
    return pl.Schema({column.name: _DTYPES[column.dtype] for column in table.columns})


def conformed(table: Table, frame: pl.DataFrame) -> pl.DataFrame:
    """Just the declared columns, in their order and types."""
    given = set(frame.columns)
    if missing := [column.name for column in table.columns if column.name not in given]:
        raise LookupError(f"the table {table.name} declares {', '.join(missing)}, which its function does not give")
    return pl.DataFrame([frame.get_column(name).cast(dtype) for name, dtype in schema(table).items()])


def from_records(table: Table, records: Iterable[Mapping[str, object]]) -> pl.DataFrame:
    """A row for each record. A column that a record lacks is null."""
    rows = [[record.get(column.name) for column in table.columns] for record in records]
    return pl.DataFrame(rows, schema=schema(table), orient="row")


def added_up(part: Part, frames: list[pl.DataFrame]) -> pl.DataFrame:
    """The rows of several ranks as one frame, by the part's own rule."""
    stacked = pl.concat(frames, how="vertical_relaxed")
    match part.across_ranks:
        case Sum(keys):
            sums = stacked.group_by(keys).agg(combine(*keys)) if keys else stacked.select(combine())
            if others := set(stacked.columns) - set(sums.columns):
                raise TypeError(f"the rows of {part.name} are summed, so {', '.join(others)} must be integers or keys")
            return sums.select(stacked.columns)
        case First(keys):
            return stacked.unique(keys, keep="first", maintain_order=True)
    return stacked
