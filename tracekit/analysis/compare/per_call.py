"""Figures for each call of each range, which budgets and comparisons need and totals hide."""

import numpy as np
import polars as pl

from tracekit.analysis.compare import in_steps, numbered
from tracekit.analysis.frames import DURATION, IS_KERNEL, ints, per_name
from tracekit.analysis.intervals import running_sums
from tracekit.analysis.kernels import names
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.tables import sums
from tracekit.analysis.tables.trace_facts import TraceFacts
from tracekit.analysis.timeline import Timeline
from tracekit.analysis.timeline.rollup import outermost


def of_ranges(analysed: RecordingAnalysis, between: str | None = None) -> pl.DataFrame:
    """With `between`, each stretch from one outermost range to the next is a call of that name."""
    timeline, manifest = analysed.timeline, analysed.timeline.recording.manifest
    ranges = timeline.spans.filter(kind="range")
    calls = outermost(ranges).select(pl.col("name").cast(pl.String), "id", "process", "since", "until")
    if between:
        roots = outermost(ranges, "kind").filter(pl.col("at") == pl.col("owner_at"))
        last_ended = pl.col("until").shift().over("process", "thread")
        stretches = roots.select(pl.lit(between).alias("name"), "process", since=last_ended, until="since")
        calls = pl.concat([calls, stretches.drop_nulls("since")], how="diagonal")
    totals = of_stretches(analysed, in_steps.with_warmup(analysed, calls))
    return numbered.with_family(totals, {run.range for run in manifest.runs if run.range} if manifest else set())


def of_stretches(analysed: RecordingAnalysis, stretches: pl.DataFrame) -> pl.DataFrame:
    """Adds their totals to stretches of the threads' axis that begin and end where ranges or steps do."""
    timeline = analysed.timeline
    places = _with_rank(stretches, timeline).with_columns(lane=pl.col("since") // timeline.links.threads.width_ns)
    return sums.of_ranges(analysed.rollup.per_call(stretches).hstack(places), TraceFacts.of(timeline))


def time_ns(ops: pl.DataFrame, calls: pl.DataFrame) -> pl.Series:
    """Of those `ops` that each call launched, on its own thread or on an autograd thread that works for it."""
    ops = ops.select("at", "owner_at", "start_ns", "end_ns")
    lent = ops.filter(pl.col("at") != pl.col("owner_at")).with_columns(at="owner_at")
    ops = pl.concat([ops, lent]).sort("at")
    running_ns = running_sums(ints(ops, DURATION))
    first, last = (np.searchsorted(ints(ops, "at"), ints(calls, side)) for side in ("since", "until"))
    return pl.Series(running_ns[last] - running_ns[first])


def of_kernels(analysed: RecordingAnalysis, steps: pl.DataFrame) -> pl.DataFrame:
    """Each kernel's count and time in each call of the innermost range and in each of `steps`.

    Its `key` is the same in every format.
    """
    timeline, at = analysed.timeline, ints(analysed.timeline.gpu_ops, "at")
    step = in_steps.number(analysed, steps, ints(timeline.gpu_ops, "process"), at, at)
    ops = timeline.gpu_ops.lazy().with_columns(step=step)
    kernels = ops.filter(IS_KERNEL).group_by("name", "process", "range_call", "step")
    each = _with_rank(kernels.agg(count=pl.len(), ns=DURATION.sum()).collect(), timeline)
    return each.select(
        *("rank", "range_call", "step", "count", "ns"),
        key=per_name(each["name"], names.canonical, pl.String),
        name=pl.col("name").cast(pl.String),
        short_name=per_name(each["name"], names.short_name, pl.String),
    )


def of_spans(timeline: Timeline) -> pl.DataFrame:
    """By its id, each span's `name` and `parent`, and the `call` that a range counts in: the outermost of its name."""
    spans = timeline.links.spans.calls
    ranges = spans.filter(kind="range")
    calls = outermost(ranges).select("name", "since", call="id").sort("since")
    ranges = ranges.select("id", "name", "at").sort("at")
    ranges = ranges.join_asof(calls, left_on="at", right_on="since", by="name", check_sortedness=False)
    return spans.select("name", "parent", call=spans["id"].clone().scatter(ranges["id"], ranges["call"]))


def _with_rank(rows: pl.DataFrame, timeline: Timeline) -> pl.DataFrame:
    return rows.join(timeline.links.ranks, on="process", how="left", nulls_equal=True, maintain_order="left")
