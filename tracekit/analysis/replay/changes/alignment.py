"""Pad a matmul's size, so that its rows begin at multiples of 16 bytes."""

from collections import Counter
from functools import cached_property

import numpy as np
from msgspec import Struct

from tracekit.analysis.intervals import Bools
from tracekit.analysis.replay.changes.change import Change, Together, in_16_bits
from tracekit.analysis.replay.changes.matmul_times import Matmuls
from tracekit.analysis.replay.step_graph import StepGraph


class Misaligned(Struct, frozen=True):
    matmuls: float
    time_ns: float
    sizes: list[int]  # Those that cost most first. Empty without shapes.
    roof_share: float | None


class Align(Change):
    name, kind, error, retimes_kernels = "align", "below_roof", 0.12, True

    @cached_property
    def _matmuls(self) -> Matmuls:
        return Matmuls(self.step)

    @cached_property
    def _slow_now(self) -> dict[str, Bools]:
        """By arithmetic. The ordinary units do not mind, so there it helps only along with tf32 or bf16."""
        matmuls = self._matmuls
        in_tf32 = matmuls.in_fp32 & ~matmuls.without_tensor_cores
        return {"bf16": matmuls.in_half & matmuls.misaligned("bf16"), "tf32": in_tf32 & matmuls.misaligned("tf32")}

    def recognise(self) -> Bools:
        return (
            self._matmuls.misaligned("bf16") & self._matmuls.in_fp32 | self._slow_now["bf16"] | self._slow_now["tf32"]
        )

    def apply(self, graph: StepGraph, together: Together) -> StepGraph:
        for arithmetic, slow in self._slow_now.items():
            if slow.any() and (arithmetic == "bf16" or not in_16_bits(together)):
                graph = graph.with_gpu_ns(slow, self._matmuls.time_ns(slow, arithmetic, together))
        return graph

    def evidence(self) -> Misaligned:
        nodes, times = self.nodes, Counter[int]()
        for node, shape in self.tensors.matmul_shapes.items():
            if self.targets[node]:
                times.update(dict.fromkeys(shape.odd_sizes(), int(nodes.graph.gpu_ns[node]) + 1))
        # A size that costs little is not worth a change to the model.
        sizes = [size for size, ns in times.most_common(3) if 10 * ns >= max(times.values())]
        share = nodes.numbers("roof_ns")[self.targets].sum() / max(nodes.graph.gpu_ns[self.targets].sum(), 1)
        return Misaligned(*self.per_step(self.targets), sizes, None if np.isnan(share) else float(share))
