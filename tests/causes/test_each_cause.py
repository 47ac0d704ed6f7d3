"""Each mistake in a paper program, beside a program that looks like it and has none. Times are in microseconds."""

import pytest
from paper import ADD, ALL_REDUCE, MUL, US
from programs import GEMM, SOFTMAX

ENGINE = "autograd::engine::evaluate_function: "
PARAMETERS = [[64, 64], [64], [256, 64], [256], [64, 256], [8, 64]] * 4
INDEXING = "void (anonymous namespace)::indexing_backward_kernel<float, 4>(long const*, float*)"
DGEMM = "sm90_xmma_gemm_f64f64_f64f64_f64_nn_n_tilesize128x128x16_execute_kernel"


def training(program, forward=lambda step: None, backward=lambda step: None, after=lambda step: None, steps=6):
    """With nothing added, the GPU bounds a step of 2 ms."""
    for step in program.steps(steps):
        program.launch(GEMM, 700, "aten::mm", [[4096, 4096], [4096, 4096]], "c10::BFloat16")
        forward(step)
        with program.inside(ENGINE + "MmBackward0", "op"):
            program.launch(GEMM, 1200, "aten::mm", [[4096, 8192], [8192, 4096]], "c10::BFloat16")
            backward(step)
        for dims in PARAMETERS[:6]:
            op(program, "torch::autograd::AccumulateGrad", 1, dims)
        program.update(us=20)
        after(step)
    return program.load()


def op(program, name, us, *dims):
    """One that launches nothing. As with an index, a value among its arguments differs from call to call."""
    arguments = {"Input Dims": dims, "Input type": ["float"] * len(dims)}
    if name == "aten::select":
        arguments["Concrete Inputs"] = [str(program.now)]
    program.paper.op(name, program.now, program.now + us, **arguments)
    program.now += us


def around(program, name, dims, work):
    start = program.now
    program.now += 1
    work()
    program.now += 1
    program.paper.op(name, start, program.now, **{"Input Dims": dims, "Input type": ["float"] * len(dims)})


def api(program, name, us):
    program.paper.call(name, program.now, program.now + us)
    program.now += us


def download(program, dims, nbytes, us, name="aten::to"):
    around(program, name, [dims], lambda: program.copy("DtoH (Device -> Pageable)", nbytes, us))


def item(program):
    around(program, "aten::item", [[]], program.read)


def assert_first(trace, cause, left_us, *said):
    """It is the first finding and the plan's first row, and leaves a step of about that."""
    finding, stage = trace.findings.row(0, named=True), trace.plan.row(0, named=True)
    assert (finding["cause"], stage["cause"], stage["change"]) == (cause, cause, finding["change"])
    assert stage["saving_ns"] == pytest.approx(finding["step_saving_ns"], abs=1)
    assert stage["step_ns"] == pytest.approx(left_us * US, rel=0.2)
    assert all(words in finding["message"] for words in said), finding["message"]


def causes(trace):
    return trace.findings["cause"].drop_nulls().to_list()


def test_the_plain_program_has_none(program):
    trace = training(program)
    assert trace.summary["step_ns"][0] == pytest.approx(2000 * US, rel=0.02) and causes(trace) == []


@pytest.mark.parametrize(("verdict", "found"), [("aten::_is_any_true", True), ("aten::any", False)])
def test_anomaly_mode_but_not_a_hook(program, verdict, found):
    def check(step):
        for _ in range(40):
            program.launch(MUL, 5, "aten::isnan", [[64]])
            program.launch(ADD, 5, verdict, [[64]])
            item(program)

    trace = training(program, backward=check)
    if found:
        assert_first(trace, "anomaly_mode", 2000, "40 gradients")
    assert ("anomaly_mode" in causes(trace)) == found


@pytest.mark.parametrize("cause", ["empty_cache", "allocator_retries"])
def test_memory_given_back(program, cause):
    def give_back():
        program.wait("cudaFree")
        for name in ["cudaFree"] * 9 + ["cudaMalloc"] * 10:
            api(program, name, 100)

    def after(step):
        if cause == "empty_cache":
            give_back()
        else:
            around(program, "aten::empty", [[]], give_back)

    assert_first(training(program, after=after), cause, 2000, "10 blocks")


