"""The dependency graph of a few steps, as arrays with an entry for each node. The last node is followed by the first.

A node is a stretch of host work that ends in a launch, with the GPU op that it launches; or one that ends in a stall.

    host      ├─ host_ns ─┤├─ host_ns ─┤├─ host_ns ─┤ · · · · · · · blocked · · · · · ├ wake_ns ┤
                           ╲ latency_ns ╲                                            ╱ awaits
    stream 7                ├──── gpu_ns ────┤ gap_ns ├──── gpu_ns ────┤            ╱
                                                              after     ╲          ╱
    stream 9                                                             ├ gpu_ns ┤

The host is one chain: a thread that calls backward() waits while the autograd thread launches, so the two take turns.
The launches of a thread that runs beside it take none of its time.
An edge names an earlier node by its index. A negative one counts back into the turn before.
"""

from typing import Any, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, replace
from numpy.typing import NDArray

from tracekit.analysis.intervals import Bools, Ints

Reals = NDArray[np.float64]
Value = TypeVar("Value", bound=np.generic)
Which = Bools | Ints | slice
# An op that sits queued for longer is held by something that the trace does not show, and no change frees it.
LONGEST_WAIT_NS = 50_000
HELD_NS = 1_000_000  # For this long, it can only be work that the trace lacks.
NONE, EVERY_STREAM = np.iinfo(np.int64).min, np.iinfo(np.int64).max


class StepGraph(Struct, frozen=True):
    steps: int  # How many steps the nodes make up.
    host_ns: Reals  # Never time in which the host is blocked.
    stream: Ints  # From 0; -1 where the node has no GPU op.
    latency_ns: Reals  # From the launch's return to the start of the op, on an idle GPU.
    gap_ns: Reals  # From the end of the op that it follows to its own start, if it is queued by then.
    gpu_ns: Reals  # Without the time in which it overlaps the op before it on its stream.
    after: Ints  # The op on another stream that this one must wait for.
    awaits: Ints  # The op that the host then waits for, or `EVERY_STREAM`.
    wake_ns: Reals  # From the end of that op until the host goes on.
    replaced: Bools  # A change has removed the op, or made it part of a fused kernel.

    def __len__(self) -> int:
        return len(self.host_ns)

    def with_gpu_ns(self, nodes: Which, gpu_ns: Reals | float) -> "StepGraph":
        return replace(self, gpu_ns=_set(self.gpu_ns, nodes, gpu_ns))

    def with_host_ns(self, nodes: Which, host_ns: Reals | float) -> "StepGraph":
        return replace(self, host_ns=_set(self.host_ns, nodes, host_ns))

    def with_latency_ns(self, nodes: Which, latency_ns: Reals | float) -> "StepGraph":
        return replace(self, latency_ns=_set(self.latency_ns, nodes, latency_ns))

    def with_gaps_within(self, nodes: Which, gap_ns: float) -> "StepGraph":
        own_ns = self.gap_ns[nodes]
        shorter_ns = np.where(own_ns > LONGEST_WAIT_NS, own_ns, np.minimum(own_ns, gap_ns))
        return replace(self, gap_ns=_set(self.gap_ns, nodes, shorter_ns))

    def without_ops(self, nodes: Which) -> "StepGraph":
        """As if these were never launched. Their edges stay, and pass on whatever they waited for."""
        gone = self.with_gpu_ns(nodes, 0).with_host_ns(nodes, 0).with_gaps_within(nodes, 0)
        return replace(gone, replaced=_set(self.replaced, nodes, True))

    def without_waits(self, nodes: Which) -> "StepGraph":
        return replace(self, awaits=_set(self.awaits, nodes, NONE))

    def only_at(self, nodes: Bools, original: "StepGraph") -> "StepGraph":
        """This graph at those nodes, and the original everywhere else."""
        arrays = {name: value for name, value in asdict(self).items() if isinstance(value, np.ndarray)}
        mixed: dict[str, Any] = {name: np.where(nodes, own, getattr(original, name)) for name, own in arrays.items()}
        return replace(self, **mixed)


def _set(array: NDArray[Value], nodes: Which, values: Any) -> NDArray[Value]:
    changed = array.copy()
    changed[nodes] = values
    return changed
