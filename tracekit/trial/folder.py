"""The folder of `try -o`: the unchanged runs for `--against`, the outcome, the recording and each run's output."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tracekit.errors import TracekitError
from tracekit.loading.kept_try import INDEX_FILE, OUTCOME_FILE, RECORDING_FOLDER
from tracekit.system.output import in_folder
from tracekit.trial.run import Run

_LOGS = "logs"
_FORMAT, _VERSION = "tracekit-try", 1


@dataclass(frozen=True)
class _Index:
    files: list[str]  # What a later `-o` may replace.
    unchanged: list[Run]


def check(folder: Path, *, overwrite: bool) -> None:
    """Refuse now what would fail after the runs."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise TracekitError(f"{nearest} is not a folder; choose another place")
    own = _own_files(folder)
    if own and not overwrite:
        raise TracekitError(f"{folder} holds an earlier `try`; choose another folder, or replace it with --force")
    for path in (folder / name for name in (INDEX_FILE, OUTCOME_FILE, _LOGS, RECORDING_FOLDER)):
        if path.exists() and not any(file.is_relative_to(path) for file in own):
            raise TracekitError(f"{path} is not from `try`, and would be lost; choose another folder")


def write(folder: Path, unchanged: Sequence[Run], outcome: str, logs: Sequence[Path], recording: Path | None) -> None:
    with in_folder(folder, lambda: _own_files(folder)) as draft:
        (draft / _LOGS).mkdir(parents=True)
        (draft / OUTCOME_FILE).write_text(outcome + "\n", encoding="utf-8")
        for log in filter(Path.exists, logs):
            shutil.copyfile(log, draft / _LOGS / f"{log.parent.name}.log")
        if recording:
            shutil.copytree(recording, draft / RECORDING_FOLDER)
        files = sorted(str(path.relative_to(draft)) for path in draft.rglob("*") if path.is_file())
        index = msgspec.to_builtins(_Index([INDEX_FILE, *files], list(unchanged)))
        (draft / INDEX_FILE).write_text(json.dumps({"format": _FORMAT, "version": _VERSION, **index}) + "\n")


def unchanged_runs(folder: Path) -> list[Run]:
    return _read(folder).unchanged


def _read(folder: Path) -> _Index:
    file = folder if folder.name == INDEX_FILE else folder / INDEX_FILE
    if not file.is_file():
        raise TracekitError(
            f"{folder} holds no unchanged run; before the edit, keep one with `tracekit try -o {folder}`"
        )
    damaged = TracekitError(f"{file} is damaged, or not from `try`; keep the unchanged run again with -o")
    try:
        content = json.loads(file.read_bytes())  # msgspec reads no NaN.
        if content["format"] == _FORMAT and content["version"] > _VERSION:
            raise TracekitError(f"{file} is from a newer tracekit; upgrade this one")
        index = msgspec.convert(content, _Index)
    except (ValueError, KeyError, TypeError):
        raise damaged from None
    if not index.unchanged:
        raise damaged
    return index


def _own_files(folder: Path) -> list[Path]:
    try:
        listed = {folder / name for name in _read(folder).files}
    except TracekitError:
        return []
    return [path for path in folder.rglob("*") if path in listed]
