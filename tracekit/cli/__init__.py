"""The command line. Each command is the module of its name: `arguments` declares, and `command` gives the exit code."""

import argparse
import codecs
import gc
import io
import os
import signal
import sys
from importlib import import_module
from keyword import iskeyword
from types import ModuleType
from typing import NoReturn

from tracekit.cli import options
from tracekit.errors import TracekitError
from tracekit.system import memory

COMMANDS = {
    "capture": "Check, time and record a workload's variants, or record any program.",
    "report": "Say where the time went, and what would win it back.",
    "whatif": "Say what a step would take after some changes, before you make them.",
    "try": "Make the changes in your running program, time them, and check its results.",
    "export": "Write every table as Parquet or CSV, or the timeline for ui.perfetto.dev.",
    "diff": "Say what changed between two runs, and why.",
    "check": "Fail if a step, memory or any call of a range is over its budget.",
    "inspect": "Follow a workload's kernels to IR, PTX and SASS.",
    "decide": "Write a one-page decision record: the highest level that is fast enough.",
    "doctor": "Say what this machine can record, and how to fix each gap.",
}
_HELP = """usage: tracekit COMMAND [--help | ...]
       tracekit --version

Where did the GPU time go, and what would win it back?

commands:"""
_RUN_PROGRAMS = ("capture", "try", "inspect", "doctor")
_TAKE_A_COMMAND = {"capture": "record", "try": "run"}
_ASCII = dict(zip("µ×–·…≥≈→", "ux-|.>*>", strict=True))  # One for one, so that columns stay aligned.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise TracekitError(f"{message}; see `{self.prog} --help`")


class _Stopped(KeyboardInterrupt):
    """By a signal that would have ended the process before it had removed its drafts and unpacked copies."""

    def __init__(self, number: int) -> None:
        self.number = number


def _module_of(name: str) -> ModuleType:
    return import_module(f"tracekit.cli.{name}_" if iskeyword(name) else f"tracekit.cli.{name}")


def parser_of(name: str) -> argparse.ArgumentParser:
    parser = _Parser(f"tracekit {name}", description=COMMANDS[name], allow_abbrev=False)
    _module_of(name).arguments(parser)
    return parser


def _no_command(word: str) -> int:
    if word in ("-h", "--help", "help"):
        listed = "".join(f"\n  {name:<9}{does}" for name, does in COMMANDS.items())
        options.emit(_HELP + listed)
        return 0
    if word == "--version":
        from importlib.metadata import distributions

        options.emit("tracekit " + next((each.version for each in distributions(name="tracekit")), "(not installed)"))
        return 0
    from difflib import get_close_matches

    meant = [f"report {word}"] if os.path.lexists(word) else get_close_matches(word, COMMANDS, 1)
    remedy = f"did you mean `tracekit {meant[0]}`?" if meant else f"start with one of {', '.join(COMMANDS)}"
    raise TracekitError(f"{word}: no such command; {remedy}")


def run(words: list[str]) -> int:
    (name, *words), program = words or ["--help"], None
    if name not in COMMANDS:
        return _no_command(name)
    if name in _TAKE_A_COMMAND and "--" in words:
        words, program = words[: words.index("--")], words[words.index("--") + 1 :]
    parser = parser_of(name)
    args, unknown = parser.parse_known_intermixed_args(words, argparse.Namespace(program=program))
    if unknown:
        needs_program = name in _TAKE_A_COMMAND and not program
        advice = f" (to {_TAKE_A_COMMAND[name]} a program: tracekit {name} -- COMMAND)" if needs_program else ""
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{advice}")
    code: int = _module_of(name).command(args)
    return code


def _refuse(message: str) -> int:
    print("tracekit:", "".join(char if char.isprintable() else " " for char in message), file=sys.stderr)
    return 2


def _guarded(words: list[str]) -> int:
    try:
        try:
            return run(words)
        finally:
            sys.stdout.flush()
    except TracekitError as error:
        return _refuse(str(error))
    except _Stopped as stop:
        return 128 + stop.number
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except MemoryError:
        return _refuse("ran out of memory; record a shorter window, or use a larger machine")
    except OSError as error:
        options.discard_stdout()
        if isinstance(error, BrokenPipeError):
            return 0
        return _refuse(f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error))


def _in_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return _ASCII.get(error.object[error.start], "?"), error.start + 1


def _prepare_streams() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # The caller closed it.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115, PTH123
    codecs.register_error("tracekit", _in_ascii)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Data is UTF-8; a terminal that is not shows what it can.
        sys.stdout.reconfigure(encoding=sys.stdout.encoding if sys.stdout.isatty() else "utf-8", errors="tracekit")


def _stop(number: int, frame: object) -> None:
    if not isinstance(sys.exception(), KeyboardInterrupt):  # A terminal that closes sends SIGHUP twice.
        raise _Stopped(number)


def _catch_signals() -> None:
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows has no SIGHUP.
        if number and signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, _stop)


def tune_for_reading() -> None:
    """Without these, a large report takes more time and memory (benchmarks/plumbing.py). `load` sets none of them."""
    os.environ.setdefault("POLARS_ENGINE_AFFINITY", "in-memory")  # Most queries are on a few rows.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy would start a thread for each core, to no use.
    memory.tune()


def main() -> NoReturn:
    _prepare_streams()
    _catch_signals()
    if not set(sys.argv[1:2]) & set(_RUN_PROGRAMS):  # Those must pass the user's settings on unchanged.
        tune_for_reading()
    code = _guarded(sys.argv[1:])
    gc.freeze()  # Nothing is left that needs collecting before the process ends.
    sys.exit(code)
