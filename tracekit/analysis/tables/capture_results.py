"""A capture's variants and their configurations."""

import polars as pl

from tracekit.analysis.diagnosis import slow_variants
from tracekit.analysis.tables import declared, variants
from tracekit.analysis.tables.diagnosis_rows import VARIANT_CAUSES
from tracekit.analysis.tables.trace_tables import TraceTables
from tracekit.model import tables


def variants_table(analysis: TraceTables) -> pl.DataFrame:
    manifest = analysis.facts.manifest
    if not manifest:
        return declared.from_records(tables.VARIANTS, [])
    rows = variants.compared(manifest, analysis.ranges, analysis.devices)
    frame = declared.from_records(tables.VARIANTS, slow_variants.explained(rows, analysis.rows(VARIANT_CAUSES)))
    if analysis.facts.narrowed:
        return frame.filter(pl.col("range").is_in(analysis.ranges["name"].implode()))
    return frame


def configs_table(analysis: TraceTables) -> pl.DataFrame:
    frame = declared.from_records(tables.CONFIGS, variants.configs(analysis.facts.manifest))
    return frame.join(analysis.variants, on=["workload", "variant", "params"], how="semi", maintain_order="left")
