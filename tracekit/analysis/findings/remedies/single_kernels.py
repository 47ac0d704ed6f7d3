"""Single kernels that are far below their roofline, or at it."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from msgspec import Struct

from tracekit.analysis.findings.context import Context
from tracekit.analysis.findings.finding import Saving
from tracekit.analysis.findings.proposal import KnownSaving, Proposal, ShorterOps
from tracekit.analysis.findings.remedies import diagnosed_kernels, known_changes
from tracekit.analysis.frames import DURATION, IS_KERNEL, ints
from tracekit.analysis.intervals import Bools
from tracekit.analysis.kernels import classifier
from tracekit.analysis.replay.changes.tf32 import NoTensorCores
from tracekit.analysis.timeline import chains
from tracekit.hardware.efficiency import ATTAINABLE_BANDWIDTH, ATTAINABLE_FLOPS, KernelTimes

_LONG_ENOUGH_NS = 20_000  # In a shorter kernel, starting and stopping outweigh the roofline.
_BELOW = {"memory": 0.5, "compute": 0.25}
_AT = {"memory": 0.8, "compute": 0.65}
_SAME_WORK = ["gpu", "name", "memory_ns", "flops"]  # A few slow runs of it are not the kernel's fault.
_COLUMNS = ["name", "gpu", "range_call", "bound", "roof_ns", "memory_ns", "fits_l2", "flops", "start_ns", "end_ns"]
_MOST_KERNELS = 20


class AgainstRoofline(Struct, frozen=True):
    name: str
    time_ns: float  # Of one launch.
    share: float
    bound: str


class BelowRoofline(Struct, frozen=True):
    kernel: AgainstRoofline
    origin: str
    strided: bool


def find(context: Context) -> Iterator[Proposal]:
    ops = context.timeline.gpu_ops
    rows = np.flatnonzero(ints(ops, IS_KERNEL & (DURATION >= _LONG_ENOUGH_NS)))
    if not len(rows):
        return
    ops = context.timeline.with_traffic(ops[rows])
    kernels = context.labelled(ops.select(*_COLUMNS, ns=DURATION)).with_columns(row=rows)
    # Kernels that run side by side share the roofline.
    before = (pl.col("end_ns").cum_max().shift().over("gpu") - pl.col("start_ns")).fill_null(0)
    after = (pl.col("end_ns") - pl.col("start_ns").shift(-1).over("gpu")).fill_null(0)
    bound, reached = pl.col("bound").cast(pl.String), pl.col("roof_ns") / pl.median("ns").over(_SAME_WORK)
    kernels = kernels.with_columns(
        below=(reached < bound.replace_strict(_BELOW, default=None))
        & (pl.max_horizontal(before, after) < 0.2 * DURATION),
        at=reached >= bound.replace_strict(_AT, default=None),
    )
    kernels = kernels.filter(~((bound == "memory") & pl.col("fits_l2").fill_null(False)))
    if not context.replays:
        yield from _no_tensor_cores(context, ops)
        kernels = kernels.filter(~pl.Series(np.isin(ints(kernels, "row"), rows[_could_use_tf32(context, ops)])))
    yield from _below(context, kernels.filter("below"))
    yield from _at(context, kernels.filter("at"))


def _without_other_advice(context: Context, kernels: pl.DataFrame) -> pl.DataFrame:
    """Asked last, as it prices every change that could replace a kernel."""
    if kernels.is_empty():
        return kernels
    kernels = kernels.join(known_changes.advised(context), on="name", how="anti", maintain_order="left")
    return kernels.filter(~pl.col("name").cast(pl.String).is_in(diagnosed_kernels.faults(context)["name"].implode()))


def _could_use_tf32(context: Context, ops: pl.DataFrame) -> Bools:
    with_tf32 = [gpu for gpu, device in context.devices.items() if device["tf32_tensor_flops_s"]]
    plain = (pl.col("math_dtype") == "float32") & ~pl.col("tensor_cores") & pl.col("gpu").is_in(with_tf32)
    plain &= pl.col("bound").ne_missing("memory") & (pl.lit(classifier.categories(ops)) == "matmul")
    return ops.select(plain.fill_null(False)).to_series().to_numpy()


def _no_tensor_cores(context: Context, ops: pl.DataFrame) -> Iterator[Proposal]:
    """With no step to replay, what TF32 takes off the matmuls' own time."""
    for (gpu,), own in ops.filter(_could_use_tf32(context, ops)).partition_by("gpu", as_dict=True).items():
        times, now_ns = KernelTimes(context.devices[gpu]), ints(own, DURATION)
        flops = times.flops_in("matmul", "fp32", now_ns)
        new_ns = times.time_ns("matmul", "tf32", flops, ints(own, "hbm_bytes").clip(0))
        own = own.with_columns(saved_ns=np.maximum(now_ns - new_ns, 0))
        yield Proposal("no_tensor_cores", NoTensorCores(len(own), 0, now_ns.sum()), ShorterOps(own), change="tf32")


