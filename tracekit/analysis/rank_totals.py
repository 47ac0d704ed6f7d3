"""Adds up the sums of many files as they come, and numbers their ranks once it is known what each file is."""

from collections.abc import Sequence

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from tracekit.analysis.frames import DURATION
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.recording_sums import RecordingSums
from tracekit.analysis.tables import repeated_recordings
from tracekit.errors import TracekitError
from tracekit.loading import census, earlier_runs, rank_numbers
from tracekit.loading.census import Contents, Process, Refusal
from tracekit.loading.rank_numbers import Numbers
from tracekit.loading.sources import Source
from tracekit.readers import rank_labels

_BATCH = 16  # Recordings' sums held at once.
_SHOWN_FILES = 3


def contents_of(analysed: RecordingAnalysis) -> Contents:
    recording = analysed.timeline.recording
    work = recording.gpu_ops.group_by("process").agg(
        pl.min("start_ns"), pl.max("end_ns"), gpu_ops=pl.len(), work_ns=DURATION.sum()
    )
    stated = recording.processes.rename({"rank": "stated_rank"})
    rows = analysed.timeline.links.ranks.join(work, on="process", nulls_equal=True, maintain_order="left")
    rows = rows.join(stated, on="process", how="left", maintain_order="left")
    if len(rows) == 1:  # An export from before `processes` has its rank only here.
        rows = rows.with_columns(stated_rank="rank")
    first_step = _first_step(recording.spans["name"])
    processes = [Process(**row, first_step=first_step) for row in rows.rename({"process": "id"}).rows(named=True)]
    return Contents(processes, recording.epoch_ns or 0, recording.partial)


def _first_step(span_names: pl.Series) -> int | None:
    numbers = span_names.unique().cast(pl.String).str.extract(r"^ProfilerStep#(\d{1,18})$").drop_nulls()
    return min(map(int, numbers), default=None)


class Reduced(Struct, frozen=True):
    sums: RecordingSums
    numbers: dict[int, Numbers]  # By the index of each source that counts.
    left_out: dict[int, str]
    unselected: set[int]  # They have none of the ranges that the trace was narrowed to.


class Totals:
    """Until the last file is in, each rank of each file has a number of its own, in the order of arrival."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self._named = rank_labels.numbers([source.name for source in sources])
        self._contents: dict[int, Contents] = {}
        self._refused: dict[int, Refusal] = {}
        self._no_range: dict[int, str] = {}
        self._warnings: dict[int, list[str]] = {}
        self._arrivals: dict[tuple[int, int | None], int] = {}  # By source and its own rank.
        self._seen: set[object] = set()
        self._batch: list[RecordingSums] = []
        self._summed: set[int] = set()
        self._doubtful: dict[int, RecordingSums] = {}  # They may prove to be copies, and so are kept apart.

    def refuse(self, index: int, refusal: Refusal) -> None:
        self._refused[index] = refusal

    def add(self, index: int, contents: Contents, sums: RecordingSums, no_range: str | None) -> None:
        self._contents[index], self._warnings[index] = contents, sums.facts.warnings
        if no_range:
            self._no_range[index] = no_range
        numbers = {
            own.rank: self._arrivals.setdefault((index, own.rank), len(self._arrivals)) for own in contents.processes
        }
        sums, marks = sums.renumbered(numbers, source=index), (*contents.processes, self._named[index])
        if len(contents.processes) > 1 or contents.partial or (contents.processes and marks in self._seen):
            self._doubtful[index] = sums
            return
        self._seen.add(marks)
        self._summed.add(index)
        self._batch.append(sums)
        if len(self._batch) >= _BATCH:
            self._batch = [RecordingSums.of_several(self._batch)]

    def to_read_again(self) -> list[int]:
        """A sum cannot be undone. If it holds a file that does not count, the rest must be added again."""
        again = self._summed - self._surplus().keys()
        if again == self._summed:
            return []
        self._seen, self._batch, self._summed = set(), [], set()
        return sorted(again)

    def finished(self) -> Reduced:
        if not self._contents:
            others = " (and no other trace opens)" if len(self._sources) > 1 else ""
            raise TracekitError(next(iter(self._refused.values())).reason + others)
        surplus = self._surplus()
        ignored = surplus | census.strays(self._sources, list(self._contents), self._refused)
        lost = {index: refusal.reason for index, refusal in self._refused.items() if index not in ignored}
        counted = {index: own for index, own in sorted(self._contents.items()) if index not in surplus}
        unselected = [index for index in counted if index in self._no_range]
        if len(unselected) == len(counted):
            raise TracekitError(self._no_range[unselected[0]])

        numbering = rank_numbers.number(self._sources, counted, lost)
        final = {
            arrival: numbering.numbers[index].get(rank, rank)
            for (index, rank), arrival in self._arrivals.items()
            if index in counted
        }
        each = [*self._batch, *(sums for index, sums in self._doubtful.items() if index in counted)]
        whole = RecordingSums.of_several(each).renumbered(final)
        rows = repeated_recordings.joined(whole.rows) if len(set(final.values())) < len(final) else whole.rows

        warnings = [f"Left out: {reason}" for reason in lost.values()] + _first_few(ignored) + numbering.warnings
        if unselected:
            warnings.append(f"{self._names(unselected, len(counted))}: no range matches, so nothing of it is counted.")
        facts = replace(
            whole.facts,
            warnings=warnings + self._own_warnings(list(counted)),
            one_run=numbering.one_run,
            partial=whole.facts.partial or bool(lost),
        )
        return Reduced(RecordingSums(facts, rows), numbering.numbers, lost | ignored, set(unselected))

    def _surplus(self) -> dict[int, str]:
        """Copies and earlier runs, each with its warning."""
        copies = census.copies(self._sources, self._contents)
        originals = {index: own for index, own in self._contents.items() if index not in copies}
        return copies | earlier_runs.find(self._sources, originals)

    def _own_warnings(self, counted: list[int]) -> list[str]:
        warned: dict[str, list[int]] = {}
        for index in counted:
            for warning in self._warnings[index]:
                warned.setdefault(warning, []).append(index)
        if len(self._sources) == 1:
            return list(warned)
        return [f"{self._names(indexes, len(counted))}: {warning}" for warning, indexes in warned.items()]

    def _names(self, indexes: list[int], counted: int) -> str:
        if len(indexes) == counted > 1:
            return "Every trace"
        shown = ", ".join(self._sources[index].name for index in indexes[:_SHOWN_FILES])
        return f"{shown} and {len(indexes) - _SHOWN_FILES} more" if len(indexes) > _SHOWN_FILES else shown


def _first_few(ignored: dict[int, str]) -> list[str]:
    warnings = [ignored[index] for index in sorted(ignored)]
    if len(warnings) <= _SHOWN_FILES + 1:
        return warnings
    return [
        *warnings[:_SHOWN_FILES],
        f"Ignored {len(warnings) - _SHOWN_FILES:,} more copies, earlier runs or stray files.",
    ]
