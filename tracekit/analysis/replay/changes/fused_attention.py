"""Use scaled_dot_product_attention in place of matmul, scale, mask, softmax and matmul.

forward    [copies of q, k]  q·kᵀ  scale mask  softmax  dropout cast  p·v
backward   dV  dP  cast dropout  softmax's backward  mask scale  dQ  dK
"""

import math
from functools import cached_property

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from tracekit.analysis.intervals import Bools
from tracekit.analysis.replay.changes.change import Change, Together, in_16_bits
from tracekit.analysis.replay.lifetimes import Lifetimes
from tracekit.analysis.replay.step_graph import StepGraph
from tracekit.analysis.traffic.matmul_shapes import MatmulShape
from tracekit.hardware.efficiency import KernelTimes

_MOST_BETWEEN = 16  # Launches, between the softmax and a matmul.
_WIDEST_HEAD = 256
HOST_LAUNCHES = 3  # What the fused op costs the host, in ordinary launches.
_OF_MATMULS = {"bf16": 0.6, "fp32": 1.0}  # With no shapes: the fused kernel's time, over that of the matmuls.
_ANCESTORS = 4


class ManualAttention(Struct, frozen=True):
    layers: float
    kernels: float
    time_ns: float
    scores_bytes: float | None  # Of one layer's matrix of scores.
    priced_as_causal: bool


class Size(Struct, frozen=True):
    heads: int  # Of the whole batch.
    queries: int
    keys: int
    width: int
    causal: bool

    def time_ns(self, times: KernelTimes, arithmetic: str, *, backward: bool) -> float:
        """Of the fused kernel."""
        flops = 4.0 * self.heads * self.queries * self.keys * self.width
        if self.causal and self.queries == self.keys:  # Half is skipped.
            flops /= 2
        nbytes = 2.0 * self.heads * (self.queries + self.keys) * self.width * (2 if arithmetic == "bf16" else 4)
        if backward:
            return float(times.time_ns("attention_backward", arithmetic, 2.5 * flops, 2 * nbytes))
        return float(times.time_ns("attention", arithmetic, flops, nbytes))


class _Site(Struct, frozen=True):
    """One pass through one layer."""

    nodes: slice
    softmax: int
    backward: bool
    masked: bool
    scores: MatmulShape | None  # The product whose result has the size of the scores.

    @property
    def may_be_causal(self) -> bool:
        return self.masked and self.scores is not None and self.scores.m == self.scores.n


