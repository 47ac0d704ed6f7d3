"""The list of every table, with the functions that make it."""

from collections.abc import Callable

import polars as pl
from msgspec import Struct

from tracekit.analysis.collectives import job_parts
from tracekit.analysis.frames import side_by_side
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.tables import (
    capture_results,
    collectives,
    device_time,
    diagnosis_rows,
    event_tables,
    finding_rows,
    host_waits,
    kernel_totals,
    memory_peak,
    model_parts,
    steady_step,
    step_limits,
    work_totals,
)
from tracekit.analysis.tables.trace_tables import TraceTables
from tracekit.model import tables
from tracekit.model.tables.declaration import Events, Part

Rows = Callable[[RecordingAnalysis], pl.DataFrame]


class Builder(Struct, frozen=True):
    rows: Rows | None = None  # One recording's. A table that is `Derived` has none.
    finish: Callable[[TraceTables], pl.DataFrame] | None = None  # Shares, rates and order, once ranks are added up.
    early: bool = False  # Every report needs its rows, and they need no steps.
    detail: bool = False  # The short report does not show it.


BUILDERS: dict[Part, Builder] = {
    tables.SUMMARY: Builder(rows=work_totals.summary_rows, finish=work_totals.summary_table),
    tables.FINDINGS: Builder(finish=finding_rows.findings_table),
    tables.PLAN: Builder(finish=steady_step.plan_table),
    tables.FLOOR: Builder(finish=step_limits.floor_table),
    tables.BATCHES: Builder(finish=step_limits.batches_table),
    tables.CRITICAL_PATH: Builder(finish=steady_step.critical_path_table),
    tables.MODULES: Builder(rows=model_parts.modules_rows, finish=model_parts.modules_table, detail=True),
    tables.CATEGORIES: Builder(rows=model_parts.categories_rows, finish=model_parts.categories_table, detail=True),
    tables.MATMULS: Builder(rows=model_parts.matmuls_rows, finish=model_parts.matmuls_table, detail=True),
    tables.MEMORY: Builder(rows=memory_peak.memory_rows, finish=memory_peak.memory_table, detail=True),
    tables.VARIANTS: Builder(finish=capture_results.variants_table),
    tables.CONFIGS: Builder(finish=capture_results.configs_table),
    tables.DEVICES: Builder(rows=device_time.devices_rows, finish=device_time.devices_table, early=True),
    tables.RANKS: Builder(rows=device_time.ranks_rows, finish=collectives.ranks_table),
    tables.IDLE: Builder(rows=device_time.idle_rows, finish=device_time.idle_table, detail=True),
    tables.STEPS: Builder(rows=work_totals.steps_rows, finish=work_totals.steps_table),
    tables.STAGES: Builder(finish=steady_step.stages_table),
    tables.RANGES: Builder(rows=work_totals.ranges_rows, finish=work_totals.ranges_table),
    tables.OPS: Builder(rows=work_totals.ops_rows, finish=work_totals.ops_table, detail=True),
    tables.KERNELS: Builder(rows=kernel_totals.kernels_rows, finish=kernel_totals.kernels_table),
    tables.DIAGNOSES: Builder(rows=diagnosis_rows.diagnoses_rows, finish=diagnosis_rows.diagnoses_table, detail=True),
    tables.STALLS: Builder(rows=host_waits.stalls_rows),
    tables.COPIES: Builder(rows=work_totals.copies_rows, finish=work_totals.copies_table, detail=True),
    tables.COLLECTIVES: Builder(rows=collectives.calls_rows, finish=collectives.collectives_table, early=True),
    tables.RUN_AHEAD: Builder(rows=host_waits.run_ahead_rows, detail=True),
    tables.GPU_OPS: Builder(rows=event_tables.gpu_ops_rows),
    tables.API_CALLS: Builder(rows=event_tables.api_calls_rows),
    tables.RANGE_CALLS: Builder(rows=event_tables.range_calls_rows),
    tables.GAPS: Builder(rows=event_tables.gaps_rows),
    tables.ALLOCATIONS: Builder(rows=memory_peak.allocations_rows),
    # Rows that tables are made from.
    job_parts.RECORDINGS: Builder(rows=collectives.recordings_rows, early=True),
    job_parts.STEPS: Builder(rows=collectives.job_steps_rows),
    diagnosis_rows.VARIANT_CAUSES: Builder(rows=diagnosis_rows.variant_causes_rows),
    kernel_totals.DURATIONS: Builder(rows=kernel_totals.durations_rows),
    kernel_totals.RESOURCES: Builder(rows=kernel_totals.resources_rows),
    kernel_totals.ORIGINS: Builder(rows=kernel_totals.origins_rows),
    memory_peak.PEAK: Builder(rows=memory_peak.peak_rows),
}
REPORT_PARTS = [part for part, own in BUILDERS.items() if own.rows and not isinstance(part.across_ranks, Events)]
SHORT_REPORT_PARTS = [part for part in REPORT_PARTS if not BUILDERS[part].detail]


def row_function(part: Part) -> Rows:
    if part not in BUILDERS or not (function := BUILDERS[part].rows):
        raise LookupError(f"analysis/tables/builders.py lists no `rows` for the table {part.name}")
    return function


def rows(analysed: RecordingAnalysis, part: Part) -> pl.DataFrame:
    """One recording's rows of a table, before ranks are added up."""
    return analysed.once(row_function(part))


def prepare(analysed: RecordingAnalysis) -> None:
    """Finds the steps. Meanwhile another core explains the idle time and computes the early rows."""

    def needs_no_steps() -> list[pl.DataFrame]:
        return [analysed.timeline.idle, *(rows(analysed, part) for part, own in BUILDERS.items() if own.early)]

    side_by_side(len(analysed.timeline.gpu_ops), lambda: analysed.step_calls, needs_no_steps)
