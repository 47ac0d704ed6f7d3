"""How far a step is from its floor, and from the end of the GPU's memory."""

import polars as pl

from tracekit.analysis.replay import floor
from tracekit.analysis.trace_analysis import Analysis
from tracekit.model import units
from tracekit.render.document import Table, figure, table, text

_TIME = units.duration
_WELL_KNOWN, _NOTICEABLE = 0.9, 0.005
_LARGEST_GAPS = 3
_PARTS = {
    floor.COMMUNICATION: "exposed communication",
    floor.TRANSFERS: "exposed host copies",
    floor.OVERLAP: "streams side by side",
}


def over_floor(analysis: Analysis) -> str | None:
    """For the headline. Kernels with no roof keep their time, so the true floor may be lower."""
    t = analysis.summary.row(0, named=True)
    if not t["floor_ns"]:
        return None
    at_least = "at least " if t["floor_coverage"] < _WELL_KNOWN else ""
    return f"{at_least}{units.times(t['step_ns'] / t['floor_ns'])} its roofline floor of {_TIME(t['floor_ns'])}"


def peak_memory(analysis: Analysis) -> str:
    t = analysis.summary.row(0, named=True)
    of_all = f" of {units.size(t['capacity_bytes'])}" if t["capacity_bytes"] else ""
    return f"peak memory {units.size(t['peak_memory_bytes'])}{of_all}"


def room(analysis: Analysis) -> str | None:
    t = analysis.summary.row(0, named=True)
    if not t["peak_memory_bytes"] or not t["capacity_bytes"]:
        return None
    said = (
        f"At the peak, {units.size(max(t['capacity_bytes'] - t['peak_memory_bytes'], 0))} of the GPU's memory is left"
    )
    if (t["max_batch_factor"] or 0) > 1:
        return f"{said}: room for about {units.factor_below(t['max_batch_factor'])} the batch."
    return f"{said}."


def noticeable_parts(analysis: Analysis) -> pl.DataFrame:
    """Those with a gap, or with kernels that may hide one."""
    parts = analysis.floor.with_columns(name=pl.col("part").replace(_PARTS), share=pl.col("gap_ns") / pl.sum("time_ns"))
    return parts.filter(pl.max_horizontal(pl.col("gap_ns").abs(), "unknown_ns") >= _NOTICEABLE * pl.sum("time_ns"))


def largest_gaps(analysis: Analysis) -> str:
    t = analysis.summary.row(0, named=True)
    gaps = noticeable_parts(analysis).filter(pl.col("gap_ns") > 0).head(_LARGEST_GAPS)
    if gaps.is_empty():
        return "The step is at its floor, as far as its kernels have rooflines."
    named = ", ".join(f"{name} {_TIME(gap_ns)}" for name, gap_ns in gaps.select("name", "gap_ns").rows())
    return f"The step is {_TIME(t['step_ns'] - t['floor_ns'])} above its floor; the largest gaps are {named}."


def floor_table(analysis: Analysis, top: int) -> Table:
    rows = noticeable_parts(analysis).with_columns(unknown_ns=pl.when(pl.col("unknown_ns") > 0).then("unknown_ns"))
    columns = [text("part", "name"), *(figure(name, f"{name}_ns", _TIME) for name in ("time", "floor", "gap"))]
    columns += [figure("of the step", "share", units.share), figure("no roofline", "unknown_ns", _TIME, optional=True)]
    has_unknown = rows.head(top)["unknown_ns"].count()
    return table(rows, columns, top, ["Kernels with no roofline keep their time in the floor."] if has_unknown else [])


def batches_table(analysis: Analysis) -> Table:
    columns = [
        *(figure("batch", "factor", lambda factor: f"{factor}×"), figure("samples", "samples", optional=True)),
        *(figure("step", "step_ns", _TIME), figure("samples/s", "samples_s", units.ratio, optional=True)),
        *(figure("gain", "throughput_ratio", units.ratio), figure("memory", "memory_bytes", units.size, optional=True)),
    ]
    return table(analysis.batches, columns)
