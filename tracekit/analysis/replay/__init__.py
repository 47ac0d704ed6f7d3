"""Replays a steady step without the profiler, and with changes made to it.

A saving is not a sum of durations: it is whatever comes off the critical path. So findings, `whatif` and the plan all
price their changes here.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property, lru_cache
from itertools import combinations

import numpy as np
import polars as pl

from tracekit.analysis.columns import is_known
from tracekit.analysis.frames import ints
from tracekit.analysis.intervals import Bools
from tracekit.analysis.linking.threads import inside
from tracekit.analysis.replay import profiler_cost, recorded_steps, recurring, simulation
from tracekit.analysis.replay.changes import CHANGES
from tracekit.analysis.replay.changes.change import Change
from tracekit.analysis.replay.replayed_step import Step
from tracekit.analysis.replay.step_graph import StepGraph
from tracekit.analysis.replay.step_nodes import Nodes
from tracekit.analysis.replay.target_gpu import TargetGpu
from tracekit.analysis.steps.series import Series
from tracekit.analysis.timeline import Timeline

SAME_OP = ["stream", "start_ns", "end_ns"]
_SLOWER_HOST = 1.15
_GRAPHS_KEPT = 8  # The plan soon comes back to a set of changes that it has tried.


def obstacle(timeline: Timeline) -> str | None:
    """Why no step of this timeline can be replayed."""
    if not timeline.has_clock:
        return "Nsight Compute records no timeline; record the program with nsys or torch.profiler"
    if timeline.gpu_ops.is_empty():
        return "the trace has no GPU work"
    if timeline.gpu_ops["api_call"].null_count() == len(timeline.gpu_ops):
        return "the trace has no launches; record the host too"
    return None


class Replay:
    """Of one series of steps. A timeline that was narrowed to ranges has whole steps, changed only in those ranges."""

    def __init__(
        self, timeline: Timeline, series: Series, gpus: Mapping[int, TargetGpu], waits: pl.DataFrame | None = None
    ) -> None:
        """`waits` name GPU ops by `SAME_OP`. Their `waiting_ns` is for other ranks, and is taken out."""
        self.series, self._windows = series, timeline.windows if timeline.whole else ()
        timeline = timeline.whole or timeline
        self.recorded = recorded_steps.build(timeline, series)
        unprofiled = profiler_cost.removed(timeline, self.recorded)
        # Of the host's recorded work.
        self.profiler_share = float(1 - unprofiled.host_ns.sum() / max(self.recorded.graph.host_ns.sum(), 1))
        self.graph = recurring.weighted(self.recorded, unprofiled)
        if waits is not None:
            ops = self.recorded.nodes.select(SAME_OP).join(
                waits.unique(SAME_OP), SAME_OP, "left", maintain_order="left"
            )
            waiting_ns = ops["waiting_ns"].fill_null(0).to_numpy()
            self.graph = self.graph.with_gpu_ns(slice(None), np.maximum(self.graph.gpu_ns - waiting_ns, 0))
        launched_on = ints(self.recorded.nodes, "gpu")[is_known(self.recorded.nodes["row"])]
        self.gpus: list[int] = list(dict.fromkeys(launched_on.tolist()))
        self.gpu = self.gpus[0]
        self.nodes = Nodes(timeline, self.recorded, self.graph)
        self.step = Step.of(self.nodes, gpus[self.gpu])
        self._changes: dict[str, Change] = {}
        self._with_changes = lru_cache(_GRAPHS_KEPT)(self._made)
        self.fixed_ops = np.zeros(len(self.graph), np.bool_)  # Those that the fix of a mistake has changed.
        self.ruled_out = frozenset[str]()  # Changes that such a mistake shows cannot work.

    @cached_property
    def step_ns(self) -> float:
        return simulation.step_ns(self.graph)

    @cached_property
    def selected(self) -> Bools:
        selected = np.ones(len(self.graph), np.bool_)
        for window in self._windows:
            paused, own = self.step.host.pause_ns > 0, inside(window, self.recorded.nodes)
            own[paused] |= inside(window, self.step.host.midway(paused))
            selected &= own
        return selected

    def with_step(self, step: Step) -> "Replay":
        """Of the same launches, with other sizes or on another GPU."""
        other = copy(self)
        other.step, other.nodes, other.graph, other._changes = step, step.nodes, step.nodes.graph, {}
        other._with_changes = lru_cache(_GRAPHS_KEPT)(other._made)
        other.step_ns = simulation.step_ns(other.graph)
        return other

    def change(self, name: str) -> Change:
        if name not in self._changes:
            self._changes[name] = CHANGES[name](self.step)
        return self._changes[name]

    def acts(self, name: str) -> bool:
        targets = self.change(name).targets
        return bool((targets & self.selected if self._windows else targets).any())

    def offers(self, name: str) -> bool:
        """Whether it is a remedy that can work on this program. Others are priced only when asked for."""
        return CHANGES[name].is_remedy and name not in self.ruled_out and self.acts(name) and self.change(name).can_work

    def obstacle(self, names: Iterable[str]) -> str | None:
        """Why these changes cannot be priced together."""
        together = frozenset(names)
        obstacles = (self.change(name).obstacle(together) for name in CHANGES if name in together)
        return next(filter(None, obstacles), None)

    def changed(self, names: Iterable[str]) -> StepGraph:
        """They are made in one order, whichever they are named in."""
        return self._with_changes(frozenset(name for name in names if self.acts(name)))

    def _made(self, together: frozenset[str]) -> StepGraph:
        graph = self.graph
        for name in CHANGES:
            if name in together:
                graph = self.change(name).apply(graph, together)
        return graph

    def may_lose(self, name: str, made: Sequence[str] = ()) -> bool:
        """A change that gives the host more to do may win nothing if that takes a little longer than is reckoned."""
        before, after = self.changed(made), self.changed([*made, name])
        if after.host_ns.sum() <= before.host_ns.sum():
            return False
        return self.step_ns_of(after.with_host_ns(slice(None), after.host_ns * _SLOWER_HOST)) >= self.step_ns_of(before)

    def needed_for(self, name: str, made: list[str]) -> list[str] | None:
        """The changes that must come before this one, or None if it cannot be priced even then."""
        possible = [other for other in CHANGES[name].may_need if other not in made and self.acts(other)]
        choices = (list(first) for count in range(len(possible) + 1) for first in combinations(possible, count))
        return next((first for first in choices if not self.obstacle([*made, *first, name])), None)

    def step_ns_of(self, changed: StepGraph) -> float:
        return simulation.step_ns(self.within_selection(changed))

    def within_selection(self, changed: StepGraph) -> StepGraph:
        return changed.only_at(self.selected, self.graph) if self._windows else changed
