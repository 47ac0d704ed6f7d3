"""Steps of training: each ends once the optimizer has updated the model, or every optimizer has."""

import numpy as np
import polars as pl

from tracekit.analysis.intervals import Bools, Ints, running_sums
from tracekit.analysis.steps import alternation, step_rows
from tracekit.analysis.steps.sequence import LaunchSequence
from tracekit.analysis.traffic.distinct_launches import mix

_READS_AFTER_UPDATE = 8  # Launches after the optimizer in which a read on the host still belongs to its step.


def find(sequence: LaunchSequence) -> pl.DataFrame | None:
    """None if nothing is trained. Empty for a single pass of training, whose layers are no steps."""
    in_optimizer, in_backward = sequence.in_phase("optimizer"), sequence.in_phase("backward")
    in_model = (sequence.multiplies | in_backward) & ~in_optimizer
    ends = _after_updates(in_optimizer, in_model)
    if len(ends) < 2:
        backward_passes = np.count_nonzero(in_backward[1:] & ~in_backward[:-1])
        return sequence.steps(ends, "optimizer") if len(ends) == 1 or backward_passes == 1 else None

    def of_pieces(values: Ints) -> Ints:
        return np.add.reduceat(values[: ends[-1]], np.append(0, ends[:-1]))

    # Each optimizer has its own parameters, and so its own kernels or grids. Its first update also makes its state.
    optimizers = of_pieces(np.where(in_optimizer, mix(sequence.shapes() + 1).view(np.int64), 0))
    parts, other_step = alternation.parts_by_label(optimizers), None
    if parts == 1:
        parts = alternation.parts_by_size(np.diff(ends, prepend=0), of_pieces(sequence.work_ns))
        if parts > 1:
            other_step = step_rows.other_reading(f"each of its {parts} updates of the model")
    ends = _after_reads(ends[::-parts][::-1], sequence, in_model)
    return sequence.steps(ends, "optimizer").with_columns(other_step=pl.lit(other_step, pl.String))


def _after_updates(in_optimizer: Bools, in_model: Bools) -> Ints:
    """The position after each update. Its kernels may have others between them, but none of the model's."""
    positions = np.flatnonzero(in_optimizer)
    if not len(positions):
        return positions
    model_so_far = np.cumsum(in_model)[positions]
    is_last_of_update = np.append(np.diff(model_so_far) > 0, True)
    ends: Ints = positions[is_last_of_update & (model_so_far > 0)] + 1
    return ends


def _after_reads(ends: Ints, sequence: LaunchSequence, in_model: Bools) -> Ints:
    """Moves each end past the reads that follow at once, as of the loss."""
    is_upload = sequence.copies_to_gpu
    after_reads = np.append(0, np.flatnonzero(sequence.stalled & ~is_upload) + 1)
    last_read = after_reads[np.searchsorted(after_reads, ends + _READS_AFTER_UPDATE, side="right") - 1]
    model_before = running_sums(in_model)
    model_between = model_before[last_read] > model_before[ends]
    return np.where((last_read > ends) & ~model_between, last_read, ends)
