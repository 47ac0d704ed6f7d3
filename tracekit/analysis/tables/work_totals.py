"""The GPU's work in all, and by range, op, step and kind of copy."""

import polars as pl

from tracekit.analysis.frames import DURATION
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.tables import memory_peak, steady_step, step_limits, sums
from tracekit.analysis.tables.trace_tables import TraceTables
from tracekit.model import tables

_COPY_KIND = ["direction", "source_memory", "target_memory"]


def summary_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    stalls = analysed.timeline.stalls_with_cost.select(
        pl.len().cast(pl.Int64).alias("stalls"), pl.sum("host_wait_ns", "idle_caused_ns")
    )
    return analysed.rollup.by().hstack(stalls)


def summary_table(analysis: TraceTables) -> pl.DataFrame:
    facts = analysis.facts
    totals = sums.figures(analysis.rows(tables.SUMMARY), facts)
    totals = totals.hstack(steady_step.figures(analysis.job)).hstack(memory_peak.highest(analysis).drop("rank"))
    totals = totals.hstack(step_limits.figures(analysis.job))
    return totals.with_columns(launch_blocking=facts.launch_blocking, partial=facts.partial)


def ranges_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    return analysed.range_sums


def ranges_table(analysis: TraceTables) -> pl.DataFrame:
    ranges = sums.of_ranges(analysis.rows(tables.RANGES), analysis.facts)
    return ranges.sort(-pl.col("work_ns"), -pl.col("host_ns"), "name")


def ops_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    launched = analysed.timeline.gpu_ops.select("op", "op_call").drop_nulls()
    calls = launched.group_by("op").agg(calls=pl.n_unique("op_call").cast(pl.Int64))
    return analysed.rollup.by("op").join(calls, on="op").rename({"op": "name"})


def ops_table(analysis: TraceTables) -> pl.DataFrame:
    return sums.figures(analysis.rows(tables.OPS), analysis.facts).sort(-pl.col("kernel_ns"), "name")


def steps_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    return analysed.steps.with_columns(end_ns="done_ns")


def steps_table(analysis: TraceTables) -> pl.DataFrame:
    return sums.figures(analysis.rows(tables.STEPS), analysis.facts)


def copies_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    copies = analysed.timeline.gpu_ops.lazy().filter(kind="copy").group_by(_COPY_KIND)
    return copies.agg(
        count=pl.len().cast(pl.Int64),
        bytes=pl.sum("bytes"),
        total_ns=DURATION.sum(),
        sized_ns=DURATION.filter(pl.col("bytes").is_not_null()).sum(),
    ).collect(engine="in-memory")


def copies_table(analysis: TraceTables) -> pl.DataFrame:
    sized = pl.col("sized_ns") > 0
    copies = analysis.rows(tables.COPIES).with_columns(
        bytes=pl.when(sized | (pl.col("bytes") > 0)).then("bytes"),
        bandwidth_bytes_s=pl.when(sized).then(pl.col("bytes") * 1e9 / pl.col("sized_ns")),
    )
    return copies.sort(-pl.col("total_ns"), *_COPY_KIND)
