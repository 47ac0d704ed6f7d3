"""A recording reduced to small frames and facts, which add up across ranks."""

from collections.abc import Collection, Mapping
from typing import Any

import polars as pl
from msgspec import Struct

from tracekit.analysis.collectives import job_parts
from tracekit.analysis.frames import renumbered
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.tables import builders, declared
from tracekit.analysis.tables.trace_facts import TraceFacts
from tracekit.model.tables.declaration import Part


class RecordingSums(Struct, frozen=True):
    facts: TraceFacts
    rows: dict[str, pl.DataFrame]  # By the part's name.

    @classmethod
    def of(cls, analysed: RecordingAnalysis, names: Collection[str]) -> "RecordingSums":
        """With the rows of the parts that have those names."""
        builders.prepare(analysed)
        return cls(
            TraceFacts.of(analysed.timeline), {part.name: builders.rows(analysed, part) for part in _named(names)}
        )

    @classmethod
    def of_several(cls, each: list["RecordingSums"]) -> "RecordingSums":
        rows = {
            part.name: declared.added_up(part, [own.rows[part.name] for own in each]) for part in _named(each[0].rows)
        }
        return cls(TraceFacts.of_several([own.facts for own in each]), rows)

    def renumbered(self, ranks: Mapping[Any, int | None], source: int | None = None) -> "RecordingSums":
        """With new numbers for its ranks and, if given, for the source that it is of."""
        rank = renumbered(ranks)
        rows = {
            name: frame.with_columns(rank) if len(frame) and "rank" in frame else frame
            for name, frame in self.rows.items()
        }
        if source is not None:
            rows |= {part.name: rows[part.name].with_columns(source=pl.lit(source, pl.Int64)) for part in job_parts.ALL}
        return RecordingSums(self.facts, rows)


def _named(names: Collection[str]) -> list[Part]:
    return [part for part in builders.REPORT_PARTS if part.name in names]
