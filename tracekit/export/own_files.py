"""Which files in a folder belong to an earlier export. No other is ever replaced or removed."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from tracekit.errors import TracekitError
from tracekit.loading import own_folders
from tracekit.readers.exported import FACTS_FILE

RECORDINGS = "recordings"
_OURS = re.compile(rf"\w+\.(parquet|csv)|{RECORDINGS}/\d+/(counters/|eager/)?(\w+\.parquet|{re.escape(FACTS_FILE)})")
# The tables of the exports that do not list their files.
_FIRST_TABLES = [
    *("api_calls", "collectives", "configs", "copies", "devices", "findings", "gaps", "gpu_ops", "idle", "kernels"),
    *("ops", "range_calls", "ranges", "ranks", "run_ahead", "stalls", "steps", "summary", "variants"),
]


def listed(folder: Path) -> set[Path]:
    """Relative to `folder`."""
    export = own_folders.described(folder / own_folders.EXPORT_FILE)
    if export is None or export["format"] != "tracekit-export":
        return set()
    try:
        names = export["files"] if "files" in export else _unlisted(folder, export)
        files = {Path(name) for name in names if _OURS.fullmatch(name)}
    except (KeyError, TypeError):
        raise TracekitError(f"{folder}: its {own_folders.EXPORT_FILE} is damaged; name another folder") from None
    behind_links = {file for file in files if any((folder / parent).is_symlink() for parent in file.parents[:-1])}
    return (files - behind_links) | {Path(own_folders.EXPORT_FILE)}


def _unlisted(folder: Path, export: dict[str, Any]) -> list[str]:
    """Such an export has every table in one format. Files in the other are the user's."""
    by_format = [[f"{table}.{suffix}" for table in _FIRST_TABLES] for suffix in ("parquet", "csv")]
    fewer, more = sorted(([name for name in names if (folder / name).exists()] for names in by_format), key=len)
    names = more if len(more) > len(fewer) else []
    for entry in export["recordings"]:
        for part in filter(None, (entry["frames"], entry["counters"])):
            with suppress(OSError, ValueError):
                frames = json.loads((folder / part / FACTS_FILE).read_bytes())["frames"]
                names += [f"{part}/{FACTS_FILE}", *(f"{part}/{frame}.parquet" for frame in frames)]
    return names
