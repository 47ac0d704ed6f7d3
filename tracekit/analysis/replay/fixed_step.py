"""A step as it would be without a mistake, so that other changes are recognised and priced on what is left."""

from collections.abc import Iterable

import polars as pl
from msgspec.structs import replace

from tracekit.analysis.replay import Replay
from tracekit.analysis.replay.host_time import HostTime
from tracekit.analysis.replay.replayed_step import Step
from tracekit.analysis.replay.step_graph import NONE, StepGraph

_WHAT_RAN = ["name", "op", "inputs", "flops", "hbm_bytes", "roof_ns", "grid_x", "grid_y", "grid_z"]
_THAT_IT_RAN = [
    "row",
    "kind",
    "leading",
    "role",
    "direction",
    "bytes",
    "collective",
    "math_dtype",
    "stall",
    "cause",
    "copies",
]


def of(replay: Replay, after: StepGraph, becomes: str | None, rules_out: Iterable[str]) -> Replay:
    """A node that was removed is no event any more. One that now stands for a new kernel loses what described the old
    one, and takes the category that it `becomes`.
    """
    graph, nodes = replay.within_selection(after), replay.nodes
    replaced = graph.replaced & ~replay.graph.replaced
    gone = (replaced & (graph.gpu_ns == 0)) | (nodes.is_stall & (graph.awaits == NONE) & (replay.graph.awaits != NONE))
    is_gone, is_replaced = pl.lit(pl.Series(gone)), pl.lit(pl.Series(replaced))
    category = pl.lit(becomes, nodes.frame.schema["category"])
    frame = nodes.frame.with_columns(
        pl.when(~is_replaced).then(pl.col(_WHAT_RAN)),
        pl.when(~is_gone).then(pl.col(_THAT_IT_RAN)),
        category=pl.when(is_gone).then(None).when(is_replaced).then(category).otherwise("category"),
    )
    left = nodes.with_frame(frame, graph)
    fixed = replay.with_step(replace(Step.of(left, replay.step.gpu), host=HostTime(left, replay.step.host)))
    fixed.ruled_out = replay.ruled_out | frozenset(rules_out)
    fixed.fixed_ops = replay.fixed_ops | (graph.gpu_ns != replay.graph.gpu_ns)
    return fixed
