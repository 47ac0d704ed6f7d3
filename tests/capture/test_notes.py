"""What `capture -- COMMAND` notes of a program, and what the report makes of it."""

import os
import subprocess
import sys
from textwrap import dedent

import pytest
from capturing import needs_nsys, read_until, recording_in, start, trace_in
from support import DATA, in_process, tracekit

from tracekit import load, readers
from tracekit.capture import inside
from tracekit.capture.profilers import nsys, scrub_export
from tracekit.capture.profilers.scrub import scrub
from tracekit.capture.program import notes
from tracekit.model.manifest import NOTES_PREFIX, ProgramNotes

LIBRARIES = {
    "accelerate/accelerator.py": "class Accelerator:\n    def prepare_model(self, model): return model",
    "transformers/trainer.py": "import accelerate.accelerator\nclass Trainer:\n    def __init__(self, plain=0): pass",
    "vllm/engine/arg_utils.py": "A_RELEASE_WITHOUT_THE_CLASS = 1",
}
# Starts CUDA as PyTorch does, with no driver behind it.
FORKS = """
    import multiprocessing, torch
    from torch.utils.data import DataLoader
    torch._C._cuda_getDeviceCount = torch._C._cuda_init = lambda: 0
    torch.cuda._cudart = object()
    torch.cuda._queued_calls[:] = [call for call in torch.cuda._queued_calls if "tracekit" in call[0].__module__]
    def in_fork(work):
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start(), worker.join()
        assert worker.exitcode == 0
"""


