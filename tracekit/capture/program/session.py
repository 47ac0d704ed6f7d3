"""One run of a program under nsys: when the recording starts and stops, and what becomes of the program then."""

import math
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tracekit.capture import inside
from tracekit.capture.processes import janitor, process, signals
from tracekit.capture.processes.process import Ended, Program, say
from tracekit.capture.processes.signals import Interrupted, interrupts
from tracekit.capture.profilers import nsys
from tracekit.capture.program import notes
from tracekit.errors import TracekitError

KILL_AFTER_S = 30  # As long as Slurm and Kubernetes give a program to save its state.
_FLUSH_S = 60
_COLLECTED = b"Generating"  # `nsys stop` prints it once it has the events, and then goes on to make the report.


@dataclass(frozen=True)
class Window:
    delay_s: float = 0
    duration_s: float = math.inf
    stops_program: bool = False  # When the duration is over.


@contextmanager
def started(command: Sequence[str], report: Path, window: Window, *, ops: bool, forks: bool) -> Iterator["Session"]:
    """`report` is in a scratch folder, whose name is unique. Use it where interrupts are not allowed."""
    scratch = report.parent
    flags = [*nsys.PROGRAM, f"--session-new={scratch.name}"]
    if forks:
        flags.append(nsys.FORKS)
    if window.delay_s:
        flags.append(nsys.START_LATER)
    profiler = nsys.command(report, flags)
    if window.delay_s and nsys.START_LATER not in profiler:
        raise TracekitError(f"--delay needs a newer nsys than {profiler[0]}; set TRACEKIT_NSYS to one")
    if forks and nsys.FORKS not in profiler:
        raise TracekitError(f"{profiler[0]} cannot trace forks; set TRACEKIT_NSYS to a newer nsys")
    variables = notes.variables(scratch, marks_ops=ops, traces_forks=forks)
    with ExitStack() as stack:
        program = stack.enter_context(
            process.program(command, profiler, nsys.environment(scratch), variables, inside.STARTUP)
        )
        session = Session(program, report, window, stack)
        # The program would outlive us, and whatever it starts fails once the session or its folder is gone.
        stack.enter_context(janitor.if_we_die(janitor.outlast, program.process.pid, str(scratch), *nsys.RAW_FILES))
        stack.enter_context(janitor.if_we_die(janitor.run, "env", f"TMPDIR={scratch}", *session.control("stop")))
        stack.enter_context(signals.others_passed_on(program.send))
        yield session


class Session:
    def __init__(self, program: Program, report: Path, window: Window, stack: ExitStack) -> None:
        self.program, self.report, self.window, self.stack = program, report, window, stack
        self.log = report.with_name("session.log")
        self.log.touch()
        self.controls: list[subprocess.Popen[bytes]] = []
        self.began = not window.delay_s  # Whether the recording did.
        self.interrupt: int | None = None  # The signal that ended it.
        self.later_signals: list[int] = []  # Those that came after its duration, and so were the program's alone.
        self.ended: Ended | None = None  # None while the program goes on.

    def record(self) -> None:
        """Returns once nsys has made the report, or never will."""
        timed_out = self._wait_for_window()
        if timed_out and not self.window.stops_program:
            self._stop_recording_alone()
            return
        if timed_out or self.interrupt:
            self._stop_both()
        ended = self._wait()
        self.ended = replace(ended, code=0) if timed_out else ended  # A program that we ended has not failed.

    def finish(self) -> Ended:
        """Wait for a program that has gone on."""
        if self.ended is None:
            while not self.program.ends_within(0.2) and self.program.has_processes():
                pass
            self.ended = self._wait()
        return self.ended

    def control(self, verb: str) -> list[str]:
        return [str(nsys.locate()), verb, f"--session={self.report.parent.name}"]

    def _wait_for_window(self) -> bool:
        """Wait for the program's end, an interrupt or the window's end; true if it was the last."""
        try:
            with interrupts(allowed=True):
                if not self.began:
                    if self.program.ends_within(self.window.delay_s):
                        return False
                    self.began = True
                    self._tell_nsys("start").wait()
                    say(f"Recording, after {self.window.delay_s:g} s.")
                return not self.program.ends_within(self.window.duration_s)
        except Interrupted as interrupted:
            self.interrupt = interrupted.number
            return False

    def _stop_recording_alone(self) -> None:
        with signals.endings_passed_on(self.later_signals.append):  # Held back until nsys has the events.
            say(f"Recorded {self.window.duration_s:g} s. The program goes on; --stop would have ended it.")
            stopper = self._collect()
        self.stack.enter_context(signals.endings_passed_on(self._pass_on))
        for number in list(self.later_signals):
            self.program.send(number)
        if stopper.wait() != 0 or not self.report.exists():  # If the program ended first, nsys reports as it exits.
            say("nsys has made no report yet; waiting for the program to end.")
            self.finish()

    def _pass_on(self, number: int) -> None:
        self.later_signals.append(number)
        self.program.send(number)

    def _stop_both(self) -> None:
        """Whoever interrupts can do so again, but nobody may be there when a duration is over."""
        if self.interrupt:
            say("Waiting for the trace; Ctrl-C again kills the program.")
        else:
            say(f"Recorded {self.window.duration_s:g} s. Ending the program with SIGTERM; Ctrl-C kills it.")
        if self.began and self.program.pid:
            self._collect()
        with suppress(Interrupted), interrupts(allowed=True, hangup=False):
            self.program.send(self.interrupt or signal.SIGTERM)  # Whoever sees it arrive may interrupt at once.
            if self.program.ends_within(math.inf if self.interrupt else KILL_AFTER_S):
                return
        say("Waiting for the trace; Ctrl-C again gives it up.")
        self.program.send(signal.SIGKILL)

    def _collect(self) -> subprocess.Popen[bytes]:
        """A program that a signal ends takes the events in its buffers with it, so nsys must fetch them first."""
        stopper, deadline = self._tell_nsys("stop"), time.monotonic() + _FLUSH_S
        while stopper.poll() is None and _COLLECTED not in self.log.read_bytes() and time.monotonic() < deadline:
            time.sleep(0.02)
        return stopper

    def _wait(self) -> Ended:
        with interrupts(allowed=True, hangup=False):
            ended = self.program.wait()
            for control in self.controls:
                control.wait()
        return replace(ended, output=ended.output + self.log.read_text(errors="replace"))

    def _tell_nsys(self, verb: str) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            control = subprocess.Popen(
                self.control(verb),
                env=nsys.environment(self.report.parent),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.stack.callback(control.kill)
        self.controls.append(control)
        return control
