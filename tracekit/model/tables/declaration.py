"""The words in which a table is declared. Nothing here imports polars."""

from collections.abc import Sequence

from msgspec import Struct


class Column(Struct, frozen=True):
    name: str
    dtype: type[int | float | str | bool]
    unit: str | None
    meaning: str


class Group(Struct, frozen=True):
    """Columns that several tables share. The reference page explains them once."""

    name: str
    columns: Sequence[Column]


class Stack(Struct, frozen=True):
    """The rows of all ranks are kept. A `rank` column says whose each is."""


class Sum(Struct, frozen=True):
    """Rows with equal keys become one: integers are added, but those named `max_…` give their maximum."""

    keys: Sequence[str] = ()


class First(Struct, frozen=True):
    """Of rows with equal keys, the first rank's is kept."""

    keys: Sequence[str]


class Events(Struct, frozen=True):
    """One row for each event. Too large for a report, so it is made only when asked for, and is not in the JSON."""


class Derived(Struct, frozen=True):
    """It has no rows of its own for each rank: it is computed from other tables once those are added up."""


AcrossRanks = Stack | Sum | First | Events | Derived


class Part(Struct, frozen=True, eq=False):
    """Rows that each recording gives, and how those of several become one frame. Only a `Table` is public."""

    name: str
    across_ranks: AcrossRanks


class Table(Part, frozen=True, eq=False):
    row: str  # Completes "One row for each …".
    entries: Sequence[Column | Group]

    @property
    def columns(self) -> list[Column]:
        return [column for entry in self.entries for column in (entry.columns if isinstance(entry, Group) else [entry])]


def table(name: str, row: str, across_ranks: AcrossRanks, *entries: Column | Group) -> Table:
    return Table(name, across_ranks, row, entries)


def text(name: str, meaning: str) -> Column:
    return Column(name, str, None, meaning)


def flag(name: str, meaning: str) -> Column:
    return Column(name, bool, None, meaning)


def integer(name: str, meaning: str, unit: str | None = None) -> Column:
    return Column(name, int, unit, meaning)


def real(name: str, meaning: str, unit: str | None = None) -> Column:
    return Column(name, float, unit, meaning)


def ns(name: str, meaning: str) -> Column:
    return Column(name, int, "ns", meaning)


def nbytes(name: str, meaning: str) -> Column:
    return Column(name, int, "bytes", meaning)


def share(name: str, meaning: str) -> Column:
    return Column(name, float, "0 to 1", meaning)
