"""Kernels whose diagnosis would save time, and those of a report of counters that it leaves unexplained."""

from collections.abc import Iterator

import polars as pl
from msgspec import Struct

from tracekit.analysis.diagnosis import diagnosed
from tracekit.analysis.findings.context import Context
from tracekit.analysis.findings.finding import Saving
from tracekit.analysis.findings.proposal import KnownSaving, Proposal, ShorterOps
from tracekit.analysis.findings.remedies import known_changes
from tracekit.analysis.frames import DURATION, IS_KERNEL
from tracekit.analysis.kernels import classifier
from tracekit.analysis.timeline import chains

_MOST_KERNELS = 40
_WORTH_A_LOOK = 0.1  # Of a report's kernel time.
_SAVED = pl.col("saving_share") * pl.col("time_ns")


class Fault(Struct, frozen=True):
    kernel: str
    cause: str
    time_ns: float  # Of one launch.
    evidence: str
    fix: str
    source: str | None
    editable: bool  # The user wrote it.


class Unexplained(Struct, frozen=True):
    longest: Fault
    kernels: int
    share: float  # Of the report's kernel time.


def find(context: Context) -> Iterator[Proposal]:
    groups = sorted(faults(context).partition_by("name", "cause"), key=lambda own: -own.select(_SAVED.sum()).item())
    for own in groups[:_MOST_KERNELS]:
        fault = _fault(context, own.sort(_SAVED, descending=True))
        kind = "below_roof" if fault.cause == "below_limits" else fault.cause
        at_most = bool(own["at_most"].any())
        launches = _launches(context, own)
        yield Proposal(kind, fault, ShorterOps(launches), at_most=at_most, subject=own["name"][0], source=fault.source)
    if not context.timeline.has_clock:  # With a timeline, the replay knows what short kernels cost.
        yield from _unexplained(context)


def faults(context: Context) -> pl.DataFrame:
    """Rows of `diagnosed.launches` that are advice. A launch has one at most, as the savings of its causes overlap."""
    rows = context.analysed.once(diagnosed.launches).filter(pl.col("saving_share") > 0)
    if rows.is_empty():
        return rows
    rows = rows.filter(pl.col("rows").list.first().is_first_distinct())
    if context.timeline.has_clock:
        # From its launch alone, only a kernel's author can tell whether it had more to do in parallel.
        by_launch = pl.col("editable") & pl.col("has_scale") & (pl.col("cause") != "below_limits")
        rows = rows.filter(pl.col("measured") | by_launch)
    rows = rows.filter(~_is_vendors_and_unmeasured(rows))
    return rows.filter(~_has_better_advice(context, rows)) if len(rows) else rows


def _is_vendors_and_unmeasured(rows: pl.DataFrame) -> pl.Expr:
    """Nobody can change such a kernel, and its roofline alone does not show that another would do better."""
    of_vendor = pl.Series([classifier.classify(name).of_vendor for name in rows["name"]], dtype=pl.Boolean)
    return pl.lit(of_vendor) & ~pl.col("measured")


def _has_better_advice(context: Context, rows: pl.DataFrame) -> pl.Expr:
    """Some change replaces the kernel, or the finder of slow kernels knows more of it than its counters do."""
    replaced = pl.col("name").is_in(known_changes.advised(context)["name"].cast(pl.String).implode())
    if not context.replays:
        chained = pl.Series(chains.chained(chains.find(context.timeline)), dtype=pl.Int64)
        replaced |= pl.col("rows").list.first().is_in(chained.implode())
    allows_tf32 = (pl.col("cause") == "no_tensor_cores") & ~pl.col("editable")
    strided = pl.Series([classifier.classify(name).strided for name in rows["name"]], dtype=pl.Boolean)
    return replaced | allows_tf32 | (pl.lit(strided) & (pl.col("cause") == "below_limits"))


def _unexplained(context: Context) -> Iterator[Proposal]:
    # The basic set shows a unit at its limit, but not whether all of its work is needed.
    only_limits = not context.timeline.recording.counters["active_threads"].count()
    is_open = pl.col("saving_share").is_null() | ((pl.col("cause") == "at_limit") & only_limits)
    rows = context.analysed.once(diagnosed.launches)
    rows = rows.filter(is_open | (_is_vendors_and_unmeasured(rows) & (pl.col("cause") == "below_limits")))
    kernel_ns = context.timeline.gpu_ops.select(DURATION.filter(IS_KERNEL).sum()).item()
    is_short = pl.col("cause") == "too_short"
    for kind, own in {"too_short": rows.filter(is_short), "unmeasured": rows.filter(~is_short)}.items():
        if len(own) and (time_ns := own["time_ns"].sum()) >= _WORTH_A_LOOK * kernel_ns:
            ranked = own.sort(pl.sum("time_ns").over("name"), "name", "time_ns", descending=True)
            longest = _fault(context, ranked.filter(name=ranked["name"][0]))
            evidence = Unexplained(longest, own["name"].n_unique(), time_ns / kernel_ns)
            yield Proposal(kind, evidence, KnownSaving(_launches(context, own), Saving(0)))


def _fault(context: Context, rows: pl.DataFrame) -> Fault:
    """As the first of `rows` has it."""
    first = rows.row(0, named=True)
    return Fault(
        kernel=context.timeline.short_names[first["name"]],
        time_ns=first["time_ns"] / len(first["rows"]),
        **{column: first[column] for column in ("cause", "evidence", "fix", "source", "editable")},
    )


def _launches(context: Context, rows: pl.DataFrame) -> pl.DataFrame:
    each = rows.select("saving_share", "rows").explode("rows")
    return context.timeline.gpu_ops[each["rows"]].with_columns(saved_ns=DURATION * each["saving_share"])
