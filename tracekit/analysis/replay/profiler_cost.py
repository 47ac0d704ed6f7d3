"""Takes the profiler out of a recorded graph.

Recording slows the host by so much for each op, launch, Python call and allocation, and under nsys for each argument
whose shape is written into a range's name. The cost differs between hosts and profilers, so the trace gives its own
scale, in two probes: how long a launch call takes, and how soon an op that calls another gets to it, which is mostly
recording. benchmarks/trials/fit_profiler_cost.py fits the weights of those probes.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl
from msgspec.structs import replace

from tracekit.analysis.columns import is_among, is_true
from tracekit.analysis.frames import ints
from tracekit.analysis.intervals import Intervals, Ints
from tracekit.analysis.replay.recorded_steps import Recorded, time_in
from tracekit.analysis.replay.step_graph import Reals, StepGraph
from tracekit.analysis.timeline import Timeline
from tracekit.model.frameworks import Framework

# Fitted to reference.py and development.py there. The repository keeps other cases, on which the script scores these
# beside its own fit. That fit is a little worse on held-out programs, so these stay.
WEIGHTS = {
    "torch": {"launch": 0.83, "op": 2.31, "op_by_launch": 0.06, "argument": 0.0, "frame": 0.42, "allocation": 1.22},
    "nsys": {"launch": 0.99, "op": 0.0, "op_by_launch": 0.16, "argument": 0.21, "frame": 0.0, "allocation": 0.0},
}
_ENTRY_QUANTILE = 0.25  # Ops that do more than that before they call another are not the ones that do no work.
_ENTRY_OF_LAUNCH = 0.11  # For a trace with too few nested ops.
_FEW_OPS = 20
_LONGEST_LAUNCH_NS = 30_000  # A longer call waited for something.
_MOST_OF_A_STRETCH = 0.85
_ONE_OFF_NS = 500_000
# The profiler rewrites a graph at each launch. Without it, a launch is brief and the kernels follow each other at once.
GRAPH_LAUNCH_NS, GRAPH_GAP_NS, LAUNCH_LATENCY_NS = 10_000, 200, 4_000


def removed(timeline: Timeline, recorded: Recorded) -> StepGraph:
    weights = WEIGHTS[timeline.recording.profiler.overhead]
    return less(without_pauses(timeline, recorded), exposures(timeline, recorded), weights)


def without_pauses(timeline: Timeline, recorded: Recorded) -> StepGraph:
    """Without the time in which the profiler says that it held the host up, and without what it does to graphs."""
    graph, nodes = recorded.graph, recorded.nodes
    host_ns = graph.host_ns - time_in(recorded.host, recorded.on_own_clock(timeline.activities.profiler))
    in_graph = is_among(nodes["role"], "graph")
    call_ns = np.where(in_graph, ints(nodes, "returned_ns") - ints(nodes, "called_ns"), 0)
    host_ns -= np.clip(call_ns - GRAPH_LAUNCH_NS, 0, host_ns)
    graph = graph.with_gaps_within(in_graph, 5 * GRAPH_GAP_NS).with_latency_ns(in_graph, LAUNCH_LATENCY_NS)
    return replace(graph, host_ns=_without_one_offs(host_ns, recorded))


def _without_one_offs(host_ns: Reals, recorded: Recorded) -> Reals:
    """A stretch that is far longer in one step than in the others, as when Python collects garbage, is as in those.

    A sample of many steps was chosen to be like them all, so its pauses recur. So do those that its series counts.
    """
    steps, sizes = recorded.graph.steps, np.bincount(ints(recorded.nodes, "nth_step"))
    recurs = recorded.series.steps >= 2 * steps or any(recorded.series.excess_ns)
    if steps < 2 or recurs or sizes.min() != sizes.max():
        return host_ns
    by_step = host_ns.reshape(steps, -1)
    next_longest_ns = np.sort(by_step, axis=0)[-2]
    return np.where(by_step > 2 * next_longest_ns + _ONE_OFF_NS, next_longest_ns, by_step).ravel()


def exposures(timeline: Timeline, recorded: Recorded) -> dict[str, Reals]:
    """For each kind of record, how many each node's host work has, times the probe that scales their cost."""
    nodes, recording = recorded.nodes, timeline.recording
    in_chain = ~nodes["beside"]
    threads = list(set(nodes["thread"].filter(in_chain).to_list()) - {None})
    during = pl.col("start_ns").is_between(recorded.host.starts[0], recorded.host.ends[-1])
    own = [during, pl.col("thread").is_in(threads), pl.col("process") == recorded.series.process]
    spans = timeline.links.spans.calls["id", "parent", "kind", "inputs", "start_ns", "thread", "process"].filter(own)

    launches = is_true(nodes["leading"] & in_chain)
    returned_ns = recorded.host.ends if timeline.launch_blocking else ints(nodes, "returned_ns")
    call_ns = (returned_ns - ints(nodes, "called_ns"))[launches]
    brief_ns = call_ns[call_ns < _LONGEST_LAUNCH_NS]
    launch_ns = float(np.median(brief_ns)) if len(brief_ns) else 0
    calls_next = (ints(spans, "parent")[1:] == ints(spans, "id")[:-1]) & is_among(spans["kind"], "op")[:-1]
    entries = pl.Series(np.diff(ints(spans, "start_ns"))[calls_next])
    entry_ns = entries.quantile(_ENTRY_QUANTILE) if len(entries) >= _FEW_OPS else _ENTRY_OF_LAUNCH * launch_ns
    entry_ns = min(entry_ns or 0, launch_ns)

    def count(events: pl.DataFrame) -> Reals:
        return _count_in(recorded.host, np.sort(ints(events, "start_ns")))

    def count_own(events: pl.DataFrame) -> Reals:
        return count(events["start_ns", "thread", "process"].filter(own) if len(events) else events)

    ops = count(spans)
    if recording.profiler.framework is Framework.JAX:  # XLA's own spans cost next to nothing.
        ops = np.zeros_like(ops)
    arguments = np.zeros_like(ops)
    if recording.profiler.shapes_in_names:
        arguments = _count_in(recorded.host, _argument_times(spans))
    return {
        "launch": np.where(launches, launch_ns, 0.0),
        "op": ops * entry_ns,
        "op_by_launch": ops * launch_ns,
        "argument": arguments * launch_ns,
        "frame": count_own(recording.python_calls) * entry_ns,
        "allocation": count_own(recording.allocations) * entry_ns,
    }


