"""The launches and stalls of a sample of steps, in the order in which the host came to them.

Threads that take turns are one chain of host work. A thread that launches while the step's own does, or while that one
waits, runs *beside* it: its GPU ops are nodes, which queue on their streams, but its host work holds nobody up.
"""

import numpy as np
import polars as pl

from tracekit.analysis.columns import is_among, is_known, is_true
from tracekit.analysis.frames import ints
from tracekit.analysis.intervals import Ints, covered
from tracekit.analysis.steps.series import Series
from tracekit.analysis.timeline import Timeline

_STALL_COLUMNS = ["at", "owner_at", "thread", "api", "cause", "range_call", "op_call", "op", "gpu", "correlation"]
_STALL_COLUMNS += ["caller_op", "deliberate", "stall"]
_FEWEST_SWITCHES = 4  # In a step. Threads that hand over to one another more often than this launch at the same time.
_INTERLEAVED = 0.25  # Of the launches of the less busy one.


def of(timeline: Timeline, series: Series, since_ns: int) -> pl.DataFrame:
    """Each has its `nth_step`, -1 from `since_ns` until the sample begins. A node of its own ends each step."""
    starts_ns, ends_ns = (np.array(side) for side in zip(*series.sample, strict=True))
    ops, stalls = _ops_and_stalls(timeline, series, since_ns)
    step_ends = {"called_ns": ends_ns, "returned_ns": ends_ns, "nth_step": np.arange(len(ends_ns))}
    step_ends["beside"] = np.zeros(len(ends_ns), np.bool_)
    nodes = pl.concat([pl.DataFrame(step_ends), ops, stalls], how="diagonal_relaxed")

    called_ns = ints(nodes, "called_ns")
    is_end, is_stall = is_known(nodes["nth_step"]), is_known(nodes["stall"])
    nth_step = np.where(is_end, ints(nodes, "nth_step"), np.searchsorted(starts_ns, called_ns, side="right") - 1)
    # A stall comes after the copy that it begins with, and the ops of one graph launch in the order of their starts.
    stall_ends_ns = np.minimum(ints(nodes, "returned_ns"), ends_ns[nth_step.clip(0)]) - 1
    reached_ns = np.where(is_stall, np.maximum(stall_ends_ns, called_ns), called_ns)
    order = np.lexsort([is_stall, is_end, reached_ns, nth_step])
    between_steps = (nth_step >= 0) & (called_ns >= ends_ns[nth_step]) & ~is_end
    nodes = nodes.with_columns(nth_step=nth_step)[order[~between_steps[order]]]

    # The end of a step is where the host last was.
    ended = pl.col("row").is_null() & pl.col("stall").is_null()
    place = pl.col("at", "owner_at")
    last_place = pl.when(~pl.col("beside")).then(place).forward_fill()
    placed: pl.DataFrame = nodes.with_columns(pl.when(ended).then(last_place).otherwise(place).name.keep())
    return placed


def _ops_and_stalls(timeline: Timeline, series: Series, since_ns: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    threads = timeline.links.threads

    def rows_during(events: pl.DataFrame, called: str) -> pl.Series:
        during = is_true(events[called].is_between(since_ns, series.sample[-1][1], closed="left"))
        return pl.Series(np.flatnonzero(during & (ints(events, "process") == series.process)), dtype=pl.UInt32)

    rows = rows_during(timeline.gpu_ops, "launch_ns")
    ops = timeline.with_traffic(timeline.gpu_ops[rows])
    owner = threads.thread_of(ops["owner_at"]).alias("owner")
    stalls = timeline.stalls[rows_during(timeline.stalls, "start_ns")]
    stalls = stalls.hstack([threads.thread_of(stalls["owner_at"]).alias("owner")])

    launches = ops["launch_ns", "leading"].hstack([owner])
    beside = is_among(owner, *_threads_beside(launches, stalls, series))
    stalls = _holding_the_step_up(stalls, launches.filter(~beside) if beside.any() else launches)
    thread = threads.thread_of(ops["at"])
    ops = ops.with_columns(row=rows, called_ns="launch_ns", returned_ns="launched_ns", thread=thread, beside=beside)
    copies = pl.col("direction").is_not_null()
    stalls = stalls.select(*_STALL_COLUMNS, called_ns="start_ns", returned_ns="end_ns", beside=False, copies=copies)
    return ops, stalls


def _threads_beside(ops: pl.DataFrame, stalls: pl.DataFrame, series: Series) -> list[int]:
    if set(ops["owner"].to_list()) <= series.threads:
        return []
    launches = ops.filter("leading").select("owner", called_ns="launch_ns").sort("called_ns")
    is_own = pl.col("owner").is_in(list(series.threads))
    own_ns, own_stalls = ints(launches.filter(is_own), "called_ns"), stalls.filter(is_own)

    def any_during(times_ns: Ints, waits: pl.DataFrame) -> bool:
        return bool(covered(ints(waits, "start_ns"), ints(waits, "end_ns"), times_ns).any())

    def is_beside(thread: int) -> bool:
        other_ns = ints(launches.filter(owner=thread), "called_ns")
        if any_during(other_ns, own_stalls) or any_during(own_ns, stalls.filter(owner=thread)):
            return True
        switches = len(np.unique(np.searchsorted(own_ns, other_ns)))
        fewest = max(_FEWEST_SWITCHES * len(series.sample), _INTERLEAVED * min(len(own_ns), len(other_ns)))
        return switches > fewest

    others = launches.filter(~is_own)["owner"].unique().sort()
    return [thread for thread in others if len(own_ns) and is_beside(thread)]


def _holding_the_step_up(stalls: pl.DataFrame, chain: pl.DataFrame) -> pl.DataFrame:
    """Those of the threads that take turns, unless another of them launches meanwhile."""
    if stalls.is_empty():
        return stalls
    stalls = stalls.filter(pl.col("owner").is_in(chain["owner"].unique().implode(), nulls_equal=True))
    if chain["owner"].n_unique() < 2:
        return stalls
    times_ns = np.sort(ints(chain, "launch_ns"))
    before_end = np.searchsorted(times_ns, ints(stalls, "end_ns"))
    return stalls.filter(pl.Series(before_end == np.searchsorted(times_ns, ints(stalls, "start_ns"), side="right")))
