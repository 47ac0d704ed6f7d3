"""Stop reading values on the host, and stop waiting for the GPU in any other way."""

from functools import cached_property

import numpy as np
import polars as pl
from msgspec import Struct

from tracekit.analysis.columns import is_true
from tracekit.analysis.frames import DURATION
from tracekit.analysis.intervals import Bools
from tracekit.analysis.replay.changes.change import Change, Together
from tracekit.analysis.replay.step_graph import StepGraph
from tracekit.analysis.replay.step_nodes import BULK_BYTES
from tracekit.model.changes.stalls import option_for


class Stalls(Struct, frozen=True):
    cause: str
    count: float  # In a step.
    source: str | None
    line: int | None
    library_source: str | None
    op: str | None  # The outermost that the user called.
    in_library: bool  # The line is not the user's to write.

    @property
    def option(self) -> str | None:
        """The catalogue's case for the library's option that removes it."""
        return option_for(self.library_source or self.source) if self.in_library else None

    @property
    def out_of_reach(self) -> bool:
        return self.in_library and self.option is None


class SeveralStalls(Struct, frozen=True):
    """Each hides the cost of the others, so that little is won until all have gone."""

    each: list[Stalls]

    @property
    def out_of_reach(self) -> bool:
        return all(stalls.out_of_reach for stalls in self.each)


class NoSync(Change):
    name, kind, error = "no_sync", "stall", 0.2

    def recognise(self) -> Bools:
        nodes = self.nodes
        copy = nodes.copy_of_stall
        of_upload = (copy >= 0) & nodes.uploads[copy]  # That is `pinned`'s to remove.
        return nodes.is_stall & ~of_upload & ~is_true(nodes.frame["deliberate"]) & ~self._ends_trace()

    def apply(self, graph: StepGraph, together: Together) -> StepGraph:
        return self.without(graph, self.targets)

    def without(self, graph: StepGraph, stalls: Bools) -> StepGraph:
        """The copy of a small value goes with its stall, and so does the host's work for the read."""
        nodes = self.nodes
        copies = nodes.copy_of_stall[stalls & (nodes.copy_of_stall >= 0)]
        copies = copies[self._small_reads[copies]]
        # What the host did before it came to the read is not the read's.
        kept_ns = np.maximum(graph.host_ns[copies] - self.host.launch_ns, 0)
        return graph.without_waits(stalls).without_ops(copies).with_host_ns(copies, kept_ns)

    @cached_property
    def _small_reads(self) -> Bools:
        return is_true(self.nodes.frame["bytes"] < BULK_BYTES) & self.nodes.where(direction="DtoH")

    def events(self, targets: Bools) -> pl.DataFrame:
        waits = self.nodes.frame.filter(targets).with_columns(start_ns="called_ns", end_ns="returned_ns")
        return waits.with_columns(weight=DURATION)

    def evidence(self) -> SeveralStalls:
        return SeveralStalls([stalls for stalls, _ in self.by_cause()])

    @cached_property
    def out_of_reach(self) -> bool:
        return self.evidence().out_of_reach

    def by_cause(self) -> list[tuple[Stalls, Bools]]:
        """One cause at one place in the code is one thing to fix, however many ranges it runs in."""
        nodes, keys = self.nodes, ["cause", "source", "line", "library_source"]
        stalls = nodes.frame.select(*keys, "caller_op").with_row_index("node").filter(self.targets)
        found = []
        for key, own in stalls.group_by(keys, maintain_order=True):
            members = np.zeros(len(self.targets), np.bool_)
            members[own["node"].to_numpy()] = True
            place = dict(zip(keys, key, strict=True))
            in_library = place["library_source"] is not None or nodes.timeline.platform.framework.is_engine
            count, op = len(own) / nodes.graph.steps, own["caller_op"][0]
            found.append((Stalls(**place, count=count, op=op, in_library=in_library), members))
        return found

    def _ends_trace(self) -> Bools:
        """In a trace that is one step, a wait with no launch after it is the program's end."""
        launches_left = np.cumsum(self.nodes.is_launch[::-1])[::-1]
        at_end: Bools = (launches_left == 0) & self.nodes.recorded.series.runs_once
        return at_end
