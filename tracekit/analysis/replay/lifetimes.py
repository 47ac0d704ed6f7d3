"""The blocks of memory that a step allocates, each with its size and lifetime. A change resizes, moves or drops them.

A moment is a position among the nodes: 6.4 lies after node 6 is launched and before node 7 is.
"""

from functools import cached_property

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from tracekit.analysis.frames import ints
from tracekit.analysis.intervals import Bools, Ints
from tracekit.analysis.replay.step_graph import Reals
from tracekit.analysis.replay.step_nodes import Nodes

_HUGE_FACTOR = 1e5


class Lifetimes(Struct, frozen=True, dict=True):
    nbytes: Reals
    born: Reals  # -inf if before the replayed steps.
    freed: Reals  # inf if after them.
    maker: Ints  # The node that first writes it. A block from an earlier step has that of its like in these.
    grows: Bools  # With the batch.
    resident_bytes: float  # Held throughout: weights, the optimizer's state, a cache.
    growing_resident_bytes: float  # The part of that which grows with the batch.
    since: float  # The peak is looked for from here on, where the births of a whole step before are known.

    @cached_property
    def _peak(self) -> tuple[float, float]:
        moments, changes = np.append(self.freed, self.born), np.append(-self.nbytes, self.nbytes)
        moments, changes = np.append(moments, self.since), np.append(changes, 0)
        order = np.argsort(moments, kind="stable")
        live_bytes = np.where(moments[order] >= self.since, np.cumsum(changes[order]), -np.inf)
        return float(moments[order][live_bytes.argmax()]), float(live_bytes.max())

    @property
    def peak_bytes(self) -> float:
        return float(self.resident_bytes + self._peak[1])

    @property
    def live_at_peak(self) -> Bools:
        return (self.born <= self._peak[0]) & (self.freed > self._peak[0])

    def made_by(self, nodes: Bools) -> Bools:
        return nodes[self.maker]

    def freed_in(self, nodes: Bools) -> Bools:
        """Whether the last launch before each block is freed is one of those."""
        last = np.floor(np.clip(self.freed, 0, len(nodes) - 1)).astype(np.int64)
        found: Bools = nodes[last] & np.isfinite(self.freed)
        return found

    def scaled(self, blocks: Bools, factor: Reals | float) -> "Lifetimes":
        return replace(self, nbytes=np.where(blocks, self.nbytes * factor, self.nbytes))

    def without(self, blocks: Bools) -> "Lifetimes":
        return self.scaled(blocks, 0)

    def with_copies(self, blocks: Ints, born: Reals, freed: Reals) -> "Lifetimes":
        """With one more block like each of those."""
        rows = np.append(np.arange(len(self.nbytes)), blocks)
        like = replace(self, nbytes=self.nbytes[rows], maker=self.maker[rows], grows=self.grows[rows])
        return replace(like, born=np.append(self.born, born), freed=np.append(self.freed, freed))

    def with_spare_block(self) -> "Lifetimes":
        """With one more like the largest, held throughout."""
        if not len(self.nbytes):
            return self
        largest = self.nbytes.argmax(axis=0, keepdims=True)
        return self.with_copies(largest, np.array([-np.inf]), np.array([np.inf]))

    def for_batch(self, factor: float) -> "Lifetimes":
        return replace(
            self.scaled(self.grows, factor),
            resident_bytes=self.resident_bytes + self.growing_resident_bytes * (factor - 1),
            growing_resident_bytes=self.growing_resident_bytes * factor,
        )

    def largest_factor(self, room_bytes: float) -> float | None:
        """Of the batch, whose peak is within that. 0 if no batch fits, and None if nothing grows.

        The peak moves as the batch grows, so the line through it is followed until it stays.
        """
        if not self.growing_resident_bytes + self.nbytes[self.grows].sum():
            return None
        factor = _HUGE_FACTOR
        while factor > 0 and (resized := self.for_batch(factor)).peak_bytes > room_bytes + 1:
            growing_bytes = self.growing_resident_bytes + self.nbytes[resized.live_at_peak & self.grows].sum()
            factor -= (resized.peak_bytes - room_bytes) / growing_bytes if growing_bytes else factor
        return max(float(factor), 0)


