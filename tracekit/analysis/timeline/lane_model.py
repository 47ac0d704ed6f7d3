"""The lanes of a timeline, for whatever draws or exports one.

    group                 lane                       events
    host 4711             thread 4711                `spans` (ranges and ops) and `api_calls`, nested
                          stalls of thread 4711      `stalls`
                          Python on thread 4711      `python_calls`, nested
    GPU 0 (…)             modules                    `gpu_modules`, nested
                          ranges on stream 7         `stream_ranges`
                          stream 7                   `gpu_ops`
                          idle                       `idle`

Every frame of events has `start_ns`, `end_ns`, a `kind` and a `name`. Those of a host have their `process` and
`thread`; those of a GPU have their `gpu` and, but for modules and idle time, their `stream`. Each is made on
first use.

A view with room for every lane takes the `layout`, or with Python and modules the `full_layout`. A smaller one merges
threads and streams as it sees fit, and has `launches` and `gpu_ranges` for that.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from tracekit.analysis.frames import IS_KERNEL, ints, ordered, per_name
from tracekit.analysis.intervals import Ints
from tracekit.analysis.kernels import names
from tracekit.analysis.linking import nesting
from tracekit.analysis.linking.links import CALL_TIES
from tracekit.analysis.linking.threads import inside
from tracekit.analysis.origins.module_paths import SEPARATOR
from tracekit.analysis.timeline import Timeline
from tracekit.model import units

_TRAFFIC = ["hbm_bytes", "hbm_source", "flops", "bound", "fits_l2"]
_TIMES = ["start_ns", "end_ns"]
_THREAD = ["process", "thread"]


class _LaneKind(NamedTuple):
    title: str
    on_gpu: bool
    numbered_by: str | None  # The column of events that tells lanes of this kind apart.
    events: tuple[str, ...]  # The frames that fill it. Of two events with the same times, the earlier frame's is outer.


# From top to bottom: each thread above its stalls, each stream below its ranges, and idle time last.
_LANE_KINDS = {
    "thread": _LaneKind("thread", on_gpu=False, numbered_by="thread", events=("spans", "api_calls")),
    "stalls": _LaneKind("stalls of thread", on_gpu=False, numbered_by="thread", events=("stalls",)),
    "python": _LaneKind("Python on thread", on_gpu=False, numbered_by="thread", events=("python_calls",)),
    "modules": _LaneKind("modules", on_gpu=True, numbered_by=None, events=("gpu_modules",)),
    "ranges": _LaneKind("ranges on stream", on_gpu=True, numbered_by="stream", events=("stream_ranges",)),
    "stream": _LaneKind("stream", on_gpu=True, numbered_by="stream", events=("gpu_ops",)),
    "idle": _LaneKind("idle", on_gpu=True, numbered_by=None, events=("idle",)),
}
_FRAMES = [name for kind in _LANE_KINDS.values() for name in kind.events]
_OF_THE_PROGRAM = ("python_calls", "gpu_modules")
_MODULE_LEVELS = 8
_LANES = pl.Schema(
    {
        "group": pl.Int64(),  # Of one host process or one GPU. They are numbered from the top.
        "group_title": pl.String(),
        "rank": pl.Int64(),  # As the recording has it. A job may number it anew.
        "process": pl.Int64(),  # Null on a GPU.
        "gpu": pl.Int64(),  # Null on a host.
        "kind": pl.Enum(list(_LANE_KINDS)),
        "number": pl.Int64(),  # Of the thread or stream.
        "overflow": pl.Int64(),  # From 1 on, the lane takes what would straddle another event's end in the lane above.
        "title": pl.String(),
    }
)


class Layout(NamedTuple):
    lanes: pl.DataFrame  # From top to bottom. None is empty.
    events: dict[str, pl.DataFrame]  # By the frame's name, with each event's `lane`, a row of `lanes`, and its `depth`.


class _Group(NamedTuple):
    on_gpu: bool
    owner: int | None  # The `gpu`, or the host's `process`.


class _Lane(NamedTuple):
    group: _Group
    kind: str
    number: int | None

    def position(self) -> tuple[int, ...]:
        """Hosts come before GPUs, and a group's lanes go by thread or stream."""
        kind_position = list(_LANE_KINDS).index(self.kind)
        return self.group.on_gpu, self.group.owner or 0, self.kind == "idle", self.number or 0, kind_position


