"""The steady steps of each kind, and the few of them that stand for all in a replay."""

import numpy as np
import polars as pl
from msgspec import Struct

from tracekit.analysis.frames import ints
from tracekit.analysis.intervals import Ints, running_sums
from tracekit.analysis.steps import pauses
from tracekit.analysis.steps.steady_state import SERIES
from tracekit.analysis.timeline import Timeline

_MOST_SERIES = 40
_FEWEST_STEPS, _MOST_STEPS = 3, 32  # In a sample.
_MOST_STEPS_WITH_PAUSES = 128
_ENOUGH_OPS = 6_000  # A sample with so many needs no more steps, unless they are unlike the rest.
_MOST_OPS = 40_000
_CLOSE = 0.015
_PAUSES_MATTER = 0.03  # Of the time of all steps.


class Series(Struct, frozen=True):
    """Steps of one family and kind."""

    process: int
    family: str
    kind: int
    found_by: str
    other_step: str | None
    all_steps: int  # With warm-up and one-offs, on which a change acts too.
    steps: int  # Steady ones.
    period_ns: float  # Their mean, as recorded.
    start_ns: int  # Of the first.
    sample: list[tuple[int, int]]  # When the host began and ended each of some steps in a row.
    in_a_row: list[tuple[int, int]]  # The same of more of them, whether or not the sample has them.
    threads: frozenset[int]  # Those that run the sample.
    excess_ns: list[int]  # How much longer than usual each step of the sample took for a pause that recurs; else 0.
    pause_weight: float  # What a long run pays for pauses, over what the sample does.

    @property
    def runs_once(self) -> bool:
        """Nothing repeats, so the whole trace is one step."""
        return self.found_by == "nothing"

    @property
    def total_ns(self) -> float:
        return self.steps * self.period_ns


def find_series(steps: pl.DataFrame, chosen: pl.Series | None = None, least_share: float = 0.001) -> list[Series]:
    """Those that take most time first, down to that share of it. With `chosen`, of those steps alone."""
    # A step that follows another is timed with what lies between them, so those that follow none count only alone.
    steps = steps.with_columns(began_ns=pl.when("follows").then(pl.col("end_ns").shift()).otherwise("start_ns"))
    steps = steps.filter(True if chosen is None else chosen).with_columns(all_steps=pl.len().over(SERIES))
    steady = steps.with_row_index("row").filter("steady", pl.max("own_launches").over(SERIES) > 0)
    totals = steady.group_by(SERIES).agg(pl.sum("period_ns")).sort("period_ns", *SERIES, descending=True)
    totals = totals.filter(pl.col("period_ns") >= least_share * pl.sum("period_ns"))
    parts = steady.join(totals.head(_MOST_SERIES), on=SERIES, how="semi").sort("row").partition_by(SERIES)
    return sorted(filter(None, map(_series, parts)), key=lambda series: -series.total_ns)


def steps_holding(steps: pl.DataFrame, narrowed: Timeline) -> pl.Series:
    """Whether each step has any of the launches or stalls of a narrowed timeline; failing those, its idle time."""
    at = np.sort(np.concatenate([ints(events, "owner_at") for events in (narrowed.gpu_ops, narrowed.stalls)]))
    at = at if len(at) else np.sort(ints(narrowed.idle, "owner_at"))
    return pl.Series(np.searchsorted(at, ints(steps, "until")) > np.searchsorted(at, ints(steps, "since")))


