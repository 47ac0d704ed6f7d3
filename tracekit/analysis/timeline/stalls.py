"""Find where the host blocked on the GPU, and say why in the user's terms."""

from functools import cache

import numpy as np
import polars as pl

from tracekit.analysis.columns import is_true
from tracekit.analysis.frames import DURATION, ints, per_name, taken
from tracekit.analysis.intervals import Ints, last_at_or_before, pick
from tracekit.analysis.kernels import classifier
from tracekit.analysis.linking import vocabulary
from tracekit.analysis.linking.links import Links

_STAGED_BYTES = 65_536  # The driver stages an upload of up to this size, and returns without waiting for it.
_AT_ONCE_NS = 25_000  # An idle GPU may begin a copy before even so short a call returns.
_SCALAR_BYTES = 16
LONGEST_WAKE_NS = 200_000  # A sync that goes on for longer on an idle GPU waits for work that the trace lacks.
# The host does no work of its own in such a stall, as it does in a copy or a free.
IS_PLAIN_WAIT = pl.col("api").cast(pl.String).str.contains("Synchronize|Query")

# The operators around a stall that explain it, most telling first.
_CAUSE_BY_OPS = [
    ({"aten::is_nonzero"}, ".item() in a condition (if tensor)"),
    ({"aten::nonzero", "aten::index"}, "nonzero in a boolean mask index"),
    ({"aten::nonzero", "aten::index_put_"}, "nonzero in a boolean mask index"),
    ({"aten::masked_select"}, "nonzero in masked_select"),
    ({"aten::nonzero"}, "nonzero"),
    ({"aten::_unique2"}, "unique"),
    ({"aten::unique_dim"}, "unique"),
    ({"aten::unique_consecutive"}, "unique"),
    ({"aten::repeat_interleave"}, "repeat_interleave without output_size"),
    ({"aten::equal"}, "torch.equal"),
    ({"aten::_linalg_check_errors"}, "error check in torch.linalg"),
    ({"aten::item"}, ".item()"),
    ({"aten::_local_scalar_dense"}, ".item()"),
]
_WITHOUT_PYTORCH = {
    ".item()": "reading a value",
    ".item() in a condition (if tensor)": "reading a value",
    "nonzero": "reading a value",
    "pageable copy to the host (.cpu())": "pageable copy to the host",
    "pageable copy to the GPU (.cuda())": "pageable copy to the GPU",
}
_CAUSE_DEPTH = 8
_ROLE = pl.col("role")
_IS_COPY = _ROLE.is_in(["sync_copy", "async_copy"])


def find(links: Links) -> pl.DataFrame:
    """One row a stall, numbered by `stall` in order of time. It has the place of the call that waited longest."""
    parts = _blocking_calls(links)
    same_thread = pl.col("lane") == pl.col("lane").shift()
    adjacent = same_thread & (pl.col("launches_before") == pl.col("launches_before").shift())
    # A copy and the sync after it are one stall, and so is a run of frees.
    sync_after_copy = (_ROLE == "sync") & _IS_COPY.shift()
    free_after_free = (_ROLE == "free") & (_ROLE.shift() == "free")
    continues_stall = (adjacent & (sync_after_copy | free_after_free)).fill_null(False)
    parts = parts.with_columns(stall=(~continues_stall).cum_sum()).filter("blocks")
    whole = parts.group_by("stall").agg(
        pl.min("start_ns"), pl.max("end_ns"), host_wait_ns=DURATION.sum(), first_at=pl.first("owner_at")
    )
    longest = parts.sort("stall", -DURATION, "at").unique("stall", keep="first").drop("start_ns", "end_ns")
    stalls = whole.join(longest, on="stall").sort("start_ns", "at")
    return (
        stalls.with_columns(
            cause=_causes(stalls, links),
            caller_op=links.spans.names(links.spans.outermost_op(stalls["op_call"])),
            deliberate=_is_deliberate(stalls, links),
            is_free=_ROLE == "free",
            gpu=_awaited_gpu(stalls, links),
            api=per_name(stalls["name"], vocabulary.plain_api, pl.String),
            range=links.spans.names(stalls["range_call"]),
            op=links.spans.names(stalls["op_call"]),
        )
        .with_columns(unaccounted_ns=pl.when(IS_PLAIN_WAIT).then(_idle_tail_ns(stalls, links)).otherwise(0))
        .join(links.ranks, on="process", how="left", maintain_order="left")
        .with_columns(stall=pl.int_range(pl.len()))
        .drop("name", "role", "id")
    )


