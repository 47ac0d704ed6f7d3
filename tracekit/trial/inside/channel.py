"""Sends messages without ever making the host wait for the GPU, and watches the process from a thread."""

import atexit
import fcntl
import os
import re
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from pathlib import Path
from types import CodeType, TracebackType
from typing import Any, NamedTuple

import torch

from tracekit.capture.inside.patching import Function, around
from tracekit.trial import messages
from tracekit.trial.inside import places
from tracekit.trial.messages import Crashed, Facts, Message, Place, Waiting
from tracekit.trial.user_code import is_users

_FLUSH_EVERY_S = 0.1
_QUIET_S = 1
_COMPILER = re.compile(r"/torch/(_dynamo/convert_frame|_inductor/(compile_fx|async_compile))\.py|/triton/compiler/")
_TUNER = re.compile(r"autotune|benchmark_all_configs|precompile")


class _Pending(NamedTuple):
    event: Any  # The CUDA event to wait for, if any.
    message: Callable[[], Message]


class Channel:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.facts = Facts(on_amd=torch.version.hip is not None)
        self.gpus: set[torch.device] = set()
        self._begin()
        os.register_at_fork(after_in_child=self._begin_in_child)
        atexit.register(self.flush, wait=True)
        around(sys, "excepthook")(self._crashed)
        self._start_watching()

    def _begin(self) -> None:
        self._file = self.folder / f"{os.getpid()}{messages.MESSAGES_SUFFIX}"
        self._pending: deque[_Pending] = deque()
        self._flushed, self._last_active = 0.0, time.monotonic()
        self._thread_id = threading.get_ident()  # Of the thread that runs the steps.
        self._sent_facts = ""
        self._flushing = threading.Lock()

    def _begin_in_child(self) -> None:
        self._begin()
        self._is_watched = False  # Most forks are a loader's workers, which never step.

    def send(self, message: Message) -> None:
        """At once, ahead of those that wait."""
        self._write(messages.encode(message))

    def send_after(self, device: torch.device, message: Callable[[], Message]) -> Any:
        """In turn, once the device has done the work that it has now. Returns the CUDA event for that, if any."""
        event = None
        if device.type == "cuda":
            self.gpus.add(device)
            event = torch.cuda.Event(enable_timing=True)
            event.record(torch.cuda.current_stream(device))
        self._pending.append(_Pending(event, message))
        self._last_active, self._thread_id = time.monotonic(), threading.get_ident()
        return event

    def flush_if_due(self) -> None:
        if not self._is_watched:
            self._start_watching()
        if time.monotonic() - self._flushed > _FLUSH_EVERY_S:
            self.flush(wait=False)

    def flush(self, *, wait: bool) -> None:
        with self._flushing:
            lines = []
            while self._pending:
                event, message = self._pending[0]
                if event is not None and wait:
                    event.synchronize()
                elif event is not None and not event.query():
                    break
                lines.append(messages.encode(message()))
                self._pending.popleft()
            if lines:
                self._write(self._changed_facts() + "".join(lines))
            self._flushed = time.monotonic()

    def _changed_facts(self) -> str:
        self.facts.on_gpu = bool(self.gpus)
        self.facts.peak_memory_bytes = max(map(torch.cuda.max_memory_allocated, self.gpus), default=_peak_resident())
        earlier, self._sent_facts = self._sent_facts, messages.encode(self.facts)
        return "" if earlier == self._sent_facts else self._sent_facts

    def _write(self, text: str) -> None:
        with self._file.open("ab", buffering=0) as file:
            file.write(text.encode())

    def _crashed(self, plain: Function, kind: type, error: BaseException, stack: TracebackType | None) -> None:
        self._pending.clear()  # After an error on the GPU, no event can be read.
        self.send(Crashed("".join(traceback.format_exception(error)), time.monotonic_ns()))
        plain(kind, error, stack)

    def _start_watching(self) -> None:
        self._is_watched = True
        threading.Thread(target=self._watch, name="tracekit", daemon=True).start()

    def _watch(self) -> None:
        """It makes no CUDA call, which would break a graph's capture."""
        while True:
            time.sleep(_QUIET_S)
            if not _is_locked(self.folder / messages.ORDER_FILE):  # tracekit was killed.
                os.kill(os.getpid(), signal.SIGKILL)
            if time.monotonic() - self._last_active > _QUIET_S:
                self.send(waiting(self._thread_id))


def waiting(thread_id: int) -> Waiting:
    """Where that thread is in the user's code, and whether any thread compiles."""
    stacks = _other_stacks()
    compiling = any(
        _COMPILER.search(code.co_filename) or ("/_inductor/" in code.co_filename and _TUNER.search(code.co_name))
        for stack in stacks.values()
        for code, _ in stack
    )
    own = (Place(code.co_filename, line) for code, line in stacks.get(thread_id, []) if is_users(code.co_filename))
    return Waiting(next(own, None), compiling)


def _other_stacks() -> dict[int, list[tuple[CodeType, int]]]:
    """Each thread's code and lines, innermost first.

    No frame may outlive this call. It would keep its tensors, which adds to the peak and breaks Inductor's CUDA graphs.
    """
    innermost = sys._current_frames()
    del innermost[threading.get_ident()]  # This frame holds them all, so it would make a cycle.
    return {id: [(each.f_code, each.f_lineno) for each in places.frames(frame)] for id, frame in innermost.items()}


def _is_locked(file: Path) -> bool:
    try:
        with file.open("rb") as opened:
            fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except OSError:  # It is held, or this file system has no locks.
        return True
    return False


def _peak_resident() -> int | None:
    """Not getrusage's, which counts the process that started this one."""
    status = Path("/proc/self/status")
    found = re.search(rb"VmHWM:\s*(\d+) kB", status.read_bytes()) if status.exists() else None
    return int(found[1]) * 1024 if found else None
