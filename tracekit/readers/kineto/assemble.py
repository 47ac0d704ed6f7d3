"""Turns decoded pieces into the frames of `schema`."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tracekit.model import schema
from tracekit.model.frameworks import ACCUMULATE_GRAD
from tracekit.readers.frames import table
from tracekit.readers.kineto import header, launch_arguments, signature
from tracekit.readers.kineto.decode import ALLOCATION_NUMBERS, Columns, decode_event
from tracekit.readers.sieve import Sieve

_TEXT = ("name", "inputs", "collective", "group", "members", "caller")
_NOT_IN_SIGNATURE = ("kind", "start_ns", "end_ns", "instruction")
_SIGNATURE: schema.Schema = {
    **{name: dtype for name, dtype in schema.GPU_OPS.items() if name not in _NOT_IN_SIGNATURE},
    **dict.fromkeys(_TEXT, schema.NAME),
    "role": pl.Enum(sorted(set(signature.ROLES.values()))),
    "thread": pl.Int64,
    "collective_bytes": pl.Int64,
    "group_size": pl.Int32,
    "group_sequence": pl.Int64,
    "peer": pl.Int64,
    "path_repaired": pl.Boolean,
}
_HOST = ["name", "process", "thread"]
_PIECES_AT_ONCE = 8  # Each query wakes threads, which take cores from the decoders.
_MINUTE_NS = 60 * 10**9


class Events:
    """Every event's times, correlation id and signature, in the order of the file."""

    def __init__(self, sieve: Sieve | None = None) -> None:
        self._sieve = sieve
        self._has_role: list[bool] = []  # Of each signature.
        self._gradients: list[int] = []  # Their codes.
        self._codes: dict[bytes, int] = {}
        self._rows: list[dict[str, Any]] = []
        self._signatures: list[pl.DataFrame] = []
        self._unparsed: list[tuple[NDArray[np.uint32], bytes]] = []  # A piece's codes and numbers.
        self._parts: list[pl.DataFrame] = []
        self._allocations: list[pl.DataFrame] = []
        self.categories: set[str | None] = set()
        self.pid_labels: set[str] = set()

    def add(self, columns: Columns) -> None:
        for text in columns.signatures:
            if text not in self._codes:
                self._codes[text] = len(self._codes)
                event = decode_event(text)
                self.categories.add(event.cat)
                if isinstance(event.pid, str):
                    self.pid_labels.add(event.pid)
                self._rows.append(signature.describe(event))
                self._has_role.append(self._rows[-1]["role"] is not None)
                if event.name == ACCUMULATE_GRAD:
                    self._gradients.append(self._codes[text])
        if len(self._rows) > 20_000:
            self._store_rows()
        codes = np.array([self._codes[text] for text in columns.signatures], np.uint32)
        if columns.codes:
            self._unparsed.append((codes[np.asarray(columns.codes)], columns.numbers))
        if len(self._unparsed) >= _PIECES_AT_ONCE:
            self._parse_numbers()
        if columns.allocations:
            numbers, width = _split(columns.allocations).cast(pl.Int64, strict=False), len(ALLOCATION_NUMBERS)
            sizes = {name: numbers.gather_every(width, offset) for offset, name in enumerate(ALLOCATION_NUMBERS)}
            self._allocations.append(pl.DataFrame(sizes))

    def _parse_numbers(self) -> None:
        codes = np.concatenate([np.empty(0, np.uint32), *(codes for codes, _ in self._unparsed)])
        texts = _split(b"\0".join(numbers for _, numbers in self._unparsed)).head(3 * len(codes))
        self._unparsed.clear()
        # Microseconds with three decimals are stored as whole nanoseconds, and a correlation id as 1,000 times itself.
        nanoseconds = texts.cast(pl.Decimal(19, 3), strict=False).to_physical()
        start, duration, correlation = (nanoseconds.gather_every(3, offset) for offset in range(3))
        part = {
            "code": pl.Series(codes),
            "start_ns": start.cast(pl.Int64, strict=False),
            "end_ns": (start + duration).cast(pl.Int64, strict=False),
            "correlation": (correlation // 1000).cast(pl.Int64, strict=False),
        }
        self._parts.append(self._sieved(pl.DataFrame(part)))

    def _sieved(self, events: pl.DataFrame) -> pl.DataFrame:
        """A trace of memory is needed whole."""
        if self._sieve is None or self._allocations:
            return events
        codes = events["code"].to_numpy()
        starts = events["start_ns"].fill_null(0).to_numpy()
        ends = np.where(np.array(self._has_role, np.bool_)[codes], events["end_ns"].fill_null(0).to_numpy(), starts)
        self._sieve.notice(starts, ends)
        return events.filter(self._sieve.keeps("events", starts, ends, [codes], np.isin(codes, self._gradients)))

    def allocations(self, events: pl.DataFrame, signatures: pl.DataFrame) -> pl.DataFrame:
        """Those on a GPU, from what `finish` gave."""
        if not self._allocations:
            return schema.conform(schema.ALLOCATIONS)
        memory = events.filter(role="memory").hstack(pl.concat(self._allocations))
        memory = memory.hstack(signatures.select("process", "thread", "device")[memory["code"]])
        return schema.conform(schema.ALLOCATIONS, memory.drop_nulls(["device", "start_ns", "bytes", "allocated_bytes"]))

    def _store_rows(self) -> None:
        self._signatures.append(table(self._rows, _SIGNATURE).drop("correlation"))
        self._rows = []

    def finish(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The events, and the signatures that their `code` indexes."""
        self._store_rows()
        self._parse_numbers()
        self._codes.clear()
        signatures = pl.concat(self._signatures, rechunk=True)
        events = pl.concat(self._parts).with_row_index("position")
        self._parts.clear()
        return events.hstack([signatures["role"][events["code"]]]), signatures


def _split(numbers: bytes) -> pl.Series:
    """The CSV reader does this in half the time of `str.split`."""
    lines = b"".join((b"number\0", numbers.replace(b'"', b""), b"\0"))
    return pl.read_csv(lines, eol_char="\0", separator="\1", quote_char=None, infer_schema=False).to_series()


def fill(recording: schema.Recording, events: pl.DataFrame, signatures: pl.DataFrame, *, old_categories: bool) -> None:
    events = _without_unset_clock(events)

    def select(roles: list[str], columns: list[str]) -> pl.DataFrame:
        chosen = schema.compact(events.filter(pl.col("role").is_in(roles))).rechunk()
        if len(chosen) < schema.LONG:
            return chosen.hstack(signatures[columns][chosen["code"]])
        # What is the same in all of these events need not be gathered.
        is_own = signatures["role"].is_in(roles).fill_null(False)
        own = schema.compact(signatures[columns].filter(is_own), len(chosen))
        return pl.concat([chosen, own[(is_own.cum_sum() - 1)[chosen["code"]]]], how="horizontal")

    spans = select(["op", "annotation"], [*_HOST, "inputs"])
    calls = select(["api"], _HOST)
    work = select(
        signature.GPU_ROLES, [name for name in signatures.columns if name not in ("role", "inputs", "thread", "caller")]
    )
    python_calls = select(["python"], [*_HOST, "caller"])
    work = launch_arguments.with_process(work, calls, [spans, python_calls], recording.warnings)
    work = launch_arguments.with_hip_arguments(work, calls, signatures)
    name = (
        pl.when(pl.col("role") == "kernel")
        .then("name")
        .when(pl.col("role") == "memset")
        .then(pl.lit("Memset", schema.NAME))
        .otherwise(("Memcpy " + pl.col("direction").cast(pl.String)).fill_null("Memcpy").cast(schema.NAME))
    )
    recording.gpu_ops = schema.conform(
        schema.GPU_OPS, work.with_columns(name=name, kind=pl.col("role").cast(pl.String))
    )
    recording.api_calls = schema.conform(schema.API_CALLS, calls)
    recording.spans = schema.conform(
        schema.SPANS,
        spans.with_columns(
            sequence=pl.when(pl.col("correlation") >= 0).then("correlation"),
            kind=_span_kind(signatures, old_categories=old_categories),
        ),
    )
    recording.python_calls = schema.conform(schema.PYTHON_CALLS, python_calls)
    # A sync record is on the GPU's track, and so does not name its process.
    syncs = select(["sync"], ["stream", "launcher"]).filter(pl.col("stream") >= 0)
    if len(syncs):
        callers = calls.select("process", "correlation").unique("correlation", keep="none")
        syncs = syncs.join(callers, on="correlation", how="left").with_columns(
            process=pl.coalesce("launcher", "process")
        )
        recording.syncs = schema.conform(schema.SYNCS, syncs.drop_nulls("process"))
    # Kineto files these under process -1 and thread 0.
    overhead = select(["overhead"], [*_HOST, "launcher"]).with_columns(
        process=pl.coalesce("launcher", pl.when(pl.col("process") > 0).then("process")),
        thread=pl.when(pl.col("process") > 0, pl.col("thread") != 0).then("thread"),
    )
    recording.overhead = schema.conform(schema.OVERHEAD, overhead)
    recording.collectives = schema.conform(
        schema.COLLECTIVES, launch_arguments.collectives(work, calls, spans, signatures)
    )


def _without_unset_clock(events: pl.DataFrame) -> pl.DataFrame:
    """A record that CUPTI could not time is written at 0. In a trace that was shifted to start there, 0 is a time."""
    start = pl.col("start_ns")
    timed = start.filter(start > 0)
    # Far: ten times the trace's length, and over a minute.
    far_from_zero = timed.min() // 10 > pl.max_horizontal(_MINUTE_NS // 10, timed.max() - timed.min())
    return events.with_columns(start_ns=pl.when((start <= 0) & far_from_zero).then(None).otherwise(start))


def _span_kind(signatures: pl.DataFrame, *, old_categories: bool) -> pl.Expr:
    """Before user_annotation existed, record_function spans were cpu_op too, and only their names tell them apart."""
    ops = signatures.filter(pl.col("role") == "op")["name"].unique().cast(pl.String)
    may_be_mixed = old_categories or ops.str.contains(r"^(ProfilerStep|Optimizer\.step)#").any()
    category_decides = not may_be_mixed or (signatures["role"] == "annotation").any()
    op, annotation = (pl.lit(kind, schema.SPAN_KIND) for kind in ("op", "annotation"))
    return pl.when((pl.col("role") == "op") & category_decides).then(op).otherwise(annotation)


def place_in_job(recording: schema.Recording, job: header.Job, labelled_ranks: dict[int, int]) -> None:
    """A merged file has the header of one of its ranks, of which only the world's size holds for all."""
    processes = schema.distinct(recording.gpu_ops, "process").sort().to_list()
    if len(processes) == 1:
        recording.rank = labelled_ranks.get(processes[0]) if job.rank is None else job.rank
        listed = pl.col("group").replace_strict(job.members, default=None, return_dtype=pl.String)
        recording.collectives = recording.collectives.with_columns(members=pl.coalesce("members", listed))
    ranks = [recording.rank] if len(processes) == 1 else [labelled_ranks.get(process) for process in processes]
    rows = [(process, rank, job.world_size) for process, rank in zip(processes, ranks, strict=True)]
    recording.processes = pl.DataFrame(rows, schema=schema.PROCESSES, orient="row")


def threads(named: Iterable[bytes], pids: dict[int, int]) -> pl.DataFrame:
    rows = {}
    for event in map(decode_event, named):
        name = signature.value(signature.arguments(event).name)
        if (
            event.name == "thread_name"
            and isinstance(name, str)
            and not re.match(r"(stream|Device) -?\d|thread -?\d+\s*$", name)
        ):
            wrapped = re.fullmatch(r"thread -?\d+ \((.*)\)\s*", name, re.DOTALL)
            process = signature.identifier(event.pid)
            key = pids.get(process, process), signature.identifier(event.tid)
            rows[key] = wrapped[1] if wrapped else name
    return pl.DataFrame([(*key, name) for key, name in rows.items()], schema=schema.THREADS, orient="row")


def gpus(recording: schema.Recording, described: dict[int, dict[str, Any]]) -> pl.DataFrame:
    used = set(recording.gpu_ops.select("process", "device").unique().drop_nulls().iter_rows())
    processes = {process for process, _ in used} or set(recording.api_calls["process"].unique())
    # ROCm numbers its events by agent, CPUs included, so they need not match the list. Identical GPUs leave no doubt.
    models = list(described.values())
    common_model = models[0] if models and all(model == models[0] for model in models) else None
    if not used:
        used = {(process, device) for process in processes for device in described}
    rows = []
    for process, device in sorted(used):
        if model := common_model or described.get(device):
            rows.append({"process": process, "device": device, **model})
    return table(rows, schema.GPUS)
