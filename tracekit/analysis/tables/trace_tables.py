"""What the functions that finish a table, or compare two runs, may ask of a trace."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

import polars as pl
from msgspec import Struct

from tracekit.analysis.collectives.job import Job
from tracekit.analysis.findings.finding import Finding
from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.replay.batch_sizes import BatchSize
from tracekit.analysis.replay.plan import Stage
from tracekit.analysis.tables.trace_facts import TraceFacts
from tracekit.model.tables.declaration import Part

if TYPE_CHECKING:
    from tracekit.loading.rank_numbers import Numbers

Result = TypeVar("Result")


class Outcome(Struct, Generic[Result], frozen=True):
    """What a function gave for one recording."""

    result: Result
    index: int  # Of its source.
    numbers: "Numbers | None"  # None where its ranks keep their own numbers.


class TraceTables(Protocol):
    """`Analysis` is one, and describes these. Each declared table is an attribute."""

    @property
    def facts(self) -> TraceFacts: ...

    @property
    def job(self) -> Job: ...

    @property
    def priced_findings(self) -> list[Finding]: ...

    @property
    def plan_stages(self) -> list[Stage]: ...

    @property
    def batch_sizes(self) -> list[BatchSize]: ...

    @property
    def headroom(self) -> list[Finding]: ...

    def __getattr__(self, name: str) -> pl.DataFrame: ...

    def word(self, finding: Finding, /) -> str: ...

    def rows(self, part: Part) -> pl.DataFrame: ...

    def each(self, function: Callable[[RecordingAnalysis], Result]) -> list[Outcome[Result]]: ...
