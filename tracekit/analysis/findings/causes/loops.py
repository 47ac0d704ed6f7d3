"""Python loops that launch a few small kernels for each parameter, sample or expert, where one op could take them all.

A model's layers repeat too. What tells a loop from them is what its turns work on:

    parameters    tensors of several shapes, outside any matmul
    experts       matmuls whose rows differ from turn to turn
    samples       slices of a batch that has as many rows as the loop has turns
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from math import prod

import numpy as np
import polars as pl
from msgspec import Struct

from tracekit.analysis.findings.causes import downloads, repeats
from tracekit.analysis.findings.causes.inspection import Inspection, Mistake
from tracekit.analysis.findings.proposal import Proposal
from tracekit.analysis.frames import factorized, ints
from tracekit.analysis.intervals import Bools, Intervals, run_starts
from tracekit.analysis.replay.step_graph import StepGraph
from tracekit.analysis.traffic.matmul_shapes import tensors_of
from tracekit.hardware.efficiency import ATTAINABLE_FLOPS
from tracekit.model import units
from tracekit.model.frameworks import ACCUMULATE_GRAD

_FEWEST_EXPERTS, _FEWEST_TURNS = 4, 8
_FEWEST_SHAPES = 3  # Of a model's parameters.
_ODD_TURNS = 2  # A loop's first and last turns may differ from the rest, as when `sum` begins with 0.
_LAYERS = r"^aten::(linear|conv\dd|conv_transpose\dd)$"
_GATES = {"aten::tanh", "aten::sigmoid", "aten::lstm_cell", "aten::gru_cell", "aten::rnn_tanh_cell"}


class _Loop(Struct, frozen=True, dict=True):
    step: Inspection
    ops: pl.DataFrame  # The calls that launch or stall, in order.
    turns: int
    own: Bools  # Their nodes.

    @cached_property
    def extent(self) -> Intervals:
        starts = ints(self.ops, "at")
        return Intervals(starts[:1], starts[-1:] + self.ops["end_ns"][-1] - self.ops["start_ns"][-1])

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.ops["name"].head(len(self.ops) // self.turns)))

    @cached_property
    def shapes(self) -> list[set[tuple[int, ...]]]:
        """For each op of the body, those that its first tensor has in the turns."""
        firsts = [tensors[0].dims if (tensors := tensors_of(inputs)) else () for inputs in self.ops["inputs"]]
        period = len(firsts) // self.turns
        return [set(firsts[nth::period]) for nth in range(period)]

    @property
    def multiplies(self) -> bool:
        return bool((self.own & self.step.nodes.kernel_is("multiplies")).any())

    @property
    def reads(self) -> bool:
        return bool((self.own & self.step.nodes.is_stall).any())


def find(step: Inspection) -> Iterator[Proposal]:
    if not step.tensors.has_shapes:
        return
    found: dict[str, list[_Loop]] = defaultdict(list)
    for loop in _loops(step):
        if cause := _cause(loop):
            found[cause].append(loop)
    for cause, loops in found.items():
        yield _proposal(step, cause, loops)


def _loops(step: Inspection) -> Iterator[_Loop]:
    calls = step.outer_ops.fill_null(-1).to_numpy()
    nodes = np.flatnonzero(step.is_event & ~step.nodes.in_backward & ~step.nodes.in_graph & (calls >= 0))
    starts = run_starts(calls[nodes])
    ops = step.timeline.links.spans.calls.select("name", "inputs", "at", "start_ns", "end_ns")[calls[nodes[starts]]]
    nth_op = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(nodes)))
    for repeat in repeats.find(factorized(ops["name"])[1].astype(np.int64), _FEWEST_EXPERTS):
        within = (nth_op >= repeat.first) & (nth_op < repeat.end)
        own = np.zeros(len(calls), np.bool_)
        own[nodes[within]] = True
        yield _Loop(step, ops[repeat.first : repeat.end], repeat.turns, own)


def _cause(loop: _Loop) -> str | None:
    if loop.multiplies and _has_ragged_rows(loop):
        return "expert_loop"
    if loop.turns < _FEWEST_TURNS:
        return None
    if _slices_a_batch(loop):
        return "sample_loop"
    if loop.multiplies or not _works_on_parameters(loop):
        return None
    if (loop.own & loop.step.nodes.where(phase="optimizer")).any():
        return "optimizer_loop"
    return "parameter_logging" if loop.reads else "parameter_loop"


def _has_ragged_rows(loop: _Loop) -> bool:
    shapes = [shape for node, shape in loop.step.tensors.matmul_shapes.items() if loop.own[node]]
    rows = {shape.m for shape in shapes}
    return len(rows) >= max(loop.turns / 4, 3) and len({(shape.k, shape.n) for shape in shapes}) <= 3


def _slices_a_batch(loop: _Loop) -> bool:
    """A recurrent network slices its steps in the same way, but its turns need one another."""
    if _GATES.intersection(loop.names) and loop.multiplies and not any(dims[:1] == (1,) for dims in loop.shapes[0]):
        return False
    slices = loop.step.spans.named(r"aten::(select|slice)$")
    since_ns = 2 * loop.ops["start_ns"][0] - loop.ops["end_ns"][-1]  # `unbind` takes all its slices beforehand.
    slices = slices.filter(pl.col("start_ns").is_between(since_ns, loop.ops["end_ns"][-1]))
    taken = Counter(tensors[0].dims for tensors in map(tensors_of, slices["inputs"]) if tensors)
    sliced = {dims for dims, count in taken.items() if abs(dims[0] - loop.turns) <= _ODD_TURNS and count >= loop.turns}
    if not loop.multiplies:
        return bool(sliced) and not _batches(loop.step).isdisjoint(dims[0] for dims in sliced)
    # A slice must be what a layer takes in. A model's own layers may slice a stack of caches, or of weights.
    layers = loop.ops.filter(pl.col("name").cast(pl.String).str.contains(_LAYERS))["inputs"].unique()
    taken_in = {prod(tensors[0].dims) for tensors in map(tensors_of, layers) if tensors}
    return not taken_in.isdisjoint(prod(dims[1:]) for dims in sliced)


def _batches(step: Inspection) -> set[int]:
    """The leading sizes of what the model's layers take. A loop over features or tables slices something else."""
    layers = step.outer_ops.filter(step.nodes.kernel_is("multiplies") & ~step.nodes.in_backward).drop_nulls()
    inputs = step.timeline.links.spans.calls["inputs"].gather(layers).unique()
    return {tensors[0].dims[0] for tensors in map(tensors_of, inputs) if tensors}


