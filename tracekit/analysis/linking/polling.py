"""A thread that asks again and again whether the GPU is done waits as surely as one that synchronizes."""

import polars as pl

from tracekit.analysis.frames import DURATION

# Fewer or briefer queries are an allocator's, checking its events once each. Rarer ones are a watchdog's.
_LEAST_QUERIES, _LEAST_NS, _LONGEST_PAUSE_NS = 8, 500_000, 2_000_000
_IS_POLL = pl.col("role") == "poll"


def spins(calls: pl.DataFrame) -> pl.DataFrame:
    """Each long run of queries among API calls, as one sync."""
    if (calls["role"] == "poll").sum() < _LEAST_QUERIES:
        return calls.clear()
    thread = ["process", "thread"]
    launching = calls.filter(pl.col("role").is_in(["kernel", "graph"])).select(thread).unique()
    own = calls.join(launching, on=thread, how="semi").sort(*thread, "start_ns")
    same_thread = pl.all_horizontal(pl.col(thread) == pl.col(thread).shift())
    goes_on = same_thread & _IS_POLL.shift() & (pl.col("start_ns") - pl.col("end_ns").shift() < _LONGEST_PAUSE_NS)
    polls = own.with_columns(run=(~goes_on.fill_null(False)).cum_sum()).filter(_IS_POLL)
    runs = polls.group_by("run").agg(pl.exclude("end_ns").first(), pl.max("end_ns"), queries=pl.len())
    runs = runs.filter(pl.col("queries") >= _LEAST_QUERIES, DURATION >= _LEAST_NS)
    return runs.with_columns(role=pl.lit("sync", calls["role"].dtype)).select(calls.columns)
