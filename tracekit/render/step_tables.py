"""The kernels and the stalls of one step, or of the whole trace where no step stands for it."""

from collections.abc import Iterator

import polars as pl
from msgspec.structs import replace

from tracekit.analysis.kernels import names
from tracekit.analysis.tables.mean_step import MeanStep
from tracekit.analysis.trace_analysis import Analysis
from tracekit.model import units
from tracekit.render import sections, shared_columns, step_text
from tracekit.render.sections import Section


def kernels_and_stalls(analysis: Analysis, top: int) -> Iterator[Section]:
    step = analysis.mean_step if step_text.is_one_program(analysis) else None
    if step and analysis.summary["step_found_by"][0] != "nothing":
        return _of_a_step(analysis, step, top)
    return _of_the_trace(analysis, top)


def _of_a_step(analysis: Analysis, step: MeanStep, top: int) -> Iterator[Section]:
    rank, _ = analysis.job.slowest
    scope = f"in a step of rank {rank}" if len(analysis.ranks) > 1 and rank is not None else "in a step"
    count, kernel_ns = step.kernels.select(pl.sum("count", "total_ns")).row(0)
    kernels = step.kernels.with_columns(
        short_name=pl.col("name").replace(names.distinct_short_names(step.kernels["name"])),
        share=(pl.col("total_ns") / kernel_ns).round(9) if kernel_ns else None,
    )
    totals = _totals(round(count), kernel_ns, round(step.launches))
    if nbytes := kernels["hbm_bytes"].sum():
        at_least = "at least " if (kernels["bytes_coverage"].fill_null(0) < 1).any() else ""
        totals += f" and move {at_least}{units.size(float(nbytes))}"
    with_waiting = ", with their waiting" if step.communicates else ""
    yield _kernels(kernels, top, f"{scope}{with_waiting}: {totals}")
    yield Section("Stalls", sections.stalls(step.stalls, top, step.steady_steps), f"{scope}, as recorded")


def _of_the_trace(analysis: Analysis, top: int) -> Iterator[Section]:
    t, scope = analysis.summary.row(0, named=True), sections.scope(analysis)
    totals = _totals(t["kernels"], t["kernel_ns"], t["launches"])
    yield _kernels(shared_columns.with_share(analysis.kernels, analysis, "total_ns"), top, f"{scope}: {totals}")
    yield Section("Stalls", sections.stalls(analysis.stalls, top), scope)


def _totals(kernels: int, kernel_ns: float | None, launches: int | None) -> str:
    """A CUDA graph runs many kernels from one launch."""
    from_launches = f", from {units.counted(launches, 'launch')}," if launches and launches < kernels else ""
    if not kernel_ns:
        return f"{kernels:,}"
    return f"{kernels:,}{from_launches} {'takes' if kernels == 1 else 'take'} {units.duration(kernel_ns)}"


def _kernels(kernels: pl.DataFrame, top: int, scope: str) -> Section:
    legend = shared_columns.legend([kernels.head(top)])
    return Section("Kernels", replace(sections.kernels(kernels, top), notes=legend), scope)
