"""Which recordings some paths mean. Nothing here imports polars, so that decoding can start first."""

import glob
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict, replace

from tracekit import readers
from tracekit.errors import TracekitError
from tracekit.loading import kept_try, profiler_outputs, rank_folders, unpacked
from tracekit.model.manifest import CAPTURE_FILE, CAPTURE_FORMAT, CAPTURE_VERSION
from tracekit.readers.detect import Kind

if TYPE_CHECKING:
    from tracekit.model.schema import Recording

EXPORT_FILE = "export.json"
FORMAT_VERSIONS = {CAPTURE_FORMAT: CAPTURE_VERSION, "tracekit-export": 1}
IGNORED = "Ignored "  # Opens what is said of a copy or a stray file, and so of no lost rank.
_TRACE_SUFFIXES = {".json", ".gz", ".xz", ".zst", ".nsys-rep", ".qdrep", ".qdstrm", ".sqlite"}
_TRACE_ENDINGS = (".xplane.pb", "results.db", "kernel_trace.csv")
_OTHER_SUFFIXES = {".csv", ".json", ".pb", ".pftrace", ".hatchet", ".pickle", ".pkl"}
_FILES_LOOKED_AT = 200
_DEEPEST = 3  # Levels of folders inside a job's, such as iteration_10/node0/rank3.


class Loaded(Struct, frozen=True):
    recording: "Recording"
    counters: "Recording | None"  # What Nsight Compute measured of its kernels, wherever that was kept.
    given_counters: "Recording | None"  # The same, if they came from a file of their own.
    eager: "Recording | None" = None  # The same program without CUDA graphs.


class Source(Struct, frozen=True):
    """One recording, and how to look at it. Small, so that it can be sent to a worker."""

    path: Path  # A trace file, or a folder of frames inside an export.
    name: str  # The trace file's, with as many of its folders as tell it from the others.
    counters: Path | None = None
    peak_bandwidth: float | None = None
    peak_flops: float | None = None
    eager: Path | None = None
    window_ns: tuple[int, int | None] | None = None  # From the start of the trace.
    step: str | None = None  # A glob for the range, op or kernel that begins a step.
    unreadable: str | None = None  # Why an export does not hold it.
    captured_counters: Path | None = None  # Those of `capture --counters`. `--counters` may name others.
    tables: tuple[Path, ...] = ()  # rocprofv3's other CSV tables of the same run.
    archive: tuple[Path, Path] | None = None  # That it came out of, and the folder in which that is unpacked.

    def stamp(self) -> "Stamp":
        """It differs once the recording is written again, or is gone."""
        files = self.path.iterdir() if self.path.is_dir() else [self.path, *self.tables]
        states = [file.stat() for file in files if file.is_file()]
        return Stamp(sum(state.st_size for state in states), max((state.st_mtime_ns for state in states), default=None))

    def anchored(self) -> "Source":
        """The same from any working directory."""
        paths: dict[str, Any] = {name: path.absolute() for name, path in asdict(self).items() if isinstance(path, Path)}
        return replace(self, **paths, tables=tuple(table.absolute() for table in self.tables))

    def read(self, progress: Callable[[float], None] | None = None, *, whole: bool = False) -> Loaded:
        """Unless it is wanted `whole`, what lies far from its window may be left out."""
        if self.unreadable:
            raise TracekitError(self.unreadable)
        window_ns = None if whole or self.counters or self.eager else self.window_ns  # Those match the whole trace.
        with _named_as_given(self.archive):
            recording = _recording(self.path, progress, self.tables, window_ns)
        eager = _recording(self.eager) if self.eager else None
        if self.counters:
            given = _recording(self.counters)
            if self.counters == self.captured_counters:
                from tracekit.readers import ncu

                ncu.mark_warm(given)
            return Loaded(recording, given, given, eager)
        if recording.manifest and any(run.counters for run in recording.manifest.runs):
            from tracekit.readers import ncu

            return Loaded(recording, ncu.stored_counters(recording.manifest), None, eager)
        return Loaded(recording, None if recording.profiler.has_clock else recording, None, eager)


class Stamp(NamedTuple):
    size_bytes: int
    modified_ns: int | None


@contextmanager
def _named_as_given(archive: tuple[Path, Path] | None) -> Iterator[None]:
    """An error names the archive, and not its temporary folder."""
    try:
        yield
    except TracekitError as error:
        if archive is None:
            raise
        given, folder = archive
        raise type(error)(str(error).replace(str(folder), str(given))) from None


def _recording(
    path: Path,
    progress: Callable[[float], None] | None = None,
    tables: Sequence[Path] = (),
    window_ns: tuple[int, int | None] | None = None,
) -> "Recording":
    if not path.is_dir():
        return readers.read(path, progress, tables, window_ns)
    from tracekit.readers import exported

    return exported.read(path)


