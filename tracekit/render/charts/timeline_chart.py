"""The host above, the GPU below, and the launches that join them."""

import polars as pl
from matplotlib.axes import Axes

from tracekit.analysis.frames import DURATION
from tracekit.analysis.linking import nesting
from tracekit.analysis.timeline import Timeline
from tracekit.analysis.timeline.lane_model import LaneModel
from tracekit.analysis.trace_analysis import Analysis
from tracekit.errors import TracekitError
from tracekit.model import units
from tracekit.render import shared_columns
from tracekit.render.charts import style
from tracekit.render.charts.lanes import Lanes
from tracekit.render.charts.window import Window
from tracekit.render.document import Row

_MOST_GPUS = 4
_MOST_THREADS = 3
_MOST_LEVELS = 3
_THREAD = ["process", "thread"]
_TIMES = ["start_ns", "end_ns"]


def _opened(analysis: Analysis) -> Timeline:
    return analysis.recordings.first().timeline


def timeline(
    analysis: Analysis, ax: Axes | None = None, *, start_ns: int | None = None, end_ns: int | None = None
) -> Axes:
    """All the GPU work, or that between two times on the tables' clock. Of a job's files, the first is shown."""
    opened = _opened(analysis)
    ops = opened.gpu_ops
    if ops.is_empty() or not opened.has_clock:
        return style.nothing(ax, "The trace has no timeline of GPU work.")
    first_ns, last_ns = ops.select(pl.min_horizontal("launch_ns", "start_ns").min(), pl.max("end_ns")).row(0)
    if start_ns is None:
        start_ns = first_ns
    if end_ns is None:
        end_ns = max(last_ns, first_ns + 1)
    if end_ns <= start_ns or end_ns < first_ns or start_ns > last_ns:
        raise TracekitError(f"nothing lies between start_ns and end_ns: the GPU work runs from {first_ns} to {last_ns}")
    busiest = ops.group_by("gpu").agg(ns=DURATION.sum()).sort(-pl.col("ns"), "gpu")["gpu"]
    xlabel = "since the first launch"
    if len(busiest) > _MOST_GPUS:
        xlabel += f" · the {_MOST_GPUS} busiest of {len(busiest):,} GPUs"
    window = Window(int(start_ns), int(end_ns), first_ns)
    return _draw(opened, ax, window, sorted(busiest.head(_MOST_GPUS)), xlabel)


def _worst_stalls(analysis: Analysis) -> pl.DataFrame:
    """The costliest stall of each cause and place, for the places that cost most in all."""
    place = ["cause", "range", "op", "source"]
    stalls = _opened(analysis).stalls_with_cost.with_columns(
        count=pl.len().over(place), total_ns=pl.sum("idle_caused_ns").over(place)
    )
    ranked = stalls.sort("total_ns", "idle_caused_ns", "host_wait_ns", descending=True, maintain_order=True)
    return ranked.unique(place, keep="first", maintain_order=True)


def stall(analysis: Analysis, ax: Axes | None = None, *, nth: int = 0) -> Axes:
    """A close-up of the worst stall at the place that cost most; `nth` counts on through the places."""
    opened, ranked = _opened(analysis), _worst_stalls(analysis)
    if not 0 <= nth < len(ranked) or opened.gpu_ops.is_empty():
        found = f"has stalls at {units.counted(len(ranked), 'place')}" if len(ranked) else "has no stalls"
        return style.nothing(ax, f"The trace {found if opened.has_host else 'does not show stalls'}.")
    row = ranked.row(nth, named=True)
    gpu = row["gpu"] if row["gpu"] >= 0 else opened.gpu_ops["gpu"][0]
    window = _around_stall(row, opened.idle.filter(gpu=gpu, cause="stall"))
    cost = f"waited {units.duration(row['host_wait_ns'])} and idled the GPU for {units.duration(row['idle_caused_ns'])}"
    return _draw(opened, ax, window, [gpu], f"since the end of the stall, which {cost}", close_up=True)


