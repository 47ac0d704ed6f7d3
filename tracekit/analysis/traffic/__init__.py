"""HBM bytes and FLOPs for each GPU op, from the best source that it has: counters, shapes or launch geometry."""

from typing import NamedTuple

import numpy as np
import polars as pl

from tracekit.analysis.frames import DURATION, IS_KERNEL, beside, taken_rows
from tracekit.analysis.intervals import Ints
from tracekit.analysis.traffic import captured, compiled, geometry, measured, roofline, shapes
from tracekit.analysis.traffic.captured import step_bytes, tensor_bytes
from tracekit.analysis.traffic.distinct_launches import GEOMETRY, Launches, distinct, hashed, mix
from tracekit.analysis.traffic.model import LARGEST, Gpu
from tracekit.hardware import peaks
from tracekit.model.manifest import Manifest
from tracekit.model.schema import Recording

__all__ = ["COLUMNS", "Traffic", "estimate", "inherited", "of_instructions", "step_bytes", "tensor_bytes"]

_L2_SPEEDUP = 2  # How much faster than HBM data that fits in L2 may move.
COLUMNS = [
    *("hbm_bytes", "hbm_source", "cache", "read_bytes", "written_bytes", "flops", "executed_flops", "tensor_cores"),
    *("math_dtype", "step", "largest_read_bytes", "largest_written_bytes", "fits_l2", "memory_ns", "roof_ns", "bound"),
    "counters_id",
]
_INHERITED = [
    *("hbm_bytes", "hbm_source", "read_bytes", "written_bytes", "flops", "tensor_cores", "math_dtype"),
    *("largest_read_bytes", "largest_written_bytes"),
]
_ALIKE = ["kind", "name", "op", "api", "gpu", *GEOMETRY, "registers", "shared_bytes", "direction", "bytes"]


class Traffic(NamedTuple):
    """Millions of ops are a few thousand that differ, even by their duration. Figures are kept for those alone."""

    alike: pl.DataFrame  # An example of each: its times, the columns in which its like agree, and `COLUMNS`.
    like: pl.Series  # For each op, its row of those.

    @classmethod
    def of(cls, examples: pl.DataFrame, figures: pl.DataFrame, like: Ints | None = None) -> "Traffic":
        """With no `like`, each op is its own example."""
        rows = pl.Series("like", np.arange(len(examples)) if like is None else like, dtype=pl.get_index_type())
        return cls(beside(examples.select("start_ns", "end_ns", *_ALIKE), figures.select(COLUMNS)), rows)

    def of_each_op(self) -> pl.DataFrame:
        return taken_rows(self.alike.select(COLUMNS), self.like)


def estimate(
    gpu_ops: pl.DataFrame,
    range_calls: pl.DataFrame,
    gpus: pl.DataFrame,
    manifest: Manifest | None,
    counters: Recording | None,
    *,
    peak_bandwidth: float | None = None,
    peak_flops: float | None = None,
) -> tuple[Traffic, list[str]]:
    """With warnings. Counters from another program raise `TracekitError`."""
    roofs = peaks.resolve(gpus, peak_bandwidth, peak_flops)
    launches = Launches(gpu_ops, gpus, roofs)
    geometry.apply(launches)
    shapes.apply(launches, range_calls)
    if manifest:
        captured.apply(launches, range_calls, manifest.runs)
    warnings = peaks.notices(gpus, peak_bandwidth, peak_flops)

    def placed(ops: pl.LazyFrame) -> pl.DataFrame:
        return roofline.place(ops, roofs, gpus["sms"]).select(COLUMNS).collect(engine="in-memory")

    if counters is not None:
        frame, notes = measured.apply(_estimated(launches, slice(None)), launches, range_calls, gpus, counters)
        return Traffic.of(gpu_ops, placed(frame)), warnings + notes
    moved = hashed(gpu_ops.select("kind", "op", "api", "direction", "bytes"))
    examples, like = distinct(mix(moved, launches.launch_of_op, launches.estimate_of_op, launches.duration_ns))
    unknown = pl.lit(None, pl.Int64)
    frame = _estimated(launches, examples)
    frame = frame.with_columns(executed_flops=unknown, counters_id=unknown, cache=pl.lit(None, measured.CACHE))
    return Traffic.of(gpu_ops[examples], placed(frame), like), warnings


def _estimated(launches: Launches, rows: Ints | slice) -> pl.LazyFrame:
    """Those ops, with the bytes and FLOPs that need no counters."""
    facts = launches.ops.select("kind", "start_ns", "end_ns", "gpu", "direction", "bytes", "grid_x", "grid_y", "grid_z")
    return _with_copies(_checked_against_time(facts[rows].hstack(launches.estimates(rows)).lazy(), launches.gpu_specs))


