"""The user's own code behind an event, where the trace has Python stacks."""

import re
import sys
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from tracekit.analysis.columns import is_known, only_where
from tracekit.analysis.frames import DURATION, ids, ordered, per_name, taken
from tracekit.analysis.intervals import Ints, Nest, pick
from tracekit.analysis.linking.threads import Threads, extent

# torch.profiler cuts the site-packages folder off a path, so a library shows only by its name.
_FRAMEWORK = {"torch", "triton", "tracekit", "numpy", "typing_extensions", *sys.stdlib_module_names}
_LIBRARIES = {
    *("accelerate", "apex", "datasets", "deepspeed", "diffusers", "einops", "flash_attn", "lightning", "megatron"),
    *("peft", "pytorch_lightning", "sglang", "timm", "torchaudio", "torchmetrics", "torchvision", "tqdm"),
    *("transformer_engine", "transformers", "vllm", "IPython", "ipykernel"),
}
_USER, _LIBRARY, _NEITHER = range(3)


class Frame(NamedTuple):
    file: str
    line: int
    function: str


def parse_frame(frame: str) -> Frame | None:
    match = re.fullmatch(r"(.+)\((\d{1,9})\): (.*)", frame, re.DOTALL)
    return Frame(match[1], int(match[2]), match[3]) if match else None


@lru_cache(maxsize=1 << 14)  # The ranks of a job have the same frames.
def _author(frame: str) -> int:
    parsed = parse_frame(frame)
    if parsed is None or parsed.file.startswith(("<frozen", "<string>")):
        return _NEITHER  # A built-in, or the marker of an nn.Module.
    *installed, path = re.split(
        r"(?:site|dist)-packages/|lib/python[\d.]+/(?!site-|dist-)", parsed.file.replace("\\", "/")
    )
    package = path.split("/")[0].removesuffix(".py")
    if package in _FRAMEWORK or "torchinductor_" in path or path.startswith("<eval_with_key>"):
        return _NEITHER
    return _LIBRARY if installed or package in _LIBRARIES else _USER


class _Frames:
    """Some of a trace's Python calls, and which of them was open when."""

    def __init__(self, python_calls: pl.DataFrame) -> None:
        self.calls = ordered(python_calls, "at", [-DURATION, "name"])
        self._nest = Nest(*extent(self.calls))

    def innermost(self, at: Ints, column: str = "name") -> tuple[pl.Series, Ints]:
        """That column of the innermost call at each of `at`, and where the call starts."""
        found = self._nest.innermost(at)
        return taken(self.calls[column], ids(found)), pick(self._nest.starts, found)


class Stacks:
    def __init__(self, python_calls: pl.DataFrame, threads: Threads) -> None:
        authors, callers = (per_name(python_calls[column], _author, pl.Int8) for column in ("name", "caller"))
        calls = threads.locate(python_calls)
        self._user = _Frames(calls.filter(authors == _USER))
        self._library = _Frames(calls.filter(authors == _LIBRARY))
        self._called_by_user = _Frames(calls.filter(callers == _USER))

    def around(self, at: Ints, owner_at: Ints | None = None) -> pl.DataFrame:
        """For each place on the axis:

        `source`, the innermost frame of the user's, or failing that of a library other than PyTorch;
        `line`, the line that the user's frame was on, where that was recorded; and
        `library_source`, the innermost frame of such a library, if it lies inside the user's.

        A thread with no such frame has those of the thread that it works for.
        """
        if owner_at is not None:
            at = np.where(self._user.innermost(at)[1] >= 0, at, owner_at)
        user, user_at = self._user.innermost(at)
        library, library_at = self._library.innermost(at)
        caller, called_at = self._called_by_user.innermost(at, "caller")
        source = user.zip_with(pl.Series(is_known(user)), library)
        line = only_where(called_at > user_at, per_name(caller, _line_of, pl.Int64))
        library = only_where(library_at > user_at, library)
        return pl.DataFrame([source.alias("source"), line.alias("line"), library.alias("library_source")])


def _line_of(frame: str) -> int | None:
    parsed = parse_frame(frame)
    return parsed.line if parsed else None
