"""torch.compile at odds with the program: it compiles again and again, or has to cut the model into pieces."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from tracekit.analysis.findings.causes.inspection import Inspection, Mistake
from tracekit.analysis.findings.proposal import Proposal
from tracekit.analysis.frames import ints
from tracekit.analysis.intervals import Nest, run_starts
from tracekit.analysis.linking.threads import extent
from tracekit.analysis.origins.stacks import parse_frame
from tracekit.model import units

_COMPILING = r".*\(dynamo_timed\)$|entire_(frame|backward)_compile$"
_ONE_FRAME = r"_compile\.(<locals>\.)?compile_inner \(dynamo_timed\)$"
_REGION = r"Torch-Compiled Region"  # Followed by the frame's number, and by how often it was compiled before: 2/14.
_GRAPH = r".*all CompiledFxGraph|CompiledFunction(Backward)?$"
_FEWEST_BREAKS = 2  # In a step.
_PLACES_SHOWN = 3


def recompiles(step: Inspection) -> Iterator[Proposal]:
    compilations = step.spans.named(_ONE_FRAME)
    if compilations.is_empty() or not step.recurs:
        return
    compiling = step.spans.named(_COMPILING)
    compiling_ns, launched = step.host_ns_in(compiling), step.inside(compiling)
    host_ns = step.graph.host_ns - compiling_ns
    mostly = compiling_ns > host_ns  # The rest of such a stretch is the compiler's too, in no range of its own.
    host_ns[mostly] = np.minimum(host_ns[mostly], step.host.launch_ns)
    after = step.graph.with_host_ns(slice(None), host_ns)
    after = after.without_ops(launched).without_waits(launched)  # What the compiler itself runs, as when it autotunes.
    in_trace = step.timeline.links.spans.calls.filter(pl.col("name").cast(pl.String).str.contains(_ONE_FRAME))
    seen = (
        f"Dynamo compiles {units.how_often(len(in_trace))} in this trace, and still does in steady steps, for "
        f"{units.duration(step.per_step(compiling_ns))} a step.{_most_compiled(step)}"
    )
    mistake = Mistake("The model is compiled again and again", seen)
    yield step.proposal("recompiles", "first_call", mistake, step.host_events(compilations), after, shapes_vary=True)


def _most_compiled(step: Inspection) -> str:
    regions = step.spans.named(rf"{_REGION}: \d+/\d+")
    if regions.is_empty():
        return ""
    regions = regions.with_columns(earlier=pl.col("name").cast(pl.String).str.extract(r"/(\d+)").cast(pl.Int64))
    region = regions.sort("earlier").tail(1)
    frame, versions = re.findall(r"\d+", region["name"][0])[0], region["earlier"][0] + 1
    kernels = step.nodes.frame["name"].filter(step.inside(region) & step.nodes.is_kernel).drop_nulls()
    runs = f", which runs {step.timeline.short_names[kernels[0]]}," if len(kernels) else ""
    return f" Its frame {frame}{runs} is at version {versions}." if versions > 1 else ""


def graph_breaks(step: Inspection) -> Iterator[Proposal]:
    """What follows a break is a compiled region inside the one that broke. Parts compiled apart do not nest."""
    regions = step.spans.named(_REGION)
    if regions.is_empty():
        return
    resumed = regions.filter(Nest(*extent(regions)).parents >= 0)
    if step.per_step(len(resumed)) < _FEWEST_BREAKS:
        return
    graphs = step.spans.named(_GRAPH)
    starts_at, at = np.sort(ints(graphs, "at")), ints(step.nodes.frame, "at")
    launches = np.flatnonzero(step.inside(graphs) & step.nodes.is_launch)
    is_first = np.zeros(len(launches), np.bool_)
    is_first[run_starts(np.searchsorted(starts_at, at[launches], side="right"))] = True
    # One graph for each pass. The others' guards and wrappers go, and their first kernels fuse with those before.
    firsts = launches[is_first]
    passes = run_starts(ints(step.nodes.frame, "nth_step")[firsts], step.nodes.in_backward[firsts])
    merged = np.delete(firsts, passes)
    stalls = step.inside(regions) & step.nodes.is_stall
    after = step.graph.with_host_ns(merged, step.host.pause_ns[merged]).without_waits(stalls)

    forward_graphs = step.per_step(~step.nodes.in_backward[firsts])
    seen = (
        f"A step's forward pass runs as {units.about(forward_graphs, 'compiled graph')} from "
        f"{units.counted(regions['name'].n_unique(), 'frame')}, each with its own guards and wrappers.{_places(step)}"
    )
    mistake = Mistake("Graph breaks cut the compiled model into pieces", seen, has_place=False)
    yield step.proposal("graph_breaks", "launch_bound", mistake, step.host_events(resumed), after)


def _places(step: Inspection) -> str:
    """Dynamo names the rest of a function after the line at which it broke. The innermost break is the reason for
    those in its callers, and so is met most often.
    """
    resumed = step.python_calls.named(r".*: torch_dynamo_resume_in_")["name"].cast(pl.String)
    counts = resumed.value_counts().sort("count", "name", descending=True).head(_PLACES_SHOWN)
    places = []
    for name, count in counts.rows():
        if frame := parse_frame(name):
            file, line = frame.file.rpartition("/")[2], frame.function.rpartition("_at_")[2]
            places.append(f"{file}:{line} ({units.how_often(step.per_step(count))})")
    return f" It breaks at {', '.join(places)}." if places else ""
