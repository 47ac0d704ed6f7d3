"""One reader per format, chosen by content. Nothing here imports polars before decoding has begun."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from tracekit.errors import ForeignFile, TracekitError
from tracekit.readers import detect, limits, other_profilers, unwrap
from tracekit.readers.detect import Kind

if TYPE_CHECKING:
    from tracekit.model.schema import Recording

Progress = Callable[[float], None]

# The module whose `read` takes each kind of file. It is imported only when such a file comes.
_READERS = {
    Kind.TORCH_JSON: "kineto",
    Kind.NSYS_REPORT: "nsys.rep",
    Kind.NCU: "ncu",
    Kind.SQLITE: "any_database",
    Kind.XPLANE: "xla.xplane",
    Kind.XLA_JSON: "xla.trace_json",
    Kind.ROCPROF_JSON: "rocprof.results_json",
}
_STREAMED = (Kind.TORCH_JSON, Kind.XLA_JSON)  # They are decoded as they are unpacked. The others are read out of order.
_SIEVED = (Kind.TORCH_JSON, Kind.NSYS_REPORT, Kind.SQLITE)  # Their readers take a `Sieve` too.


class _Plain(NamedTuple):
    """A file with its compression taken off."""

    kind: Kind
    content: Any  # A path or, for a kind that is streamed, perhaps chunks of bytes.
    progress: Progress


def read(
    path: Path,
    progress: Progress | None = None,
    tables: Sequence[Path] = (),
    window_ns: tuple[int, int | None] | None = None,
) -> "Recording":
    """Read a trace of any format. `progress` is called with the share done, 0 to 1.

    Where `path` is one of rocprofv3's CSV tables, `tables` are the others of its run. With `window_ns`, which counts
    from the trace's first event, the recording may be an `excerpt`.
    """
    warnings: list[str] = []
    recording: Recording
    with _opened(path, warnings, progress or (lambda _: None)) as plain:
        if plain.kind is Kind.ARCHIVE:
            raise ForeignFile("is an archive; give its own path, so that it opens as a folder")
        if plain.kind is Kind.ROCPROF_CSV:
            from tracekit.readers.rocprof import csv_tables

            first = csv_tables.read_table(plain.content, plain.progress)
        else:
            reader = import_module(f"tracekit.readers.{_READERS[plain.kind]}").read
            if window_ns and plain.kind in _SIEVED and path.is_file():  # A pipe could not be read again.
                from tracekit.readers.sieve import Sieve

                recording = reader(plain.content, plain.progress, Sieve(*window_ns))
            else:
                recording = reader(plain.content, plain.progress)
    if plain.kind is Kind.ROCPROF_CSV:
        others = []
        for table in tables:
            with _opened(table, warnings, lambda _: None) as other:
                others.append(csv_tables.read_table(other.content))
        with _errors_of(path):
            recording = csv_tables.joined([first, *others], path.name)
    from tracekit.readers.validate import drop_impossible

    recording.warnings = warnings + recording.warnings
    if unwrap.CUT_OFF in warnings or (recording.manifest and not recording.manifest.complete):
        recording.partial = True
    drop_impossible(recording)
    recording.compact()
    return recording


def unpack(archive: Path, folder: Path) -> None:
    from tracekit.readers import archives

    with _opened(archive, [], lambda _: None) as plain:
        archives.unpack(plain.content, folder, archive.stat().st_size)


def start_of(path: Path) -> tuple[Kind | None, bytes]:
    """A file's kind and its first plain bytes. The kind is None for what tracekit does not read, and for a pipe."""
    try:
        if path.is_file():
            with path.open("rb") as file:
                kind, chunks = unwrap.unwrapped(_chunks(file), [])
                return kind, next(chunks)[: detect.HEAD_BYTES]
    except (TracekitError, OSError):
        pass
    return None, b""


def looks_like_trace(path: Path) -> bool:
    """Whether the start of a file is that of a trace, whole or not."""
    kind, head = start_of(path)
    if kind is Kind.TORCH_JSON:
        return any(key in head for key in (b'"traceEvents"', b'"deviceProperties"', b'"ph"'))
    return kind not in (None, Kind.ARCHIVE)


def of_other_profiler(path: Path) -> str | None:
    """What to say of a file that another profiler wrote."""
    try:
        with path.open("rb") as file:
            return other_profilers.refusal(file.read(detect.HEAD_BYTES))
    except OSError:
        return None


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: file.read(detect.HEAD_BYTES), b"")


@contextmanager
def _errors_of(path: Path) -> Iterator[None]:
    try:
        yield
    except TracekitError as error:
        raise type(error)(f"{path}: {error}") from None
    except FileNotFoundError:
        raise TracekitError(f"{path}: no such file; check the path") from None
    except OSError as error:
        raise TracekitError(
            f"{path}: cannot be read ({error.strerror or error}); check it and its permissions"
        ) from None


@contextmanager
def _opened(path: Path, warnings: list[str], progress: Progress) -> Iterator[_Plain]:
    with _errors_of(path), path.open("rb") as file:
        size = path.stat().st_size if path.is_file() else 0  # A pipe has none.
        if size:
            if isinstance(kind := detect.identify(file.read(detect.HEAD_BYTES)), Kind):
                yield _Plain(kind, path, progress)
                return
            file.seek(0)
        read_bytes = 0

        def packed() -> Iterator[bytes]:
            nonlocal read_bytes
            for chunk in _chunks(file):
                read_bytes += len(chunk)
                yield chunk

        def share() -> float:
            return min(read_bytes / size, 1) if size else 0

        kind, chunks = unwrap.unwrapped(packed(), warnings)
        chunks = _within_limits(chunks, lambda: read_bytes)
        if kind in _STREAMED:
            yield _Plain(kind, chunks, lambda _: progress(share()))
            return
        with _copied(chunks, lambda: progress(share() / 2)) as copy:
            yield _Plain(kind, copy, lambda done: progress((1 + done) / 2))


@contextmanager
def _copied(chunks: Iterator[bytes], after_chunk: Callable[[], None]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tracekit-") as folder:
        copy = Path(folder) / "trace"
        try:
            with copy.open("wb") as target:
                for chunk in chunks:
                    target.write(chunk)
                    after_chunk()
        except OSError as error:
            raise TracekitError(
                f"cannot be unpacked in {Path(folder).parent} ({error.strerror}); set TMPDIR to a folder with room"
            ) from None
        yield copy


def _within_limits(chunks: Iterator[bytes], packed_bytes: Callable[[], int]) -> Iterator[bytes]:
    plain_bytes = 0
    for chunk in chunks:
        plain_bytes += len(chunk)
        limits.check_unpacked(plain_bytes, packed_bytes())
        yield chunk
