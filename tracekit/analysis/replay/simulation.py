"""Runs the step graphs of one rank or several, a few turns in a row, since a host may run ahead.

A collective begins once it has begun on every rank. Ranks may launch collectives on different streams in different
orders, so no one order serves all: each host and each stream runs on by itself, as a generator that yields while it
must wait.
"""

from collections.abc import Generator, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from tracekit.analysis.intervals import sorted_distinct
from tracekit.analysis.replay.blocks import NO_EDGE, blocks_of
from tracekit.analysis.replay.step_graph import EVERY_STREAM, StepGraph

TURNS = 4
HOST = -1  # In place of the block whose GPU work was waited for.
_PENDING = -np.inf


class Edge(NamedTuple):
    """Which collective a node is. Where ranks cut their steps at different calls, one runs over into the next turn."""

    channel: Hashable
    ordinal: int
    per_turn: int | None  # The channel's calls in a turn, if they run over.

    def in_turn(self, turn: int) -> Hashable:
        if self.per_turn is None:
            return self.channel, self.ordinal, turn
        return self.channel, self.ordinal + turn * self.per_turn


class Pace(NamedTuple):
    turn_ns: float
    on_gpu: bool
    last_block: int  # Of the host or stream that is slowest.


class _Collective(Struct):
    absent: int = 0
    start_ns: float = 0


def step_ns(graph: StepGraph) -> float:
    """Of a rank that waits for no other."""
    return run([graph], [{}])[0].step_ns


def run(graphs: Sequence[StepGraph], edges: Sequence[Mapping[int, Edge]], turns: int = TURNS) -> list["RankRun"]:
    """Each rank has a graph, and its `edges` by node."""
    collectives: dict[Hashable, _Collective] = {}
    ranks = [RankRun(graph, own, collectives, turns) for graph, own in zip(graphs, edges, strict=True)]
    running = [actor for rank in ranks for actor in rank.actors()]
    positions: list[int | None] = []
    while running:
        before, positions = positions, [next(actor, None) for actor in running]
        if positions == before:  # An edge that was inferred closes a circle, so the longest wait is given up.
            stuck = (each for rank in ranks for each in rank.waiting_in.values() if each.absent > 0)
            min(stuck, key=lambda each: each.start_ns).absent = 0
            positions = []
        elif None in positions:
            running = [actor for actor, position in zip(running, positions, strict=True) if position is not None]
            positions = []
    return ranks