def _works_on_parameters(loop: _Loop) -> bool:
    """The gradients that autograd stores have the parameters' shapes."""
    shapes = max(loop.shapes, key=len)
    gradients = loop.step.spans.named(f"{ACCUMULATE_GRAD}$")["inputs"].unique()
    of_parameters = {tensors[0].dims for tensors in map(tensors_of, gradients) if tensors}
    return len(shapes & of_parameters) >= min(_FEWEST_SHAPES, max(len(of_parameters), 1))


def _proposal(step: Inspection, cause: str, loops: list[_Loop]) -> Proposal:
    after, members = step.graph, np.zeros(len(step.graph), np.bool_)
    if cause == "parameter_logging":
        members = np.logical_or.reduce([loop.own for loop in loops])
        after = downloads.without(step, members)
    else:
        for loop in loops:
            for part in (loop.own, step.backward_of(loop.extent)):
                after, members = _batched(step, after, part, loop.turns), members | part
    longest = max(loops, key=lambda loop: step.graph.host_ns[loop.own].sum())
    ops = ", ".join(name.removeprefix("aten::") for name in longest.names[:5]) + (", …" if longest.names[5:] else "")
    seen = (
        f"The same ops ({ops}) run {longest.turns} times in a row. With any backward pass, such loops make "
        f"{units.about(step.per_step(members & step.nodes.is_launch), 'launch')} a step"
    )
    stalls = step.per_step(members & step.nodes.is_stall)
    seen += f", and {units.about(stalls, 'stall')}." if stalls else "."
    events = step.events(step.graph.host_ns * members)
    match cause:
        case "parameter_logging":
            mistake = Mistake("Every parameter is read on the host", seen, "parameters")
            return step.proposal(cause, "stall", mistake, events, after, change="no_sync")
        case "optimizer_loop":
            mistake = Mistake("The optimizer updates one parameter at a time", seen, "optimizer")
            return step.proposal("parameter_loop", "fusion", mistake, events, after)
        case "expert_loop":
            mistake = Mistake("A Python loop runs one expert at a time", f"{seen} Their matmuls differ in rows.")
            return step.proposal(cause, "launch_bound", mistake, events, after, shapes_vary=True)
    title = f"A Python loop takes one {cause.removesuffix('_loop')} at a time"
    return step.proposal(cause, "launch_bound", Mistake(title, seen), events, after)


def _batched(step: Inspection, graph: StepGraph, members: Bools, turns: int) -> StepGraph:
    """One turn's launches do the work of all. A kernel's fixed cost is paid once, and a matmul nears its roofline."""
    launches = np.flatnonzero(members & step.nodes.is_launch)
    if not len(launches):
        return graph
    kept = launches[: -(-len(launches) // turns)]
    now_ns, roof_ns = graph.gpu_ns[launches], step.nodes.numbers("roof_ns")[launches] / ATTAINABLE_FLOPS
    work_ns = np.fmin(now_ns - now_ns.min(), roof_ns).sum()
    batched = graph.without_ops(members).without_waits(members)
    batched = batched.with_gpu_ns(kept, now_ns.min() + work_ns / len(kept))
    return batched.with_host_ns(kept, graph.host_ns[kept])
