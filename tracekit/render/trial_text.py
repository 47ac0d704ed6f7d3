"""The outcome of `try` in words: a row for each trial, then the lines to write."""

from collections.abc import Iterator
from pathlib import Path

from tracekit.model import units
from tracekit.model.trials import Before, Edit, Outcome, Trial, Verdict
from tracekit.render.document import Advice, Block, Findings, Heading, Items, Paragraph, Table

_NOTICEABLE_WARM_UP_NS = 2e9
_LONGEST_LABEL = 28
_MOST_FINDINGS = 3
_VERDICTS = {
    Verdict.FAILED: "failed",
    Verdict.RESULTS_DIFFER: "results differ",
    Verdict.NO_GAIN: "no gain",
    Verdict.KEPT: "kept",
}


def blocks(outcome: Outcome, kept_in: Path | None) -> Iterator[Block]:
    """`kept_in` is the folder that has the unchanged run, if one has."""
    labels = _labels(outcome.trials)
    yield Paragraph(_what_was_timed(outcome.before))
    yield _table(outcome, labels)
    if notes := [
        f"{label.removeprefix('+ ')}: {note}."
        for label, trial in zip(labels, outcome.trials, strict=True)
        if (note := _note(trial, outcome.before))
    ]:
        yield Items(notes, "-")
    if outcome.not_tried:
        yield Paragraph(f"It ended before it had tried {', '.join(outcome.not_tried)}.")
    yield from _best(outcome)
    if outcome.needs_edit:
        yield Heading("These need an edit. A saving that names no change is for the program as it is")
        listed = outcome.needs_edit[:_MOST_FINDINGS]
        yield Findings([Advice(each.title, each.detail, each.code, each.risk) for each in listed])
        keep = "" if kept_in else "First keep the unchanged run, with `tracekit try -o FOLDER`. "
        yield Paragraph(
            f"{keep}After an edit, `tracekit try --against {kept_in or 'FOLDER'} -- COMMAND` will judge it."
        )


def _labels(trials: list[Trial]) -> list[str]:
    labels, kept = [], 0
    for trial in trials:
        added = trial.changes[kept:]
        label = f"+ {' + '.join(added)}" if added else "your edit"
        labels.append(label if len(label) <= _LONGEST_LABEL else f"+ the {len(added)} changes")
        if trial.verdict is Verdict.KEPT:
            kept = len(trial.changes)
    return labels


def _what_was_timed(before: Before) -> str:
    ranks = f", on {before.ranks} ranks" if before.ranks > 1 else ""
    on_cpu = " It runs on a CPU, so its memory is the process's." if before.device == "cpu" else ""
    return f"A step ends with {before.step}{ranks}.{on_cpu}"


def _table(outcome: Outcome, labels: list[str]) -> Table:
    before = outcome.before
    noise = "" if before.noise_ns is None else f"its runs differ by {units.share(before.noise_ns / before.step_ns)}"
    measured: list[Before | Trial] = [before, *outcome.trials]
    columns = {
        "change": ["as it is", *labels],
        "predicted": ["", *(units.duration(trial.predicted_ns) for trial in outcome.trials)],
        "measured": [units.duration(each.step_ns) for each in measured],
        "memory": [units.size(each.peak_memory_bytes) for each in measured],
        "verdict": ["", *(_VERDICTS[trial.verdict] for trial in outcome.trials)],
        "results": [noise, *(trial.results or "" for trial in outcome.trials)],
    }
    if not any(trial.predicted_ns for trial in outcome.trials):
        del columns["predicted"]
    left = [header in ("change", "verdict", "results") for header in columns]
    return Table(list(columns), list(zip(*columns.values(), strict=True)), left)


def _note(trial: Trial, before: Before) -> str:
    """What the row has no room for."""
    parts = [trial.reason] if trial.verdict is not Verdict.KEPT else trial.reason.split("; ")[1:]
    peak_bytes, before_bytes = trial.peak_memory_bytes, before.peak_memory_bytes
    if "checkpointing" in trial.changes and peak_bytes and before_bytes and peak_bytes < before_bytes:
        parts.append(f"it frees {units.size(before_bytes - peak_bytes)} of memory")
    extra_ns = (trial.warm_up_ns or 0) - before.warm_up_ns
    if extra_ns > _NOTICEABLE_WARM_UP_NS and trial.verdict is Verdict.KEPT and trial.payback_steps:
        steps = units.counted(trial.payback_steps, "step")
        parts.append(f"it takes {units.duration(extra_ns)} longer to warm up, which is won back in {steps}")
    return "; ".join(parts)


def _best(outcome: Outcome) -> Iterator[Block]:
    best = outcome.best
    if not any(trial.verdict is Verdict.KEPT for trial in outcome.trials):
        if outcome.trials:
            yield Paragraph("Nothing is worth keeping.")
        elif not outcome.not_tried and not outcome.warnings:
            yield Paragraph("The plan has no change that `try` can make.")
        return
    faster = f"{units.ratio(outcome.before.step_ns / best.step_ns)}× faster."
    yield Heading(f"{faster} To keep it:" if best.edits else faster)
    if best.edits:
        yield Findings([Advice(_where(edit), _risk(edit), edit.code) for edit in best.edits])
    yield Paragraph(
        "Only the first few steps were compared. That does not prove that a long run converges as before.", quiet=True
    )


def _risk(edit: Edit) -> str:
    return f"Risk: {edit.risk}." if edit.risk else ""


def _where(edit: Edit) -> str:
    if not edit.lines:
        return f"For {' and '.join(edit.changes)}"
    places = ", ".join(f"{edit.file}:{line}" for line in edit.lines)
    return f"{'Before' if edit.before else 'At'} {places}"