def _argument_times(spans: pl.DataFrame) -> Ints:
    """Each op's start, once for every shape in its name. An optimizer's op has hundreds, one for each tensor."""
    if not spans["inputs"].count():
        return np.empty(0, np.int64)
    shapes = pl.col("inputs").cast(pl.String).str.count_matches(r"\[[^\[\]]*\]").fill_null(0)
    return np.sort(np.repeat(ints(spans, "start_ns"), ints(spans, shapes)))


def less(graph: StepGraph, exposed: Mapping[str, Reals], weights: Mapping[str, float]) -> StepGraph:
    """A record's cost falls on both sides of its start, so what one stretch is too short for goes to the others."""
    cost_ns = np.sum([weights[kind] * exposure for kind, exposure in exposed.items()], axis=0)
    most_ns = _MOST_OF_A_STRETCH * graph.host_ns
    taken_ns = np.minimum(cost_ns, most_ns)
    room_ns = np.minimum(most_ns - taken_ns, cost_ns)
    taken_ns += room_ns * min((cost_ns - taken_ns).sum() / max(room_ns.sum(), 1), 1)
    return replace(graph, host_ns=graph.host_ns - taken_ns)


def _count_in(stretches: Intervals, sorted_times: Ints) -> Reals:
    counts = np.searchsorted(sorted_times, stretches.ends) - np.searchsorted(sorted_times, stretches.starts)
    return counts.astype(np.float64)
