"""Ten models in plain PyTorch. Each function gives the model, a batch, and its labels."""

import itertools

import torch
import torch.nn.functional as F
from mistakes import DEVICE
from torch import nn

CLASSES = 1000


def batch_of(size):
    """Small on a CPU, to try the programs out."""
    return size if DEVICE == "cuda" else 2


def classified(net, x, *per_sample):
    return net.to(DEVICE), x.to(DEVICE), torch.randint(CLASSES, (len(x), *per_sample), device=DEVICE)


def on_images(net, batch, side, *per_sample):
    x = torch.randn(batch_of(batch), 3, side, side).to(memory_format=torch.channels_last)
    return classified(net.to(memory_format=torch.channels_last), x, *per_sample)


class Block(nn.Module):
    def __init__(self, width, mixer=None, groups=1):
        super().__init__()
        self.heads, self.groups, self.attend = width // 64, groups, F.scaled_dot_product_attention
        self.before, self.between = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.pairs = nn.Linear(width, width), nn.Linear(width, 2 * width // groups)
        self.out = nn.Linear(width, width)
        self.mlp = mixer or nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        h = self.before(x)
        q = self.query(h).unflatten(-1, (self.heads, 64)).transpose(1, 2)
        k, v = self.pairs(h).unflatten(-1, (2, -1, 64)).permute(2, 0, 3, 1, 4)
        x = x + self.out(self.attend(q, k, v, enable_gqa=self.groups > 1).transpose(1, 2).flatten(2))
        return x + self.mlp(self.between(x))


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def vit(batch=96):
    patches = nn.Sequential(nn.Conv2d(3, 384, 16, 16), Apply(lambda x: x.flatten(2).mT))
    blocks = nn.Sequential(*(Block(384) for _ in range(6)))
    return on_images(nn.Sequential(patches, blocks, Apply(lambda x: x.mean(1)), nn.Linear(384, CLASSES)), batch, 224)


class Residual(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x):
        return x + self.layers(x)


def convolved(before, after, stride=1):
    return nn.Sequential(nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU())


def resnet(batch=192, side=160):
    widths = [3, 48, 96, 192, 384]
    stages = [
        nn.Sequential(convolved(before, after, 2), Residual(convolved(after, after)))
        for before, after in itertools.pairwise(widths)
    ]
    return on_images(nn.Sequential(*stages, Apply(lambda x: x.mean((2, 3))), nn.Linear(384, CLASSES)), batch, side)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([convolved(3, 32), convolved(32, 64, 2), convolved(64, 128, 2)])
        self.up = nn.ModuleList([convolved(192, 64), convolved(96, 32)])
        self.head = nn.Conv2d(32, 8, 1)

    def forward(self, x):
        skips = [x := layer(x) for layer in self.down][:-1]
        for layer in self.up:
            skip = skips.pop()
            x = layer(torch.cat([F.interpolate(x, skip.shape[2:]), skip], 1))
        return self.head(x)


def unet(batch=48):
    net, x, labels = on_images(UNet(), batch, 128, 128, 128)
    return net, x, labels % 8


def on_tokens(body, width, batch, length):
    net = nn.Sequential(nn.Embedding(4096, width), body, nn.Linear(width, CLASSES), Apply(lambda x: x.mT))
    return classified(net, torch.randint(4096, (batch_of(batch), length)), length)


def encoder(batch=48):
    layer = nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
    return on_tokens(nn.TransformerEncoder(layer, 4), 512, batch, 256)


def grouped_decoder(batch=8, layers=4):
    return on_tokens(nn.Sequential(*(Block(512, groups=4) for _ in range(layers))), 512, batch, 1024)


def tagger(batch=256):
    body = nn.Sequential(nn.LSTM(512, 512, 2, batch_first=True), Apply(lambda out: out[0]))
    return on_tokens(body, 512, batch, 64)


def mixer(batch=96):
    def mixing(size):
        return Residual(nn.LayerNorm(size), nn.Linear(size, 3 * size), nn.GELU(), nn.Linear(3 * size, size))

    layers = [layer for _ in range(6) for size in (320, 192) for layer in (mixing(size), Apply(lambda x: x.mT))]
    net = nn.Sequential(nn.Linear(768, 320), *layers, Apply(lambda x: x.mean(1)), nn.Linear(320, CLASSES))
    return classified(net, torch.randn(batch_of(batch), 192, 768))


class GraphNetwork(nn.Module):
    """Most edges leave a few hubs."""

    def __init__(self, nodes):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(256, 256) for _ in range(3))
        self.head, self.gather = nn.Linear(256, CLASSES), lambda x, ids: x.index_select(0, ids)
        self.register_buffer("sources", (torch.rand(8 * nodes) ** 5 * nodes).long())
        self.register_buffer("targets", torch.randint(nodes, (8 * nodes,)))

    def forward(self, x):
        for layer in self.layers:
            h = layer(x).float()
            x = h.index_add(0, self.targets, self.gather(h, self.sources)).relu()
        return self.head(x)


def graph_network(nodes=32768):
    return classified(GraphNetwork(batch_of(nodes)), torch.randn(batch_of(nodes), 256))


class Experts(nn.Module):
    def __init__(self, width, count, grouped):
        super().__init__()
        self.router, self.grouped = nn.Linear(width, count), grouped
        self.up = nn.Parameter(0.03 * torch.randn(count, width, 2 * width))
        self.down = nn.Parameter(0.03 * torch.randn(count, 2 * width, width))

    def forward(self, x):
        rows, up, down = x.flatten(0, 1).bfloat16(), self.up.bfloat16(), self.down.bfloat16()
        weights, chosen = self.router(rows).softmax(-1).max(-1)
        out = torch.zeros_like(rows)
        if self.grouped:
            order = chosen.argsort()
            ends = (chosen[:, None] == torch.arange(len(up), device=DEVICE)).sum(0).cumsum(0).int()
            hidden = F.gelu(F.grouped_mm(rows.index_select(0, order), up, offs=ends))
            out = out.index_copy(0, order, F.grouped_mm(hidden, down, offs=ends))
        else:
            for expert, (own_up, own_down) in enumerate(zip(up, down, strict=True)):
                (own,) = torch.where(chosen == expert)
                out.index_add_(0, own, F.gelu(rows[own] @ own_up) @ own_down)
        return (out * weights[:, None]).view_as(x)


def mixture(grouped, batch=32):
    return on_tokens(nn.Sequential(*(Block(512, Experts(512, 16, grouped)) for _ in range(2))), 512, batch, 512)


def recommender(batch=32768):
    sizes = [1024, 2048, 2048, 1024]
    layers = [layer for pair in itertools.pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
    net = nn.Sequential(nn.Embedding(100_000, 64), nn.Flatten(), *layers, nn.Linear(1024, CLASSES))
    return classified(net, torch.randint(100_000, (batch_of(batch), 16)))
