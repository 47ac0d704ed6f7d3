"""What the ranges that vLLM, SGLang and TensorRT-LLM open around each forward pass say of it."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple

import polars as pl

from tracekit.analysis.steps import step_rows

# Requests, then tokens, of each kind. Detailed annotations put `sq` before the tokens and more figures after them.
_VLLM = r"execute_(?:\d+_)?context_(\d{1,9})\((?:sq)?(\d{1,9})\w*\)_generation_(\d{1,9})\((?:sq)?(\d{1,9})"
_VLLM_BY_REQUESTS = r"execute_new_(\d{1,9})_cached_(\d{1,9})$"
_TENSORRT_LLM = (
    r"\[Executor\] _forward_step(?: \d+)?: (\d{1,9}) ctx reqs, (?:(\d{1,9}) ctx tokens, )?(\d{1,9}) gen reqs"
)
_SGLANG = r"step\[(\w+) bs=(\d{1,9})(?:.*? toks=(\d{1,9}))?"
_MOST_DRAFTS = 16  # Passes in a round.


class _Role(Enum):
    """Of a forward pass, in a round of speculative decoding: draft, verify, then extend the draft's cache."""

    PLAIN = auto()
    DECODE = auto()  # Some versions of SGLang label a draft so, too.
    DRAFT = auto()
    VERIFY = auto()
    DRAFT_EXTEND = auto()


_SGLANG_MODES = {
    "EXTEND": ("prefill", _Role.PLAIN),
    "SPLIT_PREFILL": ("prefill", _Role.PLAIN),
    "MIXED": ("mixed", _Role.PLAIN),
    "DLLM_EXTEND": ("decode", _Role.PLAIN),
    "DECODE": ("decode", _Role.DECODE),
    "DRAFT": ("decode", _Role.DRAFT),
    "VERIFY": ("decode", _Role.VERIFY),
    "TARGET_VERIFY": ("decode", _Role.VERIFY),
    "DRAFT_EXTEND": ("decode", _Role.DRAFT_EXTEND),
    "DRAFT_EXTEND_V2": ("decode", _Role.DRAFT_EXTEND),
}


class Batch(NamedTuple):
    stage: str
    batch: int
    tokens: int | None


def parse(name: str) -> Batch | None:
    """None for any other range, and for a step with no request in it."""
    if not name.startswith(("execute_", "[Executor]", "step[")):
        return None
    if found := re.match(_VLLM, name):
        prefills, prefill_tokens, decodes, decode_tokens = map(int, found.groups())
        return _batch(prefills, decodes, prefill_tokens + decode_tokens)
    if found := re.match(_VLLM_BY_REQUESTS, name):
        return _batch(int(found[1]), int(found[2]), None)
    if found := re.match(_TENSORRT_LLM, name):
        prefills, decodes = int(found[1]), int(found[3])
        # It does not say how many tokens a generating request has, which speculation makes several.
        return _batch(prefills, decodes, int(found[2]) if found[2] and not decodes else None)
    if (found := re.match(_SGLANG, name)) and found[1] in _SGLANG_MODES:
        stage, role = _SGLANG_MODES[found[1]]
        one_each = int(found[2]) if role is _Role.DECODE else None
        return Batch(stage, int(found[2]), int(found[3]) if found[3] else one_each)
    return None


def _batch(prefills: int, decodes: int, tokens: int | None) -> Batch | None:
    if prefills and decodes:
        return Batch("mixed", prefills + decodes, tokens)
    if prefills or decodes:
        return Batch("prefill" if prefills else "decode", prefills + decodes, tokens)
    return None


def rounds(passes: pl.DataFrame) -> pl.DataFrame:
    """One thread's forward passes, in order. A draft model's become part of the target model's step."""
    roles = _with_drafts([_role(name) for name in passes["name"]])
    if not {_Role.PLAIN, _Role.DECODE, _Role.VERIFY} & set(roles):  # The draft model is served on its own.
        return passes
    targets = pl.Series("target", _targets(roles), pl.Int64)
    passes = passes.with_columns(targets, pl.col("name", "family").gather(targets)).drop_nulls("target")
    return step_rows.merged(passes, passes["target"])


def _role(name: str) -> _Role:
    found = re.match(_SGLANG, name)
    return _SGLANG_MODES[found[1]][1] if found else _Role.PLAIN


def _with_drafts(roles: list[_Role]) -> list[_Role]:
    """Where the target model verifies, a few decoding passes in a row are the draft model's."""
    if _Role.VERIFY not in roles:
        return roles
    runs = [list(run) for _, run in groupby(roles)]
    found = []
    for run, following in zip(runs, [*runs[1:], [_Role.VERIFY]], strict=True):
        are_drafts = run[0] is _Role.DECODE and len(run) <= _MOST_DRAFTS and following[0] is _Role.VERIFY
        found += [_Role.DRAFT] * len(run) if are_drafts else run
    return found


def _targets(roles: Sequence[_Role]) -> list[int | None]:
    """For each pass, the target model's pass that it serves. None where the recording cut that off."""
    targets: list[int | None] = []
    last, drafts = None, 0
    for nth, role in enumerate(roles):
        if role is _Role.DRAFT:
            drafts += 1
            continue
        targets += [nth if role is _Role.VERIFY else last] * drafts
        if role is not _Role.DRAFT_EXTEND:
            last = nth
        targets.append(last)
        drafts = 0
    return targets + [None] * drafts
