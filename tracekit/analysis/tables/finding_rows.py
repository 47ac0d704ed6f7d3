"""The `findings` table."""

import polars as pl
from msgspec.structs import asdict

from tracekit.analysis.findings.headroom import LARGER_BATCH
from tracekit.analysis.tables import declared
from tracekit.analysis.tables.trace_tables import TraceTables
from tracekit.model import tables


def findings_table(analysis: TraceTables) -> pl.DataFrame:
    """A larger batch is no fix, so it never comes first. Alone, it is left to `batches`."""
    listed = [*analysis.priced_findings, *analysis.headroom]
    if listed and listed[0].kind == LARGER_BATCH:
        listed = []
    rows = [
        asdict(finding)
        | asdict(finding.place)
        | {
            "message": analysis.word(finding),
            "saving_ns": finding.saving.total_ns,
            "step_saving_ns": finding.saving.step_ns,
        }
        for finding in listed
    ]
    return declared.from_records(tables.FINDINGS, rows)
