"""The tables of a report, and which of them the default shows."""

from collections.abc import Iterator
from string import ascii_uppercase
from typing import NamedTuple

import polars as pl

from tracekit.analysis.linking.vocabulary import phase_of
from tracekit.analysis.trace_analysis import Analysis
from tracekit.model import units
from tracekit.render import diagnosis_table, limits_text, model_sections, rank_sections, shared_columns
from tracekit.render.document import Column, Table, figure, table, text
from tracekit.render.findings import wording
from tracekit.render.shared_columns import CALLS, KERNEL_TIME, KERNELS, SHARE, TRAFFIC
from tracekit.render.step_text import PLAIN_STEPS, has_start_up, is_one_program

_TIME = units.duration
_RANK = figure("rank", "rank", optional=True)
_DEVICE = figure("GPU", "device")


class Section(NamedTuple):
    title: str
    table: Table
    scope: str = ""  # What its figures are over, unless the title or the columns say.

    @property
    def heading(self) -> str:
        return f"{self.title} {self.scope}".rstrip()


def scope(analysis: Analysis) -> str:
    """What a sum over the trace covers, lest it be read as one step's."""
    ranks = len(analysis.ranks)
    whole = "in the chosen ranges" if analysis.patterns else "in the whole trace"
    of_ranks = f"{ranks:,} ranks" if ranks > 1 else ""
    if not is_one_program(analysis) or analysis.patterns or analysis.summary["step_found_by"][0] == "nothing":
        return f"{whole} of {of_ranks}" if of_ranks else whole
    steps = units.counted(analysis.steps.group_by("rank").len()["len"].sort()[-1], "step")
    start_up = " and start-up" if has_start_up(analysis) else ""
    return f"over {steps}{start_up}" + (f" of {of_ranks}" if of_ranks else "")


def every_section(analysis: Analysis, top: int) -> Iterator[Section]:
    parts = (_of_gpus, _of_steps, _of_model, _of_work)
    return (section for part in parts for section in part(analysis, top) if section.table.rows)


def of_this_kind_of_trace(analysis: Analysis, top: int) -> Iterator[Section]:
    """What the default report shows beside kernels and stalls: of a job, of serving, of marked parts, of counters."""
    if len(analysis.ranks) > 1:
        yield _ranks(analysis, top)
    elif len(analysis.stages):
        yield _stages(analysis, top)
    elif analysis.variants.is_empty() and (analysis.facts.narrowed or _has_parts(analysis)):
        yield _ranges(analysis, top)
    if analysis.variants.is_empty() and _has_counters(analysis):
        yield _diagnoses(analysis, top)


def _has_parts(analysis: Analysis) -> bool:
    """A range for each step says nothing that the step does not, nor do PyTorch's own around optimizer and loader."""
    parts = (name for name in set(analysis.ranges["name"]) - set(analysis.steps["name"]) if not phase_of(name))
    return any(parts) or analysis.steps["family"].n_unique() > 1


def _has_counters(analysis: Analysis) -> bool:
    facts = analysis.facts
    return not facts.profiler.has_clock or (facts.has_counters and analysis.diagnoses["limiter"].count() > 0)


def _ranks(analysis: Analysis, top: int) -> Section:
    return Section("Ranks", rank_sections.ranks(analysis, _SPENT, top), scope(analysis))


def _stages(analysis: Analysis, top: int) -> Section:
    return Section("Stages of serving, as recorded", table(analysis.stages, _STAGES, top))


def _ranges(analysis: Analysis, top: int) -> Section:
    rows = _as_variants(shared_columns.with_share(analysis.ranges, analysis), analysis.variants)
    columns = [text("range", "name"), *_WORK, figure("stalls", "stalls", optional=True), *TRAFFIC]
    return Section("Ranges", table(rows, columns, top), scope(analysis))


def _diagnoses(analysis: Analysis, top: int) -> Section:
    return Section("Diagnoses", diagnosis_table.of(analysis.diagnoses, top))


def _of_gpus(analysis: Analysis, top: int) -> Iterator[Section]:
    over = scope(analysis)
    if len(analysis.ranks) > 1:
        yield _ranks(analysis, top)
    yield Section("Devices", table(analysis.devices, [_RANK, _DEVICE, text("name", "name"), *_SPENT], top), over)
    yield Section("Collectives", rank_sections.collectives(analysis, top), over)
    yield Section("Idle time by cause, as recorded", _idle(analysis.idle, top), over)


