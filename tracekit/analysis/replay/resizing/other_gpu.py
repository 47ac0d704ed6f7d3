"""A step on another GPU. The host and the links stay as they are.

A kernel's time is taken as the root of three squares: its time in memory, its time in arithmetic, and the rest, which
is the SMs' own. Each moves with its peak. So a kernel at a roof follows that roof, and one far from both follows the
number of SMs and their clock.
"""

import numpy as np
from msgspec.structs import replace

from tracekit.analysis.replay import roofs
from tracekit.analysis.replay.replayed_step import Step
from tracekit.analysis.replay.resizing.parallelism import busy_sms
from tracekit.analysis.replay.step_graph import Reals
from tracekit.analysis.replay.target_gpu import TargetGpu
from tracekit.hardware.efficiency import ATTAINABLE_BANDWIDTH
from tracekit.hardware.peaks import Model

_ERROR = 0.05  # Of the new step.
_OTHER_ARCHITECTURE_ERROR, _OTHER_MAKER_ERROR = 0.25, 0.5  # Guesses.
_CHECKED_ARCHITECTURE = "sm_90"
_BEST_MATMUL = 0.8  # Of whichever peak bounds it.
# Of a kernel's time, the most that is memory's: less where its data may be in L2.
# benchmarks/scaling/fit.py prints both.
_MOST_IN_MEMORY, _MOST_IF_CACHED = 0.96, 0.88
_USUAL_SHARE = 0.75  # Of a kernel with no shapes, in arithmetic if it is a product and else in memory.
_LATENCY_NS = 1_500
_DTYPES = {"bfloat16": "bf16", "float16": "fp16", "float8": "fp8", "float4": "fp4"}


def obstacle(step: Step, gpu: TargetGpu) -> str | None:
    if step.gpu.model is None:
        return "tracekit does not know the GPU that was recorded, and so cannot compare another with it"
    for dtype, short in _DTYPES.items():
        is_used = (step.tensors.passes.products & step.nodes.where(math_dtype=dtype)).any()
        if is_used and not gpu.times.device[f"{short}_tensor_flops_s"]:
            return f"the step multiplies in {short}, for which the {gpu.name} has no tensor cores"
    return None


def is_checked(recorded: TargetGpu, gpu: TargetGpu) -> bool:
    """Whether such a move was compared with a real one. An H20 has a Hopper's name and a sixth of its arithmetic."""
    assert recorded.model
    assert gpu.model
    is_alike = recorded.model.arch == gpu.model.arch == _CHECKED_ARCHITECTURE or recorded.model == gpu.model
    return is_alike and recorded.sms == gpu.sms


def error(recorded: TargetGpu, gpu: TargetGpu) -> float:
    if is_checked(recorded, gpu):
        return _ERROR
    makers = {own.model.arch.startswith("gfx") for own in (recorded, gpu) if own.model}
    return _OTHER_MAKER_ERROR if len(makers) > 1 else _OTHER_ARCHITECTURE_ERROR


def moved(step: Step, gpu: TargetGpu) -> Step:
    if gpu.model == step.gpu.model and gpu.sms == step.gpu.sms:
        return step
    old = step.nodes
    gpu_ns = np.where(roofs.over_a_link(old), old.graph.gpu_ns, _gpu_ns(step, gpu))
    nodes = old.with_frame(old.frame, replace(old.graph, gpu_ns=gpu_ns))
    return replace(Step.of(nodes, gpu), tensors=step.tensors)


def _gpu_ns(step: Step, gpu: TargetGpu) -> Reals:
    nodes, now_ns, products = step.nodes, step.nodes.graph.gpu_ns, step.tensors.passes.products
    old, new = roofs.of(nodes, step.gpu), roofs.of(nodes, gpu)
    is_unknown = np.isnan(old.least_ns)

    most_ns = now_ns * np.where(nodes.numbers("fits_l2") == 1, _MOST_IF_CACHED, _MOST_IN_MEMORY)
    attainable = np.where(products & (old.memory_ns > old.compute_ns), _BEST_MATMUL, ATTAINABLE_BANDWIDTH)
    memory_ns = np.minimum(np.nan_to_num(old.memory_ns) / attainable, most_ns)
    memory_ns = np.where(is_unknown & ~products, _USUAL_SHARE * now_ns, memory_ns)
    compute_ns = np.where(products & np.isnan(old.compute_ns), _USUAL_SHARE * now_ns, old.compute_ns / _BEST_MATMUL)
    compute_ns = np.minimum(np.nan_to_num(compute_ns), np.sqrt(now_ns**2 - memory_ns**2))
    rest_ns = np.sqrt(np.maximum(now_ns**2 - memory_ns**2 - compute_ns**2, 0))

    of_memory = step.gpu.times.device["peak_bytes_s"] / gpu.times.device["peak_bytes_s"]
    of_sms = _slower_sms(step, gpu)
    old_rate, new_rate = step.gpu.times.flops_s("bf16"), gpu.times.flops_s("bf16")
    of_compute = np.where(
        old.compute_ns > 0,
        new.compute_ns / np.maximum(old.compute_ns, 1e-9),
        old_rate / new_rate if old_rate and new_rate else of_sms,
    )
    latency_ns = np.minimum(rest_ns, _LATENCY_NS)
    parts_ns = [memory_ns * of_memory, compute_ns * of_compute, latency_ns + (rest_ns - latency_ns) * of_sms]
    moved_ns: Reals = np.sqrt(np.square(parts_ns).sum(axis=0))
    # What did not bound it before may do so now.
    return np.fmax(moved_ns, np.minimum(new.compute_ns, now_ns * of_compute))


def _like_sms(model: Model, sms: int | None) -> float:
    """An Instinct's compute unit has half of an SM's lanes."""
    return (sms or model.sms) / (2 if model.arch.startswith("gfx9") else 1)


def _slower_sms(step: Step, gpu: TargetGpu) -> Reals:
    """More SMs help only a kernel that has blocks for them."""
    old, new, wanted = step.gpu.model, gpu.model, busy_sms(step.nodes)
    assert old
    assert new
    fewer: Reals = np.minimum(wanted, _like_sms(old, step.gpu.sms)) / np.minimum(wanted, _like_sms(new, new.sms))
    return fewer * old.boost_mhz / new.boost_mhz
