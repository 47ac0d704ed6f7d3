"""Causes come first, remedies are priced on what they leave, and the plan adds up."""

import pytest
from paper import ALL_REDUCE, MUL, US
from programs import GEMM, SGEMM

from tracekit.analysis.findings import causes
from tracekit.analysis.findings.causes.inspection import Mistake


def two_mistakes(program):
    """10 ms of fp32 matmul, then 20 ms in the collector and 4 in the allocator, each with the GPU idle."""
    for _ in program.steps(6):
        program.launch(SGEMM, 10_000, "aten::mm", [[8192, 4096], [4096, 4096]])
        program.wait("cudaFree")
        program.paper.python("<built-in function collect>", program.now, program.now + 20_000)
        program.now += 20_000
        program.launch(MUL, 5, "aten::mul")
        program.paper.call("cudaMalloc", program.now, program.now + 4000)
        program.now += 4000
    return program.load()


def test_the_causes_are_the_plans_first_rows_and_remedies_follow(program):
    trace = two_mistakes(program)
    findings, plan = trace.findings.head(3), trace.plan
    assert findings["cause"].to_list() == plan["cause"].to_list()[:3] == ["garbage_collection", "empty_cache", None]
    assert findings["step_saving_ns"].to_list() == pytest.approx(plan["saving_ns"].to_list()[:3], abs=1)
    assert plan["step_ns"].to_list()[:2] == pytest.approx([14_000 * US, 10_000 * US], rel=0.01)
    assert plan["saving_ns"].sum() + plan["step_ns"][-1] == trace.summary["step_ns"][0]
    assert [" more a step" in message for message in findings["message"]] == [False, True, True]
    assert set(plan["change"]) <= set(trace.findings["change"])


def test_whatif_makes_fixes_and_remedies_together(program):
    trace = two_mistakes(program)
    assert trace.what_if(*trace.plan["change"]).after_ns == pytest.approx(trace.plan["step_ns"][-1], abs=1)
    one = trace.what_if("garbage_collection")
    assert one.low_ns < one.saving_ns == pytest.approx(20_000 * US, rel=0.01) and one.saving_ns < one.high_ns
    assert trace.what_if("anomaly_mode").saving_ns == 0 and "anomaly_mode" in trace.what_if("anomaly_mode").reason


def test_a_small_cause_is_ranked_among_the_remedies(program):
    for _ in program.steps(6):
        program.launch(SGEMM, 10_000, "aten::mm", [[8192, 4096], [4096, 4096]])
        program.wait("cudaFree")
        program.paper.call("cudaMalloc", program.now, program.now + 600)
        program.now += 600
    trace = program.load()
    assert trace.findings["cause"][0] is None and trace.findings["cause"].drop_nulls().to_list() == ["empty_cache"]
    assert trace.plan["cause"].null_count() == len(trace.plan)


def test_a_pause_beside_a_collective_is_no_cause(program):
    for _ in program.steps(6):
        program.launch(GEMM, 1000, "aten::mm")
        program.launch(ALL_REDUCE, 20_000)
        program.now += 22_000
    assert program.load().findings["cause"].null_count() == len(program.load().findings) > 0


@pytest.mark.parametrize("varies", [0, 1])
def test_no_graph_is_offered_over_shapes_that_the_data_decides(program, varies):
    for _ in program.steps():
        for nth in range(60):
            program.launch(MUL if nth % 7 else GEMM, 2, "aten::mul", host=30)
            if nth == 30:
                program.wait("cudaStreamSynchronize", "aten::nonzero" if varies else "aten::item")
    trace = program.load()
    assert ("graph" in [*trace.findings["change"], *trace.plan["change"]]) != varies


@pytest.mark.parametrize("call", ["cudaStreamBeginCapture", "cudaStreamIsCapturing"])
def test_no_graph_is_offered_for_a_step_that_captures_one(program, call):
    for _ in program.steps():
        for nth in range(60):
            program.launch(MUL if nth % 7 else GEMM, 2, "aten::mul", host=30)
        program.paper.call(call, program.now + 1, program.now + 2)
        program.now += 3
    assert ("graph" in program.load().findings["change"]) == (call == "cudaStreamIsCapturing")


@pytest.mark.parametrize(
    ("grids", "launches", "is_offered"),
    [
        ([8] * 12, [60] * 12, True),
        ([8] * 11 + [5], [60] * 12, True),  # An epoch's last batch.
        ([8] * 12, [60, 60, 63] * 4, True),  # Every third step updates the weights.
        ([8 + nth // 4 for nth in range(12)], [60] * 12, False),  # The three steps of a sample may be alike.
        ([8, 9, 12, 9, 8, 12, 12, 9, 10, 8, 9, 10], [60] * 12, False),  # Lengths that recur.
        ([8] * 12, [60 + nth for nth in range(12)], False),
    ],
)
def test_no_graph_is_offered_over_shapes_that_change_between_steps(program, grids, launches, is_offered):
    for step in program.steps(12):
        for nth in range(launches[step]):
            program.launch(MUL if nth % 7 else GEMM, 2, "aten::mul", host=30, grid=[grids[step], 1, 1])
    assert ("graph" in program.load().findings["change"]) == is_offered


def test_a_cause_is_one_function_and_one_line(program, monkeypatch):
    """The example of docs/architecture.md."""

    def find(step):
        kernels = step.nodes.where(op="aten::fill_")
        if kernels.any():
            mistake = Mistake("A buffer is cleared in every step", "Clear it once.")
            events = step.events(step.graph.gpu_ns * kernels)
            yield step.proposal("clearing", "fusion", mistake, events, step.graph.without_ops(kernels))

    monkeypatch.setattr(causes, "FINDERS", (*causes.FINDERS, find))
    for _ in program.steps():
        program.launch(GEMM, 3000, "aten::mm")
        program.launch(MUL, 1000, "aten::fill_")
    trace = program.load()
    assert trace.findings["message"][0].startswith("A buffer is cleared in every step: saves about 1.00 ms a step.")
    assert trace.plan.row(0, named=True)["cause"] == "clearing"
