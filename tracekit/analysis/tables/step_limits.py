"""How far a step is from its limits: its floor, the GPU's memory, larger batches, and its tokens per second."""

import polars as pl

from tracekit.analysis.collectives.job import Job
from tracekit.analysis.replay import floor, memory_after
from tracekit.analysis.replay.job_replay import JobReplay
from tracekit.analysis.tables.declared import from_records
from tracekit.analysis.tables.trace_tables import TraceTables
from tracekit.model import tables

_FIGURES = pl.Schema(
    {
        **dict.fromkeys(["floor_ns", "capacity_bytes"], pl.Int64()),
        **dict.fromkeys(["floor_coverage", "tokens_s", "max_batch_factor"], pl.Float64()),
        "floor_reason": pl.String(),
    }
)
_OF_A_KIND = pl.Schema(
    {"stage": pl.String(), **dict.fromkeys(["steps", "step_ns", "floor_ns", "tokens"], pl.Float64())}
)


def figures(job: Job) -> pl.DataFrame:
    """For the summary."""
    if not job.replays:
        return pl.DataFrame([{"floor_reason": job.slowest[1].no_replay}], schema=_FIGURES)
    main = job.replays[0]
    found, tokens, need = floor.of(main), _tokens(job, main), memory_after.of(main)
    row = {
        "floor_ns": found.floor_ns,
        "floor_coverage": found.coverage,
        "floor_reason": found.reason,
        "tokens_s": tokens and tokens * 1e9 / main.step_ns,
        "capacity_bytes": main.slowest.replay.step.gpu.memory_bytes,
        "max_batch_factor": need and need.largest_factor,
    }
    return pl.DataFrame([row], schema=_FIGURES)


def floor_table(analysis: TraceTables) -> pl.DataFrame:
    if not analysis.job.replays:
        return from_records(tables.FLOOR, [])
    main = analysis.job.replays[0]
    found = floor.of(main)
    rows = [{name: round(ns) for name, ns in part._asdict().items() if name != "part"} for part in found.parts]
    if rows:  # So that rounding leaves the sums whole.
        longest = max(rows, key=lambda row: row["floor_ns"])
        longest["time_ns"] += round(main.step_ns) - sum(row["time_ns"] for row in rows)
        longest["floor_ns"] += (found.floor_ns or 0) - sum(row["floor_ns"] for row in rows)
    records = (
        row | {"part": part.part, "gap_ns": row["time_ns"] - row["floor_ns"], "rank": main.slowest.rank}
        for part, row in zip(found.parts, rows, strict=True)
    )
    return from_records(tables.FLOOR, records).sort(-pl.col("gap_ns"), "part")


def batches_table(analysis: TraceTables) -> pl.DataFrame:
    return from_records(tables.BATCHES, (size._asdict() for size in analysis.batch_sizes))


def of_stages(job: Job, stages: list[str]) -> pl.DataFrame:
    """The mean steady step of each, over its kinds. A figure that one kind lacks is null."""
    rows = [
        {"stage": series.family, "steps": series.steps, "step_ns": own.step_ns}
        | {"floor_ns": floor.of(own).floor_ns, "tokens": _tokens(job, own)}
        for own in job.replays
        if (series := own.slowest.replay.series).family in stages
    ]

    def mean(name: str) -> pl.Expr:
        return pl.when(pl.col(name).null_count() == 0).then(pl.col(name).dot("steps") / pl.sum("steps"))

    times = [mean(name).round().cast(pl.Int64).alias(name) for name in ("step_ns", "floor_ns")]
    kinds = pl.DataFrame(rows, schema=_OF_A_KIND).group_by("stage")
    return kinds.agg(*times, tokens_s=mean("tokens") * 1e9 / mean("step_ns"))


def _tokens(job: Job, replay: JobReplay) -> float | None:
    """In the mean step of that series, where its range says."""
    series, steps = replay.slowest.replay.series, job.recording_of(replay.slowest).whole.steps
    if not steps["tokens"].count():
        return None
    own = steps.filter("steady", process=series.process, family=series.family, kind=series.kind)
    tokens: float | None = own.select(pl.mean("tokens")).item()
    return tokens
