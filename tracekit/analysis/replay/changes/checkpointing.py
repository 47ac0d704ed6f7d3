"""Activation checkpointing: each layer keeps only its input, and runs its forward pass again for the backward one."""

from functools import cached_property

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from tracekit.analysis.intervals import Bools, Ints
from tracekit.analysis.replay.changes.change import Change, Together
from tracekit.analysis.replay.lifetimes import Lifetimes
from tracekit.analysis.replay.step_graph import StepGraph

# Without `use_reentrant`, Python hooks run for each saved tensor, in both runs of the layer and in its backward pass.
# Each time they cost the host this share of the layer's own forward work. benchmarks/scaling/fit.py prints it.
_HOOKS = 0.9
_RUNS_WITH_HOOKS = 3


class Recomputed(Struct, frozen=True):
    kernels: float
    time_ns: float
    forward_share: float  # Of the forward pass's GPU time.
    memory_bytes: float | None  # The peak now, and with everything kept. None without memory events.
    after_memory_bytes: float | None
    capacity_bytes: int | None
    fits: bool | None


class NoCheckpointing(Change):
    name, kind, error, least_share = "no_checkpointing", "recomputation", 0.15, 0.03
    is_remedy = False

    def recognise(self) -> Bools:
        return self.tensors.passes.recomputed

    def apply(self, graph: StepGraph, together: Together) -> StepGraph:
        host_ns = graph.host_ns - self.host.pause_ns
        first_run = self._first_run & ~graph.replaced
        if self._has_hooks and "compile" not in together:
            hooks_ns = host_ns[first_run].sum() * _HOOKS / (1 + _HOOKS)
            gradients = self.nodes.in_backward & ~self.targets
            for own in (first_run, gradients):
                share = min(hooks_ns / max(host_ns[own].sum(), 1), _HOOKS / (1 + _HOOKS))
                graph = graph.with_host_ns(own, graph.host_ns[own] - share * host_ns[own])
        return graph.without_ops(self.targets)

    def apply_to_memory(self, memory: Lifetimes, together: Together) -> Lifetimes:
        """What a layer's second run leaves for the backward pass, its first run would have left."""
        twin = self.tensors.passes.twin[memory.maker]
        run_ends = np.flatnonzero(~self.targets)
        run_end = run_ends[np.searchsorted(run_ends, memory.maker).clip(max=len(run_ends) - 1)]
        saved = (twin >= 0) & (memory.freed > run_end) & np.isfinite(memory.born)
        return replace(memory, born=np.where(saved, twin - 0.5, memory.born))

    def evidence(self) -> Recomputed:
        kernels, time_ns = self.per_step(self.targets & self.nodes.is_kernel)
        share = time_ns / max(self.per_step(self.tensors.passes.in_forward).time_ns, 1)
        memory, capacity_bytes = self.tensors.lifetimes, self.gpu.memory_bytes
        if memory is None:
            return Recomputed(kernels, time_ns, share, None, None, capacity_bytes, None)
        after = self.apply_to_memory(memory, frozenset())
        after_bytes, fits = after.peak_bytes, self.gpu.holds(after)
        return Recomputed(kernels, time_ns, share, memory.peak_bytes, after_bytes, capacity_bytes, fits)

    @cached_property
    def _first_run(self) -> Bools:
        """Of each forward pass, as many launches as are run again, up to the last of those."""
        passes, first_run = self.tensors.passes, np.zeros(len(self.targets), np.bool_)
        for forward, backward in passes.training:
            twins = passes.twin[backward]
            if count := np.count_nonzero(twins >= 0):
                first_run[forward[forward <= twins.max()][-count:]] = True
        return first_run

    @cached_property
    def _has_hooks(self) -> bool:
        """The reentrant form is an autograd function, and a compiler leaves no hooks."""
        names = self.nodes.timeline.links.spans.calls["name"].unique()
        is_reentrant = any("CheckpointFunction" in name for name in names)
        return not is_reentrant and not self.nodes.kernel_is("compiled").any()


class SavedActivations(Struct, frozen=True):
    layers: int


