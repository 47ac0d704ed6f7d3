"""The GPU on which a step is replayed."""

from collections.abc import Mapping
from typing import Any

import polars as pl
from msgspec import Struct

from tracekit.analysis.replay.lifetimes import Lifetimes
from tracekit.hardware import peaks
from tracekit.hardware.efficiency import KernelTimes

# Beside the tensors, a process holds CUDA's context and its libraries' kernels, and gaps between its blocks.
# In benchmarks/scaling/largest_batch.py a tenth for gaps was enough, but not where one block was a quarter of the peak.
_CONTEXT_BYTES, _FRAGMENTATION = 2**30, 1.1


class TargetGpu(Struct, frozen=True):
    times: KernelTimes
    is_known: bool  # It is in the table of peaks. `--peak-flops` does not tell which units a GPU has.
    compute_major: int | None
    sms: int | None = None
    memory_bytes: int | None = None
    model: peaks.Model | None = None

    @classmethod
    def recorded(cls, device: Mapping[str, Any], described: pl.DataFrame) -> "TargetGpu":
        """From its row of the `devices` table, and its one row of `schema.GPUS`."""
        gpu = described.row(0, named=True)
        model, is_known = peaks.model_of(gpu), peaks.resolve(described)["fp32"][0] is not None
        whole = model if model and gpu["sms"] in (None, model.sms) else None
        sms, memory_bytes = gpu["sms"] or (whole and whole.sms), gpu["memory_bytes"] or (whole and whole.memory_bytes)
        return cls(KernelTimes(device), is_known, gpu["compute_major"], sms, memory_bytes, model)

    @classmethod
    def of_model(cls, model: peaks.Model) -> "TargetGpu":
        rates = {
            f"{unit}_flops_s": model.figures[unit] * 1e12 if unit in model.figures else None for unit in peaks.UNITS
        }
        device = {"name": model.name, "peak_bytes_s": model.figures["bandwidth_gb_s"] * 1e9, **rates}
        major = int(model.arch.removeprefix("sm_")) // 10 if model.arch.startswith("sm_") else None
        return cls(KernelTimes(device), True, major, model.sms, model.memory_bytes, model)

    @property
    def name(self) -> str | None:
        name: str | None = self.times.device["name"]
        return name

    def lacks(self, arithmetic: str) -> bool:
        """Whether it is known to have no tensor cores for that."""
        return self.is_known and not self.times.flops_s(arithmetic)

    @property
    def _usable_bytes(self) -> int:
        """For tensors and the gaps between them, where its size is known."""
        assert self.memory_bytes
        return self.memory_bytes - _CONTEXT_BYTES

    @property
    def room_bytes(self) -> float | None:
        """The most that its tensors may take."""
        return self.memory_bytes and self._usable_bytes / _FRAGMENTATION

    def holds(self, memory: Lifetimes) -> bool | None:
        """The gaps may take a tenth of the peak, or as much as the largest block, which smaller ones split."""
        if not self.room_bytes:
            return None
        has_room_for_block = memory.with_spare_block().peak_bytes <= self._usable_bytes
        return memory.peak_bytes <= self.room_bytes and has_room_for_block

    def largest_factor(self, memory: Lifetimes) -> float | None:
        """Of the batch, that it holds. None if its size is unknown, or nothing grows."""
        if not self.room_bytes:
            return None
        if not (factor := memory.largest_factor(self.room_bytes)):
            return factor
        spare = memory.for_batch(factor).with_spare_block()
        return factor * min(spare.largest_factor(self._usable_bytes) or 0, 1)
