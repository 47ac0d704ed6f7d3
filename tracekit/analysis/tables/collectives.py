"""Communication between ranks: how much, how fast, and who kept the others waiting."""

import polars as pl

from tracekit.analysis.collectives import slow_links
from tracekit.analysis.frames import DURATION, known_sum, per_name
from tracekit.analysis.kernels import classifier
from tracekit.analysis.linking.threads import inside
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.replay.collective_edges import IS_PIPELINE, POINT_TO_POINT
from tracekit.analysis.steps.series import steps_holding
from tracekit.analysis.tables.trace_tables import TraceTables
from tracekit.model import schema, tables

_SOURCE = pl.lit(0, pl.Int64).alias("source")  # Until it is one of many.
_STATED = ["group", "group_size", "members", "bytes", "sequence", "peer"]
_SAME_KERNEL = ["process", "correlation", "nth", "of"]
_OF_A_STEP = ["rank", "process", "family", "kind", "found_by", "steady", "follows", "start_ns", "end_ns", "period_ns"]
_OF_A_STEP += ["thread", "served", "other_step", "own_launches", "loop_launches"]
_OF_A_STEP += ["one_off", "lacks_kernels", "kernels", "copies", "memsets", "kernel_ns", "idle_ns"]

_CALLS = pl.Schema(
    {
        **dict.fromkeys(["source", "process", "rank"], pl.Int64()),
        **{name: schema.COLLECTIVES[name] for name in _STATED},
        **dict.fromkeys(["stream", "start_ns", "end_ns", "launch_ns"], pl.Int64()),
        **{"collective": pl.String(), "is_send": pl.Boolean(), "time_ns": pl.Int64(), "selected": pl.Boolean()},
    }
)


def recordings_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    timeline = analysed.whole.timeline
    recording, epoch_ns = timeline.recording, timeline.recording.epoch_ns or 0
    frames = (recording.gpu_ops, recording.api_calls, recording.spans, recording.python_calls)
    work = timeline.links.gpu_ops.group_by("process").agg(wall_start_ns=pl.min("start_ns") + epoch_ns)
    selected = pl.concat(
        schema.distinct(frame, "process") for frame in (analysed.timeline.gpu_ops, analysed.timeline.spans)
    )
    return timeline.links.ranks.join(work, on="process", how="left", nulls_equal=True, maintain_order="left").select(
        _SOURCE,
        "process",
        "rank",
        "wall_start_ns",
        epoch_ns=pl.lit(epoch_ns, pl.Int64),
        world_size=pl.lit(recording.processes["world_size"].max(), pl.Int64),
        events=pl.lit(sum(map(len, frames)) // max(len(timeline.links.ranks), 1), pl.Int64),
        selected=pl.col("process").is_in(selected.implode(), nulls_equal=True) | (analysed.whole is analysed),
    )


def job_steps_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    steps = analysed.whole.steps
    is_numbered = (pl.col("found_by") == "name") & pl.col("stage").is_null() & (pl.col("name") != pl.col("family"))
    return steps.select(
        _SOURCE,
        *_OF_A_STEP,
        step=pl.int_range(pl.len()).over("process"),
        numbered_name=pl.when(is_numbered).then("name"),
        began_ns=pl.when("follows").then(pl.col("end_ns").shift()).otherwise("start_ns"),
        selected=pl.lit(True) if analysed.whole is analysed else steps_holding(steps, analysed.timeline),
    )


def _numbered(rows: pl.DataFrame) -> pl.DataFrame:
    """The kernels of a graph share one id. What a trace says of them comes in their order, and must be of them all."""
    launch = ["process", "correlation"]
    return rows.with_columns(nth=pl.int_range(pl.len()).over(launch), of=pl.len().over(launch))


def calls_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    timeline = analysed.whole.timeline
    if not timeline.gpu_ops["collective"].count():
        return pl.DataFrame(schema=_CALLS)
    columns = ["process", "correlation", "stream", "start_ns", "end_ns", "launch_ns", "at", "owner_at"]
    kernels = timeline.gpu_ops.select(*columns, by_name="collective").drop_nulls("by_name")
    kernels = _numbered(kernels).join(
        _numbered(timeline.recording.collectives), on=_SAME_KERNEL, how="left", maintain_order="left"
    )
    by_trace = per_name(kernels["collective"].cast(pl.Categorical), classifier.collective_spelled, pl.String)
    collective = pl.coalesce(by_trace, pl.col("by_name").cast(pl.String))
    # NCCL's all-to-all runs in the kernel of its sends, and only a recorded op tells the two apart.
    sends = POINT_TO_POINT if timeline.spans["kind"].eq("op").any() else ["send", "recv"]
    windows = analysed.timeline.windows if analysed.timeline.whole else ()
    return kernels.join(timeline.links.ranks, on="process", how="left", maintain_order="left").select(
        _SOURCE,
        *("process", "rank", *_STATED),
        *("stream", "start_ns", "end_ns", "launch_ns"),
        collective=collective,
        is_send=collective.is_in(sends),
        time_ns=DURATION,
        selected=pl.all_horizontal(pl.col("start_ns").is_not_null(), *(pl.Series(inside(w, kernels)) for w in windows)),
    )


def ranks_table(analysis: TraceTables) -> pl.DataFrame:
    if not analysis.job.communicates:
        unknown = dict.fromkeys(["waiting_ns", "waited_for_ns", "late_ns"], pl.lit(None, pl.Int64))
        return analysis.rows(tables.RANKS).with_columns(**unknown).sort("rank")
    waits = analysis.job.calls.filter("selected").group_by("rank")
    figures = waits.agg(known_sum("waiting_ns"), known_sum("waited_for_ns"), pl.col("late_ns").drop_nulls().first())
    return analysis.rows(tables.RANKS).join(figures, on="rank", how="left").sort("rank")


def collectives_table(analysis: TraceTables) -> pl.DataFrame:
    """Where some calls were paired, theirs is the transfer time: the others' includes waiting."""
    keys = ["collective", "group", "members", "group_size", "bytes"]
    world_size = pl.when("assumed", pl.col("all_members").any().over("channel"), ~IS_PIPELINE).then("expected")
    transfer_ns = pl.coalesce(pl.median("transfer_ns"), pl.median("time_ns"))
    return (
        analysis.job.calls.filter("selected")
        .with_columns(group_size=pl.coalesce("group_size", world_size))
        .group_by(keys)
        .agg(
            ranks=pl.col("rank").n_unique(),
            calls=pl.len(),
            paired_calls=pl.count("instance"),
            unpaired=pl.col("reason").drop_nulls().mode().min(),
            total_ns=pl.sum("time_ns"),
            waiting_ns=known_sum("waiting_ns"),
            transfer_ns=transfer_ns.round().cast(pl.Int64),
        )
        .with_columns(
            bus_bandwidth_bytes_s=pl.when(pl.col("transfer_ns") > 0, pl.col("group_size") > 1).then(
                slow_links.BUS_BYTES * 1e9 / pl.col("transfer_ns")
            )
        )
        .sort(-pl.col("total_ns"), *keys)
    )
