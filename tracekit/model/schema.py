"""The frames that every reader fills. Times are integer nanoseconds on the trace's own clock; unknown is null."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import polars as pl

from tracekit.model.excerpt import Excerpt
from tracekit.model.kernel_counters import KernelCounters, SourceLines
from tracekit.model.profilers import Profiler

if TYPE_CHECKING:
    from tracekit.model.manifest import Manifest, ProgramNotes

Schema = Mapping[str, pl.DataType | type[pl.DataType]]

LONG = 20_000  # Rows of a frame, from which they cost more than its queries do.
NAME = pl.Categorical()  # Few distinct texts, millions of rows.
GPU_KIND = pl.Enum(["kernel", "copy", "memset", "graph"])
DIRECTION = pl.Enum(["HtoD", "DtoH", "DtoD", "HtoH", "PtoP"])
MEMORY = pl.Enum(["pageable", "pinned", "device", "managed"])
SPAN_KIND = pl.Enum(["annotation", "op"])

_HOST_EVENT: Schema = {"name": NAME, "start_ns": pl.Int64, "end_ns": pl.Int64, "process": pl.Int64, "thread": pl.Int64}

# Work that ran on a GPU. Annotations and sync records on a GPU's track are not work.
GPU_OPS: Schema = {
    "kind": GPU_KIND,
    "name": NAME,  # Kernels: demangled. Others: "Memcpy HtoD", "Memset", "Graph", the same from every format.
    "start_ns": pl.Int64,
    "end_ns": pl.Int64,
    "process": pl.Int64,  # The operating system's id of the process that launched it.
    "device": pl.Int32,  # That process's own index.
    "stream": pl.Int64,
    "correlation": pl.Int64,
    "grid_x": pl.UInt32,  # In blocks, on every platform.
    "grid_y": pl.UInt32,
    "grid_z": pl.UInt32,
    "block_x": pl.UInt16,
    "block_y": pl.UInt16,
    "block_z": pl.UInt16,
    "registers": pl.UInt16,  # Per thread.
    "shared_bytes": pl.UInt32,  # Per block, static and dynamic.
    "bytes": pl.Int64,  # Of a copy or memset.
    "direction": DIRECTION,
    "source_memory": MEMORY,
    "target_memory": MEMORY,
    "instruction": pl.UInt32,  # A row of `INSTRUCTIONS`.
}

# What a compiler states of the operations behind GPU ops, as XLA's HLO does. Sizes are of one run, in all its kernels.
INSTRUCTIONS: Schema = {
    "name": NAME,  # The compiler's: fusion.3.
    "op": NAME,  # The framework's: dot_general.
    "scope": NAME,  # The user's named scopes, with slashes between.
    "phase": pl.Enum(["forward", "backward", "optimizer"]),
    "source": NAME,  # As a Python call is named.
    "line": pl.Int64,
    "inputs": NAME,  # As a span's. A matmul's are [batch ×] m × k and [batch ×] k × n, however they lie in memory.
    "read_bytes": pl.Int64,
    "written_bytes": pl.Int64,
    "flops": pl.Int64,
    "dtype": NAME,  # Of the arithmetic.
}

# CUDA runtime, CUDA driver and HIP calls, under the name that the trace gives them; and JAX's waits for an array.
API_CALLS: Schema = {**_HOST_EVENT, "correlation": pl.Int64}

# NVTX ranges, record_function spans and operators, without the suffix that emit_nvtx appends. A start/end range is on
# the thread that started it; one that never closed ends where the trace does.
SPANS: Schema = {
    **_HOST_EVENT,
    "kind": SPAN_KIND,  # "op" where the format says so; the analysis tells ranges from ops among the annotations.
    # JSON, one entry per argument, in torch.profiler's spelling; keys that the trace lacks are left out:
    # {"dims": [[8, 8], []], "types": ["float", "Scalar"], "strides": [[8, 1], []], "values": ["", "1"]}
    "inputs": NAME,
    "sequence": pl.Int64,  # Autograd's number for the node that a forward op makes, or that a backward span runs.
}

# Python calls, named "file(line): function" with the line of the `def`, and calls of modules: "nn.Module: Linear_3".
PYTHON_CALLS: Schema = {**_HOST_EVENT, "caller": NAME}  # The calling frame with its true line, where that was recorded.

# Blocks that PyTorch's or XLA's allocator handed out or took back on a GPU.
ALLOCATIONS: Schema = {
    "start_ns": pl.Int64,
    "process": pl.Int64,
    "thread": pl.Int64,
    "device": pl.Int32,
    "address": pl.Int64,
    "bytes": pl.Int64,  # Negative where the block was freed.
    "allocated_bytes": pl.Int64,  # In all, afterwards.
    "reserved_bytes": pl.Int64,
}

# The stream that a synchronize waited for, or that was told to wait for an event. It names the call by correlation.
SYNCS: Schema = {"process": pl.Int64, "correlation": pl.Int64, "stream": pl.Int64}

# What the profiler reports of its own and the driver's doings: buffer requests, module loads, a full command buffer.
OVERHEAD: Schema = _HOST_EVENT  # Process and thread are null where the trace does not give them.

THREADS: Schema = {"process": pl.Int64, "thread": pl.Int64, "name": pl.String}

# What the trace states of a process's place in its job.
PROCESSES: Schema = {"process": pl.Int64, "rank": pl.Int64, "world_size": pl.Int64}

# One row for each process and device index that the trace describes.
GPUS: Schema = {
    "process": pl.Int64,
    "device": pl.Int32,
    "physical": pl.Int32,  # Equal wherever two processes mean the same GPU; null where the trace does not tell.
    "name": pl.String,
    "bandwidth_bytes_s": pl.Int64,
    "l2_bytes": pl.Int64,
    "memory_bytes": pl.Int64,
    "sms": pl.Int32,
    "compute_major": pl.Int32,
    "compute_minor": pl.Int32,
}

# What the trace tells of a communication kernel, which it names by process and correlation.
COLLECTIVES: Schema = {
    "process": pl.Int64,
    "correlation": pl.Int64,
    "collective": pl.String,  # As the trace spells it: allreduce, _allgather_base.
    "bytes": pl.Int64,  # The larger of input and output.
    "group": pl.String,
    "group_size": pl.Int32,
    "members": pl.String,  # The group's ranks, as torch.profiler lists them: "[0, 1]". It leaves out all but 30.
    "sequence": pl.Int64,  # The group's count of its collectives.
    "peer": pl.Int64,  # The rank at the other end of a send or a receive.
}

# What Nsight Compute measured of a kernel, which it names by correlation.
COUNTERS: Schema = {
    "correlation": pl.Int64,
    "hbm_bytes": pl.Int64,  # To and from DRAM; some pages give only this total.
    "read_bytes": pl.Int64,
    "written_bytes": pl.Int64,
    "executed_flops": pl.Int64,  # By the ordinary units.
    "tensor_flops": pl.Int64,
    "cache": pl.Enum(["cold", "warm"]),  # Cold where the caches were flushed before the kernel.
    **dict.fromkeys(KernelCounters.__struct_fields__, pl.Float64),
    **dict.fromkeys(SourceLines.__struct_fields__, pl.String),
}


def conform(schema: Schema, frame: pl.DataFrame | None = None) -> pl.DataFrame:
    """`frame` with just the columns and types of `schema`; those that it lacks are null."""
    if frame is None or frame.is_empty():
        return pl.DataFrame([_no_values(dtype).alias(name) for name, dtype in schema.items()])
    present = set(frame.columns)
    if absent := [pl.lit(None, dtype).alias(name) for name, dtype in schema.items() if name not in present]:
        frame = frame.with_columns(absent)
    return frame.select(pl.col(name).cast(dtype) for name, dtype in schema.items())


@cache
def _no_values(dtype: pl.DataType | type[pl.DataType]) -> pl.Series:
    return pl.Series(dtype=dtype)


def compact(frame: pl.DataFrame, rows: int | None = None) -> pl.DataFrame:
    """The same frame, in which a column of one integer, or of nulls, is held as that one value.

    Most traces have one process and one GPU, and no format fills every column. Such a column takes no memory, and no
    time in a filter or a gather. `frame[name]` spells it out for good; `frame.select(name)` does not.
    A short frame is left as it is, unless it is to be gathered into many `rows`.
    """
    if (len(frame) if rows is None else rows) < LONG or frame.is_empty():
        return frame
    constants = []
    for name, dtype in frame.schema.items():
        if is_compact(frame, name):
            continue
        column = frame.get_column(name)
        if not column.count():
            constants.append(pl.lit(None, dtype).alias(name))
        elif dtype.is_integer() and not column.has_nulls() and column[0] == column[-1] == column.min() == column.max():
            constants.append(pl.lit(column[0], dtype).alias(name))
    return frame.with_columns(constants)


def is_compact(frame: pl.DataFrame, column: str) -> bool:
    """Any other column takes at least a bit for each row."""
    return len(frame) >= LONG and frame[[column]].estimated_size() < len(frame) // 8


def distinct(frame: pl.DataFrame, column: str) -> pl.Series:
    """`frame[column].unique()`, which leaves a compact column compact."""
    return (frame.head(1) if is_compact(frame, column) else frame).get_column(column).unique()


def frames_of(holder: object) -> dict[str, pl.DataFrame]:
    """The attributes that are frames, by name."""
    return {name: value for name, value in vars(holder).items() if isinstance(value, pl.DataFrame)}


@dataclass
class Recording:
    """One trace file, read. Rows are in no particular order."""

    profiler: Profiler
    gpu_ops: pl.DataFrame = field(default_factory=lambda: conform(GPU_OPS))
    instructions: pl.DataFrame = field(default_factory=lambda: conform(INSTRUCTIONS))
    api_calls: pl.DataFrame = field(default_factory=lambda: conform(API_CALLS))
    spans: pl.DataFrame = field(default_factory=lambda: conform(SPANS))
    python_calls: pl.DataFrame = field(default_factory=lambda: conform(PYTHON_CALLS))
    allocations: pl.DataFrame = field(default_factory=lambda: conform(ALLOCATIONS))
    syncs: pl.DataFrame = field(default_factory=lambda: conform(SYNCS))
    overhead: pl.DataFrame = field(default_factory=lambda: conform(OVERHEAD))
    threads: pl.DataFrame = field(default_factory=lambda: conform(THREADS))
    processes: pl.DataFrame = field(default_factory=lambda: conform(PROCESSES))
    gpus: pl.DataFrame = field(default_factory=lambda: conform(GPUS))
    collectives: pl.DataFrame = field(default_factory=lambda: conform(COLLECTIVES))
    counters: pl.DataFrame = field(default_factory=lambda: conform(COUNTERS))
    rank: int | None = None
    epoch_ns: int | None = None  # Add this to a time for nanoseconds since 1970.
    manifest: "Manifest | None" = None
    notes: "ProgramNotes | None" = None
    excerpt: Excerpt | None = None  # If events far from a window were left out.
    partial: bool = False  # Events are missing: the file was cut, or records were lost or dropped.
    warnings: list[str] = field(default_factory=list)  # Every repair, dropped record and notice of lost events.

    def compact(self) -> None:
        for name, frame in frames_of(self).items():
            setattr(self, name, compact(frame))

    def of_process(self, process: int, rank: int) -> "Recording":
        """With its own events, and those that name no process."""
        own = pl.col("process").fill_null(process) == process
        frames: dict[str, Any] = {name: rows.filter(own) for name, rows in frames_of(self).items() if "process" in rows}
        return replace(self, **frames, rank=rank)
