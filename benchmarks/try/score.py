"""Runs `tracekit try` on whole programs, types the lines that it prints, and times those with a stopwatch.

    python benchmarks/try/score.py OUTPUT [PROGRAM[:CHANGE+...]...] [--side-by-side] [--time-limit SECONDS]

It needs a GPU, transformers, peft, lightning, accelerate and torchao. Each program starts with a cold compiler cache.
Side by side, each run is still timed alone, but they share the cores to start and compile, so those take longer.
"""

import argparse
import json
import os
import re
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import typist
from turns import pausing

HERE = Path(__file__).resolve().parent
PROGRAMS = {path.stem: path for path in sorted(HERE.glob("programs/*.py"))}
PROGRAMS["whisper"] = HERE.parents[1] / "sample_traces" / "train.py"
BEST_BY_HAND_MS = {"trainer": 36.4, "segment": 26.0, "lora": 24.4, "generate": 86.5}  # On an H100 80GB HBM3.
OPTIMIZERS = {"gan": 2}
LONGER = {"whisper": ["--steps", "120"]}  # For the stopwatch; `try` gets its usual seven steps.


def environment_of_job():
    """With a cold compiler cache, and with the lock by which jobs take turns."""
    pauses = Path(tempfile.mkdtemp(), "pauses")
    pauses.touch()
    return os.environ | {
        "TORCHINDUCTOR_CACHE_DIR": tempfile.mkdtemp(),
        "PYTHONPATH": os.pathsep.join([str(HERE / "turns"), os.environ.get("PYTHONPATH", "")]),
        "GPU_LOCK": "tracekit-gpu-turn",
        "JOB_PAUSES": str(pauses),
    }


def score(job, args):
    name, _, changes = job.partition(":")
    kept, work = args.output / job.replace(":", "-"), Path(tempfile.mkdtemp())
    kept.mkdir(parents=True)
    source = args.programs / f"{name}.py" if args.programs else PROGRAMS[name]
    program = Path(shutil.copy(source, work / f"{name}.py"))
    environment = environment_of_job()
    limit = ["--time-limit", args.time_limit] if args.time_limit else []

    def run(log, *command):
        with (kept / log).open("w") as file:
            options = {"cwd": work, "env": environment, "start_new_session": True}
            pausing.run([sys.executable, *map(str, command)], stdout=file, stderr=file, **options)
        return (kept / log).read_text()

    started = time.monotonic()
    named = changes.split("+") if changes else []
    arguments = [*named, *limit, "-o", kept / "try", "--", sys.executable, program.name]
    printed = run("try.log", "-m", "tracekit", "try", *arguments)
    row = {"program": job, "duration_s": round(time.monotonic() - started - pausing.paused_s(job=environment))}
    print(f"\n=== {job}, in {row['duration_s']} s\n{printed}", flush=True)
    if not (file := kept / "try" / "outcome.json").exists():
        return row
    outcome = json.loads(file.read_text())
    row |= {"before_ms": outcome["before"]["step_ns"] / 1e6, "best_ms": outcome["best"]["step_ns"] / 1e6}
    row |= {"changes": outcome["best"]["changes"], "best_by_hand_ms": BEST_BY_HAND_MS.get(name)}
    if edits := outcome["best"]["edits"]:
        program.write_text(typist.typed(program.read_text(), edits))
        shutil.copy(program, kept / "typed.py")
        timed = run("typed.log", HERE / "stopwatch.py", program, OPTIMIZERS.get(name, 1), *LONGER.get(name, []))
        row["typed_ms"] = next(map(float, re.findall(r"(?m)^step_ms (.*)", timed)), None)
    print(json.dumps(row), flush=True)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=lambda text: Path(text).resolve())
    parser.add_argument("jobs", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--side-by-side", action="store_true")
    parser.add_argument("--time-limit")
    parser.add_argument("--programs", type=Path, help="A folder of other versions of them, such as small ones.")
    args = parser.parse_intermixed_args()
    with ThreadPoolExecutor(len(args.jobs) if args.side_by_side else 1) as pool:
        rows = list(pool.map(lambda job: score(job, args), args.jobs))
    (args.output / "scores.json").write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
