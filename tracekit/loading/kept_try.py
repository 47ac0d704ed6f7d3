"""The folder of `try -o`, as a report reads it: the recording of the unchanged program, and what was tried on it."""

from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from tracekit.errors import TracekitError

if TYPE_CHECKING:
    from tracekit.model.trials import Outcome

INDEX_FILE, OUTCOME_FILE, RECORDING_FOLDER = "try.json", "outcome.json", "recording"


def is_one(folder: Path) -> bool:
    return folder.is_dir() and (folder / INDEX_FILE).is_file() and (folder / OUTCOME_FILE).is_file()


def has_recording(folder: Path) -> bool:
    """Not every `try` makes one: on a CPU, none does."""
    return (folder / RECORDING_FOLDER).is_dir()


def around(trace: Path) -> Path | None:
    """The folder of the `try` that recorded a trace."""
    recordings = (folder for folder in trace.absolute().parents if folder.name == RECORDING_FOLDER)
    return next((folder.parent for folder in recordings if is_one(folder.parent)), None)


def outcome(folder: Path) -> "Outcome":
    from tracekit.model.trials import Outcome

    file = folder / OUTCOME_FILE
    try:
        return msgspec.json.decode(file.read_text("utf-8-sig"), type=Outcome)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise TracekitError(f"{file} is damaged ({error}); run `tracekit try` again") from None
