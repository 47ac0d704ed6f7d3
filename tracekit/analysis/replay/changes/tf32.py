"""Let fp32 matmuls and convolutions use the tensor cores."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from tracekit.analysis.columns import is_true
from tracekit.analysis.intervals import Bools
from tracekit.analysis.replay.changes.change import Change, Together, in_16_bits
from tracekit.analysis.replay.changes.matmul_times import Matmuls
from tracekit.analysis.replay.step_graph import StepGraph


class NoTensorCores(Struct, frozen=True):
    matmuls: float
    convolutions: float
    time_ns: float


class Tf32(Change):
    name, kind, error, least_share, retimes_kernels = "tf32", "no_tensor_cores", 0.1, 0.02, True
    needs_tensor_cores = True

    @cached_property
    def _matmuls(self) -> Matmuls:
        return Matmuls(self.step)

    @cached_property
    def _convolutions(self) -> Bools:
        """cuDNN has a switch of its own, which is on unless none of its kernels uses the tensor cores."""
        nodes = self.nodes
        own = nodes.kernel_is("multiplies") & nodes.in_category("convolution") & nodes.where(math_dtype="float32")
        own &= ~nodes.kernel_is("depthwise")
        tensor_cores = nodes.frame["tensor_cores"]
        return own & is_true(~tensor_cores) & ~(own & is_true(tensor_cores)).any()

    def recognise(self) -> Bools:
        nodes, matmuls = self.nodes, self._matmuls
        # Where some use TF32 the switch is on, and the library chose the ordinary units for the others.
        is_on = (matmuls.in_fp32 & is_true(nodes.frame["tensor_cores"])).any()
        plain = matmuls.without_tensor_cores & ~nodes.kernel_is("matrix_vector") & ~is_on
        return (plain | self._convolutions) & (not self.gpu.lacks("tf32"))

    def apply(self, graph: StepGraph, together: Together) -> StepGraph:
        if in_16_bits(together):
            return graph
        matmuls, convolutions = self.targets & ~self._convolutions, self.targets & self._convolutions
        times, now_ns = self.gpu.times, graph.gpu_ns[convolutions]
        flops = times.flops_in("matmul", "fp32", now_ns)
        nbytes = np.nan_to_num(self.nodes.numbers("hbm_bytes")[convolutions])
        # The tensor cores' kernels need the tensors transposed first and back afterwards.
        new_ns = times.time_ns("convolution", "tf32", flops, nbytes) + times.streaming_ns(2 * nbytes)
        graph = graph.with_gpu_ns(convolutions, np.minimum(new_ns, now_ns))
        return graph.with_gpu_ns(matmuls, self._matmuls.time_ns(matmuls, "tf32", together))

    def evidence(self) -> NoTensorCores:
        matmuls = self.per_step(self.targets & ~self._convolutions)
        convolutions = self.per_step(self.targets & self._convolutions)
        return NoTensorCores(matmuls.number, convolutions.number, matmuls.time_ns + convolutions.time_ns)
