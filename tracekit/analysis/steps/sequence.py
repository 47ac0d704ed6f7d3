"""One thread's launches as arrays, in which a loop can be looked for, and steps cut from them."""

from functools import cached_property

import numpy as np
import polars as pl

from tracekit.analysis.columns import is_among
from tracekit.analysis.frames import ints
from tracekit.analysis.intervals import Bools, Ints
from tracekit.analysis.kernels import classifier
from tracekit.analysis.steps.launch_order import LaunchOrder
from tracekit.analysis.steps.step_rows import STEP, STEPS, WHOLE
from tracekit.analysis.timeline import Timeline
from tracekit.analysis.traffic.distinct_launches import distinct, hashed, mix

_BATCH_BYTES = 65_536


class LaunchSequence:
    """Of a process's main thread. A *position* counts launches: position n lies before launch n."""

    def __init__(self, timeline: Timeline, order: LaunchOrder, process: int) -> None:
        self._timeline, self._order, self._process = timeline, order, process
        self.launches = launches = order.of_main_thread(process)
        _, self.names = distinct(launches["name"].to_physical().to_numpy().astype(np.uint64))
        self.kernels, self.work_ns = ints(launches, "kernels"), ints(launches, "work_ns")
        alike, self._like = timeline.alike, launches["like"].to_numpy()
        self.multiplies = classifier.each_is(alike["name"], "multiplies").to_numpy()[self._like]
        to_gpu = is_among(alike["direction"], "HtoD")
        self.copies_to_gpu = to_gpu[self._like]
        self.uploads = (to_gpu & (ints(alike, "bytes") >= _BATCH_BYTES))[self._like]

        at, width_ns = ints(launches, "owner_at"), order.width_ns
        stalls = timeline.stalls.filter(
            pl.col("first_at") >= at[0], pl.col("first_at") // width_ns == at[0] // width_ns
        )
        before_stall = np.searchsorted(at, ints(stalls, "first_at"), side="right") - 1
        self.stalled: Bools = np.zeros(len(at), np.bool_)  # The host waited for the GPU in this launch, or after it.
        self.stalled[before_stall] = True
        # When the thread went on after each launch: at its return, or at the end of the stall that followed it.
        self._resumed_ns = ints(launches, "launched_ns").copy()
        np.maximum.at(self._resumed_ns, before_stall, ints(stalls, "end_ns"))

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def pause_after_ns(self) -> Ints:
        return np.append(ints(self.launches, "launch_ns")[1:] - self._resumed_ns[:-1], 0)

    def shapes(self) -> Ints:
        """A number for each launch, by its kernel and grid. A graph is told from others by its size."""
        grids = hashed(self._timeline.alike["name", "grid_x", "grid_y"])
        return distinct(mix(grids[self._like], self.kernels))[1]

    def in_phase(self, phase: str) -> Bools:
        return self._timeline.phases[self.launches["row"]].eq_missing(phase).to_numpy()

    def short_name(self, position: int) -> str:
        return self._timeline.short_names[self.launches["name"][position]]

    def steps(self, ends: Ints, found_by: str) -> pl.DataFrame:
        """A step begins as the one before it ends, so that the wait for its data is its own."""
        if len(ends) < 2:
            return pl.DataFrame(schema=STEPS)
        launch_ns = self.launches["launch_ns"]
        first = int(max(2 * ends[0] - ends[1], 0))
        lead_in_ns = int(np.median(self.pause_after_ns[ends[:-1] - 1]))
        earliest_ns = self._resumed_ns[first - 1] if first else launch_ns[0]
        first_ns = max(launch_ns[first] - lead_in_ns, earliest_ns)
        ends_ns = self._resumed_ns[ends - 1]
        return self._frame(np.append(first_ns, ends_ns[:-1]), ends_ns, np.diff(ends, prepend=first), STEP, found_by)

    def whole(self) -> pl.DataFrame:
        """The whole trace as one step, from the process's first launch to its last."""
        own = self._order.launches.filter(process=self._process)
        start_ns, end_ns = own.select(pl.min("launch_ns"), pl.max("launched_ns")).row(0)
        ends_ns = np.array([max(end_ns, self._resumed_ns[-1])])
        return self._frame(np.array([start_ns]), ends_ns, np.array([len(own)]), WHOLE, "nothing")

    def _frame(self, starts_ns: Ints, ends_ns: Ints, launches: Ints, name: str, found_by: str) -> pl.DataFrame:
        time_to_axis = self.launches["owner_at"][0] - self.launches["launch_ns"][0]
        return pl.DataFrame({"start_ns": starts_ns, "end_ns": ends_ns, "launches": launches}).with_columns(
            since=pl.col("start_ns") + time_to_axis,
            until=pl.col("end_ns") + time_to_axis,
            process=pl.lit(self._process, pl.Int64),
            name=pl.lit(name),
            family=pl.lit(name),
            found_by=pl.lit(found_by),
        )
