"""Joins each node that a backward pass runs to the forward op that made it, by autograd's sequence numbers."""

from functools import cached_property

import numpy as np
import polars as pl

from tracekit.analysis.frames import ints, per_name
from tracekit.analysis.intervals import Bools, Ints, Nest, covered, pick
from tracekit.analysis.linking import vocabulary
from tracekit.analysis.linking.threads import extent

_EVALUATE = "autograd::engine::evaluate_function"


class AutogradNodes:
    def __init__(self, spans: pl.DataFrame) -> None:
        self._ops = spans.select("id", "parent", "name", "at", "start_ns", "end_ns", "process", "sequence")
        # The engine's span also covers the sums of gradients that follow a node. Old releases have only the node's own.
        is_node = per_name(spans["name"], lambda name: name.startswith(_EVALUATE), pl.Boolean)
        self._is_autograd = per_name(spans["name"], vocabulary.is_autograd, pl.Boolean) & (spans["kind"] == "op")
        self._nodes = self._ops.filter(is_node if is_node.any() else self._is_autograd)
        self._nest = Nest(*extent(self._nodes))

    def is_inside(self, at: Ints) -> Bools:
        """Whether any node is around each of `at`."""
        return covered(self._nest.starts, self._nest.ends, at)

    def start_at(self, at: Ints) -> Ints:
        """Where the innermost node around each of `at` starts, or -1."""
        return pick(self._nest.starts, self._nest.innermost(at))

    def forward_at(self, at: Ints) -> Ints:
        """Where the forward op starts that made the innermost node around each of `at`, or -1."""
        return pick(self._makers, self._nest.innermost(at))

    @cached_property
    def _makers(self) -> Ints:
        """An op bears the number that the next node will get, so the last op to bear it is the one that made the node.

        Each thread counts for itself. A node inside another, as in reentrant checkpointing, was made by an op inside
        one too; any other seldom was.
        """
        ops = self._ops.filter(~self._is_autograd, pl.col("sequence").is_not_null())
        ops = ops.select("process", "sequence", "start_ns", "at", nested=pl.Series(self.is_inside(ints(ops, "at"))))
        # Under nsys the number is on the node's own span, inside the engine's.
        inner = self._ops.filter(pl.col("sequence").is_not_null()).unique("parent", keep="first")
        nodes = self._nodes.join(
            inner.select(id="parent", inner="sequence"), on="id", how="left", maintain_order="left"
        )
        nodes = nodes.select(
            "process", "start_ns", sequence=pl.coalesce("sequence", "inner"), nested=pl.Series(self._nest.parents >= 0)
        )
        nodes, ops = nodes.with_row_index().sort("start_ns"), ops.sort("start_ns", maintain_order=True)

        def made_at(*keys: str) -> Ints:
            joined = nodes.join_asof(ops, on="start_ns", by=keys, allow_exact_matches=False, check_sortedness=False)
            return ints(joined.sort("index"), "at")

        alike = made_at("process", "sequence", "nested")
        return np.where(alike >= 0, alike, made_at("process", "sequence"))
