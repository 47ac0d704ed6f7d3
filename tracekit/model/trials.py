"""The answer of `try`."""

from dataclasses import dataclass, field
from enum import StrEnum


class Verdict(StrEnum):
    """A trial gets the first that applies."""

    FAILED = "failed"
    RESULTS_DIFFER = "results_differ"
    NO_GAIN = "no_gain"
    KEPT = "kept"


@dataclass(frozen=True)
class Before:
    """The unchanged program."""

    step_ns: int
    peak_memory_bytes: int | None  # Allocated on the fullest GPU; with no GPU, resident in the process.
    noise_ns: int | None  # What its runs differ by. None if there was only one.
    warm_up_ns: int
    step: str  # What a step is, in words.
    device: str
    ranks: int


@dataclass(frozen=True)
class Trial:
    changes: list[str]  # All that the run had, those kept earlier too.
    verdict: Verdict
    reason: str
    results: str | None = None  # How close they are, where they are the same.
    predicted_ns: int | None = None
    step_ns: int | None = None
    peak_memory_bytes: int | None = None
    warm_up_ns: int | None = None  # What starting, compiling included, takes beyond steady steps.
    payback_steps: int | None = None  # After so many, it has won back its longer warm-up.


@dataclass(frozen=True)
class Edit:
    changes: list[str]
    file: str | None
    lines: list[int]
    before: bool  # The code goes before that line. Otherwise it shows what the line becomes.
    code: str
    risk: str | None


@dataclass(frozen=True)
class Best:
    changes: list[str]
    step_ns: int
    edits: list[Edit] = field(default_factory=list)


@dataclass(frozen=True)
class NeedsEdit:
    """A finding that `try` cannot make."""

    change: str | None
    title: str
    detail: str
    code: str | None
    risk: str | None


@dataclass(frozen=True)
class Outcome:
    before: Before
    trials: list[Trial]
    best: Best
    needs_edit: list[NeedsEdit]
    not_tried: list[str]  # For lack of time, or after Ctrl-C.
    warnings: list[str]
