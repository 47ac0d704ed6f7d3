"""Steps that the program marked with ranges."""

import re

import numpy as np
import polars as pl

from tracekit.analysis.frames import ints, per_name
from tracekit.analysis.intervals import covered
from tracekit.analysis.linking import vocabulary
from tracekit.analysis.linking.threads import extent
from tracekit.analysis.steps import alternation, families, serving, step_rows
from tracekit.analysis.steps.launch_order import LaunchOrder
from tracekit.analysis.timeline import Timeline
from tracekit.analysis.timeline.rollup import outermost

_STEP_WORD = re.compile(
    r"\W*((train|training|eval|val|validation|test|predict|decode|time|global)\W?_?)?(step|iter|iteration|batch)(N|\b|_)",
    re.IGNORECASE,
)
_PART_WORD = re.compile(r"(?<![a-z])(backward|bwd|backprop|optim\w*|update|loss)(?![a-z])", re.IGNORECASE)
_SERVING, _PROFILER_STEP, _NAMED = 3, 2, 1  # How sure the name is, most first.


def _likeness(name: str) -> int:
    if serving.parse(name):
        return _SERVING
    family = vocabulary.family(name)
    if family == "ProfilerStep#N":
        return _PROFILER_STEP
    return _NAMED if _STEP_WORD.match(family) else 0


def candidates(timeline: Timeline, order: LaunchOrder) -> pl.DataFrame:
    """The calls of each family of ranges that launches something, and whether the family `repeats`."""
    ranges = timeline.spans.filter(kind="range")
    if not timeline.whole:
        ranges = ranges.filter(per_name(ranges["name"], vocabulary.phase_of, pl.String).is_null())
    calls = outermost(ranges.with_columns(family=families.of(ranges)), "family")
    calls = calls.with_columns(
        likeness=per_name(calls["name"], _likeness, pl.Int8),
        launches=order.count(ints(calls, "since"), ints(calls, "until")),
        repeats=pl.len().over("family", "process") > 1,
        lane=pl.col("since") // order.width_ns,
    )
    return calls.filter(pl.max("launches").over("family", "process") > 0)


def named_like_steps(calls: pl.DataFrame, order: LaunchOrder) -> pl.DataFrame:
    """Those of a serving engine, of the profiler, or else that repeat under a name like a step's."""
    calls = calls.with_columns(found_by=pl.lit("name"))
    likeness = ints(calls, "likeness")
    if _SERVING in likeness and len(passes := _outermost(calls.filter(likeness=_SERVING))):
        return pl.concat(step_rows.conformed(serving.rounds(own)) for own in passes.partition_by("lane"))
    if _PROFILER_STEP in likeness and len(steps := _outermost(calls.filter(likeness=_PROFILER_STEP))):
        return steps
    steps = _outermost(calls.filter("repeats", likeness=_NAMED))
    # A range may be named `step` or `batch` and hold only the optimizer or an upload: most launches then lie between.
    between = order.count(ints(steps, "until")[:-1], ints(steps, "since")[1:])
    if len(between) and np.median(between) > ints(steps, "launches").mean():
        return steps.clear()
    parts = _families_in_turn(steps)
    each_once = parts == steps["family"].tail(parts).n_unique()  # An evaluation after every few steps is no part.
    return alternation.joined(steps, parts) if parts > 1 and each_once else steps


def lone_step(calls: pl.DataFrame) -> pl.DataFrame:
    """Of the ranges that are named like a step and come once, the one that launches most."""
    lone = calls.filter(~pl.col("repeats"), likeness=_NAMED)
    return lone.sort("launches", descending=True, maintain_order=True).head(1).with_columns(found_by=pl.lit("name"))


def differ(calls: pl.DataFrame, steps: pl.DataFrame) -> bool:
    """Whether these steps are mostly ranges that each come only once: they then only look alike."""
    first_at, last_at = steps.select(pl.min("since"), pl.max("until")).row(0)
    once = outermost(calls.filter(~pl.col("repeats"), pl.col("at").is_between(first_at, last_at)), "process")
    if len(once) < 2 or (len(once) < 3 and len(steps) > 2 * len(once)):  # Such as `warmup` and `timed`, around loops.
        return False
    return bool(2 * once["launches"].sum() > steps["launches"].sum())


def repeated(calls: pl.DataFrame) -> pl.DataFrame:
    return _outermost(calls.filter("repeats")).with_columns(found_by=pl.lit("range"))


def with_parts_joined(steps: pl.DataFrame) -> pl.DataFrame:
    """Ranges that take turns may be a benchmark's cases, unless their names say that they are parts of a step."""
    parts = _families_in_turn(steps)
    if parts > 1 and any(_PART_WORD.search(family) for family in steps["family"].tail(parts)):
        return alternation.joined(steps, parts)
    return steps


def _families_in_turn(steps: pl.DataFrame) -> int:
    if steps["lane"].n_unique() != 1:
        return 1
    return alternation.parts_by_label(ints(steps, pl.col("family").to_physical()))


def _outermost(calls: pl.DataFrame) -> pl.DataFrame:
    if calls.is_empty():
        return calls
    calls = outermost(calls, "process")
    for_owner = (calls["at"] != calls["owner_at"]).to_numpy()
    if not for_owner.any():
        return calls
    return calls.filter(~(for_owner & covered(*extent(calls), ints(calls, "owner_at"))))
