"""What only a GPU shows: kernels, counters, compilation and errors that poison a process."""

import csv
import os
import signal
import sys

import pytest
from capturing import needs_nsys, read_until, recording_in, runs_in, start, trace_in, unpacked, workload
from support import tracekit

import tracekit as api
from tracekit.capture.protection import Way, ways
from tracekit.model import ncu_metrics
from tracekit.system.nsight import find_ncu

pytestmark = pytest.mark.gpu


def moved_bytes(run):
    tensors = [tensor for step in run["steps"] for tensor in step["reads"] + step["writes"]]
    return sum(tensor["shape"][0] * tensor["strides"][0] * tensor["itemsize"] for tensor in tensors)


@pytest.mark.parametrize("profiler", ["torch", pytest.param("nsys", marks=needs_nsys)])
def test_gelu_has_nine_kernels_against_one(tmp_path, profiler):
    arguments = ["--variant", "naive,builtin,triton,compiled", "--set", "n=4096", "--profiler", profiler]
    done = tracekit("capture", "gelu", *arguments, "-o", tmp_path, "--no-report")
    assert done.returncode == 0, done.stderr
    runs, recording, size = runs_in(tmp_path), recording_in(tmp_path), 4096 * 4096 * 4
    assert recording.manifest.notes == []
    assert [sum(len(step["kernels"]) for step in run["steps"]) for run in runs] == [9, 1, 1, 1]
    assert [moved_bytes(run) / size for run in runs] == [22, 2, 2, 2]
    assert [run["peak_memory_bytes"] for run in runs[1:]] == [size] * 3
    assert [len(run["code"]) for run in runs] == [0, 0, 1, 1]
    assert all(run["time_ns"] and run["first_call_ns"] for run in runs)
    assert recording.gpu_ops["name"].to_list().count("gelu_kernel") == 1 + 5  # The first is the runner's warm-up.


def test_each_cell_is_compiled_for_its_own_shape_and_recompilations_are_counted(tmp_path):
    path = workload(tmp_path, "op.variant(name='compiled')(torch.compile(lambda x: x * 3 - x))")
    done = tracekit("capture", path, "--set", "n=64,128,256", "--variant", "compiled", "-o", tmp_path, "--no-report")
    assert done.returncode == 0, done.stderr
    runs = runs_in(tmp_path)
    assert [run["recompilations"] for run in runs] == [0, 1, 0]  # The second shape makes it dynamic.
    assert [moved_bytes(run) for run in runs] == [2 * 4 * n for n in (64, 128, 256)]


def test_a_device_side_assert_spoils_no_other_variant(tmp_path):
    variants = """
        op.variant(name="wild")(lambda x: x[torch.full(x.shape, 1 << 30, device=x.device)])
        op.variant(name="after")(lambda x: 2 * x)
    """
    tracekit("capture", workload(tmp_path, variants), "-o", tmp_path, "--no-report")
    assert [run["status"] for run in runs_in(tmp_path)] == ["ok", "crashed", "ok"]


@pytest.mark.skipif(find_ncu() is None, reason="needs ncu")
def test_counters_cover_the_backward_pass(tmp_path):
    path, count = workload(tmp_path, "op.variant(name='scaled')(lambda x: 2 * x)"), 1 << 27
    done = tracekit("capture", path, "--set", f"n={count}", "--backward", "--counters", "-o", tmp_path, "--no-report")
    assert done.returncode == 0, done.stderr
    _, *kernels = csv.DictReader(runs_in(tmp_path)[1]["counters"].splitlines())
    for metric, expected in [
        ("dram__bytes_read", 4 * count),
        ("smsp__sass_thread_inst_executed_op_fmul_pred_on", count),
    ]:
        values = [float(kernel[f"{metric}.sum"].replace(",", "")) for kernel in kernels]
        assert values == pytest.approx([expected] * 2, rel=0.1)
    assert all(kernel[metric] for kernel in kernels for metric in ncu_metrics.DIAGNOSIS if "dram__" not in metric)


SEVEN_KERNELS = "import time, torch\nx = torch.ones(8, device='cuda')\nfor _ in range(7): x.tanh().sum().item()\n"


@needs_nsys
@pytest.mark.parametrize(("ending", "code"), [("1 / 0", 1), ("time.sleep(600)", 130)])
def test_a_program_that_fails_or_is_interrupted_leaves_its_kernels_and_ops(tmp_path, ending, code):
    source = SEVEN_KERNELS + f"print('done', flush=True)\n{ending}"
    with start("-o", tmp_path, "--", sys.executable, "-c", source) as capture:
        read_until(capture.stdout, "done")
        if code == 130:
            capture.send_signal(signal.SIGINT)
        capture.communicate()
    recording = recording_in(tmp_path)
    assert capture.returncode == code
    assert sum("tanh" in name for name in recording.gpu_ops["name"]) == 7
    assert "aten::tanh" in recording.spans["name"]


