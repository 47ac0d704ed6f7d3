"""What grows with the batch, and what does not: weights, their casts and gradients, and the optimizer's work.

A trace has each op's shapes, but does not say which tensor is which. So weights are known by the places in which they
stand, and then by their shapes. Where an activation has a weight's shape, the op decides.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from tracekit.analysis.intervals import Bools, Ints
from tracekit.analysis.replay.lifetimes import Lifetimes
from tracekit.analysis.replay.passes import Passes
from tracekit.analysis.replay.step_graph import Reals
from tracekit.analysis.replay.step_nodes import Nodes
from tracekit.analysis.traffic import matmul_shapes
from tracekit.analysis.traffic.matmul_shapes import MatmulShape
from tracekit.analysis.traffic.model import Tensor
from tracekit.hardware.dtypes import ITEMSIZE
from tracekit.model.frameworks import ACCUMULATE_GRAD

Shape = tuple[int, ...]  # Sorted and without ones, so that it is the same for a transpose.
Axis = Literal["m", "n", "k", "batch"]
_WEIGHT_POSITIONS = {ACCUMULATE_GRAD: 0, "aten::embedding": 0, "aten::linear": 1}
_COMMON_LEADING_SIZE = 0.1  # Of the elements of a forward pass.
_BLOCK_SLACK_BYTES, _SMALL_BLOCK_SLACK_BYTES = 2**20, 512  # By which PyTorch's allocator may round a tensor up.


class _Call(NamedTuple):
    op: str
    phase: str | None
    category: str | None
    tensors: tuple[Tensor, ...]
    matmul: MatmulShape | None

    @property
    def is_forward(self) -> bool:
        return self.phase == "forward"

    @property
    def is_product(self) -> bool:
        return self.category in ("matmul", "convolution")


class Split(NamedTuple):
    """Of one call: the tensors that grow, and the others. A matmul's result is among them."""

    growing: tuple[Tensor, ...]
    fixed: tuple[Tensor, ...]
    axis: Axis | None = None  # The size of a matmul that grows.


