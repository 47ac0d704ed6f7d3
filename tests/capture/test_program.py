"""`capture -- COMMAND` and `doctor`."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest
from capturing import (
    contents,
    earlier_capture,
    is_gone,
    needs_nsys,
    program,
    read_until,
    recording_in,
    start,
    survivors,
    trace_in,
)
from support import in_process, tracekit

from tracekit.capture.program import session

FAKE_NSYS = """
    if "--help" in sys.argv or "--version" in sys.argv:
        sys.exit(print("2021.1.1 --wait"))
    output = Path(next(word for word in sys.argv if word.startswith("--output=")).partition("=")[2])
    code = subprocess.call(sys.argv[sys.argv.index(f"--output={output}") + 1 :], close_fds=False)
    output.with_suffix(".qdstrm").write_text("every environment")
    Path(__file__).with_name("flags").write_text(" ".join(sys.argv))
    sys.exit(code)
"""
MARKS = "import os, sys, time, tracekit\nwith tracekit.span('step'): print('out', os.getpid(), flush=True)\n"


@needs_nsys
def test_a_program_keeps_its_streams_and_exit_code_and_its_trace_outlives_it(tmp_path):
    source = MARKS + "print(input(), file=sys.stderr); sys.exit(7)"
    done = tracekit("capture", "--no-report", "--", sys.executable, "-c", source, cwd=tmp_path, input="typed\n")
    assert done.returncode == 7, done.stderr
    printed = re.fullmatch(r"out \d+\n(.+)\n", done.stdout)
    assert printed, done
    assert "typed" in done.stderr
    recording = recording_in(tmp_path / printed[1])
    assert "step" in recording.spans["name"].to_list(), recording.warnings


def test_asking_nsys_for_its_options_takes_none_of_the_programs_input(tmp_path):
    greedy = '\n    if "--help" in sys.argv:\n        sys.stdin.read()' + FAKE_NSYS
    environment = os.environ | {"TRACEKIT_NSYS": str(program(tmp_path, "nsys", greedy))}
    assert tracekit("capture", "-o", tmp_path / "out", "--", "cat", env=environment, input="typed").stdout == "typed"


@needs_nsys
def test_ctrl_c_reaches_the_program_and_a_second_kills_it(tmp_path):
    source = "import signal; signal.signal(2, lambda *_: print('heard', flush=True))\n" + MARKS + "time.sleep(600)"
    with start("-o", tmp_path / "out", "--", sys.executable, "-c", source, TMPDIR=str(tmp_path)) as capture:
        pid = read_until(capture.stdout, "out").split()[1]
        capture.send_signal(signal.SIGINT)
        read_until(capture.stdout, "heard")
        capture.send_signal(signal.SIGINT)
        capture.communicate()
    assert capture.returncode == 128 + signal.SIGKILL
    assert is_gone(pid)
    assert not survivors(f"{tmp_path}/tracekit-")
    assert "step" in recording_in(tmp_path / "out").spans["name"]


TICKS = """
import itertools, os, signal, sys, time, nvtx
signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("terminated") or 9))
for tick in itertools.count():
    with nvtx.annotate(f"tick {tick}"):
        print("tick", os.getpid(), flush=True)
        time.sleep(0.1)
"""


@needs_nsys
def test_only_the_window_is_recorded_and_with_stop_the_program_is_ended(tmp_path):
    arguments = ["--delay", "1", "--duration", "0.5", "--stop", "-o", tmp_path, "--no-report"]
    done = tracekit("capture", *arguments, "--", sys.executable, "-c", TICKS)
    assert (done.returncode, done.stdout.splitlines()[-2]) == (0, "terminated")
    assert "Recorded 0.5 s. Ending the program with SIGTERM" in done.stderr
    ticks = sorted(int(name.split()[1]) for name in recording_in(tmp_path).spans["name"])
    assert ticks[0] > 0
    assert ticks == list(range(ticks[0], ticks[-1] + 1))
    assert len(ticks) >= 3


GOES_ON = """
import os, signal, subprocess, sys, nvtx
for name in ("SIGINT", "SIGUSR1", "SIGTERM"):
    signal.signal(getattr(signal, name), lambda *_, name=name: print("heard", name, flush=True))
with nvtx.annotate("early"):
    print("pid", os.getpid(), flush=True)
line = input()
with nvtx.annotate("late"):
    print("got", line, subprocess.call([sys.executable, "-c", "import nvtx; nvtx.mark('m')"]), file=sys.stderr)
