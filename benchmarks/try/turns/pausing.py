"""While one job holds the GPU's lock, every process of the other jobs is stopped.

The lock is the name of an abstract socket, since each run has its own view of the files.
"""

import os
import socket
import time
from contextlib import suppress
from pathlib import Path

_POLL_S = 0.05
_DRAINING_S = 0.3  # For the others to stop, and the work that they have queued to end.
_held = []


def _hold(name):
    lock = socket.socket(socket.AF_UNIX)
    while True:
        with suppress(OSError):
            lock.bind(f"\0{name}")
            return _held.append(lock)
        time.sleep(_POLL_S)


def take_turn():
    if not _held:
        _hold(os.environ["GPU_LOCK"])
        _hold(os.environ["JOB_PAUSES"])
        os.register_at_fork(after_in_child=end_turn)
        time.sleep(_DRAINING_S)


def end_turn():
    while _held:
        _held.pop(0).close()


def paused_s(since_s=0, job=os.environ):
    pauses = [map(float, line.split()) for line in Path(job["JOB_PAUSES"]).read_text().splitlines()]
    return sum(max(end - max(start, since_s), 0) for start, end in pauses)


def _is_anothers_turn(job):
    held = Path("/proc/net/unix").read_text(errors="replace")
    return f"@{job['GPU_LOCK']}\n" in held and f"@{job['JOB_PAUSES']}\n" not in held


def run(command, env, **options):
    """`JOB_PAUSES` names the job, and the file that lists when it was stopped."""
    import psutil

    root = psutil.Popen(command, env=env, **options)
    while True:
        with suppress(psutil.TimeoutExpired):
            return root.wait(_POLL_S)
        if not _is_anothers_turn(env):
            continue
        start, processes = time.monotonic(), [root]
        with suppress(psutil.NoSuchProcess):
            processes += root.children(recursive=True)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        while _is_anothers_turn(env):
            time.sleep(_POLL_S)
        with Path(env["JOB_PAUSES"]).open("a") as pauses:
            print(start, time.monotonic(), file=pauses)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()
