"""The same mistakes in the ten models of `models.py`. Some rules are fitted to their recordings."""

import gc
import io
import itertools
import time

import models
import numpy as np
import torch
import torch.nn.functional as F
from mistakes import DEVICE, every, near_the_limit, programs_in, trainer, unless
from torch.utils.checkpoint import checkpoint_sequential

PROGRAMS = {}
program = programs_in(PROGRAMS)


def plain(net, x, labels, after=lambda: None, **options):
    return trainer(net, lambda: F.cross_entropy(net(x), labels), after, **options)


def watching(net, x, labels, look):
    def loss_of():
        out = net(x)
        look(out.detach(), labels)
        return F.cross_entropy(out, labels)

    return trainer(net, loss_of)


@program("empty_cache")
def unet_empty_cache(fixed):
    return plain(*models.unet(), unless(fixed, torch.cuda.empty_cache))


@program("anomaly_mode")
def resnet_anomaly_mode(fixed):
    torch.autograd.set_detect_anomaly(not fixed)
    return plain(*models.resnet())


@program("fp64")
def graph_network_fp64(fixed):
    net, x, labels = models.graph_network()
    dtype = torch.float32 if fixed else torch.float64

    def forward(x):
        for layer in net.layers:
            h = layer(x)
            x = h.index_add(0, net.targets, net.gather(h, net.sources)).relu()
        return net.head(x)

    net.to(dtype).forward = forward
    return plain(net, x.to(dtype), labels, amp=False)


@program("math_attention")
def decoder_math_attention(fixed):
    net, x, labels = models.grouped_decoder(4)
    torch.set_float32_matmul_precision("high")

    def repeated(q, k, v, enable_gqa):
        return F.scaled_dot_product_attention(q, k.repeat_interleave(4, 1), v.repeat_interleave(4, 1))

    for block in net[1] if fixed else []:
        block.attend = repeated
    return plain(net, x, labels, amp=False)


@program("index_backward")
def graph_network_index_backward(fixed):
    net, x, labels = models.graph_network()
    if not fixed:
        net.gather = lambda x, ids: x[ids]
    return plain(net, x, labels)


@program("parameter_loop")
def vit_parameter_loop(fixed):
    net, x, labels = models.vit()
    weights = list(net.parameters())
    anchors = [weight.detach().clone() for weight in weights]

    def loss_of():
        if fixed:
            penalty = torch.stack(torch._foreach_norm(torch._foreach_sub(weights, anchors))).square().sum()
        else:
            penalty = sum((weight - anchor).square().sum() for weight, anchor in zip(weights, anchors, strict=True))
        return F.cross_entropy(net(x), labels) + 1e-4 * penalty

    return trainer(net, loss_of)


@program("sample_loop")
def unet_sample_loop(fixed):
    net, x, labels = models.unet()
    masks = (labels == 0).float()

    def dice(scores, mask, dim):
        shares = scores.sigmoid()
        return 1 - 2 * (shares * mask).sum(dim) / (shares.sum(dim) + mask.sum(dim))

    def loss_of():
        scores = net(x)[:, 0]
        if fixed:
            return dice(scores, masks, (1, 2)).mean()
        return torch.stack([dice(scores[i], masks[i], (0, 1)) for i in range(len(scores))]).mean()

    return trainer(net, loss_of)


@program("expert_loop")
def mixture_expert_loop(fixed):
    return plain(*models.mixture(grouped=fixed))


class Photos(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, i):
        return torch.from_numpy(np.random.default_rng(i).random((3, 96, 96), dtype="float32")), i % models.CLASSES


@program("data_loading", steps=8)
def resnet_data_loading(fixed):
    net, x, _ = models.resnet(256, 96)
    batches = iter(torch.utils.data.DataLoader(Photos(), len(x), num_workers=8 if fixed else 0, pin_memory=True))

    def loss_of():
        x, labels = (tensor.to(DEVICE, non_blocking=True) for tensor in next(batches))
        return F.cross_entropy(net(x), labels)

    return trainer(net, loss_of)


@program("checkpoint_save", steps=15)
def encoder_checkpoint_save(fixed):
    net, x, labels = models.encoder()

    def save():
        torch.save({name: tensor.cpu() for name, tensor in net.state_dict().items()}, io.BytesIO())

    return plain(net, x, labels, unless(fixed, every(5, save)))


