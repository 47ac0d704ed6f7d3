"""The public event tables."""

from itertools import islice

import numpy as np
import polars as pl

from tracekit.analysis.frames import DURATION, ids, ints, ordered, per_name
from tracekit.analysis.intervals import last_at_or_before, pick
from tracekit.analysis.kernels import classifier
from tracekit.analysis.linking.links import CALL_TIES
from tracekit.analysis.linking.threads import extent, inside
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.tables import declared
from tracekit.analysis.timeline import Timeline
from tracekit.model import tables

_PATH_SEPARATOR = " > "
_PATH_DEPTH = 64  # Deeper paths keep their innermost ranges.
_HOST = ["name", "start_ns", "end_ns", "rank", "process", "thread"]


def _with_rank(events: pl.DataFrame, timeline: Timeline) -> pl.DataFrame:
    ranks = timeline.links.ranks
    if len(ranks) > 1:
        return events.join(ranks, on="process", how="left", maintain_order="left")
    return events.with_columns(rank=pl.lit(timeline.recording.rank, pl.Int64))


def _numbered_calls(timeline: Timeline) -> pl.DataFrame:
    return ordered(timeline.recording.api_calls.with_row_index("row"), "start_ns", CALL_TIES).with_columns(
        id=pl.int_range(pl.len(), dtype=pl.Int64)
    )


def api_calls(timeline: Timeline) -> pl.DataFrame:
    links = timeline.links
    calls = links.spans.attribute(links.threads.own(links.threads.locate(_numbered_calls(timeline))))
    calls = calls.filter(~inside(links.runner, calls), *(inside(window, calls) for window in timeline.windows))
    return declared.conformed(tables.API_CALLS, _with_rank(calls, timeline))


def range_calls_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    return _with_rank(analysed.timeline.spans, analysed.timeline)


def gpu_ops_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    timeline = analysed.timeline
    ops, links = timeline.gpu_ops, timeline.links
    public_ids = links.calls.select("id", "row").join(_numbered_calls(timeline).select("row", public="id"), on="row")
    ops = (
        timeline.with_traffic(ops)
        .hstack(timeline.describe(ops))
        .with_columns(classifier.categories(ops), links.threads.thread_of(ops["at"]), duration_ns=DURATION)
    )
    ops = ops.join(public_ids, left_on="api_call", right_on="id", how="left", maintain_order="left").with_columns(
        api_call="public",
        short_name=per_name(ops["name"], timeline.short_names.get, pl.String),
        device=links.gpus["device"].gather(ops["gpu"]),
        range=links.spans.names(ops["range_call"]),
        range_path=_paths(timeline),
        layer=timeline.origins.layers(ops),
        **_steps_of(ops, analysed.steps),
    )
    return declared.conformed(tables.GPU_OPS, _with_rank(ops, timeline))


def _steps_of(ops: pl.DataFrame, steps: pl.DataFrame) -> dict[str, pl.Series]:
    steps, at = steps.sort("since"), ints(ops, "owner_at")
    nth = last_at_or_before(ints(steps, "since"), at)
    own = ids(np.where(at < pick(ints(steps, "until"), nth), nth, -1))
    return {"step": steps["step"].gather(own), "step_family": steps["family"].gather(own)}


def gaps_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    gpus = analysed.timeline.links.gpus.select("gpu", "rank", "device")
    return analysed.timeline.idle.join(gpus, on="gpu").sort("start_ns", "gpu")


def _paths(timeline: Timeline) -> pl.Series:
    """Every range that was open at each launch, outermost first. Ranges may overlap, so parents do not tell."""
    ranges, ops = timeline.links.spans.calls.filter(kind="range"), timeline.gpu_ops
    edges = np.concatenate(extent(ranges))
    order = np.argsort(edges, kind="stable")
    at, owner_at = ints(ops, "at"), ints(ops, "owner_at")
    own = last_at_or_before(edges[order], at)
    owners = np.where(at == owner_at, -1, last_at_or_before(edges[order], owner_at))
    wanted, labels = {*np.unique(own).tolist(), *np.unique(owners).tolist()}, ranges["name"].to_list()
    open_now: dict[int, str] = {}
    paths: list[str | None] = []
    for position, edge in enumerate(order.tolist()):
        if edge < len(labels):
            open_now[edge] = labels[edge]
        else:  # The sort is stable and starts come first, so even a range of no length has been opened.
            del open_now[edge - len(labels)]
        innermost = list(islice(reversed(open_now.values()), _PATH_DEPTH if position in wanted else 0))
        paths.append(_PATH_SEPARATOR.join(reversed(innermost)) if innermost else None)
    texts = pl.Series(paths, dtype=pl.String)
    both = [pl.lit(texts.gather(ids(owners))), pl.lit(texts.gather(ids(own)))]
    joined = pl.concat_str(both, separator=_PATH_SEPARATOR, ignore_nulls=True)
    return pl.select(pl.when(pl.any_horizontal(part.is_not_null() for part in both)).then(joined)).to_series()


def api_calls_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    return api_calls(analysed.timeline)
