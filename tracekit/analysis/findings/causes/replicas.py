"""Data parallelism done the slow way: gradients reduced in every micro-batch, or all GPUs driven by one process."""

from collections.abc import Iterator

import numpy as np

from tracekit.analysis.findings.causes.inspection import Inspection, Mistake
from tracekit.analysis.findings.proposal import Proposal
from tracekit.analysis.frames import intervals_of, ints
from tracekit.analysis.intervals import Ints, covered
from tracekit.model import units
from tracekit.model.frameworks import ACCUMULATE_GRAD


def gradient_sync(step: Inspection) -> Iterator[Proposal]:
    """DDP reduces a bucket as soon as autograd has stored its last gradient. A tensor-parallel layer's all-reduce is
    part of the layer's own backward node, and is needed every time.
    """
    nodes = step.nodes
    reduces = nodes.in_backward & nodes.where(collective="all_reduce")
    if not reduces.any():
        return
    reduces &= step.inside(step.spans.named(f"autograd::engine::evaluate_function: {ACCUMULATE_GRAD}"))
    updates = np.flatnonzero(nodes.where(phase="optimizer") & nodes.is_kernel)
    if not reduces.any() or not len(updates):
        return
    # A reduction is in vain if another forward pass comes before the next update.
    forward = np.flatnonzero(nodes.where(phase="forward") & nodes.kernel_is("multiplies"))
    if not len(forward):
        return
    position = np.arange(len(reduces))
    in_vain = reduces & (_next(forward, position) < _next(updates, position))
    if not in_vain.any():
        return
    passes = int(reduces.sum()) / max(int((reduces & ~in_vain).sum()), 1)
    seen = (
        f"DDP all-reduces the gradients in each of {round(passes)} backward passes before an update, and only the last "
        "is needed."
    )
    mistake = Mistake("Gradients are reduced in every micro-batch", seen, has_place=False)
    after, events = step.graph.without_ops(in_vain), step.events(step.graph.gpu_ns * in_vain)
    yield step.proposal("gradient_sync", "exposed_communication", mistake, events, after)


def _next(marked: Ints, position: Ints) -> Ints:
    """The first of `marked` after each position, counting on into the next turn of the graph."""
    following: Ints = np.append(marked, marked[0] + len(position))[np.searchsorted(marked, position)]
    return following


def data_parallel(step: Inspection) -> Iterator[Proposal]:
    """With a process for each GPU, nothing is scattered, replicated or gathered, and each launches only its own share.
    The gradients' reduction is then hidden behind the backward pass.
    """
    calls, gpus = step.spans.named(r"DataParallel\.forward$"), len(step.replay.gpus)
    if calls.is_empty() or gpus < 2:
        return
    nodes, graph = step.nodes, step.graph
    moves = step.inside(step.spans.named(r"(Scatter|Broadcast|Gather|ReduceAddCoalesced)(Backward)?$"))
    in_forward = covered(*intervals_of(calls), ints(nodes.frame, "called_ns"))
    shared = (in_forward | nodes.in_backward) & ~moves & nodes.has("row")
    after = graph.without_ops(moves).without_waits(moves).with_host_ns(shared, graph.host_ns[shared] / gpus)
    seen = (
        f"One process launches for {gpus} GPUs, and copies the model, the batch and the outputs between them in every "
        f"step, in {units.about(step.per_step(moves & nodes.is_launch), 'launch')}."
    )
    mistake = Mistake("The model is wrapped in DataParallel", seen)
    yield step.proposal("data_parallel", "launch_bound", mistake, step.host_events(calls), after)
