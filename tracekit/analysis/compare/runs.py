"""What a comparison needs of one run, taken from one recording at a time."""

from typing import NamedTuple

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from tracekit.analysis.compare import completeness, in_steps, per_call, step_change
from tracekit.analysis.compare.step_change import Step
from tracekit.analysis.frames import DURATION, IS_KERNEL, ints, renumbered
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.tables.trace_facts import TraceFacts
from tracekit.analysis.tables.trace_tables import Outcome, TraceTables
from tracekit.analysis.timeline import Timeline, busy_time
from tracekit.model import profilers
from tracekit.model.budget import STEP, WHOLE

BETWEEN = "(between ranges)"
_LEAST_BYTES_COVERAGE = 0.95  # Of kernel time. With less, a range's bytes are not compared.


class Profiler(NamedTuple):
    """How a trace was recorded. Each of these changes how much the host is slowed, or what can be counted."""

    tool: profilers.Profiler
    shapes: bool
    stacks: bool
    opaque_graphs: bool


class RecordedKernels(NamedTuple):
    """The kernels of one recording."""

    sums: pl.DataFrame  # From `per_call.of_kernels`.
    spans: pl.DataFrame  # From `per_call.of_spans`.


class Run(Struct, frozen=True):
    calls: pl.DataFrame  # A row for each call of a range; and with no `name`, for each `family` of those above.
    kernels: list[RecordedKernels]
    steps: list[Step]  # The job's.
    missing: str | None  # What the profiler lost.
    profiler: Profiler
    gpus: set[str]
    narrowed: bool  # To some of its ranges.

    @property
    def range_calls(self) -> pl.DataFrame:
        return self.calls.drop_nulls("name")

    @property
    def has_only_kernels(self) -> bool:
        """Nsight Compute records no copies, no memsets and no time between kernels."""
        return not self.profiler.tool.has_clock

    def kernels_alone(self) -> "Run":
        unknown = pl.lit(None, pl.Int64)
        calls = self.calls.with_columns(busy_ns="kernel_ns", work_ns="kernel_ns", copy_ns=unknown, idle_ns=unknown)
        return replace(self, calls=calls)

    @property
    def launch_counts(self) -> list[int]:
        """Of each distinct kernel, in rising order."""
        sums = pl.concat(each.sums for each in self.kernels)
        return sums.group_by("key").agg(pl.sum("count"))["count"].sort().to_list()

    def once(self, repeats: int) -> "Run":
        """With the totals of one of so many like repetitions."""
        totals = pl.col("busy_ns", "work_ns", "kernel_ns", "communication_ns", "kernels")
        calls = self.calls.with_columns(pl.when(family=WHOLE).then(totals // repeats).otherwise(totals))
        share = pl.col("count", "ns") / repeats
        return replace(
            self, calls=calls, kernels=[each._replace(sums=each.sums.with_columns(share)) for each in self.kernels]
        )


def gather(analysis: TraceTables) -> Run:
    parts = [_numbered(outcome) for outcome in analysis.each(_of_recording)]
    return Run(
        calls=pl.concat((part.calls for part in parts), how="diagonal_relaxed"),
        kernels=[kernels for part in parts for kernels in part.kernels],
        steps=step_change.of_job(analysis.job),
        missing=completeness.of_trace(analysis, [part.missing for part in parts]),
        profiler=parts[-1].profiler,
        narrowed=parts[-1].narrowed,
        gpus={gpu for part in parts for gpu in part.gpus},
    )


def _numbered(outcome: Outcome[Run]) -> Run:
    """With the numbers that the recording and its ranks have in the whole trace."""
    run, numbers = outcome.result, {"rank": renumbered(outcome.numbers or {}), "recording": pl.lit(outcome.index)}
    kernels = [each._replace(sums=each.sums.with_columns(**numbers)) for each in run.kernels]
    return replace(run, calls=run.calls.with_columns(**numbers), kernels=kernels)


def _of_recording(analysed: RecordingAnalysis) -> Run:
    timeline, steps = analysed.timeline, in_steps.loop(analysed)
    steps = steps.clear() if timeline.windows else steps.filter(pl.col("found_by") != "nothing")
    return Run(
        calls=pl.concat([_calls(analysed, steps), _whole_trace(timeline)], how="diagonal_relaxed"),
        kernels=[RecordedKernels(per_call.of_kernels(analysed, steps), per_call.of_spans(timeline))],
        steps=[],
        missing=completeness.of_recording(timeline).reason,
        profiler=_profiler(timeline),
        gpus=set(timeline.links.gpus["name"].drop_nulls()),
        narrowed=bool(timeline.windows),
    )


def _calls(analysed: RecordingAnalysis, steps: pl.DataFrame) -> pl.DataFrame:
    """Of ranges, of the stretches between them, and of `steps`; each with the `step` that it lies in."""
    timeline = analysed.timeline
    stretches = steps.select("process", "since", "until", family=pl.lit(STEP), warmup=False, startup=False)
    calls = pl.concat(
        [per_call.of_ranges(analysed, BETWEEN), per_call.of_stretches(analysed, stretches)], how="diagonal"
    )
    kernels_visible = pl.col("opaque_graph_runs") == 0
    calls = calls.select(
        *("family", "id", "rank", "lane", "since", "warmup", "startup", "launches", "stalls", "work_ns"),
        name=pl.when(pl.col("name") != BETWEEN).then("name"),
        step=in_steps.number(analysed, steps, *(ints(calls, column) for column in ("process", "since", "until"))),
        kernels=pl.when(kernels_visible).then("kernels"),
        kernel_ns=pl.when(kernels_visible).then("kernel_ns"),
        busy_ns=pl.min_horizontal("work_ns", "gpu_span_ns"),
        copy_ns=pl.when(kernels_visible).then(pl.col("work_ns") - pl.col("kernel_ns")),
        communication_ns=per_call.time_ns(_communicating(timeline), calls),
        idle_ns=pl.col("idle_ns") - pl.col("idle_profiler_ns"),
        hbm_bytes=pl.when(pl.col("bytes_coverage") >= _LEAST_BYTES_COVERAGE).then("hbm_bytes"),
    )
    return calls.clear() if timeline.unattributed else calls


def _communicating(timeline: Timeline) -> pl.DataFrame:
    ops = timeline.gpu_ops.select("at", "owner_at", "start_ns", "end_ns")
    return ops.filter(timeline.gpu_ops["collective"].is_not_null())


def _whole_trace(timeline: Timeline) -> pl.DataFrame:
    idle, ranks = timeline.idle.filter(pl.col("cause") != "profiler"), timeline.links.ranks["rank"]
    return timeline.gpu_ops.select(
        family=pl.lit(WHOLE),
        warmup=False,
        startup=False,
        rank=pl.lit(ranks[0] if len(ranks) == 1 else None, pl.Int64),
        busy_ns=pl.lit(busy_time.of_gpus(timeline)["busy_ns"].sum()) if timeline.has_clock else DURATION.sum(),
        work_ns=DURATION.sum(),
        kernel_ns=pl.when(TraceFacts.of(timeline).has_durations).then(DURATION.filter(IS_KERNEL).sum()),
        copy_ns=DURATION.filter(pl.col("kind").is_in(["copy", "memset"])).sum(),
        communication_ns=_communicating(timeline).select(DURATION.sum()).item(),
        idle_ns=idle.select(DURATION.sum()).item(),
        launches=pl.when(timeline.has_host).then(pl.sum("leading")),
        kernels=IS_KERNEL.sum(),
        stalls=pl.when(timeline.has_host).then(len(timeline.stalls)),
    )


def _profiler(timeline: Timeline) -> Profiler:
    return Profiler(
        tool=timeline.recording.profiler,
        shapes=timeline.spans["inputs"].count() > 0,
        stacks=len(timeline.recording.python_calls) > 0,
        opaque_graphs=(timeline.gpu_ops["kind"] == "graph").any(),
    )