@program("garbage_collection", steps=12)
def recommender_garbage_collection(fixed):
    net, x, labels = models.recommender()
    net.users = {str(user): [user, {}] for user in range(200_000)}
    if fixed:
        gc.freeze()
    return plain(net, x, labels, every(3, gc.collect))


@program("recompiles", steps=3, compiles=True)
def mixer_recompiles(fixed):
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1000
    net, x, labels = models.mixer()
    loss = torch.compile(lambda out, temperature: F.cross_entropy(out / temperature, labels), dynamic=False)
    count, held = itertools.count(1), torch.ones((), device=DEVICE)

    def loss_of():
        temperature = next(count)
        return loss(net(x), held.fill_(temperature) if fixed else temperature)

    return trainer(net, loss_of)


@program("graph_breaks", compiles=True)
def vit_graph_breaks(fixed):
    net, x, labels = models.vit(32)

    def timed(*arguments, **options):
        time.monotonic()
        return F.scaled_dot_product_attention(*arguments, **options)

    for block in [] if fixed else net[1]:
        block.attend = timed
    return plain(torch.compile(net), x, labels)


@program("autotuning")
def unet_autotuning(fixed):
    torch.backends.cudnn.benchmark = not fixed
    (net, x, labels), count = models.unet(24), itertools.count()

    def loss_of():
        width = 128 if fixed else 128 - next(count) % 60
        return F.cross_entropy(net(x[..., :width]), labels[..., :width])

    return trainer(net, loss_of)


@program("new_shapes", steps=6)
def encoder_new_shapes(fixed):
    (net, x, labels), count = models.encoder(), itertools.count()

    def loss_of():
        length = 256 if fixed else 256 - next(count) % 100
        return F.cross_entropy(net(x[:, :length]), labels[:, :length])

    return trainer(net, loss_of)


@program("recomputation")
def mixer_recomputation(fixed):
    net, x, labels = models.mixer()

    def loss_of():
        out = net(x) if fixed else checkpoint_sequential(net[1:], 8, net[0](x), use_reentrant=True)
        return F.cross_entropy(out, labels)

    return trainer(net, loss_of)


@program("cpu_ops")
def resnet_cpu_ops(fixed):
    net, x, labels = models.resnet(96)

    def loss_of():
        noise = torch.randn(x.shape, device=DEVICE) if fixed else torch.randn(x.shape).to(DEVICE)
        return F.cross_entropy(net(x + 0.1 * noise), labels)

    return trainer(net, loss_of)


@program("growing_cache", steps=8)
def decoder_growing_cache(fixed):
    torch.backends.cuda.enable_cudnn_sdp(False)
    net, x, _ = models.grouped_decoder(96)
    net.bfloat16().requires_grad_(False)

    def caching():
        cache = [torch.randn(len(x), 2, 4096, 64, device=DEVICE, dtype=torch.bfloat16) for _ in "kv"]

        def attend(q, *new, **options):
            for nth in (0, 1):
                if fixed:
                    cache[nth][:, :, -1:] = new[nth]
                else:
                    cache[nth] = torch.cat([cache[nth], new[nth]], 2)
            return F.scaled_dot_product_attention(q, *cache, **options)

        return attend

    for block in net[1]:
        block.attend = caching()
    return lambda: net(x[:, :1])


@program("launch_blocking", environment={"CUDA_LAUNCH_BLOCKING": "1"})
def tagger_launch_blocking(fixed):
    return plain(*models.tagger())


@program("allocator_retries", steps=6)
def vit_allocator_retries(fixed):
    return near_the_limit(plain(*models.vit()), fixed)


@program("parameter_logging")
def encoder_parameter_logging(fixed):
    net, x, labels = models.encoder()

    def log():
        return {name: (p.detach().norm().item(), p.detach().abs().max().item()) for name, p in net.named_parameters()}

    return plain(net, x, labels, unless(fixed, log))


@program("host_metrics")
def tagger_host_metrics(fixed):
    def accuracy(out, labels):
        out, labels = out[:64].float(), labels[:64]
        if fixed:
            return (out.argmax(1) == labels).float().mean()
        return np.mean(out.cpu().numpy().argmax(1) == labels.cpu().numpy())

    return watching(*models.tagger(), accuracy)
