"""Decoded Nsight Systems tables to the frames of `schema`: the step that reports and their exports share."""

import re
from typing import Any

import numpy as np
import polars as pl

from tracekit.errors import TracekitError
from tracekit.model import profilers, schema
from tracekit.model.manifest import NOTES_PREFIX
from tracekit.readers import frames
from tracekit.readers.nsys import notices, nvtx_spans
from tracekit.readers.nsys.decoded import COLUMNS, NULL, Context, Events, Gpu, process_of, text, thread_of

_DIRECTIONS = {1: "HtoD", 2: "DtoH", 3: "HtoD", 4: "DtoH", 5: "DtoD", 6: "DtoD", 7: "DtoD", 8: "DtoD", 9: "HtoH"}
_DIRECTIONS |= {10: "PtoP", 11: "HtoD", 12: "DtoH", 13: "PtoP"}  # From 11 on, unified memory's own migrations.
_MEMORY = {0: "pageable", 1: "pinned", 2: "device", 3: "device", 4: "managed", 5: "device", 6: "managed"}
_DISPLAY_ADAPTER = re.compile(r"Intel|AMD|Radeon|Microsoft")  # Windows lists these too.
_NO_STREAM = 2**32 - 1  # In a sync of a context or an event.
_UNNAMED = "[unnamed]"


def recording(events: Events, context: Context) -> schema.Recording:
    """Empties `events.tables` as it goes, so that nothing is held twice."""
    result = schema.Recording(profilers.NSYS, epoch_ns=context.epoch_ns)
    names = _Names(context)
    result.gpu_ops = _gpu_ops(events, names)
    calls, overhead, nvtx = (_table(events, name) for name in ("calls", "overhead", "nvtx"))
    result.api_calls = _conform(schema.API_CALLS, calls, name=names.of(calls["nameId"]), correlation="correlationId")
    result.overhead = _conform(schema.OVERHEAD, overhead, name=names.of(overhead["nameId"]))
    syncs = _table(events, "syncs").filter(pl.col("streamId").is_between(0, _NO_STREAM - 1))
    result.syncs = _conform(schema.SYNCS, syncs, correlation="correlationId", stream="streamId")
    registered = names.of(nvtx["textId"], default=None).cast(pl.String)
    texts = pl.Series(events.texts, dtype=pl.String).str.strip_suffix("\0").str.split("\0").explode()
    events.texts.clear()
    nvtx = nvtx.with_columns(text=texts.zip_with(texts != "", registered))
    nvtx = nvtx_spans.fill(result, nvtx, context)
    if events.payloads:
        from tracekit.readers.nsys import nccl_payloads

        nccl_payloads.fill(result, nvtx, events.payloads, context)
    result.threads = _threads([calls, nvtx], context)
    result.gpus = _gpus(result.gpu_ops, context)
    notices.fill(result, events.notices)
    _add_notes(result, context)
    if names.missing:
        result.warnings.append(f"Names are missing from the table of strings ({names.missing:,}): see {_UNNAMED}.")
    return result


def _add_notes(result: schema.Recording, context: Context) -> None:
    if found := next((string for string in context.strings.values() if string.startswith(NOTES_PREFIX)), None):
        from tracekit.readers import embedded_manifest

        try:
            result.notes = embedded_manifest.notes_from_json(found.removeprefix(NOTES_PREFIX))
        except TracekitError as error:
            result.warnings.append(str(error))


class _Names:
    """Looks each distinct string id up once."""

    def __init__(self, context: Context) -> None:
        self._strings, self.missing = context.strings, 0

    def of(self, ids: pl.Series, default: str | None = _UNNAMED) -> pl.Series:
        used = ids[ids.arg_unique()].drop_nulls().sort()
        if ids.dtype in (pl.Int8, pl.Int16) and used[0] >= 0:  # As a rule. A table is ten times as quick as a search.
            rows = used.search_sorted(pl.Series(np.arange(used[-1] + 1)))[ids.cast(pl.get_index_type())]
        else:
            rows = used.search_sorted(ids)
        found = [self._strings.get(id) for id in used]
        self.missing += found.count(None)
        names = pl.Series([_UNNAMED if name is None else text(name) for name in found] + [default], dtype=schema.NAME)
        return names[rows.set(ids.is_null(), len(used)) if ids.null_count() else rows]


def _table(events: Events, name: str) -> pl.DataFrame:
    columns = events.tables.pop(name, None) or {column: np.empty(0, np.int64) for column in COLUMNS[name]}
    gaps = [column for column, values in columns.items() if values.min(initial=0) == NULL]
    frame = pl.DataFrame(columns).with_columns(pl.when(pl.col(column) != NULL).then(column) for column in gaps)
    frame = schema.compact(frame)
    id_column = "globalPid" if "globalPid" in columns else "globalTid"
    global_id = pl.col(id_column).cast(pl.Int64)
    if schema.is_compact(frame, id_column):  # Dividing the column would spell it out.
        global_id = global_id.first()
    parts = {"process": process_of(global_id)} | ({"thread": thread_of(global_id)} if id_column == "globalTid" else {})
    frame = frame.with_columns(pl.col("start", "end", id_column).cast(pl.Int64), **parts)
    return frame.rename({"start": "start_ns", "end": "end_ns"})


