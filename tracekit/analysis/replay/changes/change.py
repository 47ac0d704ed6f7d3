"""What every change says of itself."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl

from tracekit.analysis.intervals import Bools, Ints
from tracekit.analysis.replay.lifetimes import Lifetimes
from tracekit.analysis.replay.replayed_step import Step
from tracekit.analysis.replay.step_graph import Reals, StepGraph

Together = frozenset[str]  # The names of all the changes that are being made.


def in_16_bits(together: Together) -> bool:
    return "bf16" in together or "fp16" in together


class PerStep(NamedTuple):
    number: float
    time_ns: float


class Change(ABC):
    name: ClassVar[str]
    kind: ClassVar[str]  # Of its finding.
    error: ClassVar[float]  # The share of its saving by which it is commonly wrong, with shapes and on an H100.
    least_share: ClassVar[float] = 0.01  # Of the step. A smaller saving is not worth its work or its risk.
    is_remedy: ClassVar[bool] = True  # It is offered wherever it saves time. Others are priced when asked for.
    retimes_kernels: ClassVar[bool] = False
    needs_tensor_cores: ClassVar[bool] = False
    may_need: ClassVar[tuple[str, ...]] = ()  # Changes that can take its `obstacle` away.

    def __init__(self, step: Step) -> None:
        self.step = step
        self.nodes, self.host, self.tensors, self.gpu = step.nodes, step.host, step.tensors, step.gpu

    @cached_property
    def targets(self) -> Bools:
        """The nodes that it acts on: none where it is already made, or cannot be."""
        return self.recognise()

    @abstractmethod
    def recognise(self) -> Bools: ...

    @abstractmethod
    def apply(self, graph: StepGraph, together: Together) -> StepGraph: ...

    def apply_to_memory(self, memory: Lifetimes, together: Together) -> Lifetimes:
        return memory

    @abstractmethod
    def evidence(self) -> object:
        """A `Struct` for `render/findings/`, which says how to make the change and what it risks."""

    def events(self, targets: Bools) -> pl.DataFrame:
        """Those rows of `Nodes.frame`, each with the `weight` by which it decides the finding's place."""
        return self.nodes.frame.with_columns(weight=self.nodes.graph.gpu_ns).filter(targets)

    @property
    def can_work(self) -> bool:
        """False where the program would first have to be rewritten."""
        return True

    @property
    def out_of_reach(self) -> bool:
        """Only the authors of a library could make it."""
        return False

    def obstacle(self, together: Together) -> str | None:
        """Why the trace cannot price it, with what to record or to change first."""
        nodes = self.nodes
        if not self.retimes_kernels:
            return None
        if nodes.graph.gpu_ns[nodes.where(kind="graph")].sum() > nodes.graph.gpu_ns.sum() / 2:
            return "CUDA graph runs hide the kernels; record with `nsys profile --cuda-graph-trace=node`"
        if self.targets.any() and self.needs_tensor_cores and not self.gpu.is_known:
            return f"{self.name} needs the peaks of the GPU's tensor cores, and tracekit does not know this GPU"
        if self.targets.any() and not self.gpu.times.are_known:
            return f"{self.name} needs the GPU's peaks; pass --peak-bandwidth and --peak-flops"
        return None

    def caveat(self, together: Together) -> str | None:
        """What to know of its price."""
        return None

    @property
    def expected_error(self) -> float:
        """Kernel times are less sure without shapes, and on a GPU where none were measured."""
        guesses = [not self.tensors.has_shapes, not self.gpu.times.were_measured] if self.retimes_kernels else []
        return self.error + 0.1 * guesses.count(True)

    def per_step(self, nodes: Bools) -> PerStep:
        """How many of those nodes a step has, and their GPU time."""
        graph = self.nodes.graph
        return PerStep(np.count_nonzero(nodes) / graph.steps, float(graph.gpu_ns[nodes].sum()) / graph.steps)


def shared_out(total_ns: Reals, groups: Ints, weights: Reals) -> Reals:
    """For each node, its part of its group's total, which every node of the group states."""
    _, group = np.unique(groups, return_inverse=True)
    weights = weights + 1
    parts: Reals = total_ns * weights / np.bincount(group, weights)[group]
    return parts


def group_sums(values: Reals, groups: Ints) -> Reals:
    """For each node, the sum over its group."""
    _, group = np.unique(groups, return_inverse=True)
    sums: Reals = np.bincount(group, values)[group].astype(np.float64)
    return sums