def _idle_tail_ns(stalls: pl.DataFrame, links: Links) -> pl.Series:
    """How long each stall went on once the last GPU op had ended, where that is more than waking up takes."""
    ops, returned_ns = links.gpu_ops, ints(stalls, "end_ns")
    last_begun = last_at_or_before(ints(ops, "start_ns"), returned_ns)
    busy_until_ns = pick(np.maximum.accumulate(ints(ops, "end_ns")), last_begun)
    tail_ns = returned_ns - np.maximum(busy_until_ns, ints(stalls, "start_ns"))
    return pl.Series(np.where((tail_ns > LONGEST_WAKE_NS) & (last_begun >= 0), tail_ns, 0))


def _is_deliberate(stalls: pl.DataFrame, links: Links) -> pl.Series:
    """FSDP's rate limiter waits so that the host does not allocate for too many layers ahead."""
    ranges = links.spans.names(stalls["range_call"])
    return pl.Series(is_true(per_name(ranges, lambda name: "rate_limiter" in name, pl.Boolean)))


def _blocking_calls(links: Links) -> pl.DataFrame:
    """Syncs, frees and copies by thread and time, with what the last copy moved and whether each call `blocks`."""
    calls = links.calls
    copied = links.gpu_ops.filter(_IS_COPY, "leading").select(
        "bytes",
        "direction",
        id="api_call",
        copy_ns="start_ns",
        pageable=(pl.col("source_memory") == "pageable") | (pl.col("target_memory") == "pageable"),
    )
    work = links.gpu_ops.group_by("process").agg(
        first_launch_ns=pl.min("launch_ns"), last_launch_ns=pl.max("launch_ns"), first_ns=pl.min("start_ns")
    )
    parts = (
        calls.filter(_IS_COPY | _ROLE.is_in(["sync", "free"]))
        .join(copied, on="id", how="left")
        .sort("at", "id")
        # A driver call inside a runtime call is the same wait.
        .filter((pl.col("at") >= (pl.col("at") + DURATION).cum_max().shift()).fill_null(True) | pl.col("launch"))
    )
    parts = parts.join(work, on="process", how="left", maintain_order="left").with_columns(
        lane=pl.col("at") // links.threads.width_ns,
        launches_before=np.searchsorted(links.launch_ats, ints(parts, "at"), side="right"),
    )
    return _with_preceding_copy(parts).with_columns(blocks=_blocks())


def _with_preceding_copy(calls: pl.DataFrame) -> pl.DataFrame:
    """Give the sync that ends a copy that copy's `bytes`, `direction` and `pageable`."""
    after_copy = (_ROLE == "sync") & _IS_COPY.shift()
    for key in ("launches_before", "lane", "range_call", "op_call"):
        after_copy &= pl.col(key).eq_missing(pl.col(key).shift())
    # PyTorch's own copies end in a stream synchronize, in the same op; any other is the user's.
    after_copy &= pl.col("name").cast(pl.String).str.contains("Stream")
    what = pl.col("bytes", "direction", "pageable")
    return calls.with_columns(pl.when(after_copy).then(what.shift()).otherwise(what).name.keep())


@cache
def _blocks() -> pl.Expr:
    """A copy blocks if it waited for the GPU. A sync or a free does, unless the GPU has had no work yet, as when
    cudaFree only makes the context, or it is the profiler's own as it stops.
    """
    direction, synchronous = pl.col("direction"), _ROLE == "sync_copy"
    waited = pl.col("end_ns") > pl.col("copy_ns")
    at_once = DURATION < _AT_ONCE_NS
    staged = ((direction == "HtoD") & (pl.col("bytes") <= _STAGED_BYTES) & at_once).fill_null(False)
    on_device = direction.is_in(["DtoD", "PtoP"]).fill_null(False) & at_once  # CUDA does not wait for these.
    copy_blocks = waited & (synchronous & ~on_device | pl.col("pageable") & ~staged)
    nothing_after = (pl.col("last_launch_ns") < pl.col("start_ns")).fill_null(True)
    unplaced = pl.col("range_call").is_null() & pl.col("op_call").is_null()
    profilers_own = (_ROLE == "sync") & nothing_after & unplaced & direction.ne_missing("DtoH")
    before_any_work = (pl.col("end_ns") <= pl.min_horizontal("first_launch_ns", "first_ns")).fill_null(False)
    return pl.when(_IS_COPY).then(copy_blocks).otherwise(~profilers_own & ~before_any_work).fill_null(False)


