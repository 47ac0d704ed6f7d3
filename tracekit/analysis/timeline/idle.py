"""Give every nanosecond in which a GPU did nothing exactly one cause.

A gap ends when an op starts. Until that op's launch has reached the GPU, the GPU is starved, and the cause is what the
launching thread was doing. For the rest of the gap the op is queued, and the cause is on the GPU.

    host  ── other work ──────────[launch]
    GPU   [op before]                     ├ latency ┤          [op after]
                     ├─────────── starved ──────────┼─ queued ─┤

Either part may be empty. Where the thread does several things in turn, the starved part is split into pieces.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tracekit.analysis.frames import DURATION, ROW, beside, ids, ints, taken_rows
from tracekit.analysis.intervals import (
    Bools,
    Intervals,
    Ints,
    Rows,
    covered,
    last_at_or_before,
    pick,
    sorted_distinct,
    split_at,
    values_at,
)
from tracekit.analysis.linking.links import Links
from tracekit.analysis.linking.threads import extent
from tracekit.analysis.timeline import host_activity, stall_cost
from tracekit.model.tables.column_groups import IDLE_CAUSES

_CODE = {cause: np.uint8(code) for code, cause in enumerate(IDLE_CAUSES)}
_NOTHING = np.uint8(len(IDLE_CAUSES))
_Causes = NDArray[np.uint8]
_LAUNCH_LATENCY_NS = 20_000  # An idle GPU starts an op within this time of its launch, unless something holds it.
_LONGEST_QUEUED_GAP_NS = 1_000_000  # Past this the GPU ran something that the trace does not show.


class _Gaps(NamedTuple):
    """Gaps, or pieces of them, with the rows of the GPU ops on either side of the whole gap."""

    op_before: Rows
    op_after: Rows
    start_ns: Ints
    end_ns: Ints

    @property
    def duration_ns(self) -> Ints:
        return self.end_ns - self.start_ns

    def select(self, rows: Bools | Ints) -> "_Gaps":
        return _Gaps(self.op_before[rows], self.op_after[rows], self.start_ns[rows], self.end_ns[rows])


class _Pieces(NamedTuple):
    """Pieces of gaps that have one cause each."""

    op_after: Rows
    start_ns: Ints
    end_ns: Ints
    owner_at: Ints
    cause: _Causes

    def select(self, rows: Bools) -> "_Pieces":
        return _Pieces(
            self.op_after[rows], self.start_ns[rows], self.end_ns[rows], self.owner_at[rows], self.cause[rows]
        )


class IdleTime:
    """That of a whole recording. It is explained on first use, so that another core can find the steps meanwhile."""

    def __init__(self, links: Links, stalls: pl.DataFrame, activities: host_activity.Activities) -> None:
        self._links, self._stalls, self._activities = links, stalls, activities

    @cached_property
    def pieces(self) -> pl.DataFrame:
        """A row for each piece of a gap, with its `gpu`, the row of the op `after` it, its times and its `cause`.

        `stall` is the row of the stall that caused it, if one did. `at` and `owner_at` place it on the host: a starved
        piece at its own time on the launching thread, and a queued one at its op's launch.
        """
        return _explain(self._links, self._stalls, self._activities)

    @cached_property
    def caused_ns(self) -> Ints:
        """By each stall."""
        charged = self.pieces.filter(cause="stall")
        caused_ns = np.bincount(ints(charged, "stall"), weights=ints(charged, DURATION), minlength=len(self._stalls))
        return caused_ns.astype(np.int64)


def _explain(links: Links, stalls: pl.DataFrame, activities: host_activity.Activities) -> pl.DataFrame:
    ops = links.gpu_ops
    starved, queued = _starved_and_queued(_find_gaps(links), links)
    waiting = _explain_queued(queued, links)
    stalls = stalls.with_columns(lead_ns=_lost_lead_ns(stalls, starved, links))
    pieces, chargeable = _explain_starved(starved, links, stalls, activities)
    del starved, queued  # Their memory serves the columns below.
    charges = _charges(pieces, chargeable, links, stalls)
    pieces = _Pieces(*map(np.concatenate, zip(*_split_off_stalls(pieces, charges), waiting, strict=True)))

    stall = np.full(len(pieces.cause), -1, np.int32)
    stall[: len(charges.stall)] = charges.stall
    at = pieces.owner_at
    if links.threads.has_owners:
        at = at + (ints(ops, "at") - ints(ops, "owner_at"))[pieces.op_after]
    idle = pl.DataFrame(
        {
            "after": pl.Series(pieces.op_after).cast(ROW),
            "start_ns": pieces.start_ns,
            "end_ns": pieces.end_ns,
            "cause": pl.Series(pieces.cause).cat.to(pl.Enum(IDLE_CAUSES)),
            "stall": ids(stall, ROW),
            "at": at,
            "owner_at": pieces.owner_at,
        }
    )
    return beside(taken_rows(ops[["gpu"]], idle["after"]), idle)


def _find_gaps(links: Links) -> _Gaps:
    """Where no stream of a GPU had work running. In order of GPU, then of time."""
    ops = links.gpu_ops
    gpu_of_op, start_ns, end_ns = ints(ops, "gpu"), ints(ops, "start_ns"), ints(ops, "end_ns")
    ops_before, ops_after = [np.empty(0, dtype=np.int32)], [np.empty(0, dtype=np.int32)]
    for gpu in range(len(links.gpus)):
        rows = np.flatnonzero(gpu_of_op == gpu).astype(np.int32)
        own = rows if len(links.gpus) > 1 else slice(None)  # A slice copies nothing.
        busy_until_ns = np.maximum.accumulate(end_ns[own])
        last_to_end = np.maximum.accumulate(np.where(end_ns[own] == busy_until_ns, rows, 0))
        gap_follows = start_ns[own][1:] > busy_until_ns[:-1]
        ops_before.append(last_to_end[:-1][gap_follows])
        ops_after.append(rows[1:][gap_follows])
    op_before, op_after = np.concatenate(ops_before), np.concatenate(ops_after)
    return _Gaps(op_before, op_after, start_ns=end_ns[op_before], end_ns=start_ns[op_after])


def _starved_and_queued(gaps: _Gaps, links: Links) -> tuple[_Gaps, _Gaps]:
    """Split each gap where the launch of the op after it reached the GPU."""
    ops = links.gpu_ops
    launched_ns = ints(ops, "launched_ns")[gaps.op_after]
    has_launch = (ints(ops, "at") >= 0)[gaps.op_after]
    # A graph's later kernels come from a launch that is under way; only a long gap shows that it fell behind.
    depends_on_host = ops["leading"].to_numpy()[gaps.op_after] | (gaps.duration_ns > _LAUNCH_LATENCY_NS)
    launched_late = has_launch & depends_on_host & (launched_ns > gaps.start_ns) & ~_runner_between(gaps, links)
    queued_from_ns = np.where(launched_late, np.minimum(gaps.end_ns, launched_ns + _LAUNCH_LATENCY_NS), gaps.start_ns)
    starved = gaps._replace(end_ns=queued_from_ns).select(launched_late)
    queued = gaps._replace(start_ns=queued_from_ns).select(queued_from_ns < gaps.end_ns)
    return starved, queued


def _runner_between(gaps: _Gaps, links: Links) -> Bools:
    """Whether tracekit's runner had a turn between the launches on either side."""
    if links.runner.is_empty():
        return np.zeros(len(gaps.op_after), dtype=np.bool_)
    turn = last_at_or_before(np.sort(ints(links.runner, "start_ns")), ints(links.gpu_ops, "launch_ns"))
    return np.not_equal(turn[gaps.op_after], turn[gaps.op_before])


