"""The report's tables for the page, each with the way from one of its rows to that row's events."""

from collections.abc import Iterable
from typing import Any

import polars as pl
from msgspec.structs import asdict, replace

from tracekit.analysis.trace_analysis import Analysis
from tracekit.model import units
from tracekit.render import sections, shared_columns
from tracekit.render.document import Block, Table, figure, table, text
from tracekit.render.html.column_meanings import MEANINGS
from tracekit.render.shared_columns import KERNEL_TIME, SHARE, TRAFFIC

_MODULES = "Modules"
# For each table, the columns that say which events a row stands for, and the field of an event that each equals.
_FIELDS = {
    "Kinds of kernel": {"kind": "look"},
    "Matmuls": {"m×n×k": "matmul", "dtype": "dtype"},
    "Ranges": {"range": "name"},
    "Launches and run-ahead by range": {"range": "name"},
    "Ops": {"op": "op"},
    "Stalls": {"cause": "name", "range": "range", "where": "where"},
    "Idle time by cause, as recorded": {"cause": "name"},
}
# In any table, the columns that say on which rank and GPU those events are.
_PLACES = {"rank": "rank", "GPU": "device"}


def tables(analysis: Analysis, rows: int) -> list[dict[str, Any]]:
    if analysis.devices.is_empty() and len(analysis.variants):
        return []
    shown = []
    for section in sections.every_section(analysis, rows):
        own = _module_tree(analysis, rows) if section.title == _MODULES else titled(section.title, section.table)
        shown.append(own | {"scope": section.scope})
    return shown


def titled(title: str, shown: Table) -> dict[str, Any]:
    return asdict(shown) | {
        "title": title,
        "scope": "",
        "fields": [_FIELDS.get(title, {}).get(header) for header in shown.headers],
        "meanings": [MEANINGS.get(header) for header in shown.headers],
        "places": [_PLACES.get(header) for header in shown.headers],
        "full_field": "full_name" if shown.full_names else None,
        "depths": [],
    }


def blocks(title: str, each: Iterable[Block]) -> list[dict[str, Any]]:
    return [
        {"block": type(block).__name__}
        | (titled(f"{title} {nth}", block) if isinstance(block, Table) else asdict(block))
        for nth, block in enumerate(each, 1)
    ]


def legend(analysis: Analysis, rows: int) -> str:
    shown = [frame.head(rows) for frame in (analysis.summary, analysis.ranges, analysis.ops, analysis.kernels)]
    return "; ".join([f"{units.UNKNOWN} unknown", *shared_columns.legend(shown)])


def modules(analysis: Analysis, rows: int) -> pl.DataFrame:
    """The longest, in the order of the tree. A module takes no longer than its parent, which so is kept too."""
    return analysis.modules.filter(pl.col("kernel_ns").rank("ordinal", descending=True) <= rows)


def _module_tree(analysis: Analysis, rows: int) -> dict[str, Any]:
    tree = shared_columns.with_share(modules(analysis, rows), analysis)
    times = [figure(side, f"{side}_ns", units.duration, optional=True) for side in ("forward", "backward", "own")]
    columns = [text("module", "name"), figure("instances", "instances", optional=True), KERNEL_TIME, SHARE]
    shown = table(tree, [*columns, *times, *TRAFFIC])
    shown = replace(shown, full_names=tree["path"].to_list(), left_out=len(analysis.modules) - len(tree))
    return titled(_MODULES, shown) | {"full_field": "module", "depths": tree["depth"].to_list()}
