"""Runs a function over jobs on every core, while the caller gets on with something else, such as importing polars.

Workers are forks where the process has no other thread, and else fresh interpreters that import only the function's
module. Unlike `multiprocessing`, that needs no `__main__` guard and is allowed in a daemonic process. Whatever a worker
fails to deliver, for any reason, is computed by the caller instead, so errors are raised there as if there were none.

Why no library's pool: `multiprocessing` runs a script with no guard again, and loky adds an eighth to a large report.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from itertools import chain, cycle, islice
from queue import SimpleQueue
from typing import IO, TypeVar

from tracekit.system import fork, memory

Job = TypeVar("Job")
Result = TypeVar("Result")
Worker = subprocess.Popen[bytes] | fork.Fork | None

_MAX_WORKERS = 8  # Past this, the caller cannot take results as fast as they come.
_JOBS_AHEAD = 32  # Of jobs that are made on demand, and so may be large.
# Not sys.stdout: with PYTHONUNBUFFERED, it drops the rest of a write that Ctrl-Z cuts short.
_START = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as p; p._serve(open(0, 'rb'), open(1, 'wb'))"
_RESULT = b"\1"  # Tells a result from whatever an interpreter prints as it starts.
_allowed = ContextVar("allowed", default=True)
_chores: ContextVar[Callable[[], None]] = ContextVar("chores", default=lambda: None)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def disabled() -> Iterator[None]:
    """Start no workers from this thread, for callers that already keep every core busy."""
    token = _allowed.set(False)
    try:
        yield
    finally:
        _allowed.reset(token)


@contextmanager
def meanwhile(chores: Callable[[], None]) -> Iterator[None]:
    """If this thread starts workers within the block, it does the `chores` before it waits for their results."""
    token = _chores.set(chores)
    try:
        yield
    finally:
        _chores.reset(token)


@contextmanager
def mapped(
    function: Callable[[Job], Result], jobs: Iterable[Job], *, jobs_per_worker: int = 1
) -> Iterator[Iterator[Result]]:
    """Start at once, and give the results in order. Leaving the block ends every worker.

    `function` must be importable. A generator of jobs is run on another thread, only a little ahead of the results.
    A worker takes about 0.1 s to start: `jobs_per_worker` is the number of jobs that repays it.
    """
    fork.check_polars_works()  # Every caller gives the results to polars.
    usable = _allowed.get() and cores() > 1 and sys.executable and not getattr(sys, "frozen", False)
    most_workers = min(cores(), _MAX_WORKERS) if usable else 0
    free_slots = threading.Semaphore(len(jobs) if isinstance(jobs, Sized) else _JOBS_AHEAD)
    jobs = iter(jobs)
    first_jobs = list(islice(jobs, most_workers * jobs_per_worker))
    worker_count = len(first_jobs) // jobs_per_worker
    if worker_count < 2:  # One alone is of use only as a fork, while the caller imports polars.
        worker_count = 1 if len(first_jobs) > 1 and fork.is_safe() else 0
    jobs = chain(iter(first_jobs), jobs)
    del first_jobs  # They may be large, and are freed once the chain is past them.
    if not worker_count:
        yield map(function, jobs)
        return
    sent: SimpleQueue[tuple[Job, Worker] | None] = SimpleQueue()
    leaving = threading.Event()

    def feed(workers: list[Worker]) -> None:
        try:
            for job, worker in zip(jobs, cycle(workers)):
                free_slots.acquire()
                if leaving.is_set():
                    return
                _send(worker, (function, job))
                sent.put((job, worker))
        finally:
            sent.put(None)

    def collect(feeding: Future[None]) -> Iterator[Result]:
        _chores.get()()
        for job, worker in iter(sent.get, None):
            free_slots.release()
            yield _result(worker, function, job)
        feeding.result()

    with ExitStack() as stack:
        workers = [_start(stack, cores() // worker_count) for _ in range(worker_count)]
        feeding = stack.enter_context(ThreadPoolExecutor(1)).submit(feed, workers)
        try:
            yield collect(feeding)
        finally:
            leaving.set()
            free_slots.release()
            for worker in filter(None, workers):
                worker.kill()


def _start(stack: ExitStack, threads: int) -> Worker:
    """With more threads than its share of the cores, polars spends a worker's time on waking them."""
    environment = {"POLARS_MAX_THREADS": str(threads), **os.environ}
    # -P keeps the current folder, which may hold anything, off the path.
    command = [sys.executable, "-P", "-c", _START, *map(str, sys.path)]
    try:
        if fork.is_safe():
            return stack.enter_context(closing(fork.Fork(_serve)))
        worker = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
    except OSError:
        return None
    return stack.enter_context(worker)


def _send(worker: Worker, order: object) -> None:
    if worker and worker.stdin and not worker.stdin.closed:
        try:
            pickle.dump(order, worker.stdin, pickle.HIGHEST_PROTOCOL)
            worker.stdin.flush()
        except OSError:
            with suppress(OSError):
                worker.stdin.close()


def _result(worker: Worker, function: Callable[[Job], Result], job: Job) -> Result:
    if worker and worker.stdout and worker.returncode is None:
        if worker.stdout.read(1) == _RESULT:
            with suppress(EOFError, pickle.UnpicklingError):
                result: Result = pickle.load(worker.stdout)
                return result
        worker.kill()
        worker.wait()
    return function(job)


def _serve(orders: IO[bytes], pipe: IO[bytes]) -> None:
    sys.stdout = sys.stderr
    memory.tune()
    results: SimpleQueue[bytes] = SimpleQueue()

    def send() -> None:  # On its own thread, so that a full pipe does not hold up the work.
        try:
            while result := results.get():
                pipe.writelines([_RESULT, result])
                pipe.flush()
        finally:
            os._exit(0)  # Also when the caller has gone.

    sender = threading.Thread(target=send)
    sender.start()
    try:
        while True:
            function, job = pickle.load(orders)
            results.put(pickle.dumps(function(job), pickle.HIGHEST_PROTOCOL))
    finally:
        results.put(b"")
        sender.join()
