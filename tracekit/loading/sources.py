"""Which recordings some paths mean. Nothing here imports polars, so that decoding can start first."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict, replace

from tracekit import readers
from tracekit.errors import TracekitError
from tracekit.loading import kept_try, unpacked
from tracekit.loading.own_folders import EXPORT_FILE, described
from tracekit.model.manifest import CAPTURE_FILE
from tracekit.readers.detect import Kind

if TYPE_CHECKING:
    from tracekit.model.schema import Recording

IGNORED = "Ignored "  # Opens what is said of a copy or a stray file, and so of no lost rank.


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
    from tracekit.loading import profiler_outputs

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


def _matches(path: Path) -> list[Path]:
    if path.exists() or not set("*?[") & set(str(path)):
        return [path]
    from tracekit.loading import trace_search

    return trace_search.matching(path)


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
    from tracekit.loading import trace_search

    return [Source(file, file.name) for file in trace_search.in_folder(path)]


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