def _explain_queued(gaps: _Gaps, links: Links) -> _Pieces:
    """Each rule overrides those before it."""
    cause = np.where(gaps.duration_ns > _LONGEST_QUEUED_GAP_NS, _CODE["unknown"], _CODE["queued_gap"])
    cause[_waited_for_stream(gaps, links)] = _CODE["stream_wait"]
    launch_at = ints(links.gpu_ops, "owner_at")[gaps.op_after]
    cause[launch_at < 0] = _CODE["unknown"]  # The trace lacks the launch.
    cause[_runner_between(gaps, links)] = _CODE["profiler"]
    return _Pieces(gaps.op_after, gaps.start_ns, gaps.end_ns, launch_at, cause)


def _waited_for_stream(gaps: _Gaps, links: Links) -> Bools:
    """Whether the op after each gap was held back by a cudaStreamWaitEvent.

    The trace does not say which stream was told to wait. If it was this op's, the call came on the launching thread,
    between the stream's previous launch and this one.
    """
    ops, width_ns = links.gpu_ops, links.threads.width_ns
    wait_at = np.sort(ints(links.calls.filter(role="wait"), "owner_at"))
    if not len(wait_at):
        return np.zeros(len(gaps.op_after), dtype=np.bool_)
    launch_at = ints(ops, "owner_at")[gaps.op_after]
    previous_launch_at = ints(ops, pl.col("owner_at").shift().over("gpu", "process", "stream"))[gaps.op_after]
    # The previous launch may be another thread's: take the same moment on this one.
    since_at = links.threads.thread_start(launch_at) + np.maximum(previous_launch_at, 0) % width_ns
    told_to_wait = np.searchsorted(wait_at, launch_at, side="right") > np.searchsorted(wait_at, since_at)
    stream = ints(ops, "stream")
    follows_other_stream = stream[gaps.op_before] != stream[gaps.op_after]
    held: Bools = told_to_wait & (follows_other_stream | (gaps.duration_ns > _LAUNCH_LATENCY_NS))
    return held


