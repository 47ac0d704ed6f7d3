"""Each GPU op against its roof, and totals of traffic that need nothing but sums."""

from collections.abc import Callable
from functools import cache

import polars as pl

from tracekit.analysis.frames import DURATION, IS_KERNEL

BOUND = pl.Enum(["memory", "compute", "latency"])
SOURCE = pl.Enum(["measured", "shapes", "geometry"])
_TENSOR_UNITS = {
    "float64": "fp64_tensor",
    "float32": "tf32_tensor",
    "float16": "fp16_tensor",
    "bfloat16": "bf16_tensor",
    "float8": "fp8_tensor",
    "float4": "fp4_tensor",
}
MATH_DTYPES = tuple(_TENSOR_UNITS)
DTYPE = pl.Enum(MATH_DTYPES)

_NEAR_ROOF = 0.5  # From this share of a roof on, that roof is the bound, whatever else is known.
_RAMP_NS = 5_000  # Work shorter than this at the roof is over before a GPU has filled its pipelines.
_FEW_FLOPS_PER_BYTE = 2  # Under the ridge of every GPU, so memory is the roof even where the FLOP peak is unknown.
_FLOPS = pl.coalesce("flops", "executed_flops")
_IS_NARROW = ~pl.col("math_dtype").is_in(["float64", "float32"])


def of_gpu(values: pl.Series) -> pl.Expr:
    """For each GPU op, its GPU's value."""
    values = values.cast(pl.Float64)
    return pl.lit(values.first(), pl.Float64) if values.n_unique() <= 1 else pl.lit(values).gather(pl.col("gpu"))


def peak_flops_s(peak: Callable[[str], pl.Expr]) -> pl.Expr:
    """For each GPU op, the peak of the units that it ran on. `peak` gives that of each of `peaks.UNITS`."""
    dtype, tensor_cores = pl.col("math_dtype"), pl.col("tensor_cores")
    # CDNA's matrix cores do true fp32, which is not TF32. Its packed vector instructions reach the same rate.
    fp32 = pl.coalesce(peak("fp32_tensor"), peak("fp32"))
    # Where the kernel's name does not tell, outrunning the ordinary units does.
    outran_fp32 = (DURATION * fp32 < _FLOPS * 1e9) & peak("tf32_tensor").is_not_null()
    fp64 = pl.coalesce(pl.when(tensor_cores.fill_null(True)).then(peak("fp64_tensor")), peak("fp64"))
    return (
        pl.when(dtype == "float64")
        .then(fp64)
        .when(~tensor_cores.fill_null(_IS_NARROW | outran_fp32))
        .then(fp32)  # Outside tensor cores, narrower types are computed as fp32.
        .otherwise(pl.coalesce(pl.when(dtype == name).then(peak(unit)) for name, unit in _TENSOR_UNITS.items()))
    )


def units_used(gpu_ops: pl.DataFrame) -> set[str]:
    """Which of `peaks.UNITS`, beside fp32, the kernels show their GPU to have."""
    on_tensor_cores = pl.col("tensor_cores").fill_null(_IS_NARROW & _FLOPS.is_not_null())
    seen = gpu_ops.select("math_dtype", on_tensor_cores).drop_nulls("math_dtype").unique()
    units = {_TENSOR_UNITS[dtype] for dtype in seen.filter("tensor_cores")["math_dtype"]}
    return units | {"fp64"} if "float64" in seen["math_dtype"].to_list() else units


def place(ops: pl.LazyFrame, peaks: pl.DataFrame, sms: pl.Series) -> pl.LazyFrame:
    """Adds `fits_l2`, `memory_ns`, `roof_ns` and `bound` to GPU ops that carry their bytes and FLOPs."""

    def peak(unit: str) -> pl.Expr:
        return of_gpu(peaks[unit])

    memory, compute, least = pl.col("memory_ns"), pl.col("compute_ns"), pl.col("least_ns")
    both_known = memory.is_not_null() & (compute.is_not_null() | (_FEW_FLOPS_PER_BYTE * pl.col("hbm_bytes") >= _FLOPS))
    blocks = pl.col("grid_x").cast(pl.Float64) * pl.col("grid_y") * pl.col("grid_z")
    nearer = pl.when(compute > memory.fill_null(0)).then(pl.lit("compute", BOUND)).otherwise(pl.lit("memory", BOUND))
    fits_l2 = pl.col("footprint_bytes") <= peak("l2_bytes")
    near_roof = (least >= _NEAR_ROOF * DURATION) & (DURATION >= _RAMP_NS)
    too_small = (DURATION < _RAMP_NS) | (both_known & ((least < _RAMP_NS) | (blocks * 2 < of_gpu(sms))))
    bound = pl.when(near_roof).then(nearer).when(too_small & least.is_not_null()).then(pl.lit("latency", BOUND))
    timed = DURATION > 0  # Counters may come without times.
    # A copy to or from the host or a peer is limited by the link, which has no roof here.
    on_device = (pl.col("kind") != "copy") | (pl.col("direction") == "DtoD")
    return (
        ops.with_columns(
            memory_ns=pl.when(on_device & timed).then(pl.col("hbm_bytes") * 1e9 / peak("peak_bytes_s")),
            compute_ns=pl.when(timed).then(_FLOPS * 1e9 / peak_flops_s(peak)),
        )
        .with_columns(least_ns=pl.max_horizontal(memory, compute))
        .with_columns(
            fits_l2=fits_l2,
            memory_ns=memory,
            # Cache hits let a kernel beat the roof of its estimated bytes; what it did is then the least known time.
            roof_ns=pl.when(both_known | near_roof).then(pl.min_horizontal(least, DURATION).round().cast(pl.Int64)),
            bound=bound.when(both_known).then(nearer),
        )
    )


