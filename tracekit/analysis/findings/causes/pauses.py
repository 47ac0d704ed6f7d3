"""Pauses that recur: a checkpoint is saved, garbage is collected, or the trace cannot tell what the host does."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from msgspec.structs import replace

from tracekit.analysis.findings.causes import downloads
from tracekit.analysis.findings.causes.inspection import Inspection, Mistake
from tracekit.analysis.findings.proposal import Proposal
from tracekit.analysis.frames import DURATION, intervals_of, ints
from tracekit.analysis.intervals import Bools, covered
from tracekit.analysis.replay.changes.loader_workers import Workers
from tracekit.analysis.replay.step_nodes import BULK_BYTES
from tracekit.model import units

_SAVING = r".*(torch/serialization\.py\(\d+\): save|safetensors/torch\.py\(\d+\): save_\w+|: save_pretrained)$"
_COLLECTING = r"<built-in function collect>|Python GC$"
_FEWEST_TENSORS = 6  # Of a checkpoint. Metrics take fewer.
_LONG_NS = 5_000_000  # Shorter ones are a program's ordinary work between launches.
_MOST_PAUSES = 4  # In a step.


def checkpoint_saves(step: Inspection) -> Iterator[Proposal]:
    if not step.recurs:
        return
    calls = step.python_calls.named(_SAVING)
    saves, count = np.zeros(len(step.graph), np.bool_), 0
    for run in downloads.in_a_row(step):
        if _is_save(step, run):
            saves[run.nodes], count = True, count + 1
    if len(calls):
        during = intervals_of(calls)
        saves |= step.is_event & covered(*during, ints(step.nodes.frame, "called_ns"))
    if not saves.any():
        return
    after = downloads.without(step, saves)
    opening = saves | (np.roll(saves, -1) & ~step.is_event)  # The file is opened, and the last one deleted, first.
    after = after.with_host_ns(opening, np.where(step.host.pause_ns > 0, step.host.loader_ns, after.host_ns)[opening])
    after = after.with_host_ns(slice(None), np.minimum(after.host_ns, step.graph.host_ns - step.host_ns_in(calls)))
    count = count or len(calls)
    nbytes = np.nansum(step.nodes.numbers("bytes")[saves]) / count
    seen = f"{_how_often(step, count)}, {units.size(nbytes)} of tensors are copied to the host while the GPU waits."
    events = step.host_events(calls) if len(calls) else step.events(step.graph.gpu_ns * saves)
    yield step.proposal(
        "checkpoint_save", "host_busy", Mistake("Training stops to save a checkpoint", seen), events, after
    )


def _is_save(step: Inspection, run: downloads.Run) -> bool:
    """torch.save copies each storage as a row of bytes. Other savers copy all tensors first, and then write them."""
    if len(run.copies) < _FEWEST_TENSORS:
        return False
    nbytes = step.nodes.frame["bytes"][run.copies].to_numpy()
    if nbytes.sum() < BULK_BYTES:
        return False
    if (step.tensors.elements[run.copies] == nbytes).all():
        return True
    between_ns = step.graph.host_ns[run.nodes][1:].sum()
    writing_ns = (step.host.pause_ns - step.host.loader_ns)[run.next]
    return bool(step.nodes.in_backward.any() and writing_ns > max(between_ns, _LONG_NS))


def garbage_collection(step: Inspection) -> Iterator[Proposal]:
    columns = ["start_ns", "end_ns", "process", "thread"]
    calls = pl.concat(each.named(_COLLECTING).select(columns) for each in (step.python_calls, step.spans))
    if calls.is_empty() or not step.recurs:
        return
    after = step.graph.with_host_ns(slice(None), step.graph.host_ns - step.host_ns_in(calls))
    each_ns = calls.select(DURATION.mean()).item()
    seen = f"{_how_often(step, len(calls))}, Python collects garbage for {units.duration(each_ns)}."
    mistake = Mistake("Garbage collection stops the host", seen)
    yield step.proposal("garbage_collection", "host_busy", mistake, step.host_events(calls), after)


def unnamed(step: Inspection) -> Iterator[Proposal]:
    """Between ops. Many in a step are the program's way of working, and one beside a collective may wait for it."""
    host = step.host
    paused_ns = np.where(step.replay.change(Workers.name).targets, 0, host.pause_ns - host.loading_ns)
    paused: Bools = (paused_ns >= _LONG_NS) & step.replay.selected
    if not paused.any() or not step.recurs or step.timeline.platform.framework.is_engine:
        return
    paused[paused] = host.midway(paused)["op"].is_null().to_numpy()
    if not 0 < step.per_step(paused) <= _MOST_PAUSES or _communicates_meanwhile(step, paused):
        return
    events = host.midway(paused).with_columns(weight=paused_ns[paused])
    pause_ns = paused_ns[paused].mean()
    seen = f"{_how_often(step, len(events))}, it launches nothing for {units.duration(pause_ns)}."
    seen += " The trace does not show why."
    could_name = step.timeline.platform.framework.writes_pytorch and step.timeline.recording.python_calls.is_empty()
    mistake = Mistake("The host pauses", seen, "no_stacks" if could_name else None)
    after = step.graph.with_host_ns(paused, (step.graph.host_ns - paused_ns)[paused])
    yield replace(step.proposal("pause", "host_busy", mistake, events, after), at_most=True)


def _communicates_meanwhile(step: Inspection, paused: Bools) -> bool:
    collectives = step.nodes.frame.filter(pl.col("collective").is_not_null())
    return bool(step.host_ns_in(collectives)[paused].sum() > step.graph.host_ns[paused].sum() / 2)


def _how_often(step: Inspection, count: int) -> str:
    in_a_step = step.per_step(count) * step.replay.series.pause_weight
    if in_a_step >= 1.5:
        return f"{round(in_a_step)} times a step"
    return "In each step" if round(1 / in_a_step) == 1 else f"Once in {round(1 / in_a_step)} steps"
