"""Diagnoses of kernels, in words. The evidence and the fix are those of the `diagnoses` table."""

import re

from msgspec.structs import replace

from tracekit.analysis.findings.finding import Finding
from tracekit.analysis.findings.remedies.diagnosed_kernels import Fault, Unexplained
from tracekit.model import units
from tracekit.render.findings.wording import Wordings, Words, where

_TITLES = {
    "uncoalesced": "Coalesce the accesses of {}",
    "bank_conflicts": "Remove the bank conflicts of {}",
    "spills": "Stop the spills of {}",
    "fp64": "Take fp64 out of {}",
    "divergence": "Remove the divergence of {}",
    "atomics": "Use fewer atomics in {}",
    "no_tensor_cores": "Use the tensor cores in {}",
    "small_grid": "Give {} a larger grid",
    "low_occupancy": "Raise the occupancy of {}",
    "partial_wave": "Fill the last wave of {}",
    "imbalance": "Balance the blocks of {}",
    "latency": "Hide the memory latency of {}",
    "barriers": "Wait less at the barriers of {}",
    "l1_bound": "Cut the L1 traffic of {}",
    "l2_bound": "Cut the L2 traffic of {}",
    "special_function": "Use fewer special functions in {}",
    "instruction_bound": "Use fewer instructions in {}",
}


def _fault(fault: Fault, finding: Finding) -> Words:
    title = _TITLES[fault.cause] if fault.editable and fault.cause in _TITLES else "Speed up {}"
    line = f", at {fault.source}" if fault.source and fault.editable else ""
    if finding.place.source == fault.source:
        finding = replace(finding, place=replace(finding.place, source=None))
    evidence = f"A launch takes {units.duration(fault.time_ns)}{line}. {fault.evidence} {fault.fix}.{where(finding)}"
    return _with_command(evidence, title.format(fault.kernel))


def _unexplained(found: Unexplained, finding: Finding) -> Words:
    longest, share = found.longest, units.share(found.share)
    subject = f"It has {share} of the kernel time."
    if found.kernels > 1:
        subject = f"{found.kernels:,} such kernels have {share} of the kernel time, and this one most."
    title = "Give {} more to do" if finding.kind == "too_short" else "Measure more of {}"
    return _with_command(f"{longest.evidence} {subject} {longest.fix}.", title.format(longest.kernel))


def _with_command(evidence: str, fix: str) -> Words:
    """A command with a template's pattern is too long for prose, whose wrapping would break it."""
    if found := re.search(r"`(ncu [^`]*regex:[^`]*)`", evidence):
        return Words(evidence.replace(found[0], "this command"), fix, found[1])
    return Words(evidence, fix)


WORDINGS: Wordings = {Fault: _fault, Unexplained: _unexplained}
