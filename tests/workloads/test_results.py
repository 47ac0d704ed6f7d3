"""Every variant against the op's definition in float64: on a GPU, and on the CPU through Triton's interpreter."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from tracekit.capture.workload import loader  # noqa: E402

F = torch.nn.functional
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
TOLERANCE = {torch.float32: 2e-5, torch.bfloat16: 1.6e-2, torch.float16: 2e-3}  # In 16 bits, two roundings.
HANDWRITTEN = ("triton", "cuda", "cutlass")

DEFINITIONS = {
    "vector_add": torch.add,
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "softmax": lambda x: x.softmax(dim=-1),
    "layer_norm": lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias),
    "rmsnorm_gate": lambda x, residual, gate, w: F.rms_norm(x + residual, w.shape, w, 1e-6) * F.silu(gate),
    "matmul": torch.matmul,
    "cdist": torch.cdist,
    "attention": lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
}
RAGGED = {
    "vector_add": [{"n": 4099}, {"n": 1}],
    "gelu": [{"n": 67}, {"n": 1}],
    "softmax": [
        {"rows": 19, "cols": 131},
        {"rows": 3, "cols": 1},
        {"rows": 5, "cols": 4099},
        {"rows": 3, "cols": 5003},
        {"rows": 2, "cols": 20483},
    ],
    "layer_norm": [{"rows": 5, "cols": 1001}, {"rows": 3, "cols": 2320}, {"rows": 1, "cols": 16384}],
    "rmsnorm_gate": [
        {"rows": 5, "cols": 1001},
        {"rows": 2, "cols": 1},
        {"rows": 19, "cols": 19},
        {"rows": 5, "cols": 2312},
    ],
    "matmul": [{"m": 131, "n": 259, "k": 77}, {"m": 1, "n": 1, "k": 1}],
    "cdist": [{"m": 131, "n": 67, "d": 45}],
    "attention": [{"batch": 1, "heads": 2, "seq": 139, "dim": 37}, {"batch": 1, "heads": 1, "seq": 1, "dim": 128}],
}
# Parameters at which an input or the output passes 2³¹ elements, and how many arguments share its first dimension.
HUGE = [
    ("vector_add", {"n": 2**31 + 4099}, 2),
    ("gelu", {"n": 46349}, 1),
    ("softmax", {"rows": 2**21 + 19, "cols": 1024}, 1),
    ("softmax", {"rows": 2**15 + 3, "cols": 2**16}, 1),
    ("layer_norm", {"rows": 2**19 + 19, "cols": 4096}, 1),
    ("rmsnorm_gate", {"rows": 2**19 + 19, "cols": 4096}, 3),
    ("matmul", {"m": 2**21 + 19, "n": 1024, "k": 1024}, 1),
    ("cdist", {"m": 2**21 + 19, "n": 1024, "d": 1024}, 1),
    ("attention", {"batch": 2**16 + 3, "heads": 1, "seq": 256, "dim": 128}, 3),
]


def outputs(workload, arguments, levels):
    """Of each configuration of each variant at these levels that can run here."""
    for variant in workload.variants.values():
        unable = (variant.missing and variant.missing()) or (variant.eligible and variant.eligible(*arguments))
        if variant.level in levels and not unable:
            for config in variant.configs or [{}]:
                output = variant.function(*arguments, **config)
                yield variant, output
                output.fill_(torch.nan)  # The next variant may be handed the same memory.


def assert_right(name, variant, output, arguments):
    expected = DEFINITIONS[name](*(each.double() for each in arguments))
    slack = TOLERANCE[output.dtype] * (1 if variant.level in HANDWRITTEN else 4)  # Eager code rounds at every step.
    assert output.dtype == arguments[0].dtype
    atol = slack * expected.square().mean().sqrt().item() + torch.finfo(output.dtype).tiny * slack
    torch.testing.assert_close(
        output.double(), expected, rtol=slack, atol=atol, msg=lambda text: f"{variant.name}: {text}"
    )


@pytest.mark.parametrize("name", DEFINITIONS)
def test_each_op_is_written_at_every_level(name):
    extra = {"vector_add": {"cuda"}, "gelu": {"cuda"}, "matmul": {"cutlass"}, "cdist": {"expanded"}}
    variants = loader.load(name)[1].variants
    assert set(variants) == {"naive", "builtin", "triton", "compiled"} | extra.get(name, set())
    assert variants["naive"].reference


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", RAGGED)
def test_ragged_sizes(name, dtype, device):
    workload = loader.load(name)[1]
    for sizes in RAGGED[name]:
        arguments = workload.inputs(device, **sizes, dtype=DTYPES[dtype])
        ran = set()
        for variant, output in outputs(workload, arguments, ("pytorch", *HANDWRITTEN)):
            assert_right(name, variant, output, arguments)
            ran.add(variant.name)
        assert "triton" in ran or (device.type, dtype) == ("cpu", "bf16")


@pytest.mark.parametrize("layout", ["strided", "unaligned"])
@pytest.mark.parametrize("name", sorted(set(RAGGED) - {"layer_norm"}))  # It declares strided tensors ineligible.
def test_awkward_layouts(name, layout, device):
    workload = loader.load(name)[1]
    arguments = []
    for each in workload.inputs(device, **RAGGED[name][0], dtype=torch.float16):
        room = each.new_empty(2 * each.numel())
        arguments.append((room[::2] if layout == "strided" else room[1 : each.numel() + 1]).view_as(each).copy_(each))
    for variant, output in outputs(workload, arguments, HANDWRITTEN):
        assert_right(name, variant, output, arguments)


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize("cols", [131, 40001])
def test_softmax_takes_masked_and_large_scores(cols, device):
    x = 1000 + torch.randn(3, cols, device=device)
    x[2] = torch.finfo(x.dtype).min  # How models mask a row of padding.
    x[:, : cols // 2] = -torch.inf
    torch.testing.assert_close(loader.load("softmax")[1].variants["triton"].function(x), x.softmax(dim=-1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_long_row_is_finished_while_later_ones_are_summed(dtype, device, monkeypatch):
    fused = loader.load("softmax")[1].variants["triton"].function
    monkeypatch.setitem(fused.__globals__, "LAG_BYTES", 0)
    x = 4 * torch.randn(4, 16391, device=device, dtype=dtype)
    torch.testing.assert_close(fused(x), x.softmax(dim=-1))


@pytest.mark.gpu
@pytest.mark.parametrize(("rows", "cols"), [(3001, 50257), (701, 200_003), (67, 500_009), (3, 3_000_017), (0, 50257)])
def test_programs_that_share_a_row_agree_on_its_sum(rows, cols):
    """More programs than the GPU holds at once, and rows that are longer than the lag."""
    x = 4 * torch.randn(rows, cols, device="cuda")
    for _ in range(10):
        torch.testing.assert_close(
            loader.load("softmax")[1].variants["triton"].function(x), x.softmax(dim=-1), atol=0, rtol=1e-4
        )


def test_a_program_of_matmul_takes_several_tiles(device):
    workload = loader.load("matmul")[1]
    m, n = (4100, 3000) if device.type == "cuda" else (300, 520)
    arguments = workload.inputs(device, m=m, n=n, k=136, dtype=torch.float16)
    for variant, output in outputs(workload, arguments, HANDWRITTEN):
        assert_right("matmul", variant, output, arguments)


def test_attention_over_more_heads_than_start_together(device):
    workload = loader.load("attention")[1]
    arguments = workload.inputs(device, batch=1, heads=11, seq=70, dim=16, dtype=torch.float16)
    for variant, output in outputs(workload, arguments, HANDWRITTEN):
        assert_right("attention", variant, output, arguments)


@pytest.mark.filterwarnings("ignore:overflow encountered")  # The interpreter's exp is NumPy's.
def test_gelu_saturates(device):
    workload, x = loader.load("gelu")[1], torch.tensor([-1e4, -30, -10, 0, 10, 30, 1e4], device=device)
    for _, output in outputs(workload, [x], HANDWRITTEN):
        torch.testing.assert_close(output, x.clamp_min(0))


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "sizes", "batched"), HUGE, ids=[name for name, *_ in HUGE])
def test_past_two_billion_elements(name, sizes, batched):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 24e9:
        pytest.skip("needs 24 GB of free GPU memory")
    workload = loader.load(name)[1]
    arguments = workload.inputs(torch.device("cuda"), **sizes, dtype=torch.bfloat16)
    for variant, output in outputs(workload, arguments, HANDWRITTEN):
        assert output.numel() > 2**31
        count = max(2**20 // output[0].numel(), 1)
        for part in (slice(count), slice(-count, None)):
            some = [each[part] if at < batched else each for at, each in enumerate(arguments)]
            assert_right(name, variant, output[part], some)


@pytest.mark.parametrize(("name", "variant"), [("vector_add", "cuda"), ("gelu", "cuda"), ("matmul", "cutlass")])
def test_a_missing_toolchain_is_named(name, variant, monkeypatch):
    from tracekit.capture.codegen import cuda

    missing = loader.load(name)[1].variants[variant].missing
    monkeypatch.setattr(cuda, "device_arch", lambda: None)
    assert missing() == "needs a CUDA GPU"
    monkeypatch.setattr(cuda, "device_arch", lambda: "sm_90")
    monkeypatch.setattr(cuda, "find_nvcc", lambda: None)
    assert "needs nvcc" in missing()
    monkeypatch.setattr(cuda, "find_nvcc", lambda: "nvcc")
    monkeypatch.setattr(cuda, "_cutlass_root", lambda: None)
    if variant == "cuda":
        assert missing() is None
    else:
        assert "pip install --no-deps nvidia-cutlass" in missing()
        monkeypatch.setattr(cuda, "device_arch", lambda: "sm_100")
        assert missing() == "written for sm_90a, which does not run on sm_100"
