"""The steady step with no profiler: its time, what bounds it, and the plan that shortens it."""

import numpy as np
import polars as pl

from tracekit.analysis.collectives.job import Job
from tracekit.analysis.findings.places import Places
from tracekit.analysis.frames import ints
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.replay import Replay
from tracekit.analysis.replay.step_graph import HELD_NS, Reals
from tracekit.analysis.tables import step_limits
from tracekit.analysis.tables.declared import from_records
from tracekit.analysis.tables.trace_tables import TraceTables
from tracekit.model import tables

_STEP = pl.Schema(
    {
        **dict.fromkeys(["step_ns", "profiled_step_ns", "steady_steps", "startup_ns"], pl.Int64()),
        **dict.fromkeys(["step_family", "step_found_by", "step_reason", "other_step"], pl.String()),
        "mfu": pl.Float64(),
    }
)
_PEAK_OF = {
    "float16": "fp16_tensor",
    "bfloat16": "bf16_tensor",
    "float8": "fp8_tensor",
    "float4": "fp4_tensor",
    "float64": "fp64_tensor",
}
_KNOWN_FLOPS = 0.9  # Of the time of matmuls, convolutions and attention.


def figures(job: Job) -> pl.DataFrame:
    """Of the rank that sets the pace."""
    _, analysed = job.slowest
    row: dict[str, object] = {"step_reason": None if job.replays else analysed.no_replay}
    all_series = [each.slowest.replay.series for each in job.replays] or analysed.series
    if all_series:
        main = all_series[0]
        row |= {"profiled_step_ns": round(main.period_ns), "steady_steps": round(main.steps * job.repeats)}
        row |= {"step_family": main.family, "step_found_by": main.found_by, "startup_ns": _startup_ns(analysed)}
        row |= {"other_step": main.other_step}
    if job.replays:
        step_ns = job.replays[0].step_ns
        row |= {"step_ns": round(step_ns), "mfu": _mfu(job.replays[0].slowest.replay, step_ns)}
    return pl.DataFrame([row], schema=_STEP)


def _startup_ns(analysed: RecordingAnalysis) -> int | None:
    """From the first event of the trace to its first steady step."""
    if not analysed.series or analysed.timeline.windows or analysed.timeline.recording.manifest:
        return None
    return min(each.start_ns for each in analysed.series) - int(analysed.timeline.links.threads.origin_ns)


def _mfu(replay: Replay, step_ns: float) -> float | None:
    """The time that the step's FLOPs would take at the peak of their dtypes, over the step's."""
    nodes, device = replay.nodes, replay.step.gpu.times.device
    products = nodes.in_category("matmul", "convolution", "attention")
    if nodes.where(kind="graph").any() or not products.any():
        return None
    peaks = {dtype: device[f"{unit}_flops_s"] for dtype, unit in _PEAK_OF.items()}
    peaks["float64"] = peaks["float64"] or device["fp64_flops_s"]
    in_fp32 = (
        pl.when(pl.col("tensor_cores"))
        .then(device["tf32_tensor_flops_s"])
        .fill_null(pl.lit(replay.step.gpu.times.flops_s("fp32")))
    )
    dtype = pl.col("math_dtype").cast(pl.String)
    peak = (
        pl.when(dtype == "float32")
        .then(in_fp32)
        .otherwise(dtype.replace_strict(peaks, default=None, return_dtype=pl.Int64))
    )
    at_peak_ns = nodes.numbers(pl.col("flops") * 1e9 / peak)[products]
    known, gpu_ns = ~np.isnan(at_peak_ns) | nodes.kernel_is("helper")[products], replay.graph.gpu_ns[products]
    if gpu_ns[known].sum() < _KNOWN_FLOPS * gpu_ns.sum() or not np.nansum(at_peak_ns):
        return None
    return float(np.nansum(at_peak_ns)) / replay.graph.steps / step_ns / len(replay.gpus)


def plan_table(analysis: TraceTables) -> pl.DataFrame:
    rank, _ = analysis.job.slowest
    return from_records(tables.PLAN, (stage._asdict() | {"rank": rank} for stage in analysis.plan_stages))


def critical_path_table(analysis: TraceTables) -> pl.DataFrame:
    if not analysis.job.replays:
        return from_records(tables.CRITICAL_PATH, [])
    job = analysis.job.replays[0]
    nodes, host, path = job.slowest.replay.nodes, job.slowest.replay.step.host, job.critical_path
    label = Places(analysis.job.recording_of(job.slowest).timeline).label
    paused = host.pause_ns > 0  # A pause is in whatever the host did then, not in the launch that ends it.
    gap_ns = nodes.graph.gap_ns
    held_ns = (
        path.gpu_ns
        * np.where((gap_ns > HELD_NS) | nodes.is_stall, gap_ns, 0)
        / np.maximum(gap_ns + nodes.graph.gpu_ns, 1)
    )

    def piece(places: pl.DataFrame, side: str, ns: Reals, *, unexplained: bool = False) -> pl.DataFrame:
        return places.select("range_call", "op", side=pl.lit(side), unexplained=unexplained, ns=ns)

    # A graph's launch is the host's work for all its kernels, and not for the op of the first.
    launches = nodes.frame.with_columns(op=pl.when(pl.col("role").ne_missing("graph")).then("op"))
    sides = [
        piece(nodes.frame, "gpu", path.gpu_ns - held_ns),
        piece(nodes.frame, "gpu", held_ns, unexplained=True),
        piece(launches, "host", path.host_ns).filter(~paused),
        piece(host.midway(paused), "host", path.host_ns[paused]),
    ]
    pieces = pl.concat(sides).filter(pl.col("ns") > 0)
    keys = ["side", "unexplained", "op"]
    rows = pieces.group_by(keys, range=label(pieces["range_call"]), maintain_order=True).agg(pl.sum("ns"))
    rows = rows.sort("ns", descending=True, maintain_order=True)
    time_ns = np.diff(ints(rows, pl.col("ns").cum_sum().round()), prepend=0)
    time_ns[:1] += round(job.step_ns) - time_ns.sum()
    return rows.with_columns(time_ns=time_ns, rank=pl.lit(job.slowest.rank, pl.Int64))


def stages_table(analysis: TraceTables) -> pl.DataFrame:
    if not analysis.rows(tables.STEPS)["stage"].count():
        return from_records(tables.STAGES, [])
    time_ns = pl.col("time_ns")
    percentiles = {f"p{nth}_ns": time_ns.quantile(nth / 100, "linear").round() for nth in (50, 90, 99)}
    stages = analysis.steps.drop_nulls("stage").group_by("stage")
    figures = stages.agg(
        pl.mean("batch", "tokens"), steps=pl.len(), total_ns=time_ns.sum(), max_ns=time_ns.max(), **percentiles
    )
    figures = figures.join(step_limits.of_stages(analysis.job, figures["stage"].to_list()), on="stage", how="left")
    return figures.sort("total_ns", "stage", descending=True)
