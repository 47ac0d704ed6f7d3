"""Which ranks take longer than their peers, step after step, as recorded. The replay then says what that costs."""

import polars as pl
from msgspec import Struct

_NOTICEABLE = 0.02  # Of a step.
_AS_LATE = 0.5  # A rank that is this much as late as the latest is late with it.
_PERSISTENT = 0.75  # Of the steps in which anybody is late.
_STEP = ["linked", "job_step"]


class LateRanks(Struct, frozen=True):
    ranks: list[int]  # The latest first.
    typical: int  # A peer of the latest, in the middle of them.
    late_steps: int
    steps: int


def own_times(timed: pl.DataFrame) -> pl.DataFrame:
    """Adds `own_ns`, a step without its communication, and `late_ns`, by how much that exceeds the peers' median."""
    timed = timed.with_columns(own_ns=pl.col("period_ns") - pl.col("communication_ns"))
    return timed.with_columns(late_ns=pl.col("own_ns") - pl.col("own_ns").quantile(0.5, "lower").over("stage", *_STEP))


def find(timed: pl.DataFrame) -> LateRanks | None:
    """`timed` are the steps of linked ranks, with their own times, from one recording of each or from several."""
    ranks = timed.group_by("rank").agg(pl.mean("late_ns"), pl.min("stage")).sort(-pl.col("late_ns"), "rank")
    latest = ranks.row(0, named=True)
    if latest["late_ns"] <= _NOTICEABLE * timed.select(pl.mean("period_ns")).item():
        return None
    worst_ns = pl.max("late_ns").over(_STEP)
    timed = timed.with_columns(is_late=pl.col("late_ns") >= _AS_LATE * pl.max_horizontal(worst_ns, latest["late_ns"]))
    steps, late_steps = (frame.select(_STEP).n_unique() for frame in (timed, timed.filter("is_late")))
    counts = timed.group_by("rank").agg(times=pl.sum("is_late"))
    late = ranks.join(counts, on="rank", maintain_order="left").filter(
        pl.col("times") >= max(_PERSISTENT * late_steps, min(steps, 2))
    )
    peers = ranks.filter(stage=latest["stage"]).join(late, on="rank", how="anti", maintain_order="left")
    if latest["rank"] not in late["rank"] or peers.is_empty():
        return None
    return LateRanks(late["rank"].to_list(), peers["rank"][len(peers) // 2], late["times"][0], steps)
