"""Decodes one piece of a trace into columns. It runs in worker processes, so it imports little.

Events differ in their times and correlation ids, and seldom in anything else. The rest of an event is its *signature*,
which is kept once and numbered, so that whatever follows costs nothing per event.
"""

import re
from array import array
from collections import Counter

import msgspec
from msgspec import Raw, field

from tracekit.errors import TracekitError
from tracekit.readers.kineto import pieces, repair

ABSENT = Raw(b"null")
MEMORY_EVENT = "[memory]"
ALLOCATION_NUMBERS = ("address", "bytes", "allocated_bytes", "reserved_bytes")
_NO_TIME = Raw(b"0")
DAMAGED = "damaged"  # Counted with the faults: stretches of text that no repair made an event of.

_ARGS = {
    "correlation": "correlation",
    "device": "device",
    "stream": "stream",
    "grid": "grid",
    "block": "block",
    "registers": "registers per thread",
    "shared_bytes": "shared memory",
    "bytes": "bytes",
    "kind": "kind",
    "direction": "copy kind",
    "source_memory": "src kind",
    "target_memory": "dst kind",
    "dims": "Input Dims",
    "dims_2021": "Input dims",
    "types": "Input type",
    "strides": "Input Strides",
    "values": "Concrete Inputs",
    "collective": "Collective name",
    "elements_in": "In msg nelems",
    "elements_out": "Out msg nelems",
    "dtype": "dtype",
    "group": "Process Group Name",
    "group_size": "Group size",
    "members": "Process Group Ranks",
    "group_sequence": "Seq",
    "sender": "Src Rank",
    "receiver": "Dst Rank",
    "name": "name",
    "sequence": "Sequence number",
    "caller": "Caller",
    "device_type": "Device Type",
    "device_id": "Device Id",
    "address": "Addr",
    "block_bytes": "Bytes",
    "allocated_bytes": "Total Allocated",
    "reserved_bytes": "Total Reserved",
}


class Args(msgspec.Struct, rename=_ARGS, omit_defaults=True, gc=False):
    """Left as text, since types vary between releases and platforms. Kineto's own order is the quickest to match."""

    sequence: Raw = ABSENT
    values: Raw = ABSENT
    types: Raw = ABSENT
    strides: Raw = ABSENT
    dims: Raw = ABSENT
    device: Raw = ABSENT
    stream: Raw = ABSENT
    correlation: Raw = ABSENT
    registers: Raw = ABSENT
    shared_bytes: Raw = ABSENT
    grid: Raw = ABSENT
    block: Raw = ABSENT
    bytes: Raw = ABSENT
    kind: Raw = ABSENT
    direction: Raw = ABSENT
    source_memory: Raw = ABSENT
    target_memory: Raw = ABSENT
    dims_2021: Raw = ABSENT
    collective: Raw = ABSENT
    elements_in: Raw = ABSENT
    elements_out: Raw = ABSENT
    dtype: Raw = ABSENT
    group: Raw = ABSENT
    group_size: Raw = ABSENT
    members: Raw = ABSENT
    group_sequence: Raw = ABSENT
    sender: Raw = ABSENT
    receiver: Raw = ABSENT
    name: Raw = ABSENT
    caller: Raw = ABSENT
    device_type: Raw = ABSENT
    device_id: Raw = ABSENT
    address: Raw = ABSENT
    block_bytes: Raw = ABSENT
    allocated_bytes: Raw = ABSENT
    reserved_bytes: Raw = ABSENT


class Event(msgspec.Struct, omit_defaults=True, gc=False):
    ph: str | None = None
    cat: str | None = None
    name: str | int | float | None = None
    pid: int | str | float | None = None
    tid: int | str | float | None = None
    ts: Raw = ABSENT  # A float would round it.
    dur: Raw = ABSENT
    args: Args | list[Raw] | str | None = None


class Columns(msgspec.Struct):
    signatures: list[bytes] = field(default_factory=list)
    codes: "array[int]" = field(default_factory=lambda: array("I"))
    # ts, dur and correlation (for an op, sequence number) of each event, as the trace spells them, with NULs between.
    numbers: bytes = b""
    allocations: bytes = b""  # In the same way, the `ALLOCATION_NUMBERS` of each memory event.
    names: list[bytes] = field(default_factory=list)  # The events that name threads and processes.
    faults: Counter[str] = field(default_factory=Counter)
    tail: bytes | None = None  # What follows the bracket that closes the events.
    cut: bool = False  # The file ends inside an event.


decode_event = msgspec.json.Decoder(Event).decode
_decode_events = msgspec.json.Decoder(list[Event]).decode
NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
# A stretch with no whole event is given up after this many failures, or objects: it is most likely not a trace.
_MAX_FAILURES, _MAX_OBJECTS = 100, 20_000
_GAP = re.compile(rb"[\s,]*+")
_CLOSE = re.compile(rb"\](?=\s*+(?:[,}]|\Z))")
_RESUME = re.compile(rb'(?<=\})[\s,]*+(?=\{\s*+"|\])|\{\s*+"ph"')  # After damage: the next event, or their end.


