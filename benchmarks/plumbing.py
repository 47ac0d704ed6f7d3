"""What each piece of plumbing wins: python benchmarks/plumbing.py TRACE...

It runs `tracekit report` as it is and without each piece, in turns, and prints the medians. On a busy machine only the
CPU time holds, and that does not show what workers win.
"""

import os
import statistics
import sys
import time

ROUNDS = 5
WITHOUT = {
    "as it is": "",
    "without workers": "parallel.cores = lambda: 1",
    "without forks": "fork.is_safe = lambda: False",
    "without the settings for memory": "cli.memory.tune = lambda: None",
    "without any settings": "cli.tune_for_reading = lambda: None",
}


def cost(removal, trace):
    """By the clock, and of CPU time with the workers'; and the megabytes of the largest process."""
    program = f"from tracekit import cli\nfrom tracekit.system import fork, parallel\n{removal}\ncli.main()"
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    pid = os.posix_spawn(
        sys.executable, [sys.executable, "-c", program, "report", trace], os.environ, file_actions=quiet
    )
    _, status, usage = os.wait4(pid, 0)
    if status:
        sys.exit(f"the report on {trace} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def main(traces):
    for trace in traces:
        rounds = [[cost(removal, trace) for removal in WITHOUT.values()] for _ in range(ROUNDS)]
        for name, runs in zip(WITHOUT, zip(*rounds, strict=True), strict=True):
            wall_s, cpu_s, megabytes = map(statistics.median, zip(*runs, strict=True))
            print(f"{trace} {name}: {wall_s:.2f} s, {cpu_s:.2f} s of CPU time, {megabytes:.0f} MB")


if __name__ == "__main__":
    main(sys.argv[1:])
