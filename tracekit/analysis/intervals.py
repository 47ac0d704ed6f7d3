"""Half-open intervals on one axis, as arrays of starts and ends. Nothing here is worse than n log n."""

from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Rows = NDArray[np.int32] | Ints  # Numbers of rows, which take half the memory where many are kept.
Bools = NDArray[np.bool_]
Value = TypeVar("Value", bound=np.generic)
_MANY = 16
_USUAL_DEPTH = 16
_BLOCK = 32_768


class Intervals(NamedTuple):
    starts: Ints
    ends: Ints


def pick(values: Rows, index: Rows, default: int = -1) -> Ints:
    """`values[index]`, with `default` where the index is -1."""
    if not len(values):
        return np.full(index.shape, default)
    picked = values[index].astype(np.int64, copy=False)
    picked[index == -1] = default
    return picked


def running_sums(values: Ints | Bools) -> Ints:
    """From 0 on, so that `values[low:high].sum()` is `sums[high] - sums[low]`."""
    sums = np.zeros(len(values) + 1, np.int64)
    np.cumsum(values, out=sums[1:])
    return sums


def is_sorted(values: Ints) -> bool:
    return not (values[1:] < values[:-1]).any()


def sorted_distinct(values: Ints) -> Ints:
    """As `np.unique`, whose hash table takes a hundred times as long on many times that are nearly in order."""
    values = np.sort(values, kind="stable")
    return values[run_starts(values)]


def values_at(edges: Ints, values: NDArray[Value], at: Ints) -> NDArray[Value]:
    """A step function: `values[0]` holds before the first of the sorted `edges`, and each next value from one on."""
    if len(at) < _MANY * len(edges):
        return values[count_at_or_before(edges, at)]
    runs = _runs_in_order(at)
    if not runs:
        return values[np.searchsorted(edges, at, side="right")]
    # Search for the few among the many.
    lengths = [np.diff(np.searchsorted(run, edges), prepend=0, append=len(run)) for run in runs]
    return np.repeat(np.tile(values, len(runs)), np.concatenate(lengths))


def count_at_or_before(points: Ints, at: Ints) -> Ints:
    """How many of the sorted `points` are not after each of `at`."""
    if len(points) > _MANY * len(at) or not _runs_in_order(at):
        return np.searchsorted(points, at, side="right")
    # For many sorted values, polars takes a third of numpy's time.
    return pl.Series(points).search_sorted(pl.Series(at), side="right").to_numpy().astype(np.int64)


def _runs_in_order(at: Ints) -> list[Ints]:
    """Events mostly come in a few long sorted runs, in which searching is quicker. Empty if these do not."""
    if len(at) < _BLOCK:
        return []
    descents = np.flatnonzero(at[1:] < at[:-1])
    return np.split(at, descents + 1) if len(descents) < _MANY else []


def last_at_or_before(points: Ints, at: Ints) -> Ints:
    """The index of the last of the sorted `points` that is not after each of `at`, or -1."""
    last = count_at_or_before(points, at)
    last -= 1
    return last


def union(starts: Ints, ends: Ints) -> Intervals:
    """Sorted intervals that do not touch, and cover the same points."""
    if not len(starts):
        return Intervals(starts, ends)
    order = slice(None) if is_sorted(starts) else np.argsort(starts, kind="stable")
    starts, latest_end = starts[order], np.maximum.accumulate(ends[order])
    gap_follows = starts[1:] > latest_end[:-1]
    return Intervals(starts[np.append(True, gap_follows)], latest_end[np.append(gap_follows, True)])


def length(starts: Ints, ends: Ints) -> int:
    """The length of the union."""
    starts, ends = union(starts, ends)
    return int((ends - starts).sum())


def covered(starts: Ints, ends: Ints, at: Ints) -> Bools:
    """Whether each of `at` lies in any interval."""
    if not len(starts):
        return np.zeros(len(at), dtype=np.bool_)
    edges = np.stack(union(starts, ends), axis=1).ravel()
    is_inside = np.zeros(len(edges) + 1, np.bool_)
    is_inside[1::2] = True  # Starts and ends alternate.
    return values_at(edges, is_inside, at)


def largest_before(values: Ints, groups: Ints) -> Ints:
    """For each value, the largest of those before it in its group, or -1. A polars window is slow on many groups."""
    by_group, by_value = np.argsort(groups, kind="stable"), np.argsort(values, kind="stable")
    rank = np.empty(len(values), np.int64)
    rank[by_value] = np.arange(len(values))
    # Each group's ranks are lifted above those of the groups before it, so that one running maximum serves all.
    firsts = run_starts(groups[by_group])
    lift = np.repeat(np.arange(len(firsts)) * len(values), np.diff(firsts, append=len(values)))
    largest = np.empty(len(values), np.int64)
    largest[by_group] = np.roll(values[by_value[np.maximum.accumulate(rank[by_group] + lift) - lift]], 1)
    largest[by_group[firsts]] = -1
    return largest


