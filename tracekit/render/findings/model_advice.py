"""Changes to a model's kernels, in words: what to write, and what it risks."""

from msgspec.structs import replace

from tracekit.analysis.findings.finding import Finding
from tracekit.analysis.replay.changes.alignment import Misaligned
from tracekit.analysis.replay.changes.autocast import InFp32
from tracekit.analysis.replay.changes.channels_last import ChannelsFirst
from tracekit.analysis.replay.changes.compilation import Unfused
from tracekit.analysis.replay.changes.fused_attention import ManualAttention
from tracekit.analysis.replay.changes.fused_optimizer import UnfusedOptimizer
from tracekit.analysis.replay.changes.tf32 import NoTensorCores
from tracekit.model import units
from tracekit.model.units import about
from tracekit.render.findings.wording import Wordings, Words, called_in, frame, instructed, listed, take, where

_PAD_TO, _PAD_SMALL_TO = 64, 8
_LARGE = 1024


def _tf32(found: NoTensorCores, finding: Finding) -> Words:
    kinds = [kind for kind, count in (("matmul", found.matmuls), ("convolution", found.convolutions)) if count]
    kernels = take(found.matmuls + found.convolutions, f"fp32 {' and '.join(kinds)} kernel", found.time_ns)
    case = None
    if found.convolutions:
        case = "both" if found.matmuls else "convolutions"
    return instructed(f"{kernels} without tensor cores.{where(finding)}", finding, "tf32", case)


def _in_16_bits(found: InFp32, finding: Finding) -> Words:
    evidence = f"{take(found.kernels, 'kernel', found.time_ns)} to multiply in fp32.{called_in(finding)}"
    if finding.change == "fp16":
        return instructed(evidence, finding, "fp16", None if found.trains else "inference")
    return instructed(evidence, finding, "bf16")


def _align(found: Misaligned, finding: Finding) -> Words:
    def padded(size: int) -> int:
        multiple = _PAD_TO if size >= _LARGE else _PAD_SMALL_TO
        return -(-size // multiple) * multiple

    sizes = " and ".join(f"{size:,} to {padded(size):,}" for size in found.sizes)
    reached = f", at {units.share(found.roof_share)} of the roofline" if found.roof_share else ""
    evidence = f"{take(found.matmuls, 'matmul', found.time_ns)} on kernels for unaligned rows{reached}.{where(finding)}"
    if not sizes:
        return instructed(evidence, finding, "align")
    return instructed(evidence, finding, "align", sizes=f"the size {sizes}")


def _attention(found: ManualAttention, finding: Finding) -> Words:
    scores = f", through {units.size(found.scores_bytes)} of scores each" if found.scores_bytes else ""
    evidence = (
        f"In {about(found.layers, 'layer')}, matmul, softmax and matmul are separate kernels that take "
        f"{units.duration(found.time_ns)}{scores}.{where(finding)}"
    )
    if "transformers/" in (finding.place.library_source or ""):
        return instructed(evidence, finding, "attention", "transformers")
    if found.priced_as_causal and finding.platform.framework.writes_pytorch:
        evidence += (
            " The whole saving needs is_causal in place of the mask, which is right only if the mask is just the "
            "lower triangle, with no padding or bias."
        )
    return instructed(evidence, finding, "attention")


def _channels_last(found: ChannelsFirst, finding: Finding) -> Words:
    parts = []
    if found.transposes:
        parts.append(
            f"{take(found.transposes, 'kernel', found.transposes_ns)} to transpose images for the convolutions"
        )
    if found.slower_ns:
        parts.append(
            f"{units.duration(found.slower_ns)} go to norms, pools or depthwise convolutions that are slow in NCHW"
        )
    evidence = f"{', and '.join(parts)}.{called_in(finding)}"
    return instructed(evidence, finding, "channels_last", "only_images" if found.only_images else None)


def _fused_optimizer(found: UnfusedOptimizer, finding: Finding) -> Words:
    source = finding.place.source
    stepped = f" It steps {frame(source, finding.place.line)}." if source else ""
    evidence = f"{take(found.kernels, 'kernel', found.time_ns)} to go over its state once for each op.{stepped}"
    if found.optimizer is None:
        return instructed(evidence, finding, "fused_optimizer")
    case = "adamw" if found.optimizer == "AdamW" else "known_class"
    return instructed(evidence, finding, "fused_optimizer", case, optimizer=found.optimizer)


def _compile(found: Unfused, finding: Finding) -> Words:
    evidence = f"{take(found.kernels, 'kernel', found.time_ns)} in chains that would fuse ({listed(found.names)})."
    also = [
        what
        for what, does in (("pads the unaligned matmuls", found.padded), ("uses channels-last", found.channels_last))
        if does
    ]
    evidence += where(finding) + (f" Compiling also {' and '.join(also)}." if also else "")
    said = instructed(evidence, finding, "compile", None if found.is_model else "function")
    if found.graph_breaks >= 0.5 and said.risk and finding.platform.framework.writes_pytorch:
        breaks = f"{about(found.graph_breaks, 'stall')} inside the step may break the graph"
        said = replace(said, risk=f"{said.risk}; {breaks}")
    return said


WORDINGS: Wordings = {
    NoTensorCores: _tf32,
    InFp32: _in_16_bits,
    Misaligned: _align,
    ManualAttention: _attention,
    ChannelsFirst: _channels_last,
    UnfusedOptimizer: _fused_optimizer,
    Unfused: _compile,
}
