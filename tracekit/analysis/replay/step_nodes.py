"""What each node of a step graph is, and where in its step it lies, as arrays."""

from collections.abc import Callable
from functools import cached_property, reduce
from operator import and_

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tracekit.analysis.columns import is_known, is_true
from tracekit.analysis.frames import factorized
from tracekit.analysis.intervals import Bools, Ints
from tracekit.analysis.kernels import classifier
from tracekit.analysis.replay.recorded_steps import Recorded
from tracekit.analysis.replay.step_graph import Reals, StepGraph
from tracekit.analysis.timeline import Timeline

BULK_BYTES = 262_144  # Below this a copy's cost is its sync, and pinning does not help.
_EDGE_SHARE = 0.03  # Of a step's kernels.


class Nodes:
    def __init__(self, timeline: Timeline, recorded: Recorded, graph: StepGraph) -> None:
        self.timeline, self.recorded, self.graph = timeline, recorded, graph
        self._texts: dict[str, tuple[list[str | None], NDArray[np.uint32]]] = {}

    @cached_property
    def frame(self) -> pl.DataFrame:
        """The columns of `Timeline.gpu_ops` and of `Timeline.describe`, a `category`, and a stall's own."""
        nodes = self.recorded.nodes
        return nodes.hstack([*self.timeline.describe(nodes), classifier.categories(nodes)])

    def with_frame(self, frame: pl.DataFrame, graph: StepGraph) -> "Nodes":
        """The same nodes, with other sizes and times."""
        nodes = Nodes(self.timeline, self.recorded, graph)
        nodes.frame = frame
        return nodes

    def where(self, *conditions: pl.Expr, **values: str) -> Bools:
        found = np.ones(len(self.graph), np.bool_)
        for column, value in values.items():
            found &= self.each(column, value.__eq__)
        if conditions and found.any():
            found &= is_true(self.frame.select(reduce(and_, conditions)).to_series())
        return found

    def has(self, column: str) -> Bools:
        """Where it is not null."""
        return is_known(self.frame[column])

    def each(self, column: str, test: Callable[[str], object]) -> Bools:
        """`test` of each node's text in that column; false where it has none."""
        if column not in self._texts:
            own = self.frame[column]
            self._texts[column] = factorized(own.cast(pl.Categorical) if own.dtype == pl.String else own)
        texts, index = self._texts[column]
        return np.array([text is not None and bool(test(text)) for text in texts])[index]

    def kernel_is(self, quality: str) -> Bools:
        return self.is_kernel & self.each("name", lambda name: getattr(classifier.classify(name), quality))

    def in_category(self, *categories: str) -> Bools:
        return self.each("category", categories.__contains__)

    def numbers(self, column: str | pl.Expr) -> Reals:
        """With NaN for unknown."""
        values = self.frame[column] if isinstance(column, str) else self.frame.select(column).to_series()
        return values.cast(pl.Float64).to_numpy()

    @cached_property
    def is_kernel(self) -> Bools:
        return self.where(kind="kernel")

    @cached_property
    def is_stall(self) -> Bools:
        return self.has("stall")

    @cached_property
    def is_launch(self) -> Bools:
        return is_true(self.frame["leading"])

    @cached_property
    def in_graph(self) -> Bools:
        return self.where(role="graph")

    @cached_property
    def in_backward(self) -> Bools:
        return self.where(phase="backward")

    @cached_property
    def in_model(self) -> Bools:
        """The GPU ops of a PyTorch model's forward and backward passes."""
        return self.each("phase", ("forward", "backward").__contains__) & self.has("row")

    @cached_property
    def in_body(self) -> Bools:
        """From each step's first kernel to its last. Copies and stalls before and after are its edges."""
        return self._between_kernels(0)

    @cached_property
    def inside_step(self) -> Bools:
        """A read on the host may come with a few kernels of its own, as for a metric, and still be at a step's edge."""
        of_model = self.in_backward | self.has("module")
        return self._between_kernels(_EDGE_SHARE) | (self.in_body & of_model)

    def _between_kernels(self, margin: float) -> Bools:
        kernels = pl.col("kind").is_in(["kernel", "graph"]).fill_null(False).cast(pl.Int64)
        before, total = (kernels.cum_sum() - kernels).over("nth_step"), kernels.sum().over("nth_step")
        return self.where((before + kernels > margin * total) & (total - before > margin * total))

    @cached_property
    def op_call(self) -> Ints:
        """A number that the nodes of one call of an op share. Without ops, each has its own."""
        return np.cumsum(self.begins_op) - 1

    @cached_property
    def begins_op(self) -> Bools:
        op_id = self.frame["op_id"]
        return np.append(True, ~is_true(op_id[1:] == op_id[:-1]))

    @cached_property
    def uploads(self) -> Bools:
        return is_true(self.frame["bytes"] >= BULK_BYTES) & self.where(direction="HtoD", kind="copy")

    @cached_property
    def copy_of_stall(self) -> Ints:
        """For each stall that is a copy, or the sync that ends one, that copy's node; else -1."""
        follows_copy = np.append(False, self.where(kind="copy")[:-1])
        own = self.is_stall & follows_copy & is_true(self.frame["copies"])
        return np.where(own, np.arange(len(own)) - 1, -1)
