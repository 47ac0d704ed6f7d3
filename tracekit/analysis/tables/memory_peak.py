"""The peak of allocated memory, and who made what is live then."""

import polars as pl

from tracekit.analysis.linking.threads import inside
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.tables.declared import conformed, from_records
from tracekit.analysis.tables.trace_tables import TraceTables
from tracekit.analysis.timeline import Timeline
from tracekit.model import tables
from tracekit.model.tables.declaration import Part, Stack

PEAK = Part("memory_peak", Stack())
_PEAK = dict.fromkeys(["rank", "peak_memory_bytes", "peak_memory_at_ns", "reserved_memory_bytes"], pl.Int64)
_MAKER = ["module", "op", "phase"]


def highest(analysis: TraceTables) -> pl.DataFrame:
    """The row of the rank with the highest peak; one of nulls if no memory was recorded."""
    peaks = analysis.rows(PEAK)
    if peaks.is_empty():
        return pl.DataFrame([{}], schema=_PEAK)
    return peaks.sort("peak_memory_bytes", "rank", descending=[True, False]).head(1)


def _placed(timeline: Timeline) -> pl.DataFrame:
    """Every allocation and free, in order, with its `rank` and whether it is `selected`."""
    links = timeline.links
    events = timeline.recording.allocations.sort("start_ns", maintain_order=True)
    events = links.threads.own(links.threads.locate(events)).join(
        links.ranks, on="process", how="left", maintain_order="left"
    )
    selected = pl.all_horizontal(pl.lit(True), *(pl.Series(inside(window, events)) for window in timeline.windows))
    return events.with_columns(selected=selected).with_row_index("nth")


def _peak(events: pl.DataFrame) -> pl.DataFrame:
    return events.filter("selected").filter(pl.col("allocated_bytes") == pl.max("allocated_bytes")).head(1)


def peak_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    if analysed.timeline.recording.allocations.is_empty():
        return pl.DataFrame(schema=_PEAK)
    events = _placed(analysed.timeline)
    peak = _peak(events).select(
        "rank", "process", "device", peak_memory_bytes="allocated_bytes", peak_memory_at_ns="start_ns"
    )
    reserved = events.group_by("process", "device").agg(reserved_memory_bytes=pl.max("reserved_bytes"))
    return peak.join(reserved, on=["process", "device"], nulls_equal=True).drop("process", "device")


def memory_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    timeline, events = analysed.timeline, _placed(analysed.timeline)
    peak = _peak(events)
    if peak.is_empty():
        return from_records(tables.MEMORY, [])
    so_far = events.head(peak["nth"][0] + 1).join(
        peak, on=["process", "device"], how="semi", nulls_equal=True, maintain_order="left"
    )
    live = timeline.links.spans.attribute(
        so_far.unique("address", keep="last", maintain_order=True).filter(pl.col("bytes") > 0)
    )
    spans = timeline.links.spans
    live = live.with_columns(
        timeline.origins.places(live)["module"],
        timeline.origins.phases(live),
        op=spans.names(spans.outermost_op(live["op_call"])),
    )
    makers = live.group_by(pl.col(_MAKER).cast(pl.String)).agg(
        pl.sum("bytes"), blocks=pl.len().cast(pl.Int64), before_recording=False
    )
    before = peak.select(bytes=pl.col("allocated_bytes") - live["bytes"].sum(), before_recording=True)
    rows = pl.concat([makers, before], how="diagonal").with_columns(rank=pl.lit(peak["rank"][0], pl.Int64))
    return conformed(tables.MEMORY, rows)


def memory_table(analysis: TraceTables) -> pl.DataFrame:
    own = analysis.rows(tables.MEMORY).filter(pl.col("rank").eq_missing(highest(analysis)["rank"][0]))
    return own.sort(-pl.col("bytes"), *_MAKER)


def allocations_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    return _placed(analysed.timeline).filter("selected")