class Checkpointing(Change):
    name, kind, error = "checkpointing", "memory", 0.3
    is_remedy = False

    @cached_property
    def _layers(self) -> list[list[Ints]]:
        """Of each pass."""
        passes = self.tensors.passes
        return [[] if passes.recomputed.any() else passes.layers(own.forward) for own in passes.training]

    def recognise(self) -> Bools:
        targets = np.zeros(len(self.nodes.graph), np.bool_)
        for layers in filter(None, self._layers):
            targets[layers[0][0] : layers[-1][-1] + 1] = True
        return targets & self.nodes.in_model

    def obstacle(self, together: Together) -> str | None:
        if "no_checkpointing" in together:
            return "checkpointing and no_checkpointing undo each other; ask for one"
        passes = self.tensors.passes
        if passes.training and not passes.recomputed.any() and not self.targets.any():
            return "the forward pass has no repeated layers that could be checkpointed"
        return None

    def apply(self, graph: StepGraph, together: Together) -> StepGraph:
        """The second run is spread over the backward pass, as its layers are."""
        nodes, passes = self.nodes, self.tensors.passes
        gpu_ns, gap_ns, host_ns = graph.gpu_ns.copy(), graph.gap_ns.copy(), graph.host_ns.copy()
        launching_ns = np.maximum(graph.host_ns - self.host.pause_ns, 0) * ~nodes.in_graph
        is_compiled = "compile" in together or nodes.kernel_is("compiled")[self.targets].any()
        hooks = 0 if is_compiled else _HOOKS
        for (_, backward), layers in zip(passes.training, self._layers, strict=True):
            if not layers:
                continue
            first, again = np.concatenate(layers), np.concatenate([self._needed_again(layer) for layer in layers])
            host_ns[first] += hooks * launching_ns[first]
            host_ns[backward] += (
                launching_ns[again].sum() + (_RUNS_WITH_HOOKS - 1) * hooks * launching_ns[first].sum()
            ) / len(backward)
            gap_ns[backward] += graph.gap_ns[again].sum() / len(backward)
            gpu_ns[backward] += (
                graph.gpu_ns[again].sum() * (graph.gpu_ns[backward] + 1) / (graph.gpu_ns[backward] + 1).sum()
            )
        return replace(graph, gpu_ns=gpu_ns, gap_ns=gap_ns, host_ns=host_ns)

    def _needed_again(self, layer: Ints) -> Ints:
        """The second run stops once it has all that was saved. A matmul saves its inputs, and a sum nothing."""
        nodes = self.nodes
        saves = ~nodes.in_category("matmul") & ~self._adds
        last = np.flatnonzero(saves[layer])
        return layer[: last[-1] + 1] if len(last) else layer

    @cached_property
    def _adds(self) -> Bools:
        return self.nodes.each("name", lambda name: "Functor_add" in name or name.rstrip("_0123456789").endswith("add"))

    def apply_to_memory(self, memory: Lifetimes, together: Together) -> Lifetimes:
        """What a layer saves lives to the layer's end, and again from the start of its backward pass."""
        growing, freed, again = memory.grows, memory.freed.copy(), []
        for (forward, backward), layers in zip(self.tensors.passes.training, self._layers, strict=True):
            inputs = None
            for layer in layers:
                end = layer[-1] + 1
                own = np.flatnonzero((memory.born > layer[0] - 1) & (memory.born < end - 1) & (memory.nbytes > 0))
                saved = own[memory.freed[own] > backward[0]]
                if len(saved):
                    again += [(block, memory.freed[saved].min() - 1) for block in saved.tolist()]
                    # Autocast keeps its casts of the weights until the forward pass ends.
                    freed[saved] = np.where(growing[saved], end, forward[-1])
                    if inputs is not None:
                        freed[inputs] = max(memory.freed[inputs], memory.freed[saved].max())
                inputs = _output(memory, own[growing[own]], end)
        blocks, born = np.array([block for block, _ in again], np.int64), np.array([moment for _, moment in again])
        dropped = freed[blocks] < born
        blocks, born = blocks[dropped], born[dropped]
        return replace(memory, freed=freed).with_copies(blocks, born, memory.freed[blocks])

    def evidence(self) -> SavedActivations:
        return SavedActivations(max(map(len, self._layers)))


def _output(memory: Lifetimes, blocks: Ints, end: int) -> int | None:
    """The last large one of a layer's blocks that outlives the layer. A norm's statistics are small."""
    outliving = blocks[memory.freed[blocks] > end]
    if not len(outliving):
        return None
    large = outliving[memory.nbytes[outliving] * 16 >= memory.nbytes[outliving].max()]
    return int(large[memory.born[large].argmax()])
