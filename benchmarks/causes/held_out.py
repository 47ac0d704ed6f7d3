"""The same mistakes in the ten models of `library_models.py`, written and recorded after the rules were fixed."""

import gc
import io
import itertools

import library_models as models
import numpy as np
import torch
import torch.nn.functional as F
from mistakes import DEVICE, every, near_the_limit, programs_in, trainer, unless
from transformers.integrations import sdpa_attention

PROGRAMS = {}
program = programs_in(PROGRAMS)


def plain(net, given, after=lambda: None, **options):
    return trainer(net, lambda: net(**given).loss, after, **options)


@program("empty_cache")
def convnext_empty_cache(fixed):
    return plain(*models.convnext(), unless(fixed, torch.cuda.empty_cache))


@program("anomaly_mode")
def gpt2_anomaly_mode(fixed):
    torch.autograd.set_detect_anomaly(not fixed)
    return plain(*models.gpt2())


@program("fp64")
def regnet_fp64(fixed):
    (net, given), dtype = models.regnet(), torch.float32 if fixed else torch.float64
    return plain(net.to(dtype), given | {"pixel_values": given["pixel_values"].to(dtype)}, amp=False)


@program("math_attention")
def qwen2_math_attention(fixed):
    torch.set_float32_matmul_precision("high")
    if fixed:  # It then repeats the keys and values.
        sdpa_attention.use_gqa_in_sdpa = lambda *arguments: False
    return plain(*models.qwen2(4), amp=False)


@program("index_backward")
def distilbert_index_backward(fixed):
    net, given = models.distilbert()
    given["input_ids"][:, 160:] = 1  # Padding.
    table = net.get_input_embeddings()
    if not fixed:
        table.forward = lambda ids: table.weight[ids]
    return plain(net, given)


@program("parameter_loop")
def mobilenet_parameter_loop(fixed):
    net, given = models.mobilenet()
    weights = [weight.detach() for weight in net.parameters()]
    averages = [weight.clone() for weight in weights]

    def average():
        if fixed:
            return torch._foreach_lerp_(averages, weights, 0.001)
        return [own.copy_(0.999 * own + 0.001 * weight) for own, weight in zip(averages, weights, strict=True)]

    return plain(net, given, average)


@program("sample_loop")
def t5_sample_loop(fixed):
    net, given = models.t5()
    ids, weights = given["input_ids"], torch.rand(len(given["input_ids"]), device=DEVICE)

    def loss_of():
        hidden = net.encoder(ids).last_hidden_state
        states = net.decoder(ids, encoder_hidden_states=hidden).last_hidden_state
        if fixed:
            return (F.cosine_similarity(states.mean(1), hidden.mean(1)) * weights).sum()
        pairs = zip(states, hidden, weights, strict=True)
        return sum(F.cosine_similarity(a.mean(0), b.mean(0), dim=0) * weight for a, b, weight in pairs)

    return trainer(net, loss_of)


@program("expert_loop")
def mixtral_expert_loop(fixed):
    return plain(*models.mixtral("grouped_mm" if fixed else "eager"), amp=False)


class Scenes(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, i):
        image = np.random.default_rng(i).random((3, 256, 256), dtype="float32")
        return {"pixel_values": np.sqrt(image[:, ::-1]), "labels": (image[0] * models.CLASSES).astype("uint8")}


@program("data_loading", steps=8)
def segformer_data_loading(fixed):
    net, given = models.segformer()
    options = {"num_workers": 8 if fixed else 0, "pin_memory": True}
    batches = iter(torch.utils.data.DataLoader(Scenes(), len(given["labels"]), **options))

    def loss_of():
        images, labels = (tensor.to(DEVICE, non_blocking=True) for tensor in next(batches).values())
        return net(images, labels.long()).loss

    return trainer(net, loss_of)


@program("checkpoint_save", steps=12)
def gpt2_checkpoint_save(fixed):
    net, given = models.gpt2(24, layers=2)
    return plain(net, given, unless(fixed, every(4, lambda: torch.save(net.state_dict(), io.BytesIO()))))


