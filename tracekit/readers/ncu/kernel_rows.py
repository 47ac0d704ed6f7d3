"""Profiled kernels as a recording. They ran one by one, so they are laid end to end, each with a launch."""

from collections.abc import Sequence
from typing import Any

import polars as pl
from msgspec.structs import asdict

from tracekit.model import ncu_metrics, profilers, schema
from tracekit.readers.ncu import figures, metrics
from tracekit.readers.ncu.metrics import Result
from tracekit.readers.nsys import nvtx_spans
from tracekit.readers.nsys.decoded import Context

_LARGEST = 2**50
_LONGEST_NS = 3600 * 10**9
_PUSH_POP = 59  # nsys's number for such a range.
_LAUNCH = {
    **{f"{part}_{axis}": f"launch__{part}_dim_{axis}" for part in ("grid", "block") for axis in "xyz"},
    "registers": "launch__registers_per_thread",
    "stream": "launch__stream_id",
}
_GPU = {
    "l2_bytes": "device__attribute_l2_cache_size",
    "sms": "device__attribute_multiprocessor_count",
    **dict(zip(("compute_major", "compute_minor"), metrics.CAPABILITY, strict=True)),
}


def recording(results: Sequence[Result], warnings: list[str]) -> schema.Recording:
    rows, now = [], 0
    for number, result in enumerate(results):
        row = _row(result) | {"correlation": number, "start_ns": now, "end_ns": now}
        row["end_ns"] += _whole(result.metrics.get(metrics.DURATION), _LONGEST_NS) or 0
        rows.append(row)
        now = row["end_ns"] + 1
    ops, counters = _frame(schema.GPU_OPS, rows), _frame(schema.COUNTERS, rows)
    calls = ops.with_columns(name=pl.lit("cudaLaunchKernel"), end_ns="start_ns", thread="process")
    gpus = _frame(schema.GPUS, [row | {"name": result.gpu} for row, result in zip(rows, results, strict=True)])
    lacking = counters["hbm_bytes"].null_count()
    capability = (rows[0]["compute_major"], rows[0]["compute_minor"]) if rows else (None, None)
    byte_metrics = [ncu_metrics.DRAM_READ, ncu_metrics.DRAM_WRITTEN]
    remedy = f"record with `--metrics {','.join(ncu_metrics.for_generation(byte_metrics, capability))}`"
    if ncu_metrics.is_integrated(capability):
        remedy = ncu_metrics.NO_DRAM_COUNTERS
    notes = [f"{lacking:,} of Nsight Compute's {len(rows):,} kernels have no DRAM bytes: {remedy}."] if lacking else []
    if unreadable := sorted({metric for result in results for metric in result.unreadable}):
        notes.append(f"Diagnoses do without {', '.join(unreadable)}: some values are not numbers in a known unit.")
    read = schema.Recording(
        profilers.NCU,
        gpu_ops=ops,
        api_calls=schema.conform(schema.API_CALLS, calls),
        gpus=gpus.unique(["process", "device"], keep="first", maintain_order=True),
        counters=counters,
        warnings=warnings + notes,
    )
    nvtx_spans.fill(read, _ranges(results, rows), Context())
    return read


def _row(result: Result) -> dict[str, Any]:
    values = result.metrics
    facts = {column: values.get(metric) for column, metric in (_LAUNCH | _GPU).items()}
    dram = metrics.dram_bytes(values)
    static, dynamic = (values.get(f"launch__shared_mem_per_block_{part}") for part in ("static", "dynamic"))
    clock_khz = values.get("device__attribute_memory_clock_rate", 0)
    bus_bits = values.get("device__attribute_global_memory_bus_width", 0)
    facts |= {
        "hbm_bytes": dram.total,
        "read_bytes": dram.read,
        "written_bytes": dram.written,
        "shared_bytes": None if static is None or dynamic is None else static + dynamic,
        "bandwidth_bytes_s": 2 * clock_khz * 1000 * bus_bits / 8 or None,  # Data moves on both edges of the clock.
        "executed_flops": metrics.ordinary_flops(values),
        "tensor_flops": metrics.tensor_flops(values),
    }
    device = _whole(values.get("device__attribute_device_index"), 2**16) or 0
    labels = {"kind": "kernel", "name": _printable(result.name), "cache": result.cache, "process": result.process}
    counts = {column: _whole(value, _LARGEST) for column, value in facts.items()}
    lines = {column: line and _printable(line) for column, line in (result.lines or {}).items()}
    measured = {name: value for name, value in values.items() if 0 <= value < _LARGEST}
    return counts | labels | {"device": device} | asdict(figures.kernel_counters(measured)) | lines


def _whole(value: float | None, most: int) -> int | None:
    return round(value) if value is not None and 0 <= value < most else None


def _printable(text: str) -> str:
    """The library hands over bytes that are not UTF-8 as lone surrogates."""
    return text.encode(errors="replace").decode()


def _frame(columns: schema.Schema, rows: Sequence[dict[str, Any]]) -> pl.DataFrame:
    """A value too large for its column is null."""
    return pl.DataFrame(
        [pl.Series(name, [row.get(name) for row in rows], dtype, strict=False) for name, dtype in columns.items()]
    )


def _ranges(results: Sequence[Result], rows: Sequence[dict[str, Any]]) -> pl.DataFrame:
    """A kernel knows only the names of its ranges, so calls of one range that follow each other become one."""
    spans: list[dict[str, Any]] = []
    open_spans: dict[tuple[int, tuple[str, ...]], dict[str, Any]] = {}
    for result, row in zip(results, rows, strict=True):
        paths = [(result.process, tuple(result.ranges[: depth + 1])) for depth in range(min(len(result.ranges), 64))]
        open_spans = {path: open_spans.get(path, {}) for path in paths}
        for (process, path), span in open_spans.items():
            if not span:
                span |= {"text": _printable(path[-1]), "start_ns": row["start_ns"], "process": process}
                spans.append(span)
            span["end_ns"] = row["end_ns"] + 1
    events = _frame({"text": pl.String, "start_ns": pl.Int64, "end_ns": pl.Int64, "process": pl.Int64}, spans)
    return events.with_columns(eventType=_PUSH_POP, domainId=0, thread="process")
