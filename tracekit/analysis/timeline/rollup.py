"""Totals for every call of a range, at a cost that does not depend on how deeply ranges nest.

The starts and ends of ranges cut the threads' axis into segments. Events are summed by segment once; a call then
covers a run of segments, and its total is a difference of two running sums.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial

import numpy as np
import polars as pl

from tracekit.analysis.columns import filled, only_where
from tracekit.analysis.frames import DURATION, IS_KERNEL, ints, side_by_side
from tracekit.analysis.intervals import (
    Ints,
    count_at_or_before,
    largest_before,
    run_starts,
    running_sums,
    slice_maxima,
    sorted_distinct,
)
from tracekit.analysis.linking.threads import extent
from tracekit.analysis.timeline import Timeline, launch_queue
from tracekit.analysis.traffic import roofline
from tracekit.analysis.traffic.distinct_launches import distinct_rows
from tracekit.model.tables.column_groups import IDLE_CAUSES

_NONE = np.iinfo(np.int64).min
_ALL = slice(None)
_KEYS = ["kind", "name", "op", "api", "gpu"]
_ROWS_AT_ONCE = 131_072
_LONG_RUN = 16  # Of rows of one group, which are quicker to sum among themselves first.
_MAXIMA = {
    "max_queue_ns": pl.col("queue_ns"),
    "max_queued_ops": pl.col("queued_ops"),
    "max_end_ns": pl.col("end_ns"),
    "max_negated_start_ns": -pl.col("start_ns"),
}
IDLE_COLUMNS = [f"idle_{cause}_ns" for cause in IDLE_CAUSES]


def combine(*keys: str) -> list[pl.Expr]:
    """How rows of sums become one: columns named `max_…` by their maximum, other numbers by their sum."""
    numbers = pl.selectors.integer() - pl.selectors.by_name(*keys)
    maxima = pl.selectors.starts_with("max_")
    return [(numbers - maxima).sum(), maxima.max()]


def outermost(calls: pl.DataFrame, by: str = "name") -> pl.DataFrame:
    """The calls that do not lie within another of the same `by`, on their own thread or on its owner.

    Where two merely overlap, the later one is cut to begin where the earlier ends, so that work counts once.
    """
    calls = calls if calls["id"].is_sorted() else calls.sort("id")
    at, until = extent(calls)
    open_until = largest_before(until, ints(calls, pl.col(by).to_physical()))
    outside = (until > open_until) | (at >= open_until)  # The second, for a call of no length.
    calls = calls.with_columns(until=until, since=np.maximum(at, open_until))
    calls = calls if outside.all() else calls.filter(outside)
    if (calls["at"] == calls["owner_at"]).all():
        return calls
    around = calls.select(by, opened="at", closed="until")
    joined = calls.sort("owner_at").join_asof(
        around, left_on="owner_at", right_on="opened", by=by, check_sortedness=False
    )
    inside_owners = (pl.col("at") != pl.col("owner_at")) & (pl.col("owner_at") < pl.col("closed"))
    return joined.filter(~inside_owners.fill_null(False)).drop("opened", "closed").sort("id")


@cache
def _work_figures() -> list[pl.Expr]:
    """Those that are the same for ops that are alike."""
    counts = {
        "kernels": IS_KERNEL,
        "copies": pl.col("kind") == "copy",
        "memsets": pl.col("kind") == "memset",
        "opaque_graph_runs": pl.col("kind") == "graph",
        "kernel_ns": pl.when(IS_KERNEL).then(DURATION).otherwise(0),
        "work_ns": DURATION,
    }
    return [*(column.cast(pl.Int64).alias(name) for name, column in counts.items()), *roofline.addends()]


@cache
def _launch_figures() -> list[pl.Expr]:
    return [*launch_queue.addends(), *(column.fill_null(_NONE).alias(name) for name, column in _MAXIMA.items())]


def _arrays(ops: pl.DataFrame, figures: list[pl.Expr]) -> dict[str, Ints]:
    return {column.name: column.to_numpy() for column in ops.lazy().select(figures).collect()}


class _Totals:
    """Named figures for numbered groups, as `combine` would give them. This is three times as quick as a group_by."""

    def __init__(self, groups: int) -> None:
        self._groups = groups
        self.columns: dict[str, Ints] = {}

    def add_zeros(self, names: Iterable[str]) -> None:
        self.columns |= {name: np.zeros(self._groups, np.int64) for name in names}

    def add(self, group: Ints, figures: Mapping[str, Ints], rows: Ints | slice = _ALL) -> None:
        """Those `rows` of each figure, which have a `group` each."""
        runs = run_starts(group)
        for name, figure in figures.items():
            values = figure[rows]
            is_maximum = name in _MAXIMA
            if name not in self.columns:
                self.columns[name] = np.full(self._groups, _NONE) if is_maximum else np.zeros(self._groups, np.int64)
            operation = np.maximum if is_maximum else np.add
            if len(runs) * _LONG_RUN < len(group):
                operation.at(self.columns[name], group[runs], operation.reduceat(values, runs))
            elif is_maximum or np.count_nonzero(values):
                operation.at(self.columns[name], group, values)


class Rollup:
    def __init__(self, timeline: Timeline, steps: pl.DataFrame | None = None) -> None:
        """`steps` may have no ranges of their own, and so cut the axis too."""
        step_edges = [] if steps is None else [ints(steps, "since"), ints(steps, "until")]
        self._edges = sorted_distinct(np.concatenate([*extent(timeline.spans.filter(kind="range")), *step_edges]))
        self._segments = _Totals(len(self._edges) + 1)
        self.gpu_ops = self._add_gpu_ops(timeline.gpu_ops, timeline.alike)

        stalls = timeline.stalls_with_cost
        costs = {name: filled(stalls[name], 0).to_numpy() for name in ("host_wait_ns", "idle_caused_ns")}
        for rows, segment in self._in_segments(stalls):
            self._segments.add(segment, {"stalls": np.ones(len(stalls), np.int64), **costs}, rows)

        all_idle_ns, all_causes = ints(timeline.idle, DURATION), timeline.idle["cause"].to_physical().to_numpy()
        self._segments.add_zeros(["idle_ns", *IDLE_COLUMNS])
        for rows, segment in self._in_segments(timeline.idle):
            idle_ns, cause = all_idle_ns[rows], all_causes[rows]
            self._segments.add(segment, {"idle_ns": idle_ns})
            for code, name in enumerate(IDLE_COLUMNS):
                if (of_cause := cause == code).any():
                    self._segments.add(segment[of_cause], {name: idle_ns[of_cause]})

    def _add_gpu_ops(self, ops: pl.DataFrame, alike: pl.DataFrame) -> pl.DataFrame:
        """One pass gives the sums by segment, and by everything that any table groups by."""
        keys = alike[_KEYS]
        examples, group_of_like = distinct_rows(keys)
        totals, count = _Totals(len(examples)), np.bincount(ops["like"].to_numpy(), minlength=len(alike))
        work, launch_figures = _arrays(alike, _work_figures()), _launch_figures()
        totals.add(group_of_like, {name: values * count for name, values in work.items()})
        self._segments.add_zeros(work)
        work = {name: values for name, values in work.items() if values.any()}

        def add(some: pl.DataFrame, launches: Mapping[str, Ints]) -> None:
            like = ints(some, "like")
            totals.add(group_of_like[like], launches)
            for rows, segment in self._in_segments(some):
                self._segments.add(segment, launches, rows)
                self._segments.add(segment, work, like[rows])

        some, *others = (ops.slice(start, _ROWS_AT_ONCE) for start in range(0, max(len(ops), 1), _ROWS_AT_ONCE))
        launches = _arrays(some, launch_figures)
        for following in others:
            _, launches = side_by_side(
                len(ops), partial(add, some, launches), partial(_arrays, following, launch_figures)
            )
            some = following
        add(some, launches)
        is_used = np.bincount(group_of_like, count, minlength=len(examples)) > 0
        return keys[examples].hstack(_with_nulls(totals.columns)).filter(is_used)

    def _in_segments(self, events: pl.DataFrame) -> Iterator[tuple[Ints | slice, Ints]]:
        """Rows, and the segment of each. An autograd thread's events come a second time, on its owner."""
        at, owner_at = ints(events, "at"), ints(events, "owner_at")
        yield _ALL, count_at_or_before(self._edges, at)
        if len(lent := np.flatnonzero(at != owner_at)):
            yield lent, count_at_or_before(self._edges, owner_at[lent])

    def by(self, *keys: str, kind: str | None = None) -> pl.DataFrame:
        """Sums over GPU ops."""
        ops = self.gpu_ops if kind is None else self.gpu_ops.filter(kind=kind)
        ops = ops.drop({"gpu", "max_end_ns", "max_negated_start_ns"} - set(keys))
        return ops.group_by(keys).agg(combine(*keys)) if keys else ops.select(combine())

    def per_call(self, calls: pl.DataFrame) -> pl.DataFrame:
        """A row of totals for each row of `outermost`, with `host_ns`, `gpu_span_ns` and `gpu_end_ns`."""
        lows, highs = (np.searchsorted(self._edges, ints(calls, side), side="right") for side in ("since", "until"))
        columns = {}
        for name, by_segment in self._segments.columns.items():
            if name in _MAXIMA:
                columns[name] = slice_maxima(by_segment, lows, highs, _NONE)
            else:
                running = running_sums(by_segment)
                columns[name] = running[highs] - running[lows]
        totals = _with_nulls(columns)
        gpu_end_ns, negated_start_ns = totals.drop_in_place("max_end_ns"), totals.drop_in_place("max_negated_start_ns")
        host_ns, gpu_span_ns = calls["until"] - calls["since"], gpu_end_ns + negated_start_ns
        return totals.with_columns(gpu_end_ns=gpu_end_ns, host_ns=host_ns, gpu_span_ns=gpu_span_ns)


def _with_nulls(columns: Mapping[str, Ints]) -> pl.DataFrame:
    """The maximum of nothing is unknown."""
    totals = {name: pl.Series(name, values) for name, values in columns.items()}
    totals |= {name: only_where(columns[name] != _NONE, totals[name]) for name in _MAXIMA}
    return pl.DataFrame(list(totals.values()))
