"""Replay the step as a CUDA graph."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from tracekit.analysis.frames import IS_KERNEL, ints
from tracekit.analysis.intervals import Bools, run_starts
from tracekit.analysis.replay.changes.change import Change, Together
from tracekit.analysis.replay.changes.no_sync import NoSync
from tracekit.analysis.replay.profiler_cost import GRAPH_GAP_NS, GRAPH_LAUNCH_NS, LAUNCH_LATENCY_NS
from tracekit.analysis.replay.step_graph import LONGEST_WAIT_NS, StepGraph
from tracekit.analysis.timeline import graph_captures
from tracekit.model import units
from tracekit.model.changes.entry import in_hip
from tracekit.model.frameworks import Framework

_FEW_LAUNCHES = 8
_GRAPHED_BY_THE_COMPILER = (Framework.TRAINER, Framework.LIGHTNING, Framework.ACCELERATE)
_ODD_STEPS = 0.25  # So many may have other shapes, as an epoch's last batch has, and run outside the graph.
_TENSOR_BYTES = pl.when(hbm_source="shapes").then("largest_read_bytes")  # A tensor may grow within the same grid.
_SIZES = pl.struct("name", "grid_x", "grid_y", "grid_z", _TENSOR_BYTES)
_SIZED_BY_DATA = re.compile("nonzero|unique|repeat_interleave")  # Causes of stalls.


class ManyLaunches(Struct, frozen=True):
    launches: float
    kernel_ns: float  # The mean.
    host_ns: float
    gpu_ns: float
    has_graphs: bool  # Part of the step is replayed already.
    trains: bool
    needs: Sequence[str] = ()  # Changes that must be made first.


class Graph(Change):
    name, kind, error, least_share = "graph", "launch_bound", 0.08, 0.03
    may_need = ("no_sync", "pinned")

    def recognise(self) -> Bools:
        """Copies from and to the host at a step's edges stay outside the graph."""
        nodes = self.nodes
        eager = nodes.is_launch & ~nodes.in_graph & nodes.in_body
        per_step = np.count_nonzero(eager) / nodes.graph.steps
        return eager & bool(per_step >= (_FEW_LAUNCHES if nodes.in_graph.any() else 2))

    @cached_property
    def can_work(self) -> bool:
        """A graph replays the shapes that it captured. Engines and `generate` have an option that sees to that.

        The compiler's graphs reuse the memory of the gradients, so a second micro-batch raises or overwrites them.
        """
        framework = self.nodes.timeline.platform.framework
        if self._is_being_captured():
            return False
        if framework in _GRAPHED_BY_THE_COMPILER and self.tensors.passes.micro_batches > 1:
            return False
        return framework.is_engine or framework is Framework.GENERATE or not self._shapes_vary()

    def _is_being_captured(self) -> bool:
        calls, host = self.nodes.timeline.recording.api_calls, self.nodes.recorded.host
        during = (calls["start_ns"] >= int(host.starts[0])) & (calls["start_ns"] < int(host.ends[-1]))
        return graph_captures.has_capture(calls["name"].filter(during))

    def _shapes_vary(self) -> bool:
        """With the data, or from each step to the next."""
        nodes = self.nodes
        if (nodes.inside_step & nodes.each("cause", _SIZED_BY_DATA.match)).any():
            return True
        # Steps with more launches or fewer are of another kind, as where gradients are accumulated or some steps log.
        steps = self._kernels_by_step()
        kinds = steps.group_by("launches", "sizes").len().group_by("launches").agg(usual=pl.max("len"))
        odd_steps = len(steps) - int(kinds["usual"].sum())
        return odd_steps > _ODD_STEPS * len(steps) or len(kinds) > max(2, len(steps) / 2)

    def _kernels_by_step(self) -> pl.DataFrame:
        """Of the steady steps, not only the sample: how many `launches` each has, and a hash of their `sizes`."""
        nodes, series = self.nodes, self.nodes.recorded.series
        starts_ns, ends_ns = (np.array(side) for side in zip(*series.in_a_row, strict=True))
        fixed_away = nodes.recorded.nodes["name"].filter(nodes.frame["name"].is_null()).drop_nulls().unique()
        own = pl.col("launch_ns").is_between(starts_ns[0], ends_ns[-1], closed="left")
        own &= (pl.col("process") == series.process) & IS_KERNEL & (pl.col("role") != "graph")
        own &= ~pl.col("name").is_in(fixed_away.implode())
        sizes = nodes.timeline.alike.select(_SIZES.hash()).to_series()
        kernels = nodes.timeline.gpu_ops.lazy().filter(own).select("launch_ns", "like").collect()
        kernels = kernels.with_columns(size=sizes[kernels["like"]])
        launch_ns = ints(kernels, "launch_ns")
        nth_step = np.searchsorted(starts_ns, launch_ns, side="right") - 1
        kernels = kernels.with_columns(nth_step=nth_step).filter(launch_ns < ends_ns[nth_step])
        return kernels.group_by("nth_step").agg(launches=pl.len(), sizes=pl.sum("size"))

    def obstacle(self, together: Together) -> str | None:
        nodes = self.nodes
        inside = nodes.is_stall & nodes.inside_step & self.targets.any()
        if "no_sync" in together:
            inside &= ~NoSync(self.step).targets
        if "pinned" in together:
            inside &= ~nodes.uploads[nodes.copy_of_stall] | (nodes.copy_of_stall < 0)
        if not inside.any():
            return None
        count = units.counted(np.count_nonzero(inside) / nodes.graph.steps, "stall")
        remedy = "pinned" if "no_sync" in together else "no_sync"
        cause = nodes.frame["cause"][int(inside.argmax())]
        reason = f"a CUDA graph cannot hold the {count} inside the step, such as {cause}; add {remedy}"
        return in_hip(reason) if nodes.timeline.on_amd else reason

    def apply(self, graph: StepGraph, together: Together) -> StepGraph:
        nodes, members = self.nodes, np.flatnonzero(self.targets)
        body = nodes.in_body & (nodes.in_graph | self.targets | nodes.is_stall)
        host_ns = np.where(body, np.minimum(self.host.pause_ns, graph.host_ns), graph.host_ns)
        # What the host did between its last launch and the read at the step's edge was the captured code's too.
        tails = np.append(False, body[:-1] & ~nodes.in_graph[:-1]) & ~nodes.in_body
        host_ns[tails] = np.minimum(host_ns, self.host.pause_ns + self.host.launch_ns)[tails]
        # One launch starts each step's graph, and one more follows each pause, which no graph can hold.
        firsts = members[run_starts(ints(nodes.frame, "nth_step")[members], np.cumsum(host_ns * body > 0)[members])]
        host_ns[firsts] += GRAPH_LAUNCH_NS
        soon = body & (graph.latency_ns < LONGEST_WAIT_NS)
        return replace(
            graph.with_gaps_within(body, GRAPH_GAP_NS).with_latency_ns(soon, LAUNCH_LATENCY_NS), host_ns=host_ns
        )

    def events(self, targets: Bools) -> pl.DataFrame:
        return self.nodes.frame.with_columns(weight=self.nodes.graph.host_ns).filter(targets)

    def evidence(self) -> ManyLaunches:
        nodes, graph = self.nodes, self.nodes.graph
        launches, time_ns = self.per_step(self.targets)
        return ManyLaunches(
            launches=launches,
            kernel_ns=time_ns / launches,
            host_ns=float((graph.host_ns - self.host.pause_ns).sum()) / graph.steps,
            gpu_ns=float(graph.gpu_ns.sum()) / graph.steps,
            has_graphs=bool(nodes.in_graph.any()),
            trains=bool(nodes.where(phase="optimizer").any()),
        )
