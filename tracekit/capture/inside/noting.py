"""Notes what a program does that nsys cannot see. Each fact is written at once, since the program may never exit.

It imports no library for the program, and wraps only calls that set a framework up or start a loop, never a step.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from tracekit.capture.inside import marking
from tracekit.capture.inside.patching import Function, around, when_imported
from tracekit.model.frameworks import Framework

FILE_VARIABLE = "TRACEKIT_NOTES"
FORKS_VARIABLE = "TRACEKIT_TRACES_FORKS"  # 1 where nsys does.
OPS_VARIABLE = "TRACEKIT_MARKS_OPS"  # 1 unless they are to be left out.
BLOCKING_VARIABLE = "CUDA_LAUNCH_BLOCKING"
# A line of the file is one of these words, and for some a space and a detail.
FRAMEWORK, BLOCKING, FORKED, FORK_USED_GPU = "framework", "blocking", "forked", "fork_used_gpu"


class _Use(NamedTuple):
    """A call that only a program which uses the framework makes. Many import one that they do not use."""

    framework: Framework
    module: str
    owner: str | None  # A class.
    function: str


_USES = [
    _Use(Framework.VLLM, "vllm.engine.arg_utils", "EngineArgs", "create_engine_config"),
    _Use(Framework.SGLANG, "sglang.srt.server_args", "ServerArgs", "check_server_args"),
    _Use(Framework.TENSORRT_LLM, "tensorrt_llm.llmapi.llm", "BaseLLM", "__init__"),
    _Use(Framework.TRAINER, "transformers.trainer", "Trainer", "__init__"),
    _Use(Framework.LIGHTNING, "lightning.pytorch.trainer.trainer", "Trainer", "__init__"),
    _Use(Framework.LIGHTNING, "pytorch_lightning.trainer.trainer", "Trainer", "__init__"),
    _Use(Framework.GENERATE, "transformers.generation.utils", "GenerationMixin", "generate"),
    _Use(Framework.ACCELERATE, "accelerate.accelerator", "Accelerator", "prepare_model"),
    _Use(Framework.JAX, "jax._src.compiler", None, "compile_or_get_cached"),
]
# Modules whose forks load data, compile, or become another program.
_FORK_FOR_CHORES = ("torch.utils.data.", "torch._inductor.", "subprocess")
_PASS_A_SETTING_ON = {__name__, around.__module__, "os", "collections.abc"}


class _Notebook:
    def __init__(self, path: str) -> None:
        self._path = path
        self._written: set[str] = set()

    def write(self, *words: str) -> None:
        if (line := " ".join(words)) not in self._written:
            self._written.add(line)
            with suppress(OSError), open(self._path, "ab") as file:  # noqa: PTH123
                file.write(os.fsencode(line + "\n"))


def start() -> None:
    notebook = _Notebook(os.environ[FILE_VARIABLE])
    for use in _USES:
        _watch_use(use, notebook)
    _watch_blocking(notebook)
    _watch_forks(notebook)
    if os.environ.get(OPS_VARIABLE) == "1":
        marking.start()
    for name in [name for name in sys.modules if name.partition(".")[0] == "tracekit"]:
        del sys.modules[name]  # The program may have a tracekit of its own, or count on having none.


def _watch_use(use: _Use, notebook: _Notebook) -> None:
    @when_imported(use.module)
    def watch(module: ModuleType) -> None:
        with suppress(AttributeError):  # In a release that lacks the call, the trace's names must tell.

            @around(getattr(module, use.owner) if use.owner else module, use.function)
            def used(plain: Function, /, *args: Any, **options: Any) -> Any:
                notebook.write(FRAMEWORK, use.framework.value)
                return plain(*args, **options)


def _watch_blocking(notebook: _Notebook) -> None:
    if os.environ.get(BLOCKING_VARIABLE) == "1":
        notebook.write(BLOCKING)

    @around(os, "putenv")  # os.environ calls it.
    def putenv(plain: Function, name: str | bytes, value: str | bytes) -> None:
        plain(name, value)
        if (os.fsdecode(name), os.fsdecode(value)) == (BLOCKING_VARIABLE, "1"):
            frames = (frame for frame in _callers() if _module_of(frame) not in _PASS_A_SETTING_ON)
            if frame := next(frames, None):
                notebook.write(BLOCKING, f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}")  # noqa: PTH119


def _watch_forks(notebook: _Notebook) -> None:
    first_pid = os.getpid()
    are_traced = os.environ.get(FORKS_VARIABLE) == "1"

    def matters(fact: str) -> None:
        if are_traced:
            _exit_through_libc()
        else:
            notebook.write(fact)

    def forked() -> None:
        if not any(_module_of(frame).startswith(_FORK_FOR_CHORES) for frame in _callers()):
            matters(FORKED)

    def cuda_started() -> None:
        if os.getpid() != first_pid:
            matters(FORK_USED_GPU)

    os.register_at_fork(after_in_child=forked)

    @when_imported("torch.cuda")
    def watch_cuda(cuda: ModuleType) -> None:
        """A fork inherits the call while it is still to be made. Once CUDA has started, no fork can use it."""
        with suppress(AttributeError):
            cuda._lazy_call(cuda_started)


def _exit_through_libc() -> None:
    """nsys saves a process's events in a handler of libc's `exit`, which multiprocessing's `os._exit` skips."""
    import ctypes

    @around(os, "_exit")
    def exit_now(plain: Function, status: int) -> None:
        ctypes.PyDLL(None).exit(status)


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
