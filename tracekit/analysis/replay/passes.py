"""The forward and backward passes of a step, their layers, and the forward work that is run again."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from tracekit.analysis.intervals import Bools, Ints, run_starts
from tracekit.analysis.replay.step_nodes import Nodes

_IN_A_ROW = 3  # Kernels that must repeat the forward pass's, in order.
_LEAST_RECOMPUTED = 0.05  # Of the time of the forward pass's products.
_ALIKE_LAYERS = 0.6  # Of all. The first of a stage often has a projection more.
_PRODUCTS_IN_A_LAYER = 2


class Pass(NamedTuple):
    """The kernels of one forward pass, and of the backward pass that follows it."""

    forward: Ints
    backward: Ints


class _Cut(NamedTuple):
    marks: Ints  # Positions in a forward pass.
    products: int  # In the usual piece.
    alike: float  # The share of pieces that are the usual one.


class Passes:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes

    @cached_property
    def products(self) -> Bools:
        """The kernels that do the arithmetic of a matmul, a convolution or attention."""
        nodes = self._nodes
        return nodes.is_kernel & nodes.in_category("matmul", "convolution", "attention") & ~nodes.kernel_is("helper")

    @cached_property
    def in_forward(self) -> Bools:
        return self._nodes.in_model & ~self._nodes.in_backward

    @cached_property
    def training(self) -> list[Pass]:
        nodes = self._nodes
        kernels = np.flatnonzero(nodes.in_model & nodes.is_kernel & ~nodes.in_category("communication"))
        if not len(kernels):
            return []
        runs = np.split(kernels, run_starts(nodes.in_backward[kernels])[1:])
        return [
            Pass(first, second)
            for first, second in pairwise(runs)
            if nodes.in_backward[second[0]] and self.products[first].any()
        ]

    @cached_property
    def micro_batches(self) -> int:
        """The backward passes whose gradients each update adds up."""
        nodes = self._nodes
        updates = nodes.where(phase="optimizer")
        updating = updates[updates | (nodes.in_backward & nodes.is_kernel)]
        count = int(updating[run_starts(updating)].sum())
        return max(len(self.training) // count, 1) if count else 1

    @cached_property
    def twin(self) -> Ints:
        """For each kernel that a backward pass runs again, the last like it in the forward pass; else -1.

        A gradient's kernel may look like a forward one, but its neighbours then do not. A compiler fuses the
        neighbours anew, so in compiled code the products alone tell.
        """
        twins, gpu_ns = np.full(len(self.products), -1), self._nodes.graph.gpu_ns
        compiled = self._nodes.kernel_is("compiled")
        for forward, backward in self.training:
            last_like = dict(zip(self._identity[forward].tolist(), forward.tolist(), strict=True))
            like = np.array([last_like.get(kernel, -1) for kernel in self._identity[backward].tolist()])
            again = self._repeated(forward, backward)
            if compiled[backward].any():
                again |= self.products[backward] & (like >= 0)
            again_ns, once_ns = (gpu_ns[own][self.products[own]].sum() for own in (backward[again], forward))
            if again_ns >= _LEAST_RECOMPUTED * once_ns:
                twins[backward[again]] = like[again]
        return twins

    @cached_property
    def recomputed(self) -> Bools:
        """Those kernels, and the copies and memsets between them."""
        is_kernel, again = self._nodes.is_kernel, self.twin >= 0
        kernels = np.flatnonzero(is_kernel)
        following = np.searchsorted(kernels, np.arange(len(again)))
        of_kernels = np.append(again[kernels], False)
        between = of_kernels[following] & of_kernels[following - 1] & self._nodes.in_model & ~is_kernel
        found: Bools = again | between
        return found

    def _repeated(self, forward: Ints, backward: Ints) -> Bools:
        """The stretches of `backward` that repeat a stretch of `forward`, and hold a product and some other op."""

        def windows(kernels: Ints) -> Iterator[tuple[int, ...]]:
            identities = self._identity[kernels].tolist()
            return zip(*(identities[skipped:] for skipped in range(_IN_A_ROW)), strict=False)

        known, repeats = set(windows(forward)), np.zeros(len(backward), np.bool_)
        for first, window in enumerate(windows(backward)):
            if window in known:
                repeats[first : first + _IN_A_ROW] = True
        stretch = np.cumsum(~repeats)
        of_library = self._nodes.in_category("matmul", "convolution") | self._nodes.kernel_is("transposes_layout")
        with_product, with_more = (stretch[repeats & own[backward]] for own in (self.products, ~of_library))
        return repeats & np.isin(stretch, with_product) & np.isin(stretch, with_more)

    @cached_property
    def _identity(self) -> Ints:
        """Equal where two kernels do the same. Attention has another kernel where no gradient is asked for."""
        nodes = self._nodes
        by_op = pl.lit(pl.Series(nodes.in_category("attention"))) & pl.col("op").is_not_null()
        name = pl.when(by_op).then("op").otherwise("name")
        return _numbered(nodes.frame, pl.col("op"), name, pl.when(~by_op).then(pl.struct("grid_x", "grid_y", "grid_z")))

    def layers(self, forward: Ints) -> list[Ints]:
        """The kernels of each of the like blocks of a model, which is what people checkpoint.

        Some op occurs once in each. Of those that cut the pass into like pieces, the one with the smallest is taken.
        """
        kinds = self._kind[forward]
        repeated = [np.flatnonzero(kinds == kind) for kind, count in Counter(kinds.tolist()).items() if count > 1]
        cuts = [cut for marks in repeated if (cut := self._cut(forward, marks))]
        if not cuts:
            return []
        best = min(cuts, key=lambda cut: (cut.products, -cut.alike, -len(cut.marks)))
        return np.split(forward, _layer_bounds(kinds, best.marks))[1:-1]

    @cached_property
    def _kind(self) -> Ints:
        """What a kernel does, whatever its sizes, by which a library chooses its kernels."""
        nodes = self._nodes
        of_library = nodes.in_category("matmul", "convolution", "attention")
        return _numbered(nodes.frame, pl.when(pl.Series(of_library)).then("category").otherwise("name"))

    def _cut(self, forward: Ints, marks: Ints) -> _Cut | None:
        pieces = [tuple(self._kind[own[self.products[own]]].tolist()) for own in np.split(forward, marks)[1:-1]]
        usual, alike = Counter(pieces).most_common(1)[0]
        covered = len(usual) * len(marks) / np.count_nonzero(self.products[forward])
        if len(usual) < _PRODUCTS_IN_A_LAYER or min(alike / len(pieces), covered) < _ALIKE_LAYERS:
            return None
        return _Cut(marks, len(usual), alike / len(pieces))


def _layer_bounds(kinds: Ints, marks: Ints) -> Ints:
    """Where each layer begins, and the last ends. They begin as early as the repeats allow."""
    period = int(marks[1] - marks[0])
    behind = _common_length(kinds[: marks[0]][::-1], kinds[: marks[1]][::-1])
    ahead = _common_length(kinds[marks[-1] :], kinds[marks[-2] :])
    ends = marks + max(min(ahead, period - behind), 1)
    return np.append(max(ends[0] - period, 0), ends)


def _common_length(first: Ints, second: Ints) -> int:
    shorter = min(len(first), len(second))
    return int(np.append(first[:shorter] != second[:shorter], True).argmax())


def _numbered(frame: pl.DataFrame, *keys: pl.Expr) -> Ints:
    rows = frame.select(key.alias(str(nth)) for nth, key in enumerate(keys)).hash_rows().to_numpy()
    return np.unique(rows, return_inverse=True)[1].astype(np.int64)