def recorded(nodes: Nodes) -> Lifetimes | None:
    """On the step's first GPU. None without memory events. `Growth` adds what grows."""
    if not nodes.timeline.recording.profiler.allocates_tensors:
        return None
    events, launches = _events(nodes), np.flatnonzero(nodes.has("row"))
    if events.is_empty() or nodes.timeline.links.is_jax:
        return None
    launched_ns = np.maximum.accumulate(ints(nodes.frame, "called_ns")[launches])
    following = np.searchsorted(launched_ns, ints(events, "start_ns"))
    moment = np.append(-1, launches)[following] + np.arange(1, len(events) + 1) / (len(events) + 1)
    events = events.with_columns(moment=moment, maker=_makers(nodes, launches, following, ints(events, "bytes")))

    is_birth = pl.col("bytes") > 0
    events = events.with_columns(
        freed=pl.col("moment").shift(-1).over("address").fill_null(np.inf),
        is_first=pl.col("address").is_first_distinct(),
    )
    births = events.filter(is_birth).select("bytes", "freed", "maker", born="moment")
    earlier = events.filter(~is_birth, "is_first").select(-pl.col("bytes"), freed="moment", next_launch="maker")
    survivors = births.filter(pl.col("freed").is_infinite()).select("bytes", "maker").sort("bytes")
    earlier = earlier.sort("bytes").join_asof(survivors, on="bytes", strategy="nearest")
    earlier = earlier.select("bytes", "freed", maker=pl.coalesce("maker", "next_launch"), born=-np.inf)
    blocks = pl.concat([births, earlier])

    since = int(np.searchsorted(ints(nodes.frame, "nth_step"), 1)) - 1 if nodes.graph.steps > 1 else -1
    before_bytes = events["allocated_bytes"][0] - events["bytes"][0]
    return Lifetimes(
        nbytes=ints(blocks, "bytes").astype(np.float64),
        born=blocks["born"].to_numpy(),
        freed=blocks["freed"].to_numpy(),
        maker=ints(blocks, "maker"),
        grows=np.zeros(len(blocks), np.bool_),
        growing_resident_bytes=0,
        resident_bytes=max(float(before_bytes - earlier["bytes"].sum()), 0),
        since=since,
    )


def why_unknown(nodes: Nodes) -> str:
    if nodes.timeline.links.is_jax:
        return "XLA takes one buffer for all of a step's tensors, so a trace does not show their lifetimes"
    if not nodes.timeline.recording.allocations.is_empty():
        return "its steady steps allocate nothing, as in a CUDA graph; record the step without the graph"
    return "the trace has no memory events; record with torch.profiler and profile_memory=True"


def _makers(nodes: Nodes, launches: Ints, following: Ints, nbytes: Ints) -> Ints:
    """The next launch, unless that only clears something smaller, such as the counters of a reduction."""
    clears = nodes.kernel_is("fills") | nodes.where(kind="memset")
    working = np.append(launches[~clears[launches]], launches[0])
    next_launch = launches[following % len(launches)]
    next_working = working[np.searchsorted(working[:-1], next_launch)]
    clears_it = 2 * np.nan_to_num(nodes.numbers("written_bytes"))[next_launch] >= nbytes
    return np.where(clears_it, next_launch, next_working)


def _events(nodes: Nodes) -> pl.DataFrame:
    series = nodes.recorded.series
    device = nodes.frame["device"].drop_nulls().first()
    events = nodes.timeline.recording.allocations.filter(
        pl.col("start_ns").is_between(series.sample[0][0], series.sample[-1][1]),
        pl.col("process") == series.process,
        pl.col("device").eq_missing(device),
    )
    return events.drop_nulls(["address", "bytes", "allocated_bytes"]).sort("start_ns", maintain_order=True)
