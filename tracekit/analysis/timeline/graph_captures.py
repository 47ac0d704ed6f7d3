"""A trace of a CUDA graph's capture has every op and shape, but its launches ran no kernels.

A replay runs a kernel for each of those launches, in their order. So each launch is lent its kernel, and the capture
then serves as an eager run.
"""

from dataclasses import replace
from difflib import SequenceMatcher

import numpy as np
import polars as pl

from tracekit.analysis.frames import DURATION, ints
from tracekit.analysis.intervals import Ints
from tracekit.analysis.kernels import classifier
from tracekit.analysis.linking.links import Links, link
from tracekit.analysis.traffic import matmul_shapes
from tracekit.errors import TracekitError
from tracekit.model import schema
from tracekit.model.schema import Recording

_LEAST_ALIKE = 0.9
_BEGINS, _ENDS = "StreamBeginCapture", "StreamEndCapture"


def has_capture(call_names: pl.Series) -> bool:
    return any(_BEGINS in name for name in call_names.unique())


def with_kernels(capture: Recording, ops: pl.DataFrame) -> Recording:
    """`ops` are those of the trace that replays its graphs. A recording with no capture is left as it is."""
    captures = _captures(link(capture)) if has_capture(capture.api_calls["name"]) else []
    if not captures:
        return capture
    in_graphs = ops.filter(role="graph", kind="kernel")
    replays = in_graphs.partition_by("api_call")
    lent = [_lent(graph, captures) for graph in {tuple(own["name"].to_physical()): own for own in replays}.values()]
    kernels = [schema.conform(schema.GPU_OPS, own) for own in lent if own is not None]
    if not kernels:
        return capture
    added = pl.concat(kernels).unique(["process", "correlation"], keep="first", maintain_order=True)
    return replace(capture, gpu_ops=pl.concat([capture.gpu_ops, added]))


def _captures(links: Links) -> list[pl.DataFrame]:
    """The launches of each, with their `op` and its `inputs`."""
    calls = links.calls
    begins, ends = (pl.col("name").cast(pl.String).str.contains(edge) for edge in (_BEGINS, _ENDS))
    calls = calls.with_columns(capture=begins.cum_sum(), is_open=begins.cum_sum() > ends.cum_sum())
    # The runtime's call and the driver's inside it are one launch.
    is_outer = pl.col("start_ns") >= pl.col("end_ns").cum_max().shift().over("thread").fill_null(pl.col("start_ns"))
    launches = calls.filter("is_open", ~pl.col("launch"), role="kernel").filter(is_outer)
    spans = links.spans
    launches = launches.with_columns(
        op=spans.names(launches["op_call"]), inputs=spans.calls["inputs"].gather(launches["op_call"])
    )
    return launches.partition_by("capture")


def _lent(graph: pl.DataFrame, captures: list[pl.DataFrame]) -> pl.DataFrame | None:
    """The graph's kernels as those of the capture that is most like it. Matmuls are what both sides can tell."""
    multiplies = [classifier.classify(name).category == "matmul" for name in graph["name"]]
    matches = [(own, _paired(multiplies, [matmul_shapes.is_matmul(op or "") for op in own["op"]])) for own in captures]
    alike = [len(pairs) / max(len(graph), len(own)) for own, pairs in matches]
    if max(alike) < _LEAST_ALIKE:
        return None
    best = [match for match, share in zip(matches, alike, strict=True) if share == max(alike)]
    if len({tuple(own["inputs"].to_physical()) for own, _ in best}) > 1:
        raise TracekitError(
            f"the trace given with --eager holds {len(best)} captures that fit one graph, with different shapes; "
            "give the trace of the capture at this step's batch size alone"
        )
    launches, pairs = best[0]
    kernels, launches = graph[pairs[:, 0]], launches[pairs[:, 1]]
    start_ns = ints(launches, "end_ns")
    return kernels.with_columns(
        launches["process"], launches["correlation"], start_ns=start_ns, end_ns=start_ns + ints(kernels, DURATION)
    )


def _paired(kernels: list[bool], launches: list[bool]) -> Ints:
    """Rows of a kernel and its launch. Where there are as many of each, their order alone pairs them."""
    if len(kernels) == len(launches):
        same = np.flatnonzero(np.array(kernels) >= np.array(launches))  # An engine's own op may multiply too.
        return np.column_stack([same, same])
    if min(len(kernels), len(launches)) < _LEAST_ALIKE * max(len(kernels), len(launches)):
        return np.empty((0, 2), np.int64)
    blocks = SequenceMatcher(None, kernels, launches, autojunk=False).get_matching_blocks()
    return np.array([(a + nth, b + nth) for a, b, size in blocks for nth in range(size)], np.int64).reshape(-1, 2)