def _conform(wanted: schema.Schema, table: pl.DataFrame, **columns: pl.Expr | pl.Series | str) -> pl.DataFrame:
    return frames.fitted(wanted, table.with_columns(**columns))


def _gpu_ops(events: Events, names: _Names) -> pl.DataFrame:
    """In order of time. The analysis needs that, and would otherwise keep a sorted copy."""
    ops = schema.compact(pl.concat(_of_each_kind(events, names), how="diagonal_relaxed")).rechunk()
    ops = ops[np.argsort(ops["start_ns"].to_numpy(), kind="stable")]
    return frames.fitted(schema.GPU_OPS, ops)


def _of_each_kind(events: Events, names: _Names) -> list[pl.DataFrame]:
    """With the names of the schema's columns. Their numbers are still narrow, and so quicker to put in order."""

    def part(kind: str, table: pl.DataFrame, name: pl.Expr | pl.Series, **columns: pl.Expr | str) -> pl.DataFrame:
        common = {"device": "deviceId", "stream": "streamId", "correlation": "correlationId"}
        table = table.with_columns(kind=pl.lit(kind, schema.GPU_KIND), name=name.cast(schema.NAME), **common, **columns)
        return table.select(column for column in table.columns if column in schema.GPU_OPS)

    def memory(column: str) -> pl.Expr:
        return pl.col(column).replace_strict(_MEMORY, default=None, return_dtype=schema.MEMORY)

    kernels, copies, memsets, graphs = (_table(events, name) for name in ("kernels", "copies", "memsets", "graphs"))
    direction = pl.col("copyKind").replace_strict(_DIRECTIONS, default=None, return_dtype=schema.DIRECTION)
    parts = [
        part(
            "kernel",
            kernels,
            names.of(kernels.select(pl.coalesce("demangledName", "shortName")).to_series()),
            **{f"{level}_{axis}": level + axis.upper() for level in ("grid", "block") for axis in "xyz"},
            registers="registersPerThread",
            shared_bytes=pl.col("staticSharedMemory").cast(pl.Int64) + pl.col("dynamicSharedMemory"),
        ),
        part(
            "copy",
            copies,
            pl.concat_str(pl.lit("Memcpy"), direction, separator=" ", ignore_nulls=True),
            direction=direction,
            source_memory=memory("srcKind"),
            target_memory=memory("dstKind"),
        ),
        part("memset", memsets, pl.lit("Memset"), target_memory=memory("memKind")),
        part("graph", graphs, pl.lit("Graph")),
    ]
    return [each for each in parts if len(each)] or parts


def _threads(hosts: list[pl.DataFrame], context: Context) -> pl.DataFrame:
    """Only those with events: a report names every thread on the machine."""
    ids = pl.concat(events.select(pl.col("globalTid").rle().struct.field("value")) for events in hosts)["value"]
    rows = [
        (process_of(id), thread_of(id), text(name))
        for id in ids.drop_nulls().unique()
        if (name := context.strings.get(context.thread_names.get(id, -1)))
    ]
    return pl.DataFrame(rows, schema=schema.THREADS, orient="row")


def _gpus(ops: pl.DataFrame, context: Context) -> pl.DataFrame:
    """Where no table maps a process's index to a GPU, only what holds for all of the machine's GPUs is known."""
    gpus = [gpu for gpu in context.gpus if not _DISPLAY_ADAPTER.search(gpu.name or "")]
    used = ops.select(pl.struct("process", "device").rle().struct.field("value")).unnest("value").unique().rows()
    saw_several_gpus = {process for process, index in used if index}
    rows = []
    for process, index in used or context.gpu_ids:
        id = context.gpu_ids.get((process, index))
        row = _in_common([gpu for gpu in gpus if id in (None, gpu.id)])
        if id is None and process not in saw_several_gpus:  # The list may lack some of those that it saw.
            id = row.get("id")
        rows.append({**row, "process": process, "device": index, "physical": id})
    return _conform(schema.GPUS, pl.DataFrame(rows, schema=dict.fromkeys(schema.GPUS, pl.Int64) | {"name": pl.String}))


def _in_common(gpus: list[Gpu]) -> dict[str, Any]:
    """The fields on which all of `gpus` agree."""
    common = {}
    for name in Gpu._fields:
        values = {getattr(gpu, name) for gpu in gpus}
        if len(values) == 1:
            common[name] = values.pop()
    return common