class Attention(Change):
    name, kind, error, retimes_kernels = "attention", "fusion", 0.15, True

    def recognise(self) -> Bools:
        targets = np.zeros(len(self.nodes.graph), np.bool_)
        for site in self._sites:
            targets[site.nodes] = True
        return targets

    def apply(self, graph: StepGraph, together: Together) -> StepGraph:
        nodes, fused = self.nodes, graph.without_ops(self.targets)
        gpu_ns, host_ns, gap_ns = fused.gpu_ns, fused.host_ns, fused.gap_ns
        for site in self._sites:
            half = in_16_bits(together) or self.tensors.itemsize[site.nodes][self._matmuls[site.nodes]].min() < 4
            gpu_ns[site.softmax] = self._fused_ns(site, "bf16" if half else "fp32", graph)
            host_ns[site.softmax] = HOST_LAUNCHES * self.host.launch_ns if not nodes.in_graph[site.softmax] else 0
            gap_ns[site.softmax] = graph.gap_ns[site.softmax]
        return replace(fused, gpu_ns=gpu_ns, host_ns=host_ns, gap_ns=gap_ns)

    def apply_to_memory(self, memory: Lifetimes, together: Together) -> Lifetimes:
        """The scores are never stored. They are as large as the softmax's input, in whatever dtype."""
        elements = np.full(len(self.targets), np.inf)
        for site in self._sites:
            elements[site.nodes] = self.tensors.elements[site.softmax]
        return memory.without(memory.nbytes >= elements[memory.maker])

    def evidence(self) -> ManualAttention:
        forward = [site for site in self._sites if not site.backward]
        softmax = forward[0].softmax
        scores_bytes = self.tensors.elements[softmax] * self.tensors.itemsize[softmax] if forward[0].scores else None
        layers = len(forward) / self.nodes.graph.steps
        return ManualAttention(layers, *self.per_step(self.targets), scores_bytes, forward[0].may_be_causal)

    def _fused_ns(self, site: _Site, arithmetic: str, graph: StepGraph) -> float:
        if site.scores is None:
            return _OF_MATMULS[arithmetic] * float(graph.gpu_ns[site.nodes][self._matmuls[site.nodes]].sum())
        size = Size(site.scores.batch, site.scores.m, site.scores.n, site.scores.k, causal=site.masked)  # Most likely.
        return size.time_ns(self.gpu.times, arithmetic, backward=site.backward)

    @cached_property
    def _matmuls(self) -> Bools:
        return self.nodes.kernel_is("multiplies") & self.nodes.in_category("matmul") & (self.tensors.itemsize <= 4)

    @cached_property
    def _between(self) -> Bools:
        nodes = self.nodes
        helps = nodes.kernel_is("helper") & nodes.in_category("matmul")
        return nodes.in_model & (nodes.in_category("elementwise", "layout", "reduction", "copy", "memset") | helps)

    @cached_property
    def _sites(self) -> list[_Site]:
        nodes = self.nodes
        softmaxes = nodes.in_model & nodes.in_category("softmax") & ~nodes.kernel_is("log_softmax")
        if not softmaxes.any():
            return []
        masks = nodes.each("name", lambda name: "masked_fill" in name or "where" in name)
        copies = nodes.in_category("layout", "memset")
        sites = [self._site(int(node), masks, copies) for node in np.flatnonzero(softmaxes)]
        found = [site for site in sites if site]
        forward = [site for site in found if not site.backward]
        return found if forward and not self._is_math_backend(forward[0].softmax) else []

    def _site(self, softmax: int, masks: Bools, copies: Bools) -> _Site | None:
        backward = bool(self.nodes.in_backward[softmax])
        before, after = self._matmuls_from(softmax, -1, backward), self._matmuls_from(softmax, 1, backward)
        if not before or not after:
            return None
        scores = self.tensors.matmul_shapes.get(before[0])
        if scores and self.tensors.has_shapes:
            is_scores = math.isclose(scores.batch * scores.m * scores.n, self.tensors.elements[softmax], rel_tol=0.1)
            if not is_scores or scores.batch == 1 or scores.k > _WIDEST_HEAD:
                return None
        first = before[-1]
        while not backward and first > 0 and copies[first - 1]:  # q and k, made contiguous for the matmul.
            first -= 1
        span = slice(first, after[-1] + 1)
        return _Site(span, softmax, backward, bool(masks[span].any()), scores)

    def _matmuls_from(self, softmax: int, direction: int, backward: bool) -> list[int]:
        """The nearest on that side, or in a backward pass the nearest two; none if anything else comes first."""
        found: list[int] = []
        for distance in range(1, _MOST_BETWEEN + 1):
            node = softmax + direction * distance
            if not 0 <= node < len(self._matmuls) or not (self._matmuls[node] or self._between[node]):
                break
            if self._matmuls[node]:
                found.append(node)
                if len(found) == 2 or not backward:
                    break
        return found

    def _is_math_backend(self, softmax: int) -> bool:
        """The model calls the fused op already, and PyTorch found no fused kernel for its arguments."""
        spans, call = self.nodes.timeline.links.spans, self.nodes.frame["op_call"].slice(softmax, 1)
        ancestors = []
        for _ in range(_ANCESTORS):
            call = spans.calls["parent"].gather(call)
            ancestors.append(spans.names(call).cast(pl.String)[0] or "")
        return any("scaled_dot_product" in name for name in ancestors)
