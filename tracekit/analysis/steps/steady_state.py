"""Times each step, and tells warm-up, one-off pauses and steps of other kinds from the steady state."""

import numpy as np
import polars as pl

from tracekit.analysis.columns import is_among
from tracekit.analysis.frames import ints, per_name
from tracekit.analysis.intervals import Bools, Ints, sorted_distinct
from tracekit.analysis.steps import kinds, pauses, serving
from tracekit.analysis.steps.launch_order import LaunchOrder
from tracekit.analysis.timeline import Timeline
from tracekit.analysis.timeline.rollup import Rollup

SERIES = ["process", "family", "kind"]
_MOST_LOST = 0.2  # Of a step's launches may lack their kernels.


def describe(timeline: Timeline, order: LaunchOrder, steps: pl.DataFrame, rollup: Rollup) -> pl.DataFrame:
    """Adds each step's sums, its `thread`, and:

    `time_ns`, from when it could begin (the host has entered it, the GPU is done with the last) until both end it;
    `follows`, whether it comes straight after a step of its family;
    `period_ns`, then, from the end of that step to its own end, and else `time_ns`;
    `loop_launches`, its own and, if it follows, those since that step;
    `kind`, `warmup` and `one_off`.
    """
    threads = timeline.links.threads
    steps = steps.sort("process", "since").rename({"launches": "own_launches"})
    batch = {field: _of_batch(steps, field) for field in serving.Batch._fields}
    steps = steps.hstack(rollup.per_call(steps)).with_columns(
        threads.thread_of(steps["since"]), lane=pl.col("since") // threads.width_ns, **batch
    )
    steps = _classified(timeline, order, _timed(timeline, order, steps))
    steps = steps.join(timeline.links.ranks, on="process", how="left", maintain_order="left")
    return steps.with_columns(steady=~pl.col("warmup") & ~pl.col("one_off"), served=pl.col("stage").is_not_null())


def _of_batch(steps: pl.DataFrame, field: str) -> pl.Series:
    names, dtype = steps["name"].cast(pl.Categorical), pl.String if field == "stage" else pl.Int64
    return per_name(names, lambda name: getattr(serving.parse(name), field, None), dtype)


def _timed(timeline: Timeline, order: LaunchOrder, steps: pl.DataFrame) -> pl.DataFrame:
    done_ns = pl.max_horizontal("gpu_end_ns", "end_ns").cum_max().over("lane")
    since, until = ints(steps, "since"), ints(steps, pl.col("until").shift())
    between = np.searchsorted(order.at, since) - np.searchsorted(order.at, until)
    steps = steps.with_columns(done_ns=done_ns, step=pl.int_range(pl.len()).over("family", "lane"), between=between)
    before_ns = pl.col("done_ns").shift().over("lane")
    began_ns = pl.max_horizontal("start_ns", before_ns.fill_null(_backlog_end(timeline, steps)))
    steps = steps.with_columns(time_ns=(pl.col("done_ns") - began_ns).clip(0), follows=_follows(timeline))
    return steps.with_columns(
        period_ns=pl.when("follows").then(pl.col("done_ns") - before_ns).otherwise("time_ns"),
        loop_launches=pl.col("own_launches") + pl.when("follows").then("between").otherwise(0),
    ).drop("between")


def _follows(timeline: Timeline) -> pl.Expr:
    """What lies between two steps, such as loading data or sampling a token, is part of the loop.

    A capture's runner is not, nor much work between ranges that merely repeat, which may set up a benchmark's cases.
    """
    if timeline.recording.manifest or timeline.whole:
        return pl.lit(False)
    same_loop = pl.all_horizontal(pl.col("family", "lane") == pl.col("family", "lane").shift()).fill_null(False)
    return same_loop & ((pl.col("found_by") != "range") | (pl.col("between") <= pl.col("own_launches")))


def _backlog_end(timeline: Timeline, steps: pl.DataFrame) -> pl.Series:
    """When the GPU finished the work ahead of each thread's first step, often launched before recording began.

    Work that ended before the step began held nothing up, and is passed over.
    """
    ends: list[int | None] = [None] * len(steps)
    firsts = steps.with_row_index("row").unique("lane", keep="first").drop_nulls("gpu_end_ns")
    for (process,), own in firsts.partition_by("process", as_dict=True).items():
        ops = timeline.links.gpu_ops.select("process", "launch_ns", "end_ns")
        ops = ops.filter(pl.col("launch_ns") < own["start_ns"].max(), process=process).sort("end_ns")
        launches_ns, ends_ns = ints(ops, "launch_ns"), ints(ops, "end_ns")
        backlog = timeline.backlog_of(process)
        left_over_ns = np.append(backlog.ends["end_ns"], backlog.waits.ends)
        for row, start_ns, gpu_end_ns, gpu_span_ns in own["row", "start_ns", "gpu_end_ns", "gpu_span_ns"].rows():
            meanwhile = slice(*np.searchsorted(ends_ns, [start_ns, gpu_end_ns - gpu_span_ns], side="right"))
            earlier_ns = ends_ns[meanwhile][launches_ns[meanwhile] < start_ns]
            ahead_ns = np.append(earlier_ns, left_over_ns[left_over_ns < gpu_end_ns])
            ends[row] = int(ahead_ns.max()) if len(ahead_ns) else None
    return pl.Series(ends, dtype=pl.Int64)


