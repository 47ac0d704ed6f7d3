"""The highest level at which an op is fast enough, and what is left to win below it."""

from collections.abc import Mapping
from statistics import geometric_mean
from typing import Any, get_args

import polars as pl
from msgspec import Struct

from tracekit.analysis.tables.variants import within_noise
from tracekit.errors import TracekitError
from tracekit.model.manifest import Level, Manifest

LEVELS = list(get_args(Level))
Row = dict[str, Any]


class Cell(Struct, frozen=True):
    """One set of parameters. Each variant is its row of the `variants` table."""

    params: str
    choice: Row  # The highest level that is fast enough here.
    stock: Row  # The best that plain PyTorch does, which is what a model is taken to use now.
    enough: list[str]
    least_ns: int | None  # The roof, or what the cheapest variant costs the host if that is more.
    in_a_graph: list[Row]  # The fastest by GPU time alone, and any within the noise of it.
    variants: dict[str, Row]  # By name, the highest level first.

    def ties(self, variant: str) -> list[Row]:
        """The variants that are fast enough, and whose time cannot be told from this one's. It is the first."""
        own = self.variants[variant]
        others = [self.variants[name] for name in self.enough if name != variant]
        return [own, *(other for other in others if _are_tied(own, other))]

    @property
    def headroom(self) -> float | None:
        """The share of the choice's time that a kernel at the roof would win."""
        return None if self.least_ns is None else max(1 - float(self.least_ns / self.choice["time_ns"]), 0)

    def end_to_end(self, share: float, time_ns: int | None) -> float | None:
        """The share of a model's time that is won if the op, `share` of it now, takes `time_ns`."""
        return None if time_ns is None else share * (1 - time_ns / float(self.stock["time_ns"]))


class Decision(Struct, frozen=True):
    cells: list[Cell]
    everywhere: Row | None  # The highest variant that is fast enough in every cell, if there is one.
    tolerance: float

    @property
    def ties_everywhere(self) -> list[Row]:
        """`everywhere`, and the variants that tie with it in every cell."""
        if self.everywhere is None:
            return []
        ties = [cell.ties(self.everywhere["variant"]) for cell in self.cells]
        always = set.intersection(*({row["variant"] for row in rows} for rows in ties))
        return [row for row in ties[-1] if row["variant"] in always]


def decide(variants: pl.DataFrame, tolerance: float, manifest: Manifest | None = None) -> Decision:
    """Fast enough is within `tolerance`, or the noise, of the fastest variant that gave the right result."""
    if manifest and not manifest.complete:
        raise TracekitError("the capture was interrupted, and a faster variant may be missing; capture it again")
    # A variant that is wrong at one size has a bug. Where the reference could not run, other sizes must vouch for it.
    is_ok = pl.col("status") == "ok"
    was_checked = is_ok & ~pl.col("reason").str.starts_with("not checked").fill_null(False)
    is_right = (was_checked.any() & ~(pl.col("status") == "wrong").any()).over("variant")
    timed = variants.filter(is_ok, is_right, pl.col("time_ns") > 0)
    if timed.is_empty():
        raise TracekitError(
            "no variant was both found correct and timed on a GPU; capture on one, at a size that the reference can run"
        )
    runs = manifest.runs if manifest else []
    gpu_spreads = {(run.params, run.variant, run.config): run.gpu_spread_ns for run in runs}
    by_params: dict[str, list[Row]] = {}
    for row in timed.iter_rows(named=True):
        row["gpu_spread_ns"] = gpu_spreads.get((row["params"], row["variant"], row["config"]))
        by_params.setdefault(row["params"], []).append(row)
    cells = [_cell(params, rows, tolerance) for params, rows in by_params.items()]

    def preference_overall(row: Row) -> tuple[int, float]:
        return depth(row), geometric_mean(cell.variants[row["variant"]]["time_ns"] for cell in cells)

    always = [row for name, row in cells[-1].variants.items() if all(name in cell.enough for cell in cells)]
    return Decision(cells, min(always, key=preference_overall, default=None), tolerance)


def _cell(params: str, variants: list[Row], tolerance: float) -> Cell:
    rows = sorted(variants, key=lambda row: (depth(row), row["time_ns"]))
    fastest = min(rows, key=lambda row: row["time_ns"])
    limit_ns = fastest["time_ns"] * (1 + tolerance)
    enough = [row for row in rows if row["time_ns"] <= limit_ns or within_noise(row, fastest)]
    roof_ns = min((row["roof_ns"] for row in rows if row["roof_ns"]), default=None)
    least_host_ns = min(row["host_ns"] or 0 for row in rows)
    by_gpu_time = sorted(rows, key=lambda row: _on_gpu(row)["time_ns"])
    return Cell(
        params=params,
        choice=enough[0],
        stock=rows[0],
        enough=[row["variant"] for row in enough],
        least_ns=None if roof_ns is None else max(roof_ns, least_host_ns),
        in_a_graph=[row for row in by_gpu_time if within_noise(_on_gpu(row), _on_gpu(by_gpu_time[0]))],
        variants={row["variant"]: row for row in rows},
    )


def depth(row: Mapping[str, Any]) -> int:
    """How many levels below PyTorch a variant is written."""
    return LEVELS.index(row["level"]) if row["level"] in LEVELS else 0


def _on_gpu(row: Row) -> Row:
    return {"time_ns": row["gpu_ns"] or row["time_ns"], "spread_ns": row["gpu_spread_ns"]}


def _are_tied(one: Row, other: Row) -> bool:
    """Both tie with the fastest, as the table of times shows, or they are within the noise of each other."""
    faster, slower = sorted((one, other), key=lambda row: row["time_ns"])
    return one["best"] == other["best"] == "tie" or within_noise(slower, faster)


def share_of(whole: pl.DataFrame, part: pl.DataFrame) -> float:
    """From two `devices` tables: the share of the GPUs' time in which the part's work ran."""
    span_ns = whole["span_ns"].sum()
    if not span_ns or not part["busy_ns"].sum():
        raise TracekitError("no GPU work was launched in that range of the model's trace; choose another --range")
    return float(part["busy_ns"].sum()) / float(span_ns)
