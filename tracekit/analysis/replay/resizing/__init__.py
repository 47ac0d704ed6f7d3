"""The same step with another batch, or on another GPU. Changes are then made to that step as to a recorded one."""

from msgspec.structs import replace

from tracekit.analysis.replay import Replay
from tracekit.analysis.replay.job_replay import JobReplay
from tracekit.analysis.replay.resizing import other_batch, other_gpu
from tracekit.analysis.replay.target_gpu import TargetGpu


def obstacle(job: JobReplay, gpu: TargetGpu | None = None) -> str | None:
    """Why the trace cannot tell, with what to record."""
    for rank in job.ranks:
        step = rank.replay.step
        if found := step.lacking_shapes() or (gpu and other_gpu.obstacle(step, gpu)):
            return found
    return None


def of_job(job: JobReplay, batch: float = 1, gpu: TargetGpu | None = None) -> JobReplay:
    if batch == 1 and gpu is None:
        return job
    return JobReplay([replace(rank, replay=_of_rank(rank.replay, batch, gpu)) for rank in job.ranks])


def _of_rank(replay: Replay, batch: float, gpu: TargetGpu | None) -> Replay:
    step = replay.step if batch == 1 else other_batch.resized(replay.step, batch)
    return replay.with_step(other_gpu.moved(step, gpu) if gpu else step)
