"""How far the estimated HBM bytes are from Nsight Compute's counters.

    python benchmarks/accuracy.py TRACE COUNTERS [--by family|outer|range|op|call]

Both files are of one program. Errors cancel in a total, so the figure that counts is "op by op": the sum over operator
calls of the absolute error, as a share of the measured bytes. A kernel with no estimate is wrong by all that it moved.
"""

import argparse
from pathlib import Path

import polars as pl

from tracekit import readers
from tracekit.analysis import traffic
from tracekit.analysis.frames import DURATION, IS_KERNEL, ids, ints, per_name
from tracekit.analysis.intervals import Nest
from tracekit.analysis.linking.links import link
from tracekit.analysis.linking.threads import extent
from tracekit.analysis.traffic import operators


def family(op):
    rule = operators.find(op)
    return rule.family if rule else "no rule"


def compare(trace, counters):
    """One row for each operator call, or for each kernel outside any, with its estimated and measured bytes."""
    links = link(readers.read(trace))
    ops, spans = links.gpu_ops, links.spans
    estimated, measured = (
        traffic.estimate(ops, spans.calls, links.gpus, None, source)[0].of_each_op()
        for source in (None, readers.read(counters))
    )
    ranges = spans.calls.filter(pl.col("kind") == "range", pl.col("parent").is_null())
    outer = Nest(*extent(ranges)).innermost(ints(ops, "owner_at"))
    kernels = ops.select(
        "kind",
        ns=DURATION,
        id=pl.coalesce("op_call", -1 - pl.int_range(pl.len())),
        op=spans.names(ops["op_call"]).cast(pl.String),
        range=spans.names(ops["range_call"]).cast(pl.String),
        outer=ranges["name"].gather(ids(outer)).cast(pl.String),
        inputs=spans.calls["inputs"].gather(ops["op_call"]).cast(pl.String).str.extract(r'"dims": (\[.*?\]\])'),
        family=per_name(spans.calls["name"], family, pl.String).gather(ops["op_call"]),
        estimated=estimated["hbm_bytes"],
        measured=pl.when(measured["hbm_source"] == "measured").then(measured["hbm_bytes"]),
    ).filter(IS_KERNEL, pl.col("measured").is_not_null())
    return kernels.group_by("id", maintain_order=True).agg(
        pl.first("op", "range", "outer", "family"),
        pl.sum("ns", "estimated", "measured"),
        call=pl.format("{} {}", pl.first("op"), pl.first("inputs")),
        covered_ns=pl.col("ns").filter(pl.col("estimated").is_not_null()).sum(),
    )


def scores():
    estimated, measured = pl.col("estimated"), pl.col("measured")
    return {
        "measured GB": measured.sum() / 1e9,
        "covered %": 100 * pl.sum("covered_ns") / pl.sum("ns"),
        "total %": 100 * (estimated.sum() / measured.sum() - 1),
        "op by op %": 100 * (estimated - measured).abs().sum() / measured.sum(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trace", type=Path)
    parser.add_argument("counters", type=Path)
    parser.add_argument("--by", choices=["family", "outer", "range", "op", "call"], default="family")
    arguments = parser.parse_args()
    calls = compare(arguments.trace, arguments.counters)
    parts = calls.group_by(arguments.by).agg(**scores()).sort("measured GB", descending=True)
    whole = calls.select(pl.lit("all").alias(arguments.by), **scores())
    style = {"tbl_formatting": "ASCII_MARKDOWN", "tbl_hide_column_data_types": True, "tbl_hide_dataframe_shape": True}
    with pl.Config(**style, tbl_rows=-1, tbl_width_chars=180, fmt_str_lengths=100, float_precision=1):
        print(pl.concat([whole, parts]))


if __name__ == "__main__":
    main()
