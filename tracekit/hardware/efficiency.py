"""How long a well-written kernel takes: its time at the roofline, over the efficiency measured for its kind and size.

efficiency.csv is from an H100 (benchmarks/efficiency.py). Other GPUs are taken to reach the same share of their peaks.
"""

import csv
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

Reals = NDArray[np.float64]
# What a good kernel reaches of the published peaks.
ATTAINABLE_BANDWIDTH = 0.9
ATTAINABLE_FLOPS = 0.7
_UNITS = {
    "fp32": ["fp32_tensor", "fp32"],
    "tf32": ["tf32_tensor"],
    "bf16": ["bf16_tensor", "fp16_tensor"],
    "fp8": ["fp8_tensor"],
}
# What pinned copies reach over PCIe 3, 4 and 5, by compute capability. The last was measured; each generation doubles.
_PINNED_BYTES_S = {7: 13e9, 8: 26e9, 9: 52e9}


class KernelTimes(Struct, frozen=True):
    device: Mapping[str, Any]  # A row of the `devices` table.

    @property
    def were_measured(self) -> bool:
        return any(name in (self.device["name"] or "") for name in ("H100", "H200"))

    @property
    def are_known(self) -> bool:
        return bool(self.device["peak_bytes_s"] and self.device["fp32_flops_s"])

    def flops_s(self, arithmetic: str) -> float | None:
        """Of a matmul. `bf16` stands for either 16-bit type."""
        return next(filter(None, (self.device[f"{unit}_flops_s"] for unit in _UNITS[arithmetic])), None)

    def flops_in(self, kind: str, arithmetic: str, time_ns: ArrayLike) -> Reals:
        """Of a kernel that takes so long, if arithmetic bounds it."""
        return self.roof_ns(kind, arithmetic, time_ns) * 1e-9 * self._rate(arithmetic)

    def _rate(self, arithmetic: str) -> float:
        return self.flops_s(arithmetic) or self.flops_s("fp32") or np.inf

    def time_ns(self, kind: str, arithmetic: str, flops: ArrayLike, nbytes: ArrayLike) -> Reals:
        compute_ns = np.multiply(flops, 1e9 / self._rate(arithmetic))
        roof_ns = np.maximum(compute_ns, np.multiply(nbytes, 1e9 / self.device["peak_bytes_s"]))
        return _along(*_curve(kind, arithmetic), roof_ns)

    def streaming_ns(self, nbytes: ArrayLike) -> Reals:
        return self.time_ns("elementwise", "fp32", 0, nbytes)

    def roof_ns(self, kind: str, arithmetic: str, time_ns: ArrayLike) -> Reals:
        """The other way round: the time at the roofline of a kernel that takes so long."""
        roofs, times = _curve(kind, arithmetic)
        return _along(times, roofs, np.asarray(time_ns, np.float64))


def pinned_bytes_s(compute_major: int | None) -> float:
    return _PINNED_BYTES_S[min(max(compute_major or 8, 7), 9)]


def _along(xs: Reals, ys: Reals, at: Reals) -> Reals:
    """Between the points on logarithmic axes; level before the first, and in proportion after the last."""
    between = np.exp(np.interp(np.log(np.maximum(at, xs[0])), np.log(xs), np.log(ys)))
    found: Reals = np.where(at > xs[-1], at * ys[-1] / xs[-1], between)
    return found


@cache
def _curve(kind: str, arithmetic: str) -> tuple[Reals, Reals]:
    """Times at the roofline, and the times taken. Larger work is never quicker."""
    rows = [row for row in _rows() if (row["kind"], row["dtype"]) == (kind, arithmetic)]
    roof_ns, efficiency = (np.array([float(row[name]) for row in rows]) for name in ("roof_ns", "efficiency"))
    return roof_ns, np.maximum.accumulate(roof_ns / efficiency) + np.arange(len(rows))


@cache
def _rows() -> list[dict[str, str]]:
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
