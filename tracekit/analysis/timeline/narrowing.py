"""The part of a timeline that lies within some ranges, or between two times."""

from fnmatch import fnmatchcase

import polars as pl
from msgspec.structs import replace

from tracekit.analysis.frames import per_name
from tracekit.analysis.linking.threads import inside
from tracekit.analysis.timeline import Timeline, caveats
from tracekit.errors import NoSuchRange, TracekitError


def narrow(timeline: Timeline, pattern: str, *, or_nothing: bool = False) -> Timeline:
    """What was launched, and the idle time spent, within ranges (or else ops) named `pattern`, or like it as a glob."""
    ranges = timeline.spans.filter(kind="range")
    spans = timeline.spans
    window = spans.filter(per_name(spans["name"], lambda n: n == pattern or fnmatchcase(n, pattern), pl.Boolean))
    window = window.filter(pl.col("kind") == pl.min("kind"))
    if window.is_empty() and not or_nothing:
        known = ranges["name"].cast(pl.String).unique(maintain_order=True)
        have = ", ".join(known.head(8)) + (", …" if len(known) > 8 else "")
        raise NoSuchRange(f"no range matches {pattern!r}; " + (f"there are {have}" if have else "there are none"))
    return replace(_inside(timeline, window), whole=timeline.whole or timeline)


def between(timeline: Timeline, start_ns: int, end_ns: int | None) -> Timeline:
    """What was launched between two times, which count from the trace's first event."""
    threads = timeline.links.threads
    end_ns = threads.width_ns - 1 if end_ns is None else min(end_ns, threads.width_ns - 1)
    window = threads.lanes.select(at=pl.col("lane") * threads.width_ns + start_ns, start_ns=start_ns, end_ns=end_ns)
    narrowed = _inside(timeline, window.filter(start_ns < end_ns))
    if narrowed.gpu_ops.is_empty():
        lasts = f"{(threads.width_ns - 2) / 1e9:.3g}"
        raise TracekitError(f"nothing was launched in that --window; the trace lasts {lasts} s, counted from its start")
    # A step that the window's end cuts short is no step.
    whole_spans = narrowed.spans.filter(pl.col("end_ns") <= threads.origin_ns + end_ns)
    warnings = [*timeline.warnings, *caveats.of(narrowed)] if timeline.recording.excerpt else timeline.warnings
    return replace(narrowed, spans=whole_spans, warnings=warnings)


def _inside(timeline: Timeline, window: pl.DataFrame) -> Timeline:
    kept = {name: getattr(timeline, name) for name in ("gpu_ops", "spans", "stalls")}
    kept = {name: frame.filter(inside(window, frame)) for name, frame in kept.items()}
    return replace(timeline, **kept, windows=(*timeline.windows, window))
