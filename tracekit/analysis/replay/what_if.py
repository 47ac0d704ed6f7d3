"""Prices any combination of changes, speed-ups, a batch and a GPU, with a range for the saving."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec import Struct, field

from tracekit.analysis.frames import ints, per_name
from tracekit.analysis.intervals import Bools
from tracekit.analysis.linking.threads import inside
from tracekit.analysis.origins.module_paths import SEPARATOR
from tracekit.analysis.replay import lifetimes, memory_after, resizing
from tracekit.analysis.replay.changes import CHANGES
from tracekit.analysis.replay.job_replay import Graphs, JobReplay, RankReplay
from tracekit.analysis.replay.resizing import other_batch, other_gpu
from tracekit.analysis.replay.step_graph import StepGraph
from tracekit.analysis.replay.target_gpu import TargetGpu
from tracekit.errors import TracekitError
from tracekit.hardware import peaks
from tracekit.model.changes import CATALOGUE
from tracekit.model.prediction import Prediction

# A host's pace differs by this much from round to round, and the profiler's share of it is known to a quarter.
_HOST_VARIES, _PROFILER_ERROR = 0.08, 0.25
_SPEED_UP_ERROR = 0.05  # Kernels that run side by side slow each other, which a replay does not see.
_FIX_ERROR = 0.25  # As `Change.error`, for the fix of any mistake.
_NOISE, _HOST_NOISE = 0.015, 0.05  # Between two timings: of the step, and more of the host's part of it.
_LEAST_BATCH, _MOST_BATCH = 1e-4, 1e4
_CHOICES_SHOWN = 5
_ANY_COLLECTIVE = "communication"


class Question(Struct, frozen=True):
    changes: Sequence[str] = ()
    speed_ups: Mapping[str, float] = field(default_factory=dict)
    batch: float | None = None  # A factor.
    gpu: str | None = None

    def __post_init__(self) -> None:
        for name in self.changes:
            if name not in CATALOGUE:
                raise TracekitError(f"unknown change {name!r}; choose from {', '.join(sorted(CATALOGUE))}")
        for pattern, factor in self.speed_ups.items():
            if not isinstance(factor, int | float) or math.isnan(factor) or factor <= 0:
                raise TracekitError(f"the speed-up of {pattern!r} must be a number above 0, such as 2 or 0.5")
        if self.batch is not None and not (
            isinstance(self.batch, int | float) and _LEAST_BATCH <= self.batch <= _MOST_BATCH
        ):
            raise TracekitError(f"--batch is a factor of the recorded batch, such as 2 or 0.5, not {self.batch!r}")
        if self.gpu is not None:
            peaks.named(self.gpu)

    @property
    def fixes(self) -> list[str]:
        """The changes that fix a mistake. Their finders price them, and the others are made on what they leave."""
        return [name for name in self.changes if name not in CHANGES]

    @property
    def remedies(self) -> list[str]:
        return [name for name in self.changes if name in CHANGES]

    @property
    def target(self) -> TargetGpu | None:
        return None if self.gpu is None else TargetGpu.of_model(peaks.named(self.gpu))


class Fixed(NamedTuple):
    job: JobReplay  # The main steps, after the question's fixes.
    made: set[str]  # Those that had anything to fix.


def answer(jobs: Sequence[JobReplay], question: Question, fixed: Fixed | None = None) -> Prediction:
    """For the series of steps that takes most time, of those on which the question has any bearing."""

    def has(job: JobReplay, pattern: str) -> bool:
        return any(_matched(rank, pattern).any() for rank in job.ranks)

    for pattern in question.speed_ups:
        if not any(has(job, pattern) for job in jobs):
            raise TracekitError(f"{pattern!r} matches no GPU work in a steady step; {_choices(jobs[0].slowest)}")

    def bears_on(job: JobReplay) -> bool:
        return any(has(job, pattern) for pattern in question.speed_ups) or any(map(job.acts, question.remedies))

    job = jobs[0] if fixed else next(filter(bears_on, jobs), jobs[0])
    return _predict(job, fixed or Fixed(job, set()), question)


def _predict(job: JobReplay, fixed: Fixed, question: Question) -> Prediction:
    batch, gpu, now = question.batch or 1, question.target, memory_after.of(job)
    found = Prediction(
        round(job.step_ns),
        family=job.slowest.replay.series.family,
        gpu=(gpu or job.slowest.replay.step.gpu).name,
        memory_bytes=now and now.peak_bytes,
        memory_reason=None if now else lifetimes.why_unknown(job.slowest.replay.nodes),
    )
    if (batch != 1 or gpu) and (obstacle := resizing.obstacle(job, gpu)):
        return replace(found, reason=obstacle)
    resized = resizing.of_job(fixed.job, batch, gpu)
    if obstacle := resized.obstacle(question.remedies):
        return replace(found, reason=obstacle)
    found = _with_time(found, job, fixed, resized, question)
    return _with_memory(_with_samples(found, job, batch), resized, question)


def _with_time(found: Prediction, job: JobReplay, fixed: Fixed, resized: JobReplay, question: Question) -> Prediction:
    changed = [_changed(rank, question) for rank in resized.ranks]
    after_ns = round(resized.step_ns_of(changed))
    replays = [rank.replay for rank in resized.ranks]
    errors = [own.change(name).expected_error for own in replays for name in question.remedies if own.acts(name)]
    errors += [_SPEED_UP_ERROR for _ in question.speed_ups]
    low_ns = high_ns = 0
    if resized is not job:
        unsure_ns = _resizing_error(job, question) * changed[0].gpu_ns.sum() / changed[0].steps
        of_changes_ns = max(errors, default=0) * min(abs(resized.step_ns - after_ns), after_ns)
        of_fixes_ns = _FIX_ERROR * min(job.step_ns - fixed.job.step_ns, after_ns)
        low_ns, high_ns = saving_range(job, changed, 0, math.hypot(unsure_ns, of_changes_ns, of_fixes_ns))
    elif errors:
        low_ns, high_ns = saving_range(job, changed, max(errors))
    reason = "; ".join(_caveats(job, fixed, resized, question)) or None
    saving_ns = round(job.step_ns) - after_ns
    return replace(found, after_ns=after_ns, saving_ns=saving_ns, low_ns=low_ns, high_ns=high_ns, reason=reason)


def _resizing_error(job: JobReplay, question: Question) -> float:
    """A share of the new step's GPU time."""
    of_batch = 0 if question.batch in (None, 1) else other_batch.ERROR
    gpu = question.target
    return math.hypot(of_batch, other_gpu.error(job.slowest.replay.step.gpu, gpu) if gpu else 0)


