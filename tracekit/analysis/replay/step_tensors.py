"""The shapes, dtypes and lifetimes of what each node of a step works on."""

from functools import cached_property

import numpy as np
import polars as pl

from tracekit.analysis.frames import per_name
from tracekit.analysis.replay import lifetimes
from tracekit.analysis.replay.batch_growth import Growth
from tracekit.analysis.replay.lifetimes import Lifetimes
from tracekit.analysis.replay.passes import Passes
from tracekit.analysis.replay.step_graph import Reals
from tracekit.analysis.replay.step_nodes import Nodes
from tracekit.analysis.traffic import matmul_shapes
from tracekit.analysis.traffic.matmul_shapes import MatmulShape
from tracekit.hardware.dtypes import ITEMSIZE


class Tensors:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self.passes = Passes(nodes)

    @cached_property
    def growth(self) -> Growth:
        return Growth(self._nodes, self.passes)

    @cached_property
    def lifetimes(self) -> Lifetimes | None:
        memory = lifetimes.recorded(self._nodes)
        return memory and self.growth.marked(memory)

    @cached_property
    def has_shapes(self) -> bool:
        return self._nodes.frame["inputs"].count() > 0

    @cached_property
    def itemsize(self) -> Reals:
        sizes = per_name(self._nodes.frame["math_dtype"], ITEMSIZE.get, pl.Float64).to_numpy()
        return np.where(np.isnan(sizes), 4, sizes)

    @cached_property
    def elements(self) -> Reals:
        """Of the largest tensor of each node's op, from its shapes or else from the kernel's grid."""
        from_shapes = per_name(self._nodes.frame["inputs"], matmul_shapes.elements_of, pl.Float64).to_numpy()
        by_grid = self._nodes.where(hbm_source="geometry")
        largest_bytes = self._nodes.numbers(pl.max_horizontal("largest_read_bytes", "largest_written_bytes"))
        return np.where(np.isnan(from_shapes) & by_grid, largest_bytes / self.itemsize, from_shapes)

    @cached_property
    def matmul_shapes(self) -> dict[int, MatmulShape]:
        """By node, for the kernels that multiply."""
        nodes = np.flatnonzero(self._nodes.kernel_is("multiplies") & self._nodes.has("inputs"))
        calls = self._nodes.frame["op", "inputs"][nodes].rows()
        shapes = {int(node): matmul_shapes.shape_of(*call) for node, call in zip(nodes, calls, strict=True)}
        return {node: shape for node, shape in shapes.items() if shape}
