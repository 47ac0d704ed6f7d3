"""Builds the timeline of a recording."""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import astuple, replace

from tracekit.analysis import traffic
from tracekit.analysis.frames import ids, ints, per_name, side_by_side
from tracekit.analysis.linking import vocabulary
from tracekit.analysis.linking.links import Links, link
from tracekit.analysis.origins import Origins, instructions
from tracekit.analysis.timeline import (
    Peaks,
    Timeline,
    caveats,
    communication,
    graph_captures,
    graph_twins,
    host_activity,
    idle,
    launch_queue,
    stalls,
)
from tracekit.analysis.traffic.distinct_launches import distinct_rows
from tracekit.loading.sources import Loaded


def build(loaded: Loaded, peaks: Peaks) -> Timeline:
    recording = loaded.recording
    links = link(recording)
    host, gpu = side_by_side(
        len(links.gpu_ops), partial(_host_side, links, recording.overhead), partial(_gpu_side, links, loaded, peaks)
    )
    links = host.links
    origins = Origins(recording, links)
    ops = links.gpu_ops.with_columns(gpu.estimates.like, gpu.collectives)
    has_clock = recording.profiler.has_clock
    timeline = Timeline(
        recording=recording,
        links=links,
        peaks=peaks,
        gpu_ops=ops,
        alike=gpu.estimates.alike,
        spans=links.spans.calls,
        stalls=host.stalls.hstack(origins.stacks.around(ints(host.stalls, "at"), ints(host.stalls, "owner_at"))),
        idle_time=idle.IdleTime(links, host.stalls, host.activities),
        launch_blocking=has_clock and launch_queue.were_blocking(ops),
        warnings=[],
        activities=host.activities,
        origins=origins,
        given_counters=loaded.given_counters,
        counters=loaded.counters,
        given_eager=loaded.eager,
    )
    # At an excerpt's edges, launches and kernels lack each other. Its caveats are those of its window, once narrowed.
    doubts = [] if recording.excerpt else [*(links.warnings if has_clock else []), *caveats.of(timeline)]
    timeline = replace(timeline, warnings=[*recording.warnings, *doubts, *gpu.warnings])
    if len(recording.instructions):
        return _with_instructions(timeline)
    if not loaded.eager:
        return _with_twins(timeline, None)
    eager = graph_captures.with_kernels(loaded.eager, timeline.gpu_ops)
    return _with_twins(timeline, build(Loaded(eager, None, None), peaks))


class _HostSide(NamedTuple):
    links: Links  # With the columns of the launch queue.
    stalls: pl.DataFrame
    activities: host_activity.Activities


def _host_side(links: Links, overhead: pl.DataFrame) -> _HostSide:
    overhead = overhead.with_columns(cause=per_name(overhead["name"], vocabulary.overhead_cause, pl.String))
    links = replace(links, gpu_ops=launch_queue.describe(links.gpu_ops, overhead))
    return _HostSide(links, stalls.find(links), host_activity.activities(links, overhead))


class _GpuSide(NamedTuple):
    estimates: traffic.Traffic
    collectives: pl.Series
    warnings: list[str]


def _gpu_side(links: Links, loaded: Loaded, peaks: Peaks) -> _GpuSide:
    given = {"peak_bandwidth": peaks.bandwidth_gb_s, "peak_flops": peaks.tflop_s}
    manifest = loaded.recording.manifest
    estimates, notes = traffic.estimate(
        links.gpu_ops, links.spans.calls, links.gpus, manifest, loaded.counters, **given
    )
    return _GpuSide(estimates, communication.collectives(links), notes)


def _with_instructions(timeline: Timeline) -> Timeline:
    """Kernels take the op, bytes and FLOPs that the compiler states, in a graph or not."""
    stated, gpus = timeline.recording.instructions, timeline.links.gpus
    ops = timeline.gpu_ops.with_columns(instructions.executions(timeline.gpu_ops, stated))
    ops = traffic.of_instructions(timeline.with_traffic(ops), stated, gpus, *astuple(timeline.peaks))
    alike, like = traffic.Traffic.of(ops, ops)
    ops = ops.drop(traffic.COLUMNS).with_columns(like)
    return replace(timeline, gpu_ops=ops, alike=alike, instructions=instructions.Instructions(stated))


def _with_twins(timeline: Timeline, eager: Timeline | None) -> Timeline:
    """A graph's kernels take the op, bytes and FLOPs of their twins, in the `eager` trace or else in this one."""
    ops, twins_from = timeline.gpu_ops, eager or timeline
    if not ops["role"].eq_missing("graph").any() and eager is None:
        return timeline
    twin = graph_twins.find(ops, twins_from.gpu_ops)
    if eager and (problem := graph_twins.problem(ops, twin)):
        return replace(timeline, warnings=[*timeline.warnings, problem])
    if (twin < 0).all():
        return timeline
    rows, numbers = np.unique(twin[twin >= 0], return_inverse=True)
    twin[twin >= 0] = numbers
    eager_ops = twins_from.with_traffic(twins_from.gpu_ops[rows])
    ops = ops.with_columns(twin=ids(twin))
    examples, like = distinct_rows(ops.select("like", "twin"))
    heirs = timeline.with_traffic(ops[examples])
    heirs = traffic.inherited(heirs, eager_ops, timeline.links.gpus, *astuple(timeline.peaks))
    inherited = traffic.Traffic.of(heirs, heirs, like)
    return replace(
        timeline,
        gpu_ops=ops.with_columns(inherited.like, op=heirs["op"][inherited.like]),
        alike=inherited.alike,
        twins=twins_from.describe(eager_ops),
        twin_modules=twins_from.origins.modules.instances(),
    )
