"""Runs Nsight Systems."""

import re
import sqlite3
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tracekit.capture.processes.environment import allowed_environment, without_secrets
from tracekit.capture.processes.process import Ended, say
from tracekit.capture.profilers import scrub_export
from tracekit.errors import TracekitError
from tracekit.system.nsight import GET_NSYS, find_nsys

GET_LIBDW = "its importer needs libdw.so.1: `apt install libdw1`, `dnf install elfutils-libs`, or LD_LIBRARY_PATH"

# CPU samples are not read, need privileges, and slow the host.
_ALWAYS = ["--trace=cuda,nvtx", "--sample=none", "--cpuctxsw=none", "--force-overwrite=true"]
# These are passed only to a release whose help names them.
_NEWER = ["--cuda-graph-trace=node", "--cuda-event-trace=false"]
WORKER = ["--wait=primary"]
ON_REQUEST = ["--capture-range=cudaProfilerApi", "--capture-range-end=stop"]
PROGRAM = ["--kill=none"]  # `nsys stop` then leaves the program to end in its own way.
START_LATER = "--start-later=true"  # Until `nsys start`.
FORKS = "--trace-fork-before-exec=true"  # nsys warns that it may crash or deadlock the program.
RAW_FILES = ("*.nsys-rep", "*.qdstrm", "whole.sqlite")  # In its temporary folder. They hold other processes.


def locate() -> Path:
    if found := find_nsys():
        return found
    raise TracekitError(f"nsys was not found; {GET_NSYS}")


def check_importer() -> None:
    """Before a run that may take hours: what nsys records is of no use, and not fit to keep, until it is imported."""
    for importer in locate().resolve().parent.parent.glob("*/QdstrmImporter"):
        if b"libdw" in _quietly([str(importer), "--version"]).stderr:
            raise TracekitError(f"nsys cannot make a report; {GET_LIBDW}")


def environment(scratch: Path) -> dict[str, str]:
    """All that nsys may see. Its temporary files then go where they are removed."""
    return allowed_environment() | {"TMPDIR": str(scratch)}


def command(report: Path, flags: list[str]) -> list[str]:
    """What to put before a program, to record it into `report`."""
    nsys = str(locate())
    known = _known("profile", [*_NEWER, *flags])
    return [nsys, "profile", *_ALWAYS, *known, f"--output={_escaped(report)}"]


def export(report: Path, database: Path, flags: list[str]) -> bool:
    """Write it as SQLite."""
    known = _known("export", flags)
    command = [str(locate()), "export", "--type=sqlite", *known, f"--output={_escaped(database)}", str(report)]
    return _quietly(command).returncode == 0 and database.exists()


def _quietly(command: list[str]) -> subprocess.CompletedProcess[bytes]:
    """Our input is for the program, and so is Ctrl-C."""
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, start_new_session=True, check=False)


def _known(verb: str, flags: list[str]) -> list[str]:
    manual = _quietly([str(locate()), verb, "--help"])
    return [flag for flag in flags if flag.partition("=")[0].encode() in manual.stdout + manual.stderr]


def _escaped(path: Path) -> str:
    return str(path).replace("%", "%%")


def scrubbed(report: Path, added: Sequence[bytes] = ()) -> Path:
    """The trace without environments, command lines and other processes, and with the `added` strings.

    The report itself is removed.
    """
    clean = report.parent / "clean" / report.name
    clean.parent.mkdir(exist_ok=True)
    try:
        if reason := _why_not_rewritten(report, clean, added):
            clean = _scrubbed_export(report, clean.with_suffix(".sqlite"), added, reason)
            say(f"This trace will be nsys's SQLite export, which Nsight Systems' window does not open: {reason}.")
    finally:
        report.unlink(missing_ok=True)
    return clean


def _why_not_rewritten(report: Path, clean: Path, added: Sequence[bytes]) -> str | None:
    try:
        from tracekit.capture.profilers.scrub import scrub
    except ModuleNotFoundError as error:  # A machine that only records need not have them.
        if str(error.name).startswith("tracekit"):
            raise
        return "taking environments out of a report needs lz4, numpy and protobuf"
    if scrub(report, clean, added):
        return None
    return "tracekit cannot take the environments out of this nsys's reports"


def _scrubbed_export(report: Path, clean: Path, added: Sequence[bytes], reason: str) -> Path:
    whole = report.with_name("whole.sqlite")
    try:
        with suppress(sqlite3.Error):
            if export(report, whole, ["--include-blobs=true"]):
                scrub_export.scrub(whole, clean, added)
                return clean
    finally:
        whole.unlink(missing_ok=True)
    raise TracekitError(
        f"no trace is kept: {reason}, and nsys could not export it; `tracekit doctor` checks the set-up"
    )


def why_no_report(report: Path, ended: Ended) -> str:
    if report.with_suffix(".qdstrm").exists() or "Importer" in ended.output:
        return f"nsys recorded, but could not make a report; {GET_LIBDW}"
    lines = [line.strip() for line in ended.output.splitlines() if line.strip()]
    errors = [line for line in lines if re.search(r"(?i)error|fail|cannot|unrecogni|illegal|no space", line)]
    if errors:
        cause = errors[0]
    elif lines:
        cause = lines[-1]
    else:
        cause = f"it exited with {ended.code}"
    return f"nsys made no report ({without_secrets(cause)[:300]}); `tracekit doctor` checks the set-up"