@cache
def addends() -> list[pl.Expr]:
    """Non-null Int64 columns over gpu_ops and their estimates. `totals` turns any sum of them into figures."""
    nbytes, flops, source, bound = pl.col("hbm_bytes"), pl.col("flops"), pl.col("hbm_source"), pl.col("bound")
    time = DURATION.clip(lower_bound=1)  # So that a kernel of zero duration still counts.
    parts = {
        "_bytes": (nbytes.is_not_null(), nbytes),
        "_kernel_bytes": (IS_KERNEL, nbytes),
        "_work_ns": (IS_KERNEL | (pl.col("kind") == "graph"), time),
        **{f"_{name}_ns": (IS_KERNEL & (source == name), time) for name in SOURCE.categories},
        "_flops": (IS_KERNEL, flops),
        "_flops_ns": (IS_KERNEL & flops.is_not_null(), time),
        "_paired_bytes": (IS_KERNEL & flops.is_not_null(), nbytes),
        "_paired_flops": (IS_KERNEL & nbytes.is_not_null(), flops),
        "_executed_flops": (IS_KERNEL, pl.col("executed_flops")),
        "_cached_ns": (IS_KERNEL & pl.col("fits_l2"), time),
        # With hits in L2, an estimate can be more than HBM could have moved. The kernel then counts as at the peak.
        "_at_peak_ps": (IS_KERNEL, pl.col("memory_ns").clip(upper_bound=DURATION) * 1000),
        "_timed_ns": (IS_KERNEL, DURATION),
        "_roof_ns": (IS_KERNEL, pl.col("roof_ns")),
        "_roofed_ns": (IS_KERNEL & pl.col("roof_ns").is_not_null(), time),
        **{f"_{name}_ns": (IS_KERNEL & (bound == name), time) for name in BOUND.categories},
    }
    return [
        pl.when(condition).then(value.cast(pl.Int64, strict=False)).fill_null(0).alias(name)
        for name, (condition, value) in parts.items()
    ]


def totals(frame: pl.DataFrame) -> pl.DataFrame:
    """`frame` with the sums of `addends` replaced by the public columns.

    Copies and memsets add to `hbm_bytes`. Every rate, share and label is of the kernels alone.
    """
    figures = frame.with_columns(**_figures())
    return figures[[name for name in figures.columns if name not in _addend_names()]]


@cache
def _addend_names() -> frozenset[str]:
    return frozenset(addend.meta.output_name() for addend in addends())


@cache
def _figures() -> dict[str, pl.Expr]:
    def ratio(top: pl.Expr, bottom: pl.Expr) -> pl.Expr:
        return pl.when(bottom > 0).then(top / bottom)

    work, roofed, timed = pl.col("_work_ns"), pl.col("_roofed_ns"), pl.col("_timed_ns") > 0
    by_source = {name: pl.col(f"_{name}_ns") for name in SOURCE.categories}
    by_bound = {name: pl.col(f"_{name}_ns") for name in BOUND.categories}
    covered = pl.sum_horizontal(by_source.values())
    only_copies = (work == 0) & (pl.col("_bytes") > 0)
    source = pl.coalesce(
        *(pl.when(ns == covered).then(pl.lit(name)) for name, ns in by_source.items()), pl.lit("mixed")
    )
    longest = pl.max_horizontal(by_bound.values())
    bound = pl.when(2 * pl.sum_horizontal(by_bound.values()) > work).then(
        pl.coalesce(pl.when(ns == longest).then(pl.lit(name)) for name, ns in by_bound.items())
    )
    cached = 2 * pl.col("_cached_ns") > covered
    return {
        "hbm_bytes": pl.when((covered > 0) | only_copies).then("_bytes"),
        "hbm_source": pl.when(covered > 0).then(source).when(only_copies).then(pl.lit("geometry")),
        "bytes_coverage": pl.when(only_copies).then(1.0).otherwise(ratio(covered, work)),
        "flops": pl.when(pl.col("_flops_ns") > 0).then("_flops"),
        "intensity": ratio(pl.col("_paired_flops"), pl.col("_paired_bytes")),
        "flops_coverage": ratio(pl.col("_flops_ns"), work),
        "executed_flops": pl.when(pl.col("_executed_flops") > 0).then("_executed_flops"),
        "bandwidth_bytes_s": pl.when(timed).then(ratio(pl.col("_kernel_bytes") * 1e9, covered)),
        "flops_s": pl.when(timed).then(ratio(pl.col("_flops") * 1e9, pl.col("_flops_ns"))),
        "bandwidth_share": pl.when(~cached & (pl.col("_at_peak_ps") > 0)).then(
            ratio(pl.col("_at_peak_ps") / 1000, covered)
        ),
        "roof_share": pl.when(~cached | (bound == "compute")).then(ratio(pl.col("_roof_ns"), roofed)),
        # Kernels with no roof keep their time: nothing is known that would win it back.
        "roof_ns": pl.when(roofed > 0).then(pl.col("_roof_ns") + work - roofed),
        "bound": bound,
        "fits_l2": pl.when(2 * covered > work).then(cached),  # A few kernels do not speak for the rest.
    }
