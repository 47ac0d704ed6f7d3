"""Which thread an autograd thread works for at each of its launches: the one that waits in backward().

Events are located on the threads' axis. Each launch has a short list of candidates, a column of a matrix of lanes, so
that the work does not grow with the number of threads times that of launches.
"""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from tracekit.analysis.frames import DURATION, ints, per_name
from tracekit.analysis.intervals import Bools, Ints, covered, last_at_or_before, pick, run_starts
from tracekit.analysis.kernels.classifier import classify

_SHORT_LIST = 8  # Of each kind. In a process with no more threads than this, all are candidates.


class Handovers(NamedTuple):
    """From each `at` on the axis, events work for that lane of `owners`; -1 is their own."""

    at: Ints
    owners: Ints


class _Evidence(NamedTuple):
    """What suggests, at each launch of an autograd thread, that a candidate is waiting for it. Strongest first."""

    in_backward_range: Bools
    seeded_gradient: Bools  # Its last launch was a fill: backward() seeds the gradient with ones, then waits.
    in_any_range: Bools
    on_same_gpu: Bools  # As its last launch, if it made one.
    is_main_thread: Bools
    launch_count: Ints


class Owners:
    def __init__(self, lanes: pl.DataFrame, width_ns: int, ranges: pl.DataFrame, launched: pl.DataFrame) -> None:
        """`lanes` say which are `autograd` threads. `launched` has the `at`, `name` and `gpu` of GPU ops."""
        self._width_ns, self._ranges, self._launched = width_ns, ranges, launched.sort("at")
        self._backward = ranges.filter(per_name(ranges["name"], _says_backward, pl.Boolean))
        self._fills = per_name(self._launched["name"], lambda name: classify(name).fills, pl.Int64).to_numpy() == 1

        def count(events: pl.DataFrame) -> Ints:
            return np.bincount(ints(events, "at") // width_ns, minlength=len(lanes))

        lanes = lanes.with_columns(
            pl.col("process").fill_null(-1).rank("dense").cast(pl.Int64),
            main=pl.col("thread").eq_missing(pl.col("process")),
            launches=count(self._launched),
            has_ranges=count(ranges) > 0,
            has_backward=count(self._backward) > 0,
        )
        is_peer, has_ranges = ~pl.col("autograd"), pl.col("has_ranges")
        likely = is_peer & ((pl.col("launches") > 0) | pl.col("has_backward") | (has_ranges & pl.col("main")))
        self._lanes = lanes.with_columns(may_own=likely | (is_peer & has_ranges & ~likely.any().over("process")))
        self._process = ints(lanes, "process")

    def handovers(self) -> Handovers:
        """The owner may change at each launch. The first launch's holds from the start of the thread."""
        works = self._lanes.select(pl.col("autograd") & pl.col("may_own").any().over("process")).to_series()
        work = self._launched.filter(works.gather(self._launched["at"] // self._width_ns))
        at = ints(work, "at")
        if not len(at):
            return Handovers(at, at)
        candidates = np.sort(self._candidates(at), axis=0)
        owners = candidates[_best_supported(self._evidence(candidates, work)), np.arange(len(at))]
        firsts = run_starts(at // self._width_ns)
        thread_starts = at[firsts] - at[firsts] % self._width_ns
        since = np.append(at, thread_starts + self._width_ns - 1)
        since[firsts] = thread_starts
        order = np.argsort(since, kind="stable")
        return Handovers(since[order], np.append(owners, np.full(len(firsts), -1))[order])

    def _candidates(self, at: Ints) -> Ints:
        """The process's main and busiest threads; if it has more, also those that last did something that tells."""
        peers = self._lanes.filter("may_own").sort("process", "main", "launches", descending=[False, True, True])
        process = self._process[at // self._width_ns]
        first, end = (np.searchsorted(ints(peers, "process"), process, side) for side in ("left", "right"))
        most = int((end - first).max())
        usual: Ints = ints(peers, "lane")[np.minimum(first + np.arange(min(most, _SHORT_LIST))[:, None], end - 1)]
        if most <= _SHORT_LIST:
            return usual
        telling = (self._backward, self._launched.filter(self._fills), self._ranges, self._launched)
        latest = np.vstack([self._latest_lanes(ints(events, "at"), at) for events in telling])
        return np.vstack([usual, np.where(latest >= 0, latest, usual[0])])

    def _latest_lanes(self, events_at: Ints, at: Ints) -> Ints:
        """The threads of the same process that had the last few of some events before each of `at`, or -1."""

        def in_process(places: Ints) -> Ints:
            """On an axis with a stretch for each process."""
            return self._process[places // self._width_ns] * self._width_ns + places % self._width_ns

        events_at = events_at[self._lanes["may_own"].to_numpy()[events_at // self._width_ns]]
        events_at = events_at[np.argsort(in_process(events_at), kind="stable")]
        events_at = events_at[run_starts(events_at // self._width_ns)]
        nth = (last_at_or_before(in_process(events_at), in_process(at)) - np.arange(_SHORT_LIST)[:, None]).clip(-1)
        lanes = pick(events_at // self._width_ns, nth)
        return np.where(pick(self._process, lanes) == self._process[at // self._width_ns], lanes, -1)

    def _evidence(self, candidates: Ints, work: pl.DataFrame) -> _Evidence:
        at = candidates * self._width_ns + ints(work, "at") % self._width_ns  # The same moments, on the candidates.
        launched_at = ints(self._launched, "at")
        last_launch = last_at_or_before(launched_at, at)
        last_launch[pick(launched_at, last_launch) // self._width_ns != candidates] = -1

        def inside(ranges: pl.DataFrame) -> Bools:
            return covered(ints(ranges, "at"), ints(ranges, pl.col("at") + DURATION), at.ravel()).reshape(at.shape)

        return _Evidence(
            in_backward_range=inside(self._backward),
            seeded_gradient=(last_launch >= 0) & self._fills[last_launch],
            in_any_range=inside(self._ranges),
            on_same_gpu=(last_launch < 0) | (pick(ints(self._launched, "gpu"), last_launch) == ints(work, "gpu")),
            is_main_thread=self._lanes["main"].to_numpy()[candidates],
            launch_count=ints(self._lanes, "launches")[candidates],
        )


def _best_supported(evidence: _Evidence) -> Ints:
    """At each launch, the candidate with the strongest evidence. Weaker evidence only breaks ties, as does order."""
    tied = np.ones(evidence.launch_count.shape, dtype=np.bool_)
    for clue in evidence:
        strength = np.where(tied, clue, -1)
        tied = strength == strength.max(axis=0)
    best: Ints = tied.argmax(axis=0)
    return best


def _says_backward(name: str) -> bool:
    """A call of one of JAX's jitted functions waits for other threads' launches, as backward() does."""
    return bool(re.search("backward|bwd|^PjitFunction", name, re.IGNORECASE))
