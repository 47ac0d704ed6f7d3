"""What both Nsight Systems readers decode: plain columns, under the names that the SQLite export gives them.

Neither polars nor the schema is imported here, so that decoding can go on while they load.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tracekit.model.frameworks import ACCUMULATE_GRAD
from tracekit.readers.sieve import Sieve

NULL = -(2**63)  # In a column, a value that the report lacks.
Column = NDArray[np.signedinteger[Any]]
Table = dict[str, Column]
Id = TypeVar("Id", bound=Any)  # A number, or an expression of polars.
_IDS = 1 << 24  # A global id is a machine, a process and a thread; the last two have 24 bits each.

_GPU_EVENT = ("start", "end", "correlationId", "deviceId", "streamId", "globalPid")
LAUNCH = ("gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ")
_RESOURCES = ("staticSharedMemory", "dynamicSharedMemory", "registersPerThread")
COLUMNS = {
    "kernels": (*_GPU_EVENT, "demangledName", "shortName", *LAUNCH, *_RESOURCES),
    "copies": (*_GPU_EVENT, "bytes", "copyKind", "srcKind", "dstKind"),
    "memsets": (*_GPU_EVENT, "bytes", "memKind"),
    "graphs": _GPU_EVENT,
    "syncs": _GPU_EVENT,
    "calls": ("start", "end", "correlationId", "nameId", "globalTid"),
    "overhead": ("start", "end", "nameId", "globalTid"),
    "nvtx": ("start", "end", "eventType", "textId", "globalTid", "domainId"),
}
_OF_A_KIND = ("demangledName", "nameId", "eventType", "domainId", "copyKind", "deviceId", "globalPid", "globalTid")
# Runtime and driver; the profiler's own work, the driver's compiler and the driver's other delays.
CALL_CLASSES = {"calls": (0, 1), "overhead": (3, 102, 103)}


class Notice(NamedTuple):
    """One of the profiler's diagnostics."""

    severity: int
    global_pid: int
    text: str


class Payload(NamedTuple):
    """The binary data of an NVTX event."""

    start: int
    global_tid: int
    schema: int
    data: bytes


@dataclass
class Events:
    """Some or all of a report's events."""

    tables: dict[str, Table] = field(default_factory=dict)  # Keyed as COLUMNS. An empty one may be left out.
    # Runs of C strings, each with its zero, one for each row of "nvtx". It is empty where the row has a textId.
    texts: list[str] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    payloads: list[Payload] = field(default_factory=list)
    count: int = 0  # Of every type, read or not; for a report only.


class Gpu(NamedTuple):
    id: int
    name: str | None
    bandwidth_bytes_s: int | None = None
    l2_bytes: int | None = None
    sms: int | None = None
    compute_major: int | None = None
    compute_minor: int | None = None


@dataclass
class Context:
    """What a report says besides its events."""

    strings: Mapping[int, bytes] = field(default_factory=dict)  # Holds secrets too: look up only what events name.
    thread_names: dict[int, int] = field(default_factory=dict)  # Global thread id to string id.
    gpus: list[Gpu] = field(default_factory=list)
    gpu_ids: dict[tuple[int, int], int] = field(default_factory=dict)  # Process and CUDA index to `Gpu.id`.
    offsets: dict[tuple[int, bytes], int] = field(default_factory=dict)  # In a payload, by schema and entry name.
    epoch_ns: int | None = None
    session_ns: tuple[int, int] | None = None  # Its start and stop on the system's clock.


class _GrowingColumn:
    """Pieces that were kept to be joined at the end would take twice the memory."""

    def __init__(self) -> None:
        self._bytes, self._dtype = bytearray(), np.dtype(np.int8)

    @property
    def values(self) -> Column:
        return np.frombuffer(self._bytes, self._dtype)

    def add(self, values: Column) -> None:
        if values.itemsize > self._dtype.itemsize:
            self._bytes, self._dtype = bytearray(self.values.astype(values.dtype).data), values.dtype
        self._bytes += np.ascontiguousarray(values, self._dtype).data


def merge(parts: Iterable[Events], on_part: Callable[[int], None] = lambda _: None) -> Events:
    """Join parts, and tell `on_part` how many have come."""
    whole = Events()
    tables: dict[str, dict[str, _GrowingColumn]] = {}
    for done, part in enumerate(parts, 1):
        whole.texts += part.texts
        whole.notices += part.notices
        whole.payloads += part.payloads
        whole.count += part.count
        for name, table in part.tables.items():
            if len(table["start"]) == 0:
                continue
            for column, values in table.items():
                tables.setdefault(name, defaultdict(_GrowingColumn))[column].add(values)
        on_part(done)
    whole.tables = {name: {column: own.values for column, own in table.items()} for name, table in tables.items()}
    return whole


def downcast(part: Events) -> Events:
    """With each column in the smallest type that holds it, to be sent and kept."""
    tables = {name: table for name, table in part.tables.items() if len(table["start"])}
    part.tables = {
        name: {column: _in_smallest_type(own) for column, own in table.items()} for name, table in tables.items()
    }
    return part


def sieved(part: Events, sieve: Sieve | None) -> Events:
    if sieve is None:
        return part
    for table in part.tables.values():
        sieve.notice(table["start"], table["end"])
    texts = "".join(part.texts).split("\0")[:-1]
    # A payload may state a communicator's size, which is done once.
    wanted = {"nvtx": np.array([bool(part.payloads) or text.startswith(ACCUMULATE_GRAD) for text in texts], np.bool_)}
    for name, table in part.tables.items():
        kind = [table[column] for column in _OF_A_KIND if column in table]
        kept = sieve.keeps(name, table["start"], table["end"], kind, wanted.get(name))
        part.tables[name] = {column: values[kept] for column, values in table.items()}
        if name == "nvtx":
            part.texts = ["\0".join([*compress(texts, kept.tolist()), ""])] if kept.any() else []
    return part


def _in_smallest_type(values: Column) -> Column:
    # numpy picks a signed type only for a negative number, and one that holds -1 - n also holds n.
    most_negative = min(int(values.min()), -1 - int(values.max()))
    return values.astype(np.min_scalar_type(most_negative), copy=False)


def process_of(global_id: Id) -> Id:
    process: Id = global_id // _IDS % _IDS
    return process


def thread_of(global_id: Id) -> Id:
    thread: Id = global_id % _IDS
    return thread


def text(raw: bytes) -> str:
    return raw.decode(errors="replace")
