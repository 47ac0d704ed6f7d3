"""Keeps what fit_profiler_cost.py reads of some recordings: python benchmarks/trials/profiler_cases.py FOLDER...

Give it the folders that record.py writes for reference.py, and that ../causes/record.py writes for its development
programs; never held-out ones. The recordings are too large to keep, so it writes each one's step graph and exposures.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import fields
from recorded import BUSY_HOST, SUFFIXES, true_step_ns

import tracekit
from tracekit.analysis.replay import profiler_cost, simulation
from tracekit.analysis.replay.step_graph import StepGraph
from tracekit.trace import analysis_of

KEPT = Path(__file__).with_name("recordings") / "profiler_cases.parquet"
# Their time is in pauses, whose length differs from run to run.
PAUSING = {"recompiles", "saving", "garbage_collection", "few_workers", "autotuning", "new_shapes"}
LEFT_OUT = BUSY_HOST | PAUSING | {"growing_cache"}  # The step that is found in the last is one of its layers.
CHANGED = ("after_", "captured", "fixed")  # Recordings of another version than the one that is timed as `before`.
LEAST_EFFECT = 0.03  # Where the host decides less of the step than this, it says nothing of the weights.
RESOLUTION_NS, KERNEL_RESOLUTION_NS = 100, 500
BRIEF_NS, BRIEF_RATIO = 100_000, 1.2
ARRAYS = [field.name for field in fields(StepGraph) if field.name != "steps"]
KINDS = list(profiler_cost.WEIGHTS["torch"])


class Case(NamedTuple):
    name: str
    profiler: str
    true_ns: float
    graph: StepGraph
    exposed: dict

    def error(self, weights):
        return simulation.step_ns(profiler_cost.less(self.graph, self.exposed, weights)) / self.true_ns - 1


def of_recording(path, true_ns):
    analysed = analysis_of(tracekit.load(path)).recordings.first()
    timeline, recorded = analysed.timeline, analysed.replays[0].recorded
    graph, exposed = profiler_cost.without_pauses(timeline, recorded), profiler_cost.exposures(timeline, recorded)
    return Case(".".join(path.name.split(".")[:2]), timeline.recording.profiler.overhead, true_ns, graph, exposed)


def extract(folders):
    for path in (file for folder in folders for file in sorted(Path(folder).iterdir())):
        program, _, mode = path.name.partition(".")
        if not path.name.endswith(tuple(SUFFIXES)) or program in LEFT_OUT or mode.startswith((*CHANGED, "truth")):
            continue
        if true_ns := true_step_ns(path):
            case = of_recording(path, true_ns)
            if case.error(dict.fromkeys(KINDS, 0)) - case.error(dict.fromkeys(KINDS, 100)) >= LEAST_EFFECT:
                yield case


def rounded(graph):
    """To keep the file small. The errors of a step's many brief times cancel, so those go to a coarse scale."""
    graph = graph.with_columns((pl.col("^.*_ns$") / RESOLUTION_NS).round() * RESOLUTION_NS)
    times = pl.col("host_ns", "latency_ns", "gap_ns", "wake_ns")
    coarse = (times.log(BRIEF_RATIO).round() * np.log(BRIEF_RATIO)).exp().round()
    return graph.with_columns(
        pl.when(times.is_between(1, BRIEF_NS)).then(coarse).otherwise(times),
        (pl.col("gpu_ns") / KERNEL_RESOLUTION_NS).round() * KERNEL_RESOLUTION_NS,
    )


def write(cases):
    """A row for each node."""

    def rows(case):
        graph = rounded(pl.DataFrame({name: getattr(case.graph, name) for name in ARRAYS}))
        facts = {"name": case.name, "profiler": case.profiler, "true_ns": case.true_ns, "steps": case.graph.steps}
        exposed = {kind: exposure.round() for kind, exposure in case.exposed.items()}
        return graph.with_columns(**exposed, **{name: pl.lit(value) for name, value in facts.items()})

    nodes = pl.concat(map(rows, cases), rechunk=True)
    nodes.write_parquet(KEPT, compression="brotli", compression_level=11, statistics=False, row_group_size=len(nodes))


def read():
    for nodes in pl.read_parquet(KEPT).partition_by("name"):
        first = nodes.row(0, named=True)
        graph = StepGraph(first["steps"], **{name: np.array(nodes[name]) for name in ARRAYS})
        exposed = {kind: nodes[kind].to_numpy() for kind in KINDS}
        yield Case(first["name"], first["profiler"], first["true_ns"], graph, exposed)


if __name__ == "__main__":
    write(extract(sys.argv[1:]))
