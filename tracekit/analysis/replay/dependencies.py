"""The edges that a trace does not state: which op a stall waited for, and which op on another stream an op did.

Sync records, where there are any, name the stream that waited. The rest follows from the order of the calls and from
what had ended by then. `nodes` are in the host's order, and begin with some that came before the steps.
"""

import numpy as np
import polars as pl

from tracekit.analysis.columns import is_among, is_known
from tracekit.analysis.frames import ints
from tracekit.analysis.intervals import Intervals, Ints, last_at_or_before, pick, sorted_distinct
from tracekit.analysis.replay.step_graph import EVERY_STREAM

_CLOCKS_NS = 5_000  # The host's clock and the GPU's agree to about this.
_RELEASE_NS = 15_000  # An op that was held starts within this time of the end of the op that held it.
_HELD_NS = 30_000  # One that is queued on an idle stream for longer is held by something.
_UNSEEN_WAIT_NS, _JUST_THEN = 1_000_000, 0.01  # The second, of the wait.
_BEFORE_A_READ = 0.1  # A runtime that waits for a callback, as XLA's does, takes a while to wake and read the result.


class _Streams:
    def __init__(self, nodes: pl.DataFrame) -> None:
        self.of_node, self.end_ns = ints(nodes, "lane"), ints(nodes, "done_ns")
        self.nodes = [np.flatnonzero(self.of_node == lane) for lane in range(self.of_node.max(initial=-1) + 1)]

    def last_launched(self, lane: int, before: Ints) -> Ints:
        return pick(self.nodes[lane], np.searchsorted(self.nodes[lane], before) - 1)

    def last_ended(self, before: Ints, by_ns: Ints, other_than: Ints) -> Ints:
        """Of the ops launched `before` a node on any other stream, the one that ended last by that time."""
        best = np.full(len(before), -1)
        for lane, own in enumerate(self.nodes):
            nth = np.minimum(np.searchsorted(own, before) - 1, last_at_or_before(self.end_ns[own], by_ns))
            found = np.where(other_than == lane, -1, pick(own, nth))
            best = np.where(pick(self.end_ns, found) > pick(self.end_ns, best), found, best)
        return best


def awaited(nodes: pl.DataFrame) -> Ints:
    """For each stall the op that it waited for, `EVERY_STREAM`, or -1; and -1 for any other node."""
    edges = np.full(len(nodes), -1)
    stalls = np.flatnonzero(is_known(nodes["stall"]))
    if not len(stalls):
        return edges
    own = nodes.select("done_ns", lane=pl.when(~pl.col("beside")).then("lane"))  # A thread waits for its own work.
    streams, api = _Streams(own), nodes["api"].cast(pl.String).gather(stalls)
    returned_ns = ints(nodes, "returned_ns")[stalls]
    launches = np.flatnonzero(streams.of_node >= 0)
    last_launch = pick(launches, np.searchsorted(launches, stalls) - 1)
    # A copy waits for itself, and a stream's sync is most often for the stream that was used last.
    is_copy = api.str.contains("Memcpy").to_numpy()
    is_done = pick(streams.end_ns, last_launch) <= returned_ns + _CLOCKS_NS
    found = streams.last_ended(stalls, returned_ns + _CLOCKS_NS, np.full(len(stalls), -1))
    waited = pick(streams.end_ns, found) > ints(nodes, "called_ns")[stalls]
    found = np.where(is_copy | (is_done & ~waited), last_launch, found)
    told = ints(nodes, "told_lane")[stalls]
    for lane in sorted_distinct(told[(told >= 0) & (told < len(streams.nodes))]):
        found[told == lane] = streams.last_launched(lane, stalls[told == lane])
    edges[stalls] = np.where(api.str.contains("Device|Ctx|Thread|Free").to_numpy(), EVERY_STREAM, found)
    return edges


def unseen_waits(nodes: pl.DataFrame, host: Intervals, op_starts_ns: Ints) -> Ints:
    """The nodes before which the host waited with no call that a profiler records, as when it spins on mapped memory.

    It then starts nothing for a long while, and goes on just as the GPU ends, in every step.
    """
    idle_ns, done_ns = host.ends - host.starts, np.append(0, np.maximum.accumulate(ints(nodes, "done_ns"))[:-1])
    late_ns = host.ends - done_ns
    is_read = is_among(nodes["direction"], "DtoH")
    allowed = np.where(is_read & (late_ns > 0), _BEFORE_A_READ, _JUST_THEN)
    found = np.flatnonzero((idle_ns > _UNSEEN_WAIT_NS) & (abs(late_ns) < allowed * idle_ns))
    margin_ns = (allowed * idle_ns)[found].astype(np.int64)
    ops_meanwhile = np.searchsorted(op_starts_ns, host.ends[found] - margin_ns) - np.searchsorted(
        op_starts_ns, host.starts[found] + margin_ns
    )
    quiet: Ints = found[ops_meanwhile == 0]
    steps = ints(nodes, "nth_step")
    return quiet if set(steps[quiet]) >= set(steps[steps >= 0]) else quiet[:0]


def held_by(nodes: pl.DataFrame, waits: pl.DataFrame) -> Ints:
    """For each op the one on another stream that it waited for, or -1. `waits` are the calls of cudaStreamWaitEvent."""
    edges = np.full(len(nodes), -1)
    streams = _Streams(nodes)
    if len(streams.nodes) < 2:
        return edges
    start_ns = ints(nodes, "start_ns")
    ops = np.flatnonzero(streams.of_node >= 0)

    # An op that a stream was told to wait for is one that had ended when that stream's next op began.
    position = np.searchsorted(np.maximum.accumulate(ints(nodes, "called_ns")), ints(waits, "start_ns"))
    waiter, told = np.append(ops, -1)[np.searchsorted(ops, position)], ints(waits, "told_lane")
    for lane in sorted_distinct(told[told >= 0]):
        own = streams.nodes[lane]
        waiter[told == lane] = np.append(own, -1)[np.searchsorted(own, position[told == lane])]
    position, waiter = position[waiter >= 0], waiter[waiter >= 0]
    edges[waiter] = streams.last_ended(position, start_ns[waiter], streams.of_node[waiter])

    # One that sat queued, and began soon after an op on another stream ended, waited for it whatever the calls say.
    # After a long wait that need not be at once: the ops that were released with it may have taken the SMs.
    holder = streams.last_ended(ops, start_ns[ops], streams.of_node[ops])
    free_ns = np.maximum(ints(nodes, "returned_ns"), ints(nodes, "free_ns"))[ops]
    released_ns = pick(streams.end_ns, holder)
    is_soon = start_ns[ops] - released_ns < np.maximum(_RELEASE_NS, released_ns - free_ns)
    held = (holder >= 0) & (released_ns > free_ns + _HELD_NS) & is_soon
    edges[ops[held]] = holder[held]
    return edges