def _explain_starved(
    gaps: _Gaps, links: Links, stalls: pl.DataFrame, activities: host_activity.Activities
) -> tuple[_Pieces, Bools]:
    """Lay each gap over the launching thread, and split it wherever that thread turned to something else.

    With the pieces comes whether a stall may be charged for each.

        thread  ─── Python ───[ cudaMalloc ][ cuModuleLoad ]─── Python ───[launch]
        gap     ├ launch_bound ┼ allocation ┼─ module_load ─┼─── launch_bound ───┤
    """
    ops = links.gpu_ops
    cause = _causes_of_late_launches(ints(ops, "owner_at")[gaps.op_after], links, stalls, activities)
    time_to_axis = ints(ops, pl.col("owner_at") - pl.col("launch_ns"))[gaps.op_after]
    states = _host_states(links, stalls, activities)
    gap, on_thread = split_at(gaps.start_ns + time_to_axis, gaps.end_ns + time_to_axis, states.edges)
    time_to_axis, cause = time_to_axis[gap], cause[gap]
    stated = values_at(states.edges, states.causes, on_thread.starts)
    np.copyto(cause, stated, where=stated != _NOTHING)
    start_ns, end_ns = on_thread.starts - time_to_axis, on_thread.ends - time_to_axis
    chargeable = values_at(states.edges, states.chargeable, on_thread.starts)
    return _Pieces(gaps.op_after[gap], start_ns, end_ns, on_thread.starts, cause), chargeable


class _HostStates(NamedTuple):
    """What threads did other than launch, as step functions on the axis for `values_at`."""

    edges: Ints
    causes: _Causes  # Or `_NOTHING`.
    chargeable: Bools  # Whether a stall may be charged for idle time there.


