"""`tracekit.load` and the `Trace` that it gives. polars is imported only once the first file is being decoded."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from tracekit.errors import TracekitError
from tracekit.loading import sources, time_window
from tracekit.model.tables import TABLES
from tracekit.model.tables.declaration import Table
from tracekit.system import fork, parallel, progress

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

    from tracekit.analysis.trace_analysis import Analysis
    from tracekit.model.prediction import Prediction
    from tracekit.render.html import Framed

PathLike = str | os.PathLike[str]


class Trace:
    """What `tracekit.load` returns. Each table of docs/tables.md is an attribute: a polars frame, made on first use."""

    def __init__(self, analysis: "Analysis") -> None:
        self._analysis = analysis

    if TYPE_CHECKING:

        def __getattr__(self, table: str) -> pl.DataFrame: ...

    @property
    def name(self) -> str:
        return self._analysis.name

    @property
    def warnings(self) -> list[str]:
        """What was repaired, dropped or left out, and what makes a figure less than it seems."""
        return self._analysis.warnings

    @property
    def hints(self) -> list[str]:
        """What the trace lacks for a fuller answer, with the command that records it."""
        from tracekit.render import hints

        return hints.find(self._analysis)

    def within(self, pattern: str) -> "Trace":
        """The same tables for what was launched inside ranges of this name, or of names that match it as a glob."""
        if not isinstance(pattern, str):
            raise TracekitError(f'within takes one name or glob, such as "back*", not {pattern!r}')
        return Trace(self._analysis.within(pattern))

    def what_if(
        self,
        *changes: str | Sequence[str],
        speed_up: Mapping[str, float] | None = None,
        batch: float | None = None,
        gpu: str | None = None,
    ) -> "Prediction":
        """The step after these changes, and with the GPU work that each glob of `speed_up` matches that much faster.

        `batch` is a factor of the recorded batch, and `gpu` the name of another GPU, such as "H200".
        """
        from tracekit.analysis.replay.what_if import Question

        if not isinstance(speed_up, Mapping | None):
            raise TracekitError(f'speed_up maps globs to factors, as in {{"*gemm*": 2}}, not {speed_up!r}')
        if not isinstance(gpu, str | None):
            raise TracekitError(f'gpu is a name, such as "H200", not {gpu!r}')
        return self._analysis.what_if(Question(_names(changes), speed_up or {}, batch, gpu))

    def sql(self, query: str) -> "pl.DataFrame":
        """Run a query, in polars' SQL, on the tables by their names."""
        import polars as pl

        named = self._frames([table for name, table in TABLES.items() if re.search(rf"\b{name}\b", query)])
        try:
            return pl.SQLContext(named).execute(query, eager=True)
        except pl.exceptions.PolarsError as error:
            problem = str(error).splitlines()[0]
            raise TracekitError(f"the query failed: {problem}; the tables are {', '.join(TABLES)}") from None

    def to_pandas(self) -> "dict[str, pd.DataFrame]":
        """Every table by name. Integers stay integers where some are unknown."""
        from tracekit.export.pandas_frames import to_pandas

        return {name: to_pandas(frame) for name, frame in self._frames(list(TABLES.values())).items()}

    def explore(self, height: int = 760) -> "Framed":
        """In a notebook, the page of `report --html`, so many pixels high."""
        from tracekit.render import html

        return html.Framed(html.render(self._analysis), int(height))

    def _frames(self, tables: list[Table]) -> "dict[str, pl.DataFrame]":
        fork.check_polars_works()
        self._analysis.load_events(tables)
        return {table.name: self._analysis.table(table) for table in tables}

    def __repr__(self) -> str:
        return f"<Trace {self.name!r}>"

    def _repr_html_(self) -> str:
        from tracekit.render import notebook, overview

        return notebook.render(overview.answer(self._analysis))


def _names(changes: Sequence[object]) -> tuple[str, ...]:
    """They may come one by one or in a list."""
    names: list[str] = []
    for change in changes:
        if isinstance(change, str):
            names.append(change)
        elif isinstance(change, list | tuple | set):
            names += _names(list(change))
        else:
            raise TracekitError(f'a change is a name, such as "tf32", not {change!r}')
    return tuple(names)


def _attribute(table: Table) -> property:
    return property(lambda trace: analysis_of(trace).table(table), doc=f"One row for each {table.row}.")


for _table in TABLES.values():
    setattr(Trace, _table.name, _attribute(_table))


def analysis_of(trace: Trace) -> "Analysis":
    """What lies behind a `Trace`, for the commands and plots."""
    return trace._analysis


def _import_analysis() -> None:
    for module in ("tracekit.analysis.trace_analysis", "tracekit.render.findings"):
        import_module(module)


def load(
    path: PathLike | Sequence[PathLike],
    *,
    counters: PathLike | None = None,
    eager: PathLike | None = None,
    window: tuple[float | None, float | None] | str | None = None,
    step: str | None = None,
    peak_bandwidth: float | None = None,
    peak_flops: float | None = None,
    scheduler: str | None = None,
) -> Trace:
    """Open a trace, a capture, an export, or a folder, glob or list of ranks.

    `counters` is an Nsight Compute file to join. `eager` is a trace of the same program without CUDA graphs, from which
    a graph's kernels take their ops. `window` keeps what was launched between two times, in seconds from the trace's
    start: `(2.5, 4)`, or "2.5:4" as on the command line. `step` is a glob for the range, op or kernel that begins a
    step. `peak_bandwidth` (GB/s) and `peak_flops` (TFLOP/s) are for GPUs that tracekit does not know. `scheduler` is
    the address of a Dask scheduler whose workers reduce the ranks.
    """
    fork.check_polars_works()
    given = list(path) if isinstance(path, Iterable) and not isinstance(path, str) else [path]
    if not all(isinstance(each, str | os.PathLike) for each in given):
        raise TracekitError(f"load takes a path or a list of paths, not {type(path).__name__}")
    paths = [Path(each).expanduser() for each in given]
    if not paths:
        raise TracekitError("no trace given; name a file, a folder or a glob")
    joined = Path(counters).expanduser() if counters else None
    twin = sources.one_file(Path(eager).expanduser(), "--eager") if eager else None
    found = sources.find(
        paths,
        counters=joined,
        eager=twin,
        window_ns=time_window.in_ns(window) if window else None,
        step=step,
        peak_bandwidth=peak_bandwidth,
        peak_flops=peak_flops,
    )
    loaded = None
    if len(found) == 1 and scheduler is None:
        with progress.shown("Reading") as update, parallel.meanwhile(_import_analysis):
            loaded = found[0].read(update)

    from tracekit.analysis.one_recording import OneRecording
    from tracekit.analysis.recording_analysis import RecordingAnalysis
    from tracekit.analysis.trace_analysis import Analysis
    from tracekit.render import findings

    if loaded:
        return Trace(Analysis(OneRecording(RecordingAnalysis.of(found[0], loaded)), findings.message))
    from tracekit.analysis.many_ranks import ManyRanks

    return Trace(Analysis(ManyRanks(found, scheduler), findings.message))
