"""`whatif`, the critical path and the plan, on programs small enough to work out on paper."""

import json

import pytest
import support
from paper import MUL, US, row
from programs import GEMM, SGEMM
from support import DATA, in_process

import tracekit
from tracekit.analysis.replay.changes import CHANGES
from tracekit.cli import parser_of


def us(value, rel=0.03):
    return pytest.approx(value * US, rel=rel, abs=5 * US)


def branches(program):
    """An upload of 1,600 beside a matmul of 500, and then a tail of 400."""
    for _ in program.steps():
        with program.inside("upload"):
            program.launch("copy_in", 1600, stream=9)
        with program.inside("compute"):
            program.launch(GEMM, 500, "aten::mm")
        program.wait_for(7, 9)
        with program.inside("tail"):
            program.launch(MUL, 400, "aten::mul")
        program.wait()
    return program.load()


def test_an_op_that_waited_long_follows_the_other_stream_though_it_did_not_start_at_once(program):
    for _ in program.steps():
        with program.inside("head"):
            program.launch(GEMM, 5000, "aten::mm")
        program.free[9] = program.free[7] + 200
        program.launch(MUL, 400, "aten::mul", stream=9)
        program.wait()
    assert program.load().what_if(speed_up={"head": 2}).saving_ns == us(2500)


@pytest.mark.parametrize(
    ("pattern", "factor", "saving_us"),
    [
        ("upload", 2, 800),
        ("upload", 100, 1090),
        ("compute", 2, 0),
        ("tail", 2, 200),
        ("aten::m?l", 4, 300),
        ("copy_*", 0.5, -1600),
    ],
)
def test_only_the_critical_path_saves(program, pattern, factor, saving_us):
    found = branches(program).what_if(speed_up={pattern: factor})
    assert found.saving_ns == us(saving_us)
    assert found.low_ns <= found.saving_ns == found.step_ns - found.after_ns <= found.high_ns


def test_the_critical_path_adds_up_to_the_step(program):
    trace = branches(program)
    path = trace.critical_path
    assert path["time_ns"].sum() == row(trace.summary)["step_ns"]
    assert dict(path.filter(side="gpu").select("range", "time_ns").rows()) == {"upload": us(1600), "tail": us(400)}


def test_kernels_that_overlap_on_one_stream_count_once(program):
    for _ in program.steps():
        for _ in range(3):
            program.free[7] -= 100
            program.launch(GEMM, 1000, "aten::mm")
        program.wait()
    trace = program.load()
    assert row(trace.summary)["kernel_ns"] == 4 * 3000 * US
    assert trace.what_if(speed_up={"aten::mm": 2}).saving_ns == us(1400)


def launch_bound(program, stall_inside=False):
    for _ in program.steps():
        for nth in range(100):
            program.launch(MUL, 5, "aten::mul", host=40)
            if stall_inside and nth == 50:
                program.read()
        program.read()
    return program.load()


def test_a_graph_leaves_the_kernels_and_the_stall_at_the_edge(program):
    trace = launch_bound(program)
    assert trace.what_if("graph").after_ns == us(535, rel=0.05)
    assert row(trace.findings, change="graph")["step_saving_ns"] == trace.what_if("graph").saving_ns


def test_a_stall_inside_the_step_stops_a_graph_until_it_is_removed(program):
    trace = launch_bound(program, stall_inside=True)
    refused = trace.what_if("graph")
    assert refused.saving_ns is None and "add no_sync" in refused.reason
    assert trace.what_if("graph", "no_sync").after_ns == us(510, rel=0.05)
    assert trace.plan["change"].to_list() == ["no_sync", "graph"]
    assert "once the stalls" in row(trace.findings, change="graph")["message"]


def test_the_profilers_cost_is_taken_out_of_host_work_alone(program):
    summary = row(launch_bound(program).summary)
    assert 0.85 * summary["profiled_step_ns"] < summary["step_ns"] < 0.96 * summary["profiled_step_ns"]


def test_quicker_kernels_win_nothing_until_the_host_keeps_up(program):
    for _ in program.steps():
        for _ in range(20):
            program.launch(SGEMM, 60, "aten::mm", [[1024, 1024]] * 2, host=100)
    trace = program.load()
    assert trace.what_if("tf32").saving_ns == 0 and "tf32" not in trace.findings["change"]
    plan = trace.plan
    assert plan["change"][0] == "graph" and plan["change"][1] in ("tf32", "bf16")
    assert plan["saving_ns"].sum() == row(trace.summary)["step_ns"] - plan["step_ns"][-1]
    assert plan["step_ns"][-1] == trace.what_if(*plan["change"]).after_ns


