"""Advice fits its reader, and is not given where it is already followed or cannot be."""

import pytest
import torch
from paper import ADD, MUL, US, row
from programs import GEMM, SGEMM, SOFTMAX
from support import in_process

import tracekit
from tracekit.analysis.replay.changes import fused_optimizer
from tracekit.render.findings import stall_advice

UNALIGNED = "void cutlass::Kernel2<cutlass_75_tensorop_bf16_s1688gemm_bf16_128x128_tn_align1>(Params)"
TRANSPOSE = "void cudnn::engines_precompiled::nchwToNhwcKernel<float, float, float, false, true>(float const*)"
CONVOLUTION = "sm90_xmma_fprop_implicit_gemm_f32f32_tf32f32_f32_nhwckrsc_nhwc_tilesize256x128x32_cudnn"


def advice(trace):
    return " ".join(trace.findings["message"])


def repeat(program, *launches):
    for _ in program.steps():
        for launch in launches:
            program.launch(*launch)
        program.wait()
    return program.load()


def test_a_program_that_is_not_pytorch_hears_nothing_of_it(program):
    program.paper.call("cudaFree", -300, -10)  # It makes the context.
    for _ in range(8):
        for _ in range(20):
            program.launch("jacobi(double*)", 4, host=25)
        program.launch(SGEMM, 900)
        program.read()
    trace, report = program.load(), in_process("report", program.paper.write(), "--top", 20).stdout
    assert {"graph", "no_sync", "tf32"} == set(trace.findings["change"]) and row(trace.summary)["stalls"] == 8
    assert not any(word in advice(trace) + report.partition("To learn more")[0] for word in ("torch", ".item()"))


@pytest.mark.parametrize(
    ("size", "name", "advised"), [(50257, UNALIGNED, True), (50304, GEMM, False), (50304, UNALIGNED, False)]
)
def test_only_unaligned_matmuls_are_padded_and_no_vendors_kernel_is_tuned(program, size, name, advised):
    trace = repeat(program, (name, 9000, "aten::mm", [[8192, 768], [768, size]], "c10::BFloat16"))
    assert trace.findings["change"].to_list() == (["align"] if advised else [])
    assert ("50,257 to 50,304" in advice(trace)) == advised


@pytest.mark.parametrize(
    ("optimizer", "advised"), [("AdamW", True), ("SGD", True), ("RMSprop", False), ("Shampoo", False)]
)
def test_only_an_optimizer_with_the_flag_is_fused(program, optimizer, advised):
    for _ in program.steps():
        program.launch(GEMM, 1000, "aten::mm")
        program.update(optimizer)
        program.wait()
    assert (f"torch.optim.{optimizer}(…, fused=True)" in advice(program.load())) == advised


def test_pytorch_has_what_is_advised():
    for name in set(fused_optimizer._PASSES) - {fused_optimizer._ADAM_STYLE}:
        assert getattr(torch.optim, name)([torch.ones(1, requires_grad=True)], fused=True).defaults["fused"]
    assert all(hasattr(torch.linalg, f"{function}_ex") for function in stall_advice._WITH_EX)
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(
    ("function", "code"), [("cholesky", "torch.linalg.cholesky_ex"), ("eigh", None), ("svd", None)]
)
def test_ex_is_advised_only_where_it_exists(program, function, code):
    for _ in program.steps():
        with program.inside(f"aten::linalg_{function}", "op"):
            program.launch("solver", 500, host=400)
            program.wait("cudaStreamSynchronize", "aten::_linalg_check_errors")
    message = row(program.load().findings, kind="stall")["message"]
    assert code in message if code else "_ex" not in message


def test_convolutions_have_a_switch_of_their_own(program):
    message = row(
        repeat(
            program, ("void implicit_convolve_sgemm<float, float, 128>(int)", 5000, "aten::cudnn_convolution")
        ).findings,
        change="tf32",
    )["message"]
    assert "cudnn.allow_tf32" in message and "matmul_precision" not in message


@pytest.mark.parametrize(
    ("gpu", "tf32", "half"), [("NVIDIA A100-SXM4-80GB", True, "bfloat16"), ("Tesla V100-SXM2-32GB", False, "float16")]
)
def test_precision_is_what_the_gpu_has(program, gpu, tf32, half):
    program.paper.gpu = gpu
    said = advice(repeat(program, ("volta_sgemm_128x64_nn", 12_000, "aten::mm", [[4096, 4096]] * 2)))
    assert ("TF32" in said) == tf32 and f"torch.{half}" in said


@pytest.mark.parametrize(("width", "advised"), [(64, True), (1024, False)])
def test_attention_is_told_from_other_softmaxes_by_its_shapes(program, width, advised):
    scores = [96, 1024, 1024]
    trace = repeat(
        program,
        (GEMM, 300, "aten::bmm", [[96, 1024, width], [96, width, 1024]], "c10::BFloat16"),
        (MUL, 300, "aten::mul", [scores], "c10::BFloat16"),
        (SOFTMAX, 400, "aten::_softmax", [scores], "c10::BFloat16"),
        (GEMM, 300, "aten::bmm", [scores, [96, 1024, width]], "c10::BFloat16"),
    )
    assert ("attention" in trace.findings["change"]) == advised