def _classified(timeline: Timeline, order: LaunchOrder, steps: pl.DataFrame) -> pl.DataFrame:
    steps = steps.with_columns(
        trains=_has_phase(timeline, steps, "backward"),
        updates=_has_phase(timeline, steps, "optimizer"),
        lacks_kernels=_lacks_kernels(timeline, steps),
    )
    kind, warmup, one_off = np.zeros(len(steps), np.int64), np.zeros(len(steps), bool), np.zeros(len(steps), bool)
    columns = ["family", "lane", "stage", "since", "until", "follows", "trains", "updates", "lacks_kernels"]
    columns += ["own_launches", "loop_launches", "time_ns", "period_ns", "work_ns"]
    for own in steps.select(columns).with_row_index().partition_by("family", "lane"):
        rows = ints(own, "index")
        if own["stage"][0] is None:
            kind[rows] = _kinds(own, order)
            warmup[rows], one_off[rows] = _warmup_and_one_offs(own, kind[rows])
        else:
            one_off[rows] = _one_off_in_serving(own)
        if not own["lacks_kernels"].all():
            one_off[rows] |= own["lacks_kernels"].to_numpy() & ~warmup[rows]
    return steps.with_columns(kind=kind, warmup=warmup, one_off=one_off)


def _has_phase(timeline: Timeline, steps: pl.DataFrame, phase: str) -> Bools:
    """It is looked for only where steps differ."""
    if steps["own_launches"].n_unique() < 2:
        return np.zeros(len(steps), np.bool_)
    at = np.sort(ints(timeline.gpu_ops, "owner_at")[is_among(timeline.phases, phase)])
    has_phase: Bools = np.searchsorted(at, ints(steps, "until")) > np.searchsorted(at, ints(steps, "since"))
    return has_phase


def _lacks_kernels(timeline: Timeline, steps: pl.DataFrame) -> Bools:
    """As when collection was switched off for a while."""
    at = timeline.links.launches_without_work
    lost = np.searchsorted(at, ints(steps, "until")) - np.searchsorted(at, ints(steps, "since"))
    lacks: Bools = lost > _MOST_LOST * (lost + ints(steps, "own_launches"))
    return lacks


def _kinds(steps: pl.DataFrame, order: LaunchOrder) -> Ints:
    def kernels_of(nth: int) -> Ints:
        return order.names(steps["since"][nth], steps["until"][nth])

    trains, updates = steps["trains"].to_numpy(), steps["updates"].to_numpy()
    return kinds.of(kinds.Steps(ints(steps, "own_launches"), ints(steps, "period_ns"), trains, updates, kernels_of))


def _warmup_and_one_offs(steps: pl.DataFrame, kind: Ints) -> tuple[Bools, Bools]:
    """Each step is held to its like: those of its kind, with an update of the optimizer or without."""
    time_ns, period_ns, launches = (ints(steps, name) for name in ("time_ns", "period_ns", "loop_launches"))
    like, follows = 2 * kind + steps["updates"].to_numpy(), steps["follows"].to_numpy()
    # A first step of its own kind set something up, such as the optimizer's state.
    of_own_kind = (np.bincount(kind)[kind] == 1) & (kind > 0)
    warmup = np.logical_and.accumulate(of_own_kind | _slower_than_like(time_ns, like))
    warmup[-1] = False
    one_off = of_own_kind & ~warmup
    for each in sorted_distinct(like):
        own = np.flatnonzero((like == each) & ~warmup)
        own = own[follows[own]] if follows[own].any() else own
        one_off[own] |= pauses.one_offs(period_ns[own], launches[own])
    later = ~warmup
    if warmup.sum() == 1 and one_off.sum() == 1 and pauses.repeats_warm_up(time_ns[0], period_ns[later]):
        return np.zeros_like(warmup), np.zeros_like(one_off)
    return warmup, one_off


def _slower_than_like(time_ns: Ints, like: Ints) -> Bools:
    slow = np.zeros(len(time_ns), np.bool_)
    for each in sorted_distinct(like):
        own = time_ns[like == each]
        slow[like == each] = own > pauses.SLOWER * pauses.usual_ns(own[len(own) // 2 :])
    return slow


def _one_off_in_serving(steps: pl.DataFrame) -> Bools:
    """A step's work follows its batch, and a long prefill is no warm-up. Only the GPU's idle time can be a pause."""
    even_ns = pauses.with_even_work(ints(steps, "period_ns"), ints(steps, "work_ns"))
    return pauses.one_offs(even_ns, ints(steps, "loop_launches")) & (even_ns > 2 * pauses.usual_ns(even_ns))
