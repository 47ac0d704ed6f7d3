"""All that the page says of an event but its time. Events that are alike share one description."""

from collections.abc import Callable
from typing import Any

import polars as pl

from tracekit.analysis.frames import AS_TEXT, per_name
from tracekit.analysis.kernels import classifier
from tracekit.analysis.timeline import Timeline
from tracekit.analysis.traffic import matmul_shapes
from tracekit.render import model_sections
from tracekit.render.document import printable
from tracekit.render.findings import wording
from tracekit.render.shared_columns import IDLE_WORDS

_PLACE = ["module", "source", "line", "library_source"]
_LAUNCH_SHAPE = [*(f"{part}_{axis}" for part in ("grid", "block") for axis in "xyz"), "registers", "shared_bytes"]
_TRAFFIC = ["hbm_bytes", "hbm_source", "flops", "executed_flops", "roof_ns", "bound", "fits_l2", "bytes", "direction"]


def looks(timeline: Timeline, name: str, events: pl.DataFrame) -> pl.Series:
    """What chooses the colour of each event of one of the lane model's frames."""
    if name == "gpu_ops":
        return classifier.categories(timeline.gpu_ops)
    return events["name" if name == "idle" else "kind"].cast(pl.String).cast(pl.Categorical)


def describe(timeline: Timeline, name: str, events: pl.DataFrame, rows: pl.Series) -> pl.DataFrame:
    """Of those rows of one of the lane model's frames."""
    if name in _DESCRIBERS:
        return _DESCRIBERS[name](timeline, rows).with_columns(AS_TEXT)
    described = events[rows].select(pl.selectors.by_name("kind", "name", "module", "phase", require_all=False))
    described = described.with_columns(AS_TEXT)
    return described.with_columns(pl.col("name").replace(IDLE_WORDS)) if name == "idle" else described


def _gpu_ops(timeline: Timeline, rows: pl.Series) -> pl.DataFrame:
    ops, links = timeline.with_traffic(timeline.gpu_ops[rows]), timeline.links
    ops = ops.hstack(timeline.describe(ops))
    calls = ops.select("op", "inputs").unique()
    shapes = [matmul_shapes.shape_of(*call) for call in calls.rows()]
    calls = calls.with_columns(
        matmul=pl.Series([shape and model_sections.shape(shape._asdict()) for shape in shapes], dtype=pl.String),
        dtype=pl.Series([shape and shape.dtype for shape in shapes], dtype=pl.String),
    )
    ops = ops.join(calls, on=["op", "inputs"], how="left", nulls_equal=True, maintain_order="left")
    return ops.select(
        *("kind", "op", "phase", "matmul", "blocked", *_PLACE, *_LAUNCH_SHAPE, *_TRAFFIC),
        name=per_name(ops["name"], timeline.short_names.get, pl.String),
        full_name="name",
        range=links.spans.names(ops["range_call"]),
        shapes=per_name(ops["inputs"], _shapes, pl.String),
        dtype=pl.coalesce("dtype", pl.col("math_dtype").cast(pl.String)),
        owner=links.threads.thread_of(ops["owner_at"]),
    )


def _spans(timeline: Timeline, rows: pl.Series) -> pl.DataFrame:
    spans = timeline.spans[rows]
    op = pl.when(kind="op").then("name")
    own = spans.select("kind", "name", op=op, shapes=per_name(spans["inputs"], _shapes, pl.String))
    return own.hstack(timeline.origins.places(spans).select(_PLACE))


def _stalls(timeline: Timeline, rows: pl.Series) -> pl.DataFrame:
    stalls = timeline.stalls_with_cost[rows]
    where = [
        wording.frame(source, line) if source else op for source, line, op in stalls["source", "line", "op"].rows()
    ]
    return stalls.select(
        *("api", "range", "op", "source", "line", "library_source", "bytes", "host_wait_ns", "idle_caused_ns"),
        kind=pl.lit("stall"),
        name="cause",
        where=pl.Series(where, dtype=pl.String),
    )


_DESCRIBERS: dict[str, Callable[[Timeline, pl.Series], pl.DataFrame]] = {
    "gpu_ops": _gpu_ops,
    "spans": _spans,
    "stalls": _stalls,
}


def _shapes(inputs: str) -> str | None:
    """`bfloat16[8, 1024, 768], float32[768]`"""
    return ", ".join(f"{tensor.dtype}{list(tensor.dims)}" for tensor in matmul_shapes.tensors_of(inputs)) or None


def packed(described: pl.DataFrame) -> tuple[pl.Series, dict[str, Any]]:
    """Each event's number among the distinct descriptions, and those by field: its `values`, and a code for each."""
    distinct = described.unique(maintain_order=True)
    numbered = distinct.with_row_index("number")
    numbers = described.join(numbered, on=described.columns, nulls_equal=True, maintain_order="left")["number"]
    fields = {}
    for column in distinct:
        values = column.drop_nulls().unique().sort()
        if len(values):
            fields[column.name] = {
                "values": [printable(value) if isinstance(value, str) else value for value in values],
                "codes": column.rank("dense").fill_null(0).to_list(),  # From 1; 0 is unknown.
            }
    return numbers, {"count": len(distinct), "fields": fields}
