"""The part of a trace that was read for a `--window`."""

from typing import NamedTuple


class Excerpt(NamedTuple):
    """Every event that overlaps these times is there, and a few others. None is the trace's own start or end."""

    since_ns: int | None
    until_ns: int | None
