"""Nodes in a row on one stream, with no other edge between them, make a *block*.

Three sums say all that it does: how long the host takes, how long the GPU takes if everything is queued, and when the
GPU ends if it has to wait for the host. So only blocks are simulated one by one.
"""

from typing import NamedTuple

import numpy as np

from tracekit.analysis.intervals import Ints
from tracekit.analysis.replay.step_graph import EVERY_STREAM, NONE, Reals, StepGraph

_QUEUE_LAUNCHES = 1024  # The driver queues about this many, and then a launch blocks.
_BLOCK_NODES = 64  # At most, so that a full queue is noticed in time.
NO_EDGE = -(2**40)  # Still before the first block, whatever turn it is counted from.


class Blocks(NamedTuple):
    first: Ints  # Node.
    last: Ints
    stream: Ints
    host_ns: Reals
    queued_ns: Reals  # GPU time, gaps included.
    starved_ns: Reals  # From the host's start of the block to the GPU's end of it, were the stream idle.
    last_starved: Ints  # The node at whose launch the GPU then waits last.
    after: Ints  # Blocks, counted as a graph's edges count nodes.
    room_after: Ints  # The block that must end before this one fits in the queue.
    awaits: Ints
    wake_ns: Reals


def blocks_of(graph: StepGraph, alone: Ints | None = None) -> Blocks:
    """Each of the nodes `alone` is a block of its own."""
    size, nodes = len(graph), np.arange(len(graph))
    has_op = graph.stream >= 0
    stream = np.maximum(graph.stream[np.maximum.accumulate(np.where(has_op, nodes, 0))], 0)  # A stall joins its block.
    waits = graph.awaits != NONE
    targets = np.concatenate([graph.after, graph.awaits])
    ends = waits | (nodes % _BLOCK_NODES == _BLOCK_NODES - 1)
    ends[targets[(targets != NONE) & (targets != EVERY_STREAM)] % size] = True
    ends[:-1] |= (stream[1:] != stream[:-1]) | (graph.after[1:] != NONE)
    if alone is not None:
        ends[alone] = ends[alone - 1] = True
    ends[-1] = True
    last = np.flatnonzero(ends)
    first = np.append(0, last[:-1] + 1)
    block_of = np.cumsum(ends) - ends

    host_so_far, gpu_so_far = np.cumsum(graph.host_ns), np.cumsum(graph.gap_ns + graph.gpu_ns)
    host_before, gpu_before = np.append(0, host_so_far)[first], np.append(0, gpu_so_far)[first]
    # If the GPU waits for this launch and for no later one, the block ends so long after the host began it.
    launched_ns = host_so_far - host_before[block_of] + graph.latency_ns
    runs = has_op & ((graph.gpu_ns > 0) | ~graph.replaced)
    ends_ns = np.where(runs, launched_ns + graph.gpu_ns + gpu_so_far[last][block_of] - gpu_so_far, -np.inf)
    starved_ns = np.maximum.reduceat(ends_ns, first)

    def as_block(edges: Ints) -> Ints:
        named = (edges != NONE) & (edges != EVERY_STREAM)
        turns_back, node = np.divmod(np.where(named, edges, 0), size)
        return np.where(named, turns_back * len(first) + block_of[node], np.where(edges == NONE, NO_EDGE, EVERY_STREAM))

    return Blocks(
        first=first,
        last=last,
        stream=stream[first],
        host_ns=host_so_far[last] - host_before,
        queued_ns=gpu_so_far[last] - gpu_before,
        starved_ns=starved_ns,
        last_starved=np.maximum.reduceat(np.where(ends_ns == starved_ns[block_of], nodes, 0), first),
        after=as_block(graph.after[first]),
        room_after=as_block(_makes_room(np.flatnonzero(runs & (graph.host_ns > 0)), first, size)),
        awaits=as_block(graph.awaits[last]),
        wake_ns=graph.wake_ns[last],
    )


def _makes_room(launches: Ints, nodes: Ints, size: int) -> Ints:
    """For each of `nodes`, the op that is a full queue ahead of it."""
    if not len(launches):
        return np.full(len(nodes), NONE)
    turns_back, nth = np.divmod(np.searchsorted(launches, nodes) - _QUEUE_LAUNCHES, len(launches))
    ahead: Ints = turns_back * size + launches[nth]
    return ahead
