"""Runs of memory-bound kernels that one kernel could replace, where `compile` is not priced by a replay.

A capture knows exactly what each run reads and writes. A trace that cannot be replayed gives an upper bound.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl
from msgspec import Struct

from tracekit.analysis import traffic
from tracekit.analysis.findings.context import Context
from tracekit.analysis.findings.finding import Saving
from tracekit.analysis.findings.proposal import KnownSaving, Proposal
from tracekit.analysis.frames import ids, ints
from tracekit.analysis.intervals import run_starts
from tracekit.analysis.kernels import names
from tracekit.analysis.timeline import chains
from tracekit.hardware.efficiency import ATTAINABLE_BANDWIDTH, ATTAINABLE_FLOPS
from tracekit.model.manifest import VariantRun

_CANDIDATES = 40
_LEAST_EXCESS = 1.1
_LEAST_SHARE = 0.02  # Of the kernel time of its variant, or else of its range.
_LOOP_TURNS = 3  # A run that repeats itself this often is a loop around a shorter one.


class Chain(Struct, frozen=True):
    """Figures are for one repeat."""

    kernels: int
    names: list[str]  # Short, and each once.
    time_ns: float
    moved_bytes: float
    excess: float | None  # The bytes moved over those needed, where a capture tells.
    foreach: bool


def find(context: Context) -> Iterator[Proposal]:
    if context.replays and not context.runs:
        return
    kernels = chains.find(context.timeline)
    if kernels.is_empty():
        return
    # A figure that only some repeats have, as when others were replayed from a graph, stands for them all.
    figures = pl.mean("ns", "quickest_ns", "floor_ns", "needed_bytes", "moved_bytes", "flops")
    example = pl.col("first").sort_by(pl.col("moved_bytes").is_not_null(), "ns", "first").last()
    repeats = _each_run(context, kernels).group_by("gpu", "variant", "range", "signature")
    ranked = repeats.agg(example, pl.first("size"), figures, calls=pl.len()).sort(
        -pl.col("ns") * pl.col("calls"), "first"
    )
    for repeat in ranked.head(_CANDIDATES * len(context.devices)).iter_rows(named=True):
        if proposal := _proposal(context, repeat, kernels.slice(repeat["first"], repeat["size"])):
            yield proposal


def _each_run(context: Context, kernels: pl.DataFrame) -> pl.DataFrame:
    run, ns = ints(kernels, "run"), ints(kernels, "ns")
    firsts = run_starts(run)
    lasts = np.append(firsts[1:], len(run)) - 1

    def if_all_known(column: str, reduce: np.ufunc) -> pl.Series:
        values = ints(kernels, column)
        return ids(np.where(np.minimum.reduceat(values, firsts) < 0, -1, reduce.reduceat(values, firsts)))

    placed = kernels["name"].to_physical().to_numpy() + ((np.arange(len(run)) - firsts[run]) << 32)
    # With no bytes to go by: a fused kernel still does what both ends do, and moves one of any kernel's three tensors.
    ends_ns = np.where(lasts == firsts + 1, np.maximum(ns[firsts], ns[lasts]), np.minimum(ns[firsts], ns[lasts]))
    runs = context.labelled(kernels.select("gpu", "range_call")[firsts])
    variants = {call: _variant(context, call) for call in runs["range_call"].unique()} if context.runs else {}
    return runs.with_columns(
        variant=pl.col("range_call").replace_strict(variants, default=None, return_dtype=pl.String),
        first=firsts,
        size=lasts - firsts + 1,
        signature=np.add.reduceat(pl.Series(placed).hash().to_numpy(), firsts),
        ns=np.add.reduceat(ns, firsts),
        quickest_ns=np.minimum.reduceat(ns, firsts),
        floor_ns=np.maximum(ends_ns, np.maximum.reduceat(ns, firsts) // 3),
        needed_bytes=if_all_known("largest_read_bytes", np.maximum) + kernels["largest_written_bytes"].gather(lasts),
        moved_bytes=if_all_known("hbm_bytes", np.add),
        flops=np.add.reduceat(np.maximum(ints(kernels, "flops"), 0), firsts),
    )


def _proposal(context: Context, repeat: dict[str, Any], example: pl.DataFrame) -> Proposal | None:
    """`repeat` holds means over the repeats of a run, and `example` the kernels of one."""
    variant, foreach = repeat["variant"], example["family"][0] == chains.FOREACH
    capture = None if example["step"].null_count() else context.runs.get(variant)
    sequence = example["name"].to_list()
    turns = 1 if capture else _turns(sequence)
    sequence, calls = sequence[: len(sequence) // turns], repeat["calls"] * turns
    one_op = example["op_call"].null_count() == 0 and example["op_call"].n_unique() == turns
    one_kernel = len(set(sequence)) == 1 and (len(sequence) == 1 or (foreach and not capture))
    if one_op or one_kernel:
        return None

    run_ns, moved_bytes = repeat["ns"] / turns, (repeat["moved_bytes"] or 0) / turns
    exact_bytes = _exact_bytes(capture, example["step"].to_list()) if capture and moved_bytes else None
    excess = int(example["hbm_bytes"].sum()) / exact_bytes if exact_bytes else None
    if excess and excess < _LEAST_EXCESS:  # Neighbours, but none feeds another.
        return None
    if foreach and not excess:  # Each op takes several launches, and the fused one moves as much as any of them.
        stretches = groupby(example.select("name", "ns").rows(), key=lambda kernel: kernel[0])
        fused_ns = repeat["ns"] * max(sum(ns for _, ns in each) for _, each in stretches) / max(example["ns"].sum(), 1)
    else:
        needed_bytes = moved_bytes / excess if excess else repeat["needed_bytes"]
        at_roof_ns = _at_roof_ns(context.devices[repeat["gpu"]], needed_bytes, repeat["flops"] / turns)
        fused_ns = max(at_roof_ns, repeat["quickest_ns"]) if at_roof_ns else repeat["floor_ns"]

    listed = list(dict.fromkeys(names.short_name(name).split("<")[0] for name in sequence))
    chain = Chain(len(sequence), listed, run_ns, moved_bytes, excess, foreach)
    saving_ns = round((run_ns - fused_ns) * calls)
    around = context.ranges.get(variant or repeat["range"]) or {"kernel_ns": context.kernel_ns}
    if saving_ns <= _LEAST_SHARE * around["kernel_ns"]:
        return None
    saving = Saving(saving_ns, saving_ns // around["calls"], "call") if variant in context.ranges else Saving(saving_ns)
    change, subject = "fused_optimizer" if foreach else "compile", f"{repeat['range']} {len(sequence)} {listed[:4]}"
    known = KnownSaving(context.timeline.gpu_ops[example["row"]], saving, calls)
    return Proposal("fusion", chain, known, change, subject, at_most=not excess, family=variant or repeat["range"])


def _at_roof_ns(device: dict[str, Any], nbytes: float | None, flops: float) -> float | None:
    if not nbytes or not device["peak_bytes_s"]:
        return None
    compute_s = flops / (ATTAINABLE_FLOPS * device["fp32_flops_s"]) if device["fp32_flops_s"] else 0
    return float(1e9 * max(nbytes / (ATTAINABLE_BANDWIDTH * device["peak_bytes_s"]), compute_s))


def _turns(sequence: Sequence[str]) -> int:
    size = len(sequence)
    periods = (p for p in range(1, size // _LOOP_TURNS + 1) if size % p == 0 and sequence[p:] == sequence[:-p])
    return size // next(periods, size)


def _variant(context: Context, call: int | None) -> str | None:
    """The range of the variant around the call of a range."""
    calls = context.timeline.links.spans.calls
    while call is not None and calls["name"][call] not in context.runs:
        call = calls["parent"][call]
    return None if call is None else calls["name"][call]


def _exact_bytes(run: VariantRun, numbers: list[int]) -> int | None:
    """What one kernel in place of these steps must move: what they read from outside, and write for use outside."""
    first, last = min(numbers), max(numbers)
    if run.min_bytes and all(first <= n <= last for n, step in enumerate(run.steps) if step.kernels):
        return run.min_bytes
    read: dict[int, int] = {}
    written: dict[int, int] = {}
    consumed: set[int] = set()
    for step in run.steps[first : last + 1]:
        if step.reads is None or step.writes is None:
            return None
        for tensor in step.reads:
            consumed.add(tensor.storage)
            if tensor.storage not in written:
                read[tensor.storage] = max(read.get(tensor.storage, 0), traffic.tensor_bytes(tensor))
        for tensor in step.writes:
            consumed.discard(tensor.storage)
            written[tensor.storage] = max(written.get(tensor.storage, 0), traffic.tensor_bytes(tensor))
    temporary = consumed - read.keys() - {t.storage for step in run.steps[last + 1 :] for t in step.reads or []}
    return sum(read.values()) + sum(nbytes for storage, nbytes in written.items() if storage not in temporary)