TRAINING = """
import itertools, torch
model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.Tanh(), torch.nn.Linear(512, 512)).cuda()
optimizer, x = torch.optim.SGD(model.parameters(), 0.01), torch.randn(4096, 512, device="cuda")
for step in itertools.count(1):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    loss.item()
    if step == 50:
        print("trained", flush=True)
"""


@needs_nsys
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_training_loop_keeps_a_kernel_for_every_op(tmp_path, number):
    with start("-o", tmp_path, "--", sys.executable, "-c", TRAINING) as capture:
        read_until(capture.stdout, "trained")
        capture.send_signal(number)
        capture.communicate()
    recording = recording_in(tmp_path)
    ops, kernels = recording.spans["name"].to_list(), recording.gpu_ops["name"].to_list()
    assert sum("tanh_kernel" in name for name in kernels) >= max(50, 0.9 * ops.count("aten::tanh"))


@needs_nsys
def test_training_goes_on_after_its_duration_and_the_trace_holds_no_secret(tmp_path):
    secret = os.urandom(8).hex()
    source = (
        TRAINING + "    time.sleep(0.01)\n    if os.path.exists('enough'):\n        sys.exit(len(os.environ['TOKEN']))"
    )
    command = ["env", "-C", tmp_path, sys.executable, "-c", f"import os, sys, time\n{source}", secret]
    with start("--duration", "20", "-o", tmp_path / "out", "--", *command, TOKEN=secret) as capture:
        read_until(capture.stderr, "The trace is saved")
        assert any("tanh_kernel" in name for name in recording_in(tmp_path / "out").gpu_ops["name"])
        assert capture.poll() is None
        (tmp_path / "enough").touch()
        capture.communicate()
    trace = trace_in(tmp_path / "out")
    assert (capture.returncode, trace.suffix) == (len(secret), ".nsys-rep")
    assert secret.encode() not in unpacked(trace)


FORKING = """
import multiprocessing, torch
def work():
    x = torch.ones(8, device="cuda")
    for _ in range(7):
        x.tanh().sum().item()
worker = multiprocessing.get_context("fork").Process(target=work)
worker.start(), worker.join()
raise SystemExit(worker.exitcode)
"""


@needs_nsys
@pytest.mark.parametrize("options", [[], ["--trace-fork-before-exec"]])
def test_a_worker_that_is_forked_after_the_import_can_use_the_gpu(tmp_path, options):
    done = tracekit("capture", *options, "-o", tmp_path, "--", sys.executable, "-c", FORKING)
    assert done.returncode == 0, done.stderr
    recording = recording_in(tmp_path)
    assert sum("tanh" in name for name in recording.gpu_ops["name"]) == (7 if options else 0)
    assert ("aten::tanh" in recording.spans["name"]) == bool(options)
    assert ("started by fork" in done.stdout) != bool(options)


@needs_nsys
def test_a_program_can_choose_its_gpus_after_the_import(tmp_path):
    source = "import os, torch; os.environ['CUDA_VISIBLE_DEVICES'] = ''; print('sees', torch.cuda.is_available())"
    assert "sees False" in tracekit("capture", "-o", tmp_path, "--", sys.executable, "-c", source).stdout


CHECKPOINTING = """
import torch
runs = torch.load("model.pt") + 1
torch.save(runs, "model.pt")
assert torch.load("model.pt") == runs
x = torch.ones(1 << 26, device="cuda")
for batch in torch.utils.data.DataLoader(range(8), num_workers=1, pin_memory=True):
    x.tanh_()
torch.cuda.synchronize()
"""


@needs_nsys
@pytest.mark.skipif(find_ncu() is None, reason="needs ncu")
@pytest.mark.parametrize("way", [Way.OVERLAY, Way.LANDLOCK])
def test_a_programs_counters_leave_its_checkpoint_alone(tmp_path, way):
    import torch

    if fault := ways._fault(way):
        pytest.skip(fault)
    torch.save(0, tmp_path / "model.pt")
    arguments = ["--counters", "--no-report", "-o", "out", "--", sys.executable, "-c", CHECKPOINTING]
    done = tracekit("capture", *arguments, cwd=tmp_path, env=os.environ | {"TRACEKIT_PROTECTION": way})
    assert done.returncode == 0, done.stderr
    assert torch.load(tmp_path / "model.pt") == 1
    (counters,) = (tmp_path / "out").glob("*.csv")
    _, *kernels = csv.DictReader(counters.read_text().splitlines())
    tanh = [kernel for kernel in kernels if "tanh" in kernel["Kernel Name"]][-1]
    assert float(tanh["dram__bytes_read.sum"].replace(",", "")) == pytest.approx(4 << 26, rel=0.2)
    assert all(tanh[metric] for metric in ncu_metrics.DIAGNOSIS if "dram__" not in metric)


def test_record_waits_for_its_kernels(tmp_path):
    import torch

    x = torch.ones(1 << 26, device="cuda")
    with api.record(tmp_path):
        for _ in range(50):
            x.tanh()
    assert sum("tanh" in name for name in recording_in(tmp_path).gpu_ops["name"]) == 50
