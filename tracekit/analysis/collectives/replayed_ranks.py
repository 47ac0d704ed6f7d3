"""Chooses the few ranks that are replayed. The others are quicker, and a change to them alone would win nothing."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from tracekit.analysis.collectives import slow_ranks
from tracekit.analysis.collectives.slow_links import SlowLink
from tracekit.analysis.collectives.slow_ranks import LateRanks

MOST_RANKS, _FEWEST_RANKS = 8, 3
_MOST_EVENTS = 1_500_000  # They are in memory together.
_MOST_STAGES = 16


class LinkedRanks(Struct, frozen=True):
    """Ranks that wait for one another, or one rank that cannot be paired, in one recording of each."""

    recordings: pl.DataFrame  # Of all of them. The slowest is first.
    late: LateRanks | None
    repeats: float  # The steady steps of all like recordings of these ranks, over those of this one.
    replayed: tuple[int, ...] = ()  # Recordings.


def choose(recordings: pl.DataFrame, steps: pl.DataFrame, slow: list[SlowLink]) -> list[LinkedRanks]:
    """Those whose step is longest first."""
    timed = slow_ranks.own_times(steps.filter("timed"))
    means = timed.group_by("recording").agg(
        pl.mean("period_ns", "own_ns", "late_ns", "kernel_ns", "idle_ns"),
        pl.first("job_family"),
        launches=pl.col("own_launches").mode().max(),
        steps=pl.len(),
    )
    recordings = recordings.join(means, on="recording", how="left").filter(pl.col("selected").any().over("linked"))
    recordings = recordings.sort("own_ns", "recording", descending=[True, False], nulls_last=True)
    candidates = list(_longest_first(recordings, timed))
    wishes = [
        (urgent, nth, recording)
        for nth, linked in enumerate(candidates)
        for urgent, own in ((True, _essential(linked, slow)), (False, linked.recordings["recording"].to_list()))
        for recording in own
    ]
    granted = _within_budget([recording for *_, recording in sorted(wishes, key=lambda wish: not wish[0])], recordings)
    chosen = [
        replace(each, replayed=tuple(r for r in each.recordings["recording"] if r in granted)) for each in candidates
    ]
    return [each for each in chosen if each.replayed]


def _longest_first(recordings: pl.DataFrame, timed: pl.DataFrame) -> Iterator[LinkedRanks]:
    """Of like recordings of the same ranks, the one with the median step stands for all."""
    like = [pl.col("rank").sort().alias("ranks"), pl.min("job_family"), pl.max("launches")]
    sets = recordings.group_by("linked").agg(*like, pl.max("period_ns", "steps")).sort("period_ns", "linked")
    middle = pl.col("linked", "period_ns", "steps").get((pl.len() - 1) // 2)
    sets = sets.group_by("ranks", "job_family", "launches").agg(middle, all_steps=pl.sum("steps"), alike="linked")
    longest_first = sets.sort("period_ns", "linked", descending=[True, False], nulls_last=True).rows(named=True)
    for each in islice((each for each in longest_first if not _is_fragment(each, longest_first)), MOST_RANKS):
        own_steps = timed.filter(pl.col("linked").is_in(each["alike"]))
        late = slow_ranks.find(own_steps) if len(each["ranks"]) > 1 and len(own_steps) else None
        repeats = each["all_steps"] / each["steps"] if each["steps"] else 1
        yield LinkedRanks(recordings.filter(linked=each["linked"]), late, repeats)


def _is_fragment(linked: dict[str, Any], others: list[dict[str, Any]]) -> bool:
    """Whether the same loop was also recorded with more ranks. Here the waiting for those would pass for transfer."""
    ranks = set(linked["ranks"])
    return any(other["job_family"] == linked["job_family"] and ranks < set(other["ranks"]) for other in others)


def _essential(linked: LinkedRanks, slow: list[SlowLink]) -> list[int]:
    """Those that set the pace, or would once a straggler, a link, the kernels or the host were mended."""
    recordings, late = linked.recordings, linked.late
    ranks = [recordings["rank"][0]]
    if late:
        on_time = recordings.filter(~pl.col("rank").is_in(late.ranks))
        ranks = [late.ranks[0], late.typical, on_time["rank"][0], *ranks]
    ranks += [link.ranks[0] for link in slow[:1]]
    ranks += [recordings["rank"][recordings[column].arg_max() or 0] for column in ("kernel_ns", "idle_ns")]
    by_rank = dict(recordings.select("rank", "recording").rows())
    return [by_rank[rank] for rank in ranks if rank in by_rank]


def _within_budget(wishes: list[int], recordings: pl.DataFrame) -> set[int]:
    """A rank comes with the rest of its pipeline, without which its waits could not be replayed."""
    events = dict(recordings.select("recording", "events").rows())
    pipelines = dict(
        recordings.select("recording", pl.col("recording").sort().implode().over("pipeline").alias("all")).rows()
    )
    granted: set[int] = set()
    for recording in wishes:
        wanted = granted | set(pipelines[recording] if len(pipelines[recording]) <= _MOST_STAGES else [recording])
        fits = len(wanted) <= MOST_RANKS and sum(events[each] for each in wanted) <= _MOST_EVENTS
        is_second = len(granted) == len(pipelines[wishes[0]])  # A straggler is priced against a peer.
        if fits or len(granted) < _FEWEST_RANKS or (is_second and recording == wishes[1]):
            granted = wanted
    return granted