def decode(piece: pieces.Piece) -> Columns:
    text = bytes(piece.text)
    columns = Columns()
    # Only a parser can tell where the events end and the rest of the file begins.
    end = _last_event(text) if piece.last else len(text)
    if end > 0:
        commas_after_last_event = text.count(b",", text.rfind(b"}", 0, end), end)
        if commas_after_last_event != 1:
            columns.faults[repair.PUNCTUATION] += 1
    events = _strictly(text, end)
    if events is None:
        names_repaired = repair.names(text[:end], columns.faults)
        events = _strictly(names_repaired) or _one_by_one(names_repaired, columns)
    if piece.last:
        events += _with_repairs(repair.names(text[end:], columns.faults), columns, last=True)
    _tabulate(events, columns)
    return columns


def _strictly(text: bytes, end: int | None = None) -> list[Event] | None:
    """The events of a stretch of valid JSON, which may end in a comma."""
    comma = text.rfind(b",", 0, end)
    if comma > 0 and not text[comma + 1 : end].strip():
        end = comma
    listed = b"".join((b"[", memoryview(text)[:end], b"]"))
    try:
        if not listed.isascii():
            listed.decode()  # The decoder does not check what it skips or leaves as text.
        return _decode_events(listed)
    except NOT_JSON:
        return None


def _last_event(text: bytes) -> int:
    """The start of the last event that has a neighbour on both sides, or else 0."""
    near_end = max(len(text) - (1 << 15), 0)
    for offset in (near_end, 0):
        starts = [each.start for each in pieces.fragments(text[offset:]) if each.is_event and each.start > 0]
        if starts:
            return offset + starts[-1]
    return 0


def _one_by_one(text: bytes, columns: Columns) -> list[Event]:
    """Repair only the events that need it, each alone, so that a fault cannot spread."""
    events: list[Event] = []
    done = 0
    for start, end, is_event in pieces.fragments(text):
        if not is_event:
            continue
        if done < start:
            events += _with_repairs(text[done:start], columns)
        body = text[start:end].rstrip(b", \t\r\n")
        if text.count(b",", start + len(body), end) != 1:
            columns.faults[repair.PUNCTUATION] += 1
        events += _strictly(body) or _with_repairs(body, columns)
        done = end
    return events + _with_repairs(text[done:], columns)


def _with_repairs(text: bytes, columns: Columns, *, last: bool = False) -> list[Event]:
    """The events that can be saved from faulty JSON. The `last` text of a file also holds what follows the events."""
    if pieces.EVENTS_KEY.search(text):
        raise TracekitError("holds several traces, one after another; keep each in its own file and give the folder")
    events: list[Event] = []
    at = failures = 0
    while (gap := _GAP.match(text, at)) and (start := gap.end()) < len(text):
        if last and (close := _CLOSE.match(text, start)):
            if b"," in gap[0]:
                columns.faults[repair.PUNCTUATION] += 1
            columns.tail = text[close.end() :]
            break
        if len(events) > _MAX_OBJECTS:
            columns.faults[DAMAGED] += 1
            break
        faults: Counter[str] = Counter()  # They count only if the event is saved.
        follows_an_event = at > 0 and not failures
        if follows_an_event and gap[0].count(b",") != 1:
            faults[repair.PUNCTUATION] += 1
        repaired, at = None, start
        if text.startswith(b"{", start):
            repaired, at = repair.value_at(text, start, faults)
        try:
            events.append(decode_event(repaired or b""))
            columns.faults += faults
        except NOT_JSON:
            failures += 1
            if not repaired:
                resumed = _RESUME.search(text, max(at, start + 1)) if failures < _MAX_FAILURES else None
                at = resumed.start() if resumed else len(text)
                if last and not resumed:
                    columns.cut = True
                    break
            columns.faults[DAMAGED] += 1
    return events


def _tabulate(events: list[Event], columns: Columns) -> None:
    encode = msgspec.json.Encoder().encode
    codes: dict[bytes, int] = {}
    numbers: list[Raw] = []
    allocations: list[Raw] = []
    add_code = columns.codes.append
    for event in events:
        if event.ph == "X" and event.name != MEMORY_EVENT:  # The export in Python gives those a duration too.
            if isinstance(args := event.args, Args):
                numbers += event.ts, event.dur, args.correlation if args.sequence is ABSENT else args.sequence
                args.correlation = args.sequence = ABSENT
            else:
                numbers += event.ts, event.dur, ABSENT
            event.ts = event.dur = ABSENT
            add_code(codes.setdefault(encode(event), len(codes)))
        elif event.name == MEMORY_EVENT and isinstance(args := event.args, Args):
            numbers += event.ts, _NO_TIME, ABSENT
            allocations += args.address, args.block_bytes, args.allocated_bytes, args.reserved_bytes
            event.ts = event.dur = args.address = args.block_bytes = args.allocated_bytes = args.reserved_bytes = ABSENT
            add_code(codes.setdefault(encode(event), len(codes)))
        elif event.name in ("thread_name", "process_name"):
            columns.names.append(encode(event))
    columns.signatures = list(codes)
    columns.numbers = b"\0".join(numbers)
    columns.allocations = b"\0".join(allocations)