sys.exit(7)
"""


def state_of(pid):
    return subprocess.check_output(["ps", "-o", "stat=", "-p", str(pid)], text=True)[0]


@needs_nsys
def test_after_its_duration_the_program_goes_on_with_its_streams_signals_and_exit_code(tmp_path):
    with start("--duration", "2", "-o", tmp_path, "--", sys.executable, "-c", GOES_ON) as capture:
        pid = read_until(capture.stdout, "pid").split()[1]
        read_until(capture.stderr, "The trace is saved")
        saved = contents(tmp_path)
        assert recording_in(tmp_path).spans["name"].to_list() == ["early"]
        for number in (signal.SIGINT, signal.SIGINT, signal.SIGUSR1, signal.SIGTERM):
            capture.send_signal(number)
            assert capture.stdout.readline() == f"heard {number.name}\n"
        capture.send_signal(signal.SIGTSTP)
        os.waitpid(capture.pid, os.WUNTRACED)
        assert state_of(pid) == "T"
        capture.send_signal(signal.SIGCONT)
        stdout, stderr = capture.communicate("typed\n")
    assert (capture.returncode, stdout, stderr) == (7, f"{tmp_path}\n", "got typed 0\n")
    assert contents(tmp_path) == saved


@needs_nsys
@pytest.mark.parametrize("victim", ["tracekit", "nsys", "the capture's folder"])
def test_the_program_outlives_whatever_befalls_its_capture(tmp_path, victim):
    out = tmp_path / "parent/out"
    with start("--duration", "2", "-o", out, "--", sys.executable, "-c", GOES_ON, TMPDIR=str(tmp_path)) as capture:
        read_until(capture.stdout, "pid")
        if victim == "tracekit":
            capture.kill()
            time.sleep(2)
        elif victim == "nsys":
            read_until(capture.stderr, "The trace is saved")
            os.kill(int(subprocess.check_output(["pgrep", "-P", str(capture.pid), "nsys"])), signal.SIGKILL)
        else:
            out.parent.write_text("no folder")
            read_until(capture.stderr, "could not be saved")
        capture.stdin.write("typed\n")
        capture.stdin.flush()
        assert read_until(capture.stderr, "got") == "got typed 0\n"
    assert capture.returncode == (-signal.SIGKILL if victim == "tracekit" else 7)
    assert not survivors(f"{tmp_path}/tracekit-")


@needs_nsys
def test_a_program_that_ignores_the_end_of_its_duration_is_killed(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "KILL_AFTER_S", 0.2)
    script = f"trap '' TERM; echo $$ > {tmp_path}/pid; sleep 600"
    done = in_process(
        "capture", "--duration", "1", "--stop", "-o", tmp_path / "out", "--no-report", "--", "sh", "-c", script
    )
    assert (done.returncode, trace_in(tmp_path / "out").exists()) == (0, True)
    assert is_gone(int((tmp_path / "pid").read_text()))


@needs_nsys
def test_a_program_that_ends_within_the_delay_is_named_as_the_cause(tmp_path):
    done = tracekit("capture", "--delay", "100", "-o", tmp_path / "out", "--", "true")
    assert (done.returncode, (tmp_path / "out").exists()) == (2, False)
    assert done.stderr == "tracekit: the program ended within the --delay of 100 s, so nothing was recorded\n"


@needs_nsys
def test_a_closed_terminal_keeps_the_trace_and_the_capture_that_it_was_to_replace(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    earlier = earlier_capture(tmp_path / "out")
    with start("--force", "-o", tmp_path / "out", "--", sys.executable, "-c", TICKS, TMPDIR=str(scratch)) as capture:
        read_until(capture.stdout, "tick")
        read_until(capture.stdout, "tick")
        while capture.poll() is None and not (tmp_path / "out-2").exists():
            capture.send_signal(signal.SIGHUP)
            time.sleep(0.01)
        assert "out keeps the capture that it holds" in capture.communicate()[1]
    assert contents(tmp_path / "out") == earlier
    assert "tick 0" in recording_in(tmp_path / "out-2").spans["name"]
    assert not list(scratch.glob("tracekit-*"))


def test_a_recording_that_nsys_cannot_import_is_not_kept_and_an_old_nsys_gets_no_new_flags(tmp_path):
    environment = os.environ | {"TRACEKIT_NSYS": str(program(tmp_path, "nsys", FAKE_NSYS))}
    done = tracekit("capture", "-o", tmp_path / "out", "--", "true", env=environment)
    assert done.returncode == 2
    assert "libdw" in done.stderr
    assert not (tmp_path / "out").exists()
    flags = (tmp_path / "flags").read_text()
    assert "--trace=cuda,nvtx" in flags
    assert "--cuda-graph-trace" not in flags


def test_an_importer_that_cannot_start_is_found_before_the_program_runs(tmp_path):
    for folder in ("target", "host"):
        (tmp_path / folder).mkdir()
    program(tmp_path / "host", "QdstrmImporter", "sys.exit('libdw.so.1: cannot open shared object file')")
    environment = os.environ | {"TRACEKIT_NSYS": str(program(tmp_path / "target", "nsys", FAKE_NSYS))}
    done = tracekit("capture", "-o", tmp_path / "out", "--", "echo", "ran", env=environment)
    assert (done.returncode, done.stdout) == (2, "")
    assert "apt install libdw1" in done.stderr


def test_an_nsys_that_fails_is_quoted(tmp_path):
    environment = os.environ | {"TRACEKIT_NSYS": str(program(tmp_path, "nsys", "sys.exit('Error: no agent')"))}
    done = tracekit("capture", "-o", tmp_path / "out", "--", "true", env=environment)
    assert (done.returncode, (tmp_path / "out").exists()) == (2, False)
    assert "nsys made no report (Error: no agent)" in done.stderr


def test_doctor_tries_the_tools_and_names_each_fix(tmp_path):
    tools = {"TRACEKIT_NSYS": str(program(tmp_path, "nsys", FAKE_NSYS)), "TRACEKIT_NCU": str(tmp_path / "absent")}
    done = tracekit("doctor", "--json", env=os.environ | tools)
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert (done.returncode, checks["torch"]["fix"]) == (0, None)
    assert checks["nsys"]["found"].startswith("2021.1.1 at")
    assert "apt install libdw1" in checks["nsys"]["fix"]
    assert "TRACEKIT_NCU" in checks["ncu"]["fix"]
