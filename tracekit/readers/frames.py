"""What readers share in making frames."""

from typing import Any

import polars as pl

from tracekit.model import schema

# From CUPTI's words for kinds of memory to those of `schema.MEMORY`.
CUPTI_MEMORY = {"pageable": "pageable", "pinned": "pinned", "device": "device", "array": "device", "managed": "managed"}
_SUFFIX = r", (?:(?:stashed )?seq|op_id|sizes|input_op_ids) ?= ?[\[\d-].*$"
_OF_XLA = r"^(?:TSL:)?(Xla[A-Z]\w*|Thunk):#(.*)#$"


def table(rows: list[dict[str, Any]], columns: schema.Schema) -> pl.DataFrame:
    """Values that do not fit their column become null."""
    wide: dict[str, type[pl.DataType]] = {}
    for name, dtype in columns.items():
        if dtype.is_integer():
            wide[name] = pl.Int64
        elif dtype == pl.Boolean:
            wide[name] = pl.Boolean
        else:
            wide[name] = pl.String
    present = wide.keys() & set().union(*rows) or wide.keys()  # polars would look for each of the others in every row.
    return fitted(columns, pl.DataFrame(rows, schema={name: wide[name] for name in present}))


def fitted(wanted: schema.Schema, frame: pl.DataFrame) -> pl.DataFrame:
    """As `schema.conform`, but a number that does not fit its column is unknown."""
    columns = (pl.col(name).cast(wanted[name], strict=False) for name in frame.columns if name in wanted)
    return schema.conform(wanted, frame.select(columns))


def spans(ranges: pl.DataFrame) -> pl.DataFrame:
    """NVTX or ROCTx ranges, with their `kind` and `text`, as `schema.SPANS`. PyTorch and XLA put data in the text."""
    text = pl.col("text")
    ranges = ranges.with_columns(
        pl.col("kind").fill_null("annotation"),
        name=text.str.replace(_SUFFIX, "").fill_null(""),
        sequence=text.str.extract(r", (?:stashed )?seq ?= ?(\d{1,18})").cast(pl.Int64),
        inputs='{"dims": ' + text.str.extract(r", sizes ?= ?(\[[\[\]\d, -]*\])") + "}",
    )
    if ranges["text"].str.ends_with("#").any():
        ranges = _with_names_of_xla(ranges)
    return schema.conform(schema.SPANS, ranges)


def _with_names_of_xla(ranges: pl.DataFrame) -> pl.DataFrame:
    """`XlaModule:#hlo_module=jit_f,program_id=3#` is the range `XlaModule jit_f`, a call of a jitted function.

    The others are ops. A thunk, `Thunk:#name=jit(f)/mlp/dot_general,hlo_op=custom-call.7#`, has its instruction's
    name.
    """
    what, fields = (pl.col("text").str.extract(_OF_XLA, group) for group in (1, 2))
    module = fields.str.extract(r"\b(?:hlo_)?module=([^,]+)")
    instruction = pl.when(what == "Thunk").then(fields.str.extract(r"\bhlo_op=([^,]+)"))
    name = pl.when(what.is_not_null()).then(pl.concat_str(what, module, separator=" ", ignore_nulls=True))
    return ranges.with_columns(
        name=pl.coalesce(instruction, name, "name"),
        kind=pl.when(what != "XlaModule").then(pl.lit("op", schema.SPAN_KIND)).otherwise("kind"),
    )
