"""An inference engine's steps: gaps between them, batches outside its graphs, and decoding far from the bandwidth."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from tracekit.analysis.findings.context import Context
from tracekit.analysis.findings.finding import Place, Saving
from tracekit.analysis.findings.proposal import KnownSaving, NewGraph, OnStep, Proposal, weighted
from tracekit.analysis.intervals import Bools
from tracekit.analysis.replay import Replay, floor

STAGES = ("prefill", "decode", "mixed")
_NOTICEABLE_GAP = 0.05  # Of a step.
_FAR_FROM_BANDWIDTH, _GOOD_BANDWIDTH = 0.5, 0.8  # Of the peak: in the whole step, and in a good kernel.
_MOSTLY = 0.9


class GapsBetweenSteps(Struct, frozen=True):
    gap_ns: float
    waits_for_gpu: bool  # The host starts on the next step only once this one is done. Else it is just slower.


class OutsideGraphs(Struct, frozen=True):
    steps: int
    smallest_batch: int
    largest_batch: int
    largest_in_graph: int


class SlowDecode(Struct, frozen=True):
    weight_bytes: float
    cache_bytes: float | None
    share: float  # Of the peak bandwidth, over all of the step's GPU time.
    matmul_share: float
    attention_share: float | None
    other_ns: float


def refined(context: Context, proposals: list[Proposal]) -> list[Proposal]:
    """With the findings of serving, which replace those that say the same in a training loop's terms."""
    for replay in context.replays:
        if replay.series.family in STAGES:
            if gaps := _gaps(context, replay):
                proposals = [*(own for own in proposals if not _is_between_steps(own, replay)), gaps]
            proposals += _slow_decode(replay)
    return _with_outside_graphs(context, proposals)


def _between_steps(replay: Replay) -> Bools:
    """With the launch that begins the model's work, which the scheduler's time leads up to."""
    outside = ~replay.nodes.inside_step
    in_graph = replay.nodes.in_graph
    between: Bools = (outside & ~in_graph) | (in_graph & outside & replay.nodes.is_launch) | np.roll(outside, 1)
    return between & replay.selected


def _gaps(context: Context, replay: Replay) -> Proposal | None:
    job, graph, between = context.jobs[replay], replay.graph, _between_steps(replay)
    if job.slowest.replay is not replay:
        return None
    gaps_ns = np.where(between, job.critical_path.host_ns, 0)
    idle_ns = min(float(gaps_ns.sum()), replay.step_ns - float(graph.gpu_ns.sum()) / graph.steps)
    if idle_ns < _NOTICEABLE_GAP * replay.step_ns:
        return None
    overlapped = graph.without_waits(between & replay.nodes.is_stall)
    waits = replay.step_ns - replay.step_ns_of(overlapped) >= idle_ns / 2
    after = overlapped if waits else overlapped.with_host_ns(between, 0)
    if replay.step_ns - replay.step_ns_of(after) < _NOTICEABLE_GAP * replay.step_ns:
        return None
    if not waits and graph.host_ns[between].sum() < graph.host_ns.sum() / 2:  # The model's own launches hold it up.
        return None
    events = weighted(replay, gaps_ns).with_columns(start_ns="called_ns", end_ns="returned_ns")
    evidence, change = GapsBetweenSteps(idle_ns, waits), "no_sync" if waits else None
    return Proposal("step_gaps", evidence, NewGraph(replay, events, after), change, at_most=not waits)


def _is_between_steps(proposal: Proposal, replay: Replay) -> bool:
    effect = proposal.effect
    if not isinstance(effect, NewGraph) or effect.replay is not replay:
        return False
    changed = (effect.after.host_ns != replay.graph.host_ns) | (effect.after.awaits != replay.graph.awaits)
    return bool(changed.any() and _between_steps(replay)[changed].all())


