import itertools
import os
import signal
import subprocess
import sys
import time
from functools import partial
from operator import call

import pytest
from support import DATA

from tracekit.system import parallel


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(parallel, "cores", lambda: 2)


def test_results_come_in_order_from_other_processes_that_end_with_the_block():
    with parallel.mapped(call, [os.getpid, os.getpid, partial(abs, -1), partial(abs, -2)]) as results:
        first, second, *rest = results
    assert (len({first, second, os.getpid()}), rest) == (3, [1, 2])
    with pytest.raises(ProcessLookupError):
        os.kill(first, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs job control")
def test_a_result_survives_ctrl_z_and_fg(monkeypatch):
    """They cut a write to a full pipe short, and an unbuffered stream does not write the rest."""
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    monkeypatch.setattr(parallel.fork, "is_safe", lambda: False)
    large, small = partial(eval, "__import__('os').getpid(), bytes(1 << 22)", {}), partial(abs, -1)
    with parallel.mapped(call, [os.getpid, small, large, small, large, small, large]) as results:
        worker = next(results)
        for number in (signal.SIGSTOP, signal.SIGCONT):
            time.sleep(0.3)
            os.kill(worker, number)
        assert [next(results), next(results)] == [1, (worker, bytes(1 << 22))]


def test_disabled_keeps_the_work_here():
    with parallel.disabled(), parallel.mapped(call, [os.getpid] * 4) as results:
        assert set(results) == {os.getpid()}


def test_the_caller_does_the_jobs_of_a_worker_that_dies():
    fatal = partial(eval, f"7 if __import__('os').getpid() == {os.getpid()} else __import__('os')._exit(1)", {})
    with parallel.mapped(call, [partial(abs, 1), fatal, *[partial(len, bytes(100_000))] * 6]) as results:
        assert list(results) == [1, 7, *[100_000] * 6]


@pytest.mark.parametrize("function", [int, str], ids=["in a job", "in the generator"])
def test_errors_are_raised_in_the_caller(function):
    texts = ["1", "2", "3", "x"]
    jobs = texts if function is int else map(int, texts)
    with parallel.mapped(function, jobs) as results, pytest.raises(ValueError, match="'x'"):
        list(results)


def test_a_generator_runs_only_a_little_ahead():
    jobs = itertools.count()
    with parallel.mapped(abs, jobs) as results:
        assert list(itertools.islice(results, 100)) == list(range(100))
    assert next(jobs) < 150


@pytest.mark.skipif(sys.platform != "linux" or parallel.cores() < 2, reason="forks only on Linux, with cores to use")
def test_a_process_with_one_thread_forks_and_survives_a_dead_worker():
    program = """
import os
from tracekit.system import parallel
PARENT = os.getpid()
def where(job):  # Only a fork knows a function of __main__.
    if job == 5 and os.getpid() != PARENT:
        os._exit(1)
    return job, os.getpid() != PARENT
print("once")
with parallel.mapped(where, list(range(8))) as results:
    done = dict(results)
print(list(done), done[0], done[5])
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "once\n[0, 1, 2, 3, 4, 5, 6, 7] True False\n"


@pytest.mark.skipif(sys.platform != "linux", reason="multiprocessing forks only on Linux")
def test_a_fork_after_load_is_told_why_it_cannot_load_and_others_can():
    program = """
import os, signal, sys, polars, tracekit
def in_a_fork(trace=None):
    if not os.fork():
        signal.alarm(30)
        try:
            print(len((trace or tracekit.load(sys.argv[1])).devices), flush=True)
        except tracekit.TracekitError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
in_a_fork()
trace = tracekit.load(sys.argv[1])
in_a_fork()
in_a_fork(trace)
"""
    printed = subprocess.check_output([sys.executable, "-c", program, DATA / "graphs.json.gz"], text=True)
    before, *after = printed.splitlines()
    assert before == "1"
    assert ['get_context("spawn")' in line for line in after] == [True, True]


def test_chores_are_done_once_workers_have_started_and_only_then():
    done = []
    with parallel.meanwhile(lambda: done.append("chores")):
        with parallel.mapped(abs, [-1]) as results:
            assert (list(results), done) == ([1], [])
        with parallel.mapped(abs, [-1, -2]) as results:
            assert (list(results), done) == ([1, 2], ["chores"])


def test_a_script_with_no_main_guard_runs_once(tmp_path):
    (tmp_path / "script.py").write_text(f"""
import polars
from tracekit.system import parallel
open({str(tmp_path / "runs")!r}, "a").write("ran")
parallel.cores = lambda: 2
with parallel.mapped(abs, [-1, -2]) as results:
    print(list(results))
""")
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True) == "[1, 2]\n"
    assert (tmp_path / "runs").read_text() == "ran"
