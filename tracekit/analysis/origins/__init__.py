"""Where in the user's program an event comes from: its module, its source and its phase."""

from functools import cached_property

import numpy as np
import polars as pl

from tracekit.analysis.columns import is_among, is_known, is_true, nulls
from tracekit.analysis.frames import ints, per_name, taken
from tracekit.analysis.intervals import Bools, Intervals, Ints, covered, pick
from tracekit.analysis.kernels.classifier import classify
from tracekit.analysis.linking import vocabulary
from tracekit.analysis.linking.links import Links
from tracekit.analysis.linking.threads import extent
from tracekit.analysis.origins.autograd_nodes import AutogradNodes
from tracekit.analysis.origins.module_paths import ModulePaths
from tracekit.analysis.origins.stacks import Stacks
from tracekit.model.schema import NAME, Recording, Schema

_PHASES = ["forward", "backward", "optimizer", "data"]
PHASE = pl.Enum(_PHASES)
_PLACE: Schema = {"source": NAME, "line": pl.Int64, "library_source": NAME, "module": NAME}
_LIBRARY_DEPTH = 2


class Origins:
    """Answers for any events that are placed on the threads' axis. Its indexes are built on first use."""

    def __init__(self, recording: Recording, links: Links) -> None:
        self._recording, self._links = recording, links

    @cached_property
    def stacks(self) -> Stacks:
        return Stacks(self._recording.python_calls, self._links.threads)

    @cached_property
    def modules(self) -> ModulePaths:
        return ModulePaths(self._recording.python_calls, self._links)

    @cached_property
    def nodes(self) -> AutogradNodes:
        return AutogradNodes(self._links.spans.calls)

    def places(self, events: pl.DataFrame) -> pl.DataFrame:
        """The `module`, `source`, `line` and `library_source` of each event.

        Work in a backward pass has those of the forward op that made its autograd node, unless it is itself a forward
        pass that activation checkpointing runs again.
        """
        at, owner_at = ints(events, "at"), ints(events, "owner_at")
        if self.modules.is_empty and self._recording.python_calls.is_empty():
            return pl.DataFrame([nulls(name, dtype, len(events)) for name, dtype in _PLACE.items()])
        at = self._in_forward_pass(at)
        return self.stacks.around(at, owner_at).hstack([self.modules.path_at(at).alias("module")])

    def layers(self, events: pl.DataFrame) -> pl.Series:
        """The index of the layer that each event's module is in."""
        if self.modules.is_empty:
            return nulls("layer", pl.Int64, len(events))
        return self.modules.layer_at(self._in_forward_pass(ints(events, "at")))

    def _in_forward_pass(self, at: Ints) -> Ints:
        forward_at = self.nodes.forward_at(at)
        recomputed = self.modules.opened_since(at, self.nodes.start_at(at))
        return np.where((forward_at >= 0) & ~recomputed, forward_at, at)

    def phases(self, events: pl.DataFrame) -> pl.Series:
        """Null in a program that is not PyTorch's. A GPU op's `name` and `direction` help where ranges do not tell."""
        if not self._links.is_pytorch:
            return nulls("phase", PHASE, len(events))
        at, owner_at = ints(events, "at"), ints(events, "owner_at")
        backward = (at != owner_at) | self.nodes.is_inside(at)
        optimizer, data = self._in_range(owner_at, "optimizer"), self._in_range(owner_at, "data")
        if "direction" in events:
            updates = per_name(events["name"], lambda name: classify(name).category == "optimizer", pl.Boolean)
            uploads = is_among(events["direction"], "HtoD")
            optimizer |= is_true(updates) & ~backward
            if uploads.any():
                data[uploads] |= ~self.modules.opened_since(at[uploads], np.zeros_like(at[uploads]))
        codes = np.zeros(len(at), np.uint8)
        for phase, applies in (("data", data), ("backward", backward), ("optimizer", optimizer)):  # The last wins.
            codes[applies] = _PHASES.index(phase)
        codes[at < 0] = len(_PHASES)
        return taken(pl.Series("phase", [*_PHASES, None], PHASE), pl.Series(codes))

    def arguments(self, op_calls: pl.Series) -> pl.DataFrame:
        """The `inputs` of each op, and its `op_id`. A span that cuBLAS or cub opens has those of the op around it."""
        spans = self._links.spans.calls
        for _ in range(_LIBRARY_DEPTH if spans["inputs"].count() else 0):
            parents = taken(spans["parent"], op_calls)
            of_library = ~is_known(taken(spans["inputs"], op_calls)) & is_among(taken(spans["kind"], parents), "op")
            op_calls = parents.zip_with(pl.Series(of_library & is_known(taken(spans["inputs"], parents))), op_calls)
        return pl.DataFrame({"inputs": taken(spans["inputs"], op_calls), "op_id": op_calls})

    def _in_range(self, at: np.ndarray, phase: str) -> Bools:
        return covered(*self._stretches[phase], at)

    @cached_property
    def marked(self) -> dict[str, pl.DataFrame]:
        """The ranges by which PyTorch marks the `optimizer` and the loading of `data`."""
        spans = self._links.spans.calls["name", "at", "owner_at", "start_ns", "end_ns"]
        phases = per_name(spans["name"], vocabulary.phase_of, PHASE)
        return {phase: spans.filter(phases == phase) for phase in ("optimizer", "data")}

    @cached_property
    def _stretches(self) -> dict[str, Intervals]:
        stretches = {phase: extent(spans, "owner_at") for phase, spans in self.marked.items()}
        return stretches | {"optimizer": self._after_closures(stretches["optimizer"])}

    def _after_closures(self, updates: Intervals) -> Intervals:
        """Lightning and L-BFGS run the forward and backward passes inside `Optimizer.step`. The update follows them."""
        at, owner_at = (ints(self._links.gpu_ops, name) for name in ("at", "owner_at"))
        backward_at = np.sort(owner_at[at != owner_at], kind="stable")
        last_at = pick(backward_at, np.searchsorted(backward_at, updates.ends) - 1)
        return Intervals(np.maximum(updates.starts, last_at + 1), updates.ends)
