"""Makes a trace longer, by repeating its events with later times and new correlation ids."""

import csv
import gzip
import json
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import lz4.block
import msgspec

from tracekit.readers.nsys.rep import container
from tracekit.readers.wire import BYTES, INT, message

IDS_IN_A_TURN = 10**7
_STAT = {"id": (1, INT), "uint": (3, INT), "int": (4, INT)}
_EVENT = {"offset_ps": (2, INT), "duration_ps": (3, INT), "stats": (4, [_STAT])}
_NAME = {"key": (1, INT), "value": (2, {"name": (2, BYTES)})}
_PLANE = {"id": (1, INT), "name": (2, BYTES), "lines": (3, [{"events": (4, [_EVENT])}]), "stat_names": (5, [_NAME])}
_XSpace = message({"planes": (1, [_PLANE])})
_TIMED = {"start": (1, INT), "end": (2, INT), "correlation": (3, INT)}
_NsysBatch = message(
    {
        "events": (
            1,
            [{"nvtx": (102, {"start": (2, INT), "end": (10, INT)}), "gpu": (107, _TIMED), "call": (108, _TIMED)}],
        )
    }
)


def read_json(path: Path) -> dict:
    return msgspec.json.decode(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())


def write_json(path: Path, header: dict, events: Iterable[dict]) -> Path:
    """An event on each line."""
    with gzip.open(path, "wb", compresslevel=1) if path.suffix == ".gz" else path.open("wb") as file:
        file.write(json.dumps(header | {"traceEvents": []}).encode()[:-2])
        for index, event in enumerate(events):
            file.write(b",\n  "[not index :] + msgspec.json.format(msgspec.json.encode(event), indent=0))
        file.write(b"\n]}")
    return path


def _events(events: list[dict], times: int) -> Iterator[dict]:
    timed = [event for event in events if event.get("ph") == "X"]
    period_us = round(max(event["ts"] + event["dur"] for event in timed) - min(event["ts"] for event in timed)) + 10
    for turn in range(times):
        for event in events:
            moved, args = event | {"ts": round(event.get("ts", 0) + turn * period_us, 3)}, event.get("args", {})
            if "correlation" in args:
                moved["args"] = args | {"correlation": args["correlation"] + turn * IDS_IN_A_TURN}
            if "correlation_id" in args:  # XLA's.
                moved["args"] = args | {"correlation_id": str(int(args["correlation_id"]) + turn * IDS_IN_A_TURN)}
            yield moved


def _json(source: Path, target: Path, times: int) -> None:
    header = read_json(source)
    events = header.pop("traceEvents")
    write_json(target, header, _events(events, times))


def _database(source: Path, target: Path, times: int) -> None:
    """nsys's export, or rocprofv3's."""
    shutil.copyfile(source, target)
    with closing(sqlite3.connect(target)) as database, database:
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        columns = {table: [row[1] for row in database.execute(f"PRAGMA table_info(`{table}`)")] for table in tables}
        timed = [table for table in tables if {"start", "end"} <= set(columns[table])]
        extents = [database.execute(f"SELECT min(start), max(end) FROM `{table}`").fetchone() for table in timed]
        period_ns = max(end for _, end in extents if end) - min(start for start, _ in extents if start) + 10_000
        steps = dict.fromkeys(["correlationId", "id", "event_id", "stack_id"], IDS_IN_A_TURN)
        steps |= {"start": period_ns, "end": period_ns}
        for table in timed + [table for table in tables if table.startswith("rocpd_event_")]:
            (last_row,) = database.execute(f"SELECT coalesce(max(rowid), 0) FROM `{table}`").fetchone()
            for turn in range(1, times):
                moved = (f"`{own}` + {turn * steps[own]}" if own in steps else f"`{own}`" for own in columns[table])
                database.execute(
                    f"INSERT INTO `{table}` SELECT {', '.join(moved)} FROM `{table}` WHERE rowid <= {last_row}"
                )


