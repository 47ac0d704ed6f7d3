"""The `diagnoses` table, and what each cause costs a capture's variants."""

import polars as pl

from tracekit.analysis.diagnosis import diagnosed
from tracekit.analysis.frames import DURATION
from tracekit.analysis.kernels import names
from tracekit.analysis.linking.threads import inside
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.tables.trace_tables import TraceTables
from tracekit.model import tables
from tracekit.model.tables.declaration import First, Part

VARIANT_CAUSES = Part("variant_causes", First(["range", "cause"]))  # Savings are per call.
_SAVING = (pl.col("saving_share") * pl.col("time_ns")).round().cast(pl.Int64)
_DESCRIBED = ["limiter", "limiter_share", "evidence", "fix", "at_most", "source", "command"]


def diagnoses_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    launches = analysed.once(diagnosed.launches)
    return _by_kernel(launches.with_columns(saving_ns=_SAVING, launches=pl.col("rows").list.len().cast(pl.Int64)))


def _by_kernel(rows: pl.DataFrame) -> pl.DataFrame:
    """Times are still sums. Launches whose saving is unknown count only where no launch has a known one."""
    priced = pl.col("saving_ns").is_not_null()
    return (
        rows.filter(priced | ~priced.any().over("name", "cause"))
        .sort("saving_ns", "time_ns", descending=True, maintain_order=True)
        .group_by("name", "cause", maintain_order=True)
        .agg(
            pl.first(*_DESCRIBED),
            pl.sum("time_ns", "launches"),
            saving_ns=pl.when(priced.any()).then(pl.sum("saving_ns")),
        )
    )


def diagnoses_table(analysis: TraceTables) -> pl.DataFrame:
    rows = _by_kernel(analysis.rows(tables.DIAGNOSES))
    saving = pl.col("saving_ns").fill_null(0)
    order = [-saving.max().over("name"), -pl.max("time_ns").over("name"), pl.col("name"), -saving, pl.col("cause")]
    return (
        rows.with_columns(kernel=pl.Series([names.short_name(name) for name in rows["name"]], dtype=pl.String))
        .sort(order)
        .with_columns((pl.col("saving_ns", "time_ns") / pl.col("launches")).round())
    )


def variant_causes_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    timeline = analysed.timeline
    manifest, ops = timeline.recording.manifest, timeline.gpu_ops
    causes = [pl.DataFrame(schema={"range": pl.String, "cause": pl.String, "saving_ns": pl.Int64})]
    if manifest:
        launches = analysed.once(diagnosed.launches).select("cause", "saving_share", "rows").explode("rows")
        launches = launches.hstack(ops.select("at", "owner_at", time_ns=DURATION)[launches["rows"]])
        if launches.is_empty():
            return causes[0]
        for name in {run.range for run in manifest.runs if run.range}:
            calls = timeline.spans.filter(kind="range", name=name)
            by_cause = launches.filter(inside(calls, launches)).group_by(pl.lit(name).alias("range"), "cause")
            causes.append(by_cause.agg(saving_ns=_SAVING.sum() // max(len(calls), 1)))
    return pl.concat(causes)
