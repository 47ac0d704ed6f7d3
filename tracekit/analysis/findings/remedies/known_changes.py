"""The changes of `replay/changes/`, each where it shortens a step."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from msgspec.structs import replace

from tracekit.analysis.findings.context import Context
from tracekit.analysis.findings.proposal import NewGraph, Proposal, WholeChange
from tracekit.analysis.intervals import Bools
from tracekit.analysis.replay import Replay
from tracekit.analysis.replay.changes import CHANGES
from tracekit.analysis.replay.changes.cuda_graph import Graph, ManyLaunches
from tracekit.analysis.replay.changes.loader_workers import Workers
from tracekit.analysis.replay.changes.no_sync import NoSync, SeveralStalls, Stalls

_KNOWN_TO_CAPTURES = ("compile", "graph")  # They have exact bytes, and the host's time with no profiler.
_MOST_OF_ALL = 0.7  # Stalls that win this share one by one, of what they win together, are findings of their own.
_MOST_PLACES = 12


def find(context: Context) -> Iterator[Proposal]:
    for replay in context.replays:
        for name in CHANGES:
            # A benchmark chooses its dtypes.
            is_parameter = name in ("bf16", "fp16", "fp8") and context.is_unrelated(replay)
            if is_parameter or (context.runs and name in _KNOWN_TO_CAPTURES):
                continue
            if name == Workers.name or not replay.offers(name):  # A slow loader is a cause.
                continue
            if name == NoSync.name:
                yield from _stalls(replay)
            elif name == Graph.name:
                if replay.needed_for(name, []) is not None:
                    yield whole(replay, name)
            elif not replay.obstacle([name]) and not replay.may_lose(name):
                yield whole(replay, name)


def advised(context: Context) -> pl.DataFrame:
    """The kernels that some change worth making would replace, by `name`, so that no other advice is given for them."""
    names = [context.timeline.gpu_ops.clear()["name"]]
    for replay, job in context.jobs.items():
        for name, change in CHANGES.items():
            is_priced = change.retimes_kernels and replay.acts(name) and not replay.obstacle([name])
            if is_priced and job.saving_ns(name) >= change.least_share * replay.step_ns:
                names.append(replay.nodes.frame["name"].filter(replay.change(name).targets))
    return pl.concat(names).to_frame().unique()


def whole(replay: Replay, name: str, after: tuple[str, ...] = ()) -> Proposal:
    change = replay.change(name)
    evidence = change.evidence()
    if isinstance(evidence, ManyLaunches):
        evidence = replace(evidence, needs=replay.needed_for(name, list(after)) or ())
    events = change.events(change.targets & replay.selected)
    return Proposal(change.kind, evidence, WholeChange(replay, events, after), name)


def _stalls(replay: Replay) -> Iterator[Proposal]:
    """One proposal for each place that stalls, or one for all where each hides the cost of the others."""
    change = NoSync(replay.step)
    places = [(stalls, own & replay.selected) for stalls, own in change.by_cause() if (own & replay.selected).any()]
    places.sort(key=lambda place: -np.count_nonzero(place[1]))

    def saving_ns(nodes: Bools) -> float:
        return replay.step_ns - replay.step_ns_of(change.without(replay.graph, nodes))

    def proposal(evidence: Stalls | SeveralStalls, nodes: Bools, subject: str) -> Proposal:
        effect = NewGraph(replay, change.events(nodes), change.without(replay.graph, nodes))
        return Proposal(change.kind, evidence, effect, change.name, subject, out_of_reach=evidence.out_of_reach)

    all_ns, tried = saving_ns(change.targets), places[:_MOST_PLACES]
    if all_ns < change.least_share * replay.step_ns:
        return
    if sum(saving_ns(nodes) for _, nodes in tried) < _MOST_OF_ALL * all_ns:
        yield proposal(SeveralStalls([stalls for stalls, _ in places]), change.targets & replay.selected, "")
        return
    for stalls, nodes in tried:
        yield proposal(stalls, nodes, f"{stalls.cause} {stalls.source} {stalls.line} {stalls.library_source}")
