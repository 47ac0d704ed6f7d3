"""Work from before the recording, which keeps the GPU busy as the first step begins, and is no part of it.

A trace shows it as ops with no launch; or, where the profiler left those out, only by who had to wait.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from tracekit.analysis.columns import is_known
from tracekit.analysis.frames import DURATION, intervals_of, ints
from tracekit.analysis.intervals import Intervals, length, run_starts
from tracekit.analysis.linking.links import Links

_HELD_NS = 1_000_000  # An idle GPU starts an op, and a sync returns, far sooner than this.
_STREAM = ["gpu", "stream"]


class Backlog(NamedTuple):
    ends: pl.DataFrame  # The `gpu` and `end_ns` of each piece of it.
    waits: Intervals  # The long syncs before the first launch, where the trace shows none of the work that they await.


def of(links: Links, process: int) -> Backlog:
    ops = links.gpu_ops.select(*_STREAM, "process", "start_ns", "end_ns", "launch_ns", "launched_ns")
    ops = ops.filter(process=process)
    return Backlog(_ends(ops), _waits(ops, links.calls, process))


def none(links: Links) -> Backlog:
    ops = links.gpu_ops.clear()
    return Backlog(ops["gpu", "end_ns"], intervals_of(ops))


def _ends(ops: pl.DataFrame) -> pl.DataFrame:
    has_launch = is_known(ops["launched_ns"])
    turns = run_starts(ints(ops, "gpu"), ints(ops, "stream"), has_launch)  # Often far fewer than the ops.
    firsts = ops[turns].drop_nulls("launched_ns").unique(_STREAM, keep="first", maintain_order=True)
    was_held = ints(firsts, "start_ns") - ints(firsts, "launched_ns") > _HELD_NS
    if has_launch.all() and not was_held.any():
        return ops.clear()["gpu", "end_ns"]
    # An op with no launch is left over if its stream has not yet begun the work of the recording.
    begun = ops.filter(~has_launch).join(firsts.select(*_STREAM, begun_ns="start_ns"), on=_STREAM, how="left")
    seen = begun.filter(pl.col("start_ns") < pl.col("begun_ns").fill_null(firsts["start_ns"].min() or 0))

    def sat_on_idle_gpu(first: dict[str, int]) -> bool:
        since_ns, until_ns = first["launched_ns"], first["start_ns"]
        meanwhile = ops.filter(pl.col("end_ns") > since_ns, pl.col("start_ns") < until_ns, gpu=first["gpu"])
        busy_ns = length(ints(meanwhile, "start_ns").clip(since_ns), ints(meanwhile, "end_ns").clip(None, until_ns))
        return 2 * busy_ns < until_ns - since_ns

    held = firsts.filter(was_held)
    unseen = held.filter(pl.Series([sat_on_idle_gpu(first) for first in held.rows(named=True)], dtype=pl.Boolean))
    return pl.concat([seen.select("gpu", "end_ns"), unseen.select("gpu", end_ns="start_ns")])


def _waits(ops: pl.DataFrame, calls: pl.DataFrame, process: int) -> Intervals:
    before_any_work = pl.col("end_ns") <= ops.select(pl.min_horizontal("start_ns", "launch_ns").min()).item()
    early = calls.head(int(np.searchsorted(ints(calls, "start_ns"), ints(ops, "start_ns").min())))
    syncs = early.filter(before_any_work, DURATION > _HELD_NS, role="sync", process=process)
    return intervals_of(syncs)