class Growth:
    def __init__(self, nodes: Nodes, passes: Passes) -> None:
        self._nodes, self._passes = nodes, passes
        keys = nodes.frame.select("op", "phase", "category", "inputs")
        _, firsts, index = np.unique(keys.hash_rows().to_numpy(), return_index=True, return_inverse=True)
        self._index: Ints = index
        self._calls = [
            _Call(op or "", phase, category, _typed(inputs), matmul_shapes.shape_of(op, inputs))
            for op, phase, category, inputs in keys[firsts].rows()
        ]

    def split(self, node: int) -> Split:
        return self._splits[int(self._index[node])]

    @cached_property
    def share(self) -> Reals:
        """Of each node's bytes, the share that grows. Work of the model with no shapes is taken to grow."""

        def of(call: _Call, split: Split) -> float:
            growing, fixed = (sum(tensor.nbytes for tensor in own) for own in (split.growing, split.fixed))
            if not growing + fixed:
                return 0 if call.op or _is_upkeep(call) or call.category == "communication" else 1
            if call.category == "convolution" and call.is_forward:
                growing *= 2  # Its result is not among its arguments.
            elif call.category == "indexing" and growing:
                return 1  # Only the rows that are asked for are read of a table.
            return growing / (growing + fixed)

        shares = np.array(list(map(of, self._calls, self._splits)))[self._index]
        unrecorded = self._nodes.where(pl.col("inputs").is_null()) & ~self._never_grows
        return np.where(unrecorded, 1.0, shares)

    @cached_property
    def _never_grows(self) -> Bools:
        fixed = np.array([_is_upkeep(call) or call.category == "communication" for call in self._calls])
        found: Bools = fixed[self._index] | self._nodes.where(pl.col("row").is_null())
        return found

    @cached_property
    def grows(self) -> Bools:
        return self.share > 0

    @cached_property
    def largest_grows(self) -> Bools:
        def of(split: Split) -> bool:
            growing, fixed = (max((tensor.numel for tensor in own), default=0) for own in (split.growing, split.fixed))
            return growing >= fixed

        found: Bools = np.array(list(map(of, self._splits)))[self._index] & self.grows
        return found

    @cached_property
    def batch(self) -> int | None:
        """What the leading sizes of a forward pass's activations have in common, such as batch and batch × windows."""
        elements: dict[bool, Counter[int]] = defaultdict(Counter)
        for call, count in zip(self._calls, np.bincount(self._index).tolist(), strict=True):
            if call.is_forward and not _is_upkeep(call) and not (call.matmul and call.matmul.batch > 1):
                # A compiled kernel's arguments are in no telling order.
                for tensor in call.tensors if call.op.startswith("triton") else call.tensors[:1]:
                    if len(tensor.dims) > 1 and _shape(tensor) not in self._weights - self._activations:
                        elements[len(tensor.dims) > 2][tensor.dims[0]] += count * tensor.numel
        # Matrices are batch × tokens long, in a model that has tokens.
        sizes = (
            elements[True]
            if elements[True].total() > _COMMON_LEADING_SIZE * elements[False].total()
            else elements[False]
        )
        return math.gcd(*(size for size, own in sizes.items() if own >= _COMMON_LEADING_SIZE * sizes.total())) or None

    @cached_property
    def samples(self) -> int | None:
        """In a step: the batch, times the micro-batches that the optimizer waits for."""
        return self.batch and self.batch * self._passes.micro_batches

    def marked(self, memory: Lifetimes) -> Lifetimes:
        memory = replace(memory, grows=self._growing_blocks(memory))
        return replace(memory, growing_resident_bytes=self._growing_resident_bytes(memory))

    def _growing_blocks(self, memory: Lifetimes) -> Bools:
        """Those that growing work makes, but for the gradients of weights."""
        nodes = self._nodes
        growing = memory.made_by(self.grows)
        in_backward = memory.made_by(nodes.in_backward & ~self._passes.recomputed)
        # A gradient that outlives its backward pass is a weight's.
        ends = np.zeros(len(self.grows), np.bool_)
        ends[[own.backward[-1] for own in self._passes.training]] = True
        lasts = np.isinf(memory.born) | ~memory.freed_in(nodes.in_backward & ~ends)
        weights, slack = self._weight_bytes, _slack(memory.nbytes)
        like_a_weight = np.searchsorted(weights, memory.nbytes, "right") > np.searchsorted(
            weights, memory.nbytes - slack
        )
        growing &= ~(in_backward & like_a_weight & lasts)
        for block in np.flatnonzero(growing & like_a_weight).tolist():
            split, nbytes = self.split(memory.maker[block]), memory.nbytes[block]
            if split.axis:
                growing[block] = split.axis != "k"
            elif in_backward[block]:
                growing[block] = _holds(nbytes, split.growing) or not _holds(nbytes, split.fixed)
        return growing

    def _growing_resident_bytes(self, memory: Lifetimes) -> float:
        """Of tensors that the step works on and no block of its own could hold: a cache, or inputs made once."""
        nodes, uses = self._nodes, defaultdict[int, Counter[str]](Counter)
        largest_block = memory.nbytes[memory.grows].max(initial=0)
        counts = np.bincount(self._index[nodes.begins_op], minlength=len(self._calls))
        for call, split, count in zip(self._calls, self._splits, counts.tolist(), strict=True):
            for tensor in split.growing if call.is_forward else ():
                if tensor.nbytes > largest_block:
                    uses[tensor.nbytes][call.op] += count
        # Each op that reads or writes the tensors of one size does so once for each of them.
        used_bytes = sum(nbytes * max(ops.values()) for nbytes, ops in uses.items()) / nodes.graph.steps
        least_weight_bytes = sum(2 * math.prod(shape) for shape in self._weights)
        return min(used_bytes, max(memory.resident_bytes - least_weight_bytes, 0))

    @cached_property
    def _weight_bytes(self) -> Ints:
        vectors = {_shape(tensor) for split in self._splits for tensor in split.fixed}
        return np.unique([math.prod(shape) * itemsize for shape in self._weights | vectors for itemsize in (2, 4)])

    @cached_property
    def _weights(self) -> set[Shape]:
        spans = self._nodes.timeline.links.spans.calls
        stated = spans.filter(pl.col("name").is_in(list(_WEIGHT_POSITIONS))).select("name", "inputs").unique()
        found = {
            _shape(tensor) for op, inputs in stated.rows() for tensor in _typed(inputs)[_WEIGHT_POSITIONS[op] :][:1]
        }
        for call in self._calls:
            if call.phase == "optimizer":
                found |= set(map(_shape, call.tensors))
        return found | {_shape(tensor) for call in self._calls for tensor in self._weights_of(call, found)}

    def _weights_of(self, call: _Call, known: set[Shape]) -> Iterator[Tensor]:
        """Those that stand where a forward product has its weights."""
        if not call.is_forward or not call.is_product:
            return
        if call.category == "convolution":
            yield from call.tensors[1:2]
        elif call.matmul and call.matmul.batch == 1:
            left, right, _ = _matrices(call.matmul)
            yield left if _shape(left) in known and _shape(right) not in known else right
        else:  # Attention's products have none. Experts' weights are what no op of the step makes.
            yield from (own for own in call.tensors[1:] if len(own.dims) > 1 and own.numel not in self._made_sizes)

    @cached_property
    def _made_sizes(self) -> set[int]:
        results = {_matrices(call.matmul)[2].numel for call in self._calls if call.matmul}
        return results | {tensor.numel for call in self._calls if not call.is_product for tensor in call.tensors}

    @cached_property
    def _activations(self) -> set[Shape]:
        """What forward products take beside their weights, and what they give."""
        found = set()
        for call in self._calls:
            if call.is_forward and call.matmul:
                weights = list(self._weights_of(call, self._weights))
                left, right, result = _matrices(call.matmul)
                found |= {_shape(result), _shape(right if weights == [left] else left)}
            elif call.is_forward and call.is_product:
                found |= set(map(_shape, call.tensors[:1]))
        return found

    @cached_property
    def _activation_sizes(self) -> set[int]:
        """Their elements, and their rows."""
        rows = {call.matmul.m for call in self._calls if call.is_forward and call.matmul and call.matmul.batch == 1}
        return rows | set(map(math.prod, self._activations)) | {self.batch or 0}

    @cached_property
    def _splits(self) -> list[Split]:
        return [self._of_matmul(call, call.matmul) if call.matmul else self._of_other(call) for call in self._calls]

    def _of_matmul(self, call: _Call, shape: MatmulShape) -> Split:
        left, right, result = _matrices(shape)
        if _is_upkeep(call):
            return Split((), (left, right, result))
        options = [Split((left, result), (right,), "m"), Split((right, result), (left,), "n")]
        if not call.is_forward:
            # The transpose of a gradient is first in the product that gives a weight's gradient.
            transposed = any(len(own.strides) == 2 and own.strides[0] == 1 for own in call.tensors[:1])
            options.insert(0 if transposed else 1, Split((left, right), (result,), "k"))
        for weights in (self._weights - self._activations, self._weights):
            if found := next((split for split in options if _shape(split.fixed[0]) in weights), None):
                return found
        return Split((left, right, result), (), "batch" if shape.batch > 1 else "m")

    def _of_other(self, call: _Call) -> Split:
        if _is_upkeep(call) or self._casts_a_weight(call):
            return Split((), call.tensors)
        growing = tuple(tensor for tensor in call.tensors if self._may_grow(tensor))
        return Split(growing, tuple(tensor for tensor in call.tensors if tensor not in growing))

    def _casts_a_weight(self, call: _Call) -> bool:
        """Autocast narrows a weight on its way in, and widens its gradient. It does the reverse to a loss's input."""
        if len(call.tensors) != 2 or "copy" not in call.op:
            return False
        source, target = reversed(call.tensors) if call.op == "aten::copy_" else call.tensors
        narrows = source.itemsize > target.itemsize
        of_weight = _shape(source) == _shape(target) and _shape(source) in self._weights
        return of_weight and source.itemsize != target.itemsize and narrows == call.is_forward

    def _may_grow(self, tensor: Tensor) -> bool:
        shape = _shape(tensor)
        if len(tensor.dims) == 1:
            return tensor.numel in self._activation_sizes and shape not in self._weights
        if shape in self._weights:
            return shape in self._activations
        # A mask or a table of positions is the same for every sample.
        is_shared = tensor.dims[:1] in ((), (1,)) and (self.batch or 1) > 1
        return not is_shared or tensor.numel in self._activation_sizes


