"""Real programs with one mistake each, against what fixing it saved with no profiler."""

import json
import runpy

import pytest
from support import REFERENCE, ROOT

score = runpy.run_path(str(ROOT / "benchmarks" / "causes" / "score.py"))["score"]


def scores(folder):
    if not folder.exists():
        pytest.skip(f"no {folder}")
    truths = json.loads((folder / "truth.json").read_text())
    return [score(path, truths[path.name.partition(".")[0]]) for path in sorted(folder.glob("*.shapes.json.xz"))]


@pytest.mark.parametrize(
    ("folder", "not_first", "missed_savings"),
    [(ROOT / "benchmarks" / "causes" / "recordings", 0, 2), (REFERENCE.parent / "causes" / "h100", 0, 1)],
    ids=["held_out", "development"],
)
def test_every_recording_is_scored_and_few_miss(folder, not_first, missed_savings):
    each = scores(folder)
    mistaken = [own for own in each if own.cause]
    assert len(mistaken) >= 9 and all(own.share for own in mistaken)
    assert sum(not own.is_first for own in mistaken) <= not_first
    assert sum(not own.is_hit for own in mistaken) <= missed_savings
    assert [own.others for own in each if not own.cause and own.others] == []
