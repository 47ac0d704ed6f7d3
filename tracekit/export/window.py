"""A recording cut down to its `--window`, so that an export of the window holds no more than that.

              ├────── window ──────┤
    host   a  │  b   c   d         │  e
    GPU       │ aaaaaa bbb ccccc ddddd   eee

The work of `a` and `e` stays as a nameless stretch of time. Without it, the GPU would seem idle while `b` waited.
"""

from dataclasses import replace
from typing import Any

import polars as pl

from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.model import schema
from tracekit.model.schema import Recording

OUTSIDE = "(outside the window)"
_LAUNCH = ["process", "correlation"]
_TIMING = ["start_ns", "end_ns", "device", "stream", *_LAUNCH]


def of_trace(analysed: RecordingAnalysis) -> Recording:
    timeline = analysed.timeline
    recording, origin_ns = timeline.recording, timeline.links.threads.origin_ns
    if analysed.source.window_ns is None:
        return recording
    start_ns, end_ns = analysed.source.window_ns
    since_ns, until_ns = origin_ns + start_ns, origin_ns + (end_ns or timeline.links.threads.width_ns)
    overlaps = (pl.col("end_ns") >= since_ns) & (pl.col("start_ns") < until_ns)

    # An op's bytes are shared among its kernels, so an op that an edge cuts keeps them all.
    of_cut_ops = timeline.links.gpu_ops.join(timeline.gpu_ops, on="op_call", how="semi")
    launched = pl.concat([timeline.gpu_ops.select(_LAUNCH), of_cut_ops.select(_LAUNCH)])
    by_id = pl.struct(_LAUNCH).is_in(launched.select(pl.struct(_LAUNCH)).to_series().implode())
    by_time = pl.col("start_ns").is_between(timeline.gpu_ops["start_ns"][0], timeline.gpu_ops["start_ns"][-1])
    is_own = pl.when(pl.col("correlation") > 0).then(by_id).otherwise(by_time)  # Some profilers give kernels no id.
    own, others = recording.gpu_ops.filter(is_own), recording.gpu_ops.filter(~is_own)
    beside = _nameless(others, since_ns, max(until_ns, timeline.gpu_ops.select(pl.max("end_ns")).item()))
    ops, calls = pl.concat([own, beside]), recording.api_calls
    calls_within = calls.filter(overlaps)
    launches_beside = calls.filter(~overlaps).join(ops, on=_LAUNCH, how="semi")

    frames: dict[str, Any] = {}
    for name, frame in schema.frames_of(recording).items():
        if "end_ns" in frame:
            frames[name] = frame.filter(overlaps)
        elif "start_ns" in frame:
            frames[name] = frame.filter(pl.col("start_ns").is_between(since_ns, until_ns))
        elif set(_LAUNCH) <= set(frame.columns):
            frames[name] = frame.join(calls_within, on=_LAUNCH, how="semi", maintain_order="left")
    frames["gpu_ops"] = ops
    frames["api_calls"] = pl.concat([calls_within, launches_beside])
    frames["overhead"] = pl.concat([frames["overhead"], _first_moment(origin_ns)])
    return replace(recording, **frames)


def of_counters(analysed: RecordingAnalysis) -> Recording | None:
    """Of the counters that were joined from a file of their own, those of the window's kernels."""
    counters = analysed.timeline.given_counters
    if counters is None or analysed.source.window_ns is None:
        return counters
    joined = pl.col("correlation").is_in(analysed.timeline.counted["counters_id"].drop_nulls().implode())
    frames: dict[str, Any] = {
        name: frame.filter(joined) for name, frame in schema.frames_of(counters).items() if "correlation" in frame
    }
    launches = frames["api_calls"].select(launch_ns="start_ns").sort("launch_ns")
    spans = counters.spans.sort("start_ns").join_asof(
        launches, left_on="start_ns", right_on="launch_ns", strategy="forward"
    )
    frames["spans"] = spans.filter(pl.col("launch_ns") <= pl.col("end_ns")).drop("launch_ns")
    return replace(counters, **frames)


def _nameless(ops: pl.DataFrame, since_ns: int, until_ns: int) -> pl.DataFrame:
    """Those that ran between the two times, and on each GPU the last before and the first after.

    They become memsets, which take time like any work, and of which no counters or bytes are expected.
    """
    start, end, gpu = pl.col("start_ns"), pl.col("end_ns"), ["process", "device"]
    last_before = end.filter(end < since_ns).max().over(gpu).fill_null(since_ns)
    first_after = start.filter(start > until_ns).min().over(gpu).fill_null(until_ns)
    kept = ops.filter(end >= last_before, start <= first_after).select(_TIMING)
    return schema.conform(schema.GPU_OPS, kept.with_columns(name=pl.lit(OUTSIDE), kind=pl.lit("memset")))


def _first_moment(origin_ns: int) -> pl.DataFrame:
    """A window counts from the trace's first event, so an empty one stands where that was."""
    return schema.conform(schema.OVERHEAD, pl.DataFrame({"name": OUTSIDE, "start_ns": origin_ns, "end_ns": origin_ns}))
