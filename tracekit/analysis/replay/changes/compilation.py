"""torch.compile the model.

Inductor fuses each chain of memory-bound kernels between two matmuls, convolutions or other opaque kernels. It makes a
kernel for each size of tensor in the chain, which reads its inputs and writes its outputs once. It also pads misaligned
matmuls and, for most models, picks the channels-last layout. The host's work falls with the number of launches.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from tracekit.analysis.frames import ints
from tracekit.analysis.intervals import Bools, Ints, run_starts, sorted_distinct
from tracekit.analysis.kernels import names
from tracekit.analysis.replay.changes.alignment import Align
from tracekit.analysis.replay.changes.change import Change, Together, in_16_bits
from tracekit.analysis.replay.changes.channels_last import ChannelsLast
from tracekit.analysis.replay.lifetimes import Lifetimes
from tracekit.analysis.replay.step_graph import NONE, Reals, StepGraph
from tracekit.analysis.traffic.matmul_shapes import tensors_of
from tracekit.analysis.traffic.model import Tensor

# Tensors of its size that a fused kernel reads and writes. In training it also keeps one for the backward pass.
_INFERENCE_PASSES, _FORWARD_PASSES, _BACKWARD_PASSES = 2, 3, 4
_STATISTICS_PASSES = 1.5  # More for a norm over the batch or a group, whose statistics take a kernel of their own.
_OF_CHAIN = 0.4  # With no sizes: the fused kernel's time, over the chain's.
_MINOR = 64  # A tensor this much smaller than the chain's largest, such as a row's mean, needs no kernel of its own.
_LAUNCH_COST = 1.1  # Of a compiled launch, in eager ones.
_FEW_CHANNELS = 64
_GUARDS_NS = 50_000
_COMPILED_ALREADY = 0.5  # Of the memory-bound time.


class Unfused(Struct, frozen=True):
    kernels: float
    time_ns: float
    names: list[str]  # Short, and those that take longest first.
    chains: float
    moved_bytes: float | None
    is_model: bool  # It has matmuls or convolutions too.
    graph_breaks: float  # Stalls in the middle of it.
    padded: bool
    channels_last: bool


class _Convolution(NamedTuple):
    """As `decide_layout_opt` in torch/_inductor/graph.py sorts them."""

    grouped: bool
    narrows: bool
    small: bool

    @classmethod
    def of(cls, op: str, tensors: tuple[Tensor, ...]) -> "_Convolution":
        images, (outer, inner, *kernel) = tensors[0].dims, (*tensors[1].dims, 1)
        grouped = "transpose" not in op and images[1:2] != (inner,) and inner > 1
        narrows = 2 * outer <= inner and kernel[:1] > [1]
        return cls(grouped, narrows, small=max(outer, inner) <= _FEW_CHANNELS)


class Compile(Change):
    name, kind, error, least_share, retimes_kernels = "compile", "fusion", 0.25, 0.03, True

    @cached_property
    def _fusable(self) -> Bools:
        nodes = self.nodes
        on_device = nodes.where(direction="DtoD", kind="copy") & (nodes.has("op") | (not self.tensors.has_shapes))
        return nodes.in_model & (nodes.kernel_is("fusable") | nodes.kernel_is("batch_norm") | on_device)

    @cached_property
    def _chain(self) -> Ints:
        """A number that fusable nodes share if nothing opaque, and no stall, lies between them."""
        nodes = self.nodes
        breaks = ~self._fusable & ~nodes.where(kind="memset") & ~nodes.graph.replaced
        breaks[
            run_starts(
                nodes.in_backward, np.where(breaks, -1, nodes.graph.stream).clip(0), ints(nodes.frame, "nth_step")
            )
        ] = True
        return np.cumsum(breaks)

    def recognise(self) -> Bools:
        nodes, gpu_ns = self.nodes, self.nodes.graph.gpu_ns
        compiled_ns = gpu_ns[nodes.kernel_is("compiled")].sum()
        if compiled_ns > _COMPILED_ALREADY * (compiled_ns + gpu_ns[self._fusable].sum()):
            return np.zeros(len(gpu_ns), np.bool_)
        chain = self._chain[self._fusable]
        ops = chain[run_starts(chain, nodes.op_call[self._fusable])]  # The chain of each call.
        in_chain = np.bincount(ops, minlength=self._chain[-1] + 1)[self._chain] > 1
        if nodes.frame["name"].filter(self._fusable & in_chain).n_unique() < 2:  # One kernel again and again is a loop.
            return np.zeros(len(gpu_ns), np.bool_)
        return self._fusable & (in_chain | nodes.in_category("norm"))

    def apply(self, graph: StepGraph, together: Together) -> StepGraph:
        nodes = self.nodes
        for implied in self._implied:
            if implied.name not in together:
                graph = implied.apply(graph, together)
        members = np.flatnonzero(self.targets & ~graph.replaced)
        if not len(members):
            return graph
        kernel = self._fused_kernels(members)
        order = np.argsort(kernel, kind="stable")
        members, starts = members[order], run_starts(kernel[order])
        firsts = members[starts]
        fused = graph.without_ops(members).with_gpu_ns(firsts, self._fused_ns(graph, members, starts, together))
        fused.gap_ns[firsts] = graph.gap_ns[firsts]

        eager = nodes.in_model & nodes.is_launch & ~nodes.in_graph
        launched = eager & (fused.gpu_ns > 0)
        host_ns = np.where(eager, self.host.pause_ns, fused.host_ns)
        host_ns[launched] += (
            _LAUNCH_COST * float(np.mean((nodes.graph.host_ns - self.host.pause_ns)[eager])) if eager.any() else 0
        )
        # A stall breaks the graph, and each part checks its guards.
        parts = run_starts(ints(nodes.frame, "nth_step")[eager], np.cumsum(graph.awaits != NONE)[eager])
        host_ns[np.flatnonzero(eager)[parts]] += _GUARDS_NS
        return replace(fused, host_ns=host_ns)

    def apply_to_memory(self, memory: Lifetimes, together: Together) -> Lifetimes:
        """Nothing is kept of what a fused kernel works out on its way. Of the rest, only the last is saved."""
        members = np.flatnonzero(self.targets)
        kernel = np.full(len(self.targets), -1)
        kernel[members] = self._fused_kernels(members)
        blocks = np.flatnonzero(memory.made_by(self.targets) & memory.grows & np.isfinite(memory.born))
        large = blocks[np.lexsort([memory.born[blocks], kernel[memory.maker[blocks]]])]
        own, sizes = kernel[memory.maker[large]], memory.nbytes[large]
        starts = run_starts(own)
        if not len(starts):
            return memory
        largest = np.repeat(np.maximum.reduceat(sizes, starts), np.diff(starts, append=len(sizes)))
        large = large[sizes * _MINOR > largest]
        inner = np.zeros(len(memory.nbytes), np.bool_)
        inner[large[:-1][np.diff(kernel[memory.maker[large]]) == 0]] = True
        return memory.without(inner)

    def evidence(self) -> Unfused:
        nodes, steps = self.nodes, self.nodes.graph.steps
        own = nodes.frame.select("name", "hbm_bytes", ns=nodes.graph.gpu_ns).filter(self.targets)
        by_time = own.group_by("name").agg(pl.sum("ns")).sort("ns", pl.col("name").cast(pl.String), descending=True)
        model = np.flatnonzero(nodes.in_model & nodes.is_kernel)
        implied = {
            change.name
            for change in self._implied
            if change.apply(nodes.graph, frozenset(["compile"])).gpu_ns.sum() < 0.98 * nodes.graph.gpu_ns.sum()
        }
        return Unfused(
            *self.per_step(self.targets),
            names=list(dict.fromkeys(names.short_name(name).partition("<")[0] for name in by_time["name"])),
            chains=len(sorted_distinct(self._chain[self.targets])) / steps,
            moved_bytes=None if own["hbm_bytes"].null_count() else int(own["hbm_bytes"].sum()) / steps,
            is_model=bool(nodes.kernel_is("multiplies").any()),
            graph_breaks=np.count_nonzero(nodes.is_stall & nodes.inside_step) / steps if len(model) else 0,
            padded="align" in implied,
            channels_last="channels_last" in implied,
        )

    @cached_property
    def _implied(self) -> list[Change]:
        changes = [Align(self.step), ChannelsLast(self.step)] if self._changes_layout() else [Align(self.step)]
        return [change for change in changes if change.targets.any()]

    def _changes_layout(self) -> bool:
        """In training, Inductor keeps the layout if any convolution is grouped or narrows, or if all are small."""
        nodes = self.nodes
        forward = nodes.kernel_is("multiplies") & nodes.in_category("convolution") & ~nodes.in_backward
        calls = set(nodes.frame["op", "inputs"][np.flatnonzero(forward)].rows())
        layers = [_Convolution.of(op, tensors) for op, inputs in calls if len(tensors := tensors_of(inputs)) > 1]
        if not layers or not nodes.in_backward.any():
            return True
        return not any(each.grouped or each.narrows for each in layers) and not all(each.small for each in layers)

    def _fused_kernels(self, members: Ints) -> Ints:
        """A number for the kernel that each becomes part of."""
        chain, elements = self._chain[members], self.tensors.elements[members]
        if not self.tensors.has_shapes:
            return chain
        starts = run_starts(chain)
        largest = np.repeat(np.fmax.reduceat(elements, starts), np.diff(starts, append=len(members)))
        # A cast of a weight is small too, but has a matmul of its own to feed.
        minor = np.isnan(elements) | ((elements * _MINOR <= largest) & ~self._casts[members])
        sizes, nth_size = np.unique(np.nan_to_num(np.where(minor, largest, elements)), return_inverse=True)
        return np.unique(chain * len(sizes) + nth_size, return_inverse=True)[1]

    @cached_property
    def _casts(self) -> Bools:
        return self.nodes.where(op="aten::copy_")

    def _fused_ns(self, graph: StepGraph, members: Ints, starts: Ints, together: Together) -> Reals:
        nodes, firsts = self.nodes, members[starts]
        now_ns = np.add.reduceat(graph.gpu_ns[members], starts)
        longest_ns = np.maximum.reduceat(graph.gpu_ns[members], starts)
        itemsize = 2 if in_16_bits(together) else np.minimum.reduceat(self.tensors.itemsize[members], starts)
        forward = _FORWARD_PASSES if nodes.in_backward.any() else _INFERENCE_PASSES
        passes = np.where(nodes.in_backward[firsts], _BACKWARD_PASSES, forward).astype(np.float64)
        gathers_statistics = (nodes.kernel_is("batch_norm") & nodes.in_backward.any()) | nodes.kernel_is("group_norm")
        passes += np.where(np.logical_or.reduceat(gathers_statistics[members], starts), _STATISTICS_PASSES, 0)
        modelled_ns = self.gpu.times.streaming_ns(
            passes * itemsize * np.fmax.reduceat(self.tensors.elements[members], starts)
        )
        guessed_ns = np.minimum(np.maximum(_OF_CHAIN * now_ns, longest_ns / 2), longest_ns)
        if not self.tensors.has_shapes:  # Grids give the sizes of only some kernels.
            modelled_ns = np.fmax(modelled_ns, np.where(np.isnan(modelled_ns), guessed_ns, longest_ns / 2))
        return np.minimum(np.where(np.isnan(modelled_ns), guessed_ns, modelled_ns), now_ns)
