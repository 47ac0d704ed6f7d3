"""How long each GPU was busy, computed, communicated and was idle."""

import polars as pl

from tracekit.analysis import intervals
from tracekit.analysis.frames import DURATION, unknown
from tracekit.analysis.timeline import Timeline
from tracekit.analysis.traffic import roofline
from tracekit.hardware import peaks

TIMES = ["span_ns", "busy_ns", "compute_ns", "communication_ns", "hidden_communication_ns", "idle_ns"]


def by(timeline: Timeline, keys: list[str]) -> pl.DataFrame:
    """Unions of time, never sums, for each group of ops on one GPU."""
    ops = timeline.gpu_ops.select(
        *keys,
        "start_ns",
        "end_ns",
        talks=pl.col("collective").is_not_null(),
        works=pl.col("kind").is_in(["kernel", "graph"]),
    )
    rows = []
    for key, part in ops.partition_by(keys, as_dict=True).items():
        starts, ends, talks, works = (part[name].to_numpy() for name in ("start_ns", "end_ns", "talks", "works"))
        busy = intervals.length(starts, ends)
        compute, talk = (intervals.length(starts[mask], ends[mask]) for mask in (works & ~talks, talks))
        hidden = compute + talk - intervals.length(starts[works | talks], ends[works | talks]) if talk else 0
        span = int(ends.max() - starts.min())
        rows.append((*key, span, busy, compute, talk, hidden, span - busy))
    times = pl.DataFrame(rows, schema=dict.fromkeys([*keys, *TIMES], pl.Int64), orient="row")
    if timeline.windows:  # Between the chosen ranges the GPU did other work, which is not idleness.
        after = timeline.links.gpu_ops.select(pl.col(keys).gather(timeline.idle["after"]))
        idle = after.with_columns(timeline.idle.select(idle_ns=DURATION)).group_by(keys).sum()
        # A range may keep a GPU waiting and launch nothing on it.
        times = times.drop("idle_ns").join(idle, on=keys, how="full", coalesce=True)
        times = times.with_columns(pl.col(TIMES).fill_null(0))
        times = times.with_columns(span_ns=pl.col("busy_ns") + pl.col("idle_ns"))
    return times if timeline.has_clock else unknown(times, TIMES)


def of_gpus(timeline: Timeline) -> pl.DataFrame:
    times = timeline.links.gpus.join(by(timeline, ["gpu"]), on="gpu").sort("gpu")
    own_ns = pl.col("span_ns")
    if len(timeline.links.runner):  # Between a capture's calls the runner flushes caches and compiles.
        between = timeline.idle.filter(cause="profiler").group_by("gpu").agg(runner_ns=DURATION.sum())
        times, own_ns = times.join(between, on="gpu", how="left").sort("gpu"), own_ns - pl.col("runner_ns").fill_null(0)
    busy_share = pl.when(own_ns > 0).then(pl.col("busy_ns") / own_ns)
    return times.select("gpu", "rank", pl.col("device").cast(pl.Int64), "name", *TIMES, busy_share=busy_share)


def with_peaks(timeline: Timeline) -> pl.DataFrame:
    gpus, given = timeline.links.gpus, timeline.peaks
    used = roofline.units_used(timeline.counted) if given.tflop_s else set()
    known = peaks.resolve(gpus, given.bandwidth_gb_s, given.tflop_s, used).with_columns(gpus["gpu"])
    known = known.rename({unit: f"{unit}_flops_s" for unit in peaks.UNITS})
    return of_gpus(timeline).join(known, on="gpu", maintain_order="left")