def _with_outside_graphs(context: Context, proposals: list[Proposal]) -> list[Proposal]:
    """Where such steps were replayed, the graph is priced already. A stray one can win back its idle time at most."""
    if not context.analysed.steps["served"].any():
        return proposals
    decodes = context.analysed.steps.filter(stage="decode")
    in_graph = pl.col("graph_launches") + pl.col("opaque_graph_runs") > 0
    graphed, eager = decodes.filter(in_graph), decodes.filter(~in_graph, pl.col("kernels") > 0)
    if graphed.is_empty() or eager.is_empty():
        return proposals
    batches = eager["batch"].to_list()
    evidence = OutsideGraphs(len(eager), min(batches), max(batches), max(graphed["batch"].to_list()))

    def is_priced(own: Proposal) -> bool:
        if own.change != "graph" or not isinstance(own.effect, OnStep):
            return False
        return own.effect.replay.series.family == "decode" and not own.effect.replay.nodes.in_graph.any()

    if any(map(is_priced, proposals)):
        return [replace(own, evidence=evidence, subject="outside") if is_priced(own) else own for own in proposals]
    idle_ns = int(eager["idle_ns"].sum())
    if idle_ns < _NOTICEABLE_GAP * int(eager["time_ns"].sum()):
        return proposals
    saving = Saving(idle_ns, idle_ns // len(decodes), "such step", idle_ns // len(eager))
    effect = KnownSaving(context.timeline.gpu_ops.clear(), saving, len(eager), Place())
    return [*proposals, Proposal("launch_bound", evidence, effect, "graph", "outside", at_most=True)]


def _slow_decode(replay: Replay) -> Iterator[Proposal]:
    """A step reads every weight and the whole cache once. What else takes time lowers its bandwidth."""
    step, nodes, graph = replay.step, replay.nodes, replay.graph
    if replay.series.family != "decode" or step.lacking_shapes():
        return
    roof_ns, bytes_per_ns = floor.roof_ns(step), step.gpu.times.device["peak_bytes_s"] / 1e9
    memory_ns = np.where(
        np.isnan(nbytes := nodes.numbers("hbm_bytes")), roof_ns, np.minimum(nbytes / bytes_per_ns, roof_ns)
    )
    matmuls, attention = nodes.in_category("matmul"), nodes.in_category("attention")

    def share(own: Bools) -> float | None:
        known = own & ~np.isnan(memory_ns)
        is_known = graph.gpu_ns[known].sum() > _MOSTLY * graph.gpu_ns[own].sum()
        return float(memory_ns[known].sum() / graph.gpu_ns[known].sum()) if is_known else None

    of_matmuls, of_attention = share(matmuls), share(attention)
    # At a large batch, arithmetic bounds the matmuls.
    if of_matmuls is None or np.nansum(memory_ns[matmuls]) < _MOSTLY * np.nansum(roof_ns[matmuls]):
        return
    reading = matmuls | attention if of_attention else matmuls
    counted = nodes.is_kernel & ~nodes.in_category("communication") & (reading | ~attention)
    whole_share = float(np.nansum(memory_ns[reading]) / graph.gpu_ns[counted].sum())
    if whole_share >= _FAR_FROM_BANDWIDTH:
        return
    saved_ns = np.where(reading & replay.selected, np.fmax(graph.gpu_ns - memory_ns / _GOOD_BANDWIDTH, 0), 0)
    weight_bytes, cache_bytes = (
        float(np.nansum(memory_ns[own])) * bytes_per_ns / graph.steps for own in (matmuls, attention)
    )
    other_ns = float(graph.gpu_ns[counted & ~reading].sum()) / graph.steps
    evidence = SlowDecode(
        weight_bytes, cache_bytes if of_attention else None, whole_share, of_matmuls, of_attention, other_ns
    )
    effect = NewGraph(replay, weighted(replay, saved_ns), graph.with_gpu_ns(slice(None), graph.gpu_ns - saved_ns))
    yield Proposal("decode_bandwidth", evidence, effect, at_most=True)
