"""What the files of a job are, once each has been opened: which are copies, which strays, and which lost ranks."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from msgspec import Struct

from tracekit import readers
from tracekit.loading.sources import IGNORED, Source
from tracekit.readers import rank_labels

_ROUNDING_NS = 1000  # A tool that merges traces passes their times through floats.
_PACKED = re.compile(r"\.(gz|xz|zst)$")
_NAMED_LIKE_A_TRACE = re.compile(r"rank|trace|\.(nsys-rep|qdrep|qdstrm)", re.IGNORECASE)


class Process(Struct, frozen=True):
    """One process's GPU work in one file."""

    id: int | None
    rank: int | None  # In its recording's own tables.
    stated_rank: int | None
    world_size: int | None
    gpu_ops: int
    work_ns: int
    start_ns: int  # Of its first op, on the trace's clock.
    end_ns: int
    first_step: int | None = None  # The number of its first `ProfilerStep`.


class Contents(Struct, frozen=True):
    processes: Sequence[Process]
    epoch_ns: int
    partial: bool


class Refusal(Struct, frozen=True):
    reason: str
    foreign: bool  # It is a sound file of another kind.


def copies(sources: Sequence[Source], contents: Mapping[int, Contents]) -> dict[int, str]:
    """The sources whose events others hold, by index, each with its warning."""
    whole = {_PACKED.sub("", sources[index].name): index for index, own in contents.items() if not own.partial}
    originals: dict[int, list[int]] = {
        index: [whole[name]]
        for index, own in contents.items()
        if own.partial and (name := _PACKED.sub("", sources[index].name)) in whole
    }
    holders: dict[tuple[int, int], list[tuple[int, Process]]] = {}
    for index, own in contents.items():
        for process in own.processes:
            holders.setdefault((process.gpu_ops, process.work_ns), []).append((index, process))

    def holder(index: int, process: Process) -> int | None:
        alike = holders[process.gpu_ops, process.work_ns]
        others = (each for each in alike if each[0] != index and each[0] not in originals)
        return next((other for other, twin in others if _same(process, twin, sources[index], sources[other])), None)

    # A merged file goes before its parts do, which say more of themselves, and a later file before an earlier one.
    for index in sorted(contents.keys() - originals.keys(), key=lambda at: (-len(contents[at].processes), -at)):
        found = [holder(index, process) for process in contents[index].processes]
        if found and None not in found:
            originals[index] = sorted({other for other in found if other is not None})
    return {index: _copy_warning(sources, index, others) for index, others in sorted(originals.items())}


def _same(process: Process, twin: Process, source: Source, other: Source) -> bool:
    """Ranks may do the very same work, so what the files say of themselves must not differ."""
    if process.stated_rank is not None and twin.stated_rank is not None:
        same_process = process.stated_rank == twin.stated_rank
    else:
        same_process = process.id == twin.id
    if not same_process or abs(process.start_ns - twin.start_ns) > _ROUNDING_NS:
        return False
    named = rank_labels.numbers([source.name, other.name])
    return None in named or named[0] == named[1]


def _copy_warning(sources: Sequence[Source], index: int, others: list[int]) -> str:
    where = sources[others[0]].name + (f" and {len(others) - 1} more" if len(others) > 1 else "")
    return f"{IGNORED}{sources[index].name}: its events are also in {where}, and count once."


def strays(sources: Sequence[Source], readable: Sequence[int], refused: Mapping[int, Refusal]) -> dict[int, str]:
    """The refused files that were never ranks, by index, each with its warning. The others are lost ranks."""
    shapes = {_shape(sources[index].name) for index in readable}

    def is_lost_rank(source: Source, refusal: Refusal) -> bool:
        if source.unreadable:
            return not source.unreadable.startswith(IGNORED)
        if _shape(source.name) in shapes or not source.path.exists():
            return True
        named_so = _NAMED_LIKE_A_TRACE.search(PurePath(source.name).name)
        return not refusal.foreign and bool(named_so or readers.looks_like_trace(source.path))

    return {
        index: sources[index].unreadable or f"{IGNORED}{refusal.reason}"
        for index, refusal in refused.items()
        if not is_lost_rank(sources[index], refusal)
    }


def _shape(name: str) -> str:
    return re.sub(r"\d+", "0", _PACKED.sub("", name))