def _caveats(job: JobReplay, fixed: Fixed, resized: JobReplay, question: Question) -> Iterator[str]:
    acting = fixed.made | set(filter(resized.acts, question.remedies))
    if idle := [name for name in question.changes if name not in acting]:
        yield f"nothing in this step for {' or '.join(idle)} to act on"
    replay, together = resized.slowest.replay, frozenset(question.remedies)
    yield from filter(None, (replay.change(name).caveat(together) for name in question.remedies if replay.acts(name)))
    step, gpu = job.slowest.replay.step, question.target
    if gpu and not other_gpu.is_checked(step.gpu, gpu):
        yield (
            f"the range is wide, since the move to the {gpu.name} is worked out from its peaks alone: only the H100 "
            "and the H200 were compared for real, and libraries pick other kernels on another architecture"
        )
    if gpu and len(job.slowest.calls):
        yield "collectives are taken to be as quick as they were"


def _with_samples(found: Prediction, job: JobReplay, batch: float) -> Prediction:
    step = job.slowest.replay.step
    samples = None if step.lacking_shapes() else step.tensors.growth.samples
    if not found.after_ns or not found.step_ns:
        return found
    ratio, samples_s = batch * found.step_ns / found.after_ns, samples and samples * 1e9 / found.step_ns
    after_samples_s = samples_s and samples_s * ratio
    return replace(found, throughput_ratio=ratio, samples=samples, samples_s=samples_s, after_samples_s=after_samples_s)


def _with_memory(found: Prediction, resized: JobReplay, question: Question) -> Prediction:
    if not (need := memory_after.of(resized, question.remedies)):
        return found
    has_run = question.target is None and need.peak_bytes <= (found.memory_bytes or 0)  # However little it leaves.
    return replace(
        found,
        after_memory_bytes=need.peak_bytes,
        capacity_bytes=need.capacity_bytes,
        fits=has_run or need.fits,
        max_batch_factor=need.largest_factor and need.largest_factor * (question.batch or 1),
    )


