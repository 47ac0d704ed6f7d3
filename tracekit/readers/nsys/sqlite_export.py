"""Reads the SQLite export of an Nsight Systems report. Tables and columns come and go between releases."""

import struct
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tracekit.errors import ForeignFile, TracekitError
from tracekit.readers import detect
from tracekit.readers.database import Database, opened
from tracekit.readers.nsys.decoded import (
    CALL_CLASSES,
    COLUMNS,
    Context,
    Events,
    Gpu,
    Notice,
    Payload,
    downcast,
    merge,
    sieved,
    text,
)
from tracekit.readers.sieve import Sieve
from tracekit.system import parallel

if TYPE_CHECKING:
    from tracekit.model.schema import Recording

_TABLES = {
    "CUPTI_ACTIVITY_KIND_KERNEL": "kernels",
    "CUPTI_ACTIVITY_KIND_MEMCPY": "copies",
    "CUPTI_ACTIVITY_KIND_MEMSET": "memsets",
    "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": "graphs",
    "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION": "syncs",
    "CUPTI_ACTIVITY_KIND_RUNTIME": "calls",
    "CUPTI_ACTIVITY_KIND_OVERHEAD": "overhead",
    "PROFILER_OVERHEAD": "overhead",
    "NVTX_EVENTS": "nvtx",
}
_GPU_FIGURES = ("memoryBandwidth", "l2CacheSize", "smCount", "computeMajor", "computeMinor")  # As in `Gpu`.
_OLD_GPU_FIGURES = ("l2CacheSize", "numMultiprocessors", "computeCapabilityMajor", "computeCapabilityMinor")
_BLOB_HEADER = struct.Struct("<8xqqq")  # After a count of payloads, the first one's schema, size and offset.


class _Job(NamedTuple):
    path: Path
    table: str
    rows: str  # A condition.


def read(path: Path, progress: Callable[[float], None] | None = None, sieve: Sieve | None = None) -> "Recording":
    with opened(path) as export:
        _check_is_export(export)
        jobs = [_Job(path, table, rows) for table in _TABLES for rows in export.batches(table)]
        with parallel.mapped(_decode, jobs, jobs_per_worker=6) as parts:
            from tracekit.readers.nsys.to_recording import recording  # polars loads while the workers decode.

            context = _context(export)
            if sieve:
                _notice_first_events(export, sieve)
            kept = (sieved(part, sieve) for part in parts)
            events = merge(kept, lambda done: progress(done / len(jobs)) if progress else None)
        notices = export.rows("DIAGNOSTIC_EVENT", ["severity", "globalPid"], "text")
        events.notices = [Notice(severity or 0, pid or 0, text(message or b"")) for severity, pid, message in notices]
    result = recording(events, context)
    result.excerpt = sieve.excerpt if sieve else None
    return result


def _notice_first_events(export: Database, sieve: Sieve) -> None:
    """Tables are decoded one after another, and the trace's first event may be in the last."""
    for table in _TABLES:
        for rows in export.batches(table)[:1]:
            sieve.notice(*export.arrays(table, ["start", "end"], rows).values())


def _check_is_export(export: Database) -> None:
    if not {"id", "value"} <= export.columns("StringIds"):
        if export.tables & _TABLES.keys():
            raise TracekitError("is an nsys export that lacks the StringIds table; export it again, with every table")
        raise ForeignFile(f"is an SQLite database, but not of Nsight Systems or rocprofv3; {detect.WANTED}")
    for table in sorted(export.tables & _TABLES.keys()):
        if not {"start", "end"} <= export.columns(table):
            raise TracekitError(f"is an nsys export whose {table} has no times; export it again, or give the .nsys-rep")


def _decode(job: _Job) -> Events:
    table, name = job.table, _TABLES[job.table]
    events = Events()
    with opened(job.path) as export:
        where = job.rows
        if name == "calls" and "eventClass" in export.columns(table):
            where += f" AND eventClass IN {CALL_CLASSES[name]}"
        events.tables[name] = dict(export.arrays(table, COLUMNS[name], where))
        if name == "nvtx" and (rows := export.rows(table, [], "text", where=where)):
            texts = [raw.replace(b"\0", b"") if raw else b"" for (raw,) in rows]
            events.texts = [text(b"\0".join(texts)) + "\0"]
        if name == "nvtx" and "binaryData" in export.columns(table):
            where += f" AND length(binaryData) >= {_BLOB_HEADER.size}"
            for start, thread, blob in export.rows(table, ["start", "globalTid"], "binaryData", where=where):
                schema, size, at = _BLOB_HEADER.unpack_from(blob)
                events.payloads.append(Payload(start, thread, schema, blob[at : at + size]))
    return downcast(events)


def _gpus(export: Database) -> list[Gpu]:
    """Until 2021 the id was `deviceId`, and the figures stood in a table of their own."""
    rows = export.rows("TARGET_INFO_CUDA_GPU", _OLD_GPU_FIGURES, "name")
    old_figures = {name: [None, *figures] for *figures, name in rows}  # They lack the first, the bandwidth.
    gpus = []
    for id, old_id, *figures, name in export.rows("TARGET_INFO_GPU", ["id", "deviceId", *_GPU_FIGURES], "name"):
        gpus.append(Gpu(old_id if id is None else id, text(name or b"") or None, *old_figures.get(name, figures)))
    return gpus


def _context(export: Database) -> Context:
    context = Context({id: value for id, value in export.rows("StringIds", ["id"], "value") if value is not None})
    context.thread_names = dict(export.rows("ThreadNames", ["globalTid", "nameId"]))
    context.gpus = _gpus(export)
    devices = export.rows("TARGET_INFO_CUDA_DEVICE", ["pid", "cudaId", "gpuId"])
    context.gpu_ids = {(process, index): id for process, index, id in devices}
    entries = export.rows("NVTX_PAYLOAD_SCHEMA_ENTRIES", ["schemaId", "offset"], "name")
    context.offsets = {(schema, name): offset or 0 for schema, offset, name in entries}
    for (epoch_ns,) in export.rows("TARGET_INFO_SESSION_START_TIME", ["utcEpochNs"])[:1]:
        context.epoch_ns = epoch_ns
    for start_ns, stop_ns in export.rows("ANALYSIS_DETAILS", ["startTime", "stopTime"])[:1]:
        context.session_ns = (start_ns or 0, stop_ns or 0)
    return context
