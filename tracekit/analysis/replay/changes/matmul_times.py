"""What matmuls would take in another precision, or with aligned sizes."""

import re
from functools import cache, cached_property

import numpy as np

from tracekit.analysis.columns import is_true
from tracekit.analysis.intervals import Bools
from tracekit.analysis.replay.changes.change import Together, group_sums, shared_out
from tracekit.analysis.replay.replayed_step import Step
from tracekit.analysis.replay.step_graph import Reals

# With no shapes, a matmul is taken to move bytes for this share of its time at the fp32 roofline, as those of the
# development programs do on the whole. benchmarks/trials/kernel_ratios.py prints it for each program.
_MEMORY_SHARE = 0.2
_ALIGNED_ELEMENTS = {"tf32": 4, "bf16": 8}
_NARROW_LOADS = re.compile(r"_align([124])\b")


class Matmuls:
    def __init__(self, step: Step) -> None:
        nodes = self._nodes = step.nodes
        self._tensors, self._gpu = step.tensors, step.gpu
        self.kernels = nodes.kernel_is("multiplies") & nodes.in_category("matmul")
        self.in_fp32 = self.kernels & nodes.where(math_dtype="float32")
        self.in_half = self.kernels & nodes.each("math_dtype", ("float16", "bfloat16").__contains__)
        self.without_tensor_cores = self.in_fp32 & is_true(~nodes.frame["tensor_cores"])
        self.misaligned = cache(self._misaligned)

    def _misaligned(self, arithmetic: str) -> Bools:
        """Those whose sizes would keep them from the fast kernels in that arithmetic."""
        elements = _ALIGNED_ELEMENTS[arithmetic]

        def loads_less(name: str) -> bool:
            found = _NARROW_LOADS.search(name)
            return found is not None and int(found[1]) < elements

        # The ordinary units' kernels are all named align1, and fp32 ones never load more than four elements.
        tells = ~self.without_tensor_cores & (self.in_half | (arithmetic == "tf32"))
        misaligned = self.kernels & tells & self._nodes.each("name", loads_less)
        for node, shape in self._tensors.matmul_shapes.items():
            if not tells[node]:
                misaligned[node] = self.kernels[node] and bool(shape.misaligned(elements))
            elif not shape.odd_sizes(elements):  # Its addresses are unaligned, which no padding cures.
                misaligned[node] = False
        return misaligned

    def time_ns(self, which: Bools, arithmetic: str, together: Together) -> Reals:
        """For each of those. An op's kernels share its time."""
        nodes, times = self._nodes, self._gpu.times
        calls = nodes.op_call[which]
        flops, nbytes = (group_sums(work[which], calls) for work in self._work)
        if arithmetic == "bf16":
            nbytes = nbytes * 2 / self._tensors.itemsize[which]
        total_ns = times.time_ns("matmul", arithmetic, flops, nbytes)
        if not together & {"align", "compile"}:
            slow_ns = times.time_ns("misaligned_matmul", arithmetic, flops, nbytes)
            if arithmetic == "bf16":  # With even sizes, loads take two elements, and the time is halfway.
                slow_ns = np.where(self._even[which], np.sqrt(slow_ns * total_ns), slow_ns)
            total_ns = np.where(self.misaligned(arithmetic)[which], slow_ns, total_ns)
        now_ns = nodes.graph.gpu_ns[which]
        return np.minimum(shared_out(total_ns, calls, now_ns), now_ns)

    @cached_property
    def _even(self) -> Bools:
        even = np.zeros(len(self.kernels), np.bool_)
        even[[node for node, shape in self._tensors.matmul_shapes.items() if not shape.odd_sizes(2)]] = True
        return even

    @cached_property
    def _work(self) -> tuple[Reals, Reals]:
        """FLOPs and bytes: from shapes, or else those for which such a kernel takes that long."""
        nodes, times = self._nodes, self._gpu.times
        flops, nbytes = nodes.numbers("flops").copy(), nodes.numbers("hbm_bytes").copy()
        unknown = np.isnan(flops) | np.isnan(nbytes)
        on_tensor_cores = self.in_fp32 & ~self.without_tensor_cores
        for arithmetic, own in (("fp32", self.without_tensor_cores), ("tf32", on_tensor_cores), ("bf16", self.in_half)):
            own = own & unknown
            if own.any():
                roof_ns = times.roof_ns("matmul", arithmetic, nodes.graph.gpu_ns[own])
                if arithmetic != "fp32":
                    slow_ns = times.roof_ns("misaligned_matmul", arithmetic, nodes.graph.gpu_ns[own])
                    roof_ns = np.where(self.misaligned(arithmetic)[own], slow_ns, roof_ns)
                flops[own] = roof_ns * 1e-9 * (times.flops_s(arithmetic) or times.flops_s("fp32") or 0)
                memory_ns = roof_ns * _MEMORY_SHARE if arithmetic == "fp32" else roof_ns
                nbytes[own] = memory_ns * 1e-9 * times.device["peak_bytes_s"]
        return flops, nbytes
