"""An export: every table as a file, and the recordings that they came from."""

import json
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from msgspec.structs import replace

from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.tables import event_ids
from tracekit.analysis.trace_analysis import Analysis
from tracekit.errors import TracekitError
from tracekit.export import own_files, pandas_frames, recordings, window
from tracekit.export.own_files import RECORDINGS
from tracekit.loading import own_folders
from tracekit.model.manifest import CAPTURE_FILE
from tracekit.model.tables import TABLES
from tracekit.model.tables.declaration import Events
from tracekit.system import folder_update, output, parquet_files

_WRITERS = {"parquet": pandas_frames.write_parquet, "csv": pandas_frames.write_csv}
_SCRATCH = "events"
_EVENT_TABLES = [name for name, table in TABLES.items() if isinstance(table.across_ranks, Events)]


def check_target(target: Path, file_format: str) -> None:
    """Refuse now what would fail once the tables are made."""
    parquet_files.check_path(target)
    if target.exists() and not target.is_dir():
        raise TracekitError(f"{target}: is a file; name a folder")
    if own_folders.described(target / CAPTURE_FILE):
        raise TracekitError(f"{target}: is a capture, and an export there would not reopen; name another folder")
    names = [own_folders.EXPORT_FILE, *(f"{name}.{file_format}" for name in TABLES)]
    folder_update.check_free(target, [Path(name) for name in names], own_files.listed(target))


def write(analysis: Analysis, target: Path, file_format: str) -> None:
    traces = [source.path for source in analysis.recordings.sources]
    if len(traces) > 1 and target.resolve() in {trace.parent.resolve() for trace in traces}:
        raise TracekitError(f"{target}: holds the ranks, and an export there would hide them; name another folder")
    if analysis.recordings.sources[0].window_ns and any(_is_part_of(target, trace) for trace in traces):
        raise TracekitError(f"{target}: is an input, and all but the window would be lost; name another folder")
    with output.in_folder(target, partial(own_files.listed, target)) as folder:
        (folder / _SCRATCH).mkdir(parents=True)
        saved = analysis.each(partial(_save, folder, {trace: index for index, trace in enumerate(traces)}))
        for name, table in TABLES.items():
            frame = event_ids.joined(name, saved) if name in _EVENT_TABLES else analysis.table(table).lazy()
            _WRITERS[file_format](frame, folder / f"{name}.{file_format}")
        shutil.rmtree(folder / _SCRATCH)
        manifest = _manifest(analysis) | {"files": sorted(name.as_posix() for name in folder_update.files_in(folder))}
        (folder / own_folders.EXPORT_FILE).write_text(json.dumps(manifest, indent=1), encoding="utf-8")


def _is_part_of(export: Path, trace: Path) -> bool:
    return trace.resolve().parent == (export / RECORDINGS).resolve()


def _save(folder: Path, indexes: dict[Path, int], analysed: RecordingAnalysis) -> event_ids.RecordingEvents:
    """Write one recording. Its event tables go through the disk, so that only one rank's are in memory at a time."""
    index, timeline = indexes[analysed.source.path], analysed.timeline
    recordings.write(window.of_trace(analysed), folder / RECORDINGS / str(index))
    if counters := window.of_counters(analysed):
        recordings.write(counters, folder / RECORDINGS / str(index) / "counters")
    if timeline.given_eager:
        recordings.write(timeline.given_eager, folder / RECORDINGS / str(index) / "eager")
    events = event_ids.events_of(_EVENT_TABLES, analysed)
    files = {name: folder / _SCRATCH / f"{name}{index}" for name in _EVENT_TABLES}
    for name, frame in events.frames.items():
        assert isinstance(frame, pl.DataFrame)
        parquet_files.write(frame, files[name], quick=True)
    return replace(events, frames=files)


def _manifest(analysis: Analysis) -> dict[str, Any]:
    entries = [
        {
            "name": source.name,
            "frames": f"{RECORDINGS}/{index}",
            "counters": source.counters and f"{RECORDINGS}/{index}/counters",
            "eager": source.eager and f"{RECORDINGS}/{index}/eager",
            "unreadable": analysis.recordings.unreadable.get(index),
        }
        for index, source in enumerate(analysis.recordings.sources)
    ]
    first = analysis.recordings.sources[0]
    return {
        "format": "tracekit-export",
        "version": own_folders.FORMAT_VERSIONS["tracekit-export"],
        "peak_bandwidth": first.peak_bandwidth,
        "peak_flops": first.peak_flops,
        "window_ns": first.window_ns,
        "step": first.step,
        "warnings": analysis.warnings,
        "recordings": entries,
    }
