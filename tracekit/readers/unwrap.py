"""Decompresses a file and recodes its text as UTF-8, a little at a time."""

import codecs
import itertools
import lzma
from collections.abc import Iterator
from typing import Any

from tracekit.errors import TracekitError
from tracekit.readers import detect, limits

COMPRESSIONS = ("gzip", "xz", "zstd")
CUT_OFF = "The compressed data is cut off, so the trace may be partial."
_MAX_LAYERS = 5
# zstd's decoder takes no bound on its output, so the input is bounded: this much gives 64 MiB at most.
_INPUT_BYTES = {"gzip": 1 << 14, "xz": 1 << 13, "zstd": 1 << 11}
_FIRST_BYTES = {"gzip": b"\x1f", "xz": b"\xfd", "zstd": b"\x28" + bytes(range(0x50, 0x60))}  # Of a member.

Chunks = Iterator[bytes]


def unwrapped(chunks: Chunks, warnings: list[str]) -> tuple[detect.Kind, Chunks]:
    """The kind of what is inside, and its plain bytes. Only the start is read until those are asked for."""
    for _ in range(_MAX_LAYERS + 1):
        head = bytearray()
        while len(head) < detect.HEAD_BYTES and (chunk := next(chunks, None)) is not None:
            head += chunk
        if warnings and len(head) < 32:
            raise TracekitError("is cut off at its very start; copy it again")
        kind = detect.identify(bytes(head[: detect.HEAD_BYTES]))
        chunks = itertools.chain([bytes(head)], chunks)
        if isinstance(kind, detect.Kind):
            return kind, chunks
        take_off = _decompressed if kind in COMPRESSIONS else _as_utf8
        chunks = take_off(kind, chunks, warnings)
    raise TracekitError(f"is compressed more than {_MAX_LAYERS} times over; unpack it first")


def _as_utf8(encoding: str, chunks: Chunks, warnings: list[str]) -> Chunks:
    replaced = 0
    for text in codecs.iterdecode(chunks, encoding, errors="replace"):
        replaced += text.count("\N{REPLACEMENT CHARACTER}")
        yield text.encode()
    if replaced:
        warnings.append(f"Repaired invalid {encoding.upper().removesuffix('-SIG')} (places: {replaced:,}).")


def _decoder(kind: str) -> tuple[Any, type[Exception]]:
    if kind == "gzip":
        from zlib_ng import zlib_ng  # Twice as quick as zlib.

        # Its stub takes the class of its errors for an instance.
        return zlib_ng.decompressobj(wbits=31), zlib_ng.error  # type: ignore[return-value]
    if kind == "xz":
        return lzma.LZMADecompressor(memlimit=2 * limits.RECORD_BYTES.value), lzma.LZMAError
    import zstandard

    window_bytes = min(max(limits.RECORD_BYTES.value, 1 << 23), 1 << 31)
    return zstandard.ZstdDecompressor(max_window_size=window_bytes).decompressobj(), zstandard.ZstdError


def _decompressed(kind: str, chunks: Chunks, warnings: list[str]) -> Chunks:
    """Members follow one another, perhaps with zeros between. A cut keeps what came before it; damage does not."""
    decoder, decoder_error = _decoder(kind)
    for data in _slices(chunks, _INPUT_BYTES[kind]):
        while data:
            if decoder.eof:
                data = data.lstrip(b"\0")
                if not data:
                    break
                if data[0] not in _FIRST_BYTES[kind]:
                    warnings.append(f"Ignored what follows the end of the {kind} data.")
                    return
                decoder, _ = _decoder(kind)
            try:
                yield decoder.decompress(data)
            except decoder_error as error:
                raise _refusal(kind, error) from None
            data = decoder.unused_data if decoder.eof else b""
    if not decoder.eof:
        warnings.append(CUT_OFF)


def _slices(chunks: Chunks, size: int) -> Chunks:
    for chunk in chunks:
        for start in range(0, len(chunk), size):
            yield chunk[start : start + size]


def _refusal(kind: str, error: Exception) -> TracekitError:
    if "memory" in str(error).lower():
        return TracekitError(
            f"needs a larger {kind} window than {limits.RECORD_BYTES.variable} allows; raise that, or unpack it first"
        )
    return TracekitError(f"holds damaged {kind} data ({error}); copy it again")
