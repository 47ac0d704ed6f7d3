"""Whether the excerpt that was read for a `--window` tells of that window what the whole trace would."""

import polars as pl

from tracekit.analysis.frames import ints, per_name
from tracekit.analysis.linking import vocabulary
from tracekit.analysis.timeline import Timeline
from tracekit.model.excerpt import Excerpt


def suffices(timeline: Timeline, start_ns: int, end_ns: int | None) -> bool:
    """For the window between those times, which count from the trace's first event."""
    excerpt, threads = timeline.recording.excerpt, timeline.links.threads
    if excerpt is None:
        return True
    end_ns = threads.origin_ns + (threads.width_ns if end_ns is None else end_ns)
    start_ns += threads.origin_ns
    return (
        not _needs_distant_events(timeline, start_ns, end_ns)
        and _holds_what_led_to_it(timeline, excerpt, start_ns, end_ns)
        and _holds_the_forward_passes(timeline, excerpt, start_ns, end_ns)
        and _holds_what_came_of_it(timeline, excerpt, start_ns, end_ns)
    )


def _needs_distant_events(timeline: Timeline, start_ns: int, end_ns: int) -> bool:
    """A capture's runs, the owners of blocks of memory, a clock's error and a graph's eager twins may lie anywhere."""
    recording = timeline.recording
    if recording.manifest or len(recording.allocations) or timeline.links.is_repaired:
        return True
    replayed = timeline.gpu_ops.select("kind", "role", "launch_ns").filter(kind="kernel", role="graph")
    return replayed["launch_ns"].is_between(start_ns, end_ns).any()


def _holds_what_led_to_it(timeline: Timeline, excerpt: Excerpt, start_ns: int, end_ns: int) -> bool:
    """The launch of all that was still queued as it began, and the time since a stall that its idle time is due to."""
    if excerpt.since_ns is None:
        return True
    during = (pl.col("end_ns") > start_ns) & (pl.col("start_ns") <= end_ns)
    # Managed memory is copied with no launch.
    may_be_launched = pl.col("source_memory").ne_missing("managed") & pl.col("target_memory").ne_missing("managed")
    lacks_launch = timeline.gpu_ops.select((during & may_be_launched & pl.col("api_call").is_null()).any()).item()
    stalls = timeline.stalls[timeline.idle.filter(during, cause="stall")["stall"]]
    return excerpt.since_ns < start_ns and not lacks_launch and not (stalls["end_ns"] < excerpt.since_ns).any()


def _holds_the_forward_passes(timeline: Timeline, excerpt: Excerpt, start_ns: int, end_ns: int) -> bool:
    """A backward pass has the modules and source lines of the ops that made its nodes, which are numbered in turn."""
    if excerpt.since_ns is None or not (timeline.has_modules or len(timeline.recording.python_calls)):
        return True
    ops = timeline.spans.drop_nulls("sequence").filter(pl.col("start_ns").is_between(excerpt.since_ns, end_ns))
    is_node = per_name(ops["name"], vocabulary.is_autograd, pl.Boolean)
    ops = ops.with_columns(is_node=is_node, is_forward=~timeline.origins.nodes.is_inside(ints(ops, "at")))
    first_run = pl.col("sequence").filter("is_node", pl.col("end_ns") > start_ns).min()
    first_made = pl.col("sequence").filter("is_forward").min()
    whole = ops.group_by("process").agg(is_whole=first_run.is_null() | (first_made <= first_run).fill_null(False))
    return whole["is_whole"].all()


def _holds_what_came_of_it(timeline: Timeline, excerpt: Excerpt, start_ns: int, end_ns: int) -> bool:
    """The kernel of each launch, the op that ends each GPU's last gap, and all idle time that a stall caused."""
    if excerpt.until_ns is None:
        return True
    links, threads = timeline.links, timeline.links.threads
    lost_ns = threads.origin_ns + links.launches_without_work % threads.width_ns
    if ((lost_ns >= (excerpt.since_ns or threads.origin_ns)) & (lost_ns <= end_ns)).any():
        return False
    goes_on = (pl.col("launch_ns") >= end_ns) & (pl.col("start_ns") <= excerpt.until_ns)
    if not timeline.gpu_ops.group_by("process", "gpu").agg(goes_on=goes_on.any())["goes_on"].all():
        return False
    stalls = timeline.stalls[timeline.idle.filter(pl.col("end_ns") > excerpt.until_ns, cause="stall")["stall"]]
    return not (stalls["start_ns"] <= end_ns).any()
