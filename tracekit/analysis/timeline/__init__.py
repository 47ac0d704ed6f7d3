"""One recording's events, linked and explained. Every table is a summary of these."""

from collections.abc import Callable
from functools import cache, cached_property, partial

import numpy as np
import polars as pl
from msgspec import Struct

from tracekit.analysis import traffic
from tracekit.analysis.frames import beside, ints, taken_rows
from tracekit.analysis.kernels import names, resources
from tracekit.analysis.linking.links import Links
from tracekit.analysis.linking.threads import inside
from tracekit.analysis.origins import Origins, frameworks
from tracekit.analysis.origins.instructions import Instructions
from tracekit.analysis.timeline import backlog, host_activity
from tracekit.analysis.timeline.idle import IdleTime
from tracekit.model.frameworks import Platform
from tracekit.model.schema import Recording


class Peaks(Struct, frozen=True):
    """The user's figures for a GPU that tracekit does not know."""

    bandwidth_gb_s: float | None = None
    tflop_s: float | None = None


class Timeline(Struct, frozen=True, dict=True):
    recording: Recording
    links: Links
    peaks: Peaks
    gpu_ops: pl.DataFrame
    alike: pl.DataFrame  # `Traffic.alike`. Each op names its row as its `like`.
    spans: pl.DataFrame
    stalls: pl.DataFrame  # `stall` is the row that each has in the whole recording.
    idle_time: IdleTime
    launch_blocking: bool
    warnings: list[str]
    activities: host_activity.Activities
    origins: Origins
    counters: Recording | None  # Wherever they were kept. `counters_id` is a `correlation` of theirs.
    given_counters: Recording | None  # The same, if they came from a file of their own.
    given_eager: Recording | None
    twins: pl.DataFrame | None = None  # `describe` of the eager ops that `gpu_ops` names in its column `twin`.
    twin_modules: pl.DataFrame | None = None  # `ModulePaths.instances` of the trace that they are from.
    instructions: Instructions | None = None  # Those that `gpu_ops` names, with an `execution` for each run.
    windows: tuple[pl.DataFrame, ...] = ()  # The stretches of the threads' axis that it was narrowed to, in turn.
    whole: "Timeline | None" = None  # If it was narrowed to ranges, the timeline with the rest of each step.

    @property
    def has_clock(self) -> bool:
        """Nsight Compute replays kernels one by one: it knows how long each took, but not when."""
        return self.recording.profiler.has_clock

    @property
    def has_host(self) -> bool:
        """Without API calls, launches and stalls are unknown."""
        return self.has_clock and not self.recording.api_calls.is_empty()

    @property
    def unattributed(self) -> bool:
        """There is GPU work, but no launch to tell which range any of it belongs to."""
        return self.has_clock and 0 < len(self.links.gpu_ops) == self.links.gpu_ops["api_call"].null_count()

    @cached_property
    def idle(self) -> pl.DataFrame:
        """Its own of `IdleTime.pieces`."""
        pieces = self.idle_time.pieces if self.has_clock else self.idle_time.pieces.clear()
        for window in self.windows:
            pieces = pieces.filter(inside(window, pieces))
        return pieces

    @cached_property
    def stalls_with_cost(self) -> pl.DataFrame:
        """`stalls`, with their `idle_caused_ns`."""
        return self.stalls.with_columns(idle_caused_ns=self.idle_time.caused_ns[ints(self.stalls, "stall")])

    @cached_property
    def on_amd(self) -> bool:
        if self.recording.profiler.only_amd or any(map(resources.is_amd, self.links.gpus["name"])):
            return True
        return any(api.startswith("hip") for api in self.alike["api"].unique().drop_nulls())

    @cached_property
    def platform(self) -> Platform:
        return Platform(frameworks.detect(self.recording, self.links), self.on_amd)

    @cached_property
    def has_shapes(self) -> bool:
        described = (self.links.spans.calls, self.twins, self.recording.instructions)
        return any(frame is not None and frame["inputs"].count() for frame in described)

    @property
    def has_modules(self) -> bool:
        if self.instructions:
            return self.instructions.has_modules
        return not self.origins.modules.is_empty or (self.twins is not None and self.twins["module"].count() > 0)

    @cached_property
    def backlog_of(self) -> Callable[[int], backlog.Backlog]:
        """A process."""
        excerpt = self.recording.excerpt
        if excerpt and excerpt.since_ns is not None:  # The recording began long before.
            return lambda _: backlog.none(self.links)
        return cache(partial(backlog.of, self.links))

    @cached_property
    def short_names(self) -> dict[str, str]:
        return names.distinct_short_names(self.alike["name"].unique())

    @cached_property
    def phases(self) -> pl.Series:
        """Of each of `gpu_ops`."""
        return self.describe(self.gpu_ops)["phase"] if self.instructions else self.origins.phases(self.gpu_ops)

    @cached_property
    def counted(self) -> pl.DataFrame:
        """The rows of `alike` that `gpu_ops` name, with their `count`. Any sum over all ops is quicker from these."""
        count = np.bincount(self.gpu_ops["like"].to_numpy(), minlength=len(self.alike))
        return self.alike.with_columns(count=count).filter(count > 0)

    def with_traffic(self, ops: pl.DataFrame, *columns: str) -> pl.DataFrame:
        """Rows of `gpu_ops` with their bytes, FLOPs and bound: these of `traffic.COLUMNS`, or all."""
        return beside(ops, taken_rows(self.alike[list(columns or traffic.COLUMNS)], ops["like"]))

    def describe(self, events: pl.DataFrame) -> pl.DataFrame:
        """`Origins`' places, phases and arguments of rows of `gpu_ops`. A graph's kernel has its eager twin's."""
        origins = self.origins
        own = origins.places(events).hstack([*origins.arguments(events["op_call"]), origins.phases(events)])
        if self.instructions:
            return self.instructions.describe(events, own)
        if self.twins is None:
            return own
        inherited = self.twins.select(pl.all().gather(events["twin"]))
        inherited = inherited.with_columns(op_id=_replayed_op_id(inherited["op_id"], events["api_call"]))
        has_twin = events["twin"].is_not_null()
        return pl.DataFrame([inherited[name].zip_with(has_twin, own[name]) for name in own.columns])


def _replayed_op_id(twin_op_id: pl.Series, graph_launch: pl.Series) -> pl.Series:
    """Each replay of a graph is another call of the twin's op, so the id is made of both. It is negative, which the
    ids of recorded calls never are.
    """
    return -1 - (graph_launch.cast(pl.Int64) * 2**32 + twin_op_id)
