"""The findings and the plan of a job: its causes first, and then the remedies, priced on what the causes leave."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property

from msgspec.structs import replace

from tracekit.analysis.collectives.job import Job
from tracekit.analysis.collectives.linked_replays import Together
from tracekit.analysis.findings import causes, causes_first, finders, pricing, ranking
from tracekit.analysis.findings.across_ranks import communication_costs
from tracekit.analysis.findings.context import Context
from tracekit.analysis.findings.finding import Finding
from tracekit.analysis.findings.proposal import Proposal
from tracekit.analysis.findings.remedies import known_changes
from tracekit.analysis.replay import plan
from tracekit.analysis.replay.job_replay import JobReplay

_NOTICEABLE = 0.01  # Of a step.
_OF_COMMUNICATION = (communication_costs.EXPOSED, communication_costs.BUBBLE)


class JobFindings:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._fixed, self._remedies = (
            cache(causes_first.fixed),
            cache(plan.make),
        )  # The plan and the findings share them.

    @cached_property
    def plan(self) -> list[plan.Stage]:
        """A capture's variants are alternatives already, and have none."""
        if not self._job.replays or self._job.slowest[1].timeline.recording.manifest:
            return []
        fixed = self._fixed(self._job.replays[0])
        first = [plan.Stage.of(fix.change, fix.before, fix.after, fix.proposal.cause) for fix in fixed.first]
        return first + self._remedies(fixed.job)

    @cached_property
    def findings(self) -> list[Finding]:
        if not self._job.together:  # It used no GPU.
            context = Context(self._job.slowest[1], None, [])
            return pricing.price({context: finders.of_rank(context)})
        sure: list[Finding] = []
        unsure: list[list[Finding]] = []
        for together in self._job.together:
            found = [_over_all_recordings(each, together.linked.repeats) for each in self._of_linked(together)]
            if _waits_for_unknown_ranks(together):
                unsure.append(found)
            else:
                sure += found
        rest = [finding for own in (_bounded(unsure) if len(unsure) > 1 else unsure) for finding in own]
        return ranking.largest(sure + rest, lambda finding: finding.rank)

    def _of_linked(self, together: Together) -> Iterator[Finding]:
        if not together.replays:
            yield from self._remedies_of(together, [])
            return
        main, *others = together.replays
        yield from _priced(together, [main], list(finders.of_stragglers(together)))
        fixed = self._fixed(main)
        for place, fix in enumerate(fixed.first):
            found = _priced(together, [fix.before], list(fix.proposals.values()))
            yield from (replace(finding, first=place, after_causes=place > 0) for finding in found)
        lesser = [proposal for fix in fixed.lesser for proposal in fix.proposals.values()]
        lesser += [proposal for job in others for rank in job.ranks for proposal in causes.find(rank.replay)]
        found = self._remedies_of(replace(together, replays=[fixed.job, *others]), lesser)
        if self.plan:
            found += _explaining(self._remedies(fixed.job), found, together, fixed.job)
        yield from (replace(finding, after_causes=bool(fixed.first)) for finding in found)

    def _remedies_of(self, together: Together, lesser_causes: list[Proposal]) -> list[Finding]:
        of_communication = finders.of_communication(together, self._job.slow_transfers)
        proposals = _by_rank(together, together.replays, [*lesser_causes, *of_communication])
        for context, own in proposals.items():
            if context.analysed.has_selection:
                own += finders.of_rank(context)
        return pricing.price(proposals)


def _by_rank(together: Together, jobs: list[JobReplay], proposals: list[Proposal]) -> dict[Context, list[Proposal]]:
    contexts = [Context(analysed, rank, jobs) for rank, analysed in together.opened.items()]
    return {context: [own for own in proposals if own.replay in context.jobs] for context in contexts}


def _priced(together: Together, jobs: list[JobReplay], proposals: list[Proposal]) -> list[Finding]:
    return pricing.price(_by_rank(together, jobs, proposals))


def _explaining(
    stages: Sequence[plan.Stage], found: list[Finding], together: Together, job: JobReplay
) -> list[Finding]:
    """Findings for the changes of the plan that win too little alone. Each is priced after those before it or, where
    it only prepares for later ones, after all the others.
    """
    explained, changes = {finding.change for finding in found}, [stage.change for stage in stages]
    proposals = []
    for nth, stage in enumerate(stages):
        if stage.change not in explained:
            only_prepares = nth == 0 or stage.saving_ns < _NOTICEABLE * stage.step_ns
            after = tuple(changes[:nth] + changes[nth + 1 :] if only_prepares else changes[:nth])
            replays = [rank.replay for rank in job.ranks if rank.replay.acts(stage.change)]
            proposals += [known_changes.whole(replay, stage.change, after) for replay in replays]
    return _priced(together, [job], proposals) if proposals else []


def _waits_for_unknown_ranks(together: Together) -> bool:
    ranks = together.replays[0].ranks if together.replays else []
    return any(len(rank.calls) and rank.calls["instance"].is_null().all() for rank in ranks)


def _bounded(each: list[list[Finding]]) -> list[list[Finding]]:
    """Ranks that could not be paired may wait for one another. So a saving may not be won, and of their time in
    communication only the least is surely no such waiting.
    """
    bounded = [
        [replace(finding, at_most=True) for finding in own if finding.kind not in _OF_COMMUNICATION] for own in each
    ]
    for kind in _OF_COMMUNICATION:
        found = [finding for own in each for finding in own if finding.kind == kind]
        if len(found) == len(each):
            bounded.append([min(found, key=lambda finding: (finding.saving.step_ns, finding.rank or 0))])
    return bounded


def _over_all_recordings(finding: Finding, repeats: float) -> Finding:
    saving = replace(finding.saving, total_ns=round(finding.saving.total_ns * repeats))
    return replace(finding, saving=saving, calls=round(finding.calls * repeats))
