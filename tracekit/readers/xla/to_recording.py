"""A decoded profile to the frames of `schema`: the step that an xplane and its Chrome trace share."""

import re
from typing import Any

import numpy as np
import polars as pl

from tracekit.hardware import peaks
from tracekit.model import profilers, schema
from tracekit.readers.frames import CUPTI_MEMORY, table
from tracekit.readers.xla import host, instructions
from tracekit.readers.xla.profile import NO_CORRELATION, Profile, Signature

_OF_EACH_OP = ("start_ns", "end_ns", "correlation", "process", "instruction")
_GPU_SIGNATURE: schema.Schema = {
    **{name: dtype for name, dtype in schema.GPU_OPS.items() if name not in _OF_EACH_OP},
    **dict.fromkeys(("program", "hlo_op", "op_name"), schema.NAME),
}
_HOST_SIGNATURE: schema.Schema = {
    **dict.fromkeys(("role", "name", "line", "launch"), schema.NAME),
    **dict.fromkeys(("thread", "device", "bytes", "address", "allocated_bytes"), pl.Int64),
}
_DIRECTION = re.compile(r"(?:Memcpy|Copy|MEMORY_COPY_)([HDP])(?:ost|evice|OST|EVICE)?(?:2|To|_TO_)([HDP])")
_OF_TENSORFLOW = ("EagerExecute", "ExecutorState::Process", "SessionRun")


def recording(profile: Profile) -> schema.Recording:
    signatures, events = _merged(profile)
    process = pl.lit(profile.process, pl.Int64).alias("process")
    events = events.with_columns(process)
    in_tensorflow = any(signature.name.startswith(_OF_TENSORFLOW) for signature in signatures)
    result = schema.Recording(profilers.TENSORFLOW if in_tensorflow else profilers.JAX, epoch_ns=profile.epoch_ns)
    if damaged := sum(batch.damaged for batch in profile.batches):
        profile.losses.append(f"Skipped damaged events, so the trace is partial (places: {damaged:,}).")
    result.warnings, result.partial = list(dict.fromkeys(profile.losses)), bool(profile.losses)

    on_gpu = pl.Series([signature.line.device is not None for signature in signatures], dtype=pl.Boolean)
    ops, on_host = (events.filter(side.gather(events["code"])) for side in (on_gpu, ~on_gpu))
    rows = [_gpu_op(signature) if signature.line.device is not None else {} for signature in signatures]
    ops = ops.hstack(table(rows, _GPU_SIGNATURE)[ops["code"]]).drop_nulls("kind").sort("start_ns")
    described = instructions.describe(ops, profile.programs)
    result.gpu_ops = schema.conform(schema.GPU_OPS, ops.with_columns(instruction=described.of_ops))
    result.instructions = described.instructions
    result.warnings += described.warnings

    on_amd = _on_amd(profile, signatures)
    used = ops["device"].unique().sort()
    gpus = [_gpu(profile.devices.get(device, {}), on_amd=on_amd) | {"device": device} for device in used]
    result.gpus = table(gpus, schema.GPUS).with_columns(process)

    rows = [_host_event(signature, described.user_files, on_amd=on_amd) for signature in signatures]
    _fill_host(result, on_host.hstack(table(rows, _HOST_SIGNATURE)[on_host["code"]]))
    return result


def _merged(profile: Profile) -> tuple[list[Signature], pl.DataFrame]:
    """All signatures, and all events with a `code` among those."""
    codes: dict[Signature, int] = {}
    parts = [np.empty((0, 4), np.int64)]
    for batch in profile.batches:
        numbers = np.frombuffer(batch.numbers, np.int64).reshape(-1, 4)
        renumbered = np.full(max(batch.signatures.values(), default=0) + 2, -1)
        for signature, code in batch.signatures.items():
            renumbered[code] = codes.setdefault(signature, len(codes))
        numbers[:, 0] = renumbered.take(numbers[:, 0], mode="clip")
        parts.append(numbers)
    events = pl.DataFrame(np.concatenate(parts), schema=["code", "start_ns", "end_ns", "correlation"], orient="row")
    return list(codes), events.filter(pl.col("code") >= 0).with_columns(
        pl.col("correlation").replace(NO_CORRELATION, None)
    )


def _details(text: object) -> dict[str, str]:
    """`regs:22 grid:2048,1,1`"""
    return dict(re.findall(r"(\w+):(\S+)", str(text)))


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 19 else None


def _gpu_op(signature: Signature) -> dict[str, Any]:
    """A stream also holds allocations and waits, which are no work."""
    stats, name = dict(signature.stats), signature.name
    row: dict[str, Any] = {"device": signature.line.device, "stream": signature.line.id}
    if "hlo_module" in stats:
        row["program"] = f"{stats['hlo_module']}({stats.get('program_id', 0)})"
    if "hlo_op" in stats:
        row["hlo_op"] = str(stats["hlo_op"]).rpartition("::")[2]  # Some releases list the loops around it first.
    if "name" in stats:
        row["op_name"] = str(stats["name"])
    if "kernel_details" in stats:
        return row | {"kind": "kernel", "name": name.removesuffix(".kd")} | _geometry(_details(stats["kernel_details"]))
    if "memcpy_details" in stats:
        return row | _copy(name, _details(stats["memcpy_details"]))
    if memset := stats.get("Memset_details", stats.get("memset_details")):
        return row | {"kind": "memset", "name": "Memset", "bytes": _number(_details(memset).get("num_bytes"))}
    if name.startswith("CudaGraphExec"):
        return row | {"kind": "graph", "name": "Graph"}
    return {}


