"""What the programs with a mistake share. `make(fixed)` gives a program's step, with the mistake or without."""

import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

sys.path.append(str(Path(__file__).resolve().parents[1] / "trials"))  # For its models, and its turns on the GPU.
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Program(NamedTuple):
    make: Callable
    cause: str | None
    steps: int  # To record.
    compiles: bool
    environment: dict[str, str]  # Of the mistaken version.


def programs_in(registry):
    def program(cause, steps=4, compiles=False, environment=None):
        def register(make):
            registry[make.__name__] = Program(make, cause, steps, compiles, environment or {})
            return make

        return register

    return program


def trainer(net, loss_of, after=lambda: None, amp=True, **options):
    optimizer = torch.optim.AdamW(net.parameters(), 1e-5, **(options or {"fused": True}))

    def step():
        with torch.autocast(DEVICE, torch.bfloat16, enabled=amp):
            loss = loss_of()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        after()

    return step


def every(steps, work):
    count = itertools.count(1)
    return lambda: next(count) % steps or work()


def unless(fixed, work):
    return (lambda: None) if fixed else work


def near_the_limit(step, fixed):
    """After each step comes a buffer a little larger than the last, for which there is room only once the cache is
    given back. The limit stands in for a GPU that is nearly full.
    """
    if fixed:
        torch.cuda.memory._set_allocator_settings("expandable_segments:True")
        torch.cuda.empty_cache()
    step()
    step()
    reserved = torch.cuda.memory_reserved()
    buffer_bytes, count = (reserved - torch.cuda.memory_allocated()) // 2, iter(range(10**9))
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((reserved + 0.7 * buffer_bytes) / total)

    def with_buffer():
        step()
        torch.zeros(buffer_bytes + (next(count) % 64 << 21), dtype=torch.uint8, device=DEVICE)

    return with_buffer
