"""Join each GPU op to its device and launch, and each launch to the range and op that were open."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl
from msgspec import Struct

from tracekit.analysis.columns import is_true
from tracekit.analysis.frames import (
    DURATION,
    ROW,
    beside,
    column_of,
    ids,
    ints,
    names_in,
    ordered,
    per_name,
    side_by_side,
    taken,
    taken_rows,
)
from tracekit.analysis.intervals import Ints, Nest, pick
from tracekit.analysis.linking import collection_gaps, launches, polling, repairs, vocabulary
from tracekit.analysis.linking.threads import Threads, extent, inside
from tracekit.model.frameworks import Framework
from tracekit.model.manifest import RUNNER_PREFIX
from tracekit.model.schema import Recording, compact

CALL_TIES: list[str | pl.Expr] = [-DURATION, "process", "thread", "correlation", "name"]
_SPAN_KIND = pl.Enum(["range", "op"])


class Spans:
    """The calls of ranges and ops, numbered, and which of them was open when."""

    def __init__(self, placed: pl.DataFrame) -> None:
        self.calls = placed.with_columns(id=pl.int_range(pl.len(), dtype=ROW))
        starts, ends = extent(placed)
        parents = Nest(starts, ends).parents
        is_op = (placed["kind"] == "op").to_numpy()
        self._range_calls = np.flatnonzero(~is_op)
        self._ranges = Nest(starts[self._range_calls], ends[self._range_calls])
        # Ops may be millions, and share their starts with the frame. Here a range has no length, so is never open.
        self._ops = Nest(starts, np.where(is_op, ends, starts)) if is_op.any() else Nest(starts[:0], ends[:0])
        lent = np.flatnonzero((parents < 0) & (starts != ints(placed, "owner_at")))
        parents[lent] = self.innermost("range", ints(placed, "owner_at")[lent])
        self.calls = self.calls.with_columns(parent=ids(parents, ROW))

    def innermost(self, kind: str, at: Ints) -> Ints:
        if kind == "op":
            return self._ops.innermost(at)
        return pick(self._range_calls, self._ranges.innermost(at))

    def range_at(self, at: Ints, owner_at: Ints) -> Ints:
        """The innermost range on the thread itself, or else on the one that it works for."""
        ranges = self.innermost("range", at)
        lent = np.flatnonzero((ranges < 0) & (at != owner_at))
        ranges[lent] = self.innermost("range", owner_at[lent])
        return ranges

    def attribute(self, events: pl.DataFrame) -> pl.DataFrame:
        """Add `range_call` and `op_call` to placed events."""
        at = ints(events, "at")
        ranges = self.range_at(at, ints(events, "owner_at"))
        calls = pl.DataFrame({"range_call": ids(ranges, ROW), "op_call": ids(self.innermost("op", at), ROW)})
        return beside(events, compact(calls))

    def outermost_op(self, op_calls: pl.Series) -> pl.Series:
        """The one that the user called. Autograd's nodes are not the user's."""
        while True:
            parents = taken(self.calls["parent"], op_calls)
            in_another = pl.Series(is_true(self.names(parents).cat.starts_with("aten::")))
            if not in_another.any():
                return op_calls
            op_calls = parents.zip_with(in_another, op_calls)

    def names(self, calls: pl.Series) -> pl.Series:
        return taken(self.calls["name"], calls)


_OF_PYTORCH = (
    "aten::",
    "at::native",
    "2at6native",
    "elementwise_kernel<",
    "triton_poi_",
    "triton_red_",
    "triton_per_",
    "ProfilerStep#",
)


class Links(Struct, frozen=True, dict=True):
    threads: Threads
    spans: Spans
    runner: pl.DataFrame  # The ranges of tracekit's own runner. What happened in them is in no other frame.
    gpus: pl.DataFrame  # One row for each physical GPU that did work; `gpu` is the row number.
    ranks: pl.DataFrame  # process, rank
    calls: pl.DataFrame  # API calls but for mere queries, in order of time. `row` is the recording's.
    gpu_ops: pl.DataFrame  # In order of time. `at` and `owner_at` are the launch's, or -1; `leading` is its first op.
    launches_without_work: Ints  # Their `owner_at`, in order.
    warnings: list[str]
    is_jax: bool
    is_repaired: bool

    @cached_property
    def names(self) -> list[str]:
        """Of ranges, ops and GPU ops, each once."""
        return names_in(self.spans.calls["name"]) + names_in(self.gpu_ops["name"])

    @cached_property
    def is_pytorch(self) -> bool:
        return any(sign in name for name in self.names for sign in _OF_PYTORCH)

    @cached_property
    def range_families(self) -> pl.DataFrame:
        """Each `name` of a range, and the `family` that it shares with those that differ only in a last number."""
        names = self.spans.calls.select("kind", "name").filter(kind="range")["name"].unique().cast(pl.String)
        return names.to_frame().with_columns(family=pl.Series(map(vocabulary.family, names.to_list()), dtype=pl.String))

    def of_launches(self, values: Ints) -> Ints:
        """Of `values`, one for each call, those of the calls that put work on a GPU."""
        return values.compress(self.calls["launch"].to_numpy())

    @cached_property
    def launch_ats(self) -> Ints:
        return np.sort(self.of_launches(ints(self.calls, "at")), kind="stable")


def link(recording: Recording, repaired: repairs.Repaired | None = None) -> Links:
    """Once ops have their launches, their times can be checked. If some are `repaired`, all is linked anew."""
    ranks = _ranks(recording)
    (threads, spans, calls), (gpus, ops) = side_by_side(
        len(recording.gpu_ops), lambda: _host_events(recording), lambda: _physical_gpus(recording, ranks)
    )
    api_call, by_order = launches.match(ops, calls)
    if repaired is None and recording.profiler.has_clock and (repaired := repairs.of(ops, calls, api_call)):
        return link(replace(recording, gpu_ops=repaired.ops.drop("gpu")), repaired)
    ops = ops.with_columns(
        api_call=ids(api_call, ROW), leading=launches.is_first_of_launch(api_call), at=pick(ints(calls, "at"), api_call)
    )
    threads.find_owners(spans, ops)

    spans, calls = threads.own(spans), threads.own(calls)
    is_operator = pl.col("name").cat.starts_with(RUNNER_PREFIX + ":")  # As tracekit::x is.
    runner = spans.filter(pl.col("name").cat.starts_with(RUNNER_PREFIX), ~is_operator)
    numbered = Spans(spans.filter(~inside(runner, spans)) if len(runner) else spans)
    calls = numbered.attribute(calls).with_columns(
        id=pl.int_range(pl.len(), dtype=ROW),
        launch=launches.is_launch(api_call, len(calls)),
    )
    of_launch = calls.select("range_call", "op_call", "role", api="name", launch_ns="start_ns", launched_ns="end_ns")
    ops = beside(ops, taken_rows(of_launch, ops["api_call"]))
    ops = threads.own(ops).with_columns(op=numbered.names(column_of(ops, "op_call")))
    if len(runner):
        calls, ops = calls.filter(~inside(runner, calls)), ops.filter(~inside(runner, ops))
    ops = compact(ops)
    is_jax = recording.profiler.framework is Framework.JAX or spans["name"].cat.starts_with("XlaModule").any()
    without_work = launches.without_work(calls)
    warnings = (repaired.warnings if repaired else []) + launches.warnings(ops, len(without_work), by_order)
    unrecorded = collection_gaps.unrecorded_launches(numbered.calls, calls, ops)
    warnings += collection_gaps.warnings(len(unrecorded))
    without_work = np.sort(np.append(without_work, unrecorded))
    return Links(
        threads, numbered, runner, gpus, ranks, calls, ops, without_work, warnings, is_jax, repaired is not None
    )


def _host_events(recording: Recording) -> tuple[Threads, pl.DataFrame, pl.DataFrame]:
    threads = Threads(recording)
    is_aten = pl.col("name").cat.starts_with("aten::")  # Of two ops with the same times, ATen's is the inner.
    spans = _classify(recording.spans.with_columns(stated_kind="kind"))
    spans = ordered(threads.locate(spans), "at", [-DURATION, "kind", is_aten, "name", "inputs"])
    # A recording's rows may be in any order. In this one the two frames share their memory.
    recording.spans = spans.with_columns(kind="stated_kind").select(recording.spans.columns)
    return threads, spans.drop("stated_kind"), threads.locate(_calls(recording))


def _calls(recording: Recording) -> pl.DataFrame:
    """In order of time, without mere queries. The recording's rows begin with these, and share their memory."""
    calls = recording.api_calls
    calls = calls.with_columns(role=per_name(calls["name"], vocabulary.api_role, vocabulary.ROLE))
    is_query = (calls["role"] == "query") | (calls["role"] == "poll")
    acting = ordered(calls.filter(~is_query), "start_ns", CALL_TIES)
    calls = pl.concat([acting, calls.filter(is_query)])
    recording.api_calls = calls.drop("role")
    acting = acting.with_row_index("row")
    if len(spins := polling.spins(calls.with_row_index("row"))):
        return ordered(pl.concat([acting, spins]), "start_ns", CALL_TIES)
    return acting


