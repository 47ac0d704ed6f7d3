"""A report before it has a medium: headings, paragraphs, lists and tables of text."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from tracekit.model import units

if TYPE_CHECKING:  # `inspect` prints on machines that have no polars.
    import polars as pl

Row = Mapping[str, Any]
THEN = "Then:"


class Heading(Struct, frozen=True):
    text: str


class Paragraph(Struct, frozen=True):
    text: str
    quiet: bool = False


class Items(Struct, frozen=True):
    texts: Sequence[str]
    marker: str | None = None  # Numbered if there is none.


class Advice(Struct, frozen=True):
    """A finding in words."""

    title: str  # What to do, and what that saves.
    detail: str
    code: str | None = None
    risk: str | None = None

    @property
    def prose(self) -> str:
        """All but the code."""
        return f"{self.title} {self.detail}".rstrip() + (f" Risk: {self.risk}." if self.risk else "")

    @property
    def code_lines(self) -> list[str]:
        return [printable(line) for line in (self.code or "").splitlines()]

    @property
    def text(self) -> str:
        if len(self.code_lines) > 1:
            return f"{self.prose} Write:\n{self.code}"
        code, risk = self.code and f"Write `{self.code}`.", self.risk and f"Risk: {self.risk}."
        return " ".join(filter(None, [self.title, self.detail, code, risk]))


class Findings(Struct, frozen=True):
    each: Sequence[Advice]
    causes: int = 0  # So many come first, and the others follow a "Then:".

    @property
    def groups(self) -> list[list[tuple[int, Advice]]]:
        """The causes and the remedies, numbered as one list."""
        numbered = list(enumerate(self.each, 1))
        return [group for group in (numbered[: self.causes], numbered[self.causes :]) if group]


class Table(Struct, frozen=True):
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: Sequence[bool]  # Which columns are text; the others are figures.
    notes: Sequence[str] = ()
    values: Sequence[Sequence[float | None]] = ()  # The number behind each cell, where there is one.
    left_out: int = 0  # Rows that were cut.
    full_names: Sequence[str] = ()  # Of the kernel in each row.

    @property
    def footnotes(self) -> list[str]:
        return [f"and {self.left_out:,} more", *self.notes] if self.left_out else list(self.notes)


Block = Heading | Paragraph | Items | Findings | Table


class Column(Struct, frozen=True):
    header: str
    cell: Callable[[Row], str]
    left: bool = False
    optional: bool = False  # Left out where no row has anything to say.
    value: Callable[[Row], float | None] = lambda row: None


def text(header: str, key: str, optional: bool = False) -> Column:
    return Column(header, lambda row: units.UNKNOWN if row[key] is None else str(row[key]), True, optional)


def figure(header: str, key: str, unit: Callable[[Any], str] = units.count, optional: bool = False) -> Column:
    return Column(header, lambda row: unit(row[key]), False, optional, lambda row: row[key])


def table(frame: "pl.DataFrame", columns: Sequence[Column], top: int | None = None, notes: Sequence[str] = ()) -> Table:
    shown = frame.head(top or len(frame)).rows(named=True)
    try:
        [column.cell(row) for column in columns for row in shown[:1]]
    except KeyError as error:
        raise LookupError(f"a table shows the column {error}, and its frame has {', '.join(frame.columns)}") from None
    silent = {units.UNKNOWN, "0", ""}
    kept = [column for column in columns if not (column.optional and {column.cell(row) for row in shown} <= silent)]
    return Table(
        headers=[column.header for column in kept],
        rows=[[column.cell(row) for column in kept] for row in shown],
        left=[column.left for column in kept],
        notes=notes,
        values=[[column.value(row) for column in kept] for row in shown],
        left_out=len(frame) - len(shown),
        full_names=[row["name"] for row in shown] if {"name", "short_name"} <= set(frame.columns) else (),
    )


def op_name(name: str) -> str:
    """Inductor names a graph by a hash of 52 letters, whose start tells graphs apart as well."""
    return re.sub(r"## Call CompiledFxGraph (\w{0,4})\w* ##", r"compiled graph \1", name)


def printable(name: str) -> str:
    """Names come from anywhere. Escape codes, line breaks and direction marks are shown, not obeyed."""
    return name if name.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)
