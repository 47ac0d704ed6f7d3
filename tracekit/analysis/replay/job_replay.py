"""The replays of several ranks as one, with collectives as its edges. One rank alone is the simplest case."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from tracekit.analysis.frames import ints
from tracekit.analysis.intervals import Ints
from tracekit.analysis.replay import Replay, collective_edges, critical_path, simulation
from tracekit.analysis.replay.changes import CHANGES
from tracekit.analysis.replay.critical_path import CriticalPath
from tracekit.analysis.replay.simulation import Edge
from tracekit.analysis.replay.step_graph import Reals, StepGraph

Graphs = Sequence[StepGraph]  # One for each rank.


class RankReplay(Struct, frozen=True, eq=False, dict=True):
    rank: int | None
    stage: int
    replay: Replay  # Its collectives take their transfer time, and only such waiting as no edge stands for.
    calls: pl.DataFrame  # Those of the replayed steps, each with its `node` and that waiting, `kept_waiting_ns`.

    def nodes(self, which: pl.Expr | bool = True) -> Ints:
        return ints(self.calls.filter(which), "node")

    @cached_property
    def kept_waiting_ns(self) -> Reals:
        kept_ns = np.zeros(len(self.replay.graph))
        kept_ns[self.nodes()] = ints(self.calls, "kept_waiting_ns")
        return np.minimum(kept_ns, self.replay.graph.gpu_ns)


class JobReplay:
    def __init__(self, ranks: Sequence[RankReplay], *, pipelines: bool = True) -> None:
        """Without `pipelines`, no rank waits for a send or a receive."""
        self.ranks, self._pipelines = list(ranks), pipelines
        self.graphs = [rank.replay.graph for rank in ranks]
        self._steps_ns: dict[frozenset[str], float] = {}

    def with_replays(self, new: Callable[[Replay], Replay]) -> "JobReplay":
        return JobReplay([replace(rank, replay=new(rank.replay)) for rank in self.ranks], pipelines=self._pipelines)

    @cached_property
    def slowest_first(self) -> list[RankReplay]:
        """With nobody to wait for. Of ranks that their hosts bound alike, the one with more GPU work is slower."""
        return sorted(self.ranks, key=lambda rank: (-round(rank.replay.step_ns), -rank.replay.graph.gpu_ns.sum()))

    @property
    def slowest(self) -> RankReplay:
        return self.slowest_first[0]

    @cached_property
    def step_ns(self) -> float:
        return self.step_ns_with([])

    def step_ns_of(self, graphs: Graphs) -> float:
        return max(run.step_ns for run in simulation.run(graphs, self._edges))

    def step_ns_after(self, change: Callable[[RankReplay], StepGraph]) -> float:
        return self.step_ns_of([rank.replay.within_selection(change(rank)) for rank in self.ranks])

    def step_ns_with(self, names: Iterable[str]) -> float:
        """A change is made on every rank that it can act on."""
        together = frozenset(names)
        if together not in self._steps_ns:
            self._steps_ns[together] = self.step_ns_after(lambda rank: rank.replay.changed(together))
        return self._steps_ns[together]

    def saving_ns(self, name: str, after: Sequence[str] = ()) -> float:
        """Of one change, once whatever must come before it is made. It is 0 if it cannot be made even then."""
        first = self.needed_for(name, list(after))
        if first is None:
            return 0
        return self.step_ns_with([*after, *first]) - self.step_ns_with([*after, *first, name])

    def offers(self, name: str) -> bool:
        return self.acts(name) and all(rank.replay.offers(name) for rank in self.ranks if rank.replay.acts(name))

    def acts(self, name: str) -> bool:
        return any(rank.replay.acts(name) for rank in self.ranks)

    def obstacle(self, names: Iterable[str]) -> str | None:
        together = list(names)
        return next(filter(None, (rank.replay.obstacle(together) for rank in self.ranks)), None)

    def needed_for(self, name: str, made: list[str]) -> list[str] | None:
        needs = [rank.replay.needed_for(name, made) for rank in self.ranks]
        if None in needs:
            return None
        return [other for other in CHANGES[name].may_need if any(other in (own or []) for own in needs)]

    @cached_property
    def waiting_ns(self) -> dict[RankReplay, Reals]:
        """Of each node, for the other ranks."""
        runs = simulation.run(self.graphs, self._edges)
        return {rank: run.waiting_ns for rank, run in zip(self.ranks, runs, strict=True)}

    @cached_property
    def critical_path(self) -> CriticalPath:
        """Through the nodes of the slowest rank. Where it leads through other ranks, that is time in a collective."""
        graph = self.slowest.replay.graph
        waiting = graph.with_gpu_ns(slice(None), graph.gpu_ns + self.waiting_ns[self.slowest])
        return critical_path.of(waiting).scaled_to(self.step_ns)

    @cached_property
    def _edges(self) -> list[dict[int, Edge]]:
        return collective_edges.between([rank.calls for rank in self.ranks], pipelines=self._pipelines)
