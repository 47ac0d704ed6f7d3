"""The steady step of two runs with the profiler taken out, and whether they differ by more than two recordings do."""

import math
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from msgspec import Struct

from tracekit.analysis.collectives.job import Job
from tracekit.analysis.compare import breakdown, in_steps, tails
from tracekit.analysis.compare.before_after import GPU_NOISE
from tracekit.analysis.frames import ints
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.replay.job_replay import JobReplay
from tracekit.analysis.steps.series import Series

# benchmarks/trials/diff_noise.py scores these on recordings of one program, and of real changes to it.
_HOST_ERROR = 1.2  # A replay's host may be this much quicker or slower in another recording.
_CORROBORATED = 0.4  # The share of the noise that is left where launches, stalls or GPU work moved the same way.
_SIGMAS = 2
_VERDICT = ["change", "delta_ns", "noise_ns", "host_only", "inconclusive"]


class _Margin(NamedTuple):
    """How much shorter and how much longer a step may be in another recording."""

    below_ns: float = 0
    above_ns: float = 0


class Step(Struct, frozen=True):
    """A job's steady step, and what the rank that sets its pace does in it."""

    family: str
    stage: str | None  # In serving.
    runs_once: bool  # Nothing repeats, and this is the whole trace.
    rank: int | None
    steps: int
    startup_ns: int
    profiled_step_ns: int
    step_ns: int | None
    reason: str | None  # Why that is unknown.
    host_error: _Margin
    few_steps_error: _Margin
    standard_error_ns: float  # Of the mean of its recorded times.
    launches: int
    stalls: int
    each_work_ns: list[int]
    parts: breakdown.Parts


def of_job(job: Job) -> list[Step]:
    """Of each family, such as training and evaluation or the stages of serving. That of `report` is first."""
    rank, analysed = job.slowest
    found = [_step(analysed, rank, series, None) for series in ([] if job.replays else analysed.series)]
    for each in job.replays:
        found.append(_step(job.recording_of(each.slowest), each.slowest.rank, each.slowest.replay.series, each))
    by_family: dict[str, Step] = {}
    for step in filter(None, found):
        by_family.setdefault(step.family, step)
    return list(by_family.values())


def _step(analysed: RecordingAnalysis, rank: int | None, series: Series, replay: JobReplay | None) -> Step | None:
    """None for a benchmark's case."""
    steps = in_steps.loop(analysed).filter(process=series.process, family=series.family, kind=series.kind, steady=True)
    if steps.is_empty():
        return None
    return Step(
        family=series.family,
        stage=steps["stage"][0],
        runs_once=series.runs_once,
        rank=rank,
        steps=series.steps,
        startup_ns=series.start_ns - analysed.timeline.links.threads.origin_ns,
        profiled_step_ns=round(series.period_ns),
        step_ns=round(replay.step_ns) if replay else None,
        reason=analysed.no_replay,
        host_error=_host_error(replay) if replay else _Margin(),
        few_steps_error=_few_steps_error(analysed, series, replay.step_ns) if replay else _Margin(),
        standard_error_ns=steps.select((pl.std("period_ns") / pl.len().sqrt()).fill_null(0)).item(),
        launches=round(steps.select(pl.median("own_launches")).item()),
        stalls=round(steps.select(pl.median("stalls")).item()),
        each_work_ns=steps["work_ns"].to_list(),
        parts=breakdown.of_steps(analysed, steps),
    )


def _host_error(replay: JobReplay) -> _Margin:
    quicker_ns, slower_ns = (
        replay.step_ns_of([graph.with_host_ns(slice(None), graph.host_ns * factor) for graph in replay.graphs])
        for factor in (1 / _HOST_ERROR, _HOST_ERROR)
    )
    return _Margin(replay.step_ns - quicker_ns, slower_ns - replay.step_ns)


