"""The time of a steady step, and whether a faster one is more than noise."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tracekit.trial.messages import SAMPLED_STEPS, Facts, Mark

_STILL_WARMING = 1.25  # Times the median.
_PAUSE = 3  # Likewise.
_FEWEST_TO_TELL_A_PAUSE = 3  # Steps.
_BLOCKS = 5
_FEWEST_STEPS, _FEWEST_SLOW_STEPS = 10, 3
_SHORTEST_NS, _LONGEST_NS, _SLOW_NS = 1.5e9, 5e9, 30e9
_STEADY_ERROR, _ROUGH_ERROR = 0.01, 0.05

Times = NDArray[np.float64]


@dataclass(frozen=True)
class Timing:
    step_ns: int  # A mean, so that what recurs is in it.
    error_ns: int  # Its standard error.
    steps: int  # All that ran.
    timed_steps: int
    warm_up_ns: int  # What the others took beyond steady ones.
    is_steady: bool

    @property
    def is_rough(self) -> bool:
        """A quick program may end before it counts as steady, and yet be timed well."""
        is_unsure = self.timed_steps < _FEWEST_STEPS or self.error_ns > _ROUGH_ERROR * self.step_ns
        return is_unsure and not self.is_steady


def of(ends: Sequence[Mark], facts: Facts) -> Timing | None:
    """From the marks that end each step. The first has none at its start, and we slow those that we sample."""
    times_ns = np.diff([mark.time_ns for mark in ends]).astype(float)
    compiled = np.diff([mark.compilations for mark in ends]) > 0
    sampled = np.isin(np.arange(2, len(ends) + 1), SAMPLED_STEPS)
    warm_ns = _without_warm_up(times_ns[~compiled & ~sampled], facts)
    if len(times_ns) < 2 or not len(warm_ns):
        return None
    pause = _lone_pause(warm_ns)
    may_recur = pause is not None and len(ends) < 2 * (len(ends) - len(warm_ns) + pause + 1)
    kept_ns = warm_ns if pause is None else np.delete(warm_ns, pause)
    burst = facts.workers if 0 < 2 * facts.workers <= len(kept_ns) else 1  # Workers all deliver at once.
    kept_ns = kept_ns[len(kept_ns) % burst :]

    step_ns, total_ns = float(kept_ns.mean()), float(kept_ns.sum())
    error_ns = _standard_error(kept_ns.reshape(-1, burst).mean(axis=1))
    has_enough = len(kept_ns) >= max(_FEWEST_STEPS, 3 * facts.workers) and len(ends) > 2 * facts.prefetched
    is_sure = error_ns <= _STEADY_ERROR * step_ns and total_ns >= _SHORTEST_NS and not may_recur
    is_slow = total_ns >= _SLOW_NS and len(kept_ns) >= _FEWEST_SLOW_STEPS
    is_steady = (has_enough and (is_sure or total_ns >= _LONGEST_NS)) or is_slow
    warm_up_ns = ends[-1].time_ns - (facts.began_ns or ends[0].time_ns) - len(ends) * step_ns
    return Timing(
        max(round(step_ns), 1), round(error_ns), len(ends), len(kept_ns), max(round(warm_up_ns), 0), is_steady
    )


def _without_warm_up(times_ns: Times, facts: Facts) -> Times:
    """Early steps are slow while caches fill, and quick while they use up the batches that were ready."""
    if len(times_ns) < 2:
        return times_ns
    start = max(1, min(facts.prefetched + 1, len(times_ns) // 2))
    usual_ns = np.median(times_ns[start:])
    while start < len(times_ns) // 2 and times_ns[start] > _STILL_WARMING * usual_ns:
        start += 1
    return times_ns[start:]


def _lone_pause(times_ns: Times) -> int | None:
    """One that has no like says nothing of a long run."""
    if len(times_ns) < _FEWEST_TO_TELL_A_PAUSE:
        return None
    second, longest = np.argsort(times_ns)[-2:]
    return int(longest) if times_ns[longest] > _PAUSE * times_ns[second] else None


def _standard_error(times_ns: Times) -> float:
    """By the means of blocks, since neighbouring steps are not independent."""
    means = [block.mean() for block in np.array_split(times_ns, min(_BLOCKS, len(times_ns)))]
    return float(np.std(means, ddof=1)) / math.sqrt(len(means)) if len(means) > 1 else 0


def step_ns(runs: Sequence[Timing]) -> int:
    """Of one version of the program."""
    return round(statistics.median(run.step_ns for run in runs))


def noise(runs: Sequence[Timing]) -> float:
    """As a share of the step: how far below the usual run the quickest one is. Disturbances only slow a run."""
    return 1 - min(run.step_ns for run in runs) / step_ns(runs)


def gain(before: Sequence[Timing], after: Sequence[Timing]) -> float:
    """As a share of the quickest run before."""
    return 1 - step_ns(after) / min(run.step_ns for run in before)


def margin(unchanged: Sequence[Timing], before: Sequence[Timing], after: Sequence[Timing]) -> float:
    """The gain that noise could explain."""
    quickest = min(before, key=lambda run: run.step_ns)
    error_ns = math.hypot(quickest.error_ns, min(run.error_ns for run in after))
    return max(noise(unchanged), noise(before), 2 * error_ns / quickest.step_ns)
