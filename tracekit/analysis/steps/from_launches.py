"""Steps that neither a range nor an optimizer marks, found from the sequence of launches.

Loops nest: layers in a token, tokens in an answer, steps between two checkpoints. The longest period is the step,
unless a shorter one shows that it is the body of the loop.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from tracekit.analysis.intervals import Ints, sorted_distinct
from tracekit.analysis.steps import periods, step_rows
from tracekit.analysis.steps.periods import Period
from tracekit.analysis.steps.sequence import LaunchSequence
from tracekit.analysis.traffic.distinct_launches import distinct, mix

_FEW_OPS = 8  # Fewer repeat by chance.
_IN_A_ROW = 6  # Launches that make one key, where no single kernel is rare enough to be an anchor.
_MOST = 0.7
_TOKEN_LAUNCHES, _TOKEN_STALLS = 50, 4  # What is this long, and reads on the host this seldom, is no layer.
_MOST_BESIDE = 0.25  # Of a longer period's launches may lie beside the steps in it. More are a part in their own right.
_NO_REAL_WORK = 0.02  # Of its GPU work.
_FEWEST_ROUNDS, _MOST_LAYERS = 4, 48


def find(sequence: LaunchSequence) -> pl.DataFrame:
    """Empty where nothing repeats."""
    found = periods.candidates(sequence.names, sequence.work_ns, _keys(sequence))
    found = [each for each in found if each.alike * sequence.kernels[each.typical].clip(1).sum() >= _FEW_OPS]
    if not found:
        return pl.DataFrame(schema=step_rows.STEPS)
    longest, *shorter = found
    period = next((each for each in reversed(shorter) if _is_loop_body(each, longest, sequence)), longest)
    if period is longest and _is_one_model(period, sequence):
        return pl.DataFrame(schema=step_rows.STEPS)
    steps = sequence.steps(_after_start_up(_at_natural_ends(period, sequence), period, sequence), "launches")
    return steps.with_columns(other_step=pl.lit(_other_reading(period, found, sequence), pl.String))


def _keys(sequence: LaunchSequence) -> Iterator[Ints]:
    yield sequence.shapes()
    yield sequence.names
    with_stalls = np.pad(2 * sequence.names + sequence.stalled, (_IN_A_ROW - 1, 0), "wrap")
    yield distinct(mix(*(with_stalls[nth : nth + len(sequence)] for nth in range(_IN_A_ROW))))[1]


def _takes_batch_or_gives_token(period: Period, sequence: LaunchSequence) -> bool:
    takes_batch = period.launches > 2 and period.usual_count(sequence.uploads) >= 1
    gives_token = period.launches >= _TOKEN_LAUNCHES and 1 <= period.usual_count(sequence.stalled) <= _TOKEN_STALLS
    return period.alike > 2 and (takes_batch or gives_token)


def _is_loop_body(inner: Period, outer: Period, sequence: LaunchSequence) -> bool:
    """Whether `outer` is some turns of `inner` and a chore, such as logging, and no model of such layers."""
    beside = _launches_beside(inner, outer, sequence)
    if len(beside) > _MOST_BESIDE * outer.launches:
        return False
    if _takes_batch_or_gives_token(inner, sequence):
        return True
    work_ns = sequence.work_ns
    if sequence.multiplies[beside].any() or work_ns[beside].sum() > _NO_REAL_WORK * work_ns[outer.typical].sum():
        return False
    if inner.usual_count(sequence.stalled) >= 1:
        return True
    # Only a wait or a copy sets `outer` apart. A benchmark waits after warm-up, and after each long round.
    is_round = outer.alike < _FEWEST_ROUNDS or outer.launches > _MOST_LAYERS * inner.launches
    return not sequence.kernels[beside].any() and (is_round or inner.launches >= _TOKEN_LAUNCHES)


def _launches_beside(inner: Period, outer: Period, sequence: LaunchSequence) -> Ints:
    """The positions of the launches of one turn of `outer` that its turns of `inner` do not account for."""
    names, size = sequence.names[outer.typical], sequence.names.max() + 1
    in_outer = np.bincount(names, minlength=size)
    in_inner = np.bincount(sequence.names[inner.typical], minlength=size)
    turns = int(np.median(in_outer[in_inner > 0] // in_inner[in_inner > 0]))
    by_name = np.argsort(names, kind="stable")
    nth_of_name = np.arange(len(names)) - (np.cumsum(in_outer) - in_outer)[names[by_name]]
    positions: Ints = outer.typical.start + by_name[nth_of_name >= turns * in_inner[names[by_name]]]
    return positions


def _is_one_model(period: Period, sequence: LaunchSequence) -> bool:
    """Layers that the host never waits for, and then a matmul that none of them has: a single pass of a model."""
    if _takes_batch_or_gives_token(period, sequence) or sequence.stalled[period.typical].any():
        return False
    tail = slice(period.cuts[-1], None)
    is_new = ~np.isin(sequence.names[tail], sequence.names[period.typical])
    return bool((is_new & sequence.multiplies[tail]).any())


def _other_reading(period: Period, found: list[Period], sequence: LaunchSequence) -> str | None:
    """A shorter period that the host waits for each time, or a longer one with launches of its own."""
    for other in found:
        turns = max(other.launches, period.launches) // min(other.launches, period.launches)
        if turns < 2:
            continue
        if other.launches < period.launches and other.usual_count(sequence.stalled) >= 1:
            what = f"the {other.launches:,} launches that repeat within this one"
            return step_rows.other_reading(what, _begins(other, sequence))
        if other.launches > turns * period.launches and other.alike > 2:
            return step_rows.other_reading(f"{turns:,} of these and what follows them", _begins(other, sequence))
    return None


def _begins(period: Period, sequence: LaunchSequence) -> str | None:
    """The name of a kernel that comes once in each of its steps."""
    names = sequence.names[period.typical]
    in_loop = np.bincount(sequence.names[period.cuts[0] : period.cuts[-1]])
    once = np.flatnonzero((in_loop[names] == len(period.cuts) - 1) & (sequence.kernels[period.typical] > 0))
    return sequence.short_name(period.typical.start + int(once[0])) if len(once) else None


def _at_natural_ends(period: Period, sequence: LaunchSequence) -> Ints:
    """An anchor may lie anywhere in the step, so the cuts are moved to where steps end."""
    offset = _end_within(period, sequence)
    if 2 * offset > period.launches:  # Steps may differ in length, so count from whichever anchor is nearer.
        offset -= period.launches
    cuts = np.concatenate([[period.cuts[0] - period.launches], period.cuts, [period.cuts[-1] + period.launches]])
    ends = cuts + offset
    return sorted_distinct(ends[(ends >= period.launches * 0.9) & (ends <= len(sequence))])


def _end_within(period: Period, sequence: LaunchSequence) -> int:
    """Counted from the anchor: where the host reads a result, before it takes a batch, or as the trace ends."""
    typical = period.typical
    reads = np.flatnonzero(sequence.stalled[typical] & ~sequence.uploads[typical])
    uploads = np.flatnonzero(sequence.uploads[typical])
    as_the_trace = int(len(sequence) - period.cuts[-1]) % period.launches or period.launches
    if len(reads) and as_the_trace - 1 not in reads:
        return int(reads[sequence.pause_after_ns[typical][reads].argmax()]) + 1
    if len(uploads) and not len(reads):
        return int(uploads[sequence.pause_after_ns[typical.start + uploads - 1].argmax()])
    return as_the_trace


def _after_start_up(ends: Ints, period: Period, sequence: LaunchSequence) -> Ints:
    """The stretch before the first end is a step only if it launches what the others do."""
    if len(ends) < 2:
        return ends
    first = sequence.names[max(ends[0] - period.launches, 0) : ends[0]]
    is_step = np.isin(first, sequence.names[period.typical]).mean() > _MOST
    return ends if is_step else ends[1:]
