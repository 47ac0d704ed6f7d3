"""The contract that workloads/layer_norm.py states, clause by clause."""

import pytest
import torch
import torch.nn.functional as F

from tracekit.capture.workload import loader

pytest.importorskip("triton")


@pytest.fixture(scope="module")
def workload():
    return loader.load("layer_norm")[1]


@pytest.fixture
def fused(workload):
    return workload.variants["triton"]


def definition(x, weight, bias):
    return F.layer_norm(x, weight.shape, weight, bias)


def with_gradients(function, arguments, dy):
    leaves = [each.detach().requires_grad_() for each in arguments]
    y = function(*leaves)
    return y, *torch.autograd.grad(y, leaves, dy)


def test_it_lists_six_configurations_or_more(fused):
    assert len({tuple(config.items()) for config in fused.configs}) >= 6


ELIGIBLE = {
    "three dimensions": lambda x, w, b: (x.view(2, 2, -1), w, b),
    "one dimension": lambda x, w, b: (x[0], w, b),
    "no rows": lambda x, w, b: (x[:0], w, b),
    "one column": lambda x, w, b: (x[:, :1].contiguous(), w[:1], b[:1]),
    "unaligned": lambda x, w, b: (x.flatten()[1:65].view(2, -1), w, b),
    "far from zero": lambda x, w, b: (x + 100, w, b),
}
INELIGIBLE = {
    "not on one GPU": lambda x, w, b: (x, w.to("meta"), b),
    "not fp32, fp16 or bf16": lambda x, w, b: (x.double(), w, b),
    "not as long as a row": lambda x, w, b: (x, w[1:], b[1:]),
    "16385 elements": lambda x, w, b: (x.new_ones(2, 16385), w.new_ones(16385), b.new_ones(16385)),
    "not contiguous": lambda x, w, b: (x.T.contiguous().T, w, b),
}


@pytest.mark.parametrize("case", ELIGIBLE)
def test_what_is_eligible_is_right(case, workload, fused, device):
    arguments = ELIGIBLE[case](*workload.inputs(device, rows=4, cols=32))
    assert fused.eligible(*arguments) is None
    dy = torch.randn_like(arguments[0])
    expected = with_gradients(definition, [each.double() for each in arguments], dy.double())
    actual = with_gradients(fused.function, arguments, dy)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, check_dtype=False)


@pytest.mark.parametrize("reason", INELIGIBLE)
def test_what_is_not_eligible_is_refused(reason, workload, fused, device):
    arguments = INELIGIBLE[reason](*workload.inputs(device, rows=4, cols=32))
    assert reason in fused.eligible(*arguments)
    if not arguments[1].is_meta:  # There the dispatcher runs the operator's stand-in.
        with pytest.raises(ValueError, match=reason):
            fused.function(*arguments)


@pytest.mark.parametrize(
    ("dtype", "rows", "cols"),
    [(torch.float32, 257, 5), (torch.float32, 2, 16384), (torch.bfloat16, 7, 1001), (torch.float16, 7, 4096)],
)
def test_gradients_are_within_the_tolerance(dtype, rows, cols, workload, fused, device):
    arguments = workload.inputs(device, rows=rows, cols=cols, dtype=dtype)
    dy = torch.randn_like(arguments[0])
    expected = with_gradients(definition, [each.double() for each in arguments], dy.double())
    actual = with_gradients(fused.function, arguments, dy)
    rtol, atol = workload.tolerance[dtype]
    assert {each.dtype for each in actual} == {dtype}
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol, check_dtype=False)


def test_it_compiles_as_one_operator(workload, fused, device):
    arguments = workload.inputs(device, rows=4, cols=32)
    dy = torch.randn_like(arguments[0])

    def model(*arguments):
        return fused.function(*arguments).relu()

    compiled = torch.compile(model, fullgraph=True, backend="inductor" if device.type == "cuda" else "aot_eager")
    torch.testing.assert_close(with_gradients(compiled, arguments, dy), with_gradients(model, arguments, dy))
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    torch.library.opcheck(
        torch.ops.tracekit.layer_norm, [each.requires_grad_() for each in arguments], test_utils=checks
    )


def test_it_has_no_second_derivative(workload, fused, device):
    x, weight, bias = workload.inputs(device, rows=2, cols=32)
    (dx,) = torch.autograd.grad(fused.function(x.requires_grad_(), weight, bias).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        dx.sum().backward()


@pytest.mark.gpu
def test_autocast_gives_fp32_as_the_builtin_does(workload, fused):
    x, weight, bias = workload.inputs(torch.device("cuda"), rows=4, cols=32)
    with torch.autocast("cuda", torch.bfloat16):
        actual, expected = (
            with_gradients(each, [x.bfloat16(), weight, bias], x) for each in (fused.function, definition)
        )
    assert actual[0].dtype == torch.float32
    torch.testing.assert_close(actual, expected)


@pytest.mark.gpu
def test_gradients_are_deterministic_past_two_billion_elements(workload, fused):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 32e9:
        pytest.skip("needs 32 GB of free GPU memory")
    x, weight, bias = workload.inputs(torch.device("cuda"), rows=2**19 + 19, dtype=torch.bfloat16)
    dy = torch.randn_like(x)
    first, second = (with_gradients(fused.function, [x, weight, bias], dy)[1:] for _ in range(2))
    assert all(map(torch.equal, first, second))
    dx = with_gradients(definition, [x[-8:], weight, bias], dy[-8:])[1]
    torch.testing.assert_close(first[0][-8:], dx, rtol=1.6e-2, atol=1.6e-2)
    torch.testing.assert_close(first[2], dy.sum(dim=0), rtol=1.6e-2, atol=1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("cols", [1027, 1046, 8229])  # In bf16, 1046 has the longest ends; 8229 takes three chunks.
def test_many_rows_of_odd_length_are_split(workload, fused, device, dtype, cols, monkeypatch):
    monkeypatch.setitem(fused.function.__globals__, "WORTH_SPLITTING", 0)
    x, weight, bias = workload.inputs(device, rows=19, cols=cols, dtype=dtype)
    rtol, atol = workload.tolerance[dtype]
    torch.testing.assert_close(fused.function(x, weight, bias), definition(x, weight, bias), rtol=rtol, atol=atol)
