"""What binary NVTX payloads tell: the sizes of NCCL's collectives, and the Python stacks that nsys sampled."""

import html
import struct
from functools import cache

import polars as pl

from tracekit.model import schema
from tracekit.readers.nsys.decoded import Context, Payload, text

_THREAD = ["process", "thread"]
_NCCL_ENTRIES = {  # As NCCL names them, and their sizes.
    "group": (b"NCCL communicator ID", 8),
    "bytes": (b"Message size [bytes]", 8),
    "group_size": (b"No. of ranks", 4),
}
_SIZED_PER_RANK = ["ncclAllGather", "ncclReduceScatter", "ncclAlltoAll", "ncclGather", "ncclScatter"]
_FRAME = struct.Struct("<qqi4x")  # String ids of the function and the file, and the line.


def fill(recording: schema.Recording, events: pl.DataFrame, payloads: list[Payload], context: Context) -> None:
    types = {"start_ns": pl.Int64, "globalTid": pl.Int64, "schema": pl.Int64, "data": pl.Binary}
    events = events.join(pl.DataFrame(payloads, schema=types, orient="row"), on=["start_ns", "globalTid"])
    recording.collectives = _collectives(events.filter(domain="NCCL"), recording, context)
    samples = events.filter(domain="Python Periodic Sampling")
    recording.python_calls = _python_calls(samples, recording.api_calls, context)


def _within(points: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """Each event of `points` that starts inside one of `spans` on its thread, with that span's columns."""
    if points.is_empty() or spans.is_empty():
        points, spans = points.clear(), spans.clear()
    points = points.rename({"start_ns": "at"}).drop_nulls("at").sort("at")
    spans = spans.drop_nulls("start_ns").sort("start_ns")
    found = points.join_asof(spans, left_on="at", right_on="start_ns", by=_THREAD, check_sortedness=False)
    return found.filter(pl.col("at") <= pl.col("end_ns"))


def _collectives(ranges: pl.DataFrame, recording: schema.Recording, context: Context) -> pl.DataFrame:
    """A collective's kernel is the one launched inside its range. In a group it is launched later, and has no size."""

    def entries(id: int, data: bytes) -> list[int | None]:
        places = [(context.offsets.get((id, name), -1), size) for name, size in _NCCL_ENTRIES.values()]
        return [
            int.from_bytes(data[at : at + size], "little", signed=True) if 0 <= at <= len(data) - size else None
            for at, size in places
        ]

    rows = [entries(*payload) for payload in ranges.select("schema", "data").iter_rows()]
    fields = pl.DataFrame(rows, schema=dict.fromkeys(_NCCL_ENTRIES, pl.Int64), orient="row")
    ranges = ranges.select(*_THREAD, "start_ns", "end_ns", collective="text").hstack(fields)
    # A communicator's size is recorded when it is made and destroyed, and its id is the same on every rank.
    size, group = pl.col("group_size"), pl.col("group")
    ranges = ranges.with_columns(group_size=pl.when(group.is_not_null()).then(size.max().over("group")))
    key = ["process", "correlation"]
    launches = recording.api_calls.join(recording.gpu_ops.filter(kind="kernel"), on=key, how="semi")
    found = _within(launches.select(*key, "thread", "start_ns"), ranges.filter(pl.col("bytes") >= 0)).unique(key)
    per_rank = pl.col("collective").is_in(_SIZED_PER_RANK)
    total_bytes = pl.when(per_rank).then(pl.col("bytes") * size).otherwise("bytes")
    labels = pl.Series([id and f"{id % 2**64:#x}" for id in found["group"]], dtype=pl.String, strict=False)
    return schema.conform(schema.COLLECTIVES, found.with_columns(bytes=total_bytes, group=labels))


def _python_calls(samples: pl.DataFrame, calls: pl.DataFrame, context: Context) -> pl.DataFrame:
    """A stack cannot change during a CUDA call, so a sample taken inside one is that call's stack."""

    @cache
    def stack(id: int, data: bytes) -> list[str]:
        at = context.offsets.get((id, b"Frames"), -1)
        if not 0 <= at <= len(data) or (len(data) - at) % _FRAME.size:
            return []
        return [
            html.unescape(f"{text(context.strings[file])}({line}): {text(context.strings[function])}")
            for function, file, line in _FRAME.iter_unpack(data[at:])
            if file in context.strings and function in context.strings
        ]

    found = _within(samples.select(*_THREAD, "start_ns", "schema", "data"), calls.drop("name"))
    found = found.unique([*_THREAD, "start_ns"], keep="first")
    stacks = [stack(*payload) for payload in found.select("schema", "data").iter_rows()]
    found = found.with_columns(name=pl.Series(stacks, dtype=pl.List(pl.String)))
    found = found.filter(pl.col("name").list.len() > 0).with_columns(depth=pl.int_ranges(pl.col("name").list.len()))
    # The innermost frame comes first. Each caller starts a nanosecond earlier, so that they nest.
    frames = found.explode("name", "depth").with_columns(pl.col("start_ns") - pl.col("depth"))
    return schema.conform(schema.PYTHON_CALLS, frames)
