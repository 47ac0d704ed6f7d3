"""Millions of kernels are a few hundred distinct launches. Bytes are estimated once for each of those."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import polars as pl

from tracekit.analysis.frames import DURATION, column_of, ints
from tracekit.analysis.intervals import Ints
from tracekit.analysis.kernels import names
from tracekit.analysis.kernels.classifier import classify
from tracekit.analysis.kernels.resources import is_amd
from tracekit.analysis.traffic import roofline
from tracekit.analysis.traffic.model import Cost, Gpu, Kernel
from tracekit.analysis.traffic.signatures import dtype_in
from tracekit.model import schema

Hashes = npt.NDArray[np.uint64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio.
GEOMETRY = ["grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z"]
# For a GPU of unknown peaks: the most GB/s and MiB of L2 that any of its compute capability has.
_GENERATIONS = {
    **{(7, 0): (1140, 6), (7, 5): (680, 6), (8, 0): (2450, 48), (8, 6): (1010, 6)},
    **{(8, 9): (1010, 96), (9, 0): (4920, 60), (12, 0): (1800, 128)},
}


class Estimate(NamedTuple):
    """What is known of one kernel's traffic and arithmetic."""

    read_bytes: int | None = None
    written_bytes: int | None = None
    maybe_aliased_bytes: int | None = None
    footprint_bytes: int | None = None  # Of the whole call that the kernel is part of.
    largest_read_bytes: int | None = None
    largest_written_bytes: int | None = None
    flops: int | None = None
    step: int | None = None  # Its number among a capture's steps.
    hbm_source: str | None = None
    math_dtype: str | None = None
    tensor_cores: bool | None = None
    unsure: bool = False


_SCHEMA: dict[str, Any] = dict.fromkeys(Estimate._fields, pl.Int64) | {
    "hbm_source": roofline.SOURCE,
    "math_dtype": roofline.DTYPE,
    "tensor_cores": pl.Boolean,
    "unsure": pl.Boolean,
}


def mix(*columns: npt.NDArray[Any]) -> Hashes:
    """A hash of each row of integers: a polynomial, scrambled so that hashes may be summed."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        np.add(hashes, column, out=hashes, dtype=np.uint64, casting="unsafe")
        hashes *= _GOLDEN
    halves = hashes.view(np.uint32)
    halves[::2] ^= halves[1::2]
    return hashes


def distinct(hashes: Hashes) -> tuple[Ints, Ints]:
    """The first row of each distinct value, and for every row the number of its value."""
    examples = pl.Series(hashes).arg_unique().to_numpy().astype(np.int64)
    values = hashes[examples]
    # A value's last bits are its slot in a table. The few that share a slot are searched for.
    last_bits = (1 << min(len(values).bit_length() + 7, len(hashes).bit_length())) - 1
    slots, table = values.view(np.int64) & last_bits, np.empty(last_bits + 1, np.int64)
    table[slots] = np.arange(len(values))
    table[slots[table[slots] != np.arange(len(values))]] = -1
    numbers = hashes.view(np.int64) & last_bits
    table.take(numbers, out=numbers, mode="wrap")  # In place.
    shared, by_value = np.flatnonzero(numbers < 0), np.argsort(values)
    numbers[shared] = by_value[np.searchsorted(values[by_value], hashes[shared])]
    return examples, numbers


def distinct_rows(frame: pl.DataFrame) -> tuple[Ints, Ints]:
    """Of a frame of integers and names."""
    return distinct(hashed(frame))


def hashed(frame: pl.DataFrame) -> Hashes:
    varying = [name for name in frame.columns if not schema.is_compact(frame, name)] or frame.columns
    columns = (column_of(frame, name) for name in varying)
    numbers = pl.DataFrame([own if own.dtype.is_integer() else own.to_physical() for own in columns])
    return numbers.hash_rows().to_numpy()


class Launches:
    """The distinct launches among GPU ops, and the estimate that each op has so far.

    Each source of bytes, from the weakest to the best, adds its estimates and points `estimate_of_op` at them.
    """

    def __init__(self, ops: pl.DataFrame, gpus: pl.DataFrame, peaks: pl.DataFrame) -> None:
        self.gpu_specs = [_gpu(row) for row in gpus.drop("l2_bytes").hstack(peaks).iter_rows(named=True)]
        # For each op.
        self.ops = ops
        self.is_kernel = (ops["kind"] == "kernel").to_numpy()
        self.duration_ns = ints(ops, DURATION)
        self.estimate_of_op = np.zeros(len(ops), np.int64)
        keys = ops.select("name", "gpu", *GEOMETRY, "registers", "shared_bytes")
        self.first_ops, self.launch_of_op = distinct_rows(keys)
        # For each distinct launch.
        mean_ns = np.bincount(self.launch_of_op, self.duration_ns) / np.bincount(self.launch_of_op)
        launches = keys[self.first_ops].with_columns(pl.exclude("name").fill_null(0), pl.col("name").cast(pl.String))
        self.gpus = [self.gpu_specs[gpu] for gpu in launches["gpu"]]
        self.kernels = [_kernel(row, ns) for row, ns in zip(launches.rows(named=True), mean_ns.tolist(), strict=True)]
        self._estimates: list[Estimate] = []

    def kernels_of(self, ops: Ints, durations_ns: npt.NDArray[Any]) -> list[Kernel]:
        pairs = zip(self.launch_of_op[ops].tolist(), durations_ns.tolist(), strict=True)
        return [self.kernels[launch]._replace(duration_ns=ns) for launch, ns in pairs]

    def gpu_of(self, op: int) -> Gpu:
        gpu: Gpu = self.gpus[self.launch_of_op[op]]
        return gpu

    def add(self, kernels: Sequence[Kernel], costs: Sequence[Cost] | None, step: int | None = None) -> Ints:
        """Keeps an estimate for each of one call's kernels, and gives their numbers, for `estimate_of_op`."""
        first = len(self._estimates)
        if costs:
            footprint_bytes = round(sum(cost.read + cost.written - cost.in_place for cost in costs))
            pairs = zip(kernels, costs, strict=True)
            self._estimates += [_from_cost(kernel, cost, footprint_bytes, step) for kernel, cost in pairs]
        else:
            self._estimates += [_from_name(kernel, step) for kernel in kernels]
        return np.arange(first, len(self._estimates))

    def source(self, estimate: int) -> str | None:
        return self._estimates[estimate].hbm_source

    def flops(self, estimate: int) -> int | None:
        return self._estimates[estimate].flops

    def with_flops(self, estimate: int, flops: int, on_tensor_cores: bool) -> int:
        """The number of a copy of `estimate` that has those FLOPs."""
        plain = self._estimates[estimate]
        self._estimates.append(plain._replace(flops=flops, tensor_cores=on_tensor_cores or plain.tensor_cores))
        return len(self._estimates) - 1

    def at_step(self, estimate: int, step: int) -> int:
        """The number of a copy of `estimate`, marked as that of a capture's step."""
        self._estimates.append(self._estimates[estimate]._replace(step=step))
        return len(self._estimates) - 1

    def estimates(self, ops: Ints | slice) -> pl.DataFrame:
        """A row for each of those ops."""
        return pl.DataFrame(self._estimates, schema=_SCHEMA, orient="row")[self.estimate_of_op[ops]]