@pytest.mark.parametrize(("dims", "advised"), [([64, 64, 56, 56], True), ([64, 64, 1, 4000], False)])
def test_channels_last_is_for_images(program, dims, advised):
    arguments = ("aten::cudnn_convolution", [dims, [64, 64, 1, 1]])
    findings = repeat(program, (TRANSPOSE, 400, *arguments), (CONVOLUTION, 600, *arguments)).findings.filter(
        change="channels_last"
    )
    assert findings["step_saving_ns"].to_list() == ([pytest.approx(400 * US, rel=0.03)] if advised else [])


def test_a_compiled_model_is_not_told_to_compile(program):
    chain = [(MUL, 300, "aten::mul"), (ADD, 300, "aten::add"), (GEMM, 100, "aten::mm")]
    assert "compile" in repeat(program, *chain).findings["change"]
    program.paper.events.clear()
    assert "compile" not in repeat(program, *chain, ("triton_poi_fused_add_0", 2000)).findings["change"]


def test_a_program_that_replays_graphs_is_not_told_to(program):
    for _ in program.steps():
        launch = program.paper.call("cudaGraphLaunch", program.now, program.now + 900)
        for nth in range(50):
            program.paper.work("kernel", GEMM, program.now + 900 + 6 * nth, program.now + 905 + 6 * nth, launch)
        program.now, program.free[7] = program.now + 900, program.now + 1200
        program.read()
    trace = program.load()
    assert "graph" not in trace.findings["change"]
    assert row(trace.summary)["step_ns"] == pytest.approx(320 * US, rel=0.05)  # The profiler made the launch slow.


@pytest.mark.parametrize(
    ("api", "gpu", "tool"),
    [("hipModuleLaunchKernel", "AMD Instinct MI300X", "rocprof-compute"), ("cudaLaunchKernel", "NVIDIA H200", "ncu")],
)
def test_the_next_tool_is_the_vendors(program, api, gpu, tool):
    program.paper.gpu = gpu
    for _ in program.steps():
        program.launch("my_kernel", 9000, "aten::mul", [[2**28], [2**28]], api=api, grid=[2**18, 1, 1])
        program.wait()
    trace = program.load()
    said = row(trace.findings, kind="below_roof")["message"] + " ".join(trace.hints)
    assert {each for each in ("rocprof-compute", "ncu") if f" {each}" in said} == {tool}


