"""What a budget can limit in a trace: each call of a range, each step, each launch of a kernel, and the whole."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from msgspec import Struct

from tracekit.analysis.compare import completeness, in_steps, numbered, per_call
from tracekit.analysis.frames import DURATION, IS_KERNEL, ids, ints, per_name, unknown
from tracekit.analysis.intervals import last_at_or_before, pick
from tracekit.analysis.kernels import names
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.tables.trace_facts import TraceFacts
from tracekit.analysis.tables.trace_tables import TraceTables
from tracekit.analysis.timeline import Timeline
from tracekit.analysis.traffic import roofline
from tracekit.model.budget import BYTE_SOURCES

_UNMARKED = ["optimizer", "launches", "given"]  # Of `found_by`.
_COMPUTES = pl.col("kind").is_in(["kernel", "graph"]) & pl.col("collective").is_null()
_OF_VARIANTS = {"time_ns": pl.Int64, "status": pl.String, "counted_bytes": pl.Int64}


class Measured(Struct, frozen=True):
    """Each frame has a column for every figure, and `warmup` and `cut_short`."""

    calls: pl.DataFrame
    steps: pl.DataFrame
    wholes: pl.DataFrame  # A row for each process.
    kernels: pl.DataFrame  # A row for each launch, if they were asked for or there is no timeline.
    summary: dict[str, Any]
    host_bound_ns: int  # Of `step_ns`.
    is_a_loop: bool
    has_work: bool
    has_clock: bool
    is_a_capture: bool  # Of a workload's variants.
    gpus: list[str]  # Their models.
    bytes_from: str  # One of `BYTE_SOURCES`.
    ranks: int
    job_size: int
    lost: str | None  # What is missing from its recordings.


class _Recording(NamedTuple):
    calls: pl.DataFrame
    steps: pl.DataFrame
    wholes: pl.DataFrame
    kernels: pl.DataFrame
    is_a_loop: bool
    has_clock: bool
    bytes_from: str
    lost: str | None


def measure(analysis: TraceTables, *, by_kernel: bool = False) -> Measured:
    outcomes = analysis.each(partial(_of_recording, by_kernel))
    recordings, facts = [each.result for each in outcomes], analysis.facts

    def stacked(name: str) -> pl.DataFrame:
        frames: list[pl.DataFrame] = [
            getattr(each.result, name).with_columns(recording=each.index) for each in outcomes
        ]
        return pl.concat(frames, how="diagonal_relaxed")

    # What a capture knows of its ranges: the time outside the profiler, the verdict, and bytes on a CPU.
    variants = analysis.variants.select(
        "time_ns", "status", name="range", counted_bytes=pl.when(pl.col("kernels").is_null()).then("hbm_bytes")
    )
    return Measured(
        calls=stacked("calls").join(variants, on="name", how="left", maintain_order="left"),
        steps=stacked("steps"),
        wholes=stacked("wholes"),
        kernels=stacked("kernels"),
        summary=analysis.summary.row(0, named=True),
        host_bound_ns=int(analysis.critical_path.filter(side="host")["time_ns"].sum()),
        is_a_loop=any(each.is_a_loop for each in recordings),
        has_work=not analysis.devices.is_empty(),
        has_clock=all(each.has_clock for each in recordings),
        is_a_capture=facts.manifest is not None,
        gpus=analysis.devices["name"].drop_nulls().unique().sort().to_list(),
        bytes_from=min((each.bytes_from for each in recordings), key=BYTE_SOURCES.index),
        ranks=len(analysis.job.ranks),
        job_size=completeness.job_size(analysis.job),
        lost=completeness.of_trace(analysis, (each.lost for each in recordings)),
    )


def _of_recording(by_kernel: bool, analysed: RecordingAnalysis) -> _Recording:
    timeline, missing = analysed.timeline, completeness.of_recording(analysed.timeline)
    threads = timeline.links.threads
    ended_ns = threads.origin_ns + pl.col("until") % threads.width_ns
    cut_short = (ended_ns > pl.lit(missing.pending_since_ns, pl.Int64)).fill_null(False)
    calls = per_call.of_ranges(analysed)
    computing = timeline.gpu_ops.filter(_COMPUTES)
    compute_ns = pl.when(pl.col("kernel_ns").is_not_null()).then(per_call.time_ns(computing, calls))
    return _Recording(
        calls=calls.with_columns(compute_ns=compute_ns, cut_short=cut_short),
        steps=_steps(analysed).with_columns(cut_short=cut_short),
        wholes=_wholes(timeline).with_columns(warmup=False, cut_short=missing.pending_since_ns is not None),
        kernels=_kernels(analysed, by_kernel or not timeline.has_clock).with_columns(cut_short=False),
        is_a_loop=bool((in_steps.loop(analysed)["found_by"] != "nothing").any()),
        has_clock=timeline.has_clock,
        bytes_from=_bytes_from(timeline),
        lost=missing.reason,
    )


def _bytes_from(timeline: Timeline) -> str:
    if timeline.counters is not None:
        return "counters"
    inputs = timeline.spans["inputs"].unique().drop_nulls().cast(pl.String)
    if timeline.recording.manifest or inputs.str.contains('"types"', literal=True).any():
        return "shapes"
    return "shapes without dtypes" if len(inputs) else "launches"


def _steps(analysed: RecordingAnalysis) -> pl.DataFrame:
    """Each with all that its process did since the step before, in a range or not, on any thread."""
    timeline, follows = analysed.timeline, pl.col("follows")
    # Steps that never follow one another have more work between them than in them. That is the loop's work too.
    any_follows, before = follows.any().over("family", "lane"), pl.col("until").shift().over("lane")
    steps = analysed.steps.sort("since").select(
        *("process", "family", "found_by", "lane", "until"),
        since=pl.coalesce(pl.when(follows | ~any_follows).then(before), "since"),
        warmup=pl.col("warmup") | (any_follows & ~follows),
    )

    def step_of(events: pl.DataFrame) -> pl.Series:
        at = ints(events, "owner_at")
        nth = last_at_or_before(ints(steps, "since"), at)
        on_its_thread = ids(np.where(at <= pick(ints(steps, "until"), nth), nth, -1))
        meanwhile = in_steps.number(analysed, steps, ints(events, "process"), at, at)
        has_steps = np.isin(at // timeline.links.threads.width_ns, ints(steps, "lane"))
        return on_its_thread.zip_with(pl.Series(has_steps), meanwhile)

    ops, stalls = timeline.gpu_ops, timeline.stalls_with_cost
    sums = _sums(timeline, ops, stalls, step_of(ops), step_of(stalls))
    steps = steps.with_columns(group=pl.int_range(pl.len()), host_ns=pl.col("until") - pl.col("since"))
    return steps.join(sums.drop("host_ns"), on="group", maintain_order="left")


def _wholes(timeline: Timeline) -> pl.DataFrame:
    ops, stalls = timeline.gpu_ops, timeline.stalls_with_cost
    sums = _sums(timeline, ops, stalls, ops["process"].fill_null(0), stalls["process"].fill_null(0))
    return sums.rename({"group": "process"})


def _kernels(analysed: RecordingAnalysis, wanted: bool) -> pl.DataFrame:
    timeline = analysed.timeline
    ops = timeline.gpu_ops.filter(IS_KERNEL) if wanted else timeline.gpu_ops.clear()
    rows = ops.select(
        "process",
        group=pl.int_range(pl.len()),
        name=per_name(ops["name"], names.short_name, pl.String),
        in_range=pl.col("range_call").is_not_null(),
        since="owner_at",
        until="owner_at",
    )
    sums = _sums(timeline, ops, timeline.stalls_with_cost.clear(), rows["group"], rows["group"].clear())
    return in_steps.with_warmup(analysed, rows).join(sums, on="group", maintain_order="left")


def _sums(
    timeline: Timeline, ops: pl.DataFrame, stalls: pl.DataFrame, op_groups: pl.Series, stall_groups: pl.Series
) -> pl.DataFrame:
    """The figures of each `group` that has GPU work."""
    counted = {"kernels": "kernel", "copies": "copy", "memsets": "memset", "opaque_graph_runs": "graph"}
    work = (
        timeline.with_traffic(ops)
        .lazy()
        .select(
            *roofline.addends(),
            *((pl.col("kind") == kind).cast(pl.Int64).alias(name) for name, kind in counted.items()),
            *("start_ns", "end_ns"),
            launches=pl.col("leading").cast(pl.Int64),
            work_ns=DURATION,
            kernel_ns=pl.when(IS_KERNEL).then(DURATION),
            compute_ns=pl.when(_COMPUTES).then(DURATION),
            group=op_groups.cast(pl.Int64),
        )
    )
    groups = work.drop_nulls("group").group_by("group")
    sums = groups.agg(
        pl.exclude("start_ns", "end_ns").sum(), gpu_span_ns=pl.max("end_ns") - pl.min("start_ns")
    ).collect()
    stalled = stalls.group_by(group=stall_groups.cast(pl.Int64))
    waits = stalled.agg(pl.sum("host_wait_ns", "idle_caused_ns"), stalls=pl.len().cast(pl.Int64))
    of_stalls = ["stalls", "host_wait_ns", "idle_caused_ns"]
    figures = roofline.totals(sums).join(waits, on="group", how="left").with_columns(pl.col(of_stalls).fill_null(0))
    figures = figures.with_columns(
        pl.lit(None, dtype).alias(name) for name, dtype in (_OF_VARIANTS | {"host_ns": pl.Int64}).items()
    )
    if not timeline.has_host:
        figures = unknown(figures, ["launches", *of_stalls])
    if not timeline.has_clock:
        figures = unknown(figures, ["gpu_span_ns", "copies", "memsets"])
    return figures if TraceFacts.of(timeline).has_durations else unknown(figures, ["kernel_ns", "compute_ns"])


def steady_calls(calls: pl.DataFrame) -> pl.DataFrame:
    """Without warm-up. A layer or a size is never warm-up for another, however much slower it is."""
    if not calls["warmup"].any():
        return calls
    alike = pl.when(pl.col("family").is_in(list(numbered.counters(calls)))).then("family").otherwise("name")
    return calls.with_columns(alike=alike).filter(~in_steps.is_left_out("alike", "recording", "process"))


def steady_steps(steps: pl.DataFrame) -> pl.DataFrame:
    """Without warm-up, and without the last of several unmarked steps, which also holds what follows the loop."""
    steps = steps.filter(~in_steps.is_left_out("recording", "process"))
    is_last = pl.col("until") == pl.max("until").over("recording", "lane")
    has_others = pl.len().over("recording", "lane") > 2
    return steps.filter(~(is_last & has_others & pl.col("found_by").is_in(_UNMARKED)))


def steady_kernels(kernels: pl.DataFrame) -> pl.DataFrame:
    return kernels.filter(~in_steps.is_left_out("name", "recording", "process"))
