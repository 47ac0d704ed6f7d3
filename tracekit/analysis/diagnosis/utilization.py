"""How busy each unit of the GPU is during a kernel, and what taking work off some of them would save.

A kernel takes as long as its busiest unit needs. So a fault matters only in that unit, and only until the next
busiest takes over:

    L2    ████████████████░░░░  80%   coalesced: 18%
    DRAM  ███░░░░░░░░░░░░░░░░░  14%   the same        the kernel would take 18 / 80 of its time
"""

from collections.abc import Mapping

from msgspec import Struct

from tracekit.analysis.diagnosis.case import Case
from tracekit.model import units

ATTAINABLE = 0.88  # What a well-written kernel reaches of its limiting unit's peak.
NEAR_LIMIT = 0.7
FAR_FROM_LIMIT = 0.6  # A unit less busy than this has no queue to speak of: warps wait on latency.

ARITHMETIC = ("issue", "fma", "alu", "fp64", "special_function", "tensor", "sm")
_IN_EACH_SM = (*ARITHMETIC, "l1")
_SHARED_BY_SMS = ("dram", "l2")
WORDS = {
    "dram": "DRAM",
    "l2": "L2",
    "l1": "the L1 and shared-memory pipe",
    "atomic": "L2's atomic unit",
    "issue": "instruction issue",
    "fma": "the FP32 pipe",
    "alu": "the integer pipe",
    "fp64": "the FP64 pipe",
    "special_function": "the special-function unit",
    "tensor": "the tensor pipe",
    "sm": "the SM",
}

_START_AND_STOP_NS = 2_500  # For this long, no SM has a block.
_LEAST_RUNNING = 0.8
ONE_ADDRESS = 1 / 3  # Atomics that all wait for one address keep their slice of L2 no busier than this.


class Utilization(Struct, frozen=True):
    busy: Mapping[str, float]  # While the kernel runs; a unit of the SM, on the SMs that have work.
    running: float  # The share of the launch's time that is not starting and stopping.
    working_sms: float  # The share of SMs that have a block meanwhile.

    @classmethod
    def of(cls, case: Case) -> "Utilization | None":
        """None unless the report covers both memory and the SM."""
        counters = case.counters
        if counters.dram is None and counters.l2 is None:
            return None
        if (counters.issue is None and counters.sm is None) or not case.time_ns:
            return None
        running = counters.longest_active or max(1 - _START_AND_STOP_NS / case.time_ns, counters.mean_active or 0.5)
        active = min(counters.mean_active or running, running)
        # Memory has a little traffic of its own, which would fill the moment that a very short kernel runs for.
        memory_active = max(running, _LEAST_RUNNING)
        busy = {
            unit: min(share / (active if unit in _IN_EACH_SM else memory_active), 1)
            for unit in (*_SHARED_BY_SMS, *_IN_EACH_SM)
            if (share := getattr(counters, unit)) is not None
        }
        if "sm" in busy and busy["sm"] <= 1.1 * max(busy.get(unit, 0) for unit in _IN_EACH_SM if unit != "sm"):
            del busy["sm"]  # One of its parts says the same, and has a name.
        if counters.hottest_atomic and counters.atomic is not None:
            hottest = min(counters.hottest_atomic / memory_active, 1)
            contended = counters.hottest_atomic > 4 * counters.atomic and hottest > 2 * max(busy.values())
            busy["atomic"] = min(hottest / ONE_ADDRESS, 1) if contended else hottest
        return cls(busy, running, active / running)

    def __getitem__(self, unit: str) -> float:
        return self.busy.get(unit, 0)

    @property
    def limiter(self) -> str:
        return max(self.busy, key=self.__getitem__)

    @property
    def highest(self) -> float:
        return self[self.limiter]

    @property
    def overall(self) -> "Utilization":
        """With idle SMs counted, which is what spreading the work could not get past."""
        in_sms = self.scaled(self.working_sms, *(unit for unit in _IN_EACH_SM if unit in self.busy))
        return Utilization({**self.busy, **in_sms}, self.running, working_sms=1)

    def describe(self, unit: str | None = None) -> str:
        unit = unit or self.limiter
        return f"{WORDS[unit]} is {units.share(self[unit])} busy"

    def scaled(self, kept: float, *among: str) -> dict[str, float]:
        return {unit: self[unit] * kept for unit in among}

    def saving_from_less_work(self, after: Mapping[str, float], stalled: float = 0) -> float:
        """The share of the launch's time saved if these units were as busy as `after` says.

        Far from every limit, less work saves less than in proportion, except for the share of the time that warps
        are `stalled` on that very work.
        """
        left = max({**self.busy, **after}.values()) / min(self.highest, ATTAINABLE) if self.highest else 1
        return self.running * max(1 - left, 0) * min(max(self.highest / FAR_FROM_LIMIT, stalled), 1)

    def saving_from_more_warps(self, filled: float) -> float:
        """The share saved if all warp slots were used, and not just the `filled` share. Only the waiting shrinks."""
        return self.running * max(1 - self.overall.highest / ATTAINABLE, 0) * (1 - filled)
