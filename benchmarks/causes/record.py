"""Times programs with their mistake and without, and records them: python benchmarks/causes/record.py MODULE FOLDER

It writes `truth.json`, torch.profiler traces (`shapes`, `full`, and `fixed` without the mistake), and whole runs by
`tracekit capture -- COMMAND`. Processes warm up together, in waves, and then take turns.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

TURNS = Path(tempfile.mkdtemp())
os.environ |= {"TRIAL_TURNS": str(TURNS), "PYTORCH_NVML_BASED_CUDA_CHECK": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
CAPTURE = [sys.executable, "-m", "tracekit", "capture", "--no-report"]
WAVE, LONGEST_S = 13, 90  # A process may hold 5 GB.


def start(module, timed, traced):
    """Whether each process is still running, by its name. Those that compile are last."""
    run_one, programs, running = import_module("run_one"), import_module(module).PROGRAMS, {}
    for name in timed:
        for fixed in (False, True):
            who = f"{name}.{'fixed' if fixed else 'before'}"
            process = multiprocessing.get_context("fork").Process(
                target=run_one.measure, args=(name, programs[name], fixed, who)
            )
            process.start()
            running[who] = process.is_alive
    for name in traced:
        command = [*CAPTURE, "-o", f"{name}.nsys", "--", sys.executable, run_one.__file__, module, name]
        process = subprocess.Popen(command, env=os.environ | programs[name].environment, stdout=subprocess.DEVNULL)
        running[f"{name}.nsys"] = lambda process=process: process.poll() is None
    return dict(sorted(running.items(), key=lambda each: programs[each[0].partition(".")[0]].compiles))


def signal(event, wave, until):
    """Waits for `until` from each process that still runs."""
    began = time.monotonic()
    for who in wave:
        (TURNS / f"{event}.{who}").touch()
    while until and time.monotonic() - began < LONGEST_S:
        if all((TURNS / f"{until}.{who}").exists() or not is_running() for who, is_running in wave.items()):
            break
        time.sleep(0.1)
    print(f"{event}: {time.monotonic() - began:.0f} s", flush=True)


def write_truth(programs):
    truth = {name: {"cause": program.cause} for name, program in programs.items()}
    for file in Path().glob("*.timed"):
        name, version, _ = file.name.split(".")
        truth[name][version] = json.loads(file.read_text())
    Path("truth.json").write_text(json.dumps({name: own for name, own in truth.items() if "before" in own}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module", choices=["development", "development_second", "held_out"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--timed", nargs="*", help="Only these programs are timed. Default: all.")
    parser.add_argument("--traced", nargs="*", help="Only these are recorded by nsys. Default: all.")
    args = parser.parse_args()
    import_module("mistakes")
    import_module(
        "torch._inductor.compile_fx"
    )  # Optimizers and the profiler import much of it, and each fork would do so again.
    programs = import_module(args.module).PROGRAMS
    args.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(args.folder)
    running = start(args.module, *(programs if names is None else names for names in (args.timed, args.traced)))
    for first in range(0, len(running), WAVE):
        wave = dict(list(running.items())[first : first + WAVE])
        signal("warm", wave, until="warmed")
        signal("run", wave, until="ran")
        write_truth(programs)
        signal("leave", wave, until=None)  # They write their traces while the next wave warms up.
    signal("leave", running, until="ended")


if __name__ == "__main__":
    main()