def _below(context: Context, kernels: pl.DataFrame) -> Iterator[Proposal]:
    """Nobody can change a vendor's kernel, and the trace does not show that another would do better."""
    if kernels.is_empty():
        return
    attainable = pl.when(bound="memory").then(ATTAINABLE_BANDWIDTH).otherwise(ATTAINABLE_FLOPS)
    kernels = _without_other_advice(context, kernels.filter(~classifier.each_is(kernels["name"], "of_vendor")))
    kernels = kernels.with_columns(saved_ns=(pl.col("ns") - pl.col("roof_ns") / attainable).clip(0))
    groups = sorted(kernels.partition_by("name", "bound"), key=lambda own: -own["saved_ns"].sum())
    for own in groups[:_MOST_KERNELS]:
        ops = context.timeline.gpu_ops[own["row"]].with_columns(own["saved_ns"])
        name, api, op = ops.select("name", "api", "op").row(0)
        origin, kernel = classifier.origin(name, api, op), _against_roofline(context, own)
        if origin not in classifier.VENDORS:
            evidence = BelowRoofline(kernel, origin, classifier.classify(name).strided)
            yield Proposal("below_roof", evidence, ShorterOps(ops), at_most=True, subject=kernel.name)


def _at(context: Context, kernels: pl.DataFrame) -> Iterator[Proposal]:
    """A range that is mostly one such kernel. One in a chain is at its roofline only because it moves too much."""
    if kernels.is_empty():
        return
    by_call = (
        context.timeline.gpu_ops.lazy().filter(IS_KERNEL).group_by("gpu", "range_call").agg(DURATION.sum().alias("ns"))
    )
    ranges = context.labelled(by_call.collect(engine="in-memory")).group_by("gpu", "range").agg(range_ns=pl.sum("ns"))
    kernels = kernels.join(ranges, on=["gpu", "range"], nulls_equal=True, maintain_order="left")
    kernels = kernels.filter(2 * pl.sum("ns").over("gpu", "range", "name", "bound") >= pl.col("range_ns"))
    if context.replays:  # In a whole program, one part's kernel is no news.
        variants = [replay.series.family for replay in context.replays if context.is_unrelated(replay)]
        is_most = 2 * pl.sum("ns").over("name") >= context.kernel_ns
        kernels = kernels.filter(pl.col("range").cast(pl.String).is_in(variants) | is_most)
    if len(kernels):
        kernels = kernels.filter(~np.isin(ints(kernels, "row"), chains.chained(chains.find(context.timeline))))
    for own in _without_other_advice(context, kernels).partition_by("gpu", "range", "name", "bound"):
        kernel, saving = _against_roofline(context, own), Saving(0, 0 if context.replays else None)
        if kernel.share >= _AT[kernel.bound] and 2 * own["ns"].sum() >= own["range_ns"][0]:
            ops = context.timeline.gpu_ops[own["row"]]
            yield Proposal("at_roof", kernel, KnownSaving(ops, saving), subject=kernel.name, family=own["range"][0])


def _against_roofline(context: Context, launches: pl.DataFrame) -> AgainstRoofline:
    name, bound = launches["name", "bound"].row(0)
    time_ns, roof_ns = float(launches["ns"].sum()), float(launches["roof_ns"].sum())
    return AgainstRoofline(context.timeline.short_names[name], time_ns / len(launches), roof_ns / time_ns, bound)
