"""What a recording of the unchanged program says: which changes to try, and what each should give."""

from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from tracekit import trace
from tracekit.analysis.findings import causes_first
from tracekit.analysis.findings.finding import Finding
from tracekit.analysis.replay.job_replay import JobReplay
from tracekit.analysis.replay.what_if import Question
from tracekit.errors import TracekitError
from tracekit.model.changes import CATALOGUE
from tracekit.model.frameworks import Framework
from tracekit.model.trials import NeedsEdit
from tracekit.render import findings
from tracekit.trial import makeable

_WORTH_A_RUN, _WORTH_AN_EDIT = 0.03, 0.05  # Of the step.
_FAR_OFF = 1.5  # Times, either way: the step as replayed with the kept changes, against the step as measured.
_WORTH_OF_GPU = 0.08  # Of the GPU's work: a replay may misjudge the host that seems to hide it.


class Forecast:
    def __init__(self, recording: Path, framework: Framework) -> None:
        self._analysis = trace.analysis_of(trace.load(recording))
        if not self._analysis.job.replays:
            raise TracekitError(str(self._analysis.summary["step_reason"][0]))
        self._framework = framework
        found = [finding.change for finding in self._analysis.priced_findings if finding.change]
        self._advised = [makeable.as_made(name, framework) for name in (*self._analysis.plan["change"], *found)]

    def share_left(self, changes: Sequence[str]) -> float | None:
        """Of the step. A share, since the trace's step may be a token where ours is an answer."""
        question = self._question(changes)
        share = self._share_left(question.changes)
        if share is None and "graph" not in changes:  # A stall rules out the graph that `generate` would add.
            return self._share_left([name for name in question.changes if name != "graph"])
        return share

    def _share_left(self, names: Sequence[str]) -> float | None:
        prediction = self._analysis.what_if(Question(names))
        return prediction.after_ns / prediction.step_ns if prediction.after_ns and prediction.step_ns else None

    def _question(self, changes: Sequence[str]) -> Question:
        """In the replay's names for what `try` does, which gets its CUDA graphs from the compiler."""
        names = [makeable.as_made(name, self._framework) for name in changes]
        if "graph" in names or ("static_cache" in names and self._framework is Framework.GENERATE):
            names += ["compile", "graph"]
        return Question(list(dict.fromkeys(names)))

    def candidates(self, kept: Sequence[str]) -> list[str]:
        """What is worth a run on top of `kept`, in the plan's order; but what compiles comes last.

        Any change that came after it would have to compile again.
        """
        before = self._question(kept)
        fixes = causes_first.with_changes(self._analysis.job.replays[0], before.fixes)
        job = fixes[-1].after if fixes else self._analysis.job.replays[0]
        unasked = [makeable.as_made(name, self._framework) for name in makeable.UNASKED if job.offers(name)]

        def is_worth_a_run(name: str) -> bool:
            after = self._question([*kept, name])
            is_cause = name in after.fixes and name in self._advised
            return is_cause or _saves(job, before.remedies, after.remedies)

        names = [name for name in dict.fromkeys([*self._advised, *unasked]) if name not in kept]
        worthwhile = [name for name in names if makeable.can_make(name, self._framework) and is_worth_a_run(name)]
        return sorted(worthwhile, key=lambda name: makeable.COMPILING.index(name) if name in makeable.COMPILING else -1)

    def needs_edit(self, kept: Sequence[str], not_made: Collection[str], measured_share: float) -> list[NeedsEdit]:
        """The findings that `try` cannot make, or found nothing to make on, and that still matter after `kept`.

        `measured_share` is what those really left of the step.
        """

        def is_left(finding: Finding) -> bool:
            name = finding.change and makeable.as_made(finding.change, self._framework)
            if name and name not in not_made and makeable.can_make(name, self._framework):
                return False
            kept_lines = {CATALOGUE[each].instructions(finding.platform).code for each in kept} - {None}
            return findings.advice(finding).code not in kept_lines  # As where bf16 is the fix for attention in fp32.

        step_ns, left = self._analysis.job.replays[0].step_ns, []
        for finding in filter(is_left, self._analysis.priced_findings):
            share = self._share_saved_after(kept, finding, measured_share)
            if share is None and (finding.saving.step_ns or 0) >= _WORTH_AN_EDIT * step_ns:
                left.append(finding)
            elif share is not None and share >= _WORTH_AN_EDIT:
                saving = replace(finding.saving, step_ns=round(share * measured_share * step_ns))
                left.append(replace(finding, saving=saving, after_causes=False, after_changes=tuple(kept)))
        return [
            NeedsEdit(finding.change, said.title, said.detail, said.code, said.risk)
            for finding, said in zip(left, findings.numbered(left), strict=True)
        ]

    def _share_saved_after(self, kept: Sequence[str], finding: Finding, measured_share: float) -> float | None:
        """None where the replay cannot price that, or was far off for `kept` itself."""
        if not (kept and finding.change):
            return None
        made = self._question(kept).changes
        before, after = self._share_left(made), self._share_left([*made, finding.change])
        if not (before and after) or not 1 / _FAR_OFF < before / measured_share < _FAR_OFF:
            return None
        return 1 - after / before


def _saves(job: JobReplay, before: list[str], after: list[str]) -> bool:
    """At best. The compiler's graphs get some of the gain even where a stall would break one of the whole step."""
    before, after = ([*names, *_for_graph(job, names)] for names in (before, after))
    if job.obstacle(after):
        return False
    gpu_before_ns, gpu_after_ns = (job.slowest.replay.changed(names).gpu_ns.sum() for names in (before, after))
    is_faster = job.step_ns_with(after) <= (1 - _WORTH_A_RUN) * job.step_ns_with(before)
    return bool(is_faster or gpu_after_ns <= (1 - _WORTH_OF_GPU) * gpu_before_ns)


def _for_graph(job: JobReplay, names: list[str]) -> list[str]:
    return (job.needed_for("graph", names) or []) if "graph" in names else []
