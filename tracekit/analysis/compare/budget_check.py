"""Holds a trace to a budget. A limit that cannot be verified fails."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import polars as pl
from msgspec import Struct

from tracekit.analysis.compare import range_names
from tracekit.analysis.compare.measured import Measured, steady_calls, steady_kernels, steady_steps
from tracekit.analysis.kernels import names
from tracekit.model import units
from tracekit.model.budget import KERNEL, KERNEL_TIMES, MEDIAN_STEP, STEP, WHOLE, Budget, RangeBudget

_INSIDE_GRAPHS = {"kernels", "kernel_ns", "copies", "memsets", "hbm_bytes"}
_MANY_STEPS = 5
_SCHEMA = pl.Schema(
    {"range": pl.String(), "figure": pl.String(), "limit": pl.Int64(), "worst": pl.Int64()}
    | {"passed": pl.Boolean(), "reason": pl.String(), "matched": pl.String()}
)


class Worst(NamedTuple):
    value: int | None  # The largest of any call.
    doubt: str | None = None  # Why it cannot be trusted.


class _Subject(NamedTuple):
    """What one table of a budget means in a trace."""

    rows: pl.DataFrame
    absent: str  # What to say if there are none.
    pick: Callable[[str], pl.Expr] = pl.max  # A figure's value, among the rows of one process.
    matched: str | None = None  # Its name in the trace, where a figure in that has changed.


class Verdict(Struct, frozen=True):
    checks: pl.DataFrame  # `passed` is null for a limit that is not meant for this trace.
    incomplete: str | None  # What the trace lacks, so that no limit passes.

    @property
    def passed(self) -> bool:
        return self.checks["passed"].count() > 0 and self.checks["passed"].all()


def what_is_missing(measured: Measured, *, ranks: int, some_ranks: bool) -> str | None:
    if measured.lost:
        return measured.lost
    if measured.has_work and measured.ranks < ranks:
        return f"it has {units.counted(measured.ranks, 'rank')}, and the budget is for {ranks:,}"
    if measured.ranks < measured.job_size and not some_ranks:
        return f"it has {measured.ranks:,} of the job's {measured.job_size:,} ranks"
    return None


def check(measured: Measured, budget: Budget) -> Verdict:
    incomplete = what_is_missing(measured, ranks=budget.ranks, some_ranks=budget.some_ranks)
    rows = [_row(WHOLE, figure, limit, _overall(measured, figure)) for figure, limit in budget.overall.items()]
    for pattern, subject in _subjects(measured, budget):
        allowed = budget.ranges[pattern]
        for figure, limit in allowed.limits.items():
            found = Worst(None, subject.absent)
            if len(subject.rows):
                found = worst(subject.rows, figure, measured.has_work, allowed.bytes_coverage, subject.pick)
            rows.append(_row(pattern, figure, limit, found) | {"matched": subject.matched})
    for row in rows:
        if incomplete:
            row |= {"passed": False, "reason": row["reason"] or incomplete}
        elif row["figure"].endswith("_ns") and (other_gpu := _other_gpu(measured, budget)):
            row |= {"passed": None if row["figure"] in KERNEL_TIMES else False, "reason": other_gpu}
        elif row["figure"] == "hbm_bytes" and (other_source := _other_bytes(measured, budget)):
            row |= {"passed": None, "reason": other_source}
    return Verdict(pl.DataFrame(rows, schema=_SCHEMA), incomplete)


def _other_gpu(measured: Measured, budget: Budget) -> str | None:
    """A budget may name the model in part, as "H100"."""

    def words(name: str) -> set[str]:
        return set(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).casefold())) - {"nvidia", "amd"}

    if budget.gpu is None or not measured.gpus or any(words(budget.gpu) <= words(gpu) for gpu in measured.gpus):
        return None
    return f"the budget's times are of {budget.gpu}, and this run is on {' and '.join(measured.gpus)}"


def _other_bytes(measured: Measured, budget: Budget) -> str | None:
    """Bytes from two sources cannot be compared. They are excused only while a limit on kernel time stands in."""
    limits_time = any(figure in allowed.limits for allowed in budget.ranges.values() for figure in KERNEL_TIMES)
    if budget.bytes_from in (None, measured.bytes_from) or not limits_time or _other_gpu(measured, budget):
        return None
    return f"the budget's bytes are from {budget.bytes_from}, and this trace's from {measured.bytes_from}"


def _subjects(measured: Measured, budget: Budget) -> Iterator[tuple[str, _Subject]]:
    """A range of the very name comes first, whatever else that name may mean."""
    range_names_found = set(measured.calls["name"])
    assigned = range_names.assign(budget.ranges, range_names_found)
    for pattern, allowed in budget.ranges.items():
        if pattern not in range_names_found and (subject := _beyond_ranges(measured, pattern, allowed)):
            yield pattern, subject
            continue
        own = assigned[pattern]
        calls = measured.calls.filter(pl.col("name").is_in(own)) if own else measured.calls.clear()
        matched = own[0] if own and not range_names.matching(pattern, own) else None
        calls = steady_calls(calls) if allowed.skip_warmup else calls
        yield pattern, _Subject(calls, "no such range in the trace", matched=matched)


def _beyond_ranges(measured: Measured, pattern: str, allowed: RangeBudget) -> _Subject | None:
    if pattern in (STEP, MEDIAN_STEP):
        steps = steady_steps(measured.steps) if allowed.skip_warmup else measured.steps
        absent = measured.summary["step_reason"] or "the trace has no step"
        return _Subject(steps, absent, _median if pattern == MEDIAN_STEP else _of_worst_step)
    if pattern == WHOLE:
        return _Subject(measured.wholes, "the trace has no GPU work")
    if pattern.startswith(KERNEL):
        name, launched = pattern.removeprefix(KERNEL).strip(), set(measured.kernels["name"])
        own = range_names.matching(name, launched) or range_names.matching(names.short_name(name), launched)
        kernels = measured.kernels.filter(pl.col("name").is_in(own)) if own else measured.kernels.clear()
        return _Subject(steady_kernels(kernels) if allowed.skip_warmup else kernels, "no such kernel in the trace")
    return None


def _median(figure: str) -> pl.Expr:
    return pl.col(figure).quantile(0.5, "lower").cast(pl.Int64)


def _of_worst_step(figure: str) -> pl.Expr:
    """Programs synchronize once to start a timer, so the stalls of a single step among many are no part of the loop."""
    if figure != "stalls":
        return pl.max(figure)
    return pl.when(pl.len() >= _MANY_STEPS).then(pl.col(figure).top_k(2).min()).otherwise(pl.max(figure))


def _row(pattern: str, figure: str, limit: float, found: Worst) -> dict[str, Any]:
    return {
        "range": pattern,
        "figure": figure,
        "limit": math.floor(limit),
        "worst": found.value,
        "passed": found.doubt is None and (found.value or 0) <= limit,
        "reason": found.doubt,
    }


def _overall(measured: Measured, figure: str) -> Worst:
    if (value := measured.summary[figure]) is not None:
        return Worst(value)
    if figure == "step_ns":
        return Worst(None, measured.summary["step_reason"] or "the trace has no step")
    return Worst(None, "the trace has no allocations: record with torch.profiler's profile_memory=True")


def coverage(calls: pl.DataFrame) -> float:
    """Of bytes, in the call where it is least."""
    return float(calls.select(pl.min("bytes_coverage").fill_null(1)).item())


def values_of(calls: pl.DataFrame, figure: str) -> pl.Series:
    if figure == "hbm_bytes" and not calls["counted_bytes"].null_count():
        return calls["counted_bytes"]
    if figure in ("hbm_bytes", "gpu_span_ns"):  # Null for a call that launched nothing, which is within any limit.
        return calls.select(pl.when(work_ns=0, kernels=0).then(0).otherwise(figure).alias(figure)).to_series()
    return calls[figure]


def worst(
    calls: pl.DataFrame, figure: str, has_work: bool, needed_coverage: float, pick: Callable[[str], pl.Expr] = pl.max
) -> Worst:
    values = values_of(calls, figure)
    if not has_work and values.name != "counted_bytes":
        return Worst(None, "the trace has no GPU work")
    by_process = calls.select("recording", "process", values).group_by("recording", "process").agg(pick(values.name))
    return Worst(by_process.select(pl.max(values.name)).item(), _doubt(calls, values, needed_coverage))


def _doubt(calls: pl.DataFrame, values: pl.Series, needed_coverage: float) -> str | None:
    figure = values.name
    if calls["status"].is_in(["wrong", "crashed"]).any():
        return "the variant's result is wrong"
    if calls["cut_short"].all():
        return "the recording stopped before its kernels had run: synchronize before you stop it"
    if figure in _INSIDE_GRAPHS and (calls["opaque_graph_runs"] > 0).any():
        return "graph runs hide their kernels: record with --cuda-graph-trace=node"
    if values.null_count():
        return "only a capture has it" if figure == "time_ns" else "unknown in this trace"
    if figure == "hbm_bytes" and (known := coverage(calls)) < needed_coverage:
        return (
            f"known for only some of its kernels, {math.floor(1000 * known) / 1000:.1%} of their time, "
            f"and the budget's bytes_coverage is {needed_coverage:g}"
        )
    return None
