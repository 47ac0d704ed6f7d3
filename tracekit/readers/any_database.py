"""Tells from its tables which profiler wrote an SQLite database, and has that one's reader read it."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tracekit.errors import ForeignFile
from tracekit.readers import database, other_profilers

if TYPE_CHECKING:
    from tracekit.model.schema import Recording
    from tracekit.readers.sieve import Sieve


def read(path: Path, progress: Callable[[float], None] | None = None, sieve: "Sieve | None" = None) -> "Recording":
    with database.opened(path) as opened:
        tables = opened.tables
    if any(table.startswith("rocpd_kernel_dispatch") for table in tables):
        from tracekit.readers.rocprof import rocpd

        return rocpd.read(path, progress)
    if "rocpd_op" in tables:
        raise ForeignFile(other_profilers.RPD)
    if "StringTable" in tables or "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL" in tables:
        raise ForeignFile(other_profilers.NVPROF)
    from tracekit.readers.nsys import sqlite_export

    return sqlite_export.read(path, progress, sieve)
