"""A timeline's launches, thread by thread in the order in which they were made."""

import numpy as np
import polars as pl

from tracekit.analysis.columns import is_among, is_known
from tracekit.analysis.frames import DURATION, ints, ordered, rows_where
from tracekit.analysis.intervals import Ints, running_sums, sorted_distinct
from tracekit.analysis.timeline import Timeline
from tracekit.model import schema

_COLUMNS = ["name", "like", "process", "at", "owner_at", "launch_ns", "launched_ns"]


class LaunchOrder:
    """An autograd thread's launches stand among those of the thread that it works for.

    Each has the columns of its first op, the count of its `kernels`, and their `work_ns`. A collective's time is mostly
    waiting, and is no part of that.
    """

    def __init__(self, timeline: Timeline) -> None:
        ops = timeline.gpu_ops
        is_kernel = is_among(ops["kind"], "kernel", "graph")
        computes = is_kernel & ~is_known(ops["collective"])
        work_ns, leading = np.where(computes, ints(ops, DURATION), 0), ops["leading"].to_numpy()
        launches = rows_where(ops[_COLUMNS].with_row_index("row"), leading)
        if not timeline.links.threads.has_owners:
            launches = launches.with_columns(owner_at="at")  # The two share their memory again.
        if len(launches) == ops["api_call"].count():  # No graph, so each has one op.
            launches = launches.with_columns(kernels=is_kernel[leading].astype(np.int64), work_ns=work_ns[leading])
        else:
            call = ints(ops, "api_call") + 1
            sums = {"kernels": np.bincount(call, is_kernel), "work_ns": np.bincount(call, work_ns)}
            launches = launches.with_columns(
                **{name: own[call[leading]].astype(np.int64) for name, own in sums.items()}
            )
        self.launches = ordered(launches, "owner_at", ["at"])
        self.at = ints(self.launches, "owner_at")
        self.processes: list[int] = schema.distinct(self.launches, "process").sort().to_list()
        self.width_ns = timeline.links.threads.width_ns
        self._own_at = self.at if launches["at"].equals(launches["owner_at"]) else np.sort(ints(launches, "at"))

    def count(self, since: Ints, until: Ints) -> Ints:
        """The launches in each stretch of the axis, by that thread or for it."""
        counts = [np.searchsorted(at, until) - np.searchsorted(at, since) for at in (self.at, self._own_at)]
        launches: Ints = np.maximum(*counts)
        return launches

    def work_ns(self, since: Ints, until: Ints) -> Ints:
        """Of the launches in each stretch of the axis."""
        running = running_sums(ints(self.launches, "work_ns"))
        work_ns: Ints = running[np.searchsorted(self.at, until)] - running[np.searchsorted(self.at, since)]
        return work_ns

    def names(self, since: int, until: int) -> Ints:
        """A number for the name of each launch in one stretch."""
        first, last = np.searchsorted(self.at, [since, until]).tolist()
        return self.launches["name"][first:last].to_physical().to_numpy().astype(np.int64)

    def of_main_thread(self, process: int) -> pl.DataFrame:
        """Those of the thread that launches most kernels, or else most copies."""
        firsts = sorted_distinct(np.searchsorted(self.at, np.arange(0, self.at[-1] + 1, self.width_ns)))
        launches = np.diff(firsts, append=len(self.at))
        kernels = np.add.reduceat(ints(self.launches, "kernels"), firsts)
        own = np.flatnonzero(ints(self.launches, "process")[firsts] == process)
        main = own[(kernels if kernels[own].any() else launches)[own].argmax()]
        return self.launches.slice(firsts[main], launches[main])
