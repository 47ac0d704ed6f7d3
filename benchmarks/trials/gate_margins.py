"""Scores the default budget on honest runs: python benchmarks/trials/gate_margins.py FOLDER...

Files in one folder whose names agree up to the first dot are recordings of one program, unless they are of a change to
it. A budget is written from each, and every other is held to it; so is the second half of a long one to its first. It
prints the figures of docs/accuracy.md, and each failure.
"""

import dataclasses
import sys
from collections import Counter, defaultdict
from itertools import permutations
from pathlib import Path

import msgspec
import polars as pl

import tracekit
from tracekit.analysis.compare import budget_check, budget_proposal, measured
from tracekit.trace import analysis_of

CHANGED = ("after_", "captured", "truth")
FEWEST_STEPS_TO_HALVE = 8


def programs(folder):
    found = defaultdict(list)
    for path in sorted(Path(folder).iterdir()):
        is_timeline = any(mark in path.name for mark in (".json.", ".nsys-rep")) and ".trace." not in path.name
        if is_timeline and not any(mark in path.name for mark in CHANGED):
            found[path.name.partition(".")[0]].append(path)
    return found.values()


def halves(run):
    """Two shorter runs of the same loop. Only their steps are held to a budget."""
    steps = measured.steady_steps(run.steps)
    if len(steps) < FEWEST_STEPS_TO_HALVE or not run.is_a_loop or steps["family"].n_unique() > 1:
        return []
    middle = len(steps) // 2
    return [
        msgspec.structs.replace(run, steps=part.with_columns(found_by=pl.lit("name")), calls=run.calls.clear())
        for part in (steps[:middle], steps[middle:])
    ]


def pairs(paths):
    runs = {path.name: measured.measure(analysis_of(tracekit.load(path))) for path in paths}
    for (one, good), (other, new) in permutations(runs.items(), 2):
        yield "Two recordings", f"{one} → {other}", good, new
    for name, run in runs.items():
        for good, new in permutations(halves(run), 2):
            yield "Two halves of a recording", name, good, new


def outcome(good, new):
    """Without the limit on memory, if the new run did not record it."""
    budget = budget_proposal.propose(good, timed=False, some_ranks=True)
    budget = dataclasses.replace(budget, overall={} if new.summary["peak_memory_bytes"] is None else budget.overall)
    return budget_check.check(new, budget).checks.drop_nulls("passed")


def main(folders):
    passed, tried, used = Counter(), Counter(), []
    for paths in (paths for folder in folders for paths in programs(folder)):
        for kind, label, good, new in pairs(paths):
            checks = outcome(good, new)
            tried[kind] += 1
            passed[kind] += checks["passed"].all()
            used.append(checks.filter("passed", pl.col("limit") > 0))
            for row in checks.filter(~pl.col("passed")).unique("reason", maintain_order=True).rows(named=True):
                print(f"Failed: {label}:", *(row[key] for key in ("range", "figure", "worst", "limit", "reason")))
    for kind in tried:
        print(f"{kind}: {passed[kind]} of {tried[kind]} pass")
    shares = pl.concat(used).group_by("figure").agg((pl.col("worst") / pl.col("limit")).max()).sort("figure")
    print("The most of a limit that a passing run used:", ", ".join(f"{f} {share:.1%}" for f, share in shares.rows()))


if __name__ == "__main__":
    main(sys.argv[1:])