class LaneModel:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline

    @cached_property
    def spans(self) -> pl.DataFrame:
        return self.timeline.spans.select(*_TIMES, *_THREAD, "kind", "name", "inputs")

    @cached_property
    def api_calls(self) -> pl.DataFrame:
        """All of them, even the queries that no analysis needs. `row` is the recording's."""
        links = self.timeline.links
        calls = ordered(self.timeline.recording.api_calls.with_row_index("row"), "start_ns", CALL_TIES)
        calls = links.threads.own(links.threads.locate(calls))
        calls = calls.filter(~inside(links.runner, calls), *(inside(window, calls) for window in self.timeline.windows))
        return calls.select(*_TIMES, *_THREAD, "name", "row", kind=pl.lit("api", pl.Categorical))

    @cached_property
    def python_calls(self) -> pl.DataFrame:
        links = self.timeline.links
        calls = links.threads.own(links.threads.locate(self.timeline.recording.python_calls))
        calls = calls.filter(~inside(links.runner, calls), *(inside(window, calls) for window in self.timeline.windows))
        return calls.select(*_TIMES, *_THREAD, "name", kind=pl.lit("python", pl.Categorical))

    @cached_property
    def launches(self) -> pl.DataFrame:
        """The API calls that put work on a GPU, by `process` alone, and whether a full queue `blocked` each."""
        return (
            self.timeline.gpu_ops.select("leading", "process", "blocked", "api", "launch_ns", "launched_ns")
            .filter("leading")
            .select(
                "process",
                "blocked",
                start_ns="launch_ns",
                end_ns="launched_ns",
                kind=pl.lit("api", pl.Categorical),
                name="api",
            )
        )

    @cached_property
    def stalls(self) -> pl.DataFrame:
        """Named by their cause."""
        details = ["api", "range", "op", "source", "host_wait_ns", "idle_caused_ns"]
        return self.timeline.stalls_with_cost.select(*_TIMES, *_THREAD, *details, kind=pl.lit("stall"), name="cause")

    @cached_property
    def gpu_ops(self) -> pl.DataFrame:
        """The timeline's, row for row, under their short names."""
        ops = self.timeline.with_traffic(self.timeline.gpu_ops, *_TRAFFIC)
        return ops.select(
            *(*_TIMES, "gpu", "stream", "kind", "process", "launch_ns", "launched_ns", "range_call", "op", "queue_ns"),
            *(*_TRAFFIC, "bytes"),
            name=per_name(ops["name"], names.short_name, pl.Categorical),
            full_name="name",
            range=self.timeline.links.spans.names(ops["range_call"]),
            communication=pl.col("collective").is_not_null(),
        )

    @cached_property
    def launch_of_op(self) -> pl.Series:
        """For each of `gpu_ops`, the row of its launch in `api_calls`, or null."""
        rows = self.api_calls.select("row").with_row_index("launch")
        launches = self.timeline.links.calls.select("row", api_call="id").join(rows, on="row")
        ops = self.timeline.gpu_ops.select("api_call")
        return ops.join(launches, on="api_call", how="left", maintain_order="left")["launch"]

    @cached_property
    def stream_ranges(self) -> pl.DataFrame:
        """Each call of a range, from the first to the last op that it launched itself on a stream."""
        return _ranges_over(self.gpu_ops, "gpu", "stream", "range_call")

    @cached_property
    def gpu_ranges(self) -> pl.DataFrame:
        """The same for a whole GPU, with no `stream`: a bar for each run of ops in a row from one call of a range.

        Communication is left out, because it runs beside the work of later ranges.
        """
        ops = self.gpu_ops.select(*_TIMES, "gpu", "range_call", "range").filter(~self.gpu_ops["communication"])
        return _ranges_over(ops.with_columns(run=pl.col("range_call").rle_id().over("gpu")), "gpu", "run")

    @cached_property
    def gpu_modules(self) -> pl.DataFrame:
        """At each depth, a bar over each run of kernels with one `module`, a path of classes, and one `phase`."""
        ops = self.timeline.gpu_ops
        kernels = ops.filter(IS_KERNEL, ~self.gpu_ops["communication"]) if self.timeline.has_modules else ops.clear()
        kernels = kernels.select(*_TIMES, "gpu").hstack(self.timeline.describe(kernels).select("module", "phase"))
        # Kernels on several streams overlap, and the bars must not.
        kernels = kernels.with_columns(end_ns=pl.min_horizontal("end_ns", pl.col("start_ns").shift(-1).over("gpu")))
        return pl.concat(_module_runs(kernels, depth) for depth in range(_MODULE_LEVELS))

    @cached_property
    def idle(self) -> pl.DataFrame:
        """Named by their cause, one of `IDLE_CAUSES`."""
        return self.timeline.idle.select(*_TIMES, "gpu", kind=pl.lit("idle", pl.Categorical), name="cause")

    def short_gpu_title(self, gpu: int) -> str:
        """With its rank only where the recording has several."""
        links = self.timeline.links
        rank, device = links.gpus.select("rank", "device").row(gpu)
        title = f"GPU {units.count(device)}"
        return f"rank {rank} {title}" if len(links.ranks) > 1 and rank is not None else title

    @cached_property
    def layout(self) -> Layout:
        """A lane for each thread and stream, in which events nest strictly."""
        return self._laid_out({name: getattr(self, name) for name in _FRAMES if name not in _OF_THE_PROGRAM})

    @cached_property
    def full_layout(self) -> Layout:
        return self._laid_out({name: getattr(self, name) for name in _FRAMES})

    def _laid_out(self, frames: dict[str, pl.DataFrame]) -> Layout:
        lane_of = {name: np.zeros(len(frame), np.int64) for name, frame in frames.items()}
        depth_of = {name: np.zeros(len(frame), np.int64) for name, frame in frames.items()}
        members = _members(frames)
        lanes: list[_Lane] = []
        overflows: list[int] = []
        for lane in sorted(members, key=_Lane.position):
            events = pl.concat(frames[name].select(_TIMES)[rows] for name, rows in members[lane].items())
            stacking = nesting.stack(ints(events, "start_ns"), ints(events, "end_ns"))
            first = 0
            for name, rows in members[lane].items():
                lane_of[name][rows] = len(lanes) + stacking.overflow[first : first + len(rows)]
                depth_of[name][rows] = stacking.depth[first : first + len(rows)]
                first += len(rows)
            for overflow in range(stacking.overflow.max() + 1):
                lanes.append(lane)
                overflows.append(overflow)
        placed = {name: frame.with_columns(lane=lane_of[name], depth=depth_of[name]) for name, frame in frames.items()}
        return Layout(self._describe(lanes, overflows), placed)

    def _describe(self, lanes: list[_Lane], overflows: list[int]) -> pl.DataFrame:
        group_numbers = {group: number for number, group in enumerate(dict.fromkeys(lane.group for lane in lanes))}
        groups = self._groups()
        thread_names = {(process, thread): name for process, thread, name in self.timeline.recording.threads.rows()}
        rows = []
        for lane, overflow in zip(lanes, overflows, strict=True):
            on_gpu, owner = lane.group
            title = _LANE_KINDS[lane.kind].title
            if lane.number is not None:
                title += f" {lane.number}"
            if not on_gpu and (thread_name := thread_names.get((owner, lane.number))):
                title += f" ({thread_name})"
            if overflow:
                title += ", overlapping"
            rows.append(
                {
                    "group": group_numbers[lane.group],
                    **groups.get(lane.group, {"group_title": f"host {owner}"}),  # One that launched nothing.
                    "process": None if on_gpu else owner,
                    "gpu": owner if on_gpu else None,
                    "kind": lane.kind,
                    "number": lane.number,
                    "overflow": overflow,
                    "title": title,
                }
            )
        return pl.DataFrame(rows, schema=_LANES)

    def _groups(self) -> dict[_Group, dict[str, object]]:
        """The `group_title` and `rank` of each."""
        links, groups = self.timeline.links, {}
        for process, rank in links.ranks.select("process", "rank").rows():
            groups[_Group(on_gpu=False, owner=process)] = {"group_title": f"host {process}", "rank": rank}
        for gpu, device, model, rank in links.gpus.select("gpu", "device", "name", "rank").rows():
            title = f"GPU {device} ({model})" if model else f"GPU {device}"
            groups[_Group(on_gpu=True, owner=gpu)] = {"group_title": title, "rank": rank}
        return groups


