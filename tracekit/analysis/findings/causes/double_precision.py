"""A neural network in float64, which it seldom needs. NumPy's arrays are doubles by default, and bring it in."""

from collections.abc import Iterator

import numpy as np

from tracekit.analysis.findings.causes.inspection import Inspection, Mistake
from tracekit.analysis.findings.proposal import Proposal
from tracekit.analysis.intervals import Bools
from tracekit.analysis.kernels import classifier
from tracekit.analysis.replay.changes.change import group_sums, shared_out
from tracekit.analysis.replay.step_graph import Reals
from tracekit.model import units

_LEAST_SHARE = 0.1  # Of the GPU's time.


def find(step: Inspection) -> Iterator[Proposal]:
    """A program that neither learns nor has a network's layers is a solver, and chose its precision."""
    nodes, now_ns = step.nodes, step.graph.gpu_ns
    by_name = nodes.each("name", lambda name: classifier.classify(name).library_dtype == "float64")
    doubles = nodes.is_kernel & nodes.where(math_dtype="float64") | (by_name & nodes.kernel_is("multiplies"))
    if not step.times.are_known or now_ns[doubles].sum() <= _LEAST_SHARE * now_ns.sum():
        return
    if not (nodes.in_backward | nodes.in_category("convolution", "attention", "norm", "softmax")).any():
        return
    new_ns = now_ns / 2  # Half the bytes.
    # A gather or a scatter has as many addresses to work out as before, and wins only the time to move those bytes.
    indexing = nodes.in_category("indexing")
    unmoved_ns = step.times.streaming_ns(nodes.numbers("hbm_bytes")[indexing] / 2)
    new_ns[indexing] = np.fmax(new_ns[indexing], now_ns[indexing] - unmoved_ns)
    for category, arithmetic in (("matmul", "fp32"), ("convolution", "tf32")):  # As PyTorch's defaults have it.
        own = doubles & nodes.kernel_is("multiplies") & nodes.in_category(category)
        if own.any():
            new_ns[own] = _product_ns(step, own, category, arithmetic)
    after = step.graph.with_gpu_ns(doubles, np.minimum(new_ns, now_ns)[doubles])
    seen = (
        f"{units.about(step.per_step(doubles), 'kernel')} compute in doubles, for "
        f"{units.duration(step.per_step(now_ns[doubles]))} a step. An array from NumPy is often where they begin."
    )
    kind = "no_tensor_cores"
    yield step.proposal("fp64", kind, Mistake("The model runs in float64", seen), step.events(now_ns * doubles), after)


def _product_ns(step: Inspection, own: Bools, category: str, arithmetic: str) -> Reals:
    """From the op's FLOPs or, where they are unknown, as if the kernel had run at the GPU's fp64 roofline."""
    nodes, times, now_ns = step.nodes, step.times, step.graph.gpu_ns[own]
    peak = times.device["fp64_tensor_flops_s"] or times.device["fp64_flops_s"] or times.device["fp32_flops_s"]
    flops, nbytes = nodes.numbers("flops")[own], np.nan_to_num(nodes.numbers("hbm_bytes")[own]) / 2
    flops = np.where(np.isnan(flops), now_ns * 1e-9 * peak, flops)
    flops, nbytes = (group_sums(work, nodes.op_call[own]) for work in (flops, nbytes))
    total_ns = times.time_ns(category, arithmetic if times.flops_s(arithmetic) else "tf32", flops, nbytes)
    if category == "convolution":  # The tensor cores' kernels need their tensors transposed, and back.
        total_ns = total_ns + times.streaming_ns(2 * nbytes)
    return shared_out(total_ns, nodes.op_call[own], now_ns)
