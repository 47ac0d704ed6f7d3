"""Charge a GPU's idle time to the stall before it.

A host that waits for the GPU gives up its lead. Had it kept that lead, as much of the starvation that follows would
have been hidden behind queued work. So a stall is charged for the starved time after it, until its lead is used up:

    thread   [ stall: waits 5 ]                          [ next stall ]
    starved                    ├─ 3 ─┤   ├── 4 ──┤  ├ 1 ┤
    charged                    ├─ 3 ─┤   ├ 2 ┤
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from tracekit.analysis.frames import ints
from tracekit.analysis.intervals import Ints, consecutive, running_sums
from tracekit.analysis.linking.threads import Threads


class Charges(NamedTuple):
    piece: Ints  # The row of a starved piece of a gap.
    stall: Ints  # The row of the stall that pays for it.
    cost_ns: Ints  # How much of the piece that is, from its start.


def charge(stalls: pl.DataFrame, *, gpu: Ints, at: Ints, chargeable_ns: Ints, threads: Threads) -> Charges:
    """Charge starved pieces to the last stall of the same thread and GPU, up to that stall's `lead_ns`.

    Each piece has its `gpu`, its start `at` a place on the threads' axis, and its length if a stall may pay for it.
    """
    nothing = np.empty(0, dtype=np.int64)
    found = [Charges(nothing, nothing, nothing)]
    stalls = stalls.with_row_index("stall_row").sort("first_at")
    for (stalled_gpu,), own_stalls in stalls.partition_by("gpu", as_dict=True).items():
        rows = np.flatnonzero((gpu == stalled_gpu) & (chargeable_ns > 0))
        rows = rows[np.argsort(at[rows], kind="stable")]
        charges = _charge_one_gpu(own_stalls, at[rows], chargeable_ns[rows], threads)
        found.append(charges._replace(piece=rows[charges.piece]))
    return Charges(*(np.concatenate(column) for column in zip(*found, strict=True)))


def _charge_one_gpu(stalls: pl.DataFrame, piece_at: Ints, piece_ns: Ints, threads: Threads) -> Charges:
    """Both the stalls and the pieces are in the order of the axis."""
    stall_at, lead_ns = ints(stalls, "first_at"), ints(stalls, "lead_ns")
    starved_before_ns = running_sums(piece_ns)
    first_piece = np.searchsorted(piece_at, stall_at)

    # A stall's pieces end at the next stall, at the end of its thread, or where its lead is used up.
    next_stall_at = np.append(stall_at[1:], np.iinfo(np.int64).max)
    thread_end_at = threads.thread_start(stall_at) + threads.width_ns
    first_out_of_reach = np.searchsorted(piece_at, np.minimum(next_stall_at, thread_end_at))
    first_beyond_lead = np.searchsorted(starved_before_ns, starved_before_ns[first_piece] + lead_ns)
    piece_count = np.maximum(np.minimum(first_out_of_reach, first_beyond_lead) - first_piece, 0)

    stall, piece = consecutive(first_piece, piece_count)
    lead_used_ns = starved_before_ns[piece] - starved_before_ns[first_piece[stall]]
    cost_ns = np.minimum(lead_ns[stall] - lead_used_ns, piece_ns[piece])
    return Charges(piece, ints(stalls, "stall_row")[stall], cost_ns)
