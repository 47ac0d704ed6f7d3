"""Drops the events that lie far from a `--window`, as the pieces of a trace pass by.

    origin            since     ├── window ──┤    until
      ·   ·      ·      ████████████████████████████     ·        ·

What overlaps the window and its margins is kept, as an open range does. So is the earliest event of each kind, from
which the analysis knows where the trace starts, what ran in it, and which launch loaded a kernel; and the latest.
Readers also keep every `ACCUMULATE_GRAD`, as their counts give the model's parameters.
Whether the margins were enough is for `analysis/timeline/excerpts.py` to say.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracekit.model.excerpt import Excerpt

MARGIN_NS = 10**9
_NO_TIME = -(2**63)
_PRIME = 1_000_003

Column = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]


class Sieve:
    """The window counts from the trace's first event. That comes early in a file, so the first so far stands for it."""

    def __init__(self, start_ns: int, end_ns: int | None) -> None:
        self._start_ns, self._end_ns = start_ns, end_ns
        self._origin_ns = 2**63 - 1
        self._earliest_ns: dict[tuple[str, int], int] = {}  # By table and kind.
        self._since_ns: int | None = None
        self._until_ns: int | None = None
        self.dropped = 0

    @property
    def excerpt(self) -> Excerpt | None:
        return Excerpt(self._since_ns, self._until_ns) if self.dropped else None

    def notice(self, starts: Column, ends: Column) -> None:
        """Any of these may be the trace's first event."""
        if len(timed := starts[_has_length(starts, ends)]):
            self._origin_ns = min(self._origin_ns, int(timed.min()))

    def keeps(
        self, table: str, starts: Column, ends: Column, kind: Sequence[Column], wanted: Flags | None = None
    ) -> Flags:
        """Of events that were noticed. Those of one `kind` agree in those columns.

        Marks, ranges that never closed and those that are `wanted` are kept wherever they lie.
        """
        timed = _has_length(starts, ends) if wanted is None else _has_length(starts, ends) & ~wanted
        since_ns = self._origin_ns + self._start_ns - MARGIN_NS
        far = timed & (ends < since_ns)
        if far.any():
            self._since_ns = since_ns if self._since_ns is None else self._since_ns  # The origin never gets later.
        if self._end_ns is not None and (late := timed & (starts > self._origin_ns + self._end_ns + MARGIN_NS)).any():
            self._until_ns = self._origin_ns + self._end_ns + MARGIN_NS
            far |= late
        if len(rows := np.flatnonzero(far)):
            far[rows[self._earliest_of_kind(table, starts[rows], [column[rows] for column in kind])]] = False
            far[rows[ends[rows].argmax()]] = False
        self.dropped += int(np.count_nonzero(far))
        return ~far

    def _earliest_of_kind(self, table: str, starts: Column, columns: Sequence[Column]) -> list[int]:
        kinds = np.zeros(len(starts), np.int64)
        for column in columns:
            kinds = kinds * _PRIME + column
        by_time = np.argsort(starts, kind="stable")
        found = []
        for row in by_time[np.unique(kinds[by_time], return_index=True)[1]].tolist():
            key, start_ns = (table, int(kinds[row])), int(starts[row])
            if key not in self._earliest_ns or start_ns < self._earliest_ns[key]:
                self._earliest_ns[key] = start_ns
                found.append(row)
        return found


def _has_length(starts: Column, ends: Column) -> Flags:
    has_length: Flags = (starts < ends) & (starts != np.int64(_NO_TIME))
    return has_length
