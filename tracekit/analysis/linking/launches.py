"""Which call launched each GPU op, and what is left over on either side."""

from typing import NamedTuple

import numpy as np
import polars as pl

from tracekit.analysis.frames import IS_KERNEL, ints
from tracekit.analysis.intervals import Bools, Ints, count_at_or_before, covered, is_sorted
from tracekit.analysis.linking.threads import extent
from tracekit.model import schema, units


class Matched(NamedTuple):
    api_call: Ints  # For each op the row of its launch, or -1.
    by_order: int  # How many had no correlation id.


def match(ops: pl.DataFrame, calls: pl.DataFrame) -> Matched:
    """Both are in order of time. Of calls that share an id, the first is the outer one, the runtime's."""
    found, by_order = np.full(len(ops), -1), 0
    wanted, offered = ints(ops, "correlation"), ints(calls, "correlation")
    of_op, of_call = ints(ops, "process"), ints(calls, "process")
    for process in schema.distinct(ops, "process").fill_null(-1):
        mine, rows = of_op == process, np.flatnonzero((of_call == process) & (offered >= 0))
        found[mine] = _first_with_id(wanted[mine], rows, offered[rows])
        nameless = np.flatnonzero(mine & (wanted <= 0))  # ROCm writes 0 where it lost the id.
        if len(nameless) > 1:
            found[nameless] = -1
            nameless = nameless[ops["kind"].gather(nameless).eq("kernel").to_numpy()]
            spare = _without_work(calls.with_row_index("call").with_columns(launch=is_launch(found, len(calls))))
            spare = spare.filter(pl.col("process").fill_null(-1) == process, role="kernel")
            found[nameless] = _in_order(ints(ops, "start_ns")[nameless], spare)
            by_order += int(np.count_nonzero(found[nameless] >= 0))
    return Matched(found, by_order)


def _first_with_id(wanted: Ints, rows: Ints, offered: Ints) -> Ints:
    """For each `wanted` id the first of the `rows` that is `offered` with it, or -1."""
    if not len(rows):
        return np.full(len(wanted), -1)
    if not is_sorted(offered):
        by_id = np.argsort(offered, kind="stable")
        rows, offered = rows[by_id], offered[by_id]
    nearest = count_at_or_before(offered, wanted - 1)
    found = rows.take(nearest, mode="clip")
    found[offered.take(nearest, mode="clip") != wanted] = -1
    return found


def _in_order(starts_ns: Ints, spare: pl.DataFrame) -> Ints:
    """Kernels with no id take the launches with no kernel, if they pair off but for the recording's two ends."""
    found, launches_ns = np.full(len(starts_ns), -1), ints(spare, "start_ns")
    if not len(starts_ns) or not len(launches_ns):
        return found
    left_over = int(np.searchsorted(starts_ns, launches_ns[0]))
    launches_ns = launches_ns[launches_ns <= starts_ns[-1]]
    if len(launches_ns) == len(starts_ns) - left_over and (launches_ns <= starts_ns[left_over:]).all():
        found[left_over:] = ints(spare, "call")[: len(launches_ns)]
    return found


def is_launch(api_call: Ints, calls: int) -> Bools:
    """For each of so many calls, whether an op names it."""
    is_named = np.zeros(calls + 1, np.bool_)  # The last is for -1.
    is_named[api_call] = True
    return is_named[:-1]


def is_first_of_launch(api_call: Ints) -> Bools:
    """A graph's launch has many ops."""
    rows = np.arange(len(api_call), dtype=np.int32)
    first = np.empty(api_call.max(initial=0) + 2, dtype=np.int32)
    first[api_call[::-1]] = rows[::-1]  # Of several writes to one place, the last stays.
    is_first: Bools = (first[api_call] == rows) & (api_call >= 0)
    return is_first


def _without_work(calls: pl.DataFrame) -> pl.DataFrame:
    """The runtime's call and the driver's inside it are one launch, whichever has the kernel's id."""
    empty = calls.filter(pl.col("role").is_in(["kernel", "graph"]), ~pl.col("launch"))
    if empty.is_empty():
        return empty
    starts, ends = extent(calls.filter("launch").sort("at"))
    at, until = extent(empty)
    return empty.filter(~(covered(starts, ends, at) | (np.searchsorted(starts, until) > np.searchsorted(starts, at))))


def without_work(calls: pl.DataFrame) -> Ints:
    """Where on the axis the launches are whose kernels the trace lacks, in order."""
    return np.sort(ints(_without_work(calls), "owner_at"))


def warnings(ops: pl.DataFrame, launches_without_work: int, by_order: int) -> list[str]:
    found = []
    if by_order:
        found.append(
            f"{units.counted(by_order, 'kernel')} had no correlation id, and took the launches that had no kernel, in "
            "order."
        )
    if launches_without_work:
        found.append(
            f"No kernel was recorded for {units.counted(launches_without_work, 'launch')}: such launches were captured "
            "into a graph, had not run when recording stopped, or were lost by the profiler."
        )
    if count := ops["api_call"].null_count():
        kernels = len(ops.filter(IS_KERNEL, pl.col("api_call").is_null()))
        found.append(
            f"No launch was recorded for {units.counted(count, 'GPU operation')} ({units.counted(kernels, 'kernel')}). "
            "Such work is in no range or op: it was launched before recording began, or the host was not recorded."
        )
    return found
