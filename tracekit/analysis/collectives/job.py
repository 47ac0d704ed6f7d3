"""A trace as one job: its collectives paired, and its steps replayed across ranks."""

from functools import cached_property
from typing import Protocol

import polars as pl

from tracekit.analysis.collectives import (
    common_steps,
    groups,
    job_parts,
    linked_replays,
    pairing,
    recording_skew,
    replayed_ranks,
    slow_links,
)
from tracekit.analysis.collectives.job_parts import KEY
from tracekit.analysis.collectives.linked_replays import Together
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.replay.job_replay import JobReplay, RankReplay
from tracekit.analysis.steps import left_out
from tracekit.model import units
from tracekit.model.tables.declaration import Part

_NOTICEABLE = 0.05  # Of all communication time.


class Recordings(Protocol):
    @property
    def one_run(self) -> bool: ...

    def rows(self, part: Part) -> pl.DataFrame: ...

    def analysed(self, source: int) -> RecordingAnalysis: ...

    def first(self) -> RecordingAnalysis: ...


class Job:
    def __init__(self, recordings: Recordings) -> None:
        self._given = recordings

    @cached_property
    def recordings(self) -> pl.DataFrame:
        """A row for each recording of each rank, numbered by `recording` in the order of rank and time."""
        rows = self._given.rows(job_parts.RECORDINGS).sort("rank", "wall_start_ns", "source")
        return rows.with_columns(recording=pl.int_range(pl.len()))

    @cached_property
    def ranks(self) -> list[int]:
        return self.recordings["rank"].fill_null(0).unique().sort().to_list()

    @cached_property
    def world_size(self) -> int | None:
        """Replicas that were merged into one file have more ranks than their header states."""
        sizes = self.recordings["world_size"].drop_nulls().unique()
        return sizes[0] if len(sizes) == 1 and sizes[0] >= len(self.ranks) else None

    @cached_property
    def communicates(self) -> bool:
        return not self._given.rows(job_parts.CALLS).is_empty()

    @cached_property
    def _steps(self) -> pl.DataFrame:
        steps = self._given.rows(job_parts.STEPS).join(self.recordings.select(*KEY, "recording"), on=KEY)
        return steps.sort("recording", "step")

    @cached_property
    def calls(self) -> pl.DataFrame:
        """Every communication kernel, with its step and what `pairing` and `recording_skew` add."""
        recordings = self.recordings.select(*KEY, "recording", "epoch_ns")
        calls = self._given.rows(job_parts.CALLS).join(recordings, on=KEY, nulls_equal=True)
        calls = calls.with_columns(wall_end_ns=pl.col("end_ns") + pl.col("epoch_ns"))
        calls = _in_steps(calls, self._steps).sort("recording", "launch_ns", "start_ns", "stream")
        calls = groups.channels(calls, self.ranks, self.world_size)
        if not self._given.one_run:
            calls = calls.with_columns(reason=pl.lit(groups.NOT_ONE_RUN))
        elif len(self.ranks) < 2:
            calls = calls.with_columns(reason=pl.lit(groups.NO_PARTNER))
        calls = recording_skew.excuse(pairing.pair(calls))
        return calls.with_columns(after_late_entry=(pl.col("excused_ns") > 0).any().over("instance"))

    @cached_property
    def warnings(self) -> list[str]:
        warnings = left_out.warnings(self._steps)
        if len(self.recordings) < 2 or len(self.ranks) < 2:
            return warnings
        size = self.world_size or self.calls.select(pl.max("group_size")).item() or 0
        if len(self.ranks) < size:
            warnings.append(
                f"These are {len(self.ranks):,} of the job's {size:,}{'' if self.world_size else ' or more'} ranks. "
                "Time in a collective may be waiting for any of the others, and a slower rank may be among them."
            )
        return [*warnings, *_cannot_tell(self.calls), *recording_skew.warnings(self.calls)]

    @cached_property
    def slow_transfers(self) -> list[slow_links.SlowLink]:
        return slow_links.find(self.calls) if self.communicates else []

    @cached_property
    def together(self) -> list[Together]:
        """The ranks that matter, opened and replayed. Those whose step is longest are first."""
        if self.recordings.is_empty():
            return []
        if len(self.recordings) == 1 and not self.communicates:
            return [linked_replays.alone(self.recordings, self._opened(0))] if self.recordings["selected"][0] else []
        recordings = common_steps.link(self.recordings, self.calls)
        spent = recording_skew.spent_by_step(self.calls)
        steps = self._steps.join(spent, on=["recording", "step"], how="left", maintain_order="left")
        steps = steps.with_columns(
            pl.col("period_ns", "communication_ns").fill_null(0) - pl.col("early_ns").fill_null(0)
        )
        steps = common_steps.line_up(recordings, steps)
        found = []
        for linked in replayed_ranks.choose(recordings, steps, self.slow_transfers):
            opened = {recording: self._opened(recording) for recording in linked.replayed}
            found += linked_replays.build(linked, opened, steps, self.calls)
        return found

    def _opened(self, recording: int) -> RecordingAnalysis:
        row = self.recordings.row(recording, named=True)
        return self._given.analysed(row["source"]).of_process(row["process"])

    @cached_property
    def replays(self) -> list[JobReplay]:
        """Of each kind of step, over all replayed ranks, linked or not. The one that stands for the trace is first."""
        if len(self.together) == 1:
            return self.together[0].replays
        kinds: dict[tuple[str, int], list[RankReplay]] = {}
        totals_ns: dict[tuple[str, int], float] = {}
        for each in self.together:
            for job in each.replays:
                series = job.slowest.replay.series
                kind = series.family, series.kind
                kinds.setdefault(kind, []).extend(job.ranks)
                totals_ns[kind] = max(totals_ns.get(kind, 0), series.total_ns * each.linked.repeats)
        return [JobReplay(kinds[kind]) for kind in sorted(kinds, key=lambda kind: -totals_ns[kind])]

    def recording_of(self, rank: RankReplay) -> RecordingAnalysis:
        together = next(each for each in self.together if any(rank in job.ranks for job in each.replays))
        return together.opened[rank.rank]

    @property
    def slowest(self) -> tuple[int | None, RecordingAnalysis]:
        """The rank that sets the pace, as far as can be told, and its profile."""
        if self.replays:
            return self.replays[0].slowest.rank, self.recording_of(self.replays[0].slowest)
        if self.together:
            return next(iter(self.together[0].opened.items()))
        return self._given.first().timeline.recording.rank, self._given.first()

    @property
    def repeats(self) -> float:
        """The steady steps of the slowest rank's like recordings, over those of the one that was replayed."""
        analysed = self.slowest[1]
        return next((each.linked.repeats for each in self.together if analysed in each.opened.values()), 1)


