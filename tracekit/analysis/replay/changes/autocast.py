"""Run the forward pass under autocast to bf16, or to fp16 on a GPU that has no bf16.

Matmuls and convolutions then give 16-bit results, and so do the elementwise ops that follow them. Some ops compute in
fp32, and tensors are cast on their way in and out. A trace does not say which tensor is which, so those of one size are
taken to share one fate.
"""

from collections import defaultdict
from functools import cached_property

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from tracekit.analysis.frames import ints
from tracekit.analysis.intervals import Bools, run_starts
from tracekit.analysis.replay.changes.change import Change, Together
from tracekit.analysis.replay.changes.matmul_times import Matmuls
from tracekit.analysis.replay.lifetimes import Lifetimes
from tracekit.analysis.replay.step_graph import Reals, StepGraph
from tracekit.model.frameworks import Framework

_CAST_BYTES = 6  # For each element.
# In casts to bf16. One to fp32 is 1.6 times as slow.
_CASTS_AROUND_SOFTMAX, _CASTS_AFTER_NORM, _CASTS_AFTER_LOSS = 2.6, 1.5, 1.3
_CASTS_FOR_EACH_PRODUCT = 1.6  # Launches.
_LAUNCHES_FOR_NEW_SHAPE = 14.2  # benchmarks/trials/new_shape_cost.py prints it; this is from an H100.
# What becomes of a kernel's time. benchmarks/trials/kernel_ratios.py prints these from the development programs.
_NARROWER = 0.55
_AROUND_SOFTMAX = 0.75  # Those before it are narrower, and those after it are not.
_TRANSPOSES = 0.75
_CONVOLUTIONS = 0.5
_BATCH_NORM_NCHW = 1.4  # cuDNN has none for bf16, and PyTorch's own is slower.
_IN_FP32 = r"aten::(pow|rsqrt|exp|log|reciprocal|cumsum|embedding|index_select)$"
_WHY = {
    "bf16": "this GPU has bf16, which is as quick and needs no loss scaling",
    "fp16": "this GPU's tensor cores have no bf16",
}


class InFp32(Struct, frozen=True):
    kernels: float
    time_ns: float
    trains: bool


