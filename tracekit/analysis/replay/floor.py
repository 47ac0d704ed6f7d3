"""The floor: a step with every kernel at its roofline and no gaps. And what lies between it and the real step."""

from typing import NamedTuple

import numpy as np
import polars as pl

from tracekit.analysis.frames import ints, per_name
from tracekit.analysis.replay import kv_cache, roofs
from tracekit.analysis.replay.job_replay import JobReplay
from tracekit.analysis.replay.replayed_step import Step
from tracekit.analysis.replay.step_graph import Reals
from tracekit.analysis.traffic import matmul_shapes
from tracekit.hardware.dtypes import ITEMSIZE

IDLE, COMMUNICATION, TRANSFERS, OVERLAP = "idle", "communication", "transfers", "overlap"
_LEAST_KNOWN, _LEAST_WITHOUT_SHAPES = 0.5, 0.9  # Of the kernels' time.
_BEATEN_BY_L2 = 2


class Part(NamedTuple):
    """Of a step: a kind of kernel, or one of the four above."""

    part: str
    time_ns: float
    floor_ns: float
    unknown_ns: float = 0  # Kernels with no roof. They keep their time in the floor.


class Floor(NamedTuple):
    parts: list[Part]  # Their times add up to the step.
    reason: str | None = None  # Why there are none.

    @property
    def floor_ns(self) -> int | None:
        return round(sum(part.floor_ns for part in self.parts)) if self.parts else None

    @property
    def coverage(self) -> float | None:
        """The share of the kernels' time that has a roof."""
        kernels_ns = sum(
            part.time_ns for part in self.parts if part.part not in (IDLE, COMMUNICATION, TRANSFERS, OVERLAP)
        )
        return 1 - sum(part.unknown_ns for part in self.parts) / kernels_ns if kernels_ns else None


def of(job: JobReplay) -> Floor:
    """Of the busiest GPU of the rank that sets the pace. Communication and copies could hide behind its kernels."""
    step = job.slowest.replay.step
    nodes, steps = step.nodes, step.nodes.graph.steps
    gpus, linked = ints(nodes.frame, "gpu"), roofs.over_a_link(nodes)
    working = nodes.has("row") & ~linked
    if not nodes.graph.gpu_ns[working].sum():
        return Floor([], "the step runs no kernels")
    working &= gpus == np.bincount(gpus[working], nodes.graph.gpu_ns[working]).argmax()
    kernels = nodes.frame.select("category", time_ns=nodes.graph.gpu_ns / steps, roof_ns=roof_ns(step) / steps)
    is_unknown = pl.col("roof_ns").is_nan()
    by_kind = kernels.filter(working).group_by("category", maintain_order=True)
    sums = by_kind.agg(
        pl.sum("time_ns"),
        floor_ns=pl.when(is_unknown).then("time_ns").otherwise("roof_ns").sum(),
        unknown_ns=pl.col("time_ns").filter(is_unknown).sum(),
    )
    parts = [Part(*row) for row in sums.rows()]
    coverage, lacking = Floor(parts).coverage or 0, step.lacking_shapes()
    if coverage < (_LEAST_WITHOUT_SHAPES if lacking else _LEAST_KNOWN):
        return Floor([], lacking or "most kernels' bytes and FLOPs are unknown; pass --counters from Nsight Compute")

    exposed_ns, communicates = job.critical_path.gpu_ns, nodes.in_category("communication")
    parts.append(Part(COMMUNICATION, float(exposed_ns[communicates].sum()), 0))
    parts.append(
        Part(TRANSFERS, float(np.minimum(exposed_ns, nodes.graph.gpu_ns / steps)[linked & ~communicates].sum()), 0)
    )
    rest_ns = job.step_ns - sum(part.time_ns for part in parts)
    if rest_ns >= 0:
        parts.append(Part(IDLE, rest_ns, 0))
    else:  # Kernels of several streams ran side by side.
        parts.append(Part(OVERLAP, rest_ns, min(job.step_ns - sum(part.floor_ns for part in parts), 0)))
    return Floor([part for part in parts if round(part.time_ns)])


def roof_ns(step: Step) -> Reals:
    """Of each node, and never more than it took. NaN where unknown."""
    nodes, now_ns = step.nodes, step.nodes.graph.gpu_ns
    known = roofs.of(nodes, step.gpu)
    ns_per_byte = 1e9 / (step.gpu.times.device["peak_bytes_s"] or np.nan)
    multiplies = step.tensors.passes.products
    # Without its FLOPs, a product's bytes tell its roof only where they take most of its time.
    is_partial = multiplies & np.isnan(known.compute_ns) & ~(2 * known.memory_ns >= now_ns)
    least_ns = np.where(is_partial, np.nan, known.least_ns)
    least_ns = np.where(np.isnan(least_ns), kv_cache.read_bytes(step) * ns_per_byte, least_ns)
    # An engine's own norm or activation has no rule, but goes once over its arguments.
    streams = np.isnan(least_ns) & nodes.in_category("norm", "elementwise", "softmax", "quantization")
    if streams.any() and step.tensors.has_shapes:
        once_ns = nodes.numbers(pl.lit(per_name(nodes.frame["inputs"], _argument_bytes, pl.Float64))) * ns_per_byte
        is_plausible = streams & nodes.begins_op & (once_ns <= _BEATEN_BY_L2 * now_ns)
        least_ns = np.where(is_plausible, once_ns, least_ns)
    return np.minimum(least_ns, now_ns)


def _argument_bytes(inputs: str) -> float | None:
    tensors = matmul_shapes.tensors_of(inputs)
    return sum(own.nbytes for own in tensors) if tensors and all(own.dtype in ITEMSIZE for own in tensors) else None