def find(paths: Sequence[Path], **options: Any) -> list[Source]:
    """A source for each trace file, in natural order. `options` that are not None replace an export's own."""
    matches = [match for path in paths for match in _matches(path)]
    found = {source.path.resolve(): source for path in matches for source in _sources(path)}
    sources = _one_for_each_recording(list(found.values()))
    if len(sources) > 1 and options.get("counters"):
        raise TracekitError(f"--counters joins one trace, and these are {len(sources)}; name the one that it measured")
    given = {name: value for name, value in options.items() if value is not None}
    return [replace(source, **given) for source in _named_apart(sources)]


def _one_for_each_recording(sources: list[Source]) -> list[Source]:
    if len(sources) < 2:
        return sources
    tables = profiler_outputs.with_tables(profiler_outputs.fullest_forms([source.path for source in sources]))
    return [replace(source, tables=tuple(tables[source.path])) for source in sources if source.path in tables]


def _named_apart(sources: list[Source]) -> list[Source]:
    """Files in several folders are named from the folder that holds them all."""
    paths = {source: source.path.absolute() for source in sources if source.name == source.path.name}
    if len({path.parent for path in paths.values()}) < 2 or len({path.anchor for path in paths.values()}) > 1:
        return sources
    root = os.path.commonpath(list(paths.values()))
    return [replace(each, name=paths[each].relative_to(root).as_posix()) if each in paths else each for each in sources]


def one_file(path: Path, flag: str) -> Path:
    """The recording in a trace, a capture or an export that a flag names."""
    first, *others = find([path])
    if others:
        raise TracekitError(f"{flag} takes one trace, and {path} holds {len(others) + 1}; name one of them")
    return first.path


def _natural(path: Path) -> list[str]:
    return [part.zfill(30) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]


def _matches(path: Path) -> list[Path]:
    if path.exists() or not set("*?[") & set(str(path)):
        return [path]
    if found := sorted(map(Path, glob.glob(str(path), recursive=True)), key=_natural):  # noqa: PTH207
        return found
    raise TracekitError(f"{path}: no file matches; check the path")


def _sources(path: Path) -> list[Source]:
    folder = path.parent if path.name in (CAPTURE_FILE, EXPORT_FILE) else path
    if folder.is_dir() and (capture := described(folder / CAPTURE_FILE)):
        trace = _member(folder, capture.get("trace"))
        counters = _member(folder, capture["counters"]) if "counters" in capture else None
        return [Source(trace, trace.name, counters, captured_counters=counters)]
    if folder.is_dir() and (export := described(folder / EXPORT_FILE)):
        return _exported(folder, export)
    if kept_try.is_one(path):
        if not kept_try.has_recording(path):
            raise TracekitError(f"{path}: this `try` recorded no trace; record one with `tracekit capture -- COMMAND`")
        return _sources(path / kept_try.RECORDING_FOLDER)
    if readers.start_of(path)[0] is Kind.ARCHIVE:
        archive = (path, unpacked.folder_of(path))
        with _named_as_given(archive):
            return [replace(source, archive=archive) for source in _sources(unpacked.top_of(archive[1]))]
    if not path.is_dir():
        return [Source(path, path.name)]
    traces = _traces_of_job(path)
    if not traces:
        raise TracekitError(f"{path}: {_why_no_trace(path)}")
    return [Source(file, file.name) for file in traces]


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
    return file.suffix in _TRACE_SUFFIXES and ("rank" in file.name.lower() or not _small_json(file))


def _small_json(file: Path) -> object:
    try:
        with file.open("rb") as stream:
            return json.loads(stream.read(1 << 24))
    except (OSError, ValueError, RecursionError):
        return None


def described(file: Path) -> dict[str, Any] | None:
    """What a folder's manifest says, if it is one of tracekit's."""
    content = _small_json(file)
    if not isinstance(content, dict) or (newest := FORMAT_VERSIONS.get(str(content.get("format")))) is None:
        return None
    if content.get("version") not in range(1, newest + 1):
        raise TracekitError(
            f"{file}: has version {content.get('version')}; this tracekit reads up to {newest}: upgrade it"
        )
    return content


def _member(folder: Path, name: object) -> Path:
    if not isinstance(name, str) or Path(name).is_absolute() or ".." in Path(name).parts or "\0" in name:
        raise TracekitError(f"{folder}: its manifest is damaged; write the folder again")
    return folder / name


def _exported(folder: Path, export: dict[str, Any]) -> list[Source]:
    try:
        peaks: dict[str, Any] = {
            name: export[name] and float(export[name]) for name in ("peak_bandwidth", "peak_flops")
        }
        start_ns, end_ns = export.get("window_ns") or (None, None)
        window_ns = None if start_ns is None else (int(start_ns), end_ns and int(end_ns))
        return [
            Source(
                _member(folder, entry["frames"]),
                str(entry["name"]),
                _member(folder, entry["counters"]) if entry["counters"] else None,
                eager=_member(folder, entry["eager"]) if entry.get("eager") else None,
                window_ns=window_ns,
                step=export.get("step") and str(export["step"]),
                unreadable=entry["unreadable"] and str(entry["unreadable"]),
                **peaks,
            )
            for entry in export["recordings"]
        ] or [Source(_member(folder, None), "")]
    except (KeyError, TypeError, ValueError):
        raise TracekitError(f"{folder}: its {EXPORT_FILE} is damaged; export the trace again") from None
