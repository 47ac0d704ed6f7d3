"""What the wording of every kind of finding shares."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from tracekit.analysis.findings.finding import Finding
from tracekit.analysis.origins.module_paths import SEPARATOR
from tracekit.analysis.origins.stacks import parse_frame
from tracekit.model import units
from tracekit.model.changes import CATALOGUE
from tracekit.model.units import about

_MOST, _ALL = 0.5, 0.95
LISTED = 4


class Words(Struct, frozen=True):
    evidence: str  # Whole sentences, the place among them.
    fix: str  # An imperative with no full stop; the saving follows it.
    code: str | None = None  # The lines to write.
    risk: str | None = None  # With no capital and no full stop.


Wordings = dict[type, Callable[[Any, Finding], Words]]  # By the type of the evidence.


def instructed(evidence: str, finding: Finding, change: str, case: str | None = None, **parameters: object) -> Words:
    """With the fix, the code and the risk that the catalogue has for the finding's framework."""
    title, code, risk = CATALOGUE[change].instructions(finding.platform, case, **parameters)
    return Words(evidence, title, code, risk)


def frame(source: str, line: int | None = None) -> str:
    """A frame has the line of its `def`. Only `line` is one that ran."""
    parsed = parse_frame(source)
    if parsed is None:
        return f"in {source}"
    file = "/".join(parsed.file.replace("\\", "/").split("/")[-2:]) if "/" in parsed.file.lstrip("/") else parsed.file
    if line:
        return f"at {file}:{line} in `{parsed.function}`"
    if parsed.function == "<module>":
        return f"in {file}"
    return f"in `{parsed.function}` (defined at {file}:{parsed.line})"


def spot(finding: Finding) -> str | None:
    """The module and the frame, or failing those the range."""
    place = finding.place
    parts = []
    if place.module:
        parts.append(f"in {SEPARATOR.join(place.module.split(SEPARATOR)[-2:])}")
    if inner := place.library_source if place.module else None:
        parts.append(frame(inner))  # The module's own code, where the user's frame only calls the model.
    elif place.source:
        parts.append(frame(place.source, place.line))
    if place.range and (finding.family or not parts) and place.range != "ProfilerStep#N":
        parts.insert(0, f"in {place.range}" if place.range == finding.family else f"in the range {place.range}")
    if finding.family and finding.family != place.range:
        parts.append(f"in {finding.family}")
    return ", ".join(parts) or None


def where(finding: Finding) -> str:
    """A sentence, after a space; or nothing."""
    share = finding.place.share
    subject = (
        "It is"
        if share >= _ALL
        else "Most of it is"
        if share >= _MOST
        else f"The largest part, {units.share(share)}, is"
    )
    return f" {subject} {place}." if (place := spot(finding)) else ""


def called_in(finding: Finding) -> str:
    """Where to make a change that is to the whole model."""
    caller = finding.place.caller
    return f" The model is called {frame(caller)}." if caller else where(finding) if finding.family else ""


def take(number: float, noun: str, time_ns: float) -> str:
    return f"{about(number, noun)} {'takes' if 0 < number < 1.1 else 'take'} {units.duration(time_ns)}"


def listed(names: list[str], separator: str = ", ") -> str:
    return separator.join([*names[:LISTED], "…"] if len(names) > LISTED else names)
