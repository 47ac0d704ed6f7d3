"""What each node of a recorded sample took on the GPU, and how long its host waited for that."""

from typing import NamedTuple

import numpy as np
import polars as pl

from tracekit.analysis.columns import is_among, is_known, is_true
from tracekit.analysis.frames import ints
from tracekit.analysis.intervals import Bools, Ints, last_at_or_before, pick
from tracekit.analysis.replay.step_graph import HELD_NS, LONGEST_WAIT_NS
from tracekit.analysis.timeline import Timeline
from tracekit.analysis.timeline.stalls import LONGEST_WAKE_NS

_USUAL_LATENCY_NS, _USUAL_GAP_NS = 3_000, 1_200  # For a trace that shows none of its own.
_SMALL_COPY_BYTES = 65_536


class GpuTimes(NamedTuple):
    """As `StepGraph` has them."""

    latency_ns: Ints
    gap_ns: Ints
    gpu_ns: Ints


def left_over_until_ns(timeline: Timeline, nodes: pl.DataFrame, process: int) -> Ints:
    """For each node, when its GPU last finished work of this process that is not the sample's; or -1.

    That is work from before the recording or the `--window`, or of a step that is left out. An op looks back from its
    start, and a stall from its return.
    """
    ops = timeline.links.gpu_ops
    ends_within = ops["end_ns"].is_between(int(ints(nodes, "called_ns").min()), int(ints(nodes, "end_ns").max()))
    near = ops.select("gpu", "process", "end_ns", "api_call").filter(ends_within)
    is_other = is_known(near["api_call"]) & (ints(near, "process") == process)
    is_other &= ~np.isin(ints(near, "api_call"), ints(nodes, "api_call"), kind="table")
    earlier = timeline.backlog_of(process).ends
    gpus, all_ends_ns = (np.append(ints(near, name)[is_other], ints(earlier, name)) for name in ("gpu", "end_ns"))
    times_ns = np.where(is_known(nodes["start_ns"]), ints(nodes, "start_ns"), ints(nodes, "returned_ns"))
    found = np.full(len(nodes), -1)
    for gpu in set(gpus.tolist()):
        on_gpu, ends_ns = ints(nodes, "gpu") == gpu, np.sort(all_ends_ns[gpus == gpu])
        found[on_gpu] = pick(ends_ns, last_at_or_before(ends_ns, times_ns[on_gpu]))
    return found


def of(nodes: pl.DataFrame, launched_ns: Ints, after: Ints, left_over_ns: Ints) -> GpuTimes:
    """An op that found its stream idle shows its latency, and one that was queued its gap. The other is as is usual."""
    start_ns, done_ns, returned_ns = (ints(nodes, name) for name in ("start_ns", "done_ns", "returned_ns"))
    free_ns = np.maximum.reduce([ints(nodes, "free_ns"), pick(done_ns, after), left_over_ns])
    leading = is_true(nodes["leading"])
    usual_latency_ns = usual(start_ns - returned_ns, leading & (returned_ns > free_ns), _USUAL_LATENCY_NS)
    starved = leading & (launched_ns + usual_latency_ns > free_ns)
    latency_ns, gap_ns = start_ns - launched_ns, np.maximum(start_ns - free_ns, 0)
    latency_ns = np.where(starved, latency_ns, np.minimum(usual_latency_ns, latency_ns))
    gap_ns = np.where(starved, np.minimum(usual(gap_ns, leading & ~starved, _USUAL_GAP_NS), gap_ns), gap_ns)
    gpu_ns = done_ns - np.clip(start_ns, ints(nodes, "free_ns"), done_ns)
    return GpuTimes(latency_ns, np.where(_is_held(nodes, latency_ns), latency_ns, gap_ns), gpu_ns)


def _is_held(nodes: pl.DataFrame, latency_ns: Ints) -> Bools:
    """An op that sat for long on an idle GPU was held by work that the trace lacks, which queuing sooner cannot hide.

    A large copy may instead have waited for the driver to stage it.
    """
    is_kernel = is_among(nodes["kind"], "kernel", "graph")
    is_read = is_among(nodes["direction"], "DtoH") & is_true(nodes["bytes"] <= _SMALL_COPY_BYTES)
    held: Bools = (is_kernel & (latency_ns > HELD_NS)) | (is_read & (latency_ns > LONGEST_WAKE_NS))
    return held


def usual(values_ns: Ints, where: Bools, default_ns: int) -> int:
    brief_ns = values_ns[where & (abs(values_ns) < LONGEST_WAIT_NS)]
    return int(np.median(brief_ns)) if len(brief_ns) else default_ns
