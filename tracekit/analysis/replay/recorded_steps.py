"""Builds the graph of a few steps as they were recorded, with the profiler still in it."""

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from tracekit.analysis.columns import is_among, is_known, is_true, nulls
from tracekit.analysis.frames import ints
from tracekit.analysis.intervals import Bools, Intervals, Ints, pick, running_sums, union
from tracekit.analysis.linking.threads import Threads
from tracekit.analysis.replay import dependencies, gpu_times, sampled_nodes
from tracekit.analysis.replay.step_graph import EVERY_STREAM, NONE, Reals, StepGraph
from tracekit.analysis.steps.series import Series
from tracekit.analysis.timeline import Timeline
from tracekit.analysis.timeline.stalls import IS_PLAIN_WAIT, LONGEST_WAKE_NS
from tracekit.model.schema import LONG

_USUAL_CALL_NS = 5_000  # For a trace that shows none of its own.


class Recorded(Struct, frozen=True):
    graph: StepGraph
    # The GPU op or the stall of each node, as `sampled_nodes` gives them. The node that ends a step has neither.
    nodes: pl.DataFrame
    host: Intervals  # When each node's host work was done.
    op_starts_ns: Ints  # Of the ops and ranges of every thread meanwhile, in order.
    series: Series
    threads: Threads

    def on_own_clock(self, stretches: Intervals) -> Intervals:
        """Those on the axis of the threads that run the steps, as times."""
        width_ns = self.threads.width_ns
        owner_at = ints(self.nodes, "owner_at")[~self.nodes["beside"].to_numpy()]
        own = np.isin(stretches.starts // width_ns, owner_at // width_ns)
        starts = stretches.starts[own] % width_ns + self.threads.origin_ns
        return Intervals(starts, starts + (stretches.ends - stretches.starts)[own])


def build(timeline: Timeline, series: Series) -> Recorded:
    starts_ns, ends_ns = (np.array(side) for side in zip(*series.sample, strict=True))
    in_a_row = bool((starts_ns[1:] == ends_ns[:-1]).all())
    # An edge may lead to the step before the sample, so that step is looked at too.
    since_ns = int(2 * starts_ns[0] - ends_ns[-1] if in_a_row and series.steps > 1 else starts_ns[0])
    nodes = sampled_nodes.of(timeline, series, since_ns)
    nodes, stream_waits = _with_streams(timeline, nodes, series.process, since_ns, int(ends_ns[-1]))
    spans_ns = ints(timeline.links.spans.calls, "start_ns")
    op_starts_ns = np.sort(spans_ns[(spans_ns >= since_ns) & (spans_ns <= ends_ns[-1])])
    first, lanes = int(np.searchsorted(ints(nodes, "nth_step"), 0)), ints(nodes, "lane")

    host = _host_stretches(nodes, starts_ns)
    after, awaits = dependencies.held_by(nodes, stream_waits), dependencies.awaited(nodes)
    if timeline.launch_blocking:  # Each launch is work until its op starts, and then a sync for that op.
        blocking = np.flatnonzero(is_among(nodes["kind"], "kernel") & ~nodes["beside"].to_numpy())
        host.ends[blocking] = np.clip(ints(nodes, "start_ns"), host.starts, host.ends)[blocking]
        awaits[blocking] = blocking
    left_over_ns = gpu_times.left_over_until_ns(timeline, nodes, series.process)
    gpu = gpu_times.of(nodes, np.where(nodes["beside"], ints(nodes, "returned_ns"), host.ends), after, left_over_ns)
    wake_ns = _wake_ns(nodes, host, awaits, left_over_ns)
    # In a long run, what is left over is the work of the step before.
    awaits[is_known(nodes["stall"]) & (awaits < 0) & (left_over_ns > host.ends)] = EVERY_STREAM
    if series.runs_once:  # To its end.
        awaits[-1] = EVERY_STREAM

    # An unseen wait becomes a sync after the node before, and the host's work begins when the GPU is done.
    waited = dependencies.unseen_waits(nodes, host, op_starts_ns)
    awaits[np.where(waited == first, -1, waited - 1)] = EVERY_STREAM  # The sample's last node comes before its first.
    all_done_ns = np.maximum.accumulate(ints(nodes, "done_ns"))
    host.starts[waited] = np.minimum(all_done_ns[waited - 1], host.ends[waited])
    host = Intervals(host.starts[first:], host.ends[first:])

    def sampled(values: Ints, where: Bools | bool = True) -> Reals:
        return np.where(where, values, 0)[first:].astype(np.float64)

    graph = StepGraph(
        steps=len(series.sample),
        host_ns=host.ends - host.starts - time_in(host, timeline.backlog_of(series.process).waits),
        stream=lanes[first:],
        latency_ns=sampled(gpu.latency_ns, lanes >= 0),
        gap_ns=sampled(gpu.gap_ns, lanes >= 0),
        gpu_ns=sampled(gpu.gpu_ns, lanes >= 0),
        after=_into_sample(after, lanes, first),
        awaits=_into_sample(awaits, lanes, first),
        wake_ns=sampled(wake_ns),
        replaced=np.zeros(len(nodes) - first, np.bool_),
    )
    graph = _with_unseen_work(graph, _waits_for_unseen_work(nodes, wake_ns)[first:])
    nodes = nodes[np.arange(first, len(nodes))] if first >= LONG else nodes[first:]  # A slice keeps the rest alive.
    graph = _within_the_sample(graph, nodes, float((ends_ns - starts_ns).sum()))
    return Recorded(graph, nodes, host, op_starts_ns, series, timeline.links.threads)


def _wake_ns(nodes: pl.DataFrame, host: Intervals, awaits: Ints, left_over_ns: Ints) -> Ints:
    """How long each stall took to return, once the op that it waited for was done."""
    done_ns = ints(nodes, "done_ns")
    all_done_ns, own_done_ns = np.maximum.accumulate(done_ns), pick(done_ns, _named(awaits))
    awaited_ns = np.where(awaits == EVERY_STREAM, all_done_ns, own_done_ns)
    released_ns = np.maximum.reduce([awaited_ns, left_over_ns, host.ends])
    return np.where(~is_known(nodes["stall"]) & (awaits < 0), 0, ints(nodes, "returned_ns") - released_ns)


def _waits_for_unseen_work(nodes: pl.DataFrame, wake_ns: Ints) -> Bools:
    """The syncs that outlast all that they could have waited for. The trace lacks that GPU work."""
    own_done_ns = np.maximum.accumulate(np.where(nodes["beside"], -1, ints(nodes, "done_ns")))
    outlasts_ns = np.minimum(wake_ns, ints(nodes, "returned_ns") - own_done_ns)
    unseen: Bools = is_known(nodes["stall"]) & (outlasts_ns > LONGEST_WAKE_NS)
    return unseen & is_true(nodes.select(IS_PLAIN_WAIT).to_series()) if unseen.any() else unseen


def _with_unseen_work(graph: StepGraph, unseen: Bools) -> StepGraph:
    """Such a sync's node holds that work as a gap on the stream, which no change shortens or hides."""
    if not unseen.any():
        return graph
    own = np.arange(len(graph))
    last_op = np.maximum.accumulate(np.where(graph.stream >= 0, own, 0))
    is_named = (graph.awaits != NONE) & (graph.awaits != EVERY_STREAM)
    follows = np.where(is_named, graph.awaits % len(graph), last_op)
    return replace(
        graph,
        stream=np.where(unseen, graph.stream[follows].clip(0), graph.stream),
        latency_ns=np.where(unseen, graph.wake_ns, graph.latency_ns),
        gap_ns=np.where(unseen, graph.wake_ns, graph.gap_ns),
        awaits=np.where(unseen & (graph.awaits != EVERY_STREAM), own, graph.awaits),
        wake_ns=np.where(unseen, 0, graph.wake_ns),
    )


def _within_the_sample(graph: StepGraph, nodes: pl.DataFrame, sample_ns: float) -> StepGraph:
    """A stream that only threads beside the step use cannot have been busy for longer than the sample lasts."""
    beside, gpu_ns = nodes["beside"].to_numpy(), graph.gpu_ns.copy()
    for stream in set(graph.stream[beside].tolist()) - set(graph.stream[~beside].tolist()):
        own = graph.stream == stream
        gpu_ns[own] *= np.clip((sample_ns - graph.gap_ns[own].sum()) / max(gpu_ns[own].sum(), 1), 0, 1)
    return replace(graph, gpu_ns=gpu_ns)


def _with_streams(
    timeline: Timeline, nodes: pl.DataFrame, process: int, since_ns: int, until_ns: int
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Adds `lane`, a number for the stream; `done_ns`, when the stream has ended the op; and `free_ns`, the one before.

    A graph's ops count as one stream's, whichever ran them. Gives the calls that make a stream wait, too.
    """
    is_op = pl.col("row").is_not_null()
    nodes = nodes.with_columns(pl.when(is_op).then(pl.first("stream").over("api_call")).alias("stream"))
    lanes = nodes["gpu", "stream"].filter(nodes["row"] >= 0).unique(maintain_order=True).with_row_index("lane")
    nodes = nodes.join(lanes, on=["gpu", "stream"], how="left", maintain_order="left")
    done_ns = pl.col("end_ns").cum_max()
    nodes = nodes.with_columns(done_ns=done_ns.over("lane"), free_ns=done_ns.shift().over("lane"))

    calls = timeline.links.calls
    first, last = np.searchsorted(ints(calls, "start_ns"), [since_ns, until_ns]).tolist()
    waits = calls.slice(first, last - first).filter(role="wait", process=process)["start_ns", "correlation"]
    if timeline.recording.syncs.is_empty():
        nodes, waits = (frame.hstack([nulls("told_lane", pl.UInt32, len(frame))]) for frame in (nodes, waits))
        return nodes, waits
    told = timeline.recording.syncs.filter(process=process).join(lanes.unique("stream", keep="none"), on="stream")
    told = told.select("correlation", told_lane="lane").unique("correlation", keep="first")
    nodes, waits = (frame.join(told, on="correlation", how="left", maintain_order="left") for frame in (nodes, waits))
    return nodes, waits


def _host_stretches(nodes: pl.DataFrame, step_starts_ns: Ints) -> Intervals:
    """A node beside the chain has a stretch of no length, where the next in the chain begins."""
    in_chain = ~nodes["beside"].to_numpy()
    chain = _chain_stretches(nodes if in_chain.all() else nodes.filter(in_chain), step_starts_ns)
    next_in_chain = np.cumsum(in_chain) - in_chain
    starts = chain.starts[next_in_chain]
    return Intervals(starts, np.where(in_chain, chain.ends[next_in_chain], starts))


def _chain_stretches(nodes: pl.DataFrame, step_starts_ns: Ints) -> Intervals:
    """From the return of the node before to this one's own, or to where it began to wait.

    launch    ├── work ──[call]┤                    a call that blocked counts for as long as a usual one
    stall     ├── work ──┤[ · · blocked · · ]       a copy that blocks is a launch, and then its stall
    """
    called_ns, returned_ns = ints(nodes, "called_ns"), ints(nodes, "returned_ns")
    is_stall = is_known(nodes["stall"])
    call_ns = returned_ns - called_ns
    in_stall = np.append(is_stall[1:] & (called_ns[1:] <= called_ns[:-1]), False) & ~is_stall
    waited = in_stall | is_true(nodes["blocked"])
    usual_ns = gpu_times.usual(call_ns, is_true(nodes["leading"]) & ~waited, _USUAL_CALL_NS)
    ends = np.select([is_stall, waited], [called_ns, called_ns + np.minimum(call_ns, usual_ns)], returned_ns)
    resumed_ns = np.maximum.accumulate(np.where(in_stall, ends, returned_ns))
    starts = np.maximum(np.append(called_ns[0], resumed_ns[:-1]), pick(step_starts_ns, ints(nodes, "nth_step")))
    first = np.searchsorted(ints(nodes, "nth_step"), 0)
    starts[first] = step_starts_ns[0]
    return Intervals(starts, np.maximum(ends, starts))


def _named(edges: Ints) -> Ints:
    return np.where(edges == EVERY_STREAM, -1, edges)


def _into_sample(edges: Ints, lanes: Ints, first: int) -> Ints:
    """An edge to an op before the sample leads to the op as far from the sample's end, in the turn before."""
    own, size = edges[first:], len(edges) - first
    moved = np.select([own == EVERY_STREAM, own < 0], [EVERY_STREAM, NONE], own - first)
    for node in np.flatnonzero((own >= 0) & (own < first)):
        lane = lanes[own[node]]
        later = np.count_nonzero(lanes[own[node] + 1 : first] == lane)
        same_lane = np.flatnonzero(lanes[first:] == lane)
        if len(same_lane):
            turns_back, nth = divmod(len(same_lane) - 1 - later, len(same_lane))
            moved[node] = same_lane[nth] + (turns_back - 1) * size
        else:
            moved[node] = NONE
    return moved


def time_in(stretches: Intervals, spans: Intervals) -> Reals:
    """How much of each stretch the spans cover."""
    starts, ends = union(*spans)
    if not len(starts):
        return np.zeros(len(stretches.starts))
    before = running_sums(ends - starts)

    def covered_until(times: Ints) -> Ints:
        nth = np.searchsorted(starts, times, side="right")
        so_far: Ints = before[nth] - np.maximum(pick(ends, nth - 1, np.iinfo(np.int64).min // 2) - times, 0)
        return so_far

    return (covered_until(stretches.ends) - covered_until(stretches.starts)).astype(np.float64)
