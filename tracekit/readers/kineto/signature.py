"""What one distinct event means, in the terms of `schema`."""

import math
import re
import zlib
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw

from tracekit.hardware.dtypes import ITEMSIZE, dtype_of
from tracekit.readers.frames import CUPTI_MEMORY
from tracekit.readers.kineto.decode import ABSENT, MEMORY_EVENT, NOT_JSON, Args, Event

# Capitals are from 2021 and 2022. Any other category is not work, or is of no use to us.
ROLES = {
    "kernel": "kernel",
    "Kernel": "kernel",
    "gpu_memcpy": "copy",
    "Memcpy": "copy",
    "gpu_memset": "memset",
    "Memset": "memset",
    "cuda_runtime": "api",
    "cuda_driver": "api",
    "Runtime": "api",
    "cpu_op": "op",
    "user_annotation": "annotation",
    "Operator": "annotation",
    "python_function": "python",
    "overhead": "overhead",
    "cuda_sync": "sync",
    "cpu_instant_event": "memory",
}
OWN_CATEGORIES = {"cpu_op", "user_annotation", "python_function", "cuda_runtime", "Operator"}
XPU_CATEGORIES = {"xpu_runtime", "xpu_driver"}
_NO_ARGS = Args()
_CUDA, _HIP = 1, 6  # c10's numbers for these types of device.
_LISTED_MEMBERS = 30  # As many as torch.profiler writes on an event.
GPU_ROLES = ["kernel", "copy", "memset"]

# CUPTI's A is a CUDA array, which is on the device.
_COPY = re.compile(r"Memcpy ([HDAP])to([HDAP])(?: \(([A-Za-z]+)[\w ]{0,9} -> ([A-Za-z]+))?")
_HIP_COPIES = {"CopyHostToDevice": "HtoD", "CopyDeviceToHost": "DtoH", "CopyDeviceToDevice": "DtoD"}
_HIP_COPY_KINDS = {1: "HtoD", 2: "DtoH"}
_UNESCAPE = str.maketrans({"\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t"})
_WINDOWS_PATH = re.compile(r"^(?:[A-Za-z]:[\b\f\n\r\t].*|[^\b\f\n\r\t]*+.*\.py(?=\(\d+\)))", re.DOTALL)


def describe(event: Event) -> dict[str, Any]:
    """A row of the table of signatures; what it lacks is null."""
    role, args = ROLES.get(event.cat or ""), arguments(event)
    if event.name == MEMORY_EVENT and isinstance(event.args, Args):
        role = "memory"
    elif role == "memory":
        role = None
    name = "(unnamed)" if event.name is None else str(event.name)
    row = {"role": role, "name": name, "process": identifier(event.pid), "thread": identifier(event.tid)}
    if not name.isprintable() and (repaired := _windows_path(name)) != name:
        row |= {"name": repaired, "path_repaired": True}
    if role in ("op", "annotation"):
        row["inputs"] = None if args is _NO_ARGS else _inputs(args)
        if name == "record_param_comms" or name.startswith("nccl:"):
            row |= _collective(name, args)
    elif role == "python":
        row["caller"] = caller if isinstance(caller := value(args.caller), str) else None
    elif role == "memory":
        row["device"] = _integer(args.device_id) if _integer(args.device_type) in (_CUDA, _HIP) else None
    elif role == "sync":
        row["stream"] = _integer(args.stream)
    elif role == "api":
        row |= _geometry(args)
        row |= {"bytes": _integer(args.bytes), "direction": _HIP_COPY_KINDS.get(_integer(args.kind) or 0)}
    elif role in GPU_ROLES:
        device, stream = _integer(args.device), _integer(args.stream)
        row["device"] = _track(event.pid) if device is None else device
        row["stream"] = _track(event.tid) if stream is None else stream
        if role == "kernel":
            row |= _geometry(args) | _collective(name, args)
        else:
            row["bytes"] = _integer(args.bytes)
        if role == "copy":
            row |= _copy(name, args)
    return row


def arguments(event: Event) -> Args:
    return event.args if isinstance(event.args, Args) else _NO_ARGS


@lru_cache(maxsize=4096)
def identifier(label: int | str | float | None) -> int:
    """A process or thread as a number. Tools that merge traces write labels, such as "rank 1: 855"."""
    if (number := whole_number(label)) is not None:
        return number
    return zlib.crc32(str(label).encode()) | 1 << 40


def value(raw: Raw) -> Any:
    try:
        return None if raw is ABSENT else msgspec.json.decode(raw)
    except NOT_JSON:  # A number too large for any type.
        return None


