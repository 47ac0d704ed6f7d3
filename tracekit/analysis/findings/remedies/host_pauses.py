"""The host keeps the GPU waiting: it compiles or loads code, does work of its own, or is slow to issue a variant."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from msgspec import Struct

from tracekit.analysis.findings.context import Context
from tracekit.analysis.findings.finding import Place, Saving
from tracekit.analysis.findings.proposal import KnownSaving, NewGraph, Proposal
from tracekit.analysis.replay import Replay
from tracekit.analysis.replay.changes.loader_workers import Workers
from tracekit.analysis.replay.step_graph import Reals

_LEAST_SHARE = 0.05  # Of the step.
_LAUNCH_BOUND = 0.15  # Of a variant's time on the host.


class Pause(Struct, frozen=True):
    time_ns: float  # In a step.
    op: str | None


class FirstCall(Pause, frozen=True):
    pass


class HostBusy(Pause, frozen=True):
    pass


class SlowerHost(Struct, frozen=True):
    host_ns: int
    gpu_ns: int


def slower_host(context: Context) -> Iterator[Proposal]:
    """A capture has timed the host and the GPU with no profiler to slow either."""
    for name, run in context.runs.items():
        host_ns, gpu_ns = run.host_ns or 0, run.gpu_ns or 0
        if context.devices and name in context.ranges and gpu_ns and host_ns - gpu_ns >= _LAUNCH_BOUND * host_ns:
            calls = context.ranges[name]["calls"]
            saving = Saving((host_ns - gpu_ns) * calls, host_ns - gpu_ns, "call")
            known = KnownSaving(context.timeline.gpu_ops.clear(), saving, calls, Place(name))
            yield Proposal("launch_bound", SlowerHost(host_ns, gpu_ns), known, "graph", at_most=True, family=name)


def pauses(context: Context) -> Iterator[Proposal]:
    for replay in context.replays:
        host = replay.step.host
        yield from _proposal(replay, "first_call", FirstCall, host.loading_ns)
        busy_ns = np.where(replay.change(Workers.name).targets, 0, host.pause_ns - host.loading_ns)
        if not context.runs:
            yield from _proposal(replay, "host_busy", HostBusy, busy_ns)


def _proposal(replay: Replay, kind: str, pause: type[Pause], paused_ns: Reals) -> Iterator[Proposal]:
    graph, paused = replay.graph, (paused_ns > 0) & replay.selected
    time_ns = float(paused_ns[paused].sum()) / graph.steps
    if time_ns < _LEAST_SHARE * replay.step_ns:
        return
    after = graph.with_host_ns(paused, (graph.host_ns - paused_ns)[paused])
    events = replay.step.host.midway(paused).with_columns(weight=paused_ns[paused])
    op = events.sort(pl.sum("weight").over("op"), maintain_order=True)["op"][-1]
    yield Proposal(kind, pause(time_ns, op), NewGraph(replay, events, after), at_most=pause is HostBusy)
