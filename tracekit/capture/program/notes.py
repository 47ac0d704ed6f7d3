"""Gathers what the program's processes noted, for its trace."""

import os
from pathlib import Path

from tracekit.capture import inside
from tracekit.capture.inside import noting
from tracekit.model.manifest import ProgramNotes

_FILE = "notes.txt"


def variables(scratch: Path, *, marks_ops: bool, traces_forks: bool) -> dict[str, str]:
    """Those that have the program take notes, once `inside.STARTUP` is on its PYTHONPATH."""
    (scratch / _FILE).touch()
    return {
        inside.MODULE_VARIABLE: noting.__name__,
        noting.FILE_VARIABLE: str(scratch / _FILE),
        noting.OPS_VARIABLE: str(int(marks_ops)),
        noting.FORKS_VARIABLE: str(int(traces_forks)),
    }


def taken(scratch: Path) -> ProgramNotes:
    """So far: the program may go on."""
    details: dict[str, list[str]] = {}
    for line in (scratch / _FILE).read_text(errors="replace").splitlines():
        word, _, detail = line.partition(" ")
        details.setdefault(word, []).append(detail)
    is_blocking = noting.BLOCKING in details or os.environ.get(noting.BLOCKING_VARIABLE) == "1"
    return ProgramNotes(
        frameworks=sorted(set(details.get(noting.FRAMEWORK, []))),
        launch_blocking=is_blocking,
        launch_blocking_set_at=next(filter(None, details.get(noting.BLOCKING, [])), None),
        untraced_forks=noting.FORKED in details,
        untraced_forks_used_gpu=noting.FORK_USED_GPU in details,
    )
