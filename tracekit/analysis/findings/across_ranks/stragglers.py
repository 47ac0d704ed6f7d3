"""Ranks that keep the others waiting: one that is slower than its peers, a pipeline's longest stage, or any in turn."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec import Struct

from tracekit.analysis.collectives.linked_replays import Together
from tracekit.analysis.collectives.replayed_ranks import LinkedRanks
from tracekit.analysis.collectives.slow_ranks import LateRanks
from tracekit.analysis.findings.proposal import AcrossRanks, Proposal, weighted
from tracekit.analysis.replay import simulation
from tracekit.analysis.replay.changes.loader_workers import Workers
from tracekit.analysis.replay.changes.no_sync import NoSync
from tracekit.analysis.replay.collective_edges import IS_PIPELINE
from tracekit.analysis.replay.job_replay import JobReplay, RankReplay
from tracekit.analysis.replay.step_graph import Reals, StepGraph

_LEAST_SHARE = 0.03  # Of the step.
_LEAST_IN_ONE_STEP = 0.1  # Where nothing shows that it recurs.
_MOST = 0.5  # A cause that explains this much of a rank's lateness is its cause.
_EVENLY = 0.25  # Kernels are slower all alike if their slowdowns differ by less than this share of it.


class Compared(NamedTuple):
    """In a step, on the late rank and on a typical one."""

    own: float
    typical: float

    @property
    def excess(self) -> float:
        return self.own - self.typical


class SlowKernels(Struct, frozen=True):
    time_ns: Compared
    count: Compared
    kernel: str | None  # The one that accounts for most of it.
    evenly: bool


class SlowCopies(Struct, frozen=True):
    time_ns: Compared


class SlowLoading(Struct, frozen=True):
    time_ns: Compared


class MoreStalls(Struct, frozen=True):
    count: Compared


class SlowHost(Struct, frozen=True):
    time_ns: Compared


Cause = SlowKernels | SlowCopies | SlowLoading | MoreStalls | SlowHost


class Straggler(Struct, frozen=True):
    late: LateRanks
    step_ns: Compared  # With nobody to wait for.
    cause: Cause


class LongStage(Struct, frozen=True):
    compute_ns: Compared  # The typical one is the stages' mean.


class TakingTurns(Struct, frozen=True):
    step_ns: Compared  # Of all together, and the mean of each with nobody to wait for.


def find(job: JobReplay, together: Together) -> Iterator[Proposal]:
    linked, opened = together.linked, together.opened
    if not all(rank.replay.selected[rank.nodes()].all() and opened[rank.rank].has_selection for rank in job.ranks):
        return  # It is about whole steps, and only a part of them was asked for.
    steps = job.slowest.replay.series.steps * linked.repeats
    least_ns = (_LEAST_SHARE if steps > 1 else _LEAST_IN_ONE_STEP) * job.step_ns
    found = list(_straggler(job, linked, linked.late, least_ns)) if linked.late else []
    yield from found or [*_long_stage(job, least_ns), *_taking_turns(job, least_ns)]


def _straggler(job: JobReplay, linked: LinkedRanks, late: LateRanks, least_ns: float) -> Iterator[Proposal]:
    """It costs what the others would gain if they did not wait for it."""
    by_rank = {rank.rank: rank for rank in job.ranks}
    if late.ranks[0] not in by_rank or late.typical not in by_rank:
        return
    latest, typical = by_rank[late.ranks[0]], by_rank[late.typical]
    # Another stage whose sends were not paired would go on waiting as it was recorded to.
    unpaired = pl.col("collective").is_in(["send", "recv", "send_recv"]) & pl.col("instance").is_null()
    ranks = [rank for rank in job.ranks if rank.stage == latest.stage or not len(rank.nodes(unpaired))]
    on_time = JobReplay([rank for rank in ranks if rank.rank not in late.ranks])
    before_ns = job.step_ns if ranks == job.ranks else JobReplay(ranks).step_ns
    saving_ns = before_ns - on_time.step_ns
    own, usual = _Work(latest), _Work(typical)
    step_ns = Compared(own.step_ns, usual.step_ns)
    if saving_ns >= least_ns and step_ns.excess > 0:
        cause, events = _cause(own, usual, step_ns.excess)
        unseen = len(linked.recordings) > len(by_rank) or not latest.calls.drop_nulls("instance")["all_members"].all()
        yield Proposal(
            "straggler", Straggler(late, step_ns, cause), AcrossRanks(latest.replay, events, saving_ns), at_most=unseen
        )


class _Work:
    """What one rank does in a step, apart from communicating."""

    def __init__(self, rank: RankReplay) -> None:
        self.rank, self.nodes, self.host = rank, rank.replay.nodes, rank.replay.step.host
        self.graph = rank.replay.graph.with_gpu_ns(slice(None), rank.replay.graph.gpu_ns - rank.kept_waiting_ns)
        self.computes = self.nodes.where(pl.col("kind").is_in(["kernel", "graph"]))
        self.computes = self.computes & ~np.isin(np.arange(len(self.graph)), rank.nodes())
        self.kernel_ns = np.where(self.computes, self.graph.gpu_ns, 0)
        self.copy_ns = np.where(self.nodes.where(kind="copy"), self.graph.gpu_ns, 0)

    @cached_property
    def step_ns(self) -> float:
        return simulation.step_ns(self.graph)

    @cached_property
    def loading_ns(self) -> Reals:
        return np.where(self.rank.replay.change(Workers.name).targets, self.host.pause_ns, self.host.loader_ns)

    def per_step(self, values: np.ndarray) -> float:
        return float(values.sum()) / self.graph.steps

    def gain_ns(self, changed: StepGraph) -> float:
        return self.step_ns - simulation.step_ns(changed)

    def stall_cost_ns(self) -> float:
        return self.gain_ns(self.graph.without_waits(self.nodes.is_stall))

    def on_host(self, host_ns: Reals) -> pl.DataFrame:
        return self.host.midway(host_ns > 0).with_columns(weight=host_ns[host_ns > 0])


def _cause(own: _Work, usual: _Work, late_ns: float) -> tuple[Cause, pl.DataFrame]:
    """The first that explains most of it, with the events that place it."""

    def compared(quantity: str) -> Compared:
        return Compared(own.per_step(getattr(own, quantity)), usual.per_step(getattr(usual, quantity)))

    kernel_ns, copy_ns, loading_ns = compared("kernel_ns"), compared("copy_ns"), compared("loading_ns")
    stalls = Compared(own.per_step(own.nodes.is_stall), usual.per_step(usual.nodes.is_stall))
    host_ns = Compared(own.per_step(own.graph.host_ns), usual.per_step(usual.graph.host_ns))
    enough_ns = _MOST * late_ns
    if loading_ns.excess >= enough_ns and loading_ns.excess >= kernel_ns.excess:
        return SlowLoading(loading_ns), own.on_host(own.loading_ns)
    if kernel_ns.excess >= min(enough_ns, max(host_ns.excess, copy_ns.excess, enough_ns / 2)):
        return _slow_kernels(own, usual, kernel_ns, compared("computes"))
    if copy_ns.excess >= enough_ns:
        return SlowCopies(copy_ns), weighted(own.rank.replay, own.copy_ns)
    if stalls.excess > 0 and own.stall_cost_ns() - usual.stall_cost_ns() >= enough_ns:
        return MoreStalls(stalls), NoSync(own.rank.replay.step).events(own.nodes.is_stall)
    return SlowHost(host_ns), own.on_host(own.host.pause_ns if own.host.pause_ns.any() else own.graph.host_ns)


def _slow_kernels(own: _Work, usual: _Work, time_ns: Compared, count: Compared) -> tuple[SlowKernels, pl.DataFrame]:
    def by_name(work: _Work) -> pl.DataFrame:
        kernels = work.nodes.frame.select(pl.col("name").cast(pl.String), ns=work.kernel_ns / work.graph.steps)
        return kernels.filter(work.computes).group_by("name").sum()

    both = by_name(own).join(by_name(usual), on="name", how="left", suffix="_usual").fill_null(0)
    both = both.with_columns(excess=pl.col("ns") - pl.col("ns_usual")).sort("excess", "name", descending=True)
    if_even_ns = pl.col("ns_usual") * time_ns.excess / max(time_ns.typical, 1)
    evenly = both.select((pl.col("excess") - if_even_ns).abs().sum()).item() < _EVENLY * time_ns.excess
    most = both.row(0, named=True)
    kernel = own.nodes.timeline.short_names[most["name"]] if most["excess"] >= _MOST * time_ns.excess else None
    share = pl.col("name").cast(pl.String).replace_strict(both["name"], both["excess"] / both["ns"], default=0)
    weights_ns = np.nan_to_num(own.nodes.numbers(share)) * own.kernel_ns
    return SlowKernels(time_ns, count, kernel, evenly and len(both) > 1), weighted(own.rank.replay, weights_ns)


def _long_stage(job: JobReplay, least_ns: float) -> Iterator[Proposal]:
    """Stages do different work, which could be shared out evenly."""
    works = {rank: _Work(rank) for rank in job.ranks if len(rank.nodes(IS_PIPELINE & pl.col("all_members")))}
    totals_ns = {rank: work.per_step(work.kernel_ns) for rank, work in works.items() if work.kernel_ns.any()}
    if len({rank.stage for rank in totals_ns}) < 2:
        return
    mean_ns, longest = sum(totals_ns.values()) / len(totals_ns), max(totals_ns, key=totals_ns.__getitem__)

    def evened(rank: RankReplay) -> StepGraph:
        graph = rank.replay.graph
        if rank not in totals_ns:
            return graph
        return graph.with_gpu_ns(slice(None), graph.gpu_ns + works[rank].kernel_ns * (mean_ns / totals_ns[rank] - 1))

    if (saving_ns := job.step_ns - job.step_ns_after(evened)) >= least_ns:
        evidence = LongStage(Compared(totals_ns[longest], mean_ns))
        events = weighted(longest.replay, works[longest].kernel_ns)
        yield Proposal("straggler", evidence, AcrossRanks(longest.replay, events, saving_ns), at_most=True)


def _taking_turns(job: JobReplay, least_ns: float) -> Iterator[Proposal]:
    """Every collective waits for whichever rank is last, so all together are slower than any alone."""
    if any(len(rank.nodes(IS_PIPELINE)) for rank in job.ranks):
        return
    alone_ns = [_Work(rank).step_ns for rank in job.ranks]
    if job.step_ns - max(alone_ns) >= least_ns:
        rank, step_ns = job.slowest, Compared(job.step_ns, sum(alone_ns) / len(alone_ns))
        events = weighted(rank.replay, job.waiting_ns[rank] + rank.kept_waiting_ns)
        yield Proposal(
            "imbalance", TakingTurns(step_ns), AcrossRanks(rank.replay, events, step_ns.excess), at_most=True
        )
