"""Event tables of several recordings as one, with the job's ranks and with ids that run on across them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl
from msgspec import Struct

from tracekit.analysis.frames import renumbered
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.tables import builders, declared
from tracekit.analysis.tables.trace_tables import Outcome
from tracekit.model import tables


class RecordingEvents(Struct, frozen=True):
    frames: Mapping[str, pl.DataFrame | Path]  # By table. A path is that of a Parquet file.
    api_calls: int  # How many ids of each kind the recording takes.
    spans: int


def events_of(names: Sequence[str], analysed: RecordingAnalysis) -> RecordingEvents:
    wanted = [tables.TABLES[name] for name in names]
    frames = {table.name: declared.conformed(table, builders.row_function(table)(analysed)) for table in wanted}
    return RecordingEvents(frames, len(analysed.timeline.recording.api_calls), len(analysed.timeline.links.spans.calls))


def joined(name: str, outcomes: Sequence[Outcome[RecordingEvents]]) -> pl.LazyFrame:
    columns = {column.name for column in tables.TABLES[name].columns}
    parts, api_calls, spans = [], 0, 0
    for outcome in outcomes:
        frame = outcome.result.frames[name]
        part = pl.scan_parquet(frame, glob=False) if isinstance(frame, Path) else frame.lazy()
        if outcome.numbers is not None:
            offsets = {"api_call": api_calls, "parent": spans, "range_call": spans, "op_call": spans}
            offsets["id"] = api_calls if name == tables.API_CALLS.name else spans
            moved = [pl.col(column) + offset for column, offset in offsets.items() if column in columns]
            part = part.with_columns(*moved, renumbered(outcome.numbers))
        parts.append(part)
        api_calls += outcome.result.api_calls
        spans += outcome.result.spans
    return pl.concat(parts)