def _series(steps: pl.DataFrame) -> Series | None:
    """None where its sample would launch nothing."""
    first, own = steps.row(0, named=True), _in_a_row(steps)
    timed = own.filter("follows") if own["loop_launches"].filter(own["follows"]).sum() else own
    cycle = _cycle(ints(own, "own_launches"))
    # The mean is over whole cycles, even if the first step must then count. So it does if it has a pause that recurs.
    if cycle > len(timed) or _excess_ns(own)[0]:
        timed = own
    if cycle > 1:
        timed = timed.tail(len(timed) // cycle * cycle)
    elif not first["served"]:
        timed = timed[pauses.whole_intervals(ints(timed, "period_ns"), ints(timed, "loop_launches"))]

    excess_ns = _excess_ns(timed)
    rows = _sample(timed, cycle, excess_ns)
    if not timed[rows]["loop_launches"].sum():
        return None
    return Series(
        process=first["process"],
        family=first["family"],
        kind=first["kind"],
        found_by=first["found_by"],
        other_step=first["other_step"],
        all_steps=first["all_steps"],
        steps=len(steps),
        period_ns=float(ints(timed, "period_ns").mean()),
        start_ns=int(ints(steps, "start_ns").min()),
        sample=timed[rows]["began_ns", "end_ns"].rows(),
        in_a_row=own.head(_MOST_STEPS_WITH_PAUSES)["began_ns", "end_ns"].rows(),
        threads=frozenset(timed[rows]["thread"]),
        excess_ns=excess_ns[rows].tolist(),
        pause_weight=float(excess_ns.mean() / excess_ns[rows].mean()) if excess_ns[rows].any() else 1,
    )


def _in_a_row(steps: pl.DataFrame) -> pl.DataFrame:
    """Where several threads run steps at once, those of the thread that spends most time in them."""
    if steps["thread"].n_unique() == 1:
        return steps
    by_time = steps.sort("began_ns", "thread")
    if by_time.select((pl.col("began_ns") >= pl.col("end_ns").shift()).all()).item():
        return by_time
    busiest = steps.group_by("thread").agg(pl.sum("period_ns")).sort(-pl.col("period_ns"), "thread")["thread"][0]
    return steps.filter(pl.col("thread").eq_missing(busiest))


def _cycle(launches: Ints) -> int:
    """After how many steps their launches repeat, as when gradients are accumulated or every tenth step logs."""
    for length in range(1, min(_MOST_STEPS, len(launches) // 2) + 1):
        if np.array_equal(launches[length:], launches[:-length]):
            return length
    return 1


def _excess_ns(steps: pl.DataFrame) -> Ints:
    """Of each steady step, where pauses matter. In serving, a step that works longer has a larger batch."""
    period_ns = ints(steps, "period_ns")
    compared_ns = pauses.with_even_work(period_ns, ints(steps, "kernel_ns")) if steps["served"][0] else period_ns
    excess_ns = pauses.excess_ns(compared_ns)
    if excess_ns.sum() < _PAUSES_MATTER * period_ns.sum():
        return np.zeros_like(excess_ns)
    return excess_ns


def _sample(steps: pl.DataFrame, cycle: int, excess_ns: Ints) -> slice:
    """The fewest steps in a row whose mean time and launches are those of all.

    Pauses may have several causes, so where they recur it is as many steps as can be afforded, with some pause in them.
    """
    figures = np.column_stack([ints(steps, "period_ns"), ints(steps, "loop_launches")]).astype(np.float64)
    running, pauses_so_far = np.vstack([[0, 0], figures.cumsum(axis=0)]), running_sums(excess_ns > 0)
    ops = max(float((ints(steps, "kernels") + ints(steps, "copies") + ints(steps, "memsets")).mean()), 1)
    if excess_ns.any():
        longest = int(min(len(steps), _MOST_STEPS_WITH_PAUSES, max(_MOST_OPS // ops, _FEWEST_STEPS)))
        shortest = max(longest - cycle + 1, 1)
    else:
        longest = int(min(len(steps), _MOST_STEPS, max(_MOST_OPS // ops, 1)))
        shortest = int(min(longest, _FEWEST_STEPS, max(_ENOUGH_OPS // ops, 1)))
    lengths = [length for length in range(shortest, longest + 1) if length % cycle == 0] or [min(cycle, len(steps))]
    best_error, best = np.inf, slice(0, 1)
    for length in lengths:
        means = (running[length:] - running[:-length]) / length
        errors = (abs(means - figures.mean(axis=0)) / np.maximum(figures.mean(axis=0), 1)).max(axis=1)
        if excess_ns.any():
            errors[pauses_so_far[length:] == pauses_so_far[:-length]] = np.inf
        start = int(errors.argmin())
        if errors[start] < best_error:
            best_error, best = errors[start], slice(start, start + length)
        if best_error <= _CLOSE:
            break
    return best
