"""What changed between the steady states of two runs, and why. A difference counts only beyond the spread of both."""

import math
from collections.abc import Mapping
from typing import Any

import polars as pl
from msgspec import Struct, field
from msgspec.structs import replace

from tracekit.analysis.compare import breakdown, in_steps, kernel_changes, numbered, range_changes, step_change
from tracekit.analysis.compare.runs import BETWEEN, Run
from tracekit.model.budget import STEP, WHOLE


class Comparison(Struct, frozen=True):
    ranges: pl.DataFrame
    kernels: pl.DataFrame
    warnings: list[str]  # What makes the two runs hard to compare.
    step: dict[str, Any] | None = None
    categories: pl.DataFrame = field(default_factory=pl.DataFrame)
    modules: pl.DataFrame = field(default_factory=pl.DataFrame)


def compare(before: Run, after: Run) -> Comparison:
    if before.has_only_kernels or after.has_only_kernels:
        before, after = before.kernels_alone(), after.kernels_alone()
    found = _per_call(before, after)
    if WHOLE in found.ranges["range"] and (repeats := _repeats(before, after)):
        found = _per_call(before.once(repeats[0]), after.once(repeats[1]))
        note = "The counters hold {:,} and {:,} repetitions of their kernels; the times are those of one."
        found.warnings.append(note.format(*repeats))
    if not (steps := step_change.pair(before.steps, after.steps)):
        return found
    old, new = steps
    step = step_change.compare(old, new)
    if missing := before.missing or after.missing:
        step = step_change.without_verdict(step, missing)
    return replace(
        found,
        step=None if before.narrowed else step,
        categories=breakdown.by_category(old.parts, new.parts),
        modules=breakdown.by_module(old.parts, new.parts),
    )


def _repeats(before: Run, after: Run) -> tuple[int, int] | None:
    """Its options decide how many launches Nsight Compute counts, so two reports may repeat the same ones unequally."""
    if not (before.has_only_kernels or after.has_only_kernels):
        return None
    old, new = before.launch_counts, after.launch_counts
    if not old or not new or old == new:
        return None
    old_repeats, new_repeats = math.gcd(*old), math.gcd(*new)
    are_alike = [count * new_repeats for count in old] == [count * old_repeats for count in new]
    return (old_repeats, new_repeats) if are_alike else None


def _per_call(before: Run, after: Run) -> Comparison:
    counters = numbered.counters(before.range_calls) | numbered.counters(after.range_calls)
    labels = _labels(before, after, counters)
    old, new = (_labelled(run.calls, labels, counters) for run in (before, after))
    shared = _steady_ranges(old) & _steady_ranges(new)
    by_step = STEP in old["range"] and STEP in new["range"]
    whole = not shared and not by_step
    if not by_step:
        old, new = (calls.filter(pl.col("range") != STEP).with_columns(step=None) for calls in (old, new))
    if not whole:
        old, new = (calls.filter(pl.col("range") != WHOLE) for calls in (old, new))

    # Steps that ranges of one name mark in both runs need no second row. Others hold what lies between ranges.
    marked = all(run.steps and run.steps[0].family in shared for run in (before, after))
    repeats = STEP if marked or not by_step else BETWEEN
    sides = [calls.filter(~pl.col("left_out")) for calls in (old, new)]
    ranges = range_changes.compare(sides[0], sides[1], same_profiler=before.profiler == after.profiler)

    shared_labels = {name: label for name, label in labels.items() if label in shared}
    kernels = kernel_changes.compare(
        kernel_changes.by_call(before.kernels, old, shared_labels, range_changes.calls_per_row(ranges, "before")),
        kernel_changes.by_call(after.kernels, new, shared_labels, range_changes.calls_per_row(ranges, "after")),
    )
    # Kernels that one run hides in its graph runs have neither come nor gone.
    opaque = [label for calls in sides for label in calls.filter(pl.col("kernels").is_null())["range"].unique()]
    kernels = kernels.filter(~pl.col("range").is_in(opaque).fill_null(False))
    return Comparison(ranges.filter(pl.col("range") != repeats), kernels, _warnings(before, after, whole))


def _labels(before: Run, after: Run, counters: set[str]) -> dict[str, str]:
    """The name under which each range is compared.

    Numbered ranges go by their family where the numbers count calls, or where one of them is called too seldom to have
    a spread of its own. If each is called often, each keeps its name.
    """
    by_rank = [run.range_calls.group_by("name", "family", "rank").len() for run in (before, after)]
    by_run = pl.concat(own.group_by("name", "family").agg(calls=pl.max("len")) for own in by_rank)
    members = by_run.group_by("name", "family").agg(pl.sum("calls"))
    seldom_called = (pl.min("calls") <= 2).over("family")
    merged = members.filter(pl.len().over("family") > 1, seldom_called | pl.col("family").is_in(list(counters)))
    return {name: name for name in members["name"]} | dict(merged.select("name", "family").rows())


def _labelled(calls: pl.DataFrame, labels: Mapping[str, str], counters: set[str]) -> pl.DataFrame:
    """Adds `range`, the label; `member`, the name of a layer or a size within the label; and `left_out`."""
    calls = calls.with_columns(range=pl.col("name").replace(dict(labels)).fill_null(pl.col("family")))
    is_member = (pl.col("name") != pl.col("range")) & ~pl.col("family").is_in(list(counters))
    calls = calls.with_columns(member=pl.when(is_member).then("name"))
    return calls.with_columns(left_out=pl.col("startup") | in_steps.is_left_out("range", "member", "rank"))


def _steady_ranges(calls: pl.DataFrame) -> set[str]:
    return set(calls.drop_nulls("name").filter(~pl.col("left_out"))["range"])


def _warnings(before: Run, after: Run, whole: bool) -> list[str]:
    warnings = [
        f"The run {side} seems lighter than it was: {run.missing}."
        for side, run in (("before", before), ("after", after))
        if run.missing
    ]
    if whole:
        warnings.append("The traces have no range or step in common, so they are compared whole and not per call.")
    if before.has_only_kernels != after.has_only_kernels:
        warnings.append("Nsight Compute records kernels alone, so copies and idle time are left out of both traces.")
    elif before.profiler != after.profiler:
        warnings.append(
            "The traces were recorded differently, and profilers slow the host unequally: a range's idle time counts "
            "as changed only where launches or stalls did."
        )
    if before.gpus and after.gpus and before.gpus != after.gpus:
        warnings.append("The traces are from different GPUs.")
    return warnings
