"""The changes in the order in which to make them, each priced after those before it."""

from typing import NamedTuple

from tracekit.analysis.replay.changes import CHANGES
from tracekit.analysis.replay.job_replay import JobReplay

_LEAST_OF_FIRST_STEP = 0.005  # However short the step has become, less is not worth a change.


class Stage(NamedTuple):
    change: str
    saving_ns: int
    step_ns: int  # After it.
    cause: str | None = None

    @classmethod
    def of(cls, change: str, before: JobReplay, after: JobReplay, cause: str | None) -> "Stage":
        return cls(change, round(before.step_ns) - round(after.step_ns), round(after.step_ns), cause)


def make(replay: JobReplay) -> list[Stage]:
    """At each stage the change that saves most, with whatever must come before it."""
    made: list[str] = []
    while best := _next(replay, made):
        made += best
    # A later change may do all that an earlier one did, as bf16 does for tf32.
    for name in list(made):
        others = [other for other in made if other != name]
        final_ns = replay.step_ns_with(made)
        if (
            not replay.obstacle(others)
            and replay.step_ns_with(others) - final_ns < CHANGES[name].least_share * final_ns
        ):
            made = others
    made = _ordered(replay, made)
    steps_ns = [round(replay.step_ns_with(made[:count])) for count in range(len(made) + 1)]
    return [Stage(name, steps_ns[nth] - steps_ns[nth + 1], steps_ns[nth + 1]) for nth, name in enumerate(made)]


def _next(replay: JobReplay, made: list[str]) -> list[str]:
    now_ns, best_ns, best = replay.step_ns_with(made), 0.0, []
    for name, change in CHANGES.items():
        is_open = name not in made and replay.offers(name) and not _is_a_librarys(replay, name)
        first = replay.needed_for(name, made) if is_open else None
        if first is not None:
            before_ns, after_ns = (replay.step_ns_with([*made, *first, *last]) for last in ([], [name]))
            least_ns = max(change.least_share * now_ns, _LEAST_OF_FIRST_STEP * replay.step_ns)
            is_best = before_ns - after_ns >= least_ns and now_ns - after_ns > best_ns
            if is_best and not replay.slowest.replay.may_lose(name, [*made, *first]):
                best_ns, best = now_ns - after_ns, [*first, name]
    return best


def _is_a_librarys(replay: JobReplay, name: str) -> bool:
    return all(rank.replay.change(name).out_of_reach for rank in replay.ranks if rank.replay.acts(name))


def _ordered(replay: JobReplay, changes: list[str]) -> list[str]:
    """The largest saving first, of those that can be made by then."""
    ordered: list[str] = []
    while possible := [name for name in changes if name not in ordered and not replay.obstacle([*ordered, name])]:
        sure = [name for name in possible if not replay.slowest.replay.may_lose(name, ordered)]
        ordered.append(min(sure or possible, key=lambda name: replay.step_ns_with([*ordered, name])))
    return ordered