@pytest.mark.parametrize(("api", "calls"), [("cudaFreeHost", 1), ("hipHostFree", 1), ("cudaEventQuery", 200)])
def test_other_ways_to_wait_are_stalls(program, api, calls):
    for _ in program.steps():
        program.launch(GEMM, 4000, "aten::mm")
        for _ in range(calls):
            program.paper.call(api, program.now + 1, program.now + 4000 // calls)
            program.now += 4000 // calls
        program.launch(GEMM, 100, "aten::mm", host=500)
    trace = program.load()
    assert row(trace.summary)["stalls"] == 4
    assert row(trace.findings, kind="stall")["step_saving_ns"] == pytest.approx(410 * US, rel=0.05)


def test_a_sync_before_any_work_is_no_stall(program):
    with program.inside("setup"):
        program.wait()
    program.launch(host=1_000_000)
    assert program.load().stalls.is_empty()


def test_fsdps_rate_limiter_waits_on_purpose(program):
    for _ in program.steps():
        program.launch(GEMM, 1000, "aten::mm", host=500)
        with program.inside("FullyShardedDataParallel.rate_limiter"):
            program.wait("cudaEventSynchronize")
    trace = program.load()
    assert len(trace.stalls) == 4 and "stall" not in trace.findings["kind"]


def test_a_stall_in_a_library_names_both_frames(program):
    for _ in program.steps():
        with (
            program.inside("train.py(12): main", "python"),
            program.inside("transformers/masks.py(70): packed", "python"),
        ):
            program.launch(GEMM, 1000, "aten::mm", host=500)
            program.read()
    stall = row(program.load().findings, kind="stall")
    assert (stall["source"], stall["library_source"]) == ("train.py(12): main", "transformers/masks.py(70): packed")
    assert (
        "in `packed` (defined at transformers/masks.py:70), called in `main` (defined at train.py:12)"
        in stall["message"]
    )


def test_unified_memory(program):
    for _ in program.steps():
        program.launch("stencil(float*)", 10_000)
        for nth in range(8):
            start = program.now + 10 + 1000 * nth
            program.paper.work(
                "gpu_memcpy",
                "Memcpy HtoD (Managed -> Device)",
                start,
                start + 990,
                10**6 + start,
                stream=3,
                bytes=3_250_000,
            )
        program.wait()
    finding = row(program.load().findings, kind="unified_memory")
    assert finding["step_saving_ns"] == pytest.approx((8000 - 1000) * US, rel=0.01) and "Prefetch" in finding["message"]


def test_the_tensor_cores_of_an_unknown_gpu_are_unknown(program):
    program.paper.gpu = "Some GPU"
    repeat(program, (SGEMM, 12_000, "aten::mm", [[4096, 4096]] * 2))
    found = tracekit.load(program.paper.write(), peak_flops=20, peak_bandwidth=900).what_if("tf32")
    assert found.saving_ns is None and "does not know" in found.reason


@pytest.mark.parametrize(("host", "advised"), [(10, True), (22, False)])
def test_autocast_is_not_sold_where_its_casts_would_make_the_host_the_bound(program, host, advised):
    for _ in program.steps():
        for _ in range(50):
            program.launch(SGEMM, 55, "aten::mm", [[1024, 1024]] * 2, host=host)
    trace = program.load()
    said = row(trace.findings, change="bf16")["message"]
    assert trace.what_if("bf16").saving_ns > 0 and ("after graph" not in said) == advised
    assert set(trace.plan["change"]) <= set(trace.findings["change"])


@pytest.mark.parametrize(("rows", "slow_call_us", "added_us"), [(0, 20, 32), (0, 400, 32), (8, 20, 32 + 14.2 * 20)])
def test_bf16_costs_the_host_casts_of_a_median_launch_and_more_for_new_shapes(program, rows, slow_call_us, added_us):
    for step in program.steps():
        for nth in range(20):
            m = 64 + rows * (20 * step + nth)
            program.launch(SGEMM, 5, "aten::mm", [[m, 64], [64, 64]], host=slow_call_us if nth % 5 == 0 else 20)
    assert program.load().what_if("bf16").saving_ns == pytest.approx(-20 * added_us * US, rel=0.15)


def test_a_recurrent_layer_casts_once_for_all_its_products(program):
    for _ in program.steps():
        with program.inside("aten::_cudnn_rnn", "op"):
            for _ in range(100):
                program.launch(SGEMM, 5, host=20)
    assert program.load().what_if("bf16").saving_ns == pytest.approx(-1.6 * 20 * US, rel=0.3)


def test_a_gpu_with_no_bf16_is_planned_and_priced_in_fp16(program):
    program.paper.gpu = "Tesla V100-SXM2-32GB"
    trace = repeat(program, ("volta_sgemm_128x64_nn", 12_000, "aten::mm", [[4096, 4096]] * 2))
    assert trace.plan["change"][0] == "fp16" and "bf16" not in in_process("report", program.paper.write()).stdout
    assert trace.what_if("fp16").saving_ns > 0 and "ask for fp16" in trace.what_if("bf16").reason


@pytest.mark.parametrize(("inside_us", "before_us", "is_pause"), [(3000, 0, False), (0, 3000, True), (50_000, 0, True)])
def test_an_optimizers_walk_over_its_parameters_is_no_pause(program, inside_us, before_us, is_pause):
    for _ in program.steps():
        for _ in range(100):
            program.launch(MUL, 2, "aten::mul", host=30)
        program.now += before_us
        with program.inside("Optimizer.step#AdamW.step"):
            program.launch("multi_tensor_apply_kernel", 20, "aten::_fused_adamw_", host=30 + inside_us)
    assert (program.load().what_if("graph").after_ns > 2000 * US) == is_pause


def test_an_optimizer_that_no_range_names_keeps_its_class(program):
    functor = (
        "void at::native::multi_tensor_apply_kernel<at::native::TensorListMetadata<2>, "
        "at::native::PointwiseOpScalarFunctor<float, 2>, {}<float> >()"
    )
    kernels = ["at::native::LerpFunctor", "std::multiplies", "at::native::Sqrt", "std::divides"]
    trace = repeat(program, (GEMM, 1000, "aten::mm"), *((functor.format(name), 1000) for name in kernels))
    message = row(trace.findings, change="fused_optimizer")["message"]
    assert "fused=True" in message and "Adam" not in message


@pytest.mark.parametrize(("other", "one_call"), [([8, 64, 56, 56], True), ([8, 64, 4, 56, 56], False)])
def test_a_model_with_volumes_is_not_converted_in_one_call(program, other, one_call):
    images = ("aten::cudnn_convolution", [[64, 64, 56, 56], [64, 64, 1, 1]])
    trace = repeat(program, (TRANSPOSE, 400, *images), (CONVOLUTION, 600, *images), (MUL, 50, "aten::mul", [other]))
    assert ("model.to(" in row(trace.findings, change="channels_last")["message"]) == one_call


def test_no_change_is_likely_to_save_the_whole_step(program):
    found = repeat(program, *[(MUL, 1, "aten::mul", None, "float", 7, 100)] * 50).what_if("graph")
    assert found.saving_ns <= found.high_ns <= found.step_ns - found.after_ns / 2
