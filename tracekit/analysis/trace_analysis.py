"""Everything that is known of a trace, of one recording or many. `Trace` is its public face; `render/` shows it."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

import polars as pl

from tracekit.analysis.collectives.job import Job
from tracekit.analysis.findings import causes_first, headroom
from tracekit.analysis.findings.finding import Finding
from tracekit.analysis.findings.job_findings import JobFindings
from tracekit.analysis.one_recording import OneRecording
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.replay import batch_sizes
from tracekit.analysis.replay.batch_sizes import BatchSize
from tracekit.analysis.replay.plan import Stage
from tracekit.analysis.tables import builders, declared, event_ids, mean_step
from tracekit.analysis.tables.trace_facts import TraceFacts
from tracekit.analysis.tables.trace_tables import Outcome
from tracekit.model.tables import TABLES
from tracekit.model.tables.declaration import Events, Part, Table
from tracekit.system import fork

if TYPE_CHECKING:
    from tracekit.analysis.many_ranks import ManyRanks
    from tracekit.analysis.replay.what_if import Question
    from tracekit.model.prediction import Prediction

Result = TypeVar("Result")


class Analysis:
    """Each declared table is an attribute. `word` puts a finding into words, for the `message` column."""

    def __init__(
        self, recordings: "OneRecording | ManyRanks", word: Callable[[Finding], str], patterns: tuple[str, ...] = ()
    ) -> None:
        self.recordings, self.word = recordings, word
        self.patterns = patterns  # Of the ranges that it was narrowed to, in turn.
        self._tables: dict[str, pl.DataFrame] = {}

    def __getattr__(self, name: str) -> pl.DataFrame:
        if name not in TABLES:
            raise AttributeError(name)
        return self.table(TABLES[name])

    @property
    def name(self) -> str:
        first, *others = self.recordings.sources
        return f"{first.name} and {len(others)} more" if others else first.name

    @property
    def facts(self) -> TraceFacts:
        return self.recordings.facts

    @cached_property
    def job(self) -> Job:
        return Job(self.recordings)

    @cached_property
    def _advice(self) -> JobFindings:
        return JobFindings(self.job)

    @property
    def priced_findings(self) -> list[Finding]:
        """As data, in the order of the `findings` table."""
        return self._advice.findings

    @property
    def plan_stages(self) -> list[Stage]:
        return self._advice.plan

    @cached_property
    def mean_step(self) -> mean_step.MeanStep | None:
        if not self._is_whole_program:
            return None
        slowest = self.job.replays[0].slowest
        return mean_step.of(self.job.recording_of(slowest), slowest.replay.series)

    @cached_property
    def batch_sizes(self) -> list[BatchSize]:
        return batch_sizes.of(self.job.replays[0]) if self._is_whole_program else []

    @cached_property
    def headroom(self) -> list[Finding]:
        """Advice that shortens no step. A larger batch would only spread a mistake's cost, so that comes first."""
        if not self._is_whole_program:
            return []
        has_mistake = any(finding.cause for finding in self.priced_findings)
        return headroom.find(self.job.replays[0], [] if has_mistake else self.batch_sizes)

    @property
    def _is_whole_program(self) -> bool:
        """A benchmark of variants has a family of steps for each."""
        series = [job.slowest.replay.series for job in self.job.replays]
        return bool(series) and not self.patterns and len({own.family for own in series if own.found_by == "range"}) < 2

    @property
    def warnings(self) -> list[str]:
        return [*self.facts.warnings, *self.job.warnings]

    def leave_out_details(self) -> None:
        """Of many ranks, sum only what the short report shows. Any other table then costs a second reading."""
        if not isinstance(self.recordings, OneRecording):
            self.recordings.leave_out_details()

    def rows(self, part: Part) -> pl.DataFrame:
        """The rows of every rank, added up by the part's rule."""
        builders.row_function(part)  # Many ranks would fail less clearly, and only after reading every file.
        return self.recordings.rows(part)

    def table(self, table: Table) -> pl.DataFrame:
        if isinstance(table.across_ranks, Events):
            self.load_events([table])
        elif table.name not in self._tables:
            fork.check_polars_works()
            finish = builders.BUILDERS[table].finish
            self._tables[table.name] = declared.conformed(table, finish(self) if finish else self.rows(table))
        return self._tables[table.name]

    def load_events(self, tables: Iterable[Table]) -> None:
        """Make the event tables among these in one pass over the recordings."""
        names = [t.name for t in tables if isinstance(t.across_ranks, Events) and t.name not in self._tables]
        if names:
            outcomes = self.each(partial(event_ids.events_of, names))
            for name in names:
                self._tables[name] = event_ids.joined(name, outcomes).collect()

    def each(
        self, function: Callable[[RecordingAnalysis], Result], only: Sequence[int] | None = None
    ) -> list[Outcome[Result]]:
        """`function` of each recording. Call it before asking for a table, and one reading serves both.

        With `only`, the indexes of some sources, those alone are read again.
        """
        fork.check_polars_works()
        return self.recordings.each(function, only)

    def within(self, pattern: str) -> "Analysis":
        fork.check_polars_works()
        return Analysis(self.recordings.within(pattern), self.word, (*self.patterns, pattern))

    def what_if(self, question: "Question") -> "Prediction":
        from tracekit.analysis.replay import what_if
        from tracekit.model.prediction import Prediction

        fork.check_polars_works()
        if not self.job.replays:
            return Prediction(None, reason=self.job.slowest[1].no_replay)
        fixes = causes_first.with_changes(self.job.replays[0], question.fixes)
        fixed = what_if.Fixed(fixes[-1].after, {fix.change for fix in fixes}) if fixes else None
        return what_if.answer(self.job.replays, question, fixed)