class RankRun:
    """When each block ended on either side, and what it had waited for. Blocks are numbered on through the turns."""

    def __init__(
        self, graph: StepGraph, edges: Mapping[int, Edge], collectives: dict[Hashable, _Collective], turns: int
    ) -> None:
        nodes = np.fromiter(edges, np.int64, len(edges))
        self.graph, self.blocks, self._turns = graph, blocks_of(graph, alone=nodes), turns
        self.per_turn = len(self.blocks.first)
        total = turns * self.per_turn
        self._began_ns: list[float] = []  # When the host began each block.
        self._host_end_ns: list[float] = []
        self._gpu_end_ns = [_PENDING] * total
        self.room_from = [HOST] * total  # The block whose end made room for it in a full queue.
        self.gpu_from = [HOST] * total  # The block that it followed on the GPU; `NO_EDGE` for a stream's first.
        self.woken_by = [HOST] * total  # The block whose end let the host go on.
        self.waiting_ns = np.zeros(len(graph))  # Of each node, for other ranks.
        self.waiting_in: dict[int, _Collective] = {}  # By stream.
        self._collectives: dict[int, tuple[int, _Collective]] = {}  # By block, with its node.
        for (node, edge), block in zip(edges.items(), np.searchsorted(self.blocks.first, nodes).tolist(), strict=True):
            for turn in range(turns):
                collective = collectives.setdefault(edge.in_turn(turn), _Collective())
                collective.absent += 1
                self._collectives[turn * self.per_turn + block] = node, collective

    @property
    def step_ns(self) -> float:
        return self.pace().turn_ns / self.graph.steps

    def pace(self) -> Pace:
        """The slowest of the host and the streams sets it. It is taken over two turns, which may alternate."""
        total = len(self._host_end_ns)

        def of(ends_ns: list[float], block: int, on_gpu: bool) -> Pace:
            return Pace((ends_ns[block] - ends_ns[block - 2 * self.per_turn]) / 2, on_gpu, block)

        last_of_stream = dict(zip(self.blocks.stream.tolist(), range(total - self.per_turn, total), strict=True))
        streams = [of(self._gpu_end_ns, block, on_gpu=True) for block in last_of_stream.values()]
        return max([*streams, of(self._host_end_ns, total - 1, on_gpu=False)])

    def actors(self) -> list[Iterator[int]]:
        """Each yields a number that grows whenever it gets further."""
        return [self._host(), *map(self._stream, sorted_distinct(self.blocks.stream).tolist())]

    def _host(self) -> Iterator[int]:
        blocks, ends_ns, now_ns = self.blocks, self._gpu_end_ns, 0.0
        columns = (blocks.stream, blocks.host_ns, blocks.wake_ns, blocks.room_after, blocks.awaits)
        rows = list(zip(*(column.tolist() for column in columns), strict=True))
        latest: dict[int, int] = {}  # Block, on each stream.
        for base in range(0, len(ends_ns), self.per_turn):
            for number, (stream, host_ns, wake_ns, room_after, awaits) in enumerate(rows, base):
                if (ahead := base + room_after) >= 0:
                    while ends_ns[ahead] == _PENDING:
                        yield 2 * number
                    if ends_ns[ahead] > now_ns:
                        now_ns, self.room_from[number] = ends_ns[ahead], ahead
                self._began_ns.append(now_ns)
                latest[stream] = number
                now_ns += host_ns
                if awaits != NO_EDGE:
                    now_ns += max(wake_ns, 0)
                    for awaited in latest.values() if awaits == EVERY_STREAM else [base + awaits]:
                        if awaited < 0:
                            continue
                        while ends_ns[awaited] == _PENDING:
                            yield 2 * number + 1
                        if ends_ns[awaited] + wake_ns > now_ns:
                            now_ns, self.woken_by[number] = ends_ns[awaited] + wake_ns, awaited
                self._host_end_ns.append(now_ns)

    def _stream(self, stream: int) -> Iterator[int]:
        blocks, ends_ns, began_ns = self.blocks, self._gpu_end_ns, self._began_ns
        own = np.flatnonzero(blocks.stream == stream)
        columns = (own, blocks.queued_ns[own], blocks.starved_ns[own], blocks.after[own])
        rows = list(zip(*(column.tolist() for column in columns), strict=True))
        end_ns, follows = 0.0, NO_EDGE
        for base in range(0, len(ends_ns), self.per_turn):
            for block, queued_ns, starved_ns, after in rows:
                number, held_by = base + block, base + after
                while len(began_ns) <= number or (held_by >= 0 and ends_ns[held_by] == _PENDING):
                    yield 2 * number
                if held_by >= 0 and ends_ns[held_by] > end_ns:
                    end_ns, follows = ends_ns[held_by], held_by
                end_ns += queued_ns
                if began_ns[number] + starved_ns > end_ns:
                    end_ns, follows = began_ns[number] + starved_ns, HOST
                if number in self._collectives:
                    end_ns += yield from self._wait_for_ranks(stream, number, end_ns)
                ends_ns[number], self.gpu_from[number] = end_ns, follows
                follows = number

    def _wait_for_ranks(self, stream: int, number: int, end_ns: float) -> Generator[int, None, float]:
        """Gives how long the collective of that block waited. Alone, it would end at `end_ns`."""
        node, collective = self._collectives[number]
        start_ns = end_ns - float(self.graph.gpu_ns[node])
        collective.absent -= 1
        collective.start_ns = max(collective.start_ns, start_ns)
        self.waiting_in[stream] = collective
        while collective.absent > 0:
            yield 2 * number + 1
        if number // self.per_turn == self._turns - 2:  # A steady turn: the last lacks what runs over into the next.
            self.waiting_ns[node] = collective.start_ns - start_ns
        return collective.start_ns - start_ns
