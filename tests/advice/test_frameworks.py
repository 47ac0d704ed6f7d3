"""Advice is in the words of the program's framework."""

import pytest
from paper import ADD, row
from programs import GEMM, SGEMM

from tracekit import readers
from tracekit.analysis.linking.links import link
from tracekit.analysis.origins import frameworks
from tracekit.model.frameworks import Framework
from tracekit.model.manifest import ProgramNotes

TRAINER = "transformers/trainer.py(1883): _run_epoch"
GENERATE = "/opt/lib/python3.12/site-packages/transformers/generation/utils.py(2500): generate"
VLLM = "vllm/v1/worker/gpu_model_runner.py(90): execute_model"
ENDS_OF_SEQUENCES = [f"aten::{op}" for op in ("embedding", "isin", "bitwise_or", "bitwise_not", "bitwise_and")]


@pytest.mark.parametrize(
    ("frames", "names", "kernel", "noted", "expected"),
    [
        ([], [], ADD, [], "pytorch"),
        ([], [], "jacobi(double*)", [], "native"),
        ([], [], "loop_add_fusion_3", [], "jax"),
        ([TRAINER, "accelerate/accelerator.py(9): backward"], [], ADD, [], "trainer"),
        (["accelerate/accelerator.py(9): backward"], [], ADD, [], "accelerate"),
        (["accelerate/hooks.py(9): new_forward", GENERATE], [], ADD, [], "generate"),
        (["transformers/models/llama/modeling_llama.py(9): forward"], [], ADD, [], "pytorch"),
        (["my_transformers/trainer.py(9): train"], [], ADD, [], "pytorch"),
        (["C:\\env\\lightning\\pytorch\\loops\\fit_loop.py(9): run"], [], ADD, [], "lightning"),
        (["lightning/fabric/fabric.py(9): backward"], [], ADD, [], "pytorch"),
        ([VLLM], [], "void tensorrt_llm::kernels::gemm()", [], "vllm"),
        ([VLLM, GENERATE, TRAINER], ["Optimizer.step#AdamW.step"], ADD, [], "trainer"),
        ([], ["vllm::unified_attention", "sgl_kernel::silu_and_mul"], ADD, [], "sglang"),
        ([], ["trtllm::attention"], ADD, [], "tensorrt_llm"),
        ([], ENDS_OF_SEQUENCES, ADD, [], "generate"),
        ([], ENDS_OF_SEQUENCES[:2], ADD, [], "pytorch"),
        ([], [], ADD, [Framework.ACCELERATE, Framework.TRAINER], "trainer"),
        ([], [], "void at::native::nll_loss_backward_reduce_cuda_kernel_2d<float>()", [Framework.GENERATE], "pytorch"),
        (["train.py(1): main"], [], ADD, [Framework.TRAINER], "pytorch"),
    ],
)
def test_detection(paper, frames, names, kernel, noted, expected):
    for frame in frames:
        paper.python(frame, 0, 100)
    for nth, name in enumerate(names):
        paper.op(name, 20 + nth, 21 + nth)
    paper.kernel(10, 15, 20, kernel)
    recording = readers.read(paper.write())
    recording.notes = ProgramNotes([framework.value for framework in noted])
    assert frameworks.detect(recording, link(recording)) is Framework(expected)


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        (TRAINER, "TrainingArguments(…, bf16=True)"),
        ("pytorch_lightning/loops/fit_loop.py(9): run", 'precision="bf16-mixed"'),
        (VLLM, "--dtype bfloat16"),
    ],
)
def test_a_finding_has_the_frameworks_option(program, frame, code):
    for _ in program.steps():
        with program.inside(frame, "python"):
            program.launch(SGEMM, 12_000, "aten::mm", [[4096, 4096]] * 2)
            program.wait()
    message = row(program.load().findings, change="bf16")["message"]
    assert code in message and "autocast" not in message


@pytest.mark.parametrize(
    ("frame", "micro_batches", "is_offered"), [(TRAINER, 1, True), (TRAINER, 2, False), ("train.py(1): main", 2, True)]
)
def test_the_compilers_graphs_are_not_offered_where_gradients_accumulate(program, frame, micro_batches, is_offered):
    for _ in program.steps():
        with program.inside(frame, "python"):
            for _ in range(micro_batches):
                for _ in range(20):
                    program.launch(GEMM, 2, "aten::mm", host=30)
                with program.inside("autograd::engine::evaluate_function: MmBackward0", "op"):
                    for _ in range(20):
                        program.launch(GEMM, 3, "aten::mm", host=30)
            program.update(us=2)
    trace = program.load()
    assert ("graph" in [*trace.findings["change"], *trace.plan["change"]]) == is_offered


@pytest.mark.parametrize(("frame", "has_option"), [(TRAINER, True), ("transformers/masks.py(70): packed", False)])
def test_a_stall_in_a_library_has_its_option_or_comes_last(program, frame, has_option):
    for _ in program.steps():
        with program.inside("train.py(12): main", "python"), program.inside(frame, "python"):
            program.launch(GEMM, 1000, "aten::mm", host=500)
            program.launch(SGEMM, 200, "aten::mm", [[1536, 1536]] * 2)
            program.read()
    findings = program.load().findings
    message = row(findings, change="no_sync")["message"]
    assert (findings["change"][-1] != "no_sync") == ("logging_nan_inf_filter=False" in message) == has_option
    assert "loss.detach()" not in message
    assert ("no_sync" in program.load().plan["change"]) == has_option
