"""Copy from and to pinned memory, without blocking."""

from functools import cached_property

import numpy as np
import polars as pl
from msgspec import Struct

from tracekit.analysis.frames import DURATION
from tracekit.analysis.intervals import Bools
from tracekit.analysis.replay.changes.change import Change, Together
from tracekit.analysis.replay.profiler_cost import LAUNCH_LATENCY_NS
from tracekit.analysis.replay.step_graph import StepGraph
from tracekit.analysis.replay.step_nodes import BULK_BYTES
from tracekit.hardware import efficiency

_PAGEABLE = (pl.col("source_memory") == "pageable") | (pl.col("target_memory") == "pageable")
_BULK = (pl.col("bytes") >= BULK_BYTES) & pl.col("direction").is_in(["HtoD", "DtoH"])


class BlockingCopies(Struct, frozen=True):
    copies: float
    bytes: float
    time_ns: float
    upload: bool
    pageable: bool  # Else they are pinned already, and only block.
    pinned_bytes_s: float | None  # What pinned copies reach in the same trace.
    from_loader: bool


class Pinned(Change):
    name, kind, error = "pinned", "pageable_copy", 0.2

    @cached_property
    def _pageable(self) -> Bools:
        return self.nodes.where(_PAGEABLE, _BULK, kind="copy")

    @cached_property
    def _waits(self) -> Bools:
        """For uploads. The host needs what it downloads, and so still waits for that."""
        copy = self.nodes.copy_of_stall
        uploaded = (copy >= 0) & self.nodes.where(direction="HtoD", kind="copy")[copy]
        return uploaded & (self.nodes.uploads[copy] | self.nodes.uploads.any())

    @cached_property
    def _loader_has_no_workers(self) -> bool:
        return any("SingleProcess" in name for name in self.host.loaders["name"])

    def recognise(self) -> Bools:
        targets = self._pageable | self._waits
        targets[self.nodes.copy_of_stall[self._waits]] = True
        return targets

    def apply(self, graph: StepGraph, together: Together) -> StepGraph:
        nodes, copies = self.nodes, self._pageable
        bytes_s = self._pinned_bytes_s or efficiency.pinned_bytes_s(self.gpu.compute_major)
        now_ns = nodes.graph.gpu_ns[copies]
        pinned = graph.without_waits(self._waits).with_gpu_ns(
            copies, np.minimum(nodes.numbers("bytes")[copies] * 1e9 / bytes_s, now_ns)
        )
        pinned = pinned.with_latency_ns(copies, np.minimum(graph.latency_ns[copies], LAUNCH_LATENCY_NS))
        if "workers" in together or not self._loader_has_no_workers:
            return pinned
        # A loader with no workers copies each batch into pinned memory itself, as the driver did for it before.
        return pinned.with_host_ns(copies, graph.host_ns[copies] + now_ns)

    def events(self, targets: Bools) -> pl.DataFrame:
        return super().events(targets & ~self.nodes.is_stall)

    def evidence(self) -> BlockingCopies:
        nodes = self.nodes
        copies = self.targets & nodes.where(_BULK)
        count, time_ns = self.per_step(copies)
        return BlockingCopies(
            copies=count,
            bytes=float(nodes.numbers("bytes")[copies].sum()) / nodes.graph.steps,
            time_ns=time_ns,
            upload=bool(2 * nodes.graph.gpu_ns[copies & nodes.uploads].sum() >= nodes.graph.gpu_ns[copies].sum()),
            pageable=bool(self._pageable.any()),
            pinned_bytes_s=self._pinned_bytes_s,
            from_loader=len(self.host.loaders) > 0,
        )

    @cached_property
    def _pinned_bytes_s(self) -> float | None:
        copies = self.nodes.timeline.links.gpu_ops.select(
            "bytes", "direction", "source_memory", "target_memory", ns=DURATION
        )
        nbytes, time_ns = copies.filter(_BULK, ~_PAGEABLE).select(pl.sum("bytes", "ns")).row(0)
        return nbytes * 1e9 / time_ns if time_ns else None
