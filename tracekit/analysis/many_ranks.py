"""A trace of many recordings. Each is reduced to sums on its own, here or on a cluster, and those are added.

A pass over the files reads each once. Whatever else is asked of each recording is computed in the same pass. The few
ranks that are replayed are then opened in this process.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import polars as pl
from msgspec import Struct

from tracekit.analysis.rank_totals import Reduced, Totals, contents_of
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.recording_sums import RecordingSums
from tracekit.analysis.tables import builders
from tracekit.analysis.tables.trace_facts import TraceFacts
from tracekit.analysis.tables.trace_tables import Outcome
from tracekit.errors import ForeignFile, NoSuchRange, TracekitError
from tracekit.loading.census import Contents, Refusal
from tracekit.loading.sources import Source
from tracekit.model.tables.declaration import Part
from tracekit.system import parallel, progress

Result = TypeVar("Result")
_SMALL_JOB_FILES = 16
_SMALL_JOB_BYTES = 2 << 20  # Less is read before a worker has imported polars, and is cheap to keep in memory.


class _Task(Struct, frozen=True):
    """What to do with each recording. It is sent to workers."""

    patterns: tuple[str, ...]
    parts: tuple[str, ...]  # The names of those whose rows are wanted.
    function: Callable[[RecordingAnalysis], Any] | None


class _Done(Struct, frozen=True):
    contents: Contents
    no_range: str | None  # Why nothing of it is selected.
    sums: RecordingSums | None
    result: Any


def _open(source: Source) -> RecordingAnalysis:
    analysed = RecordingAnalysis.of(source, source.read())
    if not analysed.timeline.has_clock:
        raise ForeignFile(f"{source.name}: holds Nsight Compute's counters; join it to one trace with --counters")
    return analysed


def _do(task: _Task, opener: Callable[[Source], RecordingAnalysis], source: Source) -> _Done | Refusal:
    try:
        with parallel.disabled():
            whole = opener(source)
    except TracekitError as error:
        return Refusal(_by_name(error, source), isinstance(error, ForeignFile))
    try:
        analysed, no_range = whole.within(task.patterns), None
    except NoSuchRange as error:  # The stages of a pipeline have ranges of their own.
        analysed, no_range = whole.within(task.patterns, or_nothing=True), str(error)
    sums = RecordingSums.of(analysed, task.parts) if task.parts else None
    return _Done(contents_of(whole), no_range, sums, task.function(analysed) if task.function else None)


def _by_name(error: TracekitError, source: Source) -> str:
    message = str(error).replace(str(source.path), source.name)
    return message if source.name in message else f"{source.name}: {message}"


class ManyRanks:
    def __init__(self, sources: Sequence[Source], scheduler: str | None) -> None:
        self.sources, self._scheduler = [source.anchored() for source in sources], scheduler
        self._stamps = {source: source.stamp() for source in self.sources}
        self._patterns: tuple[str, ...] = ()
        self._kept: dict[Source, RecordingAnalysis] = {}  # Those of a small job, and those that are replayed.
        self._narrowed: dict[int, RecordingAnalysis] = {}
        self._reduced: Reduced | None = None
        self._parts = builders.REPORT_PARTS

    @property
    def facts(self) -> TraceFacts:
        return self._reduce().sums.facts

    @property
    def one_run(self) -> bool:
        return self.facts.one_run

    @property
    def unreadable(self) -> dict[int, str]:
        """Why each source that is in no table is not: it was lost, or is a copy or a stray."""
        return self._reduce().left_out

    def leave_out_details(self) -> None:
        self._parts = builders.SHORT_REPORT_PARTS

    def rows(self, part: Part) -> pl.DataFrame:
        if part not in self._parts:
            self._parts, self._reduced = builders.REPORT_PARTS, None
        return self._reduce().sums.rows[part.name]

    def each(
        self, function: Callable[[RecordingAnalysis], Result], only: Sequence[int] | None = None
    ) -> list[Outcome[Result]]:
        """`function` of each recording that counts. It runs in workers, so it must be importable."""
        results = self._pass(function) if only is None else self._again(function, list(only))
        counted = self._reduce().numbers.items()
        return [Outcome(results[index], index, numbers) for index, numbers in counted if index in results]

    def analysed(self, source: int) -> RecordingAnalysis:
        if source not in self._narrowed:
            self._narrowed[source] = self._keep(self.sources[source]).within(self._patterns, or_nothing=True)
        return self._narrowed[source]

    def first(self) -> RecordingAnalysis:
        reduced = self._reduce()
        return self.analysed(next(index for index in reduced.numbers if index not in reduced.unselected))

    def within(self, pattern: str) -> "ManyRanks":
        narrowed = ManyRanks([], self._scheduler)
        narrowed.sources, narrowed._stamps, narrowed._kept = self.sources, self._stamps, self._kept
        narrowed._patterns = (*self._patterns, pattern)
        return narrowed

    def _keep(self, source: Source) -> RecordingAnalysis:
        if source not in self._kept:
            self._check_unchanged([source])
            self._kept[source] = _open(source)
        return self._kept[source]

    def _check_unchanged(self, sources: Sequence[Source]) -> None:
        """Tables are made when they are asked for, and must all be of the same files."""
        for source in sources:
            if source not in self._kept and source.stamp() != self._stamps[source]:
                raise TracekitError(f"{source.name}: has changed or gone since the trace was loaded; load it again")

    def _reduce(self) -> Reduced:
        if self._reduced is None:
            self._pass(None)
        assert self._reduced
        return self._reduced

    def _again(self, function: Callable[[RecordingAnalysis], Any] | None, indexes: list[int]) -> dict[int, Any]:
        results = {}
        for index, done in self._read(_Task(self._patterns, (), function), indexes):
            if isinstance(done, Refusal):
                raise TracekitError(done.reason)
            results[index] = done.result
        return results

    def _pass(self, function: Callable[[RecordingAnalysis], Any] | None) -> dict[int, Any]:
        if self._reduced is not None:
            return self._again(function, list(self._reduced.numbers))
        totals, results = Totals(self.sources), {}
        parts = tuple(part.name for part in self._parts)
        for index, done in self._read(_Task(self._patterns, parts, function), list(range(len(self.sources)))):
            if isinstance(done, Refusal):
                totals.refuse(index, done)
            elif done.sums:
                totals.add(index, done.contents, done.sums, done.no_range)
                results[index] = done.result
        if again := totals.to_read_again():
            for index, done in self._read(_Task(self._patterns, parts, None), again):
                if isinstance(done, _Done) and done.sums:
                    totals.add(index, done.contents, done.sums, done.no_range)
        self._reduced = totals.finished()
        return results

    def _read(self, task: _Task, indexes: list[int]) -> Iterator[tuple[int, _Done | Refusal]]:
        sources = [self.sources[index] for index in indexes]
        self._check_unchanged(sources)
        with self._mapped(task, sources) as outcomes, progress.shown("Reading ranks") as update:
            for count, (index, done) in enumerate(zip(indexes, outcomes, strict=True), 1):
                update(count / len(indexes))
                yield index, Refusal(done, foreign=False) if isinstance(done, str) else done
        self._check_unchanged(sources)

    @contextmanager
    def _mapped(self, task: _Task, sources: list[Source]) -> Iterator[Iterator[_Done | Refusal | str]]:
        nbytes = sum(stamp.size_bytes for stamp in self._stamps.values())
        if self._scheduler:
            from tracekit.loading import cluster

            with cluster.mapped(partial(_do, task, _open), sources, self._scheduler) as outcomes:
                yield outcomes
        elif len(self.sources) <= _SMALL_JOB_FILES and nbytes <= _SMALL_JOB_BYTES:
            yield (_do(task, self._keep, source) for source in sources)
        else:
            with parallel.mapped(partial(_do, task, _open), sources) as outcomes:
                yield outcomes
