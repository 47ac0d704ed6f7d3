"""Findings as one numbered list, with as much of each as there is room for."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tracekit.analysis.findings.finding import Finding
from tracekit.render import findings
from tracekit.render.document import Advice, Findings

_SHORT_CODE_LINES = 6


class Detail(NamedTuple):
    explained: int  # So many have their evidence, code and risk. The others have their title alone.
    with_long_code: int


def listed(shown: Sequence[Finding], detail: Detail | None = None) -> Findings:
    causes = max((number for number, finding in enumerate(shown, 1) if finding.first is not None), default=0)
    each = findings.numbered(shown)
    if detail:
        each = [_shortened(advice, nth, detail) for nth, advice in enumerate(each)]
    return Findings(each, causes)


def _shortened(advice: Advice, nth: int, detail: Detail) -> Advice:
    """Code is whole and has its risk beside it, or is not there: a part of it would not be safe to paste."""
    if nth >= detail.explained:
        return Advice(advice.title, "")
    if nth >= detail.with_long_code and (lines := len(advice.code_lines)) > _SHORT_CODE_LINES:
        return replace(advice, code=None, detail=f"{advice.detail} --full prints the code ({lines} lines).")
    return advice