def test_recompiles_are_counted(program):
    def compile_again(step):
        op(program, "_compile.compile_inner (dynamo_timed)", 500_000)
        around(program, f"Torch-Compiled Region: 3/{step + 4}", [], lambda: program.launch("triton_poi_fused_0", 10))

    trace = training(program, compile_again)
    assert_first(trace, "recompiles", 2000, "6 times", "frame 3", "TORCH_LOGS=recompiles")


def test_compiling_once_is_no_mistake(program):
    def compile_at_first(step):
        if step == 0:
            op(program, "_compile.compile_inner (dynamo_timed)", 500_000)

    assert causes(training(program, compile_at_first)) == []


@pytest.mark.parametrize("broken", [True, False])
def test_graph_breaks_but_not_layers_compiled_one_by_one(program, broken):
    def graph():
        with program.inside("CompiledFunction", "op"):
            program.now += 300
            for _ in range(3):
                program.launch("triton_poi_fused_0", 5)

    def layers(step):
        for _ in range(10):
            with program.inside("Torch-Compiled Region: 0/0", "op"):
                graph()
                if broken:
                    start = program.now
                    around(program, "Torch-Compiled Region: 1/0", [], graph)
                    program.paper.python("net.py(40): torch_dynamo_resume_in_forward_at_41", start, program.now)

    trace = training(program, layers)
    if broken:
        assert_first(trace, "graph_breaks", 2000, "20 compiled graphs", "net.py:41", "TORCH_LOGS=graph_breaks")
    assert ("graph_breaks" in causes(trace)) == broken


def test_autotuning(program):
    def convolve():
        for _ in range(8):
            program.launch("implicit_convolve_sgemm", 900, host=500)
            program.wait("cudaEventSynchronize")
        program.launch("implicit_convolve_sgemm", 100)

    trace = training(
        program, lambda step: around(program, "aten::cudnn_convolution", [[8, 3, 64 + step, 64]], convolve)
    )
    assert_first(trace, "autotuning", 2100, "benchmark = False")
    assert "graph" not in trace.plan["change"]


@pytest.mark.parametrize("grows", [1, 0])
def test_new_shapes_but_not_an_op_that_is_always_slow(program, grows):
    def attend(step):
        dims = [[8, 8, 100 + grows * step, 64]] * 3
        for host in (30_000, 10, 10):
            around(
                program, "aten::_cudnn_attention_forward", dims, lambda host=host: program.launch("sdpa", 10, host=host)
            )

    trace = training(program, attend)
    if grows:
        assert_first(trace, "new_shapes", 2030, "_cudnn_attention_forward")
    assert ("new_shapes" in causes(trace)) == bool(grows)


@pytest.mark.parametrize("has_stacks", [True, False])
def test_garbage_collection_is_a_pause_without_stacks(program, has_stacks):
    def collect(step):
        if step % 4 == 3:
            if has_stacks:
                program.paper.python("train.py(3): loop", program.now, program.now + 100_002)
                program.paper.python("<built-in function collect>", program.now + 1, program.now + 100_001)
            program.now += 100_002

    trace = training(program, after=collect, steps=16)
    assert_first(trace, "garbage_collection" if has_stacks else "pause", 2000, "Once in 4 steps", "100 ms")
    assert trace.findings["source"][0] == ("train.py(3): loop" if has_stacks else None)


@pytest.mark.parametrize("copies_by", ["aten::copy_", "aten::to"])
def test_saving_a_checkpoint(program, copies_by):
    def save(step):
        if step % 4 == 3:
            for dims in PARAMETERS:
                download(program, dims if copies_by == "aten::to" else [2**20], 2**20, 500, copies_by)
            program.now += 80_000

    assert_first(training(program, after=save, steps=16), "checkpoint_save", 2000, "Once in 4 steps", "25.2 MB")


def test_logging_every_parameter(program):
    def log(step):
        for dims in PARAMETERS:
            program.launch(MUL, 5, "aten::linalg_vector_norm", [dims], host=60)
            item(program)

    trace = training(program, after=log)
    assert_first(trace, "parameter_logging", 2000, "24 stalls")
    assert (trace.findings["kind"][0], trace.findings["change"][0]) == ("stall", "no_sync")


