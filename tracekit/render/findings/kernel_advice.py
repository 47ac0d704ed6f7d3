"""Findings about single kernels and chains of them, in words."""

from msgspec.structs import replace

from tracekit.analysis.findings.finding import Finding
from tracekit.analysis.findings.remedies.kernel_chains import Chain
from tracekit.analysis.findings.remedies.migrations import Migrations
from tracekit.analysis.findings.remedies.single_kernels import AgainstRoofline, BelowRoofline
from tracekit.model import units
from tracekit.model.changes.entry import in_hip
from tracekit.render.findings.wording import Wordings, Words, instructed, listed, where

PREFETCH = "cudaMemPrefetchAsync(data, bytes, …, stream);"  # CUDA 13 changed how the GPU is named.
_LIMITS = {"memory": "memory bandwidth", "compute": "the peak FLOP rate"}


def _chain(chain: Chain, finding: Finding) -> Words:
    evidence = f"{chain.kernels} kernels in a row ({listed(chain.names)}) take {units.duration(chain.time_ns)}"
    if chain.moved_bytes:
        evidence += f" and move {units.size(chain.moved_bytes)}"
    if chain.excess:
        evidence += f", {units.times(chain.excess)} the bytes needed"
    inner = where(finding) if finding.place.range != finding.family or finding.place.module else ""
    of = f" of {finding.family}" if finding.family else ""
    if chain.foreach:
        return instructed(f"{evidence}.{where(finding)}", finding, "compile", "optimizer")
    said = instructed(f"{evidence}.{inner}", finding, "compile", "function")
    return replace(said, fix=f"{said.fix}{of}")


def _against_roofline(kernel: AgainstRoofline, finding: Finding) -> str:
    reached = f"{units.share(kernel.share)} of {_LIMITS[kernel.bound]}"
    return f"A launch takes {units.duration(kernel.time_ns)}, at {reached}.{where(finding)}"


def _at_roofline(kernel: AgainstRoofline, finding: Finding) -> Words:
    most = f" A hand-written kernel can win {units.share(1 - kernel.share)} at most."
    return Words(_against_roofline(kernel, finding) + most, f"Leave {kernel.name} alone")


def _below_roofline(below: BelowRoofline, finding: Finding) -> Words:
    evidence, fix = _against_roofline(below.kernel, finding), f"Speed up {below.kernel.name}"
    can_compile = finding.platform.framework.writes_pytorch
    if below.strided:
        tile = ", or let torch.compile tile it" if can_compile else ""
        return Words(f"{evidence} Its tensors are strided or broadcast: keep one layout{tile}.", fix)
    if below.origin == "ATen":
        compiled = ", or try torch.compile" if can_compile else ""
        return Words(f"{evidence} PyTorch's kernel is a general one: write one for these shapes{compiled}.", fix)
    if below.origin == "Inductor" and can_compile:
        said = instructed(evidence, finding, "compile", "autotune")
        return replace(said, evidence=f"{evidence} {said.fix}.", fix=fix)
    profiler = "rocprof-compute" if finding.platform.on_amd else "ncu"
    look_for = "stalled or idle tensor cores" if below.kernel.bound == "compute" else "strided accesses or a small grid"
    return Words(f"{evidence} Look for {look_for} with {profiler}.", fix)


def _migrations(moves: Migrations, finding: Finding) -> Words:
    return Words(
        f"Kernels, {moves.kernel} most of all, wait {units.duration(moves.time_ns)} in this trace while page "
        f"faults move {units.size(moves.bytes)} in {units.counted(moves.count, 'migration')}.{where(finding)}",
        "Prefetch unified memory before the kernels that use it",
        in_hip(PREFETCH) if finding.platform.on_amd else PREFETCH,
        "it helps only if the data fits on the GPU",
    )


WORDINGS: Wordings = {
    Chain: _chain,
    AgainstRoofline: _at_roofline,
    BelowRoofline: _below_roofline,
    Migrations: _migrations,
}