def _around_stall(stall: Row, stall_idle: pl.DataFrame) -> Window:
    """The end of the wait, and the idle time that it caused. Zero is the end of the stall."""
    charged = stall_idle.filter(pl.col("end_ns") > stall["start_ns"]).sort("start_ns")
    # Stop at nine tenths of the cost: the last short gaps may come much later.
    charged = charged.filter(DURATION.cum_sum() - DURATION < 0.9 * stall["idle_caused_ns"])
    idle_until_ns = max(charged["end_ns"][-1] - stall["end_ns"], 0) if len(charged) else 0
    wait_ns = stall["end_ns"] - stall["start_ns"]
    after_ns = max(int(1.35 * idle_until_ns), 100_000) if idle_until_ns else max(wait_ns // 2, 50_000)
    before_ns = max(min(wait_ns * 5 // 4, 2 * after_ns), after_ns // 3)
    return Window(stall["end_ns"] - before_ns, stall["end_ns"] + after_ns, zero_ns=stall["end_ns"])


def _draw(
    opened: Timeline, ax: Axes | None, window: Window, gpus: list[int], xlabel: str, close_up: bool = False
) -> Axes:
    """A picture has little room, so it merges the streams of a GPU, and the launches and stalls of a host's threads."""
    model = LaneModel(opened)
    range_names = opened.links.spans.calls.select(pl.col("name").filter(kind="range")).to_series()
    lanes = Lanes(style.axes(ax, 4.0), window, range_names.unique(maintain_order=True))
    most_levels = {"range": _MOST_LEVELS if len(gpus) == 1 else 1}
    if close_up:
        most_levels["op"] = 1
    all_ops = model.gpu_ops.select(*_TIMES, "gpu", "kind", "name", "communication", "process", "launched_ns")
    notes, processes_above = [xlabel], None
    for gpu in gpus:
        ops = all_ops.filter(gpu=gpu)
        processes = ops["process"].unique().sort().to_list()
        if processes != processes_above:
            notes += _host(lanes, model, window, processes, most_levels)
        processes_above = processes
        has_launches = ops["launched_ns"].count() > 0
        if has_launches:
            lanes.arrows(ops)
        title = model.short_gpu_title(gpu)
        _gpu_work(lanes, title, window.clip(ops))
        _gpu_idle(lanes, title, window.clip(model.idle.filter(gpu=gpu)), window)
        lanes.spans(f"{title} ranges", window.clip(model.gpu_ranges.filter(gpu=gpu)))
        if has_launches:
            lanes.lead(window.lead_ns(ops))
        if gpu != gpus[-1]:
            lanes.gap()
    return lanes.finish(" · ".join(dict.fromkeys(notes)))


def _host(
    lanes: Lanes, model: LaneModel, window: Window, processes: list[int], most_levels: dict[str, int]
) -> list[str]:
    """Draw the lanes of some processes, with so many levels of each kind of span, and say what was left out."""
    theirs = pl.col("process").is_in(processes)
    spans = window.clip(model.spans.drop("inputs").filter(theirs))
    left_out = []
    for kind, levels in most_levels.items():
        own = spans.filter(kind=kind)
        threads = own.group_by(_THREAD).agg(ns=DURATION.sum()).sort(-pl.col("ns"), *_THREAD).select(_THREAD).rows()
        if len(threads) > _MOST_THREADS:
            left_out.append(f"{kind}s of {_MOST_THREADS} of {len(threads):,} threads")
        for process, thread in threads[:_MOST_THREADS]:
            title = f"host {kind}s" if len(threads) == 1 else f"{kind}s, thread {thread}"
            for level in nesting.levels(own.filter(process=process, thread=thread), levels):
                if lanes.spans(title, level, tinted=kind == "range"):
                    title = ""  # Only the first level that is drawn has one.
    if model.timeline.has_host:
        launches = window.clip(model.launches.filter(theirs).select(*_TIMES, "blocked"))
        calls = {
            ("launch", style.TEAL): launches.filter(~pl.col("blocked")),
            ("launch into a full queue", "#1f6f80"): launches.filter("blocked"),
            ("stall", style.RED): window.clip(model.stalls.filter(theirs)),
        }
        lanes.activity("host calls", calls)
    return left_out


def _gpu_work(lanes: Lanes, title: str, ops: pl.DataFrame) -> None:
    communication, copies = ops["communication"], ops["kind"].is_in(["copy", "memset"])
    work = {
        ("kernel", style.BLUE): ops.filter(~communication & ~copies),
        ("copy or memset", style.GREEN): ops.filter(copies),
    }
    if communication.any():
        lanes.activity(f"{title} compute", work, 1.2)
        lanes.activity("communication", {("kernel", style.BLUE): ops.filter(communication)})
    else:
        lanes.activity(f"{title} busy", work, 1.2)


def _gpu_idle(lanes: Lanes, title: str, idle: pl.DataFrame, window: Window) -> None:
    """Causes are told by colour, not written on the bars. One too brief to see stays out of the legend."""
    causes = {}
    for cause, color in style.CAUSES.items():
        gaps = idle.filter(name=cause).select(_TIMES)
        if gaps.select(DURATION.sum()).item() > window.slice_ns / 4:
            causes[shared_columns.IDLE_WORDS[cause], color] = gaps
    lanes.activity(f"{title} idle", causes, 1.2)
