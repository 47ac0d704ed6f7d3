"""Chains: memory-bound kernels that run one after another, with nothing between them that would stop a fusion."""

import numpy as np
import polars as pl

from tracekit.analysis.frames import DURATION, ints, per_name
from tracekit.analysis.intervals import Ints, run_starts
from tracekit.analysis.kernels.classifier import classify
from tracekit.analysis.timeline import Timeline

_NO, _PLAIN, FOREACH = range(3)
_COLUMNS = ["name", "gpu", "range_call", "op_call", "like"]
_TRAFFIC = ["step", "flops", "hbm_bytes", "largest_read_bytes", "largest_written_bytes"]


def _family(name: str) -> int:
    kernel = classify(name)
    return FOREACH if kernel.foreach else _PLAIN if kernel.fusable else _NO


def find(timeline: Timeline) -> pl.DataFrame:
    """The kernels of every run of two or more, with their `row` among the GPU ops and the number of their `run`."""
    ops = timeline.with_traffic(timeline.gpu_ops, "bound")
    family = per_name(ops["name"], _family, pl.Int64).fill_null(_NO).to_numpy()
    family = np.where(ops["bound"].eq_missing("compute").to_numpy(), _NO, family)
    rows = np.flatnonzero((ops["kind"] != "memset").to_numpy())  # Reductions clear their counters first.
    streams = [ints(ops, key) for key in ("stream", "gpu", "process")]
    if any(len(key) and key.min() != key.max() for key in streams):
        rows = rows[np.lexsort([key[rows] for key in streams])]
    stalls_before = np.searchsorted(np.sort(ints(timeline.stalls, "first_at")), ints(ops, "owner_at"))
    replay = ints(ops, pl.when(pl.col("role") == "graph").then("api_call"))
    lanes = ints(ops, "at") // timeline.links.threads.width_ns  # Forward and backward are on different threads.
    joined = family[rows[1:]] != _NO
    for key in (family, *streams, ints(ops, "range_call"), stalls_before, replay, lanes):
        if len(key) and key.min() != key.max():
            joined &= np.diff(key[rows]) == 0
    follows, leads = np.append(False, joined)[: len(rows)], np.append(joined, False)[: len(rows)]
    members = follows | leads
    kernels = timeline.with_traffic(ops.select(*_COLUMNS, ns=DURATION)[rows[members]], *_TRAFFIC)
    return kernels.with_columns(row=rows[members], run=np.cumsum(~follows[members]) - 1, family=family[rows[members]])


def chained(kernels: pl.DataFrame) -> Ints:
    """The rows of the runs that are more than one kernel launched again and again."""
    run = ints(kernels, "run")
    stretches = np.bincount(run[run_starts(run, kernels["name"].to_physical().to_numpy())])
    return ints(kernels, "row")[stretches[run] > 1]