def whole_number(item: object) -> int | None:
    if isinstance(item, str) and re.fullmatch(r"\s*-?[0-9]{1,19}\s*", item):
        item = int(item)
    if isinstance(item, float) and item.is_integer():
        item = int(item)
    return item if type(item) is int and -(2**63) <= item < 2**63 else None


def _integer(raw: Raw) -> int | None:
    return None if raw is ABSENT else whole_number(value(raw))


def _track(label: object) -> int:
    digits = re.search(r"[0-9]{1,9}\b", str(label))  # 7, or "stream 7".
    return int(digits[0]) if digits else 0


def _windows_path(name: str) -> str:
    r"""Unescaped, torch\nn\functional.py is valid JSON, with a newline and a form feed."""
    return _WINDOWS_PATH.sub(lambda path: path[0].translate(_UNESCAPE), name)


def _inputs(args: Args) -> str | None:
    dims = args.dims_2021 if args.dims is ABSENT else args.dims
    parts = {"dims": dims, "types": args.types, "strides": args.strides, "values": args.values}
    known = {key: raw for key, raw in parts.items() if raw is not ABSENT and memoryview(raw)[0] == ord("[")}
    return msgspec.json.format(msgspec.json.encode(known), indent=0).decode() if known else None


def _geometry(args: Args) -> dict[str, Any]:
    row = {"registers": _integer(args.registers), "shared_bytes": _integer(args.shared_bytes)}
    for prefix, sizes in (("grid", value(args.grid)), ("block", value(args.block))):
        if isinstance(sizes, list) and len(sizes) == 3 and all(sizes):  # ROCm writes zeros where it does not know.
            row |= {f"{prefix}_{axis}": whole_number(size) for axis, size in zip("xyz", sizes, strict=True)}
    return row


def _copy(name: str, args: Args) -> dict[str, Any]:
    if args.direction is not ABSENT:  # PyTorch's own CUPTI monitor names every copy "Memcpy".
        name = f"Memcpy {value(args.direction)} ({value(args.source_memory)} -> {value(args.target_memory)})"
    match = _COPY.match(f"Memcpy {_HIP_COPIES[name]}" if name in _HIP_COPIES else name)
    if not match:
        return {}
    ends = (match[1] + match[2]).replace("A", "D")
    direction = "PtoP" if "P" in ends else "to".join(ends)
    # ROCm says only "Host", which may be pageable or pinned.
    source, target = (
        CUPTI_MEMORY.get(str(memory).lower(), None if end == "H" else "device")
        for end, memory in zip(ends, match.group(3, 4), strict=True)
    )
    return {"direction": direction, "source_memory": source, "target_memory": target}


def _size_bytes(counts: Iterable[int | None], dtype: object) -> int | None:
    elements = max((count for count in counts if count is not None), default=None)
    known = dtype_of(str(dtype))
    return whole_number(elements * ITEMSIZE[known]) if known and elements is not None else None


def members(listed: object) -> str | None:
    """A group's ranks in one spelling, from a list or its text."""
    ranks = re.findall(r"\d+|\.\.\.", str(listed)) if isinstance(listed, str | list) else []
    if len(ranks) > _LISTED_MEMBERS:
        ranks[_LISTED_MEMBERS - 1 : -1] = ["..."]
    return f"[{', '.join(ranks)}]" if ranks else None


def _collective(name: str, args: Args) -> dict[str, Any]:
    collective = value(args.collective)
    if collective is None and args.elements_in is not ABSENT:  # As the annotations of a graph's kernels spell it.
        collective = value(args.name)
    if isinstance(collective, str):
        group = value(args.group)
        return {
            "collective": collective,
            "collective_bytes": _size_bytes(map(_integer, (args.elements_in, args.elements_out)), value(args.dtype)),
            "group": str(group) if isinstance(group, str | int) else None,
            "group_size": _integer(args.group_size),
            "members": members(value(args.members)),
            "group_sequence": _integer(args.group_sequence),
            "peer": _integer(args.receiver if collective == "send" else args.sender),
        }
    if not name.startswith("nccl:"):
        return {}
    row: dict[str, Any] = {"collective": name.removeprefix("nccl:").split(" ")[0]}
    # The span holds only the input, which is the larger side of just these.
    if row["collective"] in ("all_reduce", "broadcast", "reduce", "_reduce_scatter_base"):
        match value(args.dims), value(args.types):
            case [list(shape)], [str(dtype)] if len(shape) < 64 and all(type(size) is int for size in shape):
                row["collective_bytes"] = _size_bytes([math.prod(shape)], dtype)
    return row
