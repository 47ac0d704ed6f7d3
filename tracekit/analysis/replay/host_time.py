"""What the host does between the launches of a step: launching, loading data or code, or something else."""

from functools import cached_property

import numpy as np
import polars as pl

from tracekit.analysis.frames import ints
from tracekit.analysis.intervals import Bools, Intervals
from tracekit.analysis.linking.threads import extent
from tracekit.analysis.replay.recorded_steps import time_in
from tracekit.analysis.replay.step_graph import Reals
from tracekit.analysis.replay.step_nodes import Nodes

_PAUSE_NS, _PAUSE_SHARE = 1_000_000, 0.08  # A thread that launches nothing for so long is not busy launching.
_SURE_PAUSE_NS = 5_000_000  # However long the step is.
_BUSY_WITH_OPS_NS = 100_000  # Unless it starts an op this often, as an optimizer does for each parameter.
_LONGEST_WALK_NS = 20_000_000  # Over a thousand parameters. Longer is arithmetic, as of an optimizer on the CPU.
_MOSTLY = 0.9


class HostTime:
    def __init__(self, nodes: Nodes, unfixed: "HostTime | None" = None) -> None:
        """`unfixed` is that of the same step before the fix of a mistake took host work out of it."""
        self._unfixed = unfixed
        self._nodes, self._graph, self._recorded = nodes, nodes.graph, nodes.recorded

    def midway(self, which: Bools) -> pl.DataFrame:
        """Those nodes' stretches of host work, each with the range, op and place that the host was in halfway."""
        links, host = self._nodes.timeline.links, self._recorded.host
        starts_ns, ends_ns = host.starts[which], host.ends[which]
        offsets_ns = (starts_ns + ends_ns) // 2 - links.threads.origin_ns
        axis = {
            name: links.threads.thread_start(ints(self._nodes.frame, name)[which]) + offsets_ns
            for name in ("at", "owner_at")
        }
        stretches = links.spans.attribute(pl.DataFrame({"start_ns": starts_ns, "end_ns": ends_ns, **axis}))
        return stretches.hstack(self._nodes.timeline.origins.places(stretches)).with_columns(
            op=links.spans.names(stretches["op_call"])
        )

    @cached_property
    def launch_ns(self) -> float:
        """What the host takes for an ordinary launch, with the framework's work before it."""
        eager = self._nodes.is_launch & ~self._nodes.in_graph
        return float(np.mean((self._graph.host_ns - self.pause_ns)[eager])) if eager.any() else 0.0

    @cached_property
    def pause_ns(self) -> Reals:
        """Host time that is not the work of launching: loading data or code, or other long stretches with few ops."""
        host, starts = self._recorded.host, self._recorded.op_starts_ns
        least_ns = max(_PAUSE_NS, _PAUSE_SHARE * float(self._graph.host_ns.sum()) / self._graph.steps)
        long = np.flatnonzero(
            self._graph.host_ns > np.where(self._nodes.in_backward, _SURE_PAUSE_NS, min(least_ns, _SURE_PAUSE_NS))
        )
        paused_ns = np.maximum(self.loader_ns, self.loading_ns)
        if len(long):
            ops = np.searchsorted(starts, host.ends[long]) - np.searchsorted(starts, host.starts[long])
            quiet = long[(ops * _BUSY_WITH_OPS_NS < self._graph.host_ns[long]) & ~self._walks_parameters()[long]]
            paused_ns[quiet] = self._graph.host_ns[quiet]
        return paused_ns

    def _walks_parameters(self) -> Bools:
        """Before its first kernel, an optimizer gathers each parameter's state in Python. That looks like a pause."""
        nodes, host_ns = self._nodes, self._graph.host_ns
        inside_ns = self.time_in(self._recorded.on_own_clock(extent(nodes.timeline.origins.marked["optimizer"])))
        is_inside = (2 * inside_ns > host_ns) & (host_ns < _LONGEST_WALK_NS)
        return nodes.has("row") & nodes.where(phase="optimizer") & (~nodes.has("op") | is_inside)

    @cached_property
    def loaders(self) -> pl.DataFrame:
        """The ranges in which a DataLoader makes the next batch, or waits for it."""
        spans, host = self._nodes.timeline.origins.marked["data"], self._recorded.host
        if spans.is_empty():
            return spans
        return spans.filter(pl.col("end_ns") > host.starts[0], pl.col("start_ns") < host.ends[-1])

    @cached_property
    def loader_ns(self) -> Reals:
        return self.time_in(self._recorded.on_own_clock(extent(self.loaders)))

    @cached_property
    def loading_ns(self) -> Reals:
        """Compiling or loading kernels."""
        return self.time_in(self._recorded.on_own_clock(self._nodes.timeline.activities.module_load))

    def time_in(self, spans: Intervals) -> Reals:
        """Of each node's host work, what lay in those stretches of the trace's time."""
        if self._unfixed:  # The fix took its time out of them, if they are long enough to have held it.
            inside_ns, removed_ns = self._unfixed.time_in(spans), self._unfixed._graph.host_ns - self._graph.host_ns
            left_ns = np.where(inside_ns >= _MOSTLY * removed_ns, inside_ns - removed_ns, inside_ns)
            return left_ns.clip(0, self._graph.host_ns)
        recorded_ns = np.maximum(self._recorded.graph.host_ns, 1)
        return time_in(self._recorded.host, spans) / recorded_ns * self._graph.host_ns
