"""Where in the user's program most of some events' time is."""

import numpy as np
import polars as pl

from tracekit.analysis.findings.finding import Place
from tracekit.analysis.frames import ints, per_name
from tracekit.analysis.replay.step_graph import Reals
from tracekit.analysis.timeline import Timeline

_FRAME = ["source", "line", "library_source"]


class Places:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        manifest = timeline.recording.manifest
        families = timeline.links.range_families
        if manifest:
            is_variant = pl.col("name").is_in([run.range for run in manifest.runs if run.range])
            families = families.with_columns(family=pl.when(is_variant).then("name").otherwise("family"))
        self._labels: dict[str, str] = dict(families.filter(pl.col("family").is_duplicated()).rows())

    def label(self, range_calls: pl.Series) -> pl.Series:
        """The name of each call's range. Numbered ranges share one: step_1 and step_2 are step_N."""
        names = self._timeline.links.spans.names(range_calls)
        return per_name(names, lambda name: self._labels.get(name, name), pl.Categorical)

    def of(self, events: pl.DataFrame, weights: Reals) -> Place:
        """`events` have `at`, `range_call` and the columns of `Origins.places`."""
        events = events[["at", "module", *_FRAME]].hstack(
            [self.label(events["range_call"]).alias("range"), pl.Series("weight", weights + 1)]
        )
        in_range, in_module = _heaviest(events, ["range"]), _heaviest(events, ["module"])
        in_frame = _heaviest(in_module, _FRAME).row(0, named=True)
        most = in_range if in_frame["module"] is None else in_module
        return Place(
            range=in_range["range"][0],
            module=in_frame["module"],
            **{name: in_frame[name] for name in _FRAME},
            share=float(most["weight"].sum()) / float(events["weight"].sum()),
            caller=self._caller(events),
        )

    def _caller(self, events: pl.DataFrame) -> str | None:
        origins = self._timeline.origins
        if origins.modules.is_empty:
            return None
        called_at = origins.modules.outermost_start(ints(events, "at"))
        callers = origins.stacks.around(called_at[called_at >= 0][:1])["source"]
        return callers[0] if len(callers) else None


def _heaviest(events: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """The events of the group with most weight."""
    if all(events[key].n_unique() < 2 for key in keys):
        return events
    first_row = pl.first("row").over(keys)
    groups = ints(events.with_row_index("row"), first_row)
    return events.filter(groups == np.bincount(groups, events["weight"].to_numpy()).argmax())
