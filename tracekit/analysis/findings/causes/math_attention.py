"""scaled_dot_product_attention found no fused kernel for its arguments, and wrote out the matrix of scores."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from tracekit.analysis.findings.causes.inspection import Inspection, Mistake
from tracekit.analysis.findings.proposal import Proposal
from tracekit.analysis.intervals import Bools
from tracekit.analysis.linking.threads import extent
from tracekit.analysis.replay.changes import fused_attention
from tracekit.analysis.replay.step_graph import StepGraph
from tracekit.analysis.traffic.matmul_shapes import tensors_of
from tracekit.analysis.traffic.model import Tensor
from tracekit.model import units

_WIDEST_HEAD = 256
_WITHOUT_SHAPES = 1.0  # The fused kernel's time, over that of the matmuls.


class _Reason(NamedTuple):
    case: str | None  # In the catalogue.
    said: str


def find(step: Inspection) -> Iterator[Proposal]:
    calls = step.spans.named(r"aten::_scaled_dot_product_attention_math$")
    if calls.is_empty() or not step.times.are_known:
        return
    after, unfused, reasons = step.graph, np.zeros(len(step.graph), np.bool_), []
    causal = step.inside(step.spans.named(r"aten::tril"))
    for (inputs,), alike in calls.group_by("inputs", maintain_order=True):
        tensors = tensors_of(inputs)
        forward, backward = step.inside(alike), step.backward_of(extent(alike))
        if (forward & step.nodes.where(math_dtype="float64")).any():  # No fused kernel takes it; that is `fp64`.
            continue
        for members in (forward, backward):
            after = _fused(step, after, members, tensors, len(alike), causal=bool((causal & forward).any()))
        unfused |= forward | backward
        reasons.append((step.graph.gpu_ns[forward].sum(), _reason(tensors, in_fp32=_in_fp32(step, forward, tensors))))
    if not unfused.any():
        return
    _, reason = max(reasons, key=lambda each: each[0])
    seen = (
        f"{units.about(step.per_step(len(calls)), 'call')} of scaled_dot_product_attention run as separate matmuls "
        f"and a softmax, in {units.duration(step.per_step(step.graph.gpu_ns[unfused]))} a step. {reason.said}"
    )
    mistake = Mistake("Attention takes its unfused path", seen, reason.case)
    events = step.events(step.graph.gpu_ns * unfused)
    yield step.proposal("math_attention", "fusion", mistake, events, after, becomes="attention")


def _in_fp32(step: Inspection, forward: Bools, tensors: tuple[Tensor, ...]) -> bool:
    """The unfused path computes in fp32 whatever it is given. Where no dtypes were recorded, its casts tell."""
    if tensors and tensors[0].dtype:
        return tensors[0].dtype == "float32"
    return not (forward & step.nodes.each("name", lambda name: "float16_copy" in name or "Half" in name)).any()


def _fused(
    step: Inspection, graph: StepGraph, members: Bools, tensors: tuple[Tensor, ...], calls: int, *, causal: bool
) -> StepGraph:
    """Of each call's kernels, one matmul stays, and stands for the fused kernel."""
    matmuls = np.flatnonzero(members & step.nodes.kernel_is("multiplies"))
    if len(matmuls) < calls:
        return graph
    kept = matmuls[:: len(matmuls) // calls][:calls]
    if len(tensors) < 2 or len(tensors[0].dims) < 2:
        fused_ns = _WITHOUT_SHAPES * graph.gpu_ns[matmuls].sum() / calls
    else:
        (*heads, queries, width), keys = tensors[0].dims, tensors[1].dims[-2]
        size = fused_attention.Size(prod(heads), queries, keys, width, causal)
        arithmetic = "fp32" if _in_fp32(step, members, tensors) else "bf16"
        fused_ns = size.time_ns(step.times, arithmetic, backward=bool(step.nodes.in_backward[kept[0]]))
    fused = graph.without_ops(members).with_gpu_ns(kept, min(fused_ns, graph.gpu_ns[members].sum() / calls))
    return fused.with_host_ns(kept, fused_attention.HOST_LAUNCHES * step.host.launch_ns)


def _reason(tensors: tuple[Tensor, ...], *, in_fp32: bool) -> _Reason:
    """What the fused kernels refuse, as far as the shapes tell."""
    if len(tensors) < 3:
        return _Reason(None, "Record with shapes to see why.")
    query, key, _, *mask = tensors
    if len(query.dims) != 4:
        return _Reason(
            "not_4d", f"The queries are {list(query.dims)}, and the fused kernels take only four dimensions."
        )
    if query.dims[1] != key.dims[1] and (in_fp32 or mask):
        when, heads = "in fp32" if in_fp32 else "with a mask", f"{query.dims[1]} heads over {key.dims[1]}"
        return _Reason("grouped", f"The queries are grouped ({heads}), and {when} no fused kernel takes that.")
    if query.dims[-1] % 8 or query.dims[-1] > _WIDEST_HEAD:
        return _Reason("head_size", f"A head has {query.dims[-1]} features, which the fused kernels do not take.")
    if any(map(_is_strided, tensors[:3])):
        return _Reason("strided", "The last dimension of an argument is not contiguous.")
    if any(map(_is_strided, mask)):
        return _Reason("strided_mask", "The last dimension of the mask or bias is not contiguous.")
    return _Reason(None, "The shapes do not show why: the fused kernels may have been switched off.")


def _is_strided(tensor: Tensor) -> bool:
    return bool(tensor.strides and tensor.strides[-1] != 1)
