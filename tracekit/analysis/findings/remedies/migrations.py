"""Kernels that wait while unified memory is migrated to them, page by page."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from msgspec import Struct

from tracekit.analysis.findings.context import Context
from tracekit.analysis.findings.proposal import Proposal, ShorterOps
from tracekit.analysis.frames import DURATION, IS_KERNEL, ints
from tracekit.analysis.intervals import last_at_or_before, pick
from tracekit.hardware import efficiency

_MANAGED = (pl.col("source_memory") == "managed") | (pl.col("target_memory") == "managed")


class Migrations(Struct, frozen=True):
    count: int
    bytes: int
    kernel: str  # The one that waits longest.
    time_ns: int  # From the start of each kernel to the end of its last migration.


def find(context: Context) -> Iterator[Proposal]:
    """The driver's own copies have no launch. A prefetch moves the same bytes at the full rate of the link."""
    ops = context.timeline.links.gpu_ops
    moves = ops.select("gpu", "start_ns", "end_ns", "bytes").filter(
        ops.select((pl.col("kind") == "copy") & pl.col("api_call").is_null() & _MANAGED).to_series()
    )
    for (gpu,), own in moves.partition_by("gpu", as_dict=True).items():
        kernels = context.timeline.gpu_ops.filter(IS_KERNEL, gpu=gpu).sort("start_ns")
        during = last_at_or_before(ints(kernels, "start_ns"), ints(own, "start_ns"))
        during = np.where(ints(own, "start_ns") < pick(ints(kernels, "end_ns"), during), during, -1)
        sums = own.group_by(kernel=pl.Series(during)).agg(pl.len(), pl.sum("bytes"), done_ns=pl.max("end_ns"))
        sums = sums.filter(pl.col("kernel") >= 0).sort("kernel")
        if sums.is_empty():
            continue
        waiting = kernels[sums["kernel"]]
        waited_ns = waiting.select(pl.min_horizontal(sums["done_ns"] - pl.col("start_ns"), DURATION)).to_series()
        bytes_s = efficiency.pinned_bytes_s(context.timeline.links.gpus["compute_major"][gpu])
        waiting = waiting.with_columns(saved_ns=(waited_ns - sums["bytes"] * 1e9 / bytes_s).clip(0))
        name = context.timeline.short_names[waiting["name"][int(waited_ns.to_numpy().argmax())]]
        evidence = Migrations(int(sums["len"].sum()), int(sums["bytes"].sum()), name, int(waited_ns.sum()))
        yield Proposal("unified_memory", evidence, ShorterOps(waiting), at_most=True)
