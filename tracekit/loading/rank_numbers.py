"""Which rank of the job each process of each file is. Several recordings of one rank follow one another in time."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct, field

from tracekit.loading.census import Contents, Process
from tracekit.loading.sources import Source
from tracekit.readers import rank_labels

Numbers = dict[int | None, int]  # From a rank in one file to the same rank in the job.


class Numbering(Struct, frozen=True):
    numbers: dict[int, Numbers]  # By the index of each readable source. A rank that is not listed keeps its own.
    warnings: list[str] = field(default_factory=list)
    one_run: bool = True  # False where the ranks cannot have run together.


class _Recorded(NamedTuple):
    source: int  # Its index.
    process: Process
    start_ns: int  # Since 1970, if the trace tells.
    end_ns: int


def number(sources: Sequence[Source], contents: Mapping[int, Contents], lost: Collection[int]) -> Numbering:
    """The ranks that the traces state, else those in the files' names, else the files' order."""
    recorded = [
        _Recorded(index, process, process.start_ns + own.epoch_ns, process.end_ns + own.epoch_ns)
        for index, own in contents.items()
        for process in own.processes
    ]
    numbers: dict[int, Numbers] = {index: {} for index in contents}
    if len(contents) == 1 and not lost:
        return Numbering(numbers)
    in_names = rank_labels.numbers([source.name for source in sources])
    stated = [each.process.stated_rank for each in recorded]
    named = [in_names[each.source] if len(contents[each.source].processes) == 1 else None for each in recorded]
    guesses = [ranks for ranks in (stated, named) if None not in ranks and _take_turns(recorded, ranks)]
    ranks, warnings, one_run = max(guesses, key=lambda ranks: len(set(ranks)), default=None), [], True
    if ranks is None:
        one_run = _take_turns(recorded, [nth if rank is None else f"rank {rank}" for nth, rank in enumerate(stated)])
        ranks = _in_order(recorded, lost, by_process=one_run and not any(rank is not None for rank in stated))
        why = "The traces do not all state their rank"
        if not one_run:
            why = "Several traces state the same rank at the same time, so they are not one run"
        if len(set(ranks)) > 1:
            warnings.append(f"{why}; ranks are numbered in the order of the files' names.")
    if len({each.process.world_size for each in recorded} - {None}) > 1:
        one_run = False
        warnings.append("The traces state different world sizes, so they are not one run.")
    for each, rank in zip(recorded, ranks, strict=True):
        assert rank is not None
        numbers[each.source][each.process.rank] = rank
    return Numbering(numbers, warnings, one_run)


def _take_turns(recorded: Sequence[_Recorded], owners: Sequence[Hashable]) -> bool:
    """Whether no two recordings of one owner overlap in time."""
    times: dict[Hashable, list[tuple[int, int]]] = {}
    for each, owner in zip(recorded, owners, strict=True):
        times.setdefault(owner, []).append((each.start_ns, each.end_ns))
    return all(end_ns <= start_ns for own in times.values() for (_, end_ns), (start_ns, _) in pairwise(sorted(own)))


def _in_order(recorded: Sequence[_Recorded], lost: Collection[int], *, by_process: bool) -> list[int | None]:
    """A lost file keeps its number. With `by_process`, one process that was recorded again and again is one rank."""
    owners: list[Hashable] = [each.process.id for each in recorded]
    if not by_process or not _take_turns(recorded, owners):
        owners = list(range(len(recorded)))
    numbers: dict[Hashable, int] = {}
    for each, owner in zip(recorded, owners, strict=True):
        numbers.setdefault(owner, len(numbers) + sum(index < each.source for index in lost))
    return [numbers[owner] for owner in owners]
