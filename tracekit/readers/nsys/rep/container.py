"""The sections of a report file, and the frames of the one that holds the data."""

from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import lz4.block

from tracekit.errors import TracekitError
from tracekit.readers import limits
from tracekit.readers.wire import BYTES, INT, Unexpected, message, varint

MAGIC = b"NVIDIA Tegra Profiler Report"
TRAILER = b"U3w[END]"
DATA_MAGIC = b"QDTEXT00"
_LZ4_MAX_RATIO = 255
# What would be a compressed frame's size is a plain frame's first tag, and no tag is as large as this.
_ABOVE_ANY_TAG = 1 << 16
_OPTIONS_MAX_BYTES = 4 << 20  # Before the data stand only the options, with the environment.

Contents = message({"sections": (1, [{"name": (1, BYTES), "offset": (2, INT), "size": (3, INT)}])})
Offsets = message({"codec": (1, BYTES), "strings": (2, INT)})


class Frame(NamedTuple):
    offset: int  # In the file.
    size: int
    raw_size: int | None  # None if it is not compressed.


class Frames(NamedTuple):
    settings: list[Frame]  # The capture's, and the totals.
    batches: list[Frame]
    tail: list[Frame]  # Strings, thread names, target information, and in some reports the schemas of payloads.
    cut: bool = False


def frames(file: BinaryIO) -> Frames:
    size = file.seek(0, 2)
    trailer_at = max(size - 8 - len(TRAILER), 0)
    trailer = _read(file, trailer_at, 8 + len(TRAILER))
    if not trailer.endswith(TRAILER):
        return _salvaged(file, size)
    sections = _sections(file, int.from_bytes(trailer[:8], "little"), trailer_at)
    if not {b"Raw Sampling Data", b"Sampling Data Offsets"} <= sections.keys():
        raise Unexpected("it has no section of sampling data")
    offsets = Offsets.FromString(_read(file, *sections[b"Sampling Data Offsets"]))
    if offsets.codec != b"lz4":
        raise Unexpected("its events are not compressed with LZ4")
    start, size = sections[b"Raw Sampling Data"]
    if _read(file, start, len(DATA_MAGIC)) != DATA_MAGIC:
        raise Unexpected("its sampling data starts with an unknown mark")
    at, end = start + len(DATA_MAGIC), start + size
    strings_at = min(at + offsets.strings, end)
    head = list(_walk(file, at, strings_at))
    if len(head) < 2 or not (tail := list(_walk(file, strings_at, end))):
        raise Unexpected("its settings or its strings are missing")
    return Frames(head[:2], head[2:], tail)


def content(file: BinaryIO, frame: Frame) -> bytes:
    limits.RECORD_BYTES.check(frame.raw_size or 0, "the size in bytes of a frame")
    data = _read(file, frame.offset, frame.size)
    if frame.raw_size is None:
        return data
    try:
        raw: bytes = lz4.block.decompress(data, uncompressed_size=frame.raw_size)
    except (lz4.block.LZ4BlockError, OverflowError):
        raw = b""
    if len(raw) != frame.raw_size:
        raise Unexpected(f"the block at byte {frame.offset} is damaged")
    return raw[varint(raw, 0)[1] :]


def _sections(file: BinaryIO, contents_at: int, trailer_at: int) -> dict[bytes, tuple[int, int]]:
    if contents_at > trailer_at:
        raise Unexpected("its table of contents is outside the file")
    sections = Contents.FromString(_read(file, contents_at, trailer_at - contents_at)).sections
    if not all(0 <= section.offset <= section.offset + section.size <= contents_at for section in sections):
        raise Unexpected("a section is outside the file")
    return {section.name: (section.offset, section.size) for section in sections}


def _salvaged(file: BinaryIO, size: int) -> Frames:
    """With no table of contents, the strings are the first frame past the settings that opens with no event."""
    found: list[Frame] = []
    strings = None
    with suppress(Unexpected):
        at = _read(file, 0, min(_OPTIONS_MAX_BYTES, limits.RECORD_BYTES.value)).find(DATA_MAGIC)
        if at <= 0:
            raise Unexpected("it has no sampling data")
        for frame in _walk(file, at + len(DATA_MAGIC), size):
            if strings is None and len(found) >= 2 and not _is_batch(content(file, frame)):
                strings = len(found)
            found.append(frame)
            if strings and len(found) == strings + 3:  # What follows may be another section.
                break
    if strings is None:
        raise TracekitError(
            "is an Nsight Systems report that was cut off, and the names of its kernels and calls were at the end;"
            " copy it again, or record it again with more free disk space"
        )
    return Frames(found[:2], found[2:strings], found[strings:], cut=True)


def _is_batch(data: bytes) -> bool:
    return not data.startswith(b"\x0a") or data.startswith(b"\x08", varint(data, 1)[1])  # The tag of an event's type.


def _walk(file: BinaryIO, start: int, end: int) -> Iterator[Frame]:
    at = start
    count = raw_bytes = 0
    while at < end:
        frame = _frame(file, at, end)
        at = frame.offset + frame.size
        count += 1
        raw_bytes += frame.raw_size or frame.size
        if at > end or count > 100 + (at - start) // 256:  # Any run of zeros would pass for empty frames.
            raise Unexpected("its frames do not add up to their section")
        limits.BYTES.check(raw_bytes, "its decompressed size in bytes")
        yield frame


def _frame_head(file: BinaryIO, at: int, end: int) -> bytes:
    """Enough to reach the first literal. Their count takes a byte for each 255, and `capture` writes only literals."""
    size, _ = varint(_read(file, at, 10), 0)
    return _read(file, at, 4096 + min(size, end - at) // 255)


def _frame(file: BinaryIO, at: int, end: int) -> Frame:
    """Nothing marks a frame as compressed: it is if it decompresses. Large ones are left for the workers to try."""
    head = _frame_head(file, at, end)
    size, body = varint(head, 0)
    plain, packed = Frame(at + body, size, None), _as_packed(at, head)
    if packed is None:
        return plain
    if (packed.raw_size or 0) < _ABOVE_ANY_TAG:
        try:
            content(file, packed)
        except Unexpected:
            return plain
    return packed


def _as_packed(at: int, head: bytes) -> Frame | None:
    """If it may be compressed: an LZ4 block opens with literals, and these hold the inner length."""
    size, body = varint(head, 0)
    try:
        raw_size, block = varint(head, body)
        literals = block + 1
        if head[block] >> 4 == 15:  # The count of literals goes on in bytes of 255, and one more.
            literals = len(head) - len(head[literals:].lstrip(b"\xff")) + 1
        inner, after = varint(head, literals)
    except (Unexpected, IndexError):
        return None
    size_with_length = inner + (after - literals)
    if size_with_length == raw_size and 0 < raw_size <= size * _LZ4_MAX_RATIO:
        return Frame(at + block, size, raw_size)
    return None


def _read(file: BinaryIO, offset: int, size: int) -> bytes:
    limits.RECORD_BYTES.check(size, "the size in bytes of a frame")
    file.seek(offset)
    return file.read(size)