def _of_steps(analysis: Analysis, top: int) -> Iterator[Section]:
    yield _stages(analysis, top)
    yield Section(
        "Stages of serving, with no profiler", table(analysis.stages.drop_nulls("step_ns"), _STEADY_STAGES, top)
    )
    if analysis.variants.is_empty():
        yield Section("Gap to the roofline floor", limits_text.floor_table(analysis, top), "in a step")
        yield Section("Larger batches", limits_text.batches_table(analysis))
        yield Section("Steps (medians, as recorded)", _steps(analysis.steps, top))
    side = pl.when("unexplained").then(pl.lit("unexplained")).otherwise("side")
    path = analysis.critical_path.with_columns(side=side, share=pl.col("time_ns") / pl.sum("time_ns"))
    yield Section("Critical path of a step", table(path, _CRITICAL_PATH, top))


def _of_model(analysis: Analysis, top: int) -> Iterator[Section]:
    over = scope(analysis)
    yield Section("Modules", model_sections.modules(analysis, top), over)
    yield Section("Kinds of kernel", model_sections.categories(analysis, top), over)
    yield Section("Matmuls", model_sections.matmuls(analysis, top), over)
    yield Section("Memory at the peak", model_sections.memory(analysis, top))


def _of_work(analysis: Analysis, top: int) -> Iterator[Section]:
    over, launching = scope(analysis), analysis.ranges.filter(pl.col("launches") > 0)
    ops = shared_columns.with_share(analysis.ops, analysis)
    all_kernels = shared_columns.with_share(analysis.kernels, analysis, "total_ns")
    yield _ranges(analysis, top)
    yield Section("Launches and run-ahead by range", table(launching, _LAUNCHES, top), over)
    yield Section("Stalls", stalls(analysis.stalls, top), over)
    yield Section("Ops", table(ops, [text("op", "name"), *_WORK, *TRAFFIC], top), over)
    yield Section("Kernels", kernels(all_kernels, top), over)
    yield _diagnoses(analysis, top)
    yield Section("Kernel launches and resources", table(all_kernels, _RESOURCES, top), over)
    yield Section("Copies", table(analysis.copies, _COPIES, top), over)


def kernels(rows: pl.DataFrame, top: int) -> Table:
    return table(rows, _KERNELS, top)


def _as_variants(ranges: pl.DataFrame, variants: pl.DataFrame) -> pl.DataFrame:
    """A variant's range is held to the workload's FLOPs and dtype, as its row among the variants is."""
    own = variants.drop_nulls(["range", "flops"]).select(
        "flops", "intensity", "bound", name="range", roof_share="flops_share", flops_coverage=pl.lit(1.0)
    )
    return ranges.update(own.cast({"name": ranges.schema["name"]}), on="name", include_nulls=True)


_WORK = [CALLS, KERNELS, KERNEL_TIME, SHARE]
_SPENT = [
    *(figure(name, f"{name}_ns", _TIME, optional=True) for name in ("span", "busy", "idle", "compute")),
    figure("comm.", "communication_ns", _TIME, optional=True),
]
_SHORT_NAME = text("kernel", "short_name")
_KERNELS = [_SHORT_NAME, figure("launches", "count"), figure("total", "total_ns", _TIME), SHARE, *TRAFFIC]
_STAGES = [
    *(text("stage", "stage"), figure("steps", "steps"), figure("batch", "batch"), figure("tokens", "tokens")),
    *(figure(name, f"{name}_ns", _TIME) for name in ("total", "p50", "p90", "p99", "max")),
]
_STEADY_STAGES = [
    *(text("stage", "stage"), figure("step", "step_ns", _TIME)),
    *(figure("tokens/s", "tokens_s", units.ratio), figure("floor", "floor_ns", _TIME)),
]
_CRITICAL_PATH = [
    *(text("side", "side"), text("range", "range", optional=True), text("op", "op", optional=True)),
    *(figure("time", "time_ns", _TIME), SHARE),
]
_QUEUE = [
    figure("API time", "api_ns", _TIME, optional=True),
    figure("mean queue", "mean_queue_ns", _TIME, optional=True),
    figure("< launch", "shorter_than_launch", optional=True),
]
_RESOURCES = [
    *(_SHORT_NAME, text("origin", "origin"), figure("median", "median_ns", _TIME), *_QUEUE),
    *(figure("regs", "registers", optional=True), figure("occupancy", "occupancy", units.share, optional=True)),
]
_LAUNCHES = [
    *(text("range", "name"), figure("launches", "launches"), *_QUEUE, figure("max ahead", "max_queue_ns", _TIME)),
    *(figure("in ops", "max_queued_ops"), figure("blocked", "blocked_launches", optional=True)),
]
_COPIES = [
    *(text("direction", "direction"), text("from", "source_memory"), text("to", "target_memory")),
    *(figure("count", "count"), figure("bytes", "bytes", units.size), figure("time", "total_ns", _TIME)),
    figure("bandwidth", "bandwidth_bytes_s", units.bandwidth),
]


