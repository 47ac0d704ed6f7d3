"""Reads `.nsys-rep` and `.qdrep` files directly, or through an installed nsys if they are not as expected."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from google.protobuf.message import DecodeError

from tracekit.readers.nsys.decoded import Events, downcast, merge, sieved
from tracekit.readers.nsys.rep import checks, container, context, event_batches
from tracekit.readers.sieve import Sieve
from tracekit.readers.wire import Unexpected
from tracekit.system import parallel

if TYPE_CHECKING:
    from tracekit.model.schema import Recording

_JOB_BATCHES = 8


def read(path: Path, progress: Callable[[float], None] | None = None, sieve: Sieve | None = None) -> "Recording":
    try:
        return read_directly(path, progress, sieve)
    except Unexpected as reason:
        from tracekit.readers.nsys.rep import fallback

        return fallback.read(path, str(reason), progress)


def read_directly(
    path: Path, progress: Callable[[float], None] | None = None, sieve: Sieve | None = None
) -> "Recording":
    try:
        with path.open("rb") as file:
            frames = container.frames(file)
            jobs = [
                (path, frames.batches[at : at + _JOB_BATCHES]) for at in range(0, len(frames.batches), _JOB_BATCHES)
            ]
            with parallel.mapped(_decode, jobs, jobs_per_worker=4) as parts:
                from tracekit.readers.nsys.to_recording import recording  # polars loads while the workers decode.

                settings, declared, *tail = (container.content(file, f) for f in frames.settings + frames.tail[:4])
                totals = context.Totals.FromString(declared)
                report_context = context.decode(settings, totals, *tail)
                kept = (sieved(part, sieve) for part in parts)
                events = merge(kept, lambda done: progress(done / len(jobs)) if progress else None)
        checks.check(events, report_context, totals)
    except DecodeError:
        raise Unexpected("part of it is not protobuf") from None
    result = recording(events, report_context)
    result.excerpt = sieve.excerpt if sieve else None
    if frames.cut:
        warning = "The report is cut off near its end. All its events were salvaged"
        if len(frames.tail) < 3:  # Strings, thread names and target information.
            warning += ", but the names of its GPUs or threads are lost"
            result.partial = True
        result.warnings.insert(0, f"{warning}.")
    return result


def _decode(job: tuple[Path, list[container.Frame]]) -> Events:
    path, batches = job
    with path.open("rb") as file:
        return downcast(merge(event_batches.decode(container.content(file, frame)) for frame in batches))
