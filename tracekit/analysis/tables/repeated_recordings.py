"""Several recordings of one rank are one rank. Their times add up, and the time between them is in none."""

import polars as pl

from tracekit.analysis.frames import known_sum
from tracekit.model import tables
from tracekit.model.tables.column_groups import TIME

_TIMES = [known_sum(column.name) for column in TIME.columns]


def joined(rows: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """`rows` are by the name of their part."""
    devices, ranks, steps = (rows[table.name] for table in (tables.DEVICES, tables.RANKS, tables.STEPS))
    busy_share = pl.sum("busy_ns") / (pl.col("busy_ns") / pl.col("busy_share")).sum()
    if (idle := rows.get(tables.IDLE.name)) is not None:
        longest_place = pl.col("range", "op", "range_idle_ns").get(pl.col("range_idle_ns").arg_max())
        rows = rows | {tables.IDLE.name: _summed(idle, ["rank", "device", "cause"], pl.sum("idle_ns"), longest_place)}
    return rows | {
        tables.DEVICES.name: _summed(
            devices, ["rank", "device"], *_TIMES, busy_share.fill_nan(None).alias("busy_share")
        ),
        tables.RANKS.name: _summed(ranks, ["rank"], *_TIMES, pl.max("devices")),
        tables.STEPS.name: steps.with_columns(step=pl.int_range(pl.len()).over("rank", "family")),
    }


def _summed(frame: pl.DataFrame, keys: list[str], *sums: pl.Expr) -> pl.DataFrame:
    """Any other column is the first recording's."""
    summed = frame.group_by(keys, maintain_order=True).agg(*sums)
    firsts = frame.unique(keys, keep="first", maintain_order=True)
    return firsts.with_columns(summed.drop(keys))
