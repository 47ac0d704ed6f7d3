"""The diagnoses of a timeline's kernels. Launches that are alike are diagnosed once."""

from collections.abc import Iterator
from typing import Any

import polars as pl
from msgspec.structs import asdict

from tracekit.analysis.diagnosis import fixes, rules
from tracekit.analysis.diagnosis.case import LONG_ENOUGH_NS, Case, Diagnosis, Residency
from tracekit.analysis.diagnosis.utilization import Utilization
from tracekit.analysis.frames import DURATION, IS_KERNEL
from tracekit.analysis.kernels import classifier, resources
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.timeline import Timeline
from tracekit.hardware import occupancy, peaks
from tracekit.model import schema
from tracekit.model.kernel_counters import KernelCounters

_SCHEMA: schema.Schema = {
    "name": pl.String,
    "gpu": pl.Int64,
    "cause": pl.String,
    "limiter": pl.String,
    "limiter_share": pl.Float64,
    "evidence": pl.String,
    "fix": pl.String,
    "saving_share": pl.Float64,  # Of each launch's time.
    "at_most": pl.Boolean,
    "source": pl.String,
    "command": pl.String,
    "measured": pl.Boolean,  # It rests on how busy the units were, and not on the launch and its roofline alone.
    "has_scale": pl.Boolean,  # Its roofline is known, or how many of its blocks the GPU holds.
    "editable": pl.Boolean,  # The user wrote it.
    "time_ns": pl.Int64,  # Of all the launches.
    "rows": pl.List(pl.Int64),  # The launches, as rows of the timeline's `gpu_ops`.
}
_ALIKE = ["name", "gpu", "blocks", "threads", "registers", "shared_bytes", "memory_ns", "flops", "counters_id"]
_OVERLAPPED = 0.2  # Of a kernel's time. Kernels that run side by side fill the GPU together.


def launches(analysed: RecordingAnalysis) -> pl.DataFrame:
    """One row for each set of launches that are alike, and cause; of its causes, the largest saving first."""
    timeline = analysed.timeline
    gpus = timeline.links.gpus
    roofs = peaks.resolve(gpus, timeline.peaks.bandwidth_gb_s, timeline.peaks.tflop_s).select(*peaks.UNITS)
    devices = gpus.hstack(roofs).rows(named=True)
    rows = [
        row
        for launch in _alike(timeline).iter_rows(named=True)
        if not _waits_on_purpose(launch["name"])
        for row in _rows(launch, devices[launch["gpu"]], timeline)
    ]
    return pl.DataFrame(rows, schema=_SCHEMA)


def _waits_on_purpose(name: str) -> bool:
    """A collective takes few SMs by design, and its time is that of the links and of its peers."""
    kernel = classifier.classify(name)
    return kernel.communicates or kernel.waits_on_purpose


def _alike(timeline: Timeline) -> pl.DataFrame:
    def size(part: str) -> pl.Expr:
        return pl.col(f"{part}_x").cast(pl.Int64) * pl.col(f"{part}_y") * pl.col(f"{part}_z")

    profiled = pl.col("counters_id").is_not_null()
    before = (pl.col("end_ns").cum_max().shift().over("gpu") - pl.col("start_ns")).fill_null(0)
    after = (pl.col("end_ns") - pl.col("start_ns").shift(-1).over("gpu")).fill_null(0)
    alone = pl.max_horizontal(before, after) < _OVERLAPPED * DURATION
    worth_it = timeline.alike.select(IS_KERNEL & (profiled | (DURATION >= LONG_ENOUGH_NS))).to_series()
    rows = worth_it[timeline.gpu_ops["like"]].arg_true()
    alike = (
        timeline.with_traffic(timeline.gpu_ops[rows])
        .lazy()
        .with_columns(row=rows)
        .filter(profiled | alone)
        .with_columns(blocks=size("grid"), threads=size("block"))
        .group_by(_ALIKE, maintain_order=True)
        .agg(
            pl.first("hbm_bytes", "roof_ns", "fits_l2", "tensor_cores", "api", "op", "block_x"),
            median_ns=DURATION.median().cast(pl.Int64),
            time_ns=DURATION.sum(),
            rows="row",
        )
        .collect(engine="in-memory")
    )
    counters = timeline.counters.counters if timeline.counters else schema.conform(schema.COUNTERS)
    return alike.join(
        counters.drop("hbm_bytes"), left_on="counters_id", right_on="correlation", how="left", maintain_order="left"
    )


