"""Builds the replays of linked ranks over the same steps, with their waiting for one another taken out."""

from collections.abc import Mapping

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from tracekit.analysis.collectives.replayed_ranks import LinkedRanks
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.replay import SAME_OP, Replay, obstacle
from tracekit.analysis.replay.collective_edges import IS_PIPELINE
from tracekit.analysis.replay.job_replay import JobReplay, RankReplay
from tracekit.analysis.steps.series import Series, find_series

_NO_CALLS = pl.Schema({"node": pl.UInt32(), "collective": pl.String(), "kept_waiting_ns": pl.Int64()})


class Together(Struct, frozen=True):
    """Some of a set of linked ranks, opened."""

    linked: LinkedRanks
    opened: dict[int | None, RecordingAnalysis]  # By rank.
    replays: list[JobReplay]  # Of each series of steps, the main one first.


def alone(recording: pl.DataFrame, analysed: RecordingAnalysis) -> Together:
    """The only recording of a trace, if it has no collectives."""
    rank, no_calls = recording["rank"][0], pl.DataFrame(schema=_NO_CALLS)
    replays = [JobReplay([RankReplay(rank, 0, replay, no_calls)]) for replay in analysed.replays]
    return Together(LinkedRanks(recording, late=None, repeats=1, replayed=(0,)), {rank: analysed}, replays)


def build(
    linked: LinkedRanks, opened: Mapping[int, RecordingAnalysis], steps: pl.DataFrame, calls: pl.DataFrame
) -> list[Together]:
    """Ranks that have no step in common, or that cannot be replayed, are each on their own."""
    rows = {row["recording"]: row for row in linked.recordings.rows(named=True) if row["recording"] in opened}
    slowest = linked.replayed[0]
    own_steps = steps.filter(recording=slowest)
    series = find_series(own_steps, own_steps["selected"]) if len(rows) > 1 else []
    calls = calls.filter(pl.col("recording").is_in(linked.replayed)).with_columns(
        linked=pl.lit(rows[slowest]["linked"])
    )

    def of_rank(recording: int, replay: Replay, own: pl.DataFrame) -> RankReplay:
        nodes = replay.recorded.nodes.select(SAME_OP).with_row_index("node")
        own = own.filter(recording=recording).join(nodes, on=SAME_OP, maintain_order="left")
        return RankReplay(rows[recording]["rank"], rows[recording]["stage"], replay, own)

    if not series or any(obstacle(analysed.whole.timeline) for analysed in opened.values()):
        calls = calls.with_columns(kept_waiting_ns=pl.col("waiting_ns").fill_null(0), instance=pl.lit(None, pl.Int64))
        return [
            Together(
                replace(linked, late=None),
                {rows[recording]["rank"]: analysed},
                [JobReplay([of_rank(recording, replay, calls)]) for replay in analysed.replays],
            )
            for recording, analysed in opened.items()
            if analysed.has_selection
        ]

    calls = _with_kept_waiting(calls, slowest)
    replayed_ns = calls.select("recording", *SAME_OP, waiting_ns=pl.col("waiting_ns") - pl.col("kept_waiting_ns"))

    def replay(recording: int, of_slowest: Series) -> RankReplay:
        analysed, own = opened[recording], _same_steps(of_slowest, steps, slowest, recording)
        waits = replayed_ns.filter(recording=recording)
        return of_rank(recording, Replay(analysed.timeline, own, analysed.whole.gpus, waits), calls)

    replays = [JobReplay([replay(recording, each) for recording in sorted(rows)]) for each in series]
    return [Together(linked, {rows[recording]["rank"]: opened[recording] for recording in sorted(rows)}, replays)]


def _with_kept_waiting(calls: pl.DataFrame, slowest: int) -> pl.DataFrame:
    """The waiting for ranks that are not replayed stays where it cannot be of a replayed rank's making: in the slowest
    rank's collectives, and in a pipeline's. It goes where a rank came late from before the recording.
    """
    for_others_ns = pl.min("waiting_ns").over("instance")
    stays = ((pl.col("recording") == slowest) | IS_PIPELINE) & ~pl.col("after_late_entry")
    return calls.with_columns(kept_waiting_ns=pl.when(stays).then(for_others_ns).fill_null(0))


def _same_steps(series: Series, steps: pl.DataFrame, of: int, recording: int) -> Series:
    """A series of one recording, as another has it."""
    sampled = steps.filter(pl.col("end_ns").is_in([end_ns for _, end_ns in series.sample]), recording=of)
    own = steps.filter(recording=recording)
    sample = own.join(sampled, on="job_step", how="semi", maintain_order="left")
    return replace(
        series,
        process=sample["process"][0],
        start_ns=own.filter("steady")["start_ns"][0],
        sample=sample.select("began_ns", "end_ns").rows(),
        threads=frozenset(sample["thread"]),
    )