def _in_steps(calls: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """Adds the step that launched each. What lies between two steps of a loop is the later one's."""
    of_step = {"step_name": "numbered_name", "step_start_ns": "start_ns", "step_period_ns": "period_ns"}
    steps = steps.select("recording", "step", "began_ns", **of_step, until_ns="end_ns").sort("until_ns")
    calls = calls.with_columns(called_ns=pl.col("launch_ns").fill_null(-(2**62))).sort("called_ns")
    calls = calls.join_asof(
        steps,
        left_on="called_ns",
        right_on="until_ns",
        by="recording",
        strategy="forward",
        allow_exact_matches=False,
        check_sortedness=False,
    )
    within = pl.when(pl.col("called_ns") >= pl.col("began_ns")).then(pl.col("step", *of_step))
    return calls.with_columns(within).drop("called_ns", "began_ns", "until_ns")


def _cannot_tell(calls: pl.DataFrame) -> list[str]:
    among_several = calls.filter("selected", pl.col("group_size").ne_missing(1))
    total_ns = int(among_several["time_ns"].sum())
    unpaired = among_several.filter(pl.col("reason") != pairing.AT_THE_EDGE).group_by("reason")
    reasons = unpaired.agg(pl.col("collective").unique().sort(), pl.sum("time_ns")).sort(-pl.col("time_ns"), "reason")
    return [
        f"Cannot tell who waits for whom in {', '.join(kinds)} ({units.share(time_ns / total_ns)} of the time in "
        f"collectives): {reason}."
        for reason, kinds, time_ns in reasons.rows()
        if time_ns > _NOTICEABLE * total_ns
    ]
