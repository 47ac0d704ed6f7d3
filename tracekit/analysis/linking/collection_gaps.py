"""Stretches in which the profiler recorded ops but no CUDA activity, as after `toggle_collection_dynamic`."""

import numpy as np
import polars as pl

from tracekit.analysis.frames import DURATION, ints, per_name
from tracekit.analysis.intervals import Ints, covered, last_at_or_before
from tracekit.analysis.kernels import classifier
from tracekit.model import units

_SILENT_NS = 1_000_000  # With no API call.
_FEWEST_PRODUCTS = 2
_SLOWER = 3  # An op that takes this much longer than when it launches does its work on the CPU.
_SIGNATURE = ["name", "inputs"]


def unrecorded_launches(spans: pl.DataFrame, calls: pl.DataFrame, ops: pl.DataFrame) -> Ints:
    """The `owner_at` of the ops that launch elsewhere in the trace, but lie in a stretch with no API call.

    Many ops also run on CPU tensors, so a stretch counts only if it has matmuls or convolutions, as brief as ever.
    """
    starts_ns, busy_until_ns = ints(calls, "start_ns")[1:], np.maximum.accumulate(ints(calls, "end_ns"))[:-1]
    is_gap = starts_ns - busy_until_ns > _SILENT_NS
    gap_starts_ns, gap_ends_ns = busy_until_ns[is_gap], starts_ns[is_gap]
    spans = spans.select(*_SIGNATURE, "owner_at", "start_ns", "end_ns")
    silent = spans.filter(covered(gap_starts_ns, gap_ends_ns, ints(spans, "start_ns")))
    if len(silent) < _FEWEST_PRODUCTS:
        return np.empty(0, np.int64)
    silent = silent.with_columns(multiplies=per_name(silent["name"], _multiplies, pl.Boolean))
    if silent["multiplies"].sum() < _FEWEST_PRODUCTS:
        return np.empty(0, np.int64)
    launching = spans[ops["op_call"].drop_nulls()].group_by(_SIGNATURE).agg(usual_ns=DURATION.median())
    silent = silent.with_columns(gap=last_at_or_before(gap_starts_ns, ints(silent, "start_ns")))
    silent = silent.filter(pl.col("end_ns") <= gap_ends_ns[ints(silent, "gap")])
    silent = silent.join(launching, on=_SIGNATURE, nulls_equal=True).filter(_SLOWER * pl.col("usual_ns") >= DURATION)
    return ints(silent.filter(pl.sum("multiplies").over("gap") >= _FEWEST_PRODUCTS), "owner_at")


def _multiplies(op: str) -> bool:
    return classifier.category("", op) in ("matmul", "convolution")


def warnings(unrecorded: int) -> list[str]:
    if not unrecorded:
        return []
    return [
        f"{units.counted(unrecorded, 'op')} that launch kernels elsewhere have no CUDA call, so collection was off for "
        "a while. Steps that lack kernels are left out, where others are whole."
    ]
