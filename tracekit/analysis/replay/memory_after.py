"""The memory that a step needs after some changes, and the largest batch that then fits."""

from collections.abc import Iterable
from typing import NamedTuple

from tracekit.analysis.replay import Replay
from tracekit.analysis.replay.changes import CHANGES
from tracekit.analysis.replay.job_replay import JobReplay
from tracekit.analysis.replay.lifetimes import Lifetimes


class Need(NamedTuple):
    """Of the replayed rank that needs most."""

    peak_bytes: int
    capacity_bytes: int | None
    fits: bool | None
    largest_factor: float | None  # Of this batch. It needs shapes, and an engine fills the GPU whatever its batch.


def of(job: JobReplay, names: Iterable[str] = ()) -> Need | None:
    """None without memory events."""
    together = list(names)
    needs = [(memory, rank.replay.step) for rank in job.ranks if (memory := changed(rank.replay, together))]
    if not needs:
        return None
    memory, step = max(needs, key=lambda need: need[0].peak_bytes)
    largest_factor = None
    if not step.lacking_shapes() and not step.nodes.timeline.platform.framework.is_engine:
        largest_factor = step.gpu.largest_factor(memory)
    return Need(round(memory.peak_bytes), step.gpu.memory_bytes, step.gpu.holds(memory), largest_factor)


def changed(replay: Replay, names: Iterable[str]) -> Lifetimes | None:
    """None without memory events."""
    memory, together = replay.step.tensors.lifetimes, frozenset(name for name in names if replay.acts(name))
    for name in CHANGES:
        if memory and name in together:
            memory = replay.change(name).apply_to_memory(memory, together)
    return memory
