"""What a finder of mistakes is given: a replayed step, and the host's calls during it."""

import re
from functools import cached_property

import numpy as np
import polars as pl
from msgspec import Struct

from tracekit.analysis.findings.proposal import NewGraph, Proposal
from tracekit.analysis.frames import DURATION, factorized, intervals_of, ints
from tracekit.analysis.intervals import Bools, Intervals, covered
from tracekit.analysis.linking.threads import extent
from tracekit.analysis.replay import Replay
from tracekit.analysis.replay.step_graph import Reals, StepGraph


class Mistake(Struct, frozen=True):
    """The evidence of a cause. The catalogue has the fix, under the name of the finding's `change`."""

    title: str  # A statement with no full stop: "Anomaly detection is on".
    seen: str  # Whole sentences. Where the catalogue has no entry, the last says what to do.
    case: str | None = None  # Of the catalogue's entry.
    has_place: bool = True  # False where its events show where it costs time, and not where it is made.


class Calls:
    """Host calls of one kind, to be picked by name."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame
        self._names, self._index = factorized(frame["name"])

    def named(self, pattern: str) -> pl.DataFrame:
        """Those whose name matches from its start."""
        matches = np.array([name is not None and bool(re.match(pattern, name)) for name in self._names])
        return self.frame.filter(matches[self._index]) if matches.any() else self.frame.clear()


class Inspection:
    def __init__(self, replay: Replay) -> None:
        self.replay, self.graph, self.timeline = replay, replay.graph, replay.nodes.timeline
        self.nodes, self.host, self.tensors = replay.nodes, replay.step.host, replay.step.tensors
        self.times = replay.step.gpu.times

    @property
    def recurs(self) -> bool:
        """Whether the step is known to come again: there are several, or the program has marked it as one."""
        series = self.replay.series
        return not series.runs_once and (series.steps > 1 or series.found_by in ("name", "given"))

    @cached_property
    def spans(self) -> Calls:
        """Ranges and ops."""
        return Calls(self._during(self.timeline.links.spans.calls))

    @cached_property
    def api_calls(self) -> Calls:
        return Calls(self._during(self.timeline.links.calls))

    @cached_property
    def python_calls(self) -> Calls:
        """They are not yet placed on the threads' axis."""
        return Calls(self._during(self.timeline.recording.python_calls))

    def _during(self, calls: pl.DataFrame) -> pl.DataFrame:
        """Those that the launching threads began in the replayed steps."""
        host, nodes = self.replay.recorded.host, self.replay.recorded.nodes
        starts_ns = ints(calls, "start_ns")
        near = calls[np.flatnonzero((starts_ns >= host.starts.min()) & (starts_ns < host.ends.max()))]
        own = pl.col("thread").is_in(list(set(nodes["thread"].to_list()) - {None}))
        near = near.filter(own, process=self.replay.series.process)
        return near.filter(covered(*self._steps, ints(near, "start_ns")))

    @cached_property
    def _steps(self) -> Intervals:
        """The sample's steps need not follow each other."""
        recorded = self.replay.recorded
        return Intervals(recorded.host.starts, np.maximum(recorded.host.ends, ints(recorded.nodes, "returned_ns")))

    @cached_property
    def outer_ops(self) -> pl.Series:
        """For each node, the call of the op that the program itself called."""
        return self.timeline.links.spans.outermost_op(self.nodes.frame["op_call"])

    @cached_property
    def is_event(self) -> Bools:
        """A GPU op or a stall: not the end of a step, nor what an earlier fix has removed."""
        return self.nodes.has("row") | self.nodes.is_stall

    def inside(self, calls: pl.DataFrame) -> Bools:
        """The GPU ops that those calls launched, and the stalls in them."""
        return self.is_event & covered(*extent(calls), ints(self.nodes.frame, "at"))

    def backward_of(self, forward: Intervals) -> Bools:
        """The backward pass of the ops in those stretches of the threads' axis."""
        made_at = self.timeline.origins.nodes.forward_at(ints(self.nodes.frame, "at"))
        return self.is_event & self.nodes.in_backward & covered(*forward, made_at)

    def host_ns_in(self, calls: pl.DataFrame) -> Reals:
        """Of each node's host work, what lies in those calls."""
        return self.host.time_in(intervals_of(calls))

    def per_step(self, values: Reals | Bools | float) -> float:
        return float(np.sum(values)) / self.graph.steps

    def events(self, weights_ns: Reals) -> pl.DataFrame:
        """The nodes that have a weight. A stall lasts from its call to its return."""
        times = {"start_ns": pl.coalesce("start_ns", "called_ns"), "end_ns": pl.coalesce("end_ns", "returned_ns")}
        own = (weights_ns > 0) & self.replay.selected
        return self.nodes.frame.with_columns(**times, weight=weights_ns).filter(own)

    def host_events(self, calls: pl.DataFrame) -> pl.DataFrame:
        """Calls of any kind as events, each placed in the code that made it."""
        threads, spans = self.timeline.links.threads, self.timeline.links.spans
        placed = spans.attribute(threads.own(threads.locate(calls.select("start_ns", "end_ns", "process", "thread"))))
        return placed.hstack(self.timeline.origins.places(placed)).with_columns(weight=DURATION)

    def proposal(
        self,
        cause: str,
        kind: str,
        mistake: Mistake,
        events: pl.DataFrame,
        after: StepGraph,
        *,
        change: str | None = None,
        becomes: str | None = None,
        shapes_vary: bool = False,
    ) -> Proposal:
        """Its `change` has the cause's name, unless it is given."""
        effect = NewGraph(self.replay, events, after, becomes, ("graph",) if shapes_vary else ())
        return Proposal(kind, mistake, effect, change or cause, cause=cause)