def inherited(
    ops: pl.DataFrame, twins: pl.DataFrame, gpus: pl.DataFrame, peak_bandwidth: float | None, peak_flops: float | None
) -> pl.DataFrame:
    """`ops`, where each that names a `twin` has that one's op and, unless measured, its bytes and FLOPs."""
    theirs = twins.select(pl.col("op", "fits_l2", *_INHERITED).gather(ops["twin"]))
    return _taking(ops, theirs, gpus, peaks.resolve(gpus, peak_bandwidth, peak_flops))


def of_instructions(
    ops: pl.DataFrame, stated: pl.DataFrame, gpus: pl.DataFrame, peak_bandwidth: float | None, peak_flops: float | None
) -> pl.DataFrame:
    """The same, for each that names an `instruction`."""
    roofs = peaks.resolve(gpus, peak_bandwidth, peak_flops)
    theirs = compiled.shares(ops, stated).with_columns(gpu=ops["gpu"])
    theirs = theirs.with_columns(fits_l2=pl.col("footprint_bytes") <= roofline.of_gpu(roofs["l2_bytes"]))
    return _taking(ops, theirs, gpus, roofs)


def _taking(ops: pl.DataFrame, theirs: pl.DataFrame, gpus: pl.DataFrame, roofs: pl.DataFrame) -> pl.DataFrame:
    takes = theirs["hbm_source"].is_not_null() & ops["hbm_source"].ne_missing("measured")
    taken = {name: theirs[name].zip_with(takes, ops[name]) for name in ("fits_l2", *_INHERITED)}
    ops = ops.with_columns(**taken, op=pl.coalesce(theirs["op"], "op"))
    placed = roofline.place(ops.lazy().with_columns(footprint_bytes="hbm_bytes"), roofs, gpus["sms"])
    return ops.with_columns(placed.select("memory_ns", "roof_ns", "bound").collect(engine="in-memory"))


def _checked_against_time(frame: pl.LazyFrame, gpus: list[Gpu]) -> pl.LazyFrame:
    """Tests each estimate against what the hardware can move in the kernel's time.

    `x * x` and `x * y` are recorded alike, and differ in that HBM could not have delivered a second tensor.
    """
    bytes_at_peak = DURATION * roofline.of_gpu(pl.Series([float(gpu.peak_bytes_s) for gpu in gpus])) / 1e9
    l2_bytes = roofline.of_gpu(pl.Series([gpu.l2_bytes for gpu in gpus]))
    nbytes, footprint = pl.col("read_bytes") + pl.col("written_bytes"), pl.col("footprint_bytes")
    excess = nbytes - bytes_at_peak - l2_bytes  # Where one tensor fewer is still too much, the time tells nothing.
    aliased = pl.when(excess > 0, excess <= pl.col("maybe_aliased_bytes")).then("maybe_aliased_bytes").otherwise(0)
    too_fast = nbytes > bytes_at_peak * pl.when(footprint <= l2_bytes).then(_L2_SPEEDUP).otherwise(1)
    figures = pl.col("^.*_bytes$", "flops", "hbm_source")
    return frame.with_columns(pl.col("read_bytes", "footprint_bytes") - aliased).with_columns(
        pl.when(~(pl.col("unsure") & too_fast)).then(figures)
    )


def _with_copies(frame: pl.LazyFrame) -> pl.LazyFrame:
    """Copies and memsets state their size."""
    size, direction, is_memset = pl.col("bytes"), pl.col("direction"), pl.col("kind") == "memset"
    stated = ~IS_KERNEL & size.is_between(0, LARGEST) & (is_memset | direction.is_not_null())
    read = pl.when(~is_memset & direction.is_in(["DtoD", "DtoH", "PtoP"])).then(size).otherwise(0)
    written = pl.when(is_memset | direction.is_in(["DtoD", "HtoD"])).then(size).otherwise(0)
    return frame.with_columns(
        read_bytes=pl.when(stated).then(read).otherwise("read_bytes"),
        written_bytes=pl.when(stated).then(written).otherwise("written_bytes"),
        footprint_bytes=pl.when(stated).then(read + written).otherwise("footprint_bytes"),
        hbm_source=pl.when(stated).then(pl.lit("geometry", roofline.SOURCE)).otherwise("hbm_source"),
    ).with_columns(hbm_bytes=pl.col("read_bytes") + pl.col("written_bytes"))
