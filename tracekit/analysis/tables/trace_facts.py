"""What holds for a trace as a whole, whether it is one recording or many."""

import polars as pl
from msgspec import Struct, field
from msgspec.structs import replace

from tracekit.analysis.frames import DURATION
from tracekit.analysis.timeline import Timeline
from tracekit.model.frameworks import Platform
from tracekit.model.manifest import Manifest
from tracekit.model.ncu_metrics import Capability
from tracekit.model.profilers import Profiler

_UNMATCHED = (pl.col("role") == "graph") & pl.col("hbm_source").ne_missing("shapes")


class TraceFacts(Struct, frozen=True):
    profiler: Profiler
    manifest: Manifest | None
    has_host: bool
    has_work: bool
    has_shapes: bool
    has_durations: bool  # Nsight Compute's results may lack them.
    has_stacks: bool
    has_counters: bool
    in_pytorch: bool
    in_jax: bool
    platform: Platform
    capability: Capability  # Of its first GPU.
    mostly_unmatched_graphs: bool  # Most kernels were replayed from graphs, and have no eager twin.
    narrowed: bool
    unattributed: bool
    launch_blocking: bool
    partial: bool
    warnings: list[str] = field(default_factory=list)
    one_run: bool = True  # False where its ranks cannot have run together.

    @classmethod
    def of(cls, timeline: Timeline) -> "TraceFacts":
        sourced = timeline.with_traffic(timeline.gpu_ops, "hbm_source")
        return cls(
            profiler=timeline.recording.profiler,
            manifest=timeline.recording.manifest,
            has_host=timeline.has_host,
            has_work=len(timeline.gpu_ops) > 0,
            has_shapes=timeline.has_shapes,
            has_durations=timeline.has_clock or timeline.gpu_ops.select(DURATION.sum()).item() > 0,
            has_stacks=len(timeline.recording.python_calls) > 0,
            has_counters=timeline.counters is not None,
            in_pytorch=timeline.links.is_pytorch,
            in_jax=timeline.links.is_jax,
            platform=timeline.platform,
            capability=next(timeline.links.gpus.select("compute_major", "compute_minor").iter_rows(), (None, None)),
            mostly_unmatched_graphs=2 * sourced.select(_UNMATCHED.sum()).item() > len(timeline.gpu_ops),
            narrowed=bool(timeline.windows),
            unattributed=timeline.unattributed,
            launch_blocking=timeline.launch_blocking,
            partial=timeline.recording.partial,
            warnings=timeline.warnings,
        )

    @classmethod
    def of_several(cls, each: list["TraceFacts"]) -> "TraceFacts":
        """A rank that used no GPU does not make the others' figures unknown."""
        working = [facts for facts in each if facts.has_host or facts.has_work] or each
        return replace(
            working[0],
            manifest=each[0].manifest if len(each) == 1 else None,
            has_host=all(facts.has_host for facts in working),
            has_work=any(facts.has_work for facts in each),
            has_counters=any(facts.has_counters for facts in each),
            unattributed=any(facts.unattributed for facts in each),
            launch_blocking=any(facts.launch_blocking for facts in each),
            partial=any(facts.partial for facts in each),
            warnings=[],
            one_run=True,
        )
