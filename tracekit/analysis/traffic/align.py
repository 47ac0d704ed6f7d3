"""Matches a timeline's kernels to those of another run, which may repeat each part more or less often.

Each kernel is a key, equal for launches of the same name and geometry. The timeline is cut into the longest stretches
of keys that the other run has too:

    other run   a b c x a b d
    timeline    a b c | a b d | a b d
    matched     0 1 2   4 5 6   4 5 6

Keys are spelled as the characters of a string, so that Python's substring search does the looking.
"""

from collections.abc import Callable, Iterator
from itertools import chain, islice

import numpy as np
import numpy.typing as npt

from tracekit.analysis.intervals import Ints, sorted_distinct

# Given positions in the timeline and in the other run, how much each pair of kernels differs in all but its key.
Mismatch = Callable[[Ints, Ints], npt.NDArray[np.float64]]

_MOST_CANDIDATES = 256


def align(wanted: Ints, offered: Ints, mismatch: Mismatch) -> Ints:
    """For each of the timeline's keys, `wanted`, a position in `offered` with that key; every key must be there.

    Where several places fit a stretch, or two stretches could share the kernels between them, the least mismatch wins.
    """
    if len(sorted_distinct(offered)) == len(offered):  # Each key has one place, so there is nothing to choose.
        order = np.argsort(offered)
        return order[np.searchsorted(offered[order], wanted)]
    timeline, other_run = _as_text(wanted), _as_text(offered)
    matched = np.empty(len(wanted), np.int64)
    start = previous_length = search_from = 0
    while start < len(timeline):
        length = _longest_match(timeline, start, other_run)
        stretch, offsets = timeline[start : start + length], np.arange(length)
        places = np.fromiter(islice(_occurrences(stretch, other_run, search_from), _MOST_CANDIDATES), np.int64)
        mismatch_by_place = mismatch(start + offsets, places[:, None] + offsets).sum(axis=1)
        place = int(places[mismatch_by_place.argmin()])
        matched[start : start + length] = place + offsets

        # The previous stretch took all that it could. Its last kernels may belong with this one instead.
        if contested := _match_backwards(timeline, start, other_run, place, most=previous_length):
            back = np.arange(1, contested + 1)
            gain = np.cumsum(mismatch(start - back, matched[start - back]) - mismatch(start - back, place - back))
            moved = back[: np.append(0, gain).argmax()]
            matched[start - moved] = place - moved
        start, previous_length, search_from = start + length, length, place + length
    return matched


def _as_text(keys: Ints) -> str:
    return keys.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")


def _longest_match(timeline: str, start: int, other_run: str) -> int:
    """The length of the longest stretch from `start` that the other run has: steps double, then halve."""
    most = min(len(timeline) - start, len(other_run))

    def occurs(length: int) -> bool:
        return length <= most and timeline[start : start + length] in other_run

    length, step = 1, 1
    while occurs(length + step):
        length += step
        step *= 2
    while step > 1:
        step //= 2
        if occurs(length + step):
            length += step
    return length


def _occurrences(stretch: str, other_run: str, search_from: int) -> Iterator[int]:
    """Its places from `search_from` on, then those before, so that a tie goes to the order of the launches."""

    def starting_between(low: int, high: int) -> Iterator[int]:
        place = other_run.find(stretch, low)
        while 0 <= place < high:
            yield place
            place = other_run.find(stretch, place + 1)

    return chain(starting_between(search_from, len(other_run)), starting_between(0, search_from))


def _match_backwards(timeline: str, start: int, other_run: str, place: int, most: int) -> int:
    """How many of the keys just before `start` are also just before `place` in the other run, up to `most`."""
    count = 0
    while count < min(most, place) and timeline[start - count - 1] == other_run[place - count - 1]:
        count += 1
    return count
