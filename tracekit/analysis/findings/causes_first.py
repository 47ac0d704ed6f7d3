"""Takes the mistakes out of a step one by one, as an expert would, before any remedy is priced on it."""

from collections.abc import Collection
from functools import cached_property

from msgspec import Struct

from tracekit.analysis.findings import causes
from tracekit.analysis.findings.proposal import NewGraph, Proposal
from tracekit.analysis.replay import Replay, fixed_step
from tracekit.analysis.replay.job_replay import JobReplay

_FIRST_SHARE = 0.1  # Of the step as it then is. A cause that wins less is ranked among the remedies.


class Fix(Struct, frozen=True, dict=True):
    """One cause, fixed on every rank that has it."""

    before: JobReplay
    proposals: dict[Replay, Proposal]

    @property
    def proposal(self) -> Proposal:
        return next(iter(self.proposals.values()))

    @property
    def change(self) -> str:
        return self.proposal.change or ""

    @cached_property
    def effects(self) -> dict[Replay, NewGraph]:
        return {replay: own.effect for replay, own in self.proposals.items() if isinstance(own.effect, NewGraph)}

    @cached_property
    def saving_ns(self) -> float:
        graphs = {replay: effect.after for replay, effect in self.effects.items()}
        return self.before.step_ns - self.before.step_ns_after(lambda rank: graphs.get(rank.replay, rank.replay.graph))

    @cached_property
    def after(self) -> JobReplay:
        def fixed(replay: Replay) -> Replay:
            if effect := self.effects.get(replay):
                return fixed_step.of(replay, effect.after, effect.becomes, effect.rules_out)
            return replay

        return self.before.with_replays(fixed)

    def overlaps(self, other: "Fix") -> bool:
        shared = self.effects.keys() & other.effects.keys()
        return any((self.effects[replay].touched & other.effects[replay].touched).any() for replay in shared)


class Fixed(Struct, frozen=True):
    first: list[Fix]  # In the order in which they are made.
    job: JobReplay  # After those.
    lesser: list[Fix]  # Of what is left.


def fixed(job: JobReplay) -> Fixed:
    first: list[Fix] = []
    while True:
        found = _fixes(job, first)
        large = [fix for fix in found if fix.saving_ns >= _FIRST_SHARE * job.step_ns]
        if not large:
            return Fixed(first, job, found)
        # Of two that explain the same time, the one that is listed earlier says more.
        distinct = [fix for nth, fix in enumerate(large) if not any(map(fix.overlaps, large[:nth]))]
        first.append(max(distinct, key=lambda fix: fix.saving_ns))
        job = first[-1].after


def with_changes(job: JobReplay, changes: Collection[str]) -> list[Fix]:
    """The fixes that have those names, however little they win."""
    made: list[Fix] = []
    while changes and (fix := next((own for own in _fixes(job, made) if own.change in changes), None)):
        made.append(fix)
        job = fix.after
    return made


def _fixes(job: JobReplay, made: list[Fix]) -> list[Fix]:
    done = {(fix.proposal.cause, fix.proposal.subject) for fix in made}
    found: dict[object, dict[Replay, Proposal]] = {}
    for rank in job.slowest_first:
        for proposal in causes.find(rank.replay):
            if (cause := (proposal.cause, proposal.subject)) not in done:
                found.setdefault(cause, {})[rank.replay] = proposal
    return [Fix(job, proposals) for proposals in found.values()]