def test_a_loop_over_parameters(program):
    def average(step):
        for dims in PARAMETERS * 4:
            program.launch(MUL, 2, "aten::mul", [dims], host=20)
            program.launch(ADD, 2, "aten::add_", [dims], host=20)

    assert_first(training(program, after=average), "parameter_loop", 2000, "96 times", "_foreach_")


@pytest.mark.parametrize(("batch", "found"), [(128, True), (32, False)])
def test_a_loop_over_samples_but_not_over_features(program, batch, found):
    def each(step):
        program.launch(GEMM, 5, "aten::linear", [[batch, 64], [10, 64]])
        for _ in range(128):
            op(program, "aten::select", 2, [128, 10])
            program.launch(MUL, 2, "aten::mul", [[10]], host=20)
            program.launch(ADD, 2, "aten::sum", [[10]], host=20)

    trace = training(program, each)
    if found:
        assert_first(trace, "sample_loop", 2000, "128 times")
    assert ("sample_loop" in causes(trace)) == found


@pytest.mark.parametrize("ragged", [1, 0])
def test_a_loop_over_experts_but_not_over_layers(program, ragged):
    def experts(step):
        item(program)
        for nth in range(64):
            rows = 200 + ragged * nth
            program.launch(GEMM, 4, "aten::mm", [[rows, 256], [256, 256]], "c10::BFloat16", host=40)
            program.launch(MUL, 2, "aten::silu", [[rows, 256]], "c10::BFloat16", host=40)

    trace = training(program, experts)
    if ragged:
        assert_first(trace, "expert_loop", 2200, "grouped_mm")
    assert ("expert_loop" in causes(trace)) == bool(ragged)
    assert ("graph" in [*trace.findings["change"], *trace.plan["change"]]) != bool(ragged)


@pytest.mark.parametrize("cause", ["cpu_ops", "host_metrics"])
def test_arithmetic_on_the_host(program, cause):
    def metric(step):
        download(program, [1024, 4096], 2**24, 3000)
        if cause == "cpu_ops":
            op(program, "aten::topk", 2000, [1024, 4096])
        else:
            program.now += 2000

    assert_first(training(program, metric), cause, 2000)


