"""Applies the operator rules to a trace, once for each distinct call."""

import json
from collections import Counter
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from tracekit.analysis.columns import is_among, is_known, is_true
from tracekit.analysis.frames import ints, per_name
from tracekit.analysis.intervals import Ints
from tracekit.analysis.traffic import operators
from tracekit.analysis.traffic.distinct_launches import Launches, distinct, mix
from tracekit.model.frameworks import ACCUMULATE_GRAD

_LOOK_AHEAD = 3  # How many launching operators later an output is looked for.
_LIBRARY_DEPTH = 3


def apply(launches: Launches, spans: pl.DataFrame) -> None:
    if spans["inputs"].null_count() == len(spans):
        return
    owners = np.where(launches.is_kernel, _owners(ints(launches.ops, "op_call"), spans), -1)
    rows = np.flatnonzero(owners >= 0)
    if not len(rows):
        return
    # Put the kernels of each call side by side.
    rows = rows[np.argsort(owners[rows], kind="stable")]
    first_kernel = np.flatnonzero(np.diff(owners[rows], prepend=-1))
    kernel_count = np.diff(first_kernel, append=len(rows))
    nth_in_call = np.arange(len(rows)) - np.repeat(first_kernel, kernel_count)
    calls = spans[["name", "inputs"]][owners[rows[first_kernel]]]

    # Calls are alike if their operator, inputs and kernels are and, where the rule looks ahead, the next calls' inputs.
    inputs = ints(calls, pl.col("inputs").to_physical())
    looks_ahead = per_name(calls["name"], _needs_output, pl.Boolean).to_numpy()
    next_inputs = [np.where(looks_ahead, np.roll(inputs, -by), 0) for by in range(1, _LOOK_AHEAD + 1)]
    kernels_hash = np.add.reduceat(mix(launches.launch_of_op[rows], nth_in_call), first_kernel)
    examples, like = distinct(mix(ints(calls, pl.col("name").to_physical()), inputs, kernels_hash, *next_inputs))

    # A slot is one kernel of one distinct call.
    first_slots = np.cumsum(kernel_count[examples]) - kernel_count[examples]
    slots = np.repeat(first_slots[like], kernel_count) + nth_in_call
    mean_ns = np.bincount(slots, launches.duration_ns[rows]) / np.bincount(slots)
    parameters = _parameters(spans)
    estimate_of_slot = np.full(len(mean_ns), -1)
    for call, slot, (op, text) in zip(examples.tolist(), first_slots.tolist(), calls[examples].rows(), strict=True):
        own = rows[first_kernel[call] : first_kernel[call] + kernel_count[call]]
        kernels = launches.kernels_of(own, mean_ns[slot : slot + len(own)])
        following = calls["inputs"][call + 1 : call + 1 + _LOOK_AHEAD] if looks_ahead[call] else ()
        later = [shape for each in following for shape in _shapes(each)]
        gpu = launches.gpu_of(own[0])
        if costs := operators.costs(op, _parsed(text), kernels, gpu, later=later, parameters=parameters):
            estimate_of_slot[slot : slot + len(own)] = launches.add(kernels, costs)
    found = estimate_of_slot[slots]
    launches.estimate_of_op[rows[found >= 0]] = found[found >= 0]


def _owners(calls: Ints, spans: pl.DataFrame) -> Ints:
    """The operator whose rule covers each kernel: the innermost, past the spans that cub or cuBLAS open within it."""
    has_rule = per_name(spans["name"], lambda name: operators.find(name) is not None, pl.Boolean)
    has_inputs = is_known(spans["inputs"])
    usable, of_library = is_true(has_rule) & has_inputs, is_among(spans["kind"], "op") & ~has_inputs
    calls = calls.copy()
    for _ in range(_LIBRARY_DEPTH):
        inner = np.flatnonzero(of_library[calls] & (calls >= 0))
        calls[inner] = ints(spans[["parent"]][calls[inner]], "parent")
    return np.where(usable[calls], calls, -1)


def _needs_output(op: str) -> bool:
    """Whether its output's shape depends on values, which emit_nvtx and torch before 2.1 do not record."""
    rule = operators.find(op)
    return rule is not None and rule.family in ("convolution", "pooling") and "backward" not in op


def _parameters(spans: pl.DataFrame) -> Counter[tuple[int, ...]]:
    counts: Counter[tuple[int, ...]] = Counter()
    arrivals = spans.select("name", "inputs").filter(name=ACCUMULATE_GRAD)["inputs"].drop_nulls()
    for text, count in arrivals.value_counts().rows():
        counts.update(dict.fromkeys(_shapes(text)[:1], count))
    return counts


@lru_cache(maxsize=256)
def _parsed(text: str) -> dict[str, Any]:
    try:
        inputs: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return inputs


def _shapes(text: str) -> list[tuple[int, ...]]:
    listed = (dims for dims in _parsed(text).get("dims", ()) if isinstance(dims, list))
    return [tuple(dims) for dims in listed if all(type(size) is int for size in dims)]