def _few_steps_error(analysed: RecordingAnalysis, series: Series, step_ns: float) -> _Margin:
    """Of two steps that differ, either may be the usual one."""
    if series.steps >= tails.FEWEST_CALLS or not series.period_ns:
        return _Margin()
    steps = analysed.whole.steps.filter(process=series.process, family=series.family, kind=series.kind, steady=True)
    shares = ints(steps, "period_ns") / series.period_ns
    return _Margin(step_ns * max(1 - shares.min(), 0), step_ns * max(shares.max() - 1, 0))


def pair(before: list[Step], after: list[Step]) -> tuple[Step, Step] | None:
    """The steps of a family that both runs have, or else each run's first."""
    in_after = {step.family: step for step in after}
    if shared := [step for step in before if step.family in in_after]:
        return shared[0], in_after[shared[0].family]
    if before and after and (before[0].stage, before[0].runs_once) == (after[0].stage, after[0].runs_once):
        return before[0], after[0]
    return None


def _pace_ns(step: Step) -> int:
    return step.step_ns or step.profiled_step_ns


def compare(before: Step, after: Step) -> dict[str, Any]:
    row: dict[str, Any] = dict.fromkeys([*_VERDICT, "missing"])
    if before.step_ns is not None and after.step_ns is not None:
        delta_ns, noise_ns = after.step_ns - before.step_ns, round(_noise_ns(before, after))
        change = "same" if abs(delta_ns) <= noise_ns else "slower" if delta_ns > 0 else "faster"
        quick, slow = sorted((before, after), key=_pace_ns)
        busy_change_ns = slow.parts.busy_ns - quick.parts.busy_ns
        host_only = change != "same" and not _does_more(slow, quick) and abs(delta_ns) > 2 * busy_change_ns
        row |= {"change": change, "delta_ns": delta_ns, "noise_ns": noise_ns, "host_only": host_only}
        row["inconclusive"] = change == "same" and abs(delta_ns) > GPU_NOISE * _pace_ns(slow)
    row |= {"reason": before.reason or after.reason, "stage": before.stage, "runs_once": before.runs_once}
    for name in ("step_ns", "profiled_step_ns", "launches", "stalls", "steps", "startup_ns", "family", "rank"):
        row |= {f"before_{name}": getattr(before, name), f"after_{name}": getattr(after, name)}
    row["host_noise_ns"] = round(_host_noise_ns(before, after))
    return row | {"before_busy_ns": before.parts.busy_ns, "after_busy_ns": after.parts.busy_ns}


def without_verdict(row: dict[str, Any], missing: str) -> dict[str, Any]:
    """A run that lost records may seem faster for it."""
    return row | dict.fromkeys(_VERDICT) | {"missing": missing}


def _noise_ns(before: Step, after: Step) -> float:
    quick, slow = sorted((before, after), key=_pace_ns)
    noise_ns = GPU_NOISE * _pace_ns(slow) + _host_noise_ns(before, after)
    # Steps whose work depends on the batch differ between any two recordings.
    work_change_ns = float(np.mean(slow.each_work_ns) - np.mean(quick.each_work_ns))
    by_chance_ns = max(work_change_ns - tails.sure_change_ns(quick.each_work_ns, slow.each_work_ns), 0)
    by_chance_ns += slow.few_steps_error.below_ns + quick.few_steps_error.above_ns
    # Two runs of one program meet more or fewer of its pauses. Pauses that only one run has are a change.
    by_chance_ns += _SIGMAS * math.sqrt(2) * min(quick.standard_error_ns, slow.standard_error_ns)
    return (_CORROBORATED * noise_ns if _does_more(slow, quick) else noise_ns) + by_chance_ns


def _host_noise_ns(before: Step, after: Step) -> float:
    quick, slow = sorted((before, after), key=_pace_ns)
    return slow.host_error.below_ns + quick.host_error.above_ns


def _does_more(slow: Step, quick: Step) -> bool:
    return (
        slow.launches > quick.launches * (1 + GPU_NOISE)
        or slow.stalls > quick.stalls
        or tails.sure_change_ns(quick.each_work_ns, slow.each_work_ns) > 2 * GPU_NOISE * _pace_ns(quick)
    )