def _rows(launch: dict[str, Any], device: dict[str, Any], timeline: Timeline) -> Iterator[dict[str, Any]]:
    case, name = _case(launch, device), launch["name"]
    diagnoses = rules.diagnose(case, profiled=launch["counters_id"] is not None)
    if not diagnoses:
        return
    load = Utilization.of(case)
    lacks_counters = rules.lacks_counters(case) and not resources.is_amd(device["name"])
    is_whole_warps = launch["block_x"] == case.threads and case.threads in (32, 64, 128, 256, 512, 1024)
    like_triton = is_whole_warps and not timeline.has_clock
    origin = classifier.origin(name, launch["api"], launch["op"])
    written_in = fixes.language(name, origin, launch["op"], launch["kernel_line"], like_triton)
    for diagnosis in diagnoses:
        shown = load.overall if load and diagnosis.cause in ("small_grid", "too_short") else load
        running = shown.running if shown and diagnosis.cause == "too_short" else 1  # As its evidence counts.
        yield asdict(diagnosis) | {
            **{column: launch[column] for column in ("name", "gpu", "time_ns", "rows")},
            "limiter": shown and shown.limiter,
            "limiter_share": shown and shown.highest * running,
            "fix": fixes.fix(diagnosis, written_in, name, lacks_counters, timeline.platform.framework),
            "source": _source(diagnosis, launch),
            "command": fixes.command(name, (device["compute_major"], device["compute_minor"]))
            if lacks_counters
            else None,
            "measured": load is not None,
            "has_scale": case.roof_share is not None or case.residency is not None,
            "editable": written_in in ("cuda", "triton"),
        }


def _source(diagnosis: Diagnosis, launch: dict[str, Any]) -> str | None:
    """A cause that sits at no one line is placed at the kernel's first."""
    line: str | None = launch.get(f"{diagnosis.cause}_line") or launch["kernel_line"]
    return line


def _case(launch: dict[str, Any], device: dict[str, Any]) -> Case:
    time_ns, kernel = launch["median_ns"], classifier.classify(launch["name"])
    capability = (device["compute_major"], device["compute_minor"])
    is_known = None not in capability and not resources.is_amd(device["name"])
    tensor_flops_s = device["tf32_tensor"] or device["fp16_tensor"]

    def share_of_time(ns: float | None) -> float | None:
        return min(ns / time_ns, 1) if ns is not None and time_ns else None

    return Case(
        time_ns=time_ns,
        counters=KernelCounters(**{name: launch[name] for name in KernelCounters.__struct_fields__}),
        blocks=launch["blocks"],
        threads=launch["threads"],
        registers=launch["registers"],
        shared_bytes=launch["shared_bytes"],
        residency=_residency(launch, capability) if is_known else None,
        dram_bytes=launch["hbm_bytes"],
        roof_share=share_of_time(launch["roof_ns"]),
        bandwidth_share=share_of_time(launch["memory_ns"]),
        multiplies=kernel.multiplies or kernel.category == "attention" or bool(launch["tensor_cores"]),
        sms=device["sms"],
        capability=capability if is_known else None,
        tensor_speedup=tensor_flops_s / device["fp32"] if tensor_flops_s and device["fp32"] else None,
    )


def _residency(launch: dict[str, Any], capability: tuple[int, int]) -> Residency | None:
    shape = (launch["threads"], launch["registers"], launch["shared_bytes"])
    if None in shape or not (fits := occupancy.theoretical(*capability, *shape)):
        return None
    blocks, limit = occupancy.resident_blocks(occupancy.ARCHITECTURES[capability], *shape)
    return Residency(blocks, occupancy=fits[0], limit=limit)
