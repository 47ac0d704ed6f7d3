"""What comes only in some steps, such as a checkpoint or a collection of garbage, weighted as a long run pays for it.

The sample holds such steps among ordinary ones. If it has them more or less often than the run does, what they add is
scaled, and so every sum over the graph, divided by its steps, is a mean of the run.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from tracekit.analysis.frames import ints
from tracekit.analysis.intervals import Bools
from tracekit.analysis.replay.recorded_steps import Recorded
from tracekit.analysis.replay.step_graph import Reals, StepGraph

_LONGER_NS = 500_000  # A stretch of host work that exceeds twice its usual by this holds a pause.


class Extra(NamedTuple):
    """What the slow steps have and the ordinary ones lack."""

    nodes: Bools  # Launches and stalls.
    host_ns: Reals  # All of those nodes' host work, and of any other node the pause in it.


def extra(recorded: Recorded, graph: StepGraph) -> Extra:
    """A node's like in another step has the same name, and as many of that name before it."""
    excess_ns = np.array(recorded.series.excess_ns)
    if not excess_ns.any() or excess_ns.all() or len(excess_ns) != graph.steps:
        return Extra(np.zeros(len(graph), np.bool_), np.zeros(len(graph)))
    is_slow = excess_ns[ints(recorded.nodes, "nth_step")] > 0
    name = pl.coalesce(pl.col("name", "api").cast(pl.String))
    nodes = recorded.nodes.select("nth_step", name=name, host_ns=graph.host_ns, is_slow=is_slow)
    nodes = nodes.with_columns(nth=pl.int_range(pl.len()).over("nth_step", "name"))
    usual_ns = nodes.select(pl.col("host_ns").filter(~pl.col("is_slow")).median().over("name", "nth"))["host_ns"]
    is_new, usual = usual_ns.is_null().to_numpy(), usual_ns.fill_null(0).to_numpy()
    is_longer = is_slow & (graph.host_ns > 2 * usual + _LONGER_NS)
    return Extra(is_new, np.where(is_new | is_longer, graph.host_ns - usual, 0))


def weighted(recorded: Recorded, graph: StepGraph) -> StepGraph:
    series = recorded.series
    if series.pause_weight == 1:
        return graph
    added = extra(recorded, graph)
    added_ns = added.host_ns.sum() + graph.gpu_ns[added.nodes].sum()
    # Queued work hides the beginning of a pause, and that part costs nothing however often it comes.
    exposed = min(sum(series.excess_ns) / max(added_ns, 1), 1)
    change = (series.pause_weight - 1) * exposed
    return replace(
        graph,
        host_ns=graph.host_ns + change * added.host_ns,
        gpu_ns=graph.gpu_ns + np.where(added.nodes, change * graph.gpu_ns, 0),
    )
