"""What host threads were doing other than launching, as stretches of their axis."""

from typing import NamedTuple

import numpy as np
import polars as pl

from tracekit.analysis.frames import ints, per_name, taken
from tracekit.analysis.intervals import Bools, Intervals, Ints, consecutive, covered, last_at_or_before, pick, split_at
from tracekit.analysis.linking import vocabulary
from tracekit.analysis.linking.links import Links
from tracekit.analysis.linking.threads import extent

_LONG_PAUSE_NS = 1_000_000  # A thread that launches nothing for this long is not busy launching.
_AFTER_ALL = np.iinfo(np.int64).max - 1


class Activities(NamedTuple):
    """Where on the axis threads were loading code, allocating, or held up by the profiler."""

    module_load: Intervals
    allocation: Intervals
    profiler: Intervals

    def all(self) -> Intervals:
        return Intervals(np.concatenate([kind.starts for kind in self]), np.concatenate([kind.ends for kind in self]))


class Pauses(NamedTuple):
    """For each launch, the time since its thread's previous launch or stall."""

    long: Bools  # Even without the time that `Activities` explain.
    compiled: Bools  # Freshly compiled code was loaded in it. Only told for long ones.


def activities(links: Links, overhead: pl.DataFrame) -> Activities:
    calls, spans, records = links.calls, links.spans.calls, _overhead_by_thread(links, overhead)
    return Activities(
        module_load=_on_axis(
            calls.filter(pl.col("role").is_in(["load", "jit"])),
            _lazy_loads(links),
            spans.filter(per_name(spans["name"], vocabulary.is_compilation, pl.Boolean)),
            records.filter(cause="module_load"),
        ),
        allocation=_on_axis(calls.filter(pl.col("role").is_in(["allocate", "free"]))),
        profiler=_on_axis(records.filter(cause="profiler")),
    )


def _on_axis(*events: pl.DataFrame) -> Intervals:
    return Intervals(*np.concatenate([extent(frame, "owner_at") for frame in events], axis=1))


def _overhead_by_thread(links: Links, overhead: pl.DataFrame) -> pl.DataFrame:
    """Each overhead record, placed on its thread. One that names no thread holds up all that call CUDA at the time."""
    threads = links.threads
    overhead = overhead.filter(pl.col("cause") != "queue_full").sort("start_ns", maintain_order=True)
    records = overhead.join(threads.lanes, on=["process", "thread"], maintain_order="left")
    if overhead["thread"].has_nulls():
        held_up = _on_calling_threads(links, overhead.filter(pl.col("thread").is_null()).drop("thread"))
        records = pl.concat([records, held_up.select(records.columns)])
    at = pl.col("lane") * threads.width_ns + pl.col("start_ns") - threads.origin_ns
    return threads.own(records.with_columns(at=at))


def _on_calling_threads(links: Links, unnamed: pl.DataFrame) -> pl.DataFrame:
    threads = links.threads
    # A thread's time runs from the call before its first, on any thread, to the call after its last.
    call_ns = ints(links.calls, "start_ns")
    calls = links.calls.select(lane=pl.col("at") // threads.width_ns, nth=pl.int_range(pl.len()))
    lanes = threads.lanes.join(calls.group_by("lane").agg(first=pl.min("nth"), last=pl.max("nth")), on="lane").sort(
        "lane"
    )
    since_ns = pick(call_ns, ints(lanes, "first") - 1, np.iinfo(np.int64).min)
    until_ns = np.append(call_ns, np.iinfo(np.int64).max)[ints(lanes, "last") + 1]
    first = np.searchsorted(np.maximum.accumulate(ints(unnamed, "end_ns")), since_ns)
    lane, record = consecutive(first, (np.searchsorted(ints(unnamed, "start_ns"), until_ns, "right") - first).clip(0))
    held_up = unnamed.rename({"process": "of_process"})[record].hstack(lanes.select("process", "thread", "lane")[lane])
    return held_up.filter(pl.col("of_process").is_null() | (pl.col("of_process") == pl.col("process")))


def _lazy_loads(links: Links) -> pl.DataFrame:
    """Launches that loaded their kernel. The library's load comes just before, in the same op, and may be untraced."""
    ops = links.gpu_ops.select(
        "loading", "owner_at", "op_call", "launch_ns", "launched_ns", last_ns=pl.col("launched_ns").shift()
    )
    ops = ops.filter("loading")
    op_start_ns = pl.lit(taken(links.spans.calls["start_ns"], ops["op_call"])).fill_null(pl.col("launch_ns"))
    start_ns = pl.min_horizontal("launch_ns", pl.max_horizontal(op_start_ns, "last_ns"))
    return ops.select(pl.col("owner_at") - pl.col("launch_ns") + start_ns, start_ns=start_ns, end_ns="launched_ns")


def _long_pauses(links: Links, stalls: pl.DataFrame) -> Intervals:
    """On the axis, from the return of a launch or a stall to that of the next, where that is long."""
    returns = [links.of_launches(extent(links.calls, "owner_at").ends), extent(stalls, "first_at").ends]
    returned_at = np.concatenate([[-1], *returns, [_AFTER_ALL]])
    returned_at.sort(kind="stable")
    rows = np.flatnonzero(np.diff(returned_at) > _LONG_PAUSE_NS)
    return Intervals(returned_at[rows], returned_at[rows + 1])


def pauses_before(launch_at: Ints, links: Links, stalls: pl.DataFrame, known: Activities) -> Pauses:
    # Few pauses are long, and only those are examined. The first of a thread begins with the thread.
    long = _long_pauses(links, stalls)
    rows = np.flatnonzero(covered(long.starts + _LONG_PAUSE_NS, long.ends, launch_at - 1))
    ends = launch_at[rows]
    starts = np.maximum(long.starts[last_at_or_before(long.starts, ends - 1)], links.threads.thread_start(ends))

    explained = known.all()
    pause, pieces = split_at(starts, ends, np.concatenate(explained))
    unexplained_ns = np.where(covered(*explained, pieces.starts), 0, pieces.ends - pieces.starts)
    jit_load_at = np.sort(ints(links.calls.filter(role="jit"), "owner_at"))

    pauses = Pauses(long=np.zeros(len(launch_at), np.bool_), compiled=np.zeros(len(launch_at), np.bool_))
    pauses.long[rows] = np.bincount(pause, weights=unexplained_ns, minlength=len(rows)) > _LONG_PAUSE_NS
    pauses.compiled[rows] = np.searchsorted(jit_load_at, ends) > np.searchsorted(jit_load_at, starts)
    return pauses