def _geometry(details: dict[str, str]) -> dict[str, Any]:
    """ROCm's later form, which has `group_mem`, knows no registers."""
    shared = [_number(details.get(key)) for key in ("static_shared", "dynamic_shared", "group_mem")]
    row = {"registers": _number(details.get("regs")) or None, "shared_bytes": sum(size or 0 for size in shared)}
    for level in ("grid", "block"):
        sizes = details.get(level, "").split(",")
        row |= {f"{level}_{axis}": _number(size) or None for axis, size in zip("xyz", sizes, strict=False)}
    return row


def _copy(name: str, details: dict[str, str]) -> dict[str, Any]:
    ends = _DIRECTION.match(name)
    direction = None
    if ends:
        direction = "PtoP" if "P" in ends.groups() else f"{ends[1]}to{ends[2]}"
    return {
        "kind": "copy",
        "name": f"Memcpy {direction}" if direction else "Memcpy",
        "direction": direction,
        "bytes": _number(details.get("size", details.get("num_bytes"))) or None,  # ROCm writes 0 for unknown.
        "source_memory": CUPTI_MEMORY.get(details.get("kind_src", "")),
        "target_memory": CUPTI_MEMORY.get(details.get("kind_dst", "")),
    }


def _on_amd(profile: Profile, signatures: list[Signature]) -> bool:
    if vendors := {stats.get("device_vendor") for stats in profile.devices.values()} - {None}:
        return "AMD" in vendors
    return any(re.match(r"hip[A-Z]|Cijk_|__amd_|.*\.kd$", signature.name) for signature in signatures)


def _gpu(stats: dict[str, Any], *, on_amd: bool) -> dict[str, Any]:
    """Only newer releases name the GPU, and the Chrome trace tells nothing of it."""
    keys = ("core_count", "compute_cap_major", "compute_cap_minor", "clock_rate", "memory_bandwidth")
    sms, major, minor, clock_khz, bytes_s = (_plausible(stats.get(key)) for key in keys)
    if on_amd and major != 9:  # XLA takes two transfers a clock, and a Radeon's GDDR6 makes more.
        bytes_s = None
    elif on_amd and bytes_s and (minor or 0) >= 4:  # HBM3 makes four.
        bytes_s *= 2
    name = stats.get("gpu_device_name")
    if not name and sms and bytes_s:
        arch = f"{'gfx' if on_amd else 'sm_'}{major}{minor}"
        name = peaks.name_by_specs(arch, sms, (clock_khz or 0) / 1000, bytes_s)
    if not name and on_amd:
        name = peaks.UNNAMED_AMD
    figures = {"sms": sms, "compute_major": major, "compute_minor": minor, "bandwidth_bytes_s": bytes_s or None}
    return figures | {"name": str(name) if name else None}


def _plausible(figure: object) -> int | None:
    return figure if isinstance(figure, int) and 0 <= figure < 2**50 else None


def _host_event(signature: Signature, user_files: set[str], *, on_amd: bool) -> dict[str, Any]:
    if signature.line.device is not None:
        return {}
    stats = dict(signature.stats)
    # The profiler names a launch after what it launched.
    prefix, launch = ("hip", "hipModuleLaunchKernel") if on_amd else ("cu", "cuLaunchKernel")
    if "memcpy_details" in stats:
        launch = f"{prefix}Memcpy" if _details(stats["memcpy_details"]).get("async") == "0" else f"{prefix}MemcpyAsync"
    elif signature.name.startswith("Memset"):
        launch = f"{prefix}MemsetAsync"
    elif signature.name.startswith(("MemoryAlloc", "MemoryFree")):
        launch = f"{prefix}MemAlloc" if "Alloc" in signature.name else f"{prefix}MemFree"
    row = {"thread": signature.line.id, "line": signature.line.name, "launch": launch}
    return row | host.describe(signature, stats, user_files)


def _fill_host(result: schema.Recording, events: pl.DataFrame) -> None:
    named_like_kernel = pl.col("name").is_in(result.gpu_ops["name"].unique().implode())
    is_launch = pl.col("correlation").is_not_null() & ((pl.col("role") != "api") | named_like_kernel).fill_null(True)
    events = events.with_columns(
        name=pl.when(is_launch).then("launch").otherwise("name"),
        role=pl.when(is_launch).then(pl.lit("api", schema.NAME)).otherwise("role"),
    )
    events = host.on_one_line_each(events)
    result.api_calls = schema.conform(schema.API_CALLS, pl.concat([events.filter(role="api"), host.waits(events)]))
    result.spans = schema.conform(schema.SPANS, host.spans(events))
    result.python_calls = schema.conform(schema.PYTHON_CALLS, events.filter(role="python"))
    result.overhead = schema.conform(schema.OVERHEAD, events.filter(role="overhead"))
    result.allocations = schema.conform(schema.ALLOCATIONS, events.filter(role="memory"))
    threads = events.filter(pl.col("line") != host.DRIVER_LINE).select("process", "thread", name="line")
    result.threads = schema.conform(schema.THREADS, threads.unique(["process", "thread"], maintain_order=True))
