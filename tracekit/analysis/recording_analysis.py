"""One recording under analysis: its timeline, and whatever several tables need of it, each computed once."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import polars as pl

from tracekit.analysis import replay, steps
from tracekit.analysis.frames import AS_TEXT
from tracekit.analysis.replay import Replay
from tracekit.analysis.replay.target_gpu import TargetGpu
from tracekit.analysis.steps import steady_state
from tracekit.analysis.steps.launch_order import LaunchOrder
from tracekit.analysis.steps.series import Series, find_series, steps_holding
from tracekit.analysis.timeline import Peaks, Timeline, building, busy_time, excerpts, narrowing
from tracekit.analysis.timeline.rollup import Rollup, combine, outermost
from tracekit.errors import TracekitError
from tracekit.loading.sources import Loaded, Source


class RecordingAnalysis:
    def __init__(
        self, source: Source, timeline: Timeline, whole: "RecordingAnalysis | None" = None, patterns: Sequence[str] = ()
    ) -> None:
        self.source, self.timeline, self._whole = source, timeline, whole
        self._patterns = patterns
        self._frames: dict[object, pl.DataFrame] = {}

    @classmethod
    def of(cls, source: Source, loaded: Loaded) -> "RecordingAnalysis":
        try:
            timeline = building.build(loaded, Peaks(source.peak_bandwidth, source.peak_flops))
            if source.window_ns and not excerpts.suffices(timeline, *source.window_ns):
                timeline = building.build(source.read(whole=True), timeline.peaks)
            timeline = narrowing.between(timeline, *source.window_ns) if source.window_ns else timeline
        except TracekitError as error:
            files = f"{source.path} and {source.counters}" if source.counters else source.path
            raise TracekitError(f"{files}: {error}") from None
        return cls(source, timeline)

    def within(self, patterns: Sequence[str], *, or_nothing: bool = False) -> "RecordingAnalysis":
        timeline = self.timeline
        for pattern in patterns:
            timeline = narrowing.narrow(timeline, pattern, or_nothing=or_nothing)
        return RecordingAnalysis(self.source, timeline, self.whole, [*self._patterns, *patterns]) if patterns else self

    def of_process(self, process: int) -> "RecordingAnalysis":
        """As it would be had that process been recorded alone."""
        timeline = self.whole.timeline
        if len(timeline.links.ranks) < 2:
            return self
        recording = timeline.recording.of_process(process, timeline.links.ranks.filter(process=process)["rank"][0])
        source = self.source
        loaded = Loaded(recording, timeline.counters, timeline.given_counters, timeline.given_eager)
        alone = building.build(loaded, timeline.peaks)
        if source.window_ns:  # It counts from the start of the whole file.
            later_ns = alone.links.threads.origin_ns - timeline.links.threads.origin_ns
            start_ns, end_ns = source.window_ns
            alone = narrowing.between(alone, max(start_ns - later_ns, 0), end_ns and end_ns - later_ns)
        return RecordingAnalysis(source, alone).within(self._patterns, or_nothing=True)

    @property
    def has_selection(self) -> bool:
        """False if it has none of the ranges that it was narrowed to."""
        return not self._patterns or len(self.timeline.windows[-1]) > 0

    @property
    def whole(self) -> "RecordingAnalysis":
        """Before it was narrowed to ranges."""
        return self._whole or self

    def once(self, function: Callable[["RecordingAnalysis"], pl.DataFrame]) -> pl.DataFrame:
        """The frame that `function` makes of this recording, with plain texts. It is computed once."""
        if function not in self._frames:
            self._frames[function] = function(self).with_columns(AS_TEXT)
        return self._frames[function]

    @cached_property
    def _launch_order(self) -> LaunchOrder:
        return LaunchOrder(self.timeline)

    @cached_property
    def step_calls(self) -> pl.DataFrame:
        return steps.find(self.timeline, self._launch_order, None if self._whole else self.source.step)

    @cached_property
    def rollup(self) -> Rollup:
        return Rollup(self.timeline, self.step_calls)

    @cached_property
    def steps(self) -> pl.DataFrame:
        return steady_state.describe(self.timeline, self._launch_order, self.step_calls, self.rollup)

    @cached_property
    def range_sums(self) -> pl.DataFrame:
        """For each name of a range."""
        calls = outermost(self.timeline.spans.filter(kind="range"))
        each = self.rollup.per_call(calls).drop("gpu_end_ns").with_columns(calls["name"], calls=pl.lit(1, pl.Int64))
        return each.group_by("name").agg(combine())

    @cached_property
    def device_times(self) -> pl.DataFrame:
        """Each GPU's busy and idle time, and its peaks."""
        return busy_time.with_peaks(self.timeline).with_columns(AS_TEXT)

    @cached_property
    def devices(self) -> dict[int, dict[str, Any]]:
        """Those rows, by `gpu`."""
        return {row["gpu"]: row for row in self.device_times.iter_rows(named=True)}

    @cached_property
    def gpus(self) -> dict[int, TargetGpu]:
        """As they were recorded, by `gpu`."""
        recorded = self.timeline.links.gpus
        return {gpu: TargetGpu.recorded(device, recorded[gpu]) for gpu, device in self.devices.items()}

    @cached_property
    def no_replay(self) -> str | None:
        """Why no step can be replayed."""
        return replay.obstacle(self.whole.timeline) or (None if self.series else "no step launches any GPU work")

    @cached_property
    def replays(self) -> list[Replay]:
        """Of each series of steady steps. The one that takes most time, which stands for the trace, is first."""
        return [] if self.no_replay else [Replay(self.timeline, each, self.whole.gpus) for each in self.series]

    @cached_property
    def series(self) -> list[Series]:
        """Narrowed to ranges, it has the whole steps in which those lie."""
        steps = self.whole.steps
        chosen = steps_holding(steps, self.timeline) if self._whole else None
        if chosen is not None and not (chosen & steps["steady"]).any():
            steps, chosen = self.steps, None
        if self.timeline.recording.manifest:  # Its variants may differ by a number alone.
            return find_series(steps.with_columns(family="name"), chosen, least_share=0)
        return find_series(steps, chosen)
