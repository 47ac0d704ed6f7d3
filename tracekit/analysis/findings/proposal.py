"""What a finder returns: the evidence, and what the fix would do. `pricing.py` makes a finding of it."""

from functools import cached_property

import numpy as np
import polars as pl
from msgspec import Struct

from tracekit.analysis.findings.finding import Place, Saving
from tracekit.analysis.intervals import Bools
from tracekit.analysis.replay import Replay
from tracekit.analysis.replay.step_graph import Reals, StepGraph


class OnStep(Struct, frozen=True):
    """An effect on a replayed step. `events` place the finding: rows of `Nodes.frame`, each with a `weight`."""

    replay: Replay
    events: pl.DataFrame


class WholeChange(OnStep, frozen=True):
    """The proposal's `change` is made on every rank, after whatever must come before it."""

    after: tuple[str, ...] = ()  # Changes without which it wins little, and which are taken to be made.


class NewGraph(OnStep, frozen=True, dict=True):
    """The rank's step becomes this."""

    after: StepGraph
    # For a cause, after which other changes are priced:
    becomes: str | None = None  # The category of the kernels that it puts in place of others.
    rules_out: tuple[str, ...] = ()  # Changes that cannot work on this program.

    @cached_property
    def touched(self) -> Bools:
        before, after = self.replay.graph, self.after
        retimed: Bools = (before.host_ns != after.host_ns) | (before.gpu_ns != after.gpu_ns)
        return retimed | np.not_equal(before.awaits, after.awaits)


class AcrossRanks(OnStep, frozen=True):
    """The finder has compared replays of other ranks, or of other edges between them."""

    saving_ns: float


class ShorterOps(Struct, frozen=True):
    """Each of these rows of `timeline.gpu_ops` takes its `saved_ns` less."""

    ops: pl.DataFrame


class KnownSaving(Struct, frozen=True):
    """A capture has measured it, or there is none to be had. `ops` are rows of `timeline.gpu_ops`."""

    ops: pl.DataFrame
    saving: Saving
    calls: int | None = None  # Unless it occurs once for each op.
    place: Place | None = None  # Unless the ops tell.


class Proposal(Struct, frozen=True):
    """The fields but `effect` and `source` become those of its `Finding`."""

    kind: str
    evidence: object
    effect: OnStep | ShorterOps | KnownSaving
    change: str | None = None
    subject: str = ""
    at_most: bool = False
    out_of_reach: bool = False
    family: str | None = None
    source: str | None = None  # For a trace with no stacks.
    cause: str | None = None

    @property
    def after_changes(self) -> tuple[str, ...]:
        return self.effect.after if isinstance(self.effect, WholeChange) else ()

    @property
    def replay(self) -> Replay | None:
        return self.effect.replay if isinstance(self.effect, OnStep) else None


def weighted(replay: Replay, weights_ns: Reals) -> pl.DataFrame:
    """The nodes that have a weight, as an effect's events."""
    return replay.nodes.frame.with_columns(weight=weights_ns).filter(weights_ns > 0)
