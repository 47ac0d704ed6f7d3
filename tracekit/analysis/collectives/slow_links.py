"""Collectives whose transfer, with all waiting taken out, is slow for the size of their message."""

import polars as pl
from msgspec import Struct

_SIZE = pl.col("group_size")
# Bytes on each link for every byte of the message, as in NVIDIA's nccl-tests.
_BUS_FACTORS = {
    "all_reduce": 2 * (_SIZE - 1) / _SIZE,
    **dict.fromkeys(["reduce_scatter", "all_gather", "all_to_all"], (_SIZE - 1) / _SIZE),
    **dict.fromkeys(["send_recv", "broadcast", "reduce", "send", "recv"], pl.lit(1.0)),
}
KINDS = list(_BUS_FACTORS)
BUS_BYTES = pl.col("bytes") * pl.coalesce(
    pl.when(pl.col("collective") == kind).then(factor) for kind, factor in _BUS_FACTORS.items()
)
# The least that a cluster is built with: 100 Gb/s, and a generous latency for each step round a ring.
ORDINARY_BYTES_S, _HOP_NS = 12.5e9, 20_000
_SLOWER = 2
_LEAST_BYTES = 1 << 20  # The time of a smaller message is latency, which says little of the link.


class SlowLink(Struct, frozen=True):
    channel: int
    collective: str
    ranks: list[int]
    bytes: int
    bus_bytes: float
    transfer_ns: float
    expected_ns: float
    quicker_ranks: list[int] | None  # A like group that takes `expected_ns`; None if an ordinary network would.


def find(calls: pl.DataFrame) -> list[SlowLink]:
    """Only with every member recorded is the shortest kernel free of waiting. The one that loses most is first."""
    sure = calls.filter("all_members", pl.col("bytes") >= _LEAST_BYTES, pl.col("collective") != "recv")
    sure = sure.with_columns(group_size="expected").with_columns(bus_bytes=BUS_BYTES).drop_nulls("bus_bytes")
    if sure.is_empty():
        return []
    ranks = calls.group_by("channel").agg(ranks=pl.col("rank").unique().sort())
    like = ["collective", "group_size", "bytes"]
    sizes = sure.group_by("channel", *like).agg(pl.median("transfer_ns", "bus_bytes"), calls=pl.len())
    sizes = sizes.join(ranks, on="channel").sort("transfer_ns", "channel")
    quickest = sizes.group_by(like).agg(quickest_ns=pl.first("transfer_ns"), quicker_ranks=pl.first("ranks"))
    by_peers = pl.col("transfer_ns") > _SLOWER * pl.col("quickest_ns")
    ordinary_ns = pl.col("bus_bytes") * 1e9 / ORDINARY_BYTES_S + 2 * (_SIZE - 1) * _HOP_NS
    slow = (
        sizes.join(quickest, on=like)
        .with_columns(
            pl.when(by_peers).then("quicker_ranks"),
            expected_ns=pl.when(by_peers).then("quickest_ns").otherwise(ordinary_ns),
        )
        .filter(pl.col("transfer_ns") > _SLOWER * pl.col("expected_ns"))
        .sort((pl.col("expected_ns") - pl.col("transfer_ns")) * pl.col("calls"), "channel", "bytes")
    )
    return [SlowLink(**row) for row in slow.drop("group_size", "calls", "quickest_ns").rows(named=True)]
