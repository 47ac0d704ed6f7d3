"""Keep images in the channels-last layout, which the tensor cores' convolutions need anyway."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from tracekit.analysis.intervals import Bools
from tracekit.analysis.replay.changes.change import Change, Together, group_sums, in_16_bits, shared_out
from tracekit.analysis.replay.step_graph import Reals, StepGraph
from tracekit.analysis.traffic.matmul_shapes import tensors_of

# With no shapes, what becomes of a kernel's time. benchmarks/trials/kernel_ratios.py prints these.
_BATCH_NORM, _DEPTHWISE, _MAX_POOL = 0.4, 0.2, 0.85
# GroupNorm has no kernels for this layout: its input is transposed, and so is its output, by a slow strided copy.
_COPIES_AROUND_GROUP_NORM, _STRIDED_SLOWDOWN = 2, 2.5
_LEAST_SHARE = 0.01  # Of GPU time. A model that has the layout still transposes a little, such as its first input.


class ChannelsFirst(Struct, frozen=True):
    transposes: float
    transposes_ns: float
    slower_ns: float  # In norms, pools and depthwise convolutions, which have quicker kernels for the other layout.
    only_images: bool  # The shapes show that no op takes a volume.


class ChannelsLast(Change):
    name, kind, error, least_share, retimes_kernels = "channels_last", "layout", 0.15, 0.02, True

    @cached_property
    def _transposes(self) -> Bools:
        return self.nodes.in_model & self.nodes.kernel_is("transposes_layout") & self._on_images

    @cached_property
    def _on_images(self) -> Bools:
        """A one-dimensional convolution runs as an image of height 1, and has no such layout."""

        def is_sequence(inputs: str) -> bool:
            first = next(iter(tensors_of(inputs)), None)
            return first is not None and (len(first.dims) < 4 or first.dims[2] == 1 < first.dims[3])

        return ~self.nodes.each("inputs", is_sequence)

    @cached_property
    def _layers(self) -> dict[str, Bools]:
        nodes = self.nodes
        in_nchw = nodes.in_model & self._on_images & ~nodes.kernel_is("channels_last")
        return {
            "batch_norm": in_nchw & nodes.kernel_is("batch_norm"),
            "max_pool": in_nchw & nodes.kernel_is("max_pool"),
            "depthwise": in_nchw & nodes.kernel_is("depthwise"),
        }

    def recognise(self) -> Bools:
        nodes, gpu_ns = self.nodes, self.nodes.graph.gpu_ns
        targets: Bools = np.logical_or.reduce([self._transposes, *self._layers.values()])
        convolves = (nodes.in_category("convolution") & self._on_images).any()
        return targets & bool(convolves and gpu_ns[targets].sum() > _LEAST_SHARE * gpu_ns.sum())

    def apply(self, graph: StepGraph, together: Together) -> StepGraph:
        nodes, now_ns = self.nodes, self.nodes.graph.gpu_ns
        transposed = graph.without_ops(self._transposes)
        # The op's own work for the host comes before its first launch, and stays.
        graph = transposed.with_host_ns(
            self._transposes, np.maximum(graph.host_ns - self._launch_ns, 0)[self._transposes]
        )
        itemsize = np.full(len(graph), 2.0) if in_16_bits(together) else self.tensors.itemsize
        for kind, ratio in (("batch_norm", _BATCH_NORM), ("max_pool", _MAX_POOL), ("depthwise", _DEPTHWISE)):
            own = self._layers[kind]
            modelled_ns = self._layer_ns(kind, own, itemsize[own])
            new_ns = np.where(np.isnan(modelled_ns), ratio * now_ns[own], modelled_ns)
            graph = graph.with_gpu_ns(own, np.minimum(new_ns, graph.gpu_ns[own]))
        if "compile" in together:
            return graph
        norms = np.isin(nodes.op_call, nodes.op_call[nodes.kernel_is("group_norm")]) & nodes.begins_op
        copy_ns = _STRIDED_SLOWDOWN * self.gpu.times.streaming_ns(2 * 4 * self.tensors.elements[norms])
        copies_ns = _COPIES_AROUND_GROUP_NORM * np.where(np.isnan(copy_ns), now_ns[norms], copy_ns)
        return graph.with_gpu_ns(norms, graph.gpu_ns[norms] + copies_ns)

    def evidence(self) -> ChannelsFirst:
        slower = self.per_step(self.targets & ~self._transposes)
        volumes = self.nodes.each("inputs", lambda inputs: any(len(t.dims) == 5 for t in tensors_of(inputs)))
        return ChannelsFirst(
            *self.per_step(self._transposes), slower.time_ns, self.tensors.has_shapes and not volumes.any()
        )

    @cached_property
    def _launch_ns(self) -> float:
        """Of a launch that follows another at once, inside a library."""
        return float(np.quantile(self.nodes.graph.host_ns[self.nodes.is_kernel], 0.1))

    def _layer_ns(self, kind: str, own: Bools, itemsize: Reals) -> Reals:
        """NaN where the op's shapes are unknown."""
        nodes, times = self.nodes, self.gpu.times
        calls, backward = nodes.op_call[own], nodes.in_backward[own]
        nbytes = self.tensors.elements[own] * itemsize if self.tensors.has_shapes else np.full(len(calls), np.nan)
        if kind == "depthwise":
            flops, nbytes = group_sums(nodes.numbers("flops")[own], calls), np.where(backward, 4, 2) * nbytes
            wide_ns, half_ns = (times.time_ns(kind, arithmetic, flops, nbytes) for arithmetic in ("tf32", "bf16"))
        elif kind == "batch_norm" and not nodes.in_backward.any():  # In inference it gathers no statistics.
            wide_ns = half_ns = times.streaming_ns(2 * nbytes)
        else:
            wide_ns, half_ns = (
                np.where(backward, *(times.time_ns(name, arithmetic, 0, nbytes) for name in (f"{kind}_backward", kind)))
                for arithmetic in ("fp32", "bf16")
            )
        return shared_out(np.where(itemsize < 4, half_ns, wide_ns), calls, nodes.graph.gpu_ns[own])
