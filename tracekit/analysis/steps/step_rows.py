"""The frame in which every way of finding steps gives them."""

import shlex

import polars as pl

from tracekit.analysis.columns import nulls

STEP, WHOLE = "(step)", "(whole trace)"  # The names of steps that no one range marks.
STEPS = pl.Schema(
    {
        "name": pl.String(),
        "family": pl.String(),
        "found_by": pl.String(),  # given, name, range, optimizer, launches, or nothing: the trace is one step.
        "other_step": pl.String(),  # A second reading, in a sentence, where one remains.
        **dict.fromkeys(["process", "start_ns", "end_ns", "launches"], pl.Int64()),
        **dict.fromkeys(["since", "until"], pl.Int64()),  # On the threads' axis.
    }
)


def conformed(steps: pl.DataFrame) -> pl.DataFrame:
    if "other_step" not in steps:
        steps = steps.hstack([nulls("other_step", pl.String, len(steps))])
    return pl.DataFrame([steps[name].cast(dtype) for name, dtype in STEPS.items()])


def merged(pieces: pl.DataFrame, step_of_piece: pl.Series) -> pl.DataFrame:
    """Pieces in a row become one step, which is named as the first of them is."""
    grouped = conformed(pieces).group_by(step_of_piece.alias("step"), maintain_order=True)
    return grouped.agg(
        pl.first("name", "family", "found_by", "other_step", "process"),
        pl.min("start_ns", "since"),
        pl.max("end_ns", "until"),
        pl.sum("launches"),
    ).drop("step")


def other_reading(what: str, begins_with: str | None = None) -> str:
    if begins_with is None:
        return f"A step could also be {what}: if so, name what begins one with --step."
    return f"A step could also be {what}: if so, pass --step {shlex.quote(begins_with)}."
