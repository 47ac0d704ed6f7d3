"""The file that makes a folder a capture or an export, and says which version of that format it has."""

import json
from pathlib import Path
from typing import Any

from tracekit.errors import TracekitError
from tracekit.model.manifest import CAPTURE_FORMAT, CAPTURE_VERSION

EXPORT_FILE = "export.json"
FORMAT_VERSIONS = {CAPTURE_FORMAT: CAPTURE_VERSION, "tracekit-export": 1}


def described(file: Path) -> dict[str, Any] | None:
    """What a folder's manifest says, if it is one of tracekit's."""
    content = small_json(file)
    if not isinstance(content, dict) or (newest := FORMAT_VERSIONS.get(str(content.get("format")))) is None:
        return None
    if content.get("version") not in range(1, newest + 1):
        raise TracekitError(
            f"{file}: has version {content.get('version')}; this tracekit reads up to {newest}: upgrade it"
        )
    return content


def small_json(file: Path) -> object:
    try:
        with file.open("rb") as stream:
            return json.loads(stream.read(1 << 24))
    except (OSError, ValueError, RecursionError):
        return None
