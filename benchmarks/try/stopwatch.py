"""Times a program with nothing of tracekit in it: python stopwatch.py PROGRAM CALLS [ARGUMENT...]

A step is so many calls of an optimizer, of `generate` or, for inference, of `numpy`. It then ends its process group.
"""

import os
import runpy
import sys
import time
from importlib import import_module

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

program, calls_in_step, *sys.argv[1:] = sys.argv[1:]
WARM_UP_STEPS, TIMED_S, MULTIPLE = 20, 1.5, 8  # A loader's eight workers deliver at once.
calls, started = 0, None


def now():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def called(*_):
    global calls, started
    calls += 1
    steps, part = divmod(calls, int(calls_in_step))
    if part:
        return
    if steps == 2 and "GPU_LOCK" in os.environ:
        import_module("pausing").take_turn()
    if steps == WARM_UP_STEPS:
        started = steps, now()
    elif started and (steps - started[0]) % MULTIPLE == 0 and time.perf_counter() - started[1] > TIMED_S:
        print(f"\nstep_ms {(now() - started[1]) / (steps - started[0]) * 1e3}", flush=True)
        os.killpg(0, 9)


def after(function):
    return lambda *args, **options: (function(*args, **options), called())[0]


with open(program) as file:  # noqa: PTH123
    source = file.read()
if ".generate(" in source:
    from transformers import GenerationMixin

    GenerationMixin.generate = after(GenerationMixin.generate)
elif "inference_mode" in source:
    torch.Tensor.numpy = after(torch.Tensor.numpy)
else:
    register_optimizer_step_post_hook(called)
runpy.run_path(program, run_name="__main__")