def _from_name(kernel: Kernel, step: int | None) -> Estimate:
    dtype = _math_dtype(dtype_in(kernel.name))
    return Estimate(step=step, math_dtype=dtype, tensor_cores=classify(kernel.name).tensor_cores)


def _from_cost(kernel: Kernel, cost: Cost, footprint_bytes: int, step: int | None) -> Estimate:
    return Estimate(
        read_bytes=round(cost.read),
        written_bytes=round(cost.written),
        maybe_aliased_bytes=round(cost.maybe_aliased),
        footprint_bytes=footprint_bytes,
        largest_read_bytes=_rounded(cost.largest_read),
        largest_written_bytes=_rounded(cost.largest_written),
        flops=_rounded(cost.flops),
        step=step,
        hbm_source=cost.source,
        math_dtype=_math_dtype(cost.dtype or dtype_in(kernel.name)),
        tensor_cores=classify(kernel.name).tensor_cores if cost.matrix else False,
        unsure=cost.unsure,
    )


def _rounded(amount: float | None) -> int | None:
    return None if amount is None else round(amount)


def _math_dtype(dtype: str | None) -> str | None:
    return dtype if dtype in roofline.MATH_DTYPES else None


def _kernel(row: dict[str, Any], duration_ns: float) -> Kernel:
    return Kernel(
        name=names.canonical(row["name"] or ""),
        grid=(row["grid_x"], row["grid_y"], row["grid_z"]),
        threads=row["block_x"] * row["block_y"] * row["block_z"],
        duration_ns=duration_ns,
        registers=row["registers"],
        shared_bytes=row["shared_bytes"],
    )


def _gpu(row: dict[str, Any]) -> Gpu:
    known: dict[str, Any] = {name: row[name] for name in ("l2_bytes", "sms", "peak_bytes_s") if (row[name] or 0) > 0}
    known |= {"fp32_flops_s": row["fp32"], "half_flops_s": row["fp16_tensor"]}
    known["peak_known"] = "peak_bytes_s" in known
    if row["compute_major"] is not None and not is_amd(row["name"]):
        known["capability"] = (row["compute_major"], row["compute_minor"] or 0)
    if known.get("capability") in _GENERATIONS:
        gb_s, l2_mib = _GENERATIONS[known["capability"]]
        known = {"peak_bytes_s": gb_s * 1e9, "l2_bytes": l2_mib * 2**20} | known
    return Gpu(**known)