def _is_upkeep(call: _Call) -> bool:
    return call.phase == "optimizer" or call.category == "optimizer" or "_foreach_" in call.op


def _typed(inputs: str | None) -> tuple[Tensor, ...]:
    """Only the ratios of their bytes matter, so where dtypes were not recorded any will do."""
    tensors = matmul_shapes.tensors_of(inputs)
    return tuple(tensor if tensor.dtype in ITEMSIZE else tensor._replace(dtype="bfloat16") for tensor in tensors)


def _shape(tensor: Tensor) -> Shape:
    return tuple(sorted(size for size in tensor.dims if size != 1))


def _matrices(shape: MatmulShape) -> tuple[Tensor, Tensor, Tensor]:
    """Both operands, and the result."""
    m, n, k, batch, dtype = shape.m, shape.n, shape.k, shape.batch, shape.dtype or "bfloat16"
    return Tensor((batch, m, k), dtype), Tensor((batch, k, n), dtype), Tensor((batch, m, n), dtype)


def _slack(nbytes: Reals | float) -> Reals:
    return np.where(np.greater(nbytes, _BLOCK_SLACK_BYTES), _BLOCK_SLACK_BYTES, _SMALL_BLOCK_SLACK_BYTES)


def _holds(block_bytes: float, tensors: tuple[Tensor, ...]) -> bool:
    return any(0 <= block_bytes - tensor.dense_bytes <= _slack(block_bytes) for tensor in tensors)