def run_starts(*keys: Ints | Bools) -> Ints:
    """Where any of the keys differs from the row before."""
    is_start = np.zeros(len(keys[0]), np.bool_)
    is_start[:1] = True
    for key in keys:
        is_start[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(is_start)


def consecutive(firsts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """Every `range(first, first + count)`, end to end: the range that each number is from, and the number.

    Firsts [5, 9] and counts [2, 1] give [0, 0, 1] and [5, 6, 9].
    """
    source = np.repeat(np.arange(len(firsts)), counts)
    numbers_before = np.cumsum(counts) - counts
    return source, np.arange(len(source)) + (firsts - numbers_before)[source]


def split_at(starts: Ints, ends: Ints, points: Ints) -> tuple[Ints, Intervals]:
    """Split each interval at the points inside it: the interval that each piece came from, and the pieces."""
    points = sorted_distinct(points)
    to_split = np.flatnonzero(values_at(points, np.append(points, np.iinfo(np.int64).max), starts) < ends)
    next_point = count_at_or_before(points, starts[to_split])
    which, point = consecutive(next_point, np.searchsorted(points, ends[to_split]) - next_point)
    rows, edges = to_split[which], points[point]
    source = np.insert(np.arange(len(starts)), rows, rows)
    return source, Intervals(np.insert(starts, rows + 1, edges), np.insert(ends, rows, edges))


def slice_maxima(values: Ints, lows: Rows, highs: Ints, empty: int) -> Ints:
    """`values[low:high].max()` for every pair, from maxima over windows that double."""
    result = np.full(len(lows), empty)
    sizes, window = highs - lows, 1
    while (sizes >= window).any():
        now = (sizes >= window) & (sizes < 2 * window)
        result[now] = np.maximum(values[lows[now]], values[highs[now] - window])
        values, window = np.maximum(values[:-window], values[window:]), 2 * window
    return result


class Nest:
    """Intervals that nest or overlap, sorted by start and, at equal starts, longest first."""

    def __init__(self, starts: Ints, ends: Ints) -> None:
        # The parent is the nearest earlier interval that lasts as long. Each guess that ends too early is replaced
        # by that interval's own guess, so a run of siblings is crossed in doubling strides.
        self._ends = np.append(ends, np.iinfo(np.int64).max)  # Index -1 is "none", which encloses everything.
        self.starts, self.ends = starts, self._ends[:-1]
        self.parents = np.arange(-1, len(starts) - 1, dtype=np.int32)
        self.parents[1:][ends[1:] > np.maximum.accumulate(ends)[:-1]] = -1  # These outlast all that came before.
        for first in range(0, len(starts), _BLOCK):  # Earlier blocks are settled, and this one stays in the cache.
            unsure = first + np.flatnonzero(self.parents[first : first + _BLOCK] >= 0)
            while len(unsure := unsure[self._ends[self.parents[unsure]] < ends[unsure]]):
                self.parents[unsure] = self.parents[self.parents[unsure]]

    def innermost(self, at: Ints) -> Ints:
        """The latest-started interval that is open at each of `at`, or -1."""
        if not len(self.starts):
            return np.full(len(at), -1)
        if len(at) > _MANY * len(self.starts):  # The answer changes only at their edges.
            edges = sorted_distinct(np.concatenate([self.starts, self.ends]))
            return values_at(edges, np.append(-1, self.innermost(edges)), at)
        found = last_at_or_before(self.starts, at)
        missed = np.flatnonzero(self._ends[found] <= at)  # The last to start has closed: the answer is an ancestor.
        for _ in range(_USUAL_DEPTH):
            if not len(missed):
                return found
            found[missed] = self.parents[found[missed]]
            missed = missed[self._ends[found[missed]] <= at[missed]]
        found[missed] = self._open_ancestor(found[missed], at[missed])
        return found

    def _open_ancestor(self, closed: Ints, at: Ints) -> Ints:
        """However deep the nest, but at the cost of several passes over all of it."""
        ancestors = [np.append(self.parents, -1)]  # Each interval's ancestor 1, 2, 4, … levels up.
        while (ancestors[-1] >= 0).any():
            ancestors.append(ancestors[-1][ancestors[-1]])
        for ancestor in reversed(ancestors[:-1]):  # Climb to the outermost ancestor that has closed.
            closed = np.where(self._ends[ancestor[closed]] <= at, ancestor[closed], closed)
        return ancestors[0][closed]

    def depths(self) -> Ints:
        """How many ancestors each interval has."""
        ancestor = np.append(self.parents, -1)
        depth = (ancestor >= 0).astype(np.int64)
        while (ancestor >= 0).any():  # The stride doubles in each round.
            depth, ancestor = depth + depth[ancestor], ancestor[ancestor]
        return depth[:-1]
