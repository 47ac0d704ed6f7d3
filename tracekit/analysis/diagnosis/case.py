"""What the rules are given, and what they answer."""

from msgspec import Struct

from tracekit.model.kernel_counters import KernelCounters

LONG_ENOUGH_NS = 20_000  # In a shorter kernel, starting and stopping leave the GPU half empty whatever its grid.


class Residency(Struct, frozen=True):
    """How many of a kernel's blocks an SM can hold."""

    blocks: int
    occupancy: float
    limit: str  # warps, blocks, registers or shared memory


class Case(Struct, frozen=True):
    """One launch, and its GPU. Whatever the trace does not tell is None."""

    time_ns: int
    counters: KernelCounters
    blocks: int | None = None
    threads: int | None = None  # In a block.
    registers: int | None = None
    shared_bytes: int | None = None
    residency: Residency | None = None
    dram_bytes: int | None = None
    roof_share: float | None = None  # Its roofline's time over its own.
    bandwidth_share: float | None = None
    multiplies: bool = False  # Its name says that it is a matmul, a convolution or attention.
    sms: int | None = None
    capability: tuple[int, int] | None = None
    tensor_speedup: float | None = None  # The GPU's peak on tensor cores, over its peak without.

    @property
    def waves(self) -> float | None:
        """How many times the grid fills the GPU."""
        if self.blocks and self.sms and self.residency:
            return self.blocks / (self.sms * self.residency.blocks)
        return None


class Diagnosis(Struct, frozen=True):
    cause: str
    evidence: str  # One sentence.
    saving_share: float | None  # Of the launch's time.
    at_most: bool = False
    variety: str | None = None  # Chooses among the cause's fixes, where it has several.