def _classify(spans: pl.DataFrame) -> pl.DataFrame:
    annotations = spans.filter(kind="annotation")["name"].unique().cast(pl.String)
    is_op = vocabulary.is_op_beside_aten if annotations.str.starts_with("aten::").any() else vocabulary.is_op
    op = (spans["kind"] == "op") | per_name(spans["name"], is_op, pl.Boolean)
    return spans.with_columns(kind=pl.Series(["range", "op"], dtype=_SPAN_KIND).gather(op.cast(pl.UInt32)))


def _ranks(recording: Recording) -> pl.DataFrame:
    """Several processes in one file are numbered in the order of their ids, unless it states their ranks."""
    processes = recording.gpu_ops.select(pl.col("process").unique().sort())
    if len(processes) > 1:
        stated = processes.join(recording.processes.select("process", "rank"), on="process", maintain_order="left")
        if stated["rank"].count() == len(processes):
            return stated
        return processes.with_columns(rank=pl.int_range(pl.len(), dtype=pl.Int64))
    return processes.with_columns(rank=pl.lit(recording.rank, pl.Int64))


def _physical_gpus(recording: Recording, ranks: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    index = ["process", "device"]
    ops = ordered(recording.gpu_ops, "start_ns", ["end_ns", *index, "stream", "correlation", "name"])
    unplaced = pl.when(pl.col("physical").is_null()).then(pl.col("process"))
    used = (
        ops.select(pl.struct(index).rle().struct.field("value").struct.unnest())
        .unique()
        .join(recording.gpus.unique(index), on=index, how="left", nulls_equal=True)
        .join(ranks, on="process", nulls_equal=True)
        .with_columns(number=pl.coalesce("physical", "device"))
        .with_columns(gpu=pl.struct(unplaced, "number").rank("dense").cast(pl.Int64) - 1)
    )
    shared = pl.when(pl.col("rank").n_unique() == 1).then(pl.col("rank").first())
    described = pl.exclude("gpu", "rank", "number", *index).drop_nulls().first()
    gpus = used.group_by("gpu").agg(shared, described, device=pl.first("number")).sort("gpu")
    if len(used) == 1:
        return gpus, ops.with_columns(gpu=pl.lit(0, pl.Int64))
    return gpus, ops.join(used.select(*index, "gpu"), on=index, how="left", nulls_equal=True, maintain_order="left")