def noted(folder, source, **variables):
    """Without nsys, and in a Python that lacks tracekit unless it must have torch."""
    for name, text in {**LIBRARIES, "train.py": dedent(source)}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    python = sys.executable if "torch" in source else os.path.realpath(sys.executable)
    environment = (
        os.environ
        | notes.variables(folder, marks_ops=True, traces_forks=False)
        | {"PYTHONPATH": inside.STARTUP}
        | variables
    )
    done = subprocess.run([python, "train.py"], cwd=folder, env=environment, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
    assert b"sitecustomize" not in done.stderr
    return notes.taken(folder)


@pytest.mark.parametrize(
    ("source", "frameworks"),
    [
        ("import transformers.trainer, vllm.engine.arg_utils", []),
        ("from transformers.trainer import Trainer; Trainer(plain=1); import os; os._exit(0)", ["trainer"]),
        ("from accelerate.accelerator import *; assert Accelerator().prepare_model(3) == 3", ["accelerate"]),
    ],
)
def test_a_framework_is_noted_when_it_is_used(tmp_path, source, frameworks):
    assert noted(tmp_path, source) == ProgramNotes(frameworks)


@pytest.mark.parametrize(
    ("line", "inherited", "is_set", "place"),
    [
        ("os.environ['CUDA_LAUNCH_BLOCKING'] = '1'", "0", True, "train.py:2"),
        ("os.environ.update(CUDA_LAUNCH_BLOCKING='1'); os.system(sys.executable + ' -c 0')", "0", True, "train.py:2"),
        ("os.environ['CUDA_LAUNCH_BLOCKING'] = '0'; os.environ['OTHER'] = '1'", "0", False, None),
        ("", "1", True, None),
    ],
)
def test_launch_blocking_is_noted_with_the_line_that_set_it(tmp_path, line, inherited, is_set, place):
    found = noted(tmp_path, f"import os, sys\n{line}", CUDA_LAUNCH_BLOCKING=inherited)
    assert found == ProgramNotes(launch_blocking=is_set, launch_blocking_set_at=place)


@pytest.mark.parametrize(
    ("lines", "matters"),
    [("list(DataLoader(range(2), num_workers=1)); torch.cuda.init()", False), ("in_fork(torch.cuda.init)", True)],
)
def test_a_fork_is_noted_unless_it_only_loads_data(tmp_path, lines, matters):
    found = noted(tmp_path, dedent(FORKS) + lines)
    assert (found.untraced_forks, found.untraced_forks_used_gpu) == (matters, matters)


def test_the_program_keeps_its_own_sitecustomize_and_sees_nothing_of_ours(tmp_path):
    (own := tmp_path / "own").mkdir()
    (own / "sitecustomize.py").write_text("RAN = True")
    source = f"""
        import sitecustomize, sys
        assert sitecustomize.RAN and "tracekit" not in sys.modules and {inside.STARTUP!r} not in sys.path
    """
    assert noted(tmp_path, source, PYTHONPATH=f"{inside.STARTUP}:{own}") == ProgramNotes()


@needs_nsys
def test_the_notes_are_in_the_trace_and_its_exports_before_the_program_ends(tmp_path):
    source = "import os, nvtx; os.environ['CUDA_LAUNCH_BLOCKING'] = '1'; nvtx.mark('m'); input()"
    with start("--duration", "2", "-o", tmp_path / "out", "--", sys.executable, "-c", source) as capture:
        read_until(capture.stderr, "The trace is saved")
        capture.communicate("\n")
    trace, expected = trace_in(tmp_path / "out"), ProgramNotes([], True, "<string>:1")
    assert (trace.suffix, readers.read(trace).notes) == (".nsys-rep", expected)
    nsys.export(trace, whole := tmp_path / "whole.sqlite", [])
    assert readers.read(whole).notes == expected
    scrub_export.scrub(whole, clean := tmp_path / "clean.sqlite", [ProgramNotes(["jax"]).to_string()])
    assert readers.read(clean).notes == ProgramNotes(["jax"])
    in_process("export", trace, "-o", tmp_path / "tables")
    assert "set CUDA_LAUNCH_BLOCKING=1 at <string>:1" in " ".join(load(tmp_path / "tables").warnings)


@needs_nsys
def test_a_missed_fork_is_reported_with_the_option_that_records_it(tmp_path):
    source = """
        import multiprocessing, nvtx
        worker = multiprocessing.get_context("fork").Process(target=lambda: nvtx.annotate("in worker")(int)())
        worker.start(), worker.join()
    """
    option, command = "--trace-fork-before-exec", ["--no-report", "--", sys.executable, "-c", dedent(source)]
    for folder, options in ((tmp_path / "without", []), (tmp_path / "with", [option])):
        assert tracekit("capture", *options, "-o", folder, *command).returncode == 0
        assert ("in worker" in recording_in(folder).spans["name"]) == bool(options)
        assert (f"tracekit capture {option} --" in " ".join(load(folder).warnings)) != bool(options)


# As a build for CUDA, with all of PyTorch's own Python.
WITH_CUDA = """
import sys
from tracekit.capture.inside.patching import when_imported

@when_imported("torch.version")
def pretend(version):
    version.cuda = "13.0"

@when_imported("torch.autograd.profiler")
def listen(profiler):
    profiler._enable_profiler = lambda config, activities: print("marking")
    profiler._disable_profiler = lambda: print("stopped")

import torch
print(torch.cuda.synchronize.__name__)
"""


@needs_nsys
@pytest.mark.parametrize(("options", "printed"), [([], "marking synchronize stopped"), (["--no-ops"], "synchronize")])
def test_ops_are_marked_without_starting_cuda(tmp_path, options, printed):
    """This build raises if CUDA is started."""
    done = tracekit(
        "capture", *options, "--no-report", "-o", "out", "--", sys.executable, "-c", WITH_CUDA, cwd=tmp_path
    )
    assert done.stdout.split() == [*printed.split(), "out"], done.stderr


def with_string(folder, string):
    scrub(DATA / "two_procs.nsys-rep", trace := folder / "noted.nsys-rep", [string])
    return load(trace)


def test_beside_kernels_only_forks_that_used_the_gpu_are_news(tmp_path):
    for used_gpu in (False, True):
        noted = ProgramNotes(untraced_forks=True, untraced_forks_used_gpu=used_gpu)
        assert ("fork" in " ".join(with_string(tmp_path, noted.to_string()).warnings)) == used_gpu


def test_a_setting_that_came_too_late_is_no_cause(tmp_path):
    trace = with_string(tmp_path, ProgramNotes([], True, "train.py:9").to_string())
    assert "train.py:9, but the recorded launches did not wait" in " ".join(trace.warnings)
    assert "launch_blocking" not in trace.findings["cause"]


def test_damaged_notes_cost_no_events(tmp_path):
    trace = with_string(tmp_path, NOTES_PREFIX + b"{")
    assert len(trace.kernels) and "notes on the program are damaged" in " ".join(trace.warnings)