def _host_states(links: Links, stalls: pl.DataFrame, activities: host_activity.Activities) -> _HostStates:
    # A thread that is blocked on one GPU starves the others, and not for being slow to launch.
    blocked = extent(stalls if len(links.gpus) > 1 else stalls.clear(), "first_at")
    # Ranges change no cause, but a piece must lie wholly inside or outside each, to be counted for it.
    ranges = extent(links.spans.calls.filter(kind="range"), "owner_at")
    unaccounted = _unaccounted(stalls)
    turns = [ints(stalls, "first_at"), blocked.ends, *unaccounted, *ranges, *activities.all()]
    edges = sorted_distinct(np.concatenate(turns))

    def during(intervals: Intervals) -> Bools:
        return np.append(False, covered(*intervals, edges))

    loading, in_profiler, in_unseen_work = map(during, (activities.module_load, activities.profiler, unaccounted))
    # Each rule overrides those before it.
    causes = np.full(len(edges) + 1, _NOTHING)
    causes[during(blocked)] = _CODE["host_busy"]
    causes[during(activities.allocation)] = _CODE["allocation"]
    causes[in_unseen_work] = _CODE["unknown"]
    causes[loading] = _CODE["module_load"]
    causes[in_profiler] = _CODE["profiler"]
    return _HostStates(edges, causes, chargeable=~(loading | in_profiler | in_unseen_work))


def _charges(starved: _Pieces, chargeable: Bools, links: Links, stalls: pl.DataFrame) -> stall_cost.Charges:
    """The stall before them takes over as much of these pieces as it cost."""
    return stall_cost.charge(
        stalls,
        gpu=ints(links.gpu_ops, "gpu")[starved.op_after],
        at=starved.owner_at,
        chargeable_ns=np.where(chargeable, starved.end_ns - starved.start_ns, 0),
        threads=links.threads,
    )


def _unaccounted(stalls: pl.DataFrame) -> Intervals:
    """Where on the axis a thread waited for GPU work that the trace lacks."""
    stalls = stalls.filter(pl.col("unaccounted_ns") > 0)
    ends = extent(stalls, "first_at").ends
    return Intervals(ends - ints(stalls, "unaccounted_ns"), ends)


def _causes_of_late_launches(
    launch_at: Ints, links: Links, stalls: pl.DataFrame, activities: host_activity.Activities
) -> _Causes:
    """Why each launch came late, for the time in which the trace shows its thread doing nothing in particular."""
    pauses = host_activity.pauses_before(launch_at, links, stalls, activities)
    cause = np.full(len(launch_at), _CODE["launch_bound"])
    cause[pauses.long] = _CODE["host_busy"]
    cause[pauses.long & pauses.compiled] = _CODE["module_load"]
    return cause


def _lost_lead_ns(stalls: pl.DataFrame, starved: _Gaps, links: Links) -> Ints:
    """The lead over the GPU that the host gave up in each stall: the time that it waited.

    A cudaFree on a GPU that was idle throughout waited for nothing, and gave up none.
    """
    lead_ns = ints(stalls, "host_wait_ns").copy()
    for gpu in stalls.filter("is_free")["gpu"].unique():
        gaps = starved.select(ints(links.gpu_ops, "gpu")[starved.op_after] == gpu)
        idle_until_ns = pick(gaps.end_ns, last_at_or_before(gaps.start_ns, ints(stalls, "start_ns")))
        frees = stalls["is_free"].to_numpy() & (ints(stalls, "gpu") == gpu)
        lead_ns[frees & (ints(stalls, "end_ns") <= idle_until_ns)] = 0
    return lead_ns


def _split_off_stalls(pieces: _Pieces, charges: stall_cost.Charges) -> list[_Pieces]:
    """A stall takes the beginning of each piece that is charged to it. The rest keeps its cause. `pieces` is spent."""
    rows, cost_ns = charges.piece, charges.cost_ns
    start_ns, cause = pieces.start_ns[rows], np.full(len(rows), _CODE["stall"])
    charged = _Pieces(pieces.op_after[rows], start_ns, start_ns + cost_ns, pieces.owner_at[rows], cause)
    pieces.start_ns[rows] += cost_ns
    pieces.owner_at[rows] += cost_ns
    return [charged, pieces.select(pieces.start_ns < pieces.end_ns)]
