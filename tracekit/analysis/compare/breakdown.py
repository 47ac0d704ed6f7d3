"""The difference between two steady steps, by category of kernel and by module."""

import polars as pl
from msgspec import Struct

from tracekit.analysis.compare import before_after, in_steps, tails
from tracekit.analysis.compare.before_after import GPU_NOISE, KERNEL_NOISE_NS, both
from tracekit.analysis.frames import AS_TEXT, DURATION, ints
from tracekit.analysis.intervals import union
from tracekit.analysis.kernels import classifier
from tracekit.analysis.origins.module_paths import SEPARATOR
from tracekit.analysis.recording_analysis import RecordingAnalysis

_COPY_NOISE = 0.5  # A copy waits for the host's memory, and varies as the host does.
_LEAST_SHARE = 0.005  # Of all the GPU work in a step.


class Parts(Struct, frozen=True):
    """The GPU ops of some steady steps."""

    sums: pl.DataFrame  # `count` and `ns` by step, kind, category, module and phase.
    steps: int
    busy_ns: int  # In one step, on any stream.

    @property
    def communication_ns(self) -> float:
        """In one step, waiting for other ranks included."""
        return float(self.sums.filter(category="communication")["ns"].sum()) / self.steps

    @property
    def has_modules(self) -> bool:
        return self.sums["module"].count() > 0

    @property
    def has_ops(self) -> bool:
        """A kernel's op can tell its category where its name does not."""
        return bool(self.sums["in_op"].any())

    @property
    def hides_kernels(self) -> bool:
        return "graph" in self.sums["kind"]

    @property
    def places_backward(self) -> bool:
        """That takes autograd's sequence numbers."""
        backward = self.sums.filter(phase="backward")
        return backward.is_empty() or backward["module"].count() > 0


def of_steps(analysed: RecordingAnalysis, steps: pl.DataFrame) -> Parts:
    timeline, at = analysed.timeline, ints(analysed.timeline.gpu_ops, "at")
    step = in_steps.number(analysed, steps, ints(timeline.gpu_ops, "process"), at, at)
    ops = timeline.gpu_ops.with_columns(step=step).drop_nulls("step")
    unknown = pl.lit(None, pl.String)
    places = timeline.describe(ops) if timeline.has_modules else ops.with_columns(module=unknown, phase=unknown)
    labelled = ops.select("step", "kind", "name", "op", ns=DURATION).hstack(places.select("module", "phase"))
    sums = labelled.group_by(pl.exclude("ns")).agg(pl.sum("ns"), count=pl.len())
    sums = sums.with_columns(
        category=classifier.categories(sums),
        category_by_name=classifier.categories(sums.with_columns(op=pl.lit(None, pl.Categorical))),
        in_op=pl.col("op").cast(pl.String).str.starts_with("aten::").fill_null(False),
    )
    sums = sums.group_by(pl.exclude("ns", "count", "name", "op")).agg(pl.sum("ns", "count")).with_columns(AS_TEXT)
    starts, ends = union(ints(ops, "start_ns"), ints(ops, "end_ns"))
    return Parts(sums, len(steps), round((ends - starts).sum() / len(steps)))


def by_category(before: Parts, after: Parts) -> pl.DataFrame:
    """Empty where only one run shows the kernels of its graphs."""
    category = pl.col("category" if before.has_ops and after.has_ops else "category_by_name").alias("category")
    sides = [_per_step(parts, parts.sums.with_columns(category), "category") for parts in (before, after)]
    joined = before_after.join(sides[0], sides[1], ["category"])
    noise = pl.when(category="copy").then(_COPY_NOISE).otherwise(2 * GPU_NOISE)
    categories = before_after.largest_change_first(
        _judged(joined, noise), ["category"], ["change"], ["count", "time_ns"]
    )
    return categories if before.hides_kernels == after.hides_kernels else categories.clear()


def by_module(before: Parts, after: Parts) -> pl.DataFrame:
    """Each module's own kernels, so that the rows add up, and its `total_ns` with its children's."""
    placed = pl.lit(before.places_backward and after.places_backward) | pl.col("phase").ne_missing("backward")
    outside = pl.when(pl.col("phase").is_in(["backward", "optimizer"])).then(pl.format("({})", "phase"))
    path = pl.coalesce(pl.when(placed).then("module"), outside, pl.lit("(no module)"))
    sides = [_modules(parts, parts.sums.filter(kind="kernel").with_columns(path=path)) for parts in (before, after)]
    judged = _judged(before_after.join(sides[0], sides[1], ["path"]), pl.lit(2 * GPU_NOISE))
    figures = ["count", "time_ns", "backward_ns", "total_ns"]
    modules = before_after.largest_change_first(judged, ["path"], ["change"], figures)
    return modules if before.has_modules and after.has_modules else modules.clear()


def _modules(parts: Parts, sums: pl.DataFrame) -> pl.DataFrame:
    classes = pl.col("path").str.split(SEPARATOR)
    around = sums.select("ns", classes, depth=pl.int_ranges(1, classes.list.len() + 1)).explode("depth")
    around = around.with_columns(pl.col("path").list.head(pl.col("depth")).list.join(SEPARATOR))
    totals = around.group_by("path").agg(total_ns=(pl.sum("ns") / parts.steps).round().cast(pl.Int64))
    own = totals.join(_per_step(parts, sums, "path"), on="path", how="left")
    return own.with_columns(pl.col("count", "time_ns", "backward_ns").fill_null(0))


def _per_step(parts: Parts, sums: pl.DataFrame, key: str) -> pl.DataFrame:
    backward_ns = pl.col("ns").filter(pl.col("phase") == "backward").sum()
    by_step = sums.group_by(key, "step").agg(pl.sum("ns", "count"), backward_ns=backward_ns)
    return by_step.group_by(key).agg(
        count=pl.sum("count") / parts.steps,
        time_ns=(pl.sum("ns") / parts.steps).round().cast(pl.Int64),
        backward_ns=(pl.sum("backward_ns") / parts.steps).round().cast(pl.Int64),
        each_ns=pl.col("ns").extend_constant(0, parts.steps - pl.len()),
    )


def _judged(joined: pl.DataFrame, noise: pl.Expr) -> pl.DataFrame:
    each_ns = joined.select(both("each_ns")).iter_rows()
    sure_ns = pl.lit(
        pl.Series([tails.sure_change_ns(old or [0], new or [0]) for old, new in each_ns], dtype=pl.Float64)
    )
    before_ns, after_ns = both("time_ns")
    floor_ns = pl.max_horizontal(
        noise * pl.min_horizontal(before_ns, after_ns),
        KERNEL_NOISE_NS * pl.min_horizontal(both("count")),
        _LEAST_SHARE * before_ns.sum(),
    )
    rules = {
        "new": before_ns.is_null(),
        "vanished": after_ns.is_null(),
        "slower": (sure_ns > floor_ns) & (after_ns > before_ns),
        "faster": (sure_ns < -floor_ns) & (after_ns < before_ns),
    }
    return joined.with_columns(change=before_after.first_that_applies(rules))
