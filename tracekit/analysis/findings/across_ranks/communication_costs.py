"""What communication costs a step: transfers that nothing hides, links that are slow, and a pipeline's bubbles."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec import Struct

from tracekit.analysis.collectives.slow_links import SlowLink
from tracekit.analysis.findings.proposal import AcrossRanks, Proposal, weighted
from tracekit.analysis.frames import ints
from tracekit.analysis.intervals import Intervals
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.replay.changes.loader_workers import Workers
from tracekit.analysis.replay.collective_edges import IS_PIPELINE
from tracekit.analysis.replay.job_replay import JobReplay, RankReplay
from tracekit.analysis.replay.recorded_steps import time_in
from tracekit.analysis.replay.step_graph import Reals, StepGraph

EXPOSED, BUBBLE = "exposed_communication", "pipeline_bubble"
_LEAST_SHARE = 0.02  # Of the step.
_MOST = 0.5
_UNPAIRED_SEND = pl.col("is_send") & pl.col("instance").is_null()


class Collectives(NamedTuple):
    """Those of one kind and group in a step."""

    collective: str
    calls: float
    bytes: float | None  # Of each, on average.
    sizes_vary: bool
    exposed_ns: float


class Exposed(Struct, frozen=True):
    exposed_ns: float  # In a step.
    each: list[Collectives]  # The most exposed first.
    recorded_ns: int  # On that rank, in all its recording: communication with no compute beside it.
    in_line: bool  # They are on the stream that computes.
    host_paused: bool  # Most of it rests on the host's having waited in a call that was not recorded.
    may_be_waiting: bool  # For ranks that were not recorded, or could not be paired.


class SlowTransfers(Struct, frozen=True):
    link: SlowLink
    others: int  # Further groups or sizes that are slow.


class Bubble(Struct, frozen=True):
    waiting_ns: float  # In a step, on the busiest stage.
    step_ns: float
    stages: int | None  # None where the sends could not be paired.


def find(job: JobReplay, opened: Mapping[int | None, RecordingAnalysis], slow: list[SlowLink]) -> Iterator[Proposal]:
    if any(len(rank.calls) for rank in job.ranks):
        yield from _exposed(job, opened)
        yield from _slow_link(job, slow)
        yield from _bubble(job)


def _transfer_ns(rank: RankReplay) -> Reals:
    """Of each node. A send that could not be paired is taken to need what the quickest of its size did."""
    transfer_ns, nodes = np.zeros(len(rank.replay.graph)), rank.nodes()
    transfer_ns[nodes] = (rank.replay.graph.gpu_ns - rank.kept_waiting_ns)[nodes]
    sends = rank.calls.filter(_UNPAIRED_SEND)
    nodes = ints(sends, "node")
    transfer_ns[nodes] = np.minimum(transfer_ns[nodes], ints(sends, pl.min("time_ns").over("bytes")))
    return transfer_ns


def _less(rank: RankReplay, saved_ns: Reals) -> StepGraph:
    return rank.replay.graph.with_gpu_ns(slice(None), rank.replay.graph.gpu_ns - saved_ns)


def _exposed(job: JobReplay, opened: Mapping[int | None, RecordingAnalysis]) -> Iterator[Proposal]:
    """Overlap hides a transfer behind compute, and so cannot make a step shorter than its transfers."""
    transfers = {rank: _transfer_ns(rank) for rank in job.ranks}
    pauses = {rank: _paused_for_ns(rank, transfers[rank]) for rank in job.ranks}

    def hidden(rank: RankReplay) -> StepGraph:
        return _less(rank, transfers[rank]).with_host_ns(slice(None), rank.replay.graph.host_ns - pauses[rank])

    exposed_ns = job.step_ns - job.step_ns_after(hidden)
    busiest_ns = max(_busiest_stream_ns(rank.replay.graph, own) for rank, own in transfers.items())
    saving_ns = min(exposed_ns, job.step_ns - busiest_ns)
    if saving_ns < _LEAST_SHARE * job.step_ns:
        return
    rank = next(rank for rank in job.slowest_first if opened[rank.rank].has_selection)
    weights_ns = np.where(rank.replay.selected, transfers[rank], 0)
    if rank is job.slowest:
        on_path_ns = np.minimum(job.critical_path.gpu_ns * rank.replay.graph.steps, weights_ns)
        weights_ns = on_path_ns if on_path_ns.any() else weights_ns
    evidence = _evidence(rank, opened[rank.rank], weights_ns, exposed_ns, pauses[rank])
    yield Proposal(
        EXPOSED, evidence, AcrossRanks(rank.replay, weighted(rank.replay, weights_ns), saving_ns), at_most=True
    )


def _evidence(
    rank: RankReplay, analysed: RecordingAnalysis, weights_ns: Reals, exposed_ns: float, paused_ns: Reals
) -> Exposed:
    """`weights_ns` share the exposed time out among the nodes."""
    graph, shares = rank.replay.graph, weights_ns / max(weights_ns.sum(), 1)
    calls = rank.calls.with_columns(share=shares[rank.nodes()]).filter(pl.col("share") > 0)
    channels = calls.group_by("channel").agg(
        pl.first("collective"),
        calls=pl.len() / graph.steps,
        bytes=pl.mean("bytes"),
        sizes_vary=pl.col("bytes").n_unique() > 1,
        exposed_ns=pl.sum("share") * exposed_ns,
    )
    compute_stream = np.bincount(graph.stream + 1, graph.gpu_ns - _transfer_ns(rank)).argmax() - 1
    unhidden_ns = pl.sum("communication_ns") - pl.sum("hidden_communication_ns")
    return Exposed(
        exposed_ns=exposed_ns,
        each=[
            Collectives(**row)
            for row in channels.sort(-pl.col("exposed_ns"), "channel").drop("channel").rows(named=True)
        ],
        recorded_ns=analysed.device_times.select(unhidden_ns).item(),
        in_line=bool(shares[graph.stream == compute_stream].sum() > _MOST),
        host_paused=bool(paused_ns.sum() / graph.steps > _MOST * exposed_ns),
        may_be_waiting=float(calls.filter("all_members")["share"].sum()) < _MOST,
    )


def _paused_for_ns(rank: RankReplay, transfer_ns: Reals) -> Reals:
    """Of each node's host work, what may be a wait for a transfer: a pause of no known cause while only that ran.

    A host can wait where no profiler sees it, as it does under TORCH_NCCL_BLOCKING_WAIT or for a thread of NCCL's.
    """
    nodes, host = rank.replay.nodes, rank.replay.recorded.host
    host_time = rank.replay.step.host
    unexplained_ns = np.where(rank.replay.change(Workers.name).targets, 0, host_time.pause_ns - host_time.loading_ns)
    if not unexplained_ns.any():
        return unexplained_ns
    starts_ns, ends_ns = ints(nodes.frame, "start_ns"), ints(nodes.frame, "end_ns")
    sends, works = transfer_ns > 0, nodes.is_kernel & (transfer_ns == 0)
    starts_ns = np.where(sends, ends_ns - transfer_ns.astype(np.int64), starts_ns)
    busy_ns, computing_ns = (time_in(host, Intervals(starts_ns[own], ends_ns[own])) for own in (sends | works, works))
    paused_ns: Reals = np.minimum(unexplained_ns, busy_ns - computing_ns)
    return paused_ns


def _busiest_stream_ns(graph: StepGraph, times_ns: Reals) -> float:
    return float(np.bincount(graph.stream + 1, times_ns).max()) / graph.steps


def _slow_link(job: JobReplay, slow: list[SlowLink]) -> Iterator[Proposal]:
    lost = {rank: np.zeros(len(rank.replay.graph)) for rank in job.ranks}
    replayed = {key for rank in job.ranks for key in rank.calls.select("channel", "bytes").unique().rows()}
    links = [link for link in slow if (link.channel, link.bytes) in replayed]
    if not links:
        return
    for rank, lost_ns in lost.items():
        transfer_ns = _transfer_ns(rank)
        for link in links:
            nodes = rank.nodes((pl.col("channel") == link.channel) & (pl.col("bytes") == link.bytes))
            lost_ns[nodes] = np.maximum(transfer_ns[nodes] - link.expected_ns, 0)
    saving_ns = job.step_ns - job.step_ns_after(lambda rank: _less(rank, lost[rank]))
    rank = next(rank for rank in job.ranks if rank.rank in links[0].ranks)
    evidence = SlowTransfers(links[0], len(slow) - 1)
    yield Proposal(
        "slow_link", evidence, AcrossRanks(rank.replay, weighted(rank.replay, lost[rank]), saving_ns), at_most=True
    )


def _bubble(job: JobReplay) -> Iterator[Proposal]:
    """With endless micro-batches no stage would wait for another, and the busiest would set the pace."""
    sends = {rank: rank.nodes(_UNPAIRED_SEND | (IS_PIPELINE & pl.col("instance").is_not_null())) for rank in job.ranks}
    if not any(len(nodes) for nodes in sends.values()):
        return

    def recorded_waits_ns(rank: RankReplay) -> Reals:
        waits_ns = np.zeros(len(rank.replay.graph))
        waits_ns[sends[rank]] = (rank.replay.graph.gpu_ns - _transfer_ns(rank))[sends[rank]]
        return waits_ns

    unbound = JobReplay(job.ranks, pipelines=False)
    saving_ns = job.step_ns - unbound.step_ns_after(lambda rank: _less(rank, recorded_waits_ns(rank)))
    if saving_ns < _LEAST_SHARE * job.step_ns:
        return
    rank = job.slowest if len(sends[job.slowest]) else next(rank for rank in job.ranks if len(sends[rank]))
    weights_ns = np.zeros(len(rank.replay.graph))
    weights_ns[sends[rank]] = ints(rank.calls.filter(pl.col("node").is_in(sends[rank])), "time_ns")
    stages = len({each.stage for each in job.ranks}) if len(rank.nodes(IS_PIPELINE & pl.col("all_members"))) else None
    evidence = Bubble(saving_ns, job.step_ns, stages)
    events = weighted(rank.replay, np.where(rank.replay.selected, weights_ns, 0))
    yield Proposal(BUBBLE, evidence, AcrossRanks(rank.replay, events, saving_ns), at_most=True)