def _causes(stalls: pl.DataFrame, links: Links) -> pl.Series:
    if stalls.is_empty():
        return pl.Series(dtype=pl.String)
    scalar = (pl.col("direction") == "DtoH") & (pl.col("bytes") <= _SCALAR_BYTES)
    by_ops, api = pl.Series(_causes_by_ops(stalls, links), dtype=pl.String), pl.col("name").cast(pl.String)
    rules: list[tuple[pl.Expr | pl.Series, str | pl.Series]] = [
        ((_ROLE == "free") & api.str.contains("^hip.*Host"), "hipHostFree"),
        ((_ROLE == "free") & api.str.contains("^hip"), "hipFree"),
        ((_ROLE == "free") & api.str.contains("Host"), "cudaFreeHost"),
        (_ROLE == "free", "cudaFree"),
        (api.str.contains("Query"), "polling an event or stream"),
        (api == "np.asarray(jax.Array)", "reading a value"),
        (api == "block_until_ready", "explicit synchronize (block_until_ready)"),
        (by_ops.is_not_null(), by_ops),
        (scalar & _selection_follows(stalls, links), "nonzero"),
        (scalar & (pl.col("bytes") == 1), ".item() in a condition (if tensor)"),
        (scalar, ".item()"),
        (pl.col("pageable") & (pl.col("direction") == "DtoH"), "pageable copy to the host (.cpu())"),
        (pl.col("pageable"), "pageable copy to the GPU (.cuda())"),
        (pl.col("direction") == "DtoH", "blocking copy to the host"),
        (pl.col("direction") == "HtoD", "blocking copy to the GPU"),
        (_IS_COPY, "blocking copy"),
        (pl.col("op_call").is_not_null(), "synchronize inside an operator"),
        (api.str.contains("Stream"), "explicit synchronize (stream)"),
        (api.str.contains("Event"), "explicit synchronize (event)"),
        (pl.lit(True), "explicit synchronize (device)"),
    ]
    causes = stalls.select(pl.coalesce(pl.when(test).then(pl.lit(cause)) for test, cause in rules)).to_series()
    return causes if links.is_pytorch else causes.replace(_WITHOUT_PYTORCH)


def _causes_by_ops(stalls: pl.DataFrame, links: Links) -> list[str | None]:
    calls, chain = links.spans.calls, [stalls["op_call"]]
    while len(chain) < _CAUSE_DEPTH:
        chain.append(taken(calls["parent"], chain[-1]))
    around = list(zip(*(links.spans.names(level).to_list() for level in chain), strict=True))
    causes = {ops: next((cause for signs, cause in _CAUSE_BY_OPS if signs <= set(ops)), None) for ops in set(around)}
    return [causes[ops] for ops in around]


def _selection_follows(stalls: pl.DataFrame, links: Links) -> pl.Series:
    """With no operators in the trace, nonzero shows in the kernel that it launches once it knows the count."""
    ops = links.gpu_ops
    selects = classifier.each_is(ops["name"], "selects")
    launch_ats = links.launch_ats
    following = np.append(launch_ats, -2)[np.searchsorted(launch_ats, ints(stalls, "at"), side="right")]
    return pl.Series(np.isin(following, ints(ops, "at")[is_true(selects)]))


def _awaited_gpu(stalls: pl.DataFrame, links: Links) -> Ints:
    """No trace says which GPU a sync was for: take the one that last finished work of this thread's."""
    if len(links.gpus) == 1:
        return np.zeros(len(stalls), dtype=np.int64)
    finished_at = pl.col("owner_at") + pl.col("end_ns") - pl.col("launch_ns")
    ops = links.gpu_ops.select("gpu", finished_at).drop_nulls().sort("owner_at", "gpu")
    returned_at = ints(stalls, pl.col("first_at") + DURATION)
    finished, width_ns = ints(ops, "owner_at"), links.threads.width_ns
    last = np.searchsorted(finished, returned_at, side="right") - 1
    # If none of this thread's work had finished, take the first that did.
    last = np.where(pick(finished, last) // width_ns == returned_at // width_ns, last, last + 1)
    return pick(ints(ops, "gpu"), np.where(last < len(ops), last, -1))
