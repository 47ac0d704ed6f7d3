"""Findings about a host that keeps the GPU waiting, in words."""

from msgspec.structs import replace

from tracekit.analysis.findings.finding import Finding
from tracekit.analysis.findings.remedies.host_pauses import FirstCall, HostBusy, Pause, SlowerHost
from tracekit.analysis.origins.module_paths import SEPARATOR
from tracekit.analysis.replay.changes.cuda_graph import ManyLaunches
from tracekit.analysis.replay.changes.loader_workers import LoadingData
from tracekit.analysis.replay.changes.pinned_memory import BlockingCopies
from tracekit.model import units
from tracekit.model.units import about
from tracekit.render.document import op_name
from tracekit.render.findings.wording import Wordings, Words, called_in, instructed, take, where

_FIRST = {"no_sync": "the stalls inside it are gone", "pinned": "its copies no longer block"}


def _graph(found: ManyLaunches, finding: Finding) -> Words:
    evidence = (
        f"The host {'then ' if finding.after_causes else ''}takes {units.duration(found.host_ns)} for "
        f"{about(found.launches, 'launch')}, of kernels that average {units.duration(found.kernel_ns)}; the GPU's "
        f"work takes {units.duration(found.gpu_ns)}."
    )
    evidence += called_in(finding)
    step = finding.saving.per if finding.saving.per == "call" else "step"
    what = f"the rest of the {step}" if found.has_graphs else f"the {step}"
    said = instructed(evidence, finding, "graph", "training" if found.trains else None, what=what)
    if found.needs:
        said = replace(said, fix=f"{said.fix}, once {' and '.join(_FIRST[change] for change in found.needs)}")
    return said


def _slower_host(times: SlowerHost, finding: Finding) -> Words:
    evidence = (
        f"The host takes {units.duration(times.host_ns)} to issue a call that the GPU runs in "
        f"{units.duration(times.gpu_ns)}."
    )
    said = instructed(evidence, finding, "graph", what=finding.family)
    return replace(said, fix=f"{said.fix}, or batch the work")


def _workers(found: LoadingData, finding: Finding) -> Words:
    time = units.duration(found.time_ns)
    case: str | None
    if found.has_workers:
        evidence, case = f"The host waits {time} for the DataLoader's workers.", "more"
    elif found.has_workers is False:
        evidence, case = f"The thread that launches spends {time} making each batch.", None
    else:
        evidence = f"The host launches nothing for {time} just before an upload, as when it makes a batch."
        case = None if finding.platform.framework.may_have_loader else "no_loader"
    return instructed(evidence + where(finding), finding, "workers", case)


def _pinned(copies: BlockingCopies, finding: Finding) -> Words:
    way = "from" if copies.upload else "to"
    evidence = f"{take(copies.copies, 'copy', copies.time_ns)} for {units.size(copies.bytes)}"
    if copies.pageable:
        evidence += f" {way} pageable memory, at {units.bandwidth(copies.bytes * 1e9 / max(copies.time_ns, 1))}"
    if copies.pageable and copies.pinned_bytes_s:
        evidence += f" where pinned copies reach {units.bandwidth(copies.pinned_bytes_s)}"
    evidence += f", and the host waits.{where(finding)}"
    case: str | None
    if not copies.upload:
        case = "download"
    elif copies.from_loader:
        case = None if copies.pageable else "loader_pins"
    else:
        case = "no_loader" if copies.pageable else "already_pinned"
    return instructed(evidence, finding, "pinned", case)


def _paused(pause: Pause, finding: Finding) -> str:
    return f"{units.duration(pause.time_ns)}{f', in {op_name(pause.op)}' if pause.op else ''}.{where(finding)}"


def _first_call(pause: FirstCall, finding: Finding) -> Words:
    evidence = f"Compiling or loading kernels takes {_paused(pause, finding)}"
    if finding.saving.per is None:
        return Words(evidence, "Warm up before timing, and keep the compiler's cache between runs")
    return Words(
        f"{evidence} It recurs, as when each new shape is compiled.",
        "Pad the inputs to a few shapes, and warm those up",
        risk="the padding must be masked out of attention, norms and the loss",
    )


def _host_busy(pause: HostBusy, finding: Finding) -> Words:
    evidence = f"The host launches nothing for {_paused(pause, finding)}"
    if pause.op == "command_buffer::update":
        return Words(
            f"{evidence} XLA rewrites its graph at each call in which an array has moved in memory.",
            "Donate the arrays that the step replaces, with jax.jit(…, donate_argnums=…)",
            risk="a donated array cannot be used after the call, and a new batch still moves",
        )
    if pause.op and op_name(pause.op) != pause.op:
        place = finding.place
        compiled = place.module.split(SEPARATOR)[-1] if place.module else "code"
        return Words(
            f"{evidence} Look for work on CPU tensors in it, or tuning for each new shape.",
            f"Cut the host's work in the compiled {compiled}",
        )
    if pause.op:  # The user cannot move what happens inside an operator.
        return Words(
            f"{evidence} Look for work on CPU tensors, a wait, or tuning for each new shape.", f"Shorten {pause.op}"
        )
    return Words(evidence, "Move the host's own work to another thread or process")


WORDINGS: Wordings = {
    ManyLaunches: _graph,
    SlowerHost: _slower_host,
    LoadingData: _workers,
    BlockingCopies: _pinned,
    FirstCall: _first_call,
    HostBusy: _host_busy,
}
