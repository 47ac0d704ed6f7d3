"""Load data in other processes."""

from functools import cached_property

import numpy as np
import polars as pl
from msgspec import Struct

from tracekit.analysis.intervals import Bools
from tracekit.analysis.replay.changes.change import Change, Together
from tracekit.analysis.replay.step_graph import Reals, StepGraph

_HAND_OVER_NS = 300_000  # To take a finished batch from a worker.
_SHARED_MEMORY_NS_PER_BYTE = 0.15  # A batch from a worker lies in pages that this process has yet to map.
_COPIES_OF_A_BATCH = 4  # The batch's first large tensor comes within so many launches of the wait for it.


class LoadingData(Struct, frozen=True):
    time_ns: float
    has_workers: bool | None  # None where no DataLoader was recorded: the wait comes just before an upload.


class Workers(Change):
    name, kind, error = "workers", "host_busy", 0.15

    @cached_property
    def _loading_ns(self) -> Reals:
        nodes = self.nodes
        if self.host.loader_ns.any():
            return self.host.loader_ns
        uploads = np.append(np.flatnonzero(nodes.uploads), np.iinfo(np.int64).max)
        position = np.arange(len(nodes.uploads))
        before_upload = uploads[np.searchsorted(uploads, position)] - position <= _COPIES_OF_A_BATCH
        return np.where(before_upload, self.host.pause_ns - self.host.loading_ns, 0)

    def recognise(self) -> Bools:
        return self._loading_ns > _HAND_OVER_NS

    def apply(self, graph: StepGraph, together: Together) -> StepGraph:
        nodes, own = self.nodes, self.targets
        graph = graph.with_host_ns(own, np.maximum(graph.host_ns - self._loading_ns, 0)[own] + _HAND_OVER_NS)
        if "pinned" in together or self.evidence().has_workers:
            return graph
        uploads = nodes.uploads & nodes.where(source_memory="pageable")
        return graph.with_gpu_ns(
            uploads, graph.gpu_ns[uploads] + _SHARED_MEMORY_NS_PER_BYTE * nodes.numbers("bytes")[uploads]
        )

    def events(self, targets: Bools) -> pl.DataFrame:
        return self.host.midway(targets).with_columns(weight=self._loading_ns[targets])

    def evidence(self) -> LoadingData:
        names = self.host.loaders["name"].cast(pl.String)
        has_workers = None
        if names.str.contains("SingleProcess|MultiProcessing").any():
            has_workers = not names.str.contains("SingleProcess").any()
        return LoadingData(float(self._loading_ns.sum()) / self.nodes.graph.steps, has_workers)