def test_a_loader_is_not_arithmetic_on_the_host(program):
    def load(step):
        with program.inside("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            op(program, "aten::upsample_bilinear2d", 9000, [64, 3, 256, 256])

    trace = training(program, after=load)
    assert_first(trace, "data_loading", 2000)
    assert trace.findings["change"].to_list().count("workers") == trace.plan["change"].to_list().count("workers") == 1


def test_a_network_in_doubles_but_not_a_solver(program):
    def doubles(step):
        program.launch(MUL.replace("float", "double"), 6000, "aten::mul", [[2**15, 2**15]], "double")

    assert_first(training(program, doubles), "fp64", 5000)
    program.paper.events.clear()
    for step in program.steps():
        doubles(step)
        program.launch(DGEMM, 2000, "aten::mm", [[4096, 4096]] * 2, "double")
    assert causes(program.load()) == []


@pytest.mark.parametrize(("us", "found"), [(3000, True), (30, False)])
def test_the_backward_pass_of_an_index(program, us, found):
    def scatter(step):
        program.launch(INDEXING, us, "aten::_index_put_impl_", [[8192, 1024]])

    trace = training(program, backward=scatter)
    if found:
        assert_first(trace, "index_backward", 2030, "F.embedding")
    assert trace.findings["kind"].to_list().count("below_roof") == found


@pytest.mark.parametrize("grows", [1, 0])
def test_a_growing_cache_but_not_a_class_token(program, grows):
    def append(step):
        program.launch("CatArrayBatchedCopy", 3000, "aten::cat", [[16, 2048 + grows * step, 512], [16, 1, 512]])

    trace = training(program, append)
    if grows:
        assert_first(trace, "growing_cache", 2000)
    assert ("growing_cache" in causes(trace)) == bool(grows)


@pytest.mark.parametrize(
    ("queries", "keys", "reason"),
    [([64, 512, 64], [64, 512, 64], "four dimensions"), ([8, 8, 512, 64], [8, 2, 512, 64], "8 heads over 2")],
)
def test_unfused_attention_says_why(program, queries, keys, reason):
    def attend():
        program.launch(GEMM, 500, "aten::bmm", [[64, 512, 64], [64, 64, 512]])
        program.launch(SOFTMAX, 2000, "aten::_softmax", [[64, 512, 512]])
        program.launch(GEMM, 500, "aten::bmm", [[64, 512, 512], [64, 512, 64]])

    def forward(step):
        around(program, "aten::_scaled_dot_product_attention_math", [queries, keys, keys], attend)

    assert_first(training(program, forward), "math_attention", 2200, reason)


@pytest.mark.parametrize(("strided", "code"), [(0, "for t in (q, k, v)"), (3, "mask = mask.contiguous()")])
def test_unfused_attention_names_the_strided_argument(program, strided, code):
    dims, strides = [[8, 8, 64, 64]] * 4, [[32768, 4096, 64, 1]] * 4
    strides[strided] = [32768, 1, 512, 8]
    inputs = {"Input Dims": dims, "Input Strides": strides, "Input type": ["c10::BFloat16"] * 4}

    def forward(step):
        start = program.now + 1
        program.launch(GEMM, 500, "aten::bmm", [[64, 64, 64]] * 2)
        program.launch(SOFTMAX, 2000, "aten::_softmax", [[64, 64, 64]])
        program.now += 1
        program.paper.op("aten::_scaled_dot_product_attention_math", start, program.now, **inputs)

    assert code in training(program, forward).findings["message"][0]


def test_blocking_launches(program):
    for _ in program.steps():
        for _ in range(40):
            program.now += 20
            program.paper.op("aten::mm", program.now - 1, program.now + 56)
            program.paper.kernel(program.now, program.now + 3, program.now + 53, GEMM, took=55)
            program.now += 56
    assert_first(program.load(), "launch_blocking", 2040, "40 launches", "CUDA_LAUNCH_BLOCKING")


@pytest.mark.parametrize("reduced", [range(4), [3]])
def test_gradients_reduced_in_every_micro_batch(program, reduced):
    for _ in program.steps():
        for micro_batch in range(4):
            program.launch(GEMM, 300, "aten::mm")
            with program.inside(ENGINE + "MmBackward0", "op"):
                program.launch(GEMM, 600, "aten::mm")
            with program.inside(ENGINE + "torch::autograd::AccumulateGrad", "op"):
                program.launch(ADD, 10, "aten::add_")
                if micro_batch in reduced:
                    program.launch(ALL_REDUCE, 1000, "nccl:all_reduce")
        program.update(us=20)
    trace = program.load()
    if len(reduced) > 1:
        assert_first(trace, "gradient_sync", 4750, "each of 4", "no_sync()")
    assert ("gradient_sync" in causes(trace)) == (len(reduced) > 1)


def test_data_parallel(program):
    for _ in program.steps():
        with program.inside("DataParallel.forward"):
            with program.inside("Broadcast", "op"):
                program.launch("ncclDevKernel_Broadcast_RING_LL()", 500, host=900)
            for device in (0, 1):
                for _ in range(50):
                    program.launch(GEMM, 10, "aten::mm", host=40, device=device, stream=7 + device)
        program.wait()
    assert_first(program.load(), "data_parallel", 2000, "2 GPUs", "DistributedDataParallel")


@pytest.mark.parametrize(("sliced", "found"), [([32, 64], True), ([32, 4, 1024, 64], False)])
def test_a_model_called_for_each_sample_but_not_layers_with_a_stack_of_caches(program, sliced, found):
    def each(step):
        for _ in range(32):
            op(program, "aten::select", 2, sliced)
            program.launch(GEMM, 2, "aten::linear", [[1, 64], [64, 64]], host=80)
            program.launch(MUL, 2, "aten::relu", [[1, 64]], host=80)

    assert ("sample_loop" in causes(training(program, each))) == found


def test_many_small_reads_before_a_pause_are_no_checkpoint(program):
    def log(step):
        for _ in range(10):
            item(program)
        program.now += 20_000

    assert causes(training(program, after=log)) == ["pause"]