@program("garbage_collection", steps=9)
def distilbert_garbage_collection(fixed):
    if fixed:
        gc.freeze()
    return plain(*models.distilbert(96, layers=2), every(3, gc.collect))


@program("recompiles", steps=3, compiles=True)
def swin_recompiles(fixed):
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1000
    (net, given), count = models.swin(), itertools.count()

    @torch.compile(dynamic=False)
    def smoothed(logits, epoch):
        return F.cross_entropy(logits, given["labels"]) - logits.log_softmax(-1).mean() / (epoch + 10)

    held = torch.zeros((), device=DEVICE)
    return trainer(net, lambda: smoothed(net(given["pixel_values"]).logits, held.add_(1) if fixed else next(count)))


@program("graph_breaks", compiles=True)
def distilbert_graph_breaks(fixed):
    (net, given), sink = models.distilbert(24), io.StringIO()
    for layer in [] if fixed else net.distilbert.transformer.layer:
        layer.ffn.register_forward_hook(lambda module, inputs, output: print(output.shape, file=sink))
    return plain(torch.compile(net), given)


@program("autotuning", steps=3)
def regnet_autotuning(fixed):
    torch.backends.cudnn.benchmark = not fixed
    (net, given), count = models.regnet(stages=1), itertools.count()

    def loss_of():
        height = 160 if fixed else 160 - next(count) % 60
        return net(given["pixel_values"][:, :, :height], given["labels"]).loss

    return trainer(net, loss_of)


@program("new_shapes")
def qwen2_new_shapes(fixed):
    (net, given), count = models.qwen2(8), itertools.count()

    def loss_of():
        ids = given["input_ids"][:, : 1024 if fixed else 1024 - next(count) % 200]
        return net(ids, labels=ids).loss

    return trainer(net, loss_of)


@program("recomputation")
def qwen2_recomputation(fixed):
    net, given = models.qwen2()
    if not fixed:
        net.gradient_checkpointing_enable()
    return plain(net, given)


@program("cpu_ops")
def convnext_cpu_ops(fixed):
    net, given = models.convnext(48)
    images = given["pixel_values"] if fixed else given["pixel_values"].cpu()
    return trainer(net, lambda: net((0.7 * images + 0.3 * images.flip(0)).to(DEVICE), given["labels"]).loss)


@program("growing_cache", steps=8)
def gpt2_growing_cache(fixed):
    torch.backends.cuda.enable_cudnn_sdp(False)
    net, given = models.gpt2(128, layers=2)
    net.bfloat16().eval().requires_grad_(False)
    token = given["input_ids"][:, :1]
    cache = net(token, use_cache=True).past_key_values
    for layer in cache.layers:
        layer.keys, layer.values = (each.repeat(1, 1, 3000, 1) for each in (layer.keys, layer.values))

        def in_place(keys, values, *_, layer=layer, **__):
            layer.keys[:, :, -1:], layer.values[:, :, -1:] = keys, values
            return layer.keys, layer.values

        if fixed:
            layer.update = in_place
    return lambda: net(token, past_key_values=cache, use_cache=True)


@program("launch_blocking", environment={"CUDA_LAUNCH_BLOCKING": "1"})
def mobilenet_launch_blocking(fixed):
    return plain(*models.mobilenet())


@program("allocator_retries", steps=6)
def swin_allocator_retries(fixed):
    return near_the_limit(plain(*models.swin()), fixed)


@program("parameter_logging")
def t5_parameter_logging(fixed):
    net, given = models.t5()

    def log():
        return {name: torch.histc(weight.detach(), 32).tolist() for name, weight in net.named_parameters()}

    return plain(net, given, unless(fixed, log))


@program("host_metrics")
def segformer_host_metrics(fixed):
    net, given = models.segformer()
    truth = given["labels"][:, ::4, ::4]

    def loss_of():
        output = net(**given)
        scores = output.logits.detach().float()
        if fixed:
            (scores.argmax(1) == truth).float().mean()
        else:
            np.mean(scores.cpu().numpy().argmax(1) == truth.cpu().numpy())
        return output.loss

    return trainer(net, loss_of)
