"""Tells steps of other kinds, such as evaluation, from those that only do something more now and then."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tracekit.analysis.intervals import Bools, Ints, running_sums, sorted_distinct

_OTHER_SIZE = 1.2  # Steps whose launches differ by this factor may be of different kinds.
_SAME_WORK = 0.5  # Of the usual step's launches are of kernels that another step of its kind has too.


class Steps(NamedTuple):
    """Those of one family on one thread, in order."""

    launches: Ints
    period_ns: Ints
    trains: Bools  # It has a backward pass.
    updates: Bools  # The optimizer runs in it.
    kernels_of: Callable[[int], Ints]  # The nth step's.


def of(steps: Steps) -> Ints:
    """Numbered by their share of the time. A kind that has a single step comes last."""
    sizes = sorted_distinct(steps.launches)
    begins_group = sizes[1:] > _OTHER_SIZE * sizes[:-1] + 2
    if not begins_group.any():
        return np.zeros(len(steps.launches), np.int64)
    group = running_sums(begins_group)[np.searchsorted(sizes, steps.launches)]
    group = _with_variations(_with_updates(group, steps.updates), steps)
    _, group, counts = np.unique(group, return_inverse=True, return_counts=True)
    typical_ns = np.array([np.median(steps.period_ns[group == each]) for each in range(len(counts))])
    kinds: Ints = np.argsort(np.lexsort([-counts * typical_ns, counts < 2]))[group]
    return kinds


def _with_updates(group: Ints, updates: Bools) -> Ints:
    """Micro-batches and the update that follows them are one kind."""
    before_update = np.flatnonzero(updates[1:] & ~updates[:-1])
    if not len(before_update) or 2 * np.count_nonzero(updates) > len(updates):
        return group
    return np.where(updates, np.bincount(group[before_update]).argmax(), group)


def _with_variations(group: Ints, steps: Steps) -> Ints:
    """Steps that do the usual work and more, as when they save or autotune, are of the usual kind.

    So are smaller steps of training, whose launches depend on the batch.
    """
    usual = np.bincount(group).argmax()
    example = int(np.flatnonzero(group == usual)[-1])

    def is_variation(other: int) -> bool:
        nth = int(np.flatnonzero(group == other)[-1])
        if steps.trains[nth] != steps.trains[example] or (other < usual and not steps.trains[nth]):
            return False
        kernels = steps.kernels_of(example)
        return len(kernels) > 0 and bool(np.isin(kernels, steps.kernels_of(nth)).mean() >= _SAME_WORK)

    varied = np.isin(group, [other for other in sorted_distinct(group) if other != usual and is_variation(other)])
    if np.count_nonzero(varied & (group < usual)) == 1:  # The recording cut it short.
        varied &= group > usual
    if np.count_nonzero(group == group[0]) == 1 and group[0] != usual:  # The first step set something up.
        varied[0] = False
    return np.where(varied, usual, group)
