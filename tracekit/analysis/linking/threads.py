"""Host threads, laid end to end on one axis so that one search serves them all.

An event's `at` is its start on its own thread's stretch of the axis. Its `owner_at` is the same moment on the thread
that it works for: for PyTorch's autograd threads the one that waits in backward(); for those that launch on each
GPU for JAX, the one that called the jitted function; for any other its own.

    axis   ├──── main thread ────┼── autograd thread ──┼── … ──┤     each `width_ns` long
                  ↑ owner_at            ↑ at
"""

import numpy as np
import polars as pl

from tracekit.analysis.frames import DURATION, ids, ints, per_name, taken
from tracekit.analysis.intervals import Bools, Intervals, Ints, covered, run_starts, union, values_at
from tracekit.analysis.linking import vocabulary
from tracekit.analysis.linking.autograd_owners import Owners
from tracekit.errors import TracekitError
from tracekit.model.schema import Recording

_THREAD = ["process", "thread"]


def extent(spans: pl.DataFrame, at: str = "at") -> Intervals:
    """Where placed events start and end on the axis."""
    starts = ints(spans, at)
    return Intervals(starts, starts + ints(spans, DURATION))


def inside(spans: pl.DataFrame, events: pl.DataFrame) -> Bools:
    """Whether each placed event happened within any of the placed spans."""
    starts, ends = extent(spans)
    return covered(starts, ends, ints(events, "at")) | covered(starts, ends, ints(events, "owner_at"))


def _runs(events: pl.DataFrame) -> Ints:
    """The first of each run of events on one thread."""
    return run_starts(ints(events, "process"), ints(events, "thread"))


class Threads:
    def __init__(self, recording: Recording) -> None:
        hosts = [recording.api_calls, recording.spans, recording.python_calls]
        threads = pl.concat(frame[_THREAD][_runs(frame)] for frame in hosts).unique().sort(_THREAD)
        self.lanes = threads.hstack([pl.Series("lane", np.arange(len(threads)))])
        timed = pl.concat(frame["start_ns", "end_ns"] for frame in (*hosts, recording.gpu_ops, recording.overhead))
        self.origin_ns, last_ns = timed.select(pl.min("start_ns").fill_null(0), pl.max("end_ns").fill_null(0)).row(0)
        self.width_ns: int = last_ns - self.origin_ns + 2
        if self.width_ns * (len(self.lanes) + 1) >= 2**63:
            raise TracekitError("the trace's threads are on different clocks, years apart; record it again")
        self._names = recording.threads
        # From each of `_handovers` on the axis, events work for that lane of `_owners`; -1 is their own.
        self._handovers = self._owners = np.empty(0, dtype=np.int64)

    @property
    def has_owners(self) -> bool:
        """Whether any thread works for another."""
        return len(self._handovers) > 0

    def thread_start(self, at: Ints) -> Ints:
        """Where on the axis the thread of each of `at` begins."""
        return at - at % self.width_ns

    def thread_of(self, at: pl.Series) -> pl.Series:
        return taken(self.lanes["thread"], ids(ints(at.to_frame(), at.name) // self.width_ns))

    def locate(self, events: pl.DataFrame) -> pl.DataFrame:
        """Add `at`."""
        firsts = _runs(events)
        runs = events[_THREAD][firsts].join(self.lanes, on=_THREAD, how="left", nulls_equal=True, maintain_order="left")
        at = np.repeat(ints(runs, "lane") * self.width_ns - self.origin_ns, np.diff(firsts, append=len(events)))
        at += ints(events, "start_ns")
        return events.with_columns(at=at)

    def own(self, events: pl.DataFrame) -> pl.DataFrame:
        """Add `owner_at` to located events."""
        if not self.has_owners:
            return events.with_columns(owner_at=pl.col("at"))
        at = ints(events, "at")
        owner = values_at(self._handovers, np.append(-1, self._owners), at)
        return events.with_columns(owner_at=np.where(owner < 0, at, owner * self.width_ns + at % self.width_ns))

    def find_owners(self, spans: pl.DataFrame, ops: pl.DataFrame) -> None:
        """Decide whom the autograd threads work for, from located spans and GPU ops located at their launches."""
        if autograd := self._autograd_lanes(spans):
            lanes = self.lanes.with_columns(autograd=pl.col("lane").is_in(autograd))
            owners = Owners(
                lanes,
                self.width_ns,
                spans.select("at", "name", "start_ns", "end_ns").filter(spans["kind"] == "range"),
                ops.select("at", "name", "gpu").filter(pl.col("at") >= 0),
            )
            self._handovers, self._owners = owners.handovers()

    def _autograd_lanes(self, spans: pl.DataFrame) -> list[int]:
        """Older PyTorch does not name these threads, but they spend their time in autograd's nodes."""
        named = self._names.filter(pl.col("name").str.contains("^(pt_autograd|py_xla_execute)")).select(_THREAD)
        times, is_op = spans.select("at", "start_ns", "end_ns"), spans["kind"] == "op"
        nodes = times.filter(is_op & per_name(spans["name"], vocabulary.is_autograd, pl.Boolean))
        lanes = set(self.lanes.join(named, on=_THREAD, how="semi")["lane"])
        if len(nodes):
            busy = self._time_by_lane(nodes) > 0.9 * self._time_by_lane(times.filter(is_op))
            lanes |= set(self.lanes.filter(busy & (self.lanes["thread"] != self.lanes["process"]))["lane"])
        return sorted(lanes)

    def _time_by_lane(self, spans: pl.DataFrame) -> pl.Series:
        starts, ends = union(*extent(spans))
        return pl.Series(np.bincount(starts // self.width_ns, weights=ends - starts, minlength=len(self.lanes)))
