"""Trains a small diffusion transformer in fp16, with a loss scaler, a schedule and a moving average of the weights."""
import copy
import sys

import torch
from torch import nn

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 5000
device = "cuda"


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.modulate = nn.LayerNorm(width, elementwise_affine=False), nn.Linear(width, 4 * width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x, time):
        a, b, c, d = self.modulate(time)[:, None].chunk(4, -1)
        q, k, v = self.qkv(self.norm(x) * (1 + a) + b).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        x = x + self.out(((q @ k.mT / 8).softmax(-1) @ v).transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm(x) * (1 + c) + d)


class Denoiser(nn.Module):
    def __init__(self, width=512):
        super().__init__()
        self.embed, self.times, self.head = nn.Linear(16, width), nn.Embedding(1000, width), nn.Linear(width, 16)
        self.blocks = nn.ModuleList(Block(width) for _ in range(4))

    def forward(self, x, t):
        x, time = self.embed(x), self.times(t)
        for block in self.blocks:
            x = block(x, time)
        return self.head(x)


model = Denoiser().to(device)
average = copy.deepcopy(model).requires_grad_(False)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
scaler = torch.amp.GradScaler(device)

for step in range(steps):
    clean, t = torch.randn(96, 256, 16, device=device).cumsum(1) / 10, torch.randint(1000, (96,), device=device)
    noise, level = torch.randn_like(clean), t[:, None, None] / 1000
    with torch.autocast(device, torch.float16):
        loss = nn.functional.mse_loss(model(clean.lerp(noise, level), t), noise)
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    schedule.step()
    for kept, weight in zip(average.parameters(), model.parameters()):
        kept.lerp_(weight.detach(), 0.001)
