"""Run the large linear layers in fp8, by torchao.

Each operand is scaled by its largest value, so a pass finds that and another casts. In training, every tensor is used
by two products, once transposed, and both layouts are written. For inference the weights are kept in fp8.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from tracekit.analysis.intervals import Bools
from tracekit.analysis.replay.changes.change import Change, Together, in_16_bits
from tracekit.analysis.replay.lifetimes import Lifetimes
from tracekit.analysis.replay.step_graph import Reals, StepGraph
from tracekit.analysis.traffic.matmul_shapes import MatmulShape
from tracekit.model import units

_MULTIPLE = 16  # Of both sizes of a weight.
_SMALLEST = 256  # A LoRA adapter or a router is left as it is.
_GAP_NS = 1_200
_UNMEASURED_ERROR = 0.25


class _Casts(NamedTuple):
    """What scaling and casting one operand for one product takes."""

    bytes_per_element: float
    launches: float


# Compiled, whatever makes the operand runs twice: to find the largest value, and to cast.
# benchmarks/scaling/fit.py prints the bytes.
_COMPILED = _Casts(bytes_per_element=3.5, launches=1.5)
# Op by op, as counted in torchao's source: abs, max, to fp32, mul, clamp, to fp8, a copy into the other layout, and
# small ops on the scale.
_EAGER = _Casts(bytes_per_element=40, launches=13)
_BIAS_BYTES = 6  # For each element of the result. In training the matmul no longer adds it.


class LargeMatmuls(Struct, frozen=True):
    kernels: float
    time_ns: float
    trains: bool
    is_compiled: bool


class Fp8(Change):
    name, kind, error, least_share, retimes_kernels = "fp8", "fp8", 0.2, 0.08, True
    needs_tensor_cores = True
    may_need = ("bf16",)

    @cached_property
    def _weights(self) -> dict[int, tuple[int, int]]:
        """By node, the sizes of the weight in each product of a linear layer. The model's head is left out."""
        found = {}
        for node, shape in self.tensors.matmul_shapes.items():
            sizes = {"m": (shape.k, shape.n), "n": (shape.m, shape.k), "k": (shape.m, shape.n)}
            weight = sizes.get(self.tensors.growth.split(node).axis or "")
            if weight and shape.batch == 1 and self.nodes.in_model[node] and shape.dtype != "float8":
                found[node] = (min(weight), max(weight))
        forward = [weight for node, weight in found.items() if not self.nodes.in_backward[node]]
        passes = len(self.tensors.passes.training) or self.nodes.graph.steps
        heads = [last for last in forward[-1:] if forward.count(last) <= passes]
        return {
            node: (small, large)
            for node, (small, large) in found.items()
            if small >= _SMALLEST and not small % _MULTIPLE and not large % _MULTIPLE and (small, large) not in heads
        }

    def recognise(self) -> Bools:
        targets = np.zeros(len(self.nodes.graph), np.bool_)
        if not self.gpu.lacks("fp8") and self.tensors.has_shapes and self._is_pytorch:
            targets[list(self._weights)] = True
        return targets & (self.tensors.itemsize <= 4)

    def obstacle(self, together: Together) -> str | None:
        if not self._is_pytorch:
            return "fp8 is priced as torchao does it, and this program is not PyTorch's"
        if self.gpu.lacks("fp8"):
            return f"the {self.gpu.name} has no tensor cores for fp8"
        if found := self.step.lacking_shapes() or super().obstacle(together):
            return found
        in_fp32 = self.targets & (self.tensors.itemsize == 4)
        if in_fp32.sum() > self.targets.sum() / 2 and not in_16_bits(together):
            return f"{units.counted(self.per_step(in_fp32).number, 'matmul')} a step are in fp32; add bf16"
        return None

    def apply(self, graph: StepGraph, together: Together) -> StepGraph:
        nodes, times = np.flatnonzero(self.targets), self.gpu.times
        shapes = [self.tensors.matmul_shapes[node] for node in nodes.tolist()]
        m, n, k = np.array([(shape.m, shape.n, shape.k) for shape in shapes], np.float64).T
        flops, operands = 2 * m * n * k, m * k + k * n
        before_ns = times.time_ns("matmul", "bf16", flops, 2 * (operands + m * n))
        after_ns = times.time_ns("matmul", "fp8", flops, operands + 2 * m * n)

        casts = _COMPILED if self._is_compiled or "compile" in together else _EAGER
        cast = operands if self._trains else operands - self._weight_elements
        launches = casts.launches * (2 if self._trains else 1)
        casts_ns = launches * (times.streaming_ns(casts.bytes_per_element * cast / launches) + _GAP_NS)
        if self._trains:
            casts_ns += np.where(self.nodes.where(op="aten::addmm")[nodes], times.streaming_ns(_BIAS_BYTES * m * n), 0)
        gpu_ns = graph.gpu_ns[nodes] * np.minimum(after_ns / before_ns, 1) + casts_ns
        host_ns = graph.host_ns[nodes] + launches * self.host.launch_ns * ~self.nodes.in_graph[nodes]
        return graph.with_gpu_ns(nodes, gpu_ns).with_host_ns(nodes, host_ns)

    def apply_to_memory(self, memory: Lifetimes, together: Together) -> Lifetimes:
        """A weight's 16-bit cast is no longer saved. Nor is an input that compiled code can work out again."""
        nodes = np.flatnonzero(self.targets)
        if not self._trains:
            halved_bytes = self._weight_elements.sum() / self.nodes.graph.steps
            return replace(memory, resident_bytes=max(memory.resident_bytes - halved_bytes, memory.resident_bytes / 2))
        saved, operands = memory.freed_in(self.nodes.in_backward), np.zeros(len(memory.nbytes), np.bool_)
        for node in nodes[~self.nodes.in_backward[nodes]].tolist():
            operands[_operands(memory, saved, node, self.tensors.matmul_shapes[node])] = True
        is_redone = (self._is_compiled or "compile" in together) & ~memory.made_by(self.tensors.passes.products)
        return memory.without(operands & (is_redone | ~memory.grows))

    def caveat(self, together: Together) -> str | None:
        if self._is_compiled or "compile" in together:
            return None
        return "op by op, each of fp8's casts takes a dozen kernels; add compile"

    @property
    def expected_error(self) -> float:
        """Only compiled training was measured."""
        return super().expected_error + (0 if self._trains and self._is_compiled else _UNMEASURED_ERROR)

    def evidence(self) -> LargeMatmuls:
        return LargeMatmuls(*self.per_step(self.targets), self._trains, self._is_compiled)

    @cached_property
    def _weight_elements(self) -> Reals:
        return np.array([math.prod(self._weights[node]) for node in np.flatnonzero(self.targets).tolist()], np.float64)

    @property
    def _is_pytorch(self) -> bool:
        return self.nodes.timeline.links.is_pytorch

    @cached_property
    def _trains(self) -> bool:
        return bool(self.nodes.in_backward.any())

    @cached_property
    def _is_compiled(self) -> bool:
        """Whether most of these matmuls follow a compiled kernel. An engine has a fused cast of its own."""
        nodes = self.nodes
        compiled = nodes.kernel_is("compiled")
        streaming = np.flatnonzero(compiled | nodes.kernel_is("fusable"))
        follows = np.append(False, compiled[streaming])[np.searchsorted(streaming, np.flatnonzero(self.targets))]
        return bool(2 * follows.sum() > len(follows)) or nodes.timeline.platform.framework.is_engine


def _operands(memory: Lifetimes, saved: Bools, node: int, shape: MatmulShape) -> list[int]:
    """The latest saved blocks before that product which have the sizes of its operands in 16 bits."""
    earlier = saved & (memory.maker < node) & (memory.born < node)
    found = []
    for elements in (shape.m * shape.k, shape.k * shape.n):
        fitting = np.flatnonzero(earlier & np.isclose(memory.nbytes, 2 * elements, rtol=0.05))
        if len(fitting):
            found.append(int(fitting[memory.born[fitting].argmax()]))
            earlier[found[-1]] = False
    return found
