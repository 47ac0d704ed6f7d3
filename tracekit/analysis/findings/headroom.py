"""Advice that shortens no step: a batch that gives more samples per second, and what holds much of the memory."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from tracekit.analysis.findings.finding import Finding, Place, Saving
from tracekit.analysis.intervals import Bools
from tracekit.analysis.replay import Replay
from tracekit.analysis.replay.batch_sizes import BatchSize
from tracekit.analysis.replay.job_replay import JobReplay
from tracekit.analysis.replay.lifetimes import Lifetimes
from tracekit.model.changes.memory import LOSS_CHUNKS

LARGER_BATCH, MEMORY = "small_batch", "memory"
_WORTH_A_BATCH = 1.1
_MUCH_OF_THE_PEAK, _WORTH_FREEING = 0.25, 0.1
_NEARLY_FULL = 0.7  # Checkpointing frees much in any model, at a price, so it waits until the memory is needed.


class LargerBatch(Struct, frozen=True):
    now: BatchSize
    better: list[BatchSize]


class LargeLogits(Struct, frozen=True):
    held_bytes: float
    tensors: int
    peak_bytes: float
    after_bytes: float


class NearlyFull(Struct, frozen=True):
    peak_bytes: float
    capacity_bytes: int | None
    after_bytes: float  # With checkpointing.
    cost_ns: float


def find(job: JobReplay, sizes: list[BatchSize]) -> list[Finding]:
    replay = job.slowest.replay

    def finding(kind: str, evidence: object, change: str | None = None) -> Finding:
        platform = replay.nodes.timeline.platform
        return Finding(
            kind, evidence, replay.gpu, Place(), Saving(0), change=change, platform=platform, rank=job.slowest.rank
        )

    found = []
    if (memory := replay.step.tensors.lifetimes) and not replay.step.lacking_shapes():
        found += [finding(MEMORY, logits) for logits in _large_logits(replay, memory)]
        found += [finding(MEMORY, full, "checkpointing") for full in _nearly_full(job, memory)]
    if better := [size for size in sizes if size.throughput_ratio >= _WORTH_A_BATCH and size.fits is not False]:
        found.append(finding(LARGER_BATCH, LargerBatch(sizes[0], better)))
    return found


def _large_logits(replay: Replay, memory: Lifetimes) -> Iterator[LargeLogits]:
    logits = _of_the_logits(replay, memory)
    held = logits & memory.live_at_peak
    held_bytes, after_bytes = memory.nbytes[held].sum(), memory.scaled(logits, 1 / LOSS_CHUNKS).peak_bytes
    if held_bytes >= _MUCH_OF_THE_PEAK * memory.peak_bytes and after_bytes <= (1 - _WORTH_FREEING) * memory.peak_bytes:
        yield LargeLogits(float(held_bytes), int(held.sum()), memory.peak_bytes, after_bytes)


def _of_the_logits(replay: Replay, memory: Lifetimes) -> Bools:
    """The blocks with as many elements as the result of the last matmul, where a log-softmax follows that."""
    tensors, logits = replay.step.tensors, np.zeros(len(memory.nbytes), np.bool_)
    is_loss = replay.nodes.kernel_is("log_softmax")
    for forward, _ in tensors.passes.training:
        head = int(forward[tensors.passes.products[forward]][-1])
        shape = tensors.matmul_shapes.get(head)
        if shape and is_loss[head : forward[-1] + 1].any():
            for itemsize in (2, 4):  # The labels' shift drops one row of each sequence.
                logits |= np.isclose(memory.nbytes, itemsize * shape.m * shape.n, rtol=0.02)
    return logits & memory.grows


def _nearly_full(job: JobReplay, memory: Lifetimes) -> Iterator[NearlyFull]:
    replay = job.slowest.replay
    room_bytes = replay.step.gpu.room_bytes
    if room_bytes and memory.peak_bytes >= _NEARLY_FULL * room_bytes and replay.acts("checkpointing"):
        after_bytes = replay.change("checkpointing").apply_to_memory(memory, frozenset()).peak_bytes
        if after_bytes <= (1 - _MUCH_OF_THE_PEAK) * memory.peak_bytes:
            cost_ns = job.step_ns_with(["checkpointing"]) - job.step_ns
            yield NearlyFull(memory.peak_bytes, replay.step.gpu.memory_bytes, after_bytes, cost_ns)
