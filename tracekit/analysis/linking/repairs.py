"""Times of GPU ops that cannot be true, put right. The recording itself stays as it was read."""

from typing import NamedTuple

import numpy as np
import polars as pl

from tracekit.analysis.frames import DURATION, IS_KERNEL, ints
from tracekit.analysis.intervals import Ints, sorted_distinct
from tracekit.model import units

_CLOCKS_NS = 20_000  # The clocks of a sound trace agree better than this.
_FEWEST_EARLY = 3
_STRAYS = 0.01  # Of the early ops may have been given the wrong launch.
_OUTLASTS_NS = 100_000


class Repaired(NamedTuple):
    ops: pl.DataFrame  # With the columns that they came with.
    warnings: list[str]


def of(ops: pl.DataFrame, calls: pl.DataFrame, api_call: Ints) -> Repaired | None:
    """None if all is well. `ops` are in order of time."""
    if not (api_call >= 0).any():
        return None
    start_ns, end_ns, warnings = ints(ops, "start_ns"), ints(ops, "end_ns"), []
    if calls["name"][int(api_call.max())].startswith("hip"):
        end_ns = _true_ends_ns(ops, api_call)
        if cut := int(np.count_nonzero(end_ns < ints(ops, "end_ns"))):
            warnings.append(
                f"{units.counted(cut, 'kernel')} outlasted the next on the same stream, as ROCm's profiler sometimes "
                "has it. Each was cut to the length of its like, or to where the next begins."
            )
    early_ns = _early_ns(ops, calls, api_call)
    if early_ns.any():
        warnings.append(
            f"Kernels began before they were launched, so the GPU's clock is early. Its times were moved by "
            f"{units.duration(int(early_ns.max()))}; the gaps around syncs are less sure than usual."
        )
    if not warnings:
        return None
    return Repaired(ops.with_columns(start_ns=start_ns + early_ns, end_ns=end_ns + early_ns), warnings)


def _true_ends_ns(ops: pl.DataFrame, api_call: Ints) -> Ints:
    """A stream runs one launch's kernels after another's. Those of one graph may run side by side."""
    stream = ["gpu", "process", "stream", "kind"]
    ops = ops.select(*stream, "name", "start_ns", "end_ns", api_call=api_call)
    earliest_later_end_ns = pl.col("end_ns").shift(-1).cum_min(reverse=True).over(stream)
    next_start_ns, next_call = (pl.col(name).shift(-1).over(stream) for name in ("start_ns", "api_call"))
    outlasts = (pl.col("end_ns") > earliest_later_end_ns + _OUTLASTS_NS) & (next_call > pl.col("api_call"))
    ops = ops.with_columns(is_overlong=(outlasts & IS_KERNEL).fill_null(False))
    longest_sound_ns = DURATION.filter(~pl.col("is_overlong")).max().over("name")
    true_end_ns = pl.min_horizontal(next_start_ns, pl.col("start_ns") + longest_sound_ns)
    return ints(ops, pl.when("is_overlong").then(true_end_ns).otherwise("end_ns"))


def _early_ns(ops: pl.DataFrame, calls: pl.DataFrame, api_call: Ints) -> Ints:
    """For each op, how early its GPU's clock is. On an idle GPU an op starts about as its launch returns."""
    start_ns, shift_ns = ints(ops, "start_ns"), np.zeros(len(ops), np.int64)
    lead_ns = ints(calls, "start_ns")[api_call] - start_ns
    early = np.flatnonzero((lead_ns > _CLOCKS_NS) & (api_call >= 0))
    gpu = ints(ops, "gpu")
    for each in sorted_distinct(gpu[early]):
        own = early[gpu[early] == each]
        if len(own) >= _FEWEST_EARLY:
            call_ns = np.median(ints(calls, "end_ns")[api_call[own]] - ints(calls, "start_ns")[api_call[own]])
            lead = np.quantile(lead_ns[own], 1 - _STRAYS, method="lower")
            shift_ns[gpu == each] = lead + min(int(call_ns), _CLOCKS_NS)
    return shift_ns
