"""The code that fixes each mistake gives the results of the code that it replaces."""

import contextlib
import gc
import os
from unittest.mock import patch

import pytest
from pasting import pastes, printed, run, value

from tracekit.model.frameworks import Framework

torch = pytest.importorskip("torch")
F, assert_close = torch.nn.functional, torch.testing.assert_close


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.filterwarnings("ignore")
@pastes("anomaly_mode")
def test_anomaly_mode_goes_off(code):
    torch.autograd.set_detect_anomaly(True)
    run(code)
    assert not torch.is_anomaly_enabled()


@pastes("autotuning")
def test_autotuning_goes_off(code):
    torch.backends.cudnn.benchmark = True
    run(code)
    assert not torch.backends.cudnn.benchmark


@pastes("new_shapes", "attention")
def test_attention_keeps_its_other_kernels(code):
    try:
        run(code)
        assert not torch.backends.cuda.cudnn_sdp_enabled() and torch.backends.cuda.flash_sdp_enabled()
    finally:
        torch.backends.cuda.enable_cudnn_sdp(True)


@pastes("allocator_retries")
def test_the_allocators_option_is_one_that_it_parses(code):
    with patch.dict(os.environ):
        run(code)
        assert os.environ["PYTORCH_CUDA_ALLOC_CONF"] == "expandable_segments:True"


@pastes("garbage_collection")
def test_what_exists_is_exempt_from_collection(code):
    try:
        run(code, gc=gc)
        assert gc.get_freeze_count() > 1000 > len(gc.get_objects())
    finally:
        gc.unfreeze()


@pastes("recompiles")
def test_dynamic_shapes_compile_once(code):
    graphs = []
    compiled = value(code, "f, backend=count", f=lambda x: x.sin().sum(), count=lambda g, _: graphs.append(g) or g)
    for size in (5, 6, 7):
        assert_close(compiled(torch.ones(size)), size * torch.ones(()).sin())
    assert len(graphs) == 1


@pastes("fp64")
def test_float32(code):
    model, x = torch.nn.Linear(8, 8).double(), torch.randn(4, 8, dtype=torch.float64)
    expected, after = model(x).float(), run(code, model=model, x=x)
    assert_close(after["model"](after["x"]), expected)


@pastes("math_attention", "not_4d")
def test_attention_in_four_dimensions(code):
    q, k, v = torch.randn(3, 6, 5, 8)
    mask = torch.rand(6, 5, 5) > 0.2
    assert_close(value(code, "attn_mask=mask", q=q, k=k, v=v, mask=mask), F.scaled_dot_product_attention(q, k, v, mask))


@pytest.mark.parametrize("code", [printed("math_attention", case) for case in ("grouped", "strided")])
def test_attention_of_the_new_arguments(code):
    q, (k, v) = torch.randn(2, 6, 8, 5).mT, torch.randn(2, 2, 2, 5, 8)
    after = run(code, q=q, k=k, v=v)
    got = F.scaled_dot_product_attention(after["q"], after["k"], after["v"], enable_gqa="contiguous" in code)
    assert_close(got, F.scaled_dot_product_attention(q, k, v, enable_gqa=True))


@pastes("math_attention", "strided_mask")
def test_a_bias_gets_the_stride_that_fused_attention_needs(code):
    mask = torch.randn(5, 5, 2).permute(2, 0, 1)
    after = run(code, mask=mask)["mask"]
    assert after.stride(-1) == 1 and torch.equal(after, mask)


@pastes("index_backward")
def test_embedding_gives_the_rows_and_their_gradient(code):
    table, ids = torch.randn(5, 3, requires_grad=True), torch.tensor([[0, 0, 4], [2, 0, 4]])
    got, expected = value(code, table=table, ids=ids), table[ids]
    assert_close(got, expected)
    assert_close(*(torch.autograd.grad(rows.square().sum(), table) for rows in (got, expected)))


@pastes("index_backward", "accumulate")
def test_index_add(code):
    ids, rows = torch.tensor([0, 0, 4]), torch.randn(3, 2)
    got = value(code, table=torch.ones(5, 2), ids=ids, rows=rows)
    assert_close(got, torch.ones(5, 2).index_put_((ids,), rows, accumulate=True))


@pastes("parameter_loop")
def test_a_moving_average(code):
    averages, weights = ([torch.randn(size) for size in (3, 5)] for _ in range(2))
    expected = [0.9 * average + 0.1 * weight for average, weight in zip(averages, weights, strict=True)]
    assert_close(run(code, averages=averages, weights=weights, decay=0.9)["averages"], expected)


@pastes("no_sync", "parameters")
def test_norms_in_one_read(code):
    tensors = [torch.randn(3, 4), torch.randn(5)]
    assert run(code, tensors=tensors)["norms"] == pytest.approx([tensor.norm().item() for tensor in tensors])


@pastes("no_sync", "metric")
def test_an_accuracy_on_the_device(code):
    logits, labels = torch.randn(50, 3), torch.randint(3, (50,))
    assert (
        run(code, right=2, logits=logits, labels=labels)["right"]
        == 2 + (logits.numpy().argmax(-1) == labels.numpy()).sum()
    )


@pastes("gradient_sync")
def test_gradients_are_reduced_once_and_come_out_the_same(code, tmp_path):
    distributed, batches, reduced = torch.distributed, torch.randn(3, 4, 8), []

    def count(_, bucket):
        reduced.append(bucket.index())
        future = torch.futures.Future()
        future.set_result(bucket.buffer())
        return future

    layer = torch.nn.Linear(8, 1)
    (expected,) = torch.autograd.grad(layer(batches).sum(), layer.weight)
    with patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"):
        distributed.init_process_group("gloo", f"file://{tmp_path}/store", world_size=1, rank=0)
    try:
        model = torch.nn.parallel.DistributedDataParallel(layer)
        model.register_comm_hook(None, count)
        for nth, x in enumerate(batches):
            run(f"{code} model(x).sum().backward()", model=model, x=x, is_last=nth == 2, contextlib=contextlib)
    finally:
        distributed.destroy_process_group()
    assert reduced == [0]
    assert_close(layer.weight.grad, expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "code", [printed(name, None, Framework.LIGHTNING) for name in ("anomaly_mode", "autotuning", "fp64")]
)
def test_lightnings_options(code):
    lightning = pytest.importorskip("lightning")
    torch.backends.cudnn.benchmark = True
    trainer = value(code, "logger=False, accelerator='cpu'", Trainer=lightning.Trainer)
    benchmark, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    assert (trainer.precision, trainer._detect_anomaly, benchmark) == ("32-true", False, "benchmark" not in code)
