"""Stalls in words."""

from msgspec.structs import replace

from tracekit.analysis.findings.finding import Finding
from tracekit.analysis.replay.changes.no_sync import SeveralStalls, Stalls
from tracekit.model.changes.entry import in_hip
from tracekit.model.units import how_often
from tracekit.render.findings.wording import LISTED, Wordings, Words, frame, instructed, listed, where

# The catalogue's case, by how the cause begins; the first match wins.
_CASES = {
    ".item() in a condition": "condition",
    ".item()": "value",
    "reading a value": "value",
    "nonzero": "mask",
    "unique": "unique",
    "repeat_interleave": "repeat_interleave",
    "error check": "forced_check",
    "cudaFreeHost": "free_pinned",
    "cudaFree": "free",
    "hipHostFree": "free_pinned",
    "hipFree": "free",
    "polling": "polling",
    "explicit": "synchronize",
    "pageable copy to the GPU": "upload",
    "blocking copy to the GPU": "upload",
    "torch.equal": "waiting_op",
    "synchronize inside an operator": "waiting_op",
    "": "download",
}
# The functions of torch.linalg that have a form with no check, and what that returns before its `info`.
_WITH_EX = {
    "cholesky": "L",
    "inv": "inverse",
    "ldl_factor": "LD, pivots",
    "lu_factor": "LU, pivots",
    "solve": "x",
}


def _remedied(evidence: str, stalls: Stalls, finding: Finding) -> Words:
    if stalls.in_library:
        return instructed(evidence, finding, "no_sync", stalls.option or "in_library")
    function = (stalls.op or "").removeprefix("aten::").removeprefix("linalg_").replace("inverse", "inv")
    if stalls.cause.startswith("error check") and function in _WITH_EX:
        return instructed(evidence, finding, "no_sync", "error_check", function=function, results=_WITH_EX[function])
    case = next(case for start, case in _CASES.items() if stalls.cause.startswith(start))
    return instructed(evidence, finding, "no_sync", case)


def _named(stalls: Stalls, finding: Finding) -> str:
    times = how_often(stalls.count)
    frames = [frame(stalls.library_source)] if stalls.library_source else []
    if stalls.source and stalls.source != stalls.library_source:
        frames.append(frame(stalls.source, stalls.line))
    cause = in_hip(stalls.cause) if finding.platform.on_amd else stalls.cause
    return " ".join([f"{times} by {cause}", ", called ".join(frames)]).strip()


def _stalls(stalls: Stalls, finding: Finding) -> Words:
    evidence = f"The host is blocked {_named(stalls, finding)}, and the GPU then runs out of work."
    return _remedied(evidence + ("" if stalls.source and not finding.family else where(finding)), stalls, finding)


def _several(several: SeveralStalls, finding: Finding) -> Words:
    each = listed([_named(stalls, finding) for stalls in several.each], "; ")
    placed = all(stalls.source for stalls in several.each) and not finding.family
    evidence = f"The host is blocked {each}. Each hides the cost of the others, so little is won until all have gone."
    if not placed:
        evidence += where(finding)
    # Each distinct remedy once, so that its risk is said and its code can be pasted.
    remedies = dict.fromkeys(_remedied("", stalls, finding) for stalls in several.each[:LISTED])
    return replace(
        instructed(evidence, finding, "no_sync"),
        evidence=" ".join([evidence, *(f"{remedy.fix}." for remedy in remedies)]),
        code="\n".join(remedy.code for remedy in remedies if remedy.code) or None,
        risk="; ".join(dict.fromkeys(remedy.risk for remedy in remedies if remedy.risk)) or None,
    )


WORDINGS: Wordings = {Stalls: _stalls, SeveralStalls: _several}
