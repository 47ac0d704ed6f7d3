"""Findings in words. Each module that is listed here words some kinds of evidence."""

from collections.abc import Iterable

from msgspec.structs import replace

from tracekit.analysis.findings.finding import Finding
from tracekit.model import units
from tracekit.render.document import Advice
from tracekit.render.findings import (
    cause_advice,
    diagnosis_advice,
    host_advice,
    kernel_advice,
    model_advice,
    rank_advice,
    scaling_advice,
    serving_advice,
    stall_advice,
)

_WORDINGS = {
    **cause_advice.WORDINGS,
    **diagnosis_advice.WORDINGS,
    **host_advice.WORDINGS,
    **kernel_advice.WORDINGS,
    **model_advice.WORDINGS,
    **rank_advice.WORDINGS,
    **scaling_advice.WORDINGS,
    **serving_advice.WORDINGS,
    **stall_advice.WORDINGS,
}


def advice(finding: Finding) -> Advice:
    said = _WORDINGS[type(finding.evidence)](finding.evidence, finding)
    title = f"{said.fix}: saves {_saving(finding)}." if finding.saving.total_ns else f"{said.fix}."
    return Advice(title, said.evidence, said.code, said.risk)


def numbered(findings: Iterable[Finding]) -> list[Advice]:
    """For one list, in which code of several lines stands only once."""
    listed: list[Advice] = []
    first_with: dict[str, int] = {}
    for number, said in enumerate(map(advice, findings), 1):
        if said.code and "\n" in said.code and first_with.setdefault(said.code, number) != number:
            said = replace(
                said, code=None, detail=f"{said.detail} The code is that of finding {first_with[said.code]}."
            )
        listed.append(said)
    return listed


def message(finding: Finding) -> str:
    return advice(finding).text


def _saving(finding: Finding) -> str:
    saving, bound = finding.saving, "at most" if finding.at_most else "about"
    if saving.rare_step_ns:
        return f"{bound} {units.duration(saving.rare_step_ns)} in each {saving.per}"
    if saving.step_ns is None:
        return f"{bound} {units.duration(saving.total_ns)} of kernel time in all"
    more, per = " more" if finding.after_causes else "", f" a {saving.per}" if saving.per else ""
    after = f", after {' and '.join(finding.after_changes)}" if finding.after_changes else ""
    return f"{bound} {units.duration(saving.step_ns)}{more}{per}{after}"