def _idle(idle: pl.DataFrame, top: int) -> Table:
    several = len(idle.select("rank", "device").unique()) > 1
    idle = idle.with_columns(
        pl.col("cause").replace(shared_columns.IDLE_WORDS),
        share=pl.col("idle_ns") / pl.sum("idle_ns").over("rank", "device"),
        where=pl.concat_str("range", "op", separator=" > ", ignore_nulls=True),
    )
    columns = [text("cause", "cause"), figure("idle", "idle_ns", _TIME), figure("share", "share", units.share)]
    columns = [*([_RANK, _DEVICE] if several else []), *columns, text("most of all in", "where", optional=True)]
    return table(idle.sort("idle_ns", descending=True, maintain_order=True), columns, top)


def _steps(steps: pl.DataFrame, top: int) -> Table:
    figures = ["time_ns", "kernels", "kernel_ns", "stalls", "idle_caused_ns", "idle_ns", "max_queue_ns"]
    slow = pl.when("warmup").then(pl.lit(" (warm-up)")).when(~pl.col("steady")).then(pl.lit(" (one-off)"))
    letter = pl.col("kind").replace_strict(dict(enumerate(ascii_uppercase)), default=pl.col("kind").cast(pl.String))
    remark = slow.when(pl.col("kind") > 0).then(" " + letter).otherwise(pl.lit(""))
    family = pl.col("family").replace(PLAIN_STEPS, "step")
    medians = steps.group_by(label=family + remark, maintain_order=True).agg(pl.len(), pl.median(*figures))
    columns = [
        text("step", "label"),
        *(figure("steps", "len"), figure("time", "time_ns", _TIME), figure("kernels", "kernels")),
        *(figure("kernel time", "kernel_ns", _TIME), figure("idle", "idle_ns", _TIME)),
        *(figure("stalls", "stalls", optional=True), figure("they cost", "idle_caused_ns", _TIME, optional=True)),
        figure("ahead", "max_queue_ns", _TIME, optional=True),
    ]
    return table(medians, columns, top)


def _how_often(count: float) -> str:
    return units.count(count) if count >= 0.95 else units.in_some_steps(count)


def stalls(each: pl.DataFrame, top: int, steps: int = 1) -> Table:
    """By cause and place, and divided among so many steps."""
    place = ["cause", "range", "op", "source", "line"]
    groups = each.group_by(place, maintain_order=True).agg(pl.len(), pl.sum("host_wait_ns", "idle_caused_ns"))
    groups = groups.with_columns(pl.col("len", "host_wait_ns", "idle_caused_ns") / steps)
    groups = groups.sort("idle_caused_ns", "host_wait_ns", descending=True, maintain_order=True)
    where = Column(
        "where",
        lambda row: (row["source"] and wording.frame(row["source"], row["line"])) or row["op"] or units.UNKNOWN,
        left=True,
        optional=True,
    )
    columns = [text("cause", "cause"), text("range", "range", optional=True), where, figure("count", "len", _how_often)]
    return table(
        groups, [*columns, figure("host wait", "host_wait_ns", _TIME), figure("GPU idle", "idle_caused_ns", _TIME)], top
    )
