"""The answer of `whatif`, in words."""

from collections.abc import Iterator

from tracekit.analysis.replay.what_if import Question
from tracekit.model import units
from tracekit.model.prediction import Prediction
from tracekit.render.document import Block, Paragraph
from tracekit.render.step_text import PLAIN_STEPS

_TIME = units.duration
_SAME_MEMORY = 0.005


def blocks(found: Prediction, question: Question) -> Iterator[Block]:
    asked = _asked(found, question)
    if found.saving_ns is None:
        yield Paragraph(f"{asked}: cannot be priced: {found.reason}.")
        return
    step = "a step" if found.family in (None, *PLAIN_STEPS) else f"a step ({found.family})"
    said = f"{asked}: {step} goes from {_TIME(found.step_ns)} to {_TIME(found.after_ns)}"
    said += _saving(found) if question.batch in (None, 1) else _throughput(found, question.batch or 1)
    if found.reason:
        said += f" {found.reason[0].upper()}{found.reason[1:]}."
    yield Paragraph(said)
    if found.after_memory_bytes is None:
        yield Paragraph(f"Memory cannot be priced: {found.memory_reason}.", quiet=True)
    else:
        yield Paragraph(_memory(found))


def _asked(found: Prediction, question: Question) -> str:
    parts = [*question.changes, *(f"{pattern} {factor:g}× as fast" for pattern, factor in question.speed_ups.items())]
    if question.batch is not None:
        parts.append(f"{question.batch:g}× the batch")
    if question.gpu is None:
        return " + ".join(parts)
    return f"{' + '.join(parts)} on the {found.gpu}" if parts else f"On the {found.gpu}"


def _saving(found: Prediction) -> str:
    saving_ns, low_ns, high_ns = found.saving_ns or 0, found.low_ns or 0, found.high_ns or 0
    if saving_ns < 0:
        return f". That costs about {_TIME(-saving_ns)}, likely {_TIME(max(-high_ns, 0))} to {_TIME(-low_ns)}."
    if saving_ns <= 0.001 * (found.step_ns or 0):
        return ". That wins nothing" + ("." if found.reason else ": what it shortens is not on the critical path.")
    return f". That saves about {_TIME(saving_ns)}, likely {_TIME(max(low_ns, 0))} to {_TIME(high_ns)}."


def _throughput(found: Prediction, batch: float) -> str:
    shortest_ns, longest_ns = ((found.step_ns or 0) - (saving_ns or 0) for saving_ns in (found.high_ns, found.low_ns))
    said = f", likely {_TIME(shortest_ns)} to {_TIME(longest_ns)}."
    ratio = f"{units.ratio(found.throughput_ratio)}×"
    if found.samples is None:
        return f"{said} That is {ratio} the samples per second."
    return (
        f"{said} With {units.counted(found.samples * batch, 'sample')} a step in place of {found.samples:,}, "
        f"samples per second go from {units.ratio(found.samples_s)} to {units.ratio(found.after_samples_s)} ({ratio})."
    )


def _memory(found: Prediction) -> str:
    now_bytes, after_bytes = found.memory_bytes or 0, found.after_memory_bytes or 0
    said = f"Peak memory goes from {units.size(now_bytes)} to {units.size(after_bytes)}"
    if abs(after_bytes - now_bytes) <= _SAME_MEMORY * now_bytes:
        said = f"Peak memory stays at {units.size(now_bytes)}"
    if found.fits is None:
        return f"{said}. How much this GPU holds is not known."
    capacity = f"the GPU's {units.size(found.capacity_bytes)}"
    if not found.fits and after_bytes < (found.capacity_bytes or 0):
        capacity += " beside CUDA's own memory and the allocator's gaps"
    said += f", which {'fits' if found.fits else 'does not fit'} in {capacity}."
    if found.max_batch_factor is None:
        return said
    if not found.max_batch_factor:
        return f"{said} No batch would fit."
    return f"{said} The largest batch that fits is about {units.factor_below(found.max_batch_factor)} the recorded one."
