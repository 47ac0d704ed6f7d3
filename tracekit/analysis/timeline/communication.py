"""Which GPU ops communicate with other ranks, and which collective each is."""

import polars as pl

from tracekit.analysis.frames import IS_KERNEL, per_name, taken
from tracekit.analysis.kernels import classifier
from tracekit.analysis.linking.links import Links

_DEPTH = 3  # Of spans around a launch: c10d::allreduce_, record_param_comms, nccl:all_reduce.


def collectives(links: Links) -> pl.Series:
    """For each GPU op, or null. Its name tells, or else the op or NCCL's range that launched it.

    RCCL runs every collective in one generic kernel, and NCCL its all-to-all in the kernel of its sends. A collective
    on the copy engines has no kernel at all.
    """
    ops = links.gpu_ops
    found = per_name(ops["name"], lambda name: classifier.classify(name).collective, pl.Categorical).alias("collective")
    says_nothing = per_name(ops["name"], lambda name: classifier.classify(name).category == "other", pl.Boolean)
    is_unsure = found.is_in(["other", "send_recv"]) | (pl.col("direction") == "PtoP") | (IS_KERNEL & says_nothing)
    rows = ops.select(is_unsure.fill_null(False).arg_true()).to_series()
    if len(rows) and len(links.spans.calls):
        by_span = _named_by_spans(links, ops.select("op_call", "range_call")[rows])
        found = found.scatter(rows, by_span.fill_null(found.gather(rows)))
    return found


def _named_by_spans(links: Links, ops: pl.DataFrame) -> pl.Series:
    around = [ops["op_call"]]
    while len(around) < _DEPTH:
        around.append(taken(links.spans.calls["parent"], around[-1]))
    # The outermost is the one that the user called.
    names = [links.spans.names(calls) for calls in (*reversed(around), ops["range_call"])]
    return pl.select(
        pl.coalesce(per_name(each, classifier.collective_of_op, pl.Categorical) for each in names)
    ).to_series()