class Bf16(Change):
    name, kind, error, least_share, retimes_kernels = "bf16", "no_tensor_cores", 0.15, 0.03, True
    needs_tensor_cores = True

    @cached_property
    def _matmuls(self) -> Matmuls:
        return Matmuls(self.step)

    @cached_property
    def _products(self) -> Bools:
        nodes = self.nodes
        return nodes.in_model & (nodes.kernel_is("multiplies") | nodes.in_category("attention"))

    def recognise(self) -> Bools:
        nodes, gpu_ns = self.nodes, self.nodes.graph.gpu_ns
        in_fp32 = self._products & nodes.where(math_dtype="float32")
        in_half = self._products & (self.tensors.itemsize < 4)
        # What a model in mixed precision still does in fp32, it does on purpose.
        is_mixed = in_half.sum() > in_fp32.sum() or gpu_ns[in_half].sum() > gpu_ns[in_fp32].sum()
        return in_fp32 & (not is_mixed and not self.gpu.lacks("bf16"))

    def apply(self, graph: StepGraph, together: Together) -> StepGraph:
        nodes, matmuls = self.nodes, self.targets & self._matmuls.kernels
        gpu_ns = graph.gpu_ns * self._ratios
        gpu_ns[matmuls] = self._matmuls.time_ns(matmuls, "bf16", together)
        attention = self.targets & nodes.in_category("attention")
        gpu_ns[attention] = self._attention_ns(attention)
        host_ns = graph.host_ns.copy()
        if "compile" not in together and not self._in_jax:  # A compiler fuses the casts into their neighbours.
            gpu_ns += self._casts_ns
            host_ns[self._casting & ~nodes.in_graph] += _CASTS_FOR_EACH_PRODUCT * self._cast_host_ns
        host_ns[self._new_shapes] += _LAUNCHES_FOR_NEW_SHAPE * self._cast_host_ns
        return graph.with_gpu_ns(slice(None), gpu_ns).with_host_ns(slice(None), host_ns)

    def apply_to_memory(self, memory: Lifetimes, together: Together) -> Lifetimes:
        """Activations narrow as their kernels do. The casts of the weights come on top."""
        nodes = self.nodes
        kept_wide = (
            self._norms | self._softmaxes | (self._ratios == 1) & ~self._products & nodes.in_category("elementwise")
        )
        in_fp32 = nodes.in_model & (self.tensors.itemsize == 4)
        narrower = memory.scaled(memory.grows & memory.made_by(in_fp32 & ~kept_wide), 0.5)
        gradients = memory.made_by(nodes.in_backward) & ~memory.grows & ~memory.freed_in(nodes.in_backward)
        casts_bytes = memory.nbytes[gradients & np.isfinite(memory.born)].sum() / 2 / nodes.graph.steps
        return replace(narrower, resident_bytes=narrower.resident_bytes + casts_bytes)

    def evidence(self) -> InFp32:
        return InFp32(*self.per_step(self.targets), bool(self.nodes.in_backward.any()))

    def obstacle(self, together: Together) -> str | None:
        suited = "bf16" if self.gpu.times.device["bf16_tensor_flops_s"] else "fp16"
        if self.name != suited and self.targets.any() and self.gpu.is_known:
            return f"{_WHY[suited]}; ask for {suited}"
        if self._in_jax and not self.nodes.in_model.any() and self._matmuls.in_fp32.any():
            return self.step.lacking_shapes()
        return super().obstacle(together)

    @property
    def _in_jax(self) -> bool:
        return self.nodes.timeline.platform.framework is Framework.JAX

    @cached_property
    def _casting(self) -> Bools:
        """The products whose operands are cast. A recurrent layer's are all inside one op, which casts once."""
        nodes = self.nodes
        in_layer = np.flatnonzero(self.targets & nodes.each("op", lambda op: "_rnn" in op))
        casting = self.targets.copy()
        casting[np.delete(in_layer, run_starts(nodes.op_call[in_layer]))] = False
        return casting

    @cached_property
    def _cast_host_ns(self) -> float:
        """A cast runs no Python, so it costs what the median launch does, and not the mean one."""
        eager = self.nodes.is_launch & ~self.nodes.in_graph
        return float(np.median(self.nodes.graph.host_ns[eager])) if eager.any() else 0.0

    @cached_property
    def _new_shapes(self) -> Bools:
        """The first matmul of each shape that no other step has. cuBLAS takes long to choose a 16-bit kernel for it."""
        nodes, new = self.nodes, np.zeros(len(self.targets), np.bool_)
        step_of, with_shape = ints(nodes.frame, "nth_step"), defaultdict(list)
        for node, shape in self.tensors.matmul_shapes.items():
            with_shape[shape].append(node)
        if nodes.graph.steps > 1:
            new[[own[0] for own in with_shape.values() if step_of[own[0]] == step_of[own[-1]]]] = True
        return new & self.targets & ~nodes.in_graph

    @cached_property
    def _softmaxes(self) -> Bools:
        return self.nodes.in_model & self.nodes.in_category("softmax") & ~self._losses

    @cached_property
    def _losses(self) -> Bools:
        """Cross entropy takes its log-softmax in 16 bits, and casts the result."""
        return self.nodes.in_model & self.nodes.kernel_is("log_softmax")

    @cached_property
    def _norms(self) -> Bools:
        """One kernel of each op that computes in fp32."""
        nodes = self.nodes
        listed = nodes.where(pl.col("op").cast(pl.String).str.contains(_IN_FP32))
        own = nodes.in_model & (nodes.in_category("norm") & ~nodes.kernel_is("batch_norm") | listed)
        return own & nodes.begins_op

    @cached_property
    def _ratios(self) -> Reals:
        nodes = self.nodes
        streams = nodes.in_model & nodes.in_category("elementwise", "reduction", "layout", "copy") | self._losses
        ratios = np.where(streams, _NARROWER, 1.0)
        if self.tensors.has_shapes:
            ratios[streams & np.isin(self.tensors.elements, self.tensors.elements[self._norms])] = 1
            ratios[streams & np.isin(self.tensors.elements, self.tensors.elements[self._softmaxes])] = _AROUND_SOFTMAX
        elif self._norms.any() or self._softmaxes.sum() > 2 * nodes.graph.steps:
            ratios[:] = 1  # What the narrower tensors win, the casts lose.
        ratios[nodes.kernel_is("transposes_layout")] = _TRANSPOSES
        ratios[self.targets & nodes.in_category("convolution") & ~nodes.kernel_is("depthwise")] = _CONVOLUTIONS
        ratios[nodes.kernel_is("batch_norm") & ~nodes.kernel_is("channels_last")] = _BATCH_NORM_NCHW
        return ratios

    @cached_property
    def _casts_ns(self) -> Reals:
        nodes = self.nodes
        one_ns = np.where(
            self.tensors.has_shapes, self.gpu.times.streaming_ns(_CAST_BYTES * np.nan_to_num(self.tensors.elements)), 0
        )
        casts = [_CASTS_AROUND_SOFTMAX, _CASTS_AFTER_NORM, _CASTS_AFTER_LOSS]
        casts_ns: Reals = one_ns * np.select([self._softmaxes, self._norms, self._losses], casts, 0)
        # Weights are cast on the way in and their gradients on the way out; a small cast takes a launch's time.
        weights = np.zeros(len(casts_ns))
        for node, shape in self.tensors.matmul_shapes.items():
            weights[node] = min(shape.m * shape.k, shape.k * shape.n, shape.m * shape.n) if shape.batch == 1 else 0
        small_ns = _CASTS_FOR_EACH_PRODUCT * (self.gpu.times.streaming_ns(0) + np.median(nodes.graph.gap_ns))
        weights_ns = self.gpu.times.streaming_ns(_CAST_BYTES * weights) - self.gpu.times.streaming_ns(0)
        casts_ns[self._casting] = (small_ns + weights_ns)[self._casting]
        return casts_ns

    def _attention_ns(self, attention: Bools) -> Reals:
        nodes, times = self.nodes, self.gpu.times
        new_ns = nodes.graph.gpu_ns[attention].copy()
        for kind, own in (("attention", ~nodes.in_backward), ("attention_backward", nodes.in_backward)):
            now_ns = nodes.graph.gpu_ns[attention & own]
            flops = times.flops_in(kind, "fp32", now_ns)
            new_ns[own[attention]] = np.minimum(times.time_ns(kind, "bf16", flops, 0), now_ns)
        return new_ns


class Fp16(Bf16):
    name = "fp16"