def _ranges_over(ops: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """A bar over each group of GPU ops, named by their range. Ops outside every range have none."""
    bars = ops.group_by(keys, maintain_order=True).agg(pl.min("start_ns"), pl.max("end_ns"), name=pl.first("range"))
    return bars.drop_nulls("name").with_columns(kind=pl.lit("gpu_range", pl.Categorical))


def _module_runs(kernels: pl.DataFrame, depth: int) -> pl.DataFrame:
    def ancestor(path: str) -> str | None:
        classes = path.split(SEPARATOR)
        return SEPARATOR.join(classes[: depth + 1]) if depth < len(classes) else None

    kernels = kernels.with_columns(module=per_name(kernels["module"], ancestor, pl.Categorical))
    runs = kernels.with_columns(run=pl.struct("module", "phase").rle_id().over("gpu")).drop_nulls("module")
    bars = runs.group_by("gpu", "run", maintain_order=True).agg(
        pl.first("module", "phase", "start_ns"), pl.max("end_ns")
    )
    name = per_name(bars["module"], lambda path: path.rpartition(SEPARATOR)[2], pl.Categorical)
    return bars.drop("run").with_columns(name=name, kind=pl.lit("module", pl.Categorical))


def _members(frames: dict[str, pl.DataFrame]) -> dict[_Lane, dict[str, Ints]]:
    """The rows that each lane takes from each frame."""
    members: dict[_Lane, dict[str, Ints]] = {}
    for kind_name, kind in _LANE_KINDS.items():
        for name in filter(frames.__contains__, kind.events):
            keys = frames[name].select(owner="gpu" if kind.on_gpu else "process", number=kind.numbered_by)
            for (owner, number), part in keys.with_row_index().partition_by("owner", "number", as_dict=True).items():
                members.setdefault(_Lane(_Group(kind.on_gpu, owner), kind_name, number), {})[name] = ints(part, "index")
    return members
