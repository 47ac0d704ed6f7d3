"""Kernel time in the user's terms: by module, by category and by the shape of each matmul."""

import polars as pl

from tracekit.analysis.frames import DURATION, IS_KERNEL, per_name
from tracekit.analysis.kernels import classifier
from tracekit.analysis.origins.module_paths import SEPARATOR
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.tables import sums
from tracekit.analysis.tables.trace_tables import TraceTables
from tracekit.analysis.timeline.rollup import combine
from tracekit.analysis.traffic import matmul_shapes, roofline
from tracekit.model import tables

_SHAPE = ["m", "n", "k", "batch", "dtype"]


def categories_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    kernels = analysed.rollup.by("kind", "name", "op", kind="kernel")
    return kernels.group_by(classifier.categories(kernels)).agg(combine())


def categories_table(analysis: TraceTables) -> pl.DataFrame:
    categories = sums.figures(analysis.rows(tables.CATEGORIES), analysis.facts)
    share = pl.when(pl.sum("kernel_ns") > 0).then(pl.col("kernel_ns") / pl.sum("kernel_ns"))
    return categories.with_columns(share=share).sort(-pl.col("kernel_ns"), "category")


def modules_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    timeline = analysed.timeline
    kernels = timeline.gpu_ops.filter(IS_KERNEL) if timeline.has_modules else timeline.gpu_ops.clear()
    kernels = timeline.with_traffic(kernels).hstack(timeline.describe(kernels).select("module", "phase"))
    backward = pl.col("phase").eq_missing("backward")
    # Without autograd's sequence numbers, no kernel of a backward pass has a module.
    unplaced = kernels.select(backward.any() & (pl.col("module").filter(backward).count() == 0)).item()
    own = (
        kernels.drop_nulls("module")
        .group_by(pl.col("module").cast(pl.String))
        .agg(
            *(addend.sum() for addend in roofline.addends()),
            kernels=pl.len().cast(pl.Int64),
            forward_ns=DURATION.filter(~backward).sum(),
            backward_ns=DURATION.filter(backward).sum(),
            own_ns=DURATION.sum(),
        )
    )
    around = [(path, ancestor) for path in own["module"] for ancestor in _with_ancestors(path)]
    own = own.join(pl.DataFrame(around, schema={"module": pl.String, "path": pl.String}, orient="row"), on="module")
    own = own.with_columns(own_ns=pl.when(pl.col("module") == pl.col("path")).then("own_ns").otherwise(0))
    scopes = timeline.instructions.instances() if timeline.instructions else None
    counted = (timeline.origins.modules.instances(), timeline.twin_modules, scopes)
    known = pl.concat(each for each in counted if each is not None)
    instances = known.group_by("path").max().select(pl.col("path").cast(pl.String), max_instances="instances")
    modules = own.group_by("path").agg(combine()).join(instances, on="path", how="left")
    return modules.with_columns(unplaced_backward=pl.lit(int(unplaced), pl.Int64))


def _with_ancestors(path: str) -> list[str]:
    classes = path.split(SEPARATOR)
    return [SEPARATOR.join(classes[:depth]) for depth in range(1, len(classes) + 1)]


def modules_table(analysis: TraceTables) -> pl.DataFrame:
    """As a tree: each module is followed by its children, of which the longest is first."""
    classes, time_ns = pl.col("path").str.split(SEPARATOR), pl.col("forward_ns") + pl.col("backward_ns")
    modules = roofline.totals(analysis.rows(tables.MODULES)).with_columns(kernel_ns=time_ns).sort(-time_ns, "path")
    by_time = {path: nth for nth, path in enumerate(modules["path"])}
    in_tree = pl.Series(
        [[by_time[each] for each in _with_ancestors(path)] for path in modules["path"]], dtype=pl.List(pl.Int64)
    )
    return modules.sort(in_tree).with_columns(
        name=classes.list.last(),
        depth=classes.list.len() - 1,
        instances="max_instances",
        backward_ns=pl.when(pl.col("unplaced_backward") == 0).then("backward_ns"),
    )


def matmuls_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    timeline, ops = analysed.timeline, analysed.timeline.gpu_ops
    kernels = ops.filter(IS_KERNEL, _may_multiply(ops)) if timeline.has_shapes else ops.clear()
    kernels = kernels.filter(classifier.categories(kernels) == "matmul")
    kernels = (
        timeline.with_traffic(kernels)
        .hstack(timeline.describe(kernels).select("module", "inputs", "op_id"))
        .drop_nulls("inputs")
    )
    roofed = pl.col("roof_ns").is_not_null()
    calls = kernels.group_by("op", "inputs", "module").agg(
        pl.col("math_dtype").drop_nulls().first().cast(pl.String),
        calls=pl.n_unique("op_id").cast(pl.Int64),
        kernel_ns=DURATION.sum(),
        roof_ns=pl.sum("roof_ns"),
        roofed_ns=pl.when(roofed.any()).then(DURATION.sum()).otherwise(0),
    )
    shapes = [matmul_shapes.shape_of(op, inputs) for op, inputs in calls.select("op", "inputs").rows()]
    schema = {**dict.fromkeys(_SHAPE[:-1], pl.Int64), "dtype": pl.String}
    sizes = pl.DataFrame(
        [shape[: len(_SHAPE)] if shape else [None] * len(_SHAPE) for shape in shapes], schema, orient="row"
    )
    calls = calls.hstack(sizes).drop_nulls("m").with_columns(pl.coalesce("dtype", "math_dtype"))
    return calls.group_by(*_SHAPE, "module").agg(combine(*_SHAPE))


def _may_multiply(ops: pl.DataFrame) -> pl.Series:
    return per_name(ops["op"], matmul_shapes.is_matmul, pl.Boolean) | classifier.each_is(ops["name"], "multiplies")


def matmuls_table(analysis: TraceTables) -> pl.DataFrame:
    by_module = analysis.rows(tables.MATMULS).sort("kernel_ns", "module")
    matmuls = by_module.group_by(_SHAPE).agg(*combine(*_SHAPE), pl.last("module"))
    flops = 2.0 * pl.col("m") * pl.col("n") * pl.col("k") * pl.col("batch") * pl.col("calls")
    return matmuls.with_columns(
        flops_s=pl.when(pl.col("kernel_ns") > 0).then(flops * 1e9 / pl.col("kernel_ns")),
        roof_share=pl.when(pl.col("roofed_ns") > 0).then(pl.col("roof_ns") / pl.col("roofed_ns")),
    ).sort(-pl.col("kernel_ns"), *_SHAPE)
