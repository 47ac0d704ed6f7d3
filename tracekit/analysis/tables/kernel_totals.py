"""The `kernels` table."""

from collections.abc import Sequence

import polars as pl

from tracekit.analysis.frames import DURATION
from tracekit.analysis.kernels import classifier, names, resources
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.tables import sums
from tracekit.analysis.tables.trace_tables import TraceTables
from tracekit.model import tables
from tracekit.model.tables.declaration import First, Part, Sum

DURATIONS = Part("kernel_durations", Sum(["name", "duration_ns"]))  # Unlike a median, counts add up.
RESOURCES = Part("kernel_resources", First(["name"]))
ORIGINS = Part("kernel_origins", First(["name"]))
_SHAPE = ["gpu", "block_x", "block_y", "block_z", "registers", "shared_bytes"]


def kernels_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    return analysed.rollup.by("name", kind="kernel")


def _by_kernel(analysed: RecordingAnalysis, keys: Sequence[str | pl.Expr]) -> pl.DataFrame:
    """The `count` and `total_ns` for each kernel and value of `keys`."""
    kernels = analysed.timeline.counted.filter(kind="kernel").group_by("name", *keys, maintain_order=True)
    return kernels.agg(pl.sum("count"), total_ns=(pl.col("count") * DURATION).sum())


def durations_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    return _by_kernel(analysed, [DURATION.alias("duration_ns")]).drop("total_ns")


def resources_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    """Those of the launch shape in which each kernel spent most time."""
    shapes = _by_kernel(analysed, _SHAPE).sort("total_ns", *_SHAPE)
    shapes = resources.theoretical(shapes.unique("name", keep="last"), analysed.timeline.links.gpus)
    return shapes.select("name", "registers", "shared_bytes", "occupancy", "occupancy_limit")


def origins_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    # A graph launch says nothing of who wrote a kernel; a launch of its own may.
    from_graph = pl.col("api").cast(pl.String).str.contains("Graph").fill_null(True)
    launchers = analysed.rollup.by("name", "api", "op", kind="kernel").sort(~from_graph, "kernel_ns", "api", "op")
    launchers = launchers.unique("name", keep="last").select("name", "api", "op")
    return launchers.select(
        "name", origin=pl.Series([classifier.origin(*row) for row in launchers.rows()], dtype=pl.String)
    )


def kernels_table(analysis: TraceTables) -> pl.DataFrame:
    duration, seen, count = pl.col("duration_ns"), pl.col("count").cum_sum(), pl.sum("count")
    middles = duration.filter(2 * seen >= count).first() + duration.filter(2 * seen > count).first()
    medians = analysis.rows(DURATIONS).sort("duration_ns").group_by("name").agg(median_ns=middles // 2)
    # A kernel that ran only in graphs, or whose launches were not recorded, has no launch of its own to time.
    own_launch = pl.when(pl.col("launches") > pl.col("graph_launches")).then(pl.col("api_ns", "shorter_than_launch"))
    short_names = names.distinct_short_names(medians["name"])
    return (
        sums.figures(analysis.rows(tables.KERNELS).join(medians, on="name"), analysis.facts)
        .join(analysis.rows(RESOURCES), on="name")
        .join(analysis.rows(ORIGINS), on="name")
        .with_columns(
            own_launch.name.keep(), short_name=pl.col("name").replace_strict(short_names, return_dtype=pl.String)
        )
        .rename({"kernels": "count", "kernel_ns": "total_ns"})
        .sort(-pl.col("total_ns"), "name")
    )
