"""Chooses the stretches of a recording of which the page keeps every event."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from tracekit.analysis.frames import DURATION, ints
from tracekit.analysis.intervals import Bools, Intervals, Ints, union
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.replay import Replay

Span = tuple[int, int]


def steps_of(analysed: RecordingAnalysis, replay: Replay) -> list[Span]:
    """Those that it replays, each until the GPU has done its work. In a narrowed trace, the part that was asked for."""
    ops, steps = analysed.timeline.gpu_ops.select("process", "launch_ns", "end_ns"), []
    for start_ns, end_ns in replay.series.sample:
        own = ops.filter(pl.col("launch_ns").is_between(start_ns, end_ns, closed="left"), process=replay.series.process)
        launched_ns, done_ns = own.select(pl.min("launch_ns"), pl.max("end_ns")).row(0)
        if not analysed.timeline.whole:
            steps.append((start_ns, max(end_ns, done_ns or end_ns)))
        elif len(own):
            steps.append((launched_ns, done_ns))
    return steps


def landmarks(analysed: RecordingAnalysis) -> Iterator[Span]:
    """What a reader will look for: the worst stall, the first and slowest steps, and a step of each other kind."""
    steps = analysed.whole.steps.select("start_ns", "done_ns", "time_ns", "steady", "family", "kind")
    worst = analysed.timeline.stalls_with_cost.sort("idle_caused_ns", DURATION).tail(1)
    yield from worst.select("start_ns", pl.col("end_ns") + 2 * pl.col("idle_caused_ns")).rows()
    of_each_kind = steps.filter("steady").unique(["family", "kind"], keep="first", maintain_order=True)
    for chosen in (steps.head(1), steps.sort("time_ns").tail(1), of_each_kind.head(40)):
        yield from chosen.select("start_ns", "done_ns").rows()


def choose(
    events: Intervals, wishes: Sequence[Span], step_ends_ns: Ints, *, allowance: int, for_first_wish: int
) -> Intervals:
    """The first wish, cut to its number of events; the others that fit the allowance; then what follows the first."""
    starts_ns, last_ns = np.sort(events.starts), int(events.ends.max())
    if len(starts_ns) <= allowance:
        return _joined([(int(starts_ns[0]), last_ns)])

    def count(spans: list[Span]) -> int:
        windows = _joined(spans)
        return int((np.searchsorted(starts_ns, windows.ends) - np.searchsorted(starts_ns, windows.starts)).sum())

    def after_events(start_ns: int, number: int) -> int:
        nth = np.searchsorted(starts_ns, start_ns) + number
        return int(starts_ns[nth]) if nth < len(starts_ns) else last_ns

    start_ns, end_ns = wishes[0]
    granted = [(start_ns, min(end_ns, after_events(start_ns, for_first_wish)))]
    for wish in wishes[1:]:
        if count([*granted, wish]) <= allowance:
            granted.append(wish)
    windows = _joined(granted)
    end_ns = int(windows.ends[np.searchsorted(windows.starts, start_ns, side="right") - 1])
    limit_ns = after_events(end_ns, max(allowance - count(granted), 0))
    whole_steps = step_ends_ns[step_ends_ns <= limit_ns]
    return _joined([*granted, (start_ns, int(whole_steps.max(initial=end_ns)) if len(step_ends_ns) > 1 else limit_ns)])


def opening(analysed: RecordingAnalysis, events: Intervals) -> Span:
    """For a recording with no steady step: from its first GPU work on."""
    ops = analysed.timeline.gpu_ops
    starts_ns = ints(ops, pl.min_horizontal("launch_ns", "start_ns")) if len(ops) else events.starts
    return int(starts_ns.min()), int(events.ends.max())


def touching(windows: Intervals, events: Intervals) -> Bools:
    following = np.searchsorted(windows.ends, events.starts)
    touches: Bools = np.append(windows.starts, np.iinfo(np.int64).max)[following] <= events.ends
    return touches


def _joined(spans: list[Span]) -> Intervals:
    return union(*np.array(spans, np.int64).T)
