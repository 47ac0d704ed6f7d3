"""The order of findings, with each fault once."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from tracekit.analysis.findings.finding import Finding


def of_one_rank(findings: list[Finding]) -> list[Finding]:
    return largest(_merged(findings), lambda finding: finding.gpu)


def _merged(findings: list[Finding]) -> list[Finding]:
    """One fault in several kinds of step is one finding: that of the main steps, with the total of all."""
    merged: dict[tuple[object, int], Finding] = {}
    for finding in sorted(
        findings, key=lambda own: (own.first is None, own.saving.rare_step_ns is not None, -own.saving.total_ns)
    ):
        key = (finding.identity, finding.gpu)
        if first := merged.get(key):
            saving = replace(first.saving, total_ns=first.saving.total_ns + finding.saving.total_ns)
            finding = replace(first, saving=saving, calls=first.calls + finding.calls)
        merged[key] = finding
    return list(merged.values())


def largest(findings: list[Finding], owner: Callable[[Finding], int | None]) -> list[Finding]:
    """The large causes first, and the rest in the order of their savings. GPUs work side by side, so of one finding on
    several only the largest is kept.
    """

    def order(finding: Finding) -> tuple[object, ...]:
        saving = finding.saving
        return (
            math.inf if finding.first is None else finding.first,
            finding.out_of_reach,
            len(finding.after_changes) if saving.total_ns else math.inf,
            -(saving.step_ns or 0),
            -saving.total_ns,
            str(finding.identity),
            owner(finding) or 0,
        )

    kept: dict[object, Finding] = {}
    for finding in sorted(findings, key=order):
        kept.setdefault(finding.identity, finding)
    return list(kept.values())
