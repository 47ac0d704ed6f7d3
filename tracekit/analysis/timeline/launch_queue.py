"""How each GPU op got there: what its launch cost, how long it queued, and how far the host was ahead."""

import numpy as np
import polars as pl

from tracekit.analysis.frames import DURATION, IS_KERNEL, ids, ints
from tracekit.analysis.intervals import count_at_or_before, covered
from tracekit.model import schema

LAUNCH_NS = pl.col("launched_ns") - pl.col("launch_ns")
_OWN_LAUNCH = pl.col("role") != "graph"
_KERNEL_LAUNCH = pl.col("leading") & (pl.col("role") == "kernel")

# The driver queues about 1,024 commands; events and large parameter blocks take places too.
_FULL_QUEUE_OPS = 512
_DEEP_QUEUE = pl.col("queued_ops") >= _FULL_QUEUE_OPS
_BLOCKED_AT_LEAST_NS = 2_000_000  # In all. A few slow calls are the operating system's doing.
_SLOW_FIRST_LAUNCH_NS = 500_000
_OUTLASTS_LAUNCH_NS = 50_000  # One or two shorter kernels may end within their launch by chance.
_RUN_AHEAD_POINTS = 200


def describe(ops: pl.DataFrame, overhead: pl.DataFrame) -> pl.DataFrame:
    """Add `queue_ns`, `queued_ops`, and two flags.

    `blocked`: the launch waited for room in a full queue. `loading`: the launch loaded its kernel.
    """
    ops = ops.with_columns(queue_ns=(pl.col("start_ns") - pl.col("launched_ns")).clip(0), queued_ops=_queue_depth(ops))
    usual_launch_ns = ops.select(LAUNCH_NS.filter(_KERNEL_LAUNCH & ~_DEEP_QUEUE).quantile(0.5, "lower")).item() or 0
    ops = ops.with_columns(blocked=_blocked(ops, overhead, usual_launch_ns))
    return ops.with_columns(loading=_loading(ops, overhead, usual_launch_ns))


def _blocked(ops: pl.DataFrame, overhead: pl.DataFrame, usual_launch_ns: float) -> pl.Expr:
    """The profiler says so, or the launch was slow while the queue was about as deep as it ever got."""
    full = overhead.filter(cause="queue_full")
    reported = pl.lit(False)
    if len(full):
        mid_launch_ns = ints(ops, pl.col("launch_ns") + LAUNCH_NS // 2)
        reported = pl.col("leading") & pl.Series(covered(ints(full, "start_ns"), ints(full, "end_ns"), mid_launch_ns))
    near_deepest = _DEEP_QUEUE & (pl.col("queued_ops") >= 0.8 * pl.max("queued_ops"))
    slow = _KERNEL_LAUNCH & near_deepest & (4 * usual_launch_ns < LAUNCH_NS)
    inferred = slow & (LAUNCH_NS.filter(slow).sum() >= _BLOCKED_AT_LEAST_NS)
    return (inferred | reported).fill_null(False)


def _loading(ops: pl.DataFrame, overhead: pl.DataFrame, usual_launch_ns: float) -> pl.Series:
    """Lazy loading hides in a kernel's first launch, which is then slow or has a record of the load inside it."""
    rows = ops["name"].to_physical().arg_unique()
    firsts = ops[rows]
    # Under CUDA_LAUNCH_BLOCKING the kernel's own time is in the launch too.
    own_ns = pl.min_horizontal("launched_ns", "start_ns") - pl.col("launch_ns")
    loads = ~pl.col("blocked") & (own_ns > max(_SLOW_FIRST_LAUNCH_NS, 10 * usual_launch_ns))
    load_ns = np.sort(ints(overhead.filter(cause="module_load"), "start_ns"))
    if len(load_ns):
        loads_before = count_at_or_before(load_ns, ints(firsts, "launch_ns") - 1)
        next_load_ns = np.append(load_ns, np.iinfo(np.int64).max)[loads_before]
        loads |= pl.col("launched_ns") > pl.Series(next_load_ns)
    loading = np.zeros(len(ops), np.bool_)
    loading[rows.to_numpy()] = firsts.select((_KERNEL_LAUNCH & loads).fill_null(False)).to_series().to_numpy()
    return pl.Series(loading)


def _queue_depth(ops: pl.DataFrame) -> pl.Series:
    """How many ops were waiting for the same GPU when each one's launch returned."""
    depth = np.full(len(ops), -1, np.int32)
    gpus, known = ints(ops, "gpu"), ints(ops, "at") >= 0
    for gpu in schema.distinct(ops, "gpu"):
        own = (gpus == gpu) & known
        launched_ns = ints(ops, "launched_ns")[own]
        started = count_at_or_before(ints(ops, "start_ns")[own], launched_ns)
        waiting = count_at_or_before(np.sort(launched_ns, kind="stable"), launched_ns)
        waiting -= started
        depth[own] = waiting.clip(0, out=waiting)
    return ids(depth, pl.Int32)


def were_blocking(ops: pl.DataFrame) -> bool:
    """Whether every launch waited for its kernel, as under CUDA_LAUNCH_BLOCKING=1."""
    within = (pl.col("end_ns") <= pl.col("launched_ns")) & (pl.col("start_ns") >= pl.col("launch_ns"))
    launched = IS_KERNEL & _OWN_LAUNCH
    kernels, waited_for = ops.select(kernels=launched.sum(), waited_for=(launched & within).sum()).row(0)
    if not kernels or waited_for / kernels < 0.98:
        return False
    return bool(kernels >= 3 or ops.select(DURATION.filter(launched).max()).item() >= _OUTLASTS_LAUNCH_NS)


def addends() -> list[pl.Expr]:
    """Columns of GPU ops whose sums describe launches."""
    leading, blocked = pl.col("leading"), pl.col("blocked")
    columns = {
        "launches": leading,
        "graph_launches": leading & ~_OWN_LAUNCH,
        "api_ns": pl.when(leading).then(LAUNCH_NS),
        "shorter_than_launch": IS_KERNEL & _OWN_LAUNCH & ~blocked & (DURATION < LAUNCH_NS),
        "blocked_launches": blocked,
        "blocked_ns": pl.when(blocked).then(LAUNCH_NS),
        "_queue_ns": pl.col("queue_ns"),
        "_queued": pl.col("queue_ns").is_not_null(),
    }
    return [column.cast(pl.Int64).fill_null(0).alias(name) for name, column in columns.items()]


def run_ahead(ops: pl.DataFrame, gpus: pl.DataFrame) -> pl.DataFrame:
    """The host's greatest lead over each GPU, in equal slices of the host's time."""
    since = pl.col("launched_ns") - pl.min("launched_ns")
    return (
        ops.select("gpu", "launched_ns", "queue_ns", "queued_ops")
        .drop_nulls("launched_ns")
        .group_by("gpu", (since // (since.max() // _RUN_AHEAD_POINTS + 1)).alias("slice"))
        .agg(start_ns=pl.min("launched_ns"), max_queue_ns=pl.max("queue_ns"), max_queued_ops=pl.max("queued_ops"))
        .join(gpus.select("gpu", "rank", "device"), on="gpu")
        .sort("gpu", "start_ns")
        .select("rank", "device", "start_ns", "max_queue_ns", "max_queued_ops")
    )
