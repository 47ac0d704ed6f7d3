"""The work of one steady step: a mean over the steps that are replayed, on the rank that sets the pace."""

import polars as pl
from msgspec import Struct

from tracekit.analysis.frames import AS_TEXT, DURATION, IS_KERNEL
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.steps.series import Series
from tracekit.analysis.tables import declared
from tracekit.analysis.traffic import roofline
from tracekit.model import tables


class MeanStep(Struct, frozen=True):
    launches: float
    busy_ns: float  # On its busiest GPU, with anything but communication.
    communicates: bool
    kernels: pl.DataFrame  # By `name`: `count`, `total_ns` and the traffic. The longest is first.
    stalls: pl.DataFrame  # Every stall of the steady steps: a rare one may not be in those that are replayed.
    steady_steps: int


def of(analysed: RecordingAnalysis, series: Series) -> MeanStep:
    timeline, steps = analysed.timeline, len(series.sample)
    in_sample = (pl.col("launch_ns").is_between(*step, closed="left") for step in series.sample)
    # One test of all ops, and a test for each step of only those that are left.
    ops = timeline.gpu_ops.filter(pl.col("launch_ns").is_between(series.sample[0][0], series.sample[-1][1]))
    ops = timeline.with_traffic(ops.filter(pl.any_horizontal(in_sample), process=series.process))
    sums = ops.filter(IS_KERNEL).select("name", *roofline.addends(), count=1, total_ns=DURATION).group_by("name").sum()
    kernels = roofline.totals(sums).with_columns(AS_TEXT, pl.col("count", "total_ns", "hbm_bytes") / steps)
    return MeanStep(
        launches=ops["api_call"].n_unique() / steps,
        busy_ns=_busy_ns(ops.filter(pl.col("collective").is_null())) / steps,
        communicates=ops["collective"].count() > 0,
        kernels=kernels.sort(-pl.col("total_ns"), "name"),
        stalls=_stalls(analysed, series),
        steady_steps=series.steps,
    )


def _stalls(analysed: RecordingAnalysis, series: Series) -> pl.DataFrame:
    """What lies between two steps belongs to the second."""
    began_ns = pl.when("follows").then(pl.col("end_ns").shift()).otherwise("start_ns")
    steps = analysed.steps.with_columns(began_ns=began_ns)
    steps = steps.filter("steady", process=series.process, family=series.family, kind=series.kind).sort("began_ns")
    stalls = declared.conformed(tables.STALLS, analysed.timeline.stalls_with_cost).filter(process=series.process)
    during = stalls.sort("start_ns").join_asof(
        steps.select("began_ns", "end_ns"), left_on="start_ns", right_on="began_ns"
    )
    return during.filter(pl.col("start_ns") < pl.col("end_ns"))


def _busy_ns(ops: pl.DataFrame) -> int:
    """Streams that run side by side count once."""
    since_ns = pl.max_horizontal("start_ns", pl.col("end_ns").cum_max().shift())
    busy = ops.sort("start_ns").group_by("gpu").agg(ns=(pl.col("end_ns") - since_ns).clip(0).sum())
    return max(busy["ns"], default=0)
