"""Pass fused=True to the optimizer, so that it goes over its state once."""

import re
from functools import cached_property

import numpy as np
import polars as pl
from msgspec import Struct
from numpy.typing import NDArray

from tracekit.analysis.frames import ints
from tracekit.analysis.intervals import Bools, last_at_or_before, pick, run_starts
from tracekit.analysis.kernels import names
from tracekit.analysis.linking.threads import extent
from tracekit.analysis.replay.changes.change import Change, Together
from tracekit.analysis.replay.lifetimes import Lifetimes
from tracekit.analysis.replay.step_graph import StepGraph

_ADAM_STYLE = "Adam-style"
# The optimizers that have `fused=True` on a GPU. Tensors read and written for each parameter: op by op, and fused.
_PASSES = {"Adam": (18, 7), "AdamW": (20, 7), "SGD": (8, 5), _ADAM_STYLE: (20, 7)}
_STEP = re.compile(r"Optimizer\.step#(\w+)\.step")
_ADAMS_OPS = {"foreach_lerp", "foreach_addcmul", "foreach_sqrt", "foreach_addcdiv"}
_HOST_LAUNCHES = 4  # What the fused op costs the host, in ordinary launches.


class UnfusedOptimizer(Struct, frozen=True):
    optimizer: str | None  # Its class, if a range names it. Adam's kernels are much like AdamW's.
    kernels: float
    time_ns: float


class FusedOptimizer(Change):
    name, kind, error, retimes_kernels = "fused_optimizer", "fusion", 0.3, True

    @cached_property
    def _optimizers(self) -> NDArray[np.str_]:
        """The class of the optimizer that launched each node: from its range, or else from its kernels."""
        nodes, spans = self.nodes, self.nodes.timeline.links.spans.calls
        steps = spans.filter(pl.col("name").cat.starts_with("Optimizer.step#"))
        if steps.is_empty():
            own = nodes.kernel_is("foreach")
            ops = {names.short_name(name).partition("<")[0] for name in set(nodes.frame["name"].filter(own))}
            return np.where(own & (ops >= _ADAMS_OPS), _ADAM_STYLE, "")
        at, (starts, ends) = ints(nodes.frame, "at"), extent(steps)
        found = last_at_or_before(starts, at)
        classes = [step[1] if (step := _STEP.match(name)) else "" for name in steps["name"]]
        return np.array([*classes, ""])[np.where(at < pick(ends, found), found, -1)]

    def recognise(self) -> Bools:
        nodes = self.nodes
        own = np.isin(self._optimizers, list(_PASSES)) & nodes.is_kernel
        unfused = own & (nodes.kernel_is("foreach") | nodes.kernel_is("fusable"))
        is_fused = (own & nodes.in_category("optimizer") & ~unfused).any()
        has_one_op = nodes.frame["name"].filter(unfused).n_unique() < 2  # As SGD has without momentum.
        targets: Bools = unfused & (not is_fused and not has_one_op)
        return targets

    def apply(self, graph: StepGraph, together: Together) -> StepGraph:
        nodes, members = self.nodes, np.flatnonzero(self.targets)
        starts = run_starts(ints(nodes.frame, "nth_step")[members], np.cumsum(nodes.in_model)[members])
        firsts, fused = members[starts], graph.without_ops(self.targets)
        before, after = np.array([_PASSES[name] for name in self._optimizers[firsts]]).T
        # The kernels ran near the roofline, so their time tells the size of the state.
        now_ns = np.add.reduceat(graph.gpu_ns[members], starts)
        roof_ns = self.gpu.times.roof_ns("elementwise", "fp32", now_ns) * after / before
        fused_ns = self.gpu.times.time_ns(
            "fused_optimizer", "fp32", 0, roof_ns * 1e-9 * self.gpu.times.device["peak_bytes_s"]
        )
        host_ns = graph.host_ns[firsts] + np.where(nodes.in_graph[firsts], 0, _HOST_LAUNCHES * self.host.launch_ns)
        fused = fused.with_gpu_ns(firsts, np.minimum(fused_ns, now_ns))
        return fused.with_host_ns(firsts, np.minimum(host_ns, np.add.reduceat(graph.host_ns[members], starts)))

    def apply_to_memory(self, memory: Lifetimes, together: Together) -> Lifetimes:
        """It needs no lists of intermediate results."""
        return memory.without(memory.made_by(self.targets) & memory.freed_in(self.nodes.where(phase="optimizer")))

    def evidence(self) -> UnfusedOptimizer:
        classes = set(self._optimizers[self.targets].tolist())
        named = classes.pop() if len(classes) == 1 and _ADAM_STYLE not in classes else None
        return UnfusedOptimizer(named, *self.per_step(self.targets))
