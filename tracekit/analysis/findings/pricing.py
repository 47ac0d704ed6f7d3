"""Prices, places and ranks proposals. A saving is what comes off the step of all linked ranks together."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from tracekit.analysis.findings import ranking
from tracekit.analysis.findings.context import Context
from tracekit.analysis.findings.finding import Finding, Place, Saving
from tracekit.analysis.findings.proposal import (
    AcrossRanks,
    KnownSaving,
    NewGraph,
    OnStep,
    Proposal,
    ShorterOps,
    WholeChange,
    weighted,
)
from tracekit.analysis.frames import DURATION, ints
from tracekit.analysis.intervals import Bools
from tracekit.analysis.replay import Replay
from tracekit.analysis.replay.changes import CHANGES
from tracekit.analysis.replay.job_replay import JobReplay
from tracekit.analysis.replay.step_graph import Reals

# A smaller saving is no finding: of its step, of the main step if its own is a rare one, and at all.
_LEAST_SHARE, _LEAST_OF_MAIN, _LEAST_NS = 0.01, 0.005, 2_000
_LEAST_OF_A_CAUSE = 0.03  # Less is not worth calling a mistake.
_EXPLAINED = 0.5  # Of a proposal's nodes.
_EVENTS = 10_000
_ONCE_A_STEP = ("fusion", "launch_bound", "layout")  # Any other kind occurs once for each of its events.
_SAME_OP = ["gpu", "stream", "start_ns", "name"]


class _OnStep(NamedTuple):
    """A proposal with an effect on a step, and the rank that made it."""

    context: Context
    proposal: Proposal
    effect: OnStep


def price(proposals: Mapping[Context, list[Proposal]]) -> list[Finding]:
    """The findings of ranks that wait for one another, or of one alone. What saves too little is none."""
    found: dict[Context, list[Finding]] = {context: [] for context in proposals}
    on_steps: list[_OnStep] = []
    for context, own in proposals.items():
        for proposal in own:
            match effect := proposal.effect:
                case OnStep():
                    on_steps.append(_OnStep(context, proposal, effect))
                case ShorterOps(ops) if context.replays:
                    on_steps += [_OnStep(context, proposal, each) for each in _shortened(context, ops)]
                case ShorterOps(ops):
                    total_ns = round(ops["saved_ns"].sum())
                    if total_ns >= max(_LEAST_NS, _LEAST_OF_MAIN * context.kernel_ns):
                        found[context].append(_of_ops(context, proposal, KnownSaving(ops, Saving(total_ns))))
                case KnownSaving():
                    found[context].append(_of_ops(context, proposal, effect))
    for job, alike in _alike_across_ranks(_unexplained(on_steps)):
        if finding := _of_step(alike[0], _saving_ns(job, alike)):
            found[alike[0].context].append(finding)
    return [finding for own in found.values() for finding in ranking.of_one_rank(own)]


def _shortened(context: Context, ops: pl.DataFrame) -> Iterator[NewGraph]:
    """Each series of steps in which those ops matter, with them shorter."""
    savings = ops.select(*_SAME_OP, "saved_ns").unique(_SAME_OP)
    for replay in context.replays:
        graph = replay.graph
        own = replay.recorded.nodes.select(_SAME_OP).join(savings, _SAME_OP, "left", maintain_order="left")
        saved_ns = np.minimum(own["saved_ns"].fill_null(0).to_numpy(), graph.gpu_ns)
        saved_ns[replay.fixed_ops] = 0
        if saved_ns.sum() >= _LEAST_SHARE * replay.step_ns * graph.steps:
            yield NewGraph(replay, weighted(replay, saved_ns), graph.with_gpu_ns(slice(None), graph.gpu_ns - saved_ns))


def _unexplained(on_steps: list[_OnStep]) -> Iterator[_OnStep]:
    """Without those that would change little but what an earlier cause does."""
    explained: dict[Replay, Bools] = {}
    for each in on_steps:
        if isinstance(effect := each.effect, NewGraph):
            known = explained.setdefault(effect.replay, np.zeros_like(effect.touched))
            if effect.touched.any() and known[effect.touched].mean() >= _EXPLAINED:
                continue
            if each.proposal.cause:
                known |= effect.touched
        yield each


def _alike_across_ranks(on_steps: Iterable[_OnStep]) -> Iterator[tuple[JobReplay, list[_OnStep]]]:
    """One fault is fixed on all the ranks that have it. The slowest of them is first, and the finding is its."""
    groups: dict[tuple[JobReplay, object], dict[Replay, _OnStep]] = defaultdict(dict)
    seen = Counter[object]()  # A rank may have one fault twice, as in two kernels of one short name.
    for each in on_steps:
        replay = each.effect.replay
        fault = (each.proposal.kind, each.proposal.cause, each.proposal.change, each.proposal.subject)
        seen[replay, fault] += 1
        groups[each.context.jobs[replay], (fault, seen[replay, fault])][replay] = each
    for (job, _), having in groups.items():
        yield job, [having[rank.replay] for rank in job.slowest_first if rank.replay in having]


def _saving_ns(job: JobReplay, alike: list[_OnStep]) -> float:
    _, proposal, effect = alike[0]
    if isinstance(effect, AcrossRanks):
        return effect.saving_ns
    if graphs := {each.effect.replay: each.effect.after for each in alike if isinstance(each.effect, NewGraph)}:
        return job.step_ns - job.step_ns_after(lambda rank: graphs.get(rank.replay, rank.replay.graph))
    assert proposal.change and isinstance(effect, WholeChange)
    return job.saving_ns(proposal.change, effect.after)


def _of_step(on_step: _OnStep, saving_ns: float) -> Finding | None:
    context, proposal, effect = on_step
    replay, events, series = effect.replay, effect.events, effect.replay.series
    if events.is_empty() or saving_ns < _least_ns(proposal, replay):
        return None
    if not (saving := _over_the_trace(context, replay, saving_ns)):
        return None
    if context.is_unrelated(replay):
        proposal = replace(proposal, family=proposal.family or series.family)
    in_a_step = 1 if proposal.kind in _ONCE_A_STEP else len(events) / replay.graph.steps
    place = context.places.of(events, _weights(events))
    finding = _finding(context, proposal, events, place, saving, round(series.all_steps * in_a_step), replay.gpu)
    return replace(finding, replayed_steps=replay.graph.steps)


def _least_ns(proposal: Proposal, replay: Replay) -> float:
    if proposal.after_changes:  # The plan has found it worth making.
        return 0
    if proposal.change in CHANGES:
        share = CHANGES[proposal.change].least_share
    else:
        share = _LEAST_OF_A_CAUSE if proposal.cause else _LEAST_SHARE
    return max(_LEAST_NS, share * replay.step_ns)


def _over_the_trace(context: Context, replay: Replay, saving_ns: float) -> Saving | None:
    """What a rare kind of step saves is spread over the main steps, and may then be too little."""
    series, main = replay.series, context.replays[0]
    total_ns = round(saving_ns * series.all_steps)
    if context.is_unrelated(replay):
        return Saving(total_ns, round(saving_ns), "call")
    if series.process != main.series.process or replay is main:
        return Saving(total_ns, round(saving_ns), None if series.runs_once else "step")
    spread_ns = total_ns / main.series.all_steps
    if spread_ns < _LEAST_OF_MAIN * main.step_ns:
        return None
    per = "step of another kind" if series.family == main.series.family else f"{series.family} step"
    return Saving(total_ns, round(min(spread_ns, main.step_ns)), per, round(saving_ns))


def _of_ops(context: Context, proposal: Proposal, known: KnownSaving) -> Finding:
    events = known.ops.hstack(context.timeline.describe(known.ops)).with_columns(weight=DURATION)
    place = known.place or context.places.of(events, _weights(events))
    gpu = int(ints(events, "gpu")[_weights(events).argmax()]) if len(events) else min(context.devices)
    return _finding(context, proposal, events, place, known.saving, known.calls or len(events), gpu)


def _weights(events: pl.DataFrame) -> Reals:
    return events["weight"].cast(pl.Float64).to_numpy()


def _finding(
    context: Context, proposal: Proposal, events: pl.DataFrame, place: Place, saving: Saving, calls: int, gpu: int
) -> Finding:
    heaviest = np.sort(np.argsort(-_weights(events), kind="stable")[:_EVENTS])
    return Finding(
        kind=proposal.kind,
        evidence=proposal.evidence,
        gpu=gpu,
        place=replace(place, source=place.source or proposal.source),
        saving=saving,
        calls=calls,
        at_most=proposal.at_most,
        out_of_reach=proposal.out_of_reach,
        subject=proposal.subject,
        change=proposal.change,
        cause=proposal.cause,
        after_changes=proposal.after_changes,
        family=proposal.family,
        platform=context.timeline.platform,
        rank=context.rank,
        events=tuple(events["start_ns", "end_ns"][heaviest].rows()),
    )