def _csv(source: Path, target: Path, times: int) -> None:
    """One table of rocprofv3's."""
    with source.open() as file:
        rows = list(csv.DictReader(file))
    period_ns = max(int(row["End_Timestamp"]) for row in rows) - min(int(row["Start_Timestamp"]) for row in rows)
    steps = {"Start_Timestamp": period_ns, "End_Timestamp": period_ns, "Correlation_Id": IDS_IN_A_TURN}
    with target.open("w") as file:
        writer = csv.DictWriter(file, list(rows[0]), quoting=csv.QUOTE_ALL)
        writer.writeheader()
        for turn in range(times):
            writer.writerows(row | {name: int(row[name]) + turn * step for name, step in steps.items()} for row in rows)


def _xplane(source: Path, target: Path, times: int) -> None:
    space = _XSpace.FromString(source.read_bytes())
    events = [event for plane in space.planes for line in plane.lines for event in line.events]
    period_ps = max(event.offset_ps + event.duration_ps for event in events)
    for plane in space.planes:
        ids = [name.key for name in plane.stat_names if name.value.name == b"correlation_id"]
        for line in plane.lines:
            own = list(line.events)
            for turn in range(1, times):
                for event in own:
                    line.events.append(event)
                    line.events[-1].offset_ps += turn * period_ps
                    for stat in (stat for stat in line.events[-1].stats if stat.id in ids):
                        field = "uint" if stat.uint else "int"
                        setattr(stat, field, getattr(stat, field) + turn * IDS_IN_A_TURN)
    target.write_bytes(space.SerializeToString())


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _nsys_frame(data: bytes) -> bytes:
    raw = _varint(len(data)) + data
    block = lz4.block.compress(raw, store_size=False)
    return _varint(len(block)) + _varint(len(raw)) + block


def _timed(batch) -> list:
    kinds = ("gpu", "call", "nvtx")
    return [getattr(event, kind) for event in batch.events for kind in kinds if event.HasField(kind)]


def _nsys_report(source: Path, target: Path, times: int) -> None:
    """With only the sections that tracekit reads, so nsys itself will not open it."""
    with source.open("rb") as file:
        frames = container.frames(file)
        settings, batches, tail = ([container.content(file, frame) for frame in part] for part in frames[:3])
    period_ns = 10_000 + max(event.end for data in batches for event in _timed(_NsysBatch.FromString(data)))
    with target.open("wb") as file:
        data_at = file.write(container.MAGIC)
        file.write(container.DATA_MAGIC)
        file.writelines(map(_nsys_frame, settings))
        for _ in range(times):
            file.writelines(map(_nsys_frame, batches))
            for nth, batch in enumerate(map(_NsysBatch.FromString, batches)):
                for event in _timed(batch):
                    event.start += period_ns
                    if event.end:
                        event.end += period_ns
                    if getattr(event, "correlation", 0):
                        event.correlation += IDS_IN_A_TURN
                batches[nth] = batch.SerializeToString()
        strings_at = file.tell() - data_at - len(container.DATA_MAGIC)
        file.writelines(map(_nsys_frame, tail))
        offsets_at = file.tell()
        offsets_size = file.write(container.Offsets(codec=b"lz4", strings=strings_at).SerializeToString())
        sections = [
            {"name": b"Raw Sampling Data", "offset": data_at, "size": offsets_at - data_at},
            {"name": b"Sampling Data Offsets", "offset": offsets_at, "size": offsets_size},
        ]
        file.write(container.Contents(sections=sections).SerializeToString())
        file.write((offsets_at + offsets_size).to_bytes(8, "little") + container.TRAILER)


def repeated(source: Path, target: Path, times: int) -> Path:
    writers = {".json": _json, ".gz": _json, ".sqlite": _database, ".db": _database, ".csv": _csv, ".pb": _xplane}
    writers[".nsys-rep"] = _nsys_report
    writers[source.suffix](source, target, times)
    return target