def test_one_cause_in_many_ranges_is_one_finding(program):
    for _ in program.steps():
        for layer in "abcdefgh":
            with program.inside(f"layer_{layer}"):
                program.launch(GEMM, 500, "aten::mm", host=200)
                program.read()
    stall = row(program.load().findings, kind="stall")
    assert (stall["step_saving_ns"], stall["calls"]) == (us(8 * 203), 32)


def test_stalls_that_hide_each_other_are_one_finding(program):
    for _ in program.steps():
        program.launch(GEMM, 1000, "aten::mm", host=800)
        program.read()
        program.launch(MUL, 5, "aten::mul")
        program.wait()
    stall = row(program.load().findings, kind="stall")
    assert stall["step_saving_ns"] == us(815) and "until all have gone" in stall["message"]


def test_workers_and_pinned_memory(program):
    for _ in program.steps():
        with program.inside("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            program.now += 30_000
        program.copy("HtoD (Pageable -> Device)", 52_000_000, 8000)
        program.launch(GEMM, 20_000, "aten::mm")
        program.read()
    trace = program.load()
    assert trace.findings["change"][0] == "workers"
    assert trace.what_if("workers", "pinned").after_ns == us(
        300 + 2000 + 20_000
    )  # At PCIe 4's rate: the GPU is not told.


def test_a_wait_that_no_call_shows_is_still_a_wait(program):
    for _ in program.steps():
        program.launch(GEMM, 20_000, "aten::mm")
        program.now = program.free[7] + 20
    assert program.load().what_if(speed_up={"aten::mm": 2}).saving_ns == us(10_000)


def test_a_change_with_nothing_to_act_on_saves_nothing(program):
    found = branches(program).what_if("channels_last")
    assert (found.saving_ns, found.low_ns, found.high_ns) == (0, 0, 0) and "nothing" in found.reason


def no_launches(program):
    program.paper.work("kernel", "k", 0, 10, 1)
    return program.paper.write()


@pytest.mark.parametrize(
    ("trace", "says"),
    [
        (no_launches, "no launches"),
        (lambda _: DATA / "ops_raw.csv.gz", "no timeline"),
    ],
)
def test_where_nothing_can_be_replayed_the_answer_is_null(program, trace, says):
    path = trace(program)
    answer = json.loads(in_process("whatif", path, "graph", "--json").stdout)
    assert (answer["step_ns"], answer["saving_ns"]) == (None, None) and says in answer["reason"]
    assert says in row(tracekit.load(path).summary)["step_reason"]


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["fp2"], "choose from align, allocator_retries, anomaly_mode, attention"),
        ([], "name a change"),
        (["--speed-up", "nothing*=2"], "there are ranges upload"),
        (["--speed-up", "tail"], "GLOB=FACTOR"),
        *((["--speed-up", f"tail={factor}"], "above 0") for factor in (0, -1, "nan")),
    ],
)
def test_a_bad_question_gets_the_choices(program, arguments, says):
    branches(program)
    with pytest.raises(tracekit.TracekitError, match=says):
        in_process("whatif", program.paper.write(), *arguments)


def test_the_command(program):
    branches(program)
    path = program.paper.write()
    assert "saves about 800 µs" in " ".join(in_process("whatif", path, "--speed-up", "upload=2").stdout.split())
    done = support.tracekit("whatif", path, "fp2")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert all(name in parser_of("whatif").format_help() for name in CHANGES)


def test_a_wait_that_the_trace_does_not_explain_is_not_called_gpu_work(program):
    for _ in program.steps():
        program.launch(MUL, 100, "aten::mul")
        program.wait()
        program.free[7] = program.now + 50_000  # Another process has the GPU.
        program.launch(GEMM, 900, "aten::mm")
        program.read()
    trace = program.load()
    assert trace.critical_path.filter("unexplained").select("op", "time_ns").row() == ("aten::mm", us(50_000))
    assert trace.critical_path.filter(side="gpu", unexplained=False)["time_ns"].sum() == us(1000)
    assert trace.what_if("graph", "no_sync").saving_ns < 200 * US
    assert "does not explain 50.0 ms" in in_process("report", program.paper.write()).stdout
