"""The trace files in a job's folder, or that a glob matches, in natural order."""

import glob
import re
from itertools import islice
from pathlib import Path

from tracekit import readers
from tracekit.errors import TracekitError
from tracekit.loading import profiler_outputs, rank_folders
from tracekit.loading.own_folders import EXPORT_FILE, small_json

_TRACE_SUFFIXES = {".json", ".gz", ".xz", ".zst", ".nsys-rep", ".qdrep", ".qdstrm", ".sqlite"}
_TRACE_ENDINGS = (".xplane.pb", "results.db", "kernel_trace.csv")
_OTHER_SUFFIXES = {".csv", ".json", ".pb", ".pftrace", ".hatchet", ".pickle", ".pkl"}
_FILES_LOOKED_AT = 200
_DEEPEST = 3  # Levels of folders inside a job's, such as iteration_10/node0/rank3.


def matching(pattern: Path) -> list[Path]:
    if found := sorted(map(Path, glob.glob(str(pattern), recursive=True)), key=_natural):  # noqa: PTH207
        return found
    raise TracekitError(f"{pattern}: no file matches; check the path")


def in_folder(folder: Path) -> list[Path]:
    if traces := _traces_of_job(folder):
        return traces
    raise TracekitError(f"{folder}: {_why_no_trace(folder)}")


def _natural(path: Path) -> list[str]:
    return [part.zfill(30) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]


def _visible(folder: Path) -> list[Path]:
    return [entry for entry in sorted(folder.iterdir(), key=_natural) if not entry.name.startswith(".")]


def _traces_in(folder: Path) -> list[Path]:
    files = [file for file in _visible(folder) if file.is_file()]
    reports = {file.with_suffix(".sqlite") for file in files if file.suffix in (".nsys-rep", ".qdrep")}
    return [file for file in files if file not in reports and _may_be_rank(file)]  # `nsys stats` leaves exports.


def _traces_of_job(folder: Path, levels: int = _DEEPEST) -> list[Path]:
    """Those in the folder, or else in its ranks' folders. Inside one of those, a lone folder is looked into too."""
    traces = _traces_in(folder)
    if not levels or any(map(readers.looks_like_trace, traces)):
        return traces
    inner = profiler_outputs.inner_folders(folder, _folders_in) or _rank_folders(folder)
    if not inner and levels < _DEEPEST and len(_folders_in(folder)) == 1:
        inner = _folders_in(folder)
    return traces + [file for each in inner for file in _traces_of_job(each, levels - 1)]


def _folders_in(folder: Path) -> list[Path]:
    return [entry for entry in _visible(folder) if entry.is_dir()]


def _rank_folders(folder: Path) -> list[Path]:
    """An export is a whole, and no rank of anything."""
    parts = [folder / name for name in rank_folders.of_one_job([each.name for each in _folders_in(folder)])]
    return [part for part in parts if not (part / EXPORT_FILE).exists()]


def _why_no_trace(folder: Path) -> str:
    """Other profilers write folders too, and traces may lie further down."""
    for file in islice(folder.rglob("*"), _FILES_LOOKED_AT):
        if file.suffix in _OTHER_SUFFIXES and (refusal := readers.of_other_profiler(file)):
            return f"{file.relative_to(folder)} {refusal}"
        if (file.suffix in _TRACE_SUFFIXES or file.name.endswith(_TRACE_ENDINGS)) and readers.looks_like_trace(file):
            job = file.parent.parent if file.parent in _rank_folders(file.parent.parent) else file.parent
            return f"is a folder with no trace in it; did you mean {job}?"
    return "is a folder with no trace in it; name a trace, a capture or an export"


def _may_be_rank(file: Path) -> bool:
    """A file that is only named like a trace may be a broken rank, unless it is sound JSON of some other kind."""
    if file.name.endswith(_TRACE_ENDINGS) or readers.looks_like_trace(file):
        return True
    return file.suffix in _TRACE_SUFFIXES and ("rank" in file.name.lower() or not small_json(file))
