"""The `nn.Module` calls of a trace, as paths of classes such as `Decoder > Block > Linear`."""

import re
from functools import cached_property

import numpy as np
import polars as pl

from tracekit.analysis.frames import DURATION, ids, ints, ordered, per_name, taken
from tracekit.analysis.intervals import Bools, Ints, Nest, last_at_or_before, pick
from tracekit.analysis.linking import vocabulary
from tracekit.analysis.linking.links import Links
from tracekit.analysis.linking.threads import extent

SEPARATOR = " > "
_FRAME = "nn.Module: "  # Then the class, and a number for the instance: Linear_3.
_COLUMNS = ["name", "start_ns", "end_ns", "at", "owner_at"]


class ModulePaths:
    def __init__(self, python_calls: pl.DataFrame, links: Links) -> None:
        frames = python_calls.filter(pl.col("name").cat.starts_with(_FRAME))
        self.has_instances = len(frames) > 0
        if self.has_instances:
            calls = links.threads.own(links.threads.locate(frames)).select(_COLUMNS)
        else:
            spans = links.spans.calls.select(_COLUMNS)
            calls = spans.filter(per_name(spans["name"], vocabulary.annotated_module, pl.String).is_not_null())
        self._calls = ordered(calls, "at", [-DURATION, "name"])
        self._nest = Nest(*extent(self._calls))

    @property
    def is_empty(self) -> bool:
        return self._calls.is_empty()

    def path_at(self, at: Ints) -> pl.Series:
        return taken(self._paths, ids(self._nest.innermost(at)))

    def layer_at(self, at: Ints) -> pl.Series:
        """Which of the outermost repeated module's instances is open. nsys names none, so there calls are counted."""
        parents = self._parents()
        calls = self._calls.select("name", path=self._paths, parent=parents).with_row_index("call")
        if self.has_instances:
            first_call = calls.with_columns(pl.min("call").over("path", "name"))
            index = first_call.select("path", nth=pl.col("call").rank("dense").over("path").cast(pl.Int64) - 1)
        else:
            index = calls.select(
                "path", nth=pl.when(pl.col("parent") >= 0).then(pl.int_range(pl.len()).over("path", "parent"))
            )
        layers = index.select(pl.when(pl.max("nth").over("path") > 0).then("nth")).to_series()
        for _ in range(max(path.count(SEPARATOR) for path in self._paths.unique())):  # Outer ones win, a level a round.
            layers = layers.gather(ids(parents)).fill_null(layers)
        return layers.gather(ids(self._nest.innermost(at)))

    def opened_since(self, at: Ints, since: Ints) -> Bools:
        """Whether a module is open at each of `at` that was called at or after `since`."""
        opened: Bools = pick(self._nest.starts, self._nest.innermost(at)) >= np.maximum(since, 0)
        return opened

    def outermost_start(self, at: Ints) -> Ints:
        """Where the call of the whole model began, or -1."""
        roots = np.flatnonzero(self._nest.parents < 0)
        root = pick(roots, last_at_or_before(self._nest.starts[roots], at))
        return np.where(self._nest.innermost(at) >= 0, pick(self._nest.starts, root), -1)

    def instances(self) -> pl.DataFrame:
        """How many modules share each `path`. nsys does not tell them apart."""
        counts = self._calls.select("name", path=self._paths).group_by("path").agg(pl.n_unique("name"))
        return counts.select("path", instances=pl.when(self.has_instances).then(pl.col("name").cast(pl.Int64)))

    @cached_property
    def _paths(self) -> pl.Series:
        classes = per_name(self._calls["name"], _class_of, pl.String)
        parents = self._parents()
        paths = classes.clone().scatter(np.flatnonzero(parents >= 0), None)
        while paths.null_count():  # One level of the tree in each round.
            deeper = (taken(paths, ids(parents)) + SEPARATOR + classes).cast(pl.String)
            if deeper.count() == paths.count() - np.count_nonzero(parents < 0):
                break
            paths = paths.fill_null(deeper)
        return paths.fill_null(classes).cast(pl.Categorical)

    def _parents(self) -> Ints:
        """A module that the backward pass runs again has no caller there, and takes that of its forward call."""
        calls = self._calls.with_columns(parent=self._nest.parents, again=pl.col("at") != pl.col("owner_at"))
        first = calls.filter(~pl.col("again")).unique("name", keep="first").select("name", forward_parent="parent")
        calls = calls.join(first, on="name", how="left", maintain_order="left")
        orphan = pl.col("again") & (pl.col("parent") < 0) & self.has_instances
        return ints(calls, pl.when(orphan).then("forward_parent").otherwise("parent"))


def _class_of(call: str) -> str:
    return vocabulary.annotated_module(call) or re.sub(r"_\d+$", "", call.removeprefix(_FRAME))