def _changed(rank: RankReplay, question: Question) -> StepGraph:
    """A quicker collective still waits for the other ranks."""
    changed = rank.replay.changed(question.remedies)
    for pattern, factor in question.speed_ups.items():
        matched = _matched(rank, pattern)
        waiting_ns = rank.kept_waiting_ns[matched]
        changed = changed.with_gpu_ns(matched, waiting_ns + (changed.gpu_ns[matched] - waiting_ns) / factor)
    return rank.replay.within_selection(changed)


def saving_range(job: JobReplay, changed: Graphs, error: float, unsure_ns: float = 0) -> tuple[int, int]:
    """Over a quicker and a slower host, and over new kernel times that are off by `error` of what they gain.

    `unsure_ns` is by how much the step may be off at another size or on another GPU.
    """
    host_error = _HOST_VARIES + _PROFILER_ERROR * job.slowest.replay.profiler_share

    def step_ns(graphs: Graphs, host: float) -> float:
        return job.step_ns_of([graph.with_host_ns(slice(None), graph.host_ns * host) for graph in graphs])

    savings_ns = [step_ns(job.graphs, host) - step_ns(changed, host) for host in (1 - host_error, 1 + host_error)]
    saving_ns = job.step_ns - job.step_ns_of(changed)
    # The two errors are independent, so they add in squares. No change gains more than the step that it leaves.
    noise_ns = _NOISE * job.step_ns + _HOST_NOISE * job.critical_path.host_ns.sum()
    own_ns = math.hypot(error * min(abs(saving_ns), job.step_ns - saving_ns), noise_ns, unsure_ns)
    below_ns, above_ns = max(saving_ns - min(savings_ns), 0), max(max(savings_ns) - saving_ns, 0)
    # The host's pace and the noise are of the step as it is. What is left of it is surer, and never under half.
    high_ns = min(saving_ns + math.hypot(above_ns, own_ns), (job.step_ns + saving_ns) // 2)
    return round(saving_ns - math.hypot(below_ns, own_ns)), round(high_ns)


def _matched(rank: RankReplay, pattern: str) -> Bools:
    """GPU ops launched inside a range, module or op that matches, and kernels and kinds of collective that do."""
    replay = rank.replay

    def matches(name: str) -> bool:
        return name == pattern or fnmatchcase(name, pattern)

    def module_matches(path: str) -> bool:
        classes = path.split(SEPARATOR)
        paths = [SEPARATOR.join(classes[:depth]) for depth in range(1, len(classes) + 1)]
        return any(map(matches, classes + paths))

    nodes, timeline = replay.nodes, replay.nodes.timeline
    spans, host = timeline.links.spans.calls, replay.recorded.host
    spans = spans.filter(pl.col("end_ns") >= host.starts[0], pl.col("start_ns") <= host.ends[-1])
    matched = inside(spans.filter(per_name(spans["name"], matches, pl.Boolean)), nodes.frame)
    matched |= nodes.each("module", module_matches) | nodes.each("op", matches)
    matched |= nodes.each("name", lambda name: matches(name) or matches(timeline.short_names[name]))
    matched[rank.nodes()] |= np.array(
        [matches(kind) or matches(_ANY_COLLECTIVE) for kind in rank.calls["collective"]], np.bool_
    )
    return matched & (ints(nodes.frame, "row") >= 0) & replay.selected


def _choices(rank: RankReplay) -> str:
    """What takes most time, of each kind."""
    replay = rank.replay
    timeline, frame = replay.nodes.timeline, replay.nodes.frame
    named = {
        "ranges": timeline.links.spans.names(frame["range_call"]),
        "modules": per_name(frame["module"], lambda path: path.rpartition(SEPARATOR)[2], pl.String),
        "ops": frame["op"],
        "kernels": per_name(frame["name"], timeline.short_names.get, pl.String),
    }
    listed = []
    for kind, names in named.items():
        times = pl.DataFrame({"name": names.cast(pl.String), "ns": np.asarray(replay.graph.gpu_ns)}).drop_nulls()
        longest = times.group_by("name").sum().sort("ns", "name", descending=True)["name"].head(_CHOICES_SHOWN)
        if len(longest):
            listed.append(f"{kind} {', '.join(longest)}")
    if len(rank.calls):
        listed.append(f"collectives {', '.join(rank.calls['collective'].unique().sort())}")
    return f"there are {'; '.join(listed)}"
