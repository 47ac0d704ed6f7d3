"""The stretches that a sequence of launches repeats.

An *anchor* is a launch that comes a fixed number of times in each step, so its positions cut the sequence into steps.
Kernels that depend on the data, start-up and pauses for evaluation leave most of those stretches alike.

    launches   i i i | a b b b c | a b b b c | a b b d c | a b b b c
    anchor a           ↑           ↑           ↑           ↑
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracekit.analysis.intervals import Bools, Ints, sorted_distinct

_MOST_ANCHORS = 24  # Of each kind of key: the rarest, no two equally frequent.
_MOST_IN_A_STEP = 6  # Times that an anchor may come in one step.
_UNLIKE = 0.1  # Of a step's launches may differ from another's.
_SAMPLES = 5
_LEAST_COVERAGE = 0.4  # Of all launches lie in steps that are alike.
# Start-up may launch more than the loop does, as when it uploads in pieces. The GPU's work then tells the loop.
_MOST_WORK, _FEWEST_BY_WORK = 0.7, 4
_MOST_SHORT = 0.2  # Of the stretches. A step may do more than the others, but one that does less is a part of one.


class Period(NamedTuple):
    cuts: Ints  # Positions one step apart. Those before the first whole step and after the last are left out.
    launches: int  # In a typical step.
    alike: int  # How many steps are like that one.
    work_share: float  # Of all GPU work, in those steps.

    @property
    def typical(self) -> slice:
        """The launches of one such step."""
        nth = np.flatnonzero(np.diff(self.cuts) == self.launches)[-1]
        return slice(int(self.cuts[nth]), int(self.cuts[nth + 1]))

    def usual_count(self, flags: Bools) -> float:
        """How many launches of a step have the flag."""
        return float(np.median(np.diff(np.searchsorted(np.flatnonzero(flags), self.cuts))))


def candidates(names: Ints, work_ns: Ints, keys: Iterable[Ints]) -> list[Period]:
    """Longest first. `names` numbers each launch by its kernel, and each of `keys` in some way that gives anchors."""
    share_before = np.zeros(len(work_ns) + 1)
    np.cumsum(work_ns, out=share_before[1:])
    share_before /= max(share_before[-1], 1)
    anchored = (_of_anchor(positions, names, share_before) for positions in chain.from_iterable(map(_anchors, keys)))
    found = [period for period in anchored if period]
    if any(period.work_share >= _MOST_WORK for period in found):
        found = [period for period in found if period.work_share > 1 - _MOST_WORK]
    periods: list[Period] = []
    fits = {launches: _fit(names, launches) for launches in {period.launches for period in found}}
    for period in sorted(found, key=lambda period: (fits[period.launches], period.alike), reverse=True):
        if all(_may_nest(period, other) for other in periods):
            periods.append(period)
    return sorted(periods, key=lambda period: -period.launches)


def _fit(names: Ints, launches: int) -> float:
    """The share of launches that come again just so many launches later."""
    return np.count_nonzero(names[launches:] == names[:-launches]) / (len(names) - launches)


def _may_nest(period: Period, other: Period) -> bool:
    """A loop holds at least two turns of an inner one. Periods that are closer than that are rivals."""
    shorter, longer = sorted([period.launches, other.launches])
    return longer >= (2 - _UNLIKE) * shorter


def _anchors(keys: Ints) -> Iterator[Ints]:
    counts = np.bincount(keys)
    keys = keys.astype(np.min_scalar_type(len(counts)))  # Narrow numbers compare quickly.
    last_position = np.zeros(len(counts), np.int32)
    last_position[keys] = np.arange(len(keys), dtype=np.int32)  # Of several writes to one place, the last stays.
    for count in sorted_distinct(counts[counts > 1])[:_MOST_ANCHORS]:
        same = np.flatnonzero(counts == count)
        # Start-up may launch a kernel just as often as the loop does another, so try the one that comes last, too.
        comes_last = same[last_position[same].argmax()]
        for key in sorted({int(same[0]), int(comes_last)}):
            yield np.flatnonzero(keys == key)


def _of_anchor(positions: Ints, names: Ints, share_before: NDArray[np.float64]) -> Period | None:
    """The shortest period at which the anchor cuts stretches that are alike, if there is one."""
    for times in range(1, min(_MOST_IN_A_STEP, len(positions) - 1) + 1):
        if period := _cut_at(positions[::-times][::-1], names, share_before):
            return period
    return None


def _cut_at(cuts: Ints, names: Ints, share_before: NDArray[np.float64]) -> Period | None:
    """`share_before` is that of the GPU work before each position."""
    lengths = np.diff(cuts)
    typical = _weighted_median(lengths)
    alike = np.flatnonzero(abs(lengths - typical) <= _UNLIKE * typical)
    steps = len(alike) + 1  # What lies before the first cut and after the last adds up to one more.
    in_loop = lengths[alike[0] : alike[-1] + 1]
    short = np.count_nonzero(in_loop < (1 - _UNLIKE) * typical)
    # Between the first and the last of parts that alternate, those of one kind are just one more than the others.
    unlike = len(in_loop) - len(alike)
    if short > _MOST_SHORT * len(in_loop) or (unlike and len(alike) <= unlike + 1):
        return None
    work_share = float(np.diff(share_before[cuts])[alike].mean()) * steps
    does_the_work = work_share >= _MOST_WORK and steps >= _FEWEST_BY_WORK
    if steps * typical < _LEAST_COVERAGE * len(names) and not does_the_work:
        return None
    if not _hold_the_same(names, cuts, alike, typical):
        return None
    return Period(cuts[alike[0] : alike[-1] + 2], typical, steps, work_share)


def _weighted_median(lengths: Ints) -> int:
    """The length of the stretch that the middle launch is in, were they sorted. The longest alone never decides."""
    ordered = np.sort(lengths)
    if len(ordered) > 2:
        ordered = ordered[:-1]
    return int(ordered[np.searchsorted(np.cumsum(ordered), ordered.sum() / 2)])


def _hold_the_same(names: Ints, cuts: Ints, alike: Ints, length: int) -> bool:
    """Whether neighbouring stretches launch much the same kernels. A lone stretch is held to what lies around it."""

    def stretch(nth: int) -> Ints:
        return names[cuts[alike[nth]] : cuts[alike[nth] + 1]]

    if len(alike) == 1:
        start, end = cuts[alike[0]], cuts[alike[0] + 1]
        after = names[end : end + length]
        before = names[max(start - length + len(after), 0) : start]
        pairs = [(stretch(0), np.append(after, before))]
    else:
        chosen = sorted_distinct(np.linspace(0, len(alike) - 2, _SAMPLES).astype(int))
        pairs = [(stretch(nth), stretch(nth + 1)) for nth in chosen]
    return bool(np.median([_differing(first, second) for first, second in pairs]) <= 2 * _UNLIKE * length)


def _differing(first: Ints, second: Ints) -> float:
    """How many launches of one stretch would have to change to give the other's kernels, in any order."""
    size = max(first.max(initial=0), second.max(initial=0)) + 1
    return float(np.abs(np.bincount(first, minlength=size) - np.bincount(second, minlength=size)).sum() / 2)
