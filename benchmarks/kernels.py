"""How good the bundled workloads' kernels are. Needs a CUDA GPU; exits with 1 if a target is missed.

    python benchmarks/kernels.py [WORKLOAD...] [--peak-tb-s 3.35]

docs/accuracy.md sums up its tables. It times with Triton's `do_bench`, independently of `tracekit capture`.
"""

import argparse
import statistics
import sys
import time
from functools import partial

import torch
from triton.testing import do_bench

from tracekit.capture.workload import loader
from tracekit.capture.workload.cells import cells, label

OF_PEAK, OF_BEST, OF_BUILTIN = 0.85, 1.05, {"matmul": 0.97, "attention": 0.97}
ROUNDS = 3
REST_S = 0.1  # Without it, products reach the power limit, and an H100 slows whichever come later by up to 7%.
MOST_ERROR = 0.03  # Of the norm of the result. The reference rounds to 16 bits several times over.
# The sizes at which one input is 1 GiB in fp32, and in 16 bits (for the square, the first multiple of 16 above).
MEMORY_BOUND = {
    "vector_add": ("n=268435456", "n=536870912"),
    "gelu": ("n=16384", "n=23184"),
    "softmax": ("rows=16384", "rows=32768"),
    "layer_norm": ("rows=65536", "rows=131072"),
    "rmsnorm_gate": ("rows=65536", "rows=131072"),
}
# Rows that are too long for one program, start off 16 bytes or leave much of a block empty. The input is 1 GiB too.
AWKWARD_COLS = {
    "softmax": [4099, 5003, 5120, 12301, 16411, 32768, 50257, 65536, 131072, 262144, 1048576],
    "layer_norm": [4099, 5003, 5120, 12301],
    "rmsnorm_gate": [4099, 5003, 5120, 12301],
}
COMPUTE_BOUND = {"matmul": ["bf16", "fp16"], "attention": ["bf16"], "cdist": ["fp32"]}
COLUMNS = ["naive", "builtin", "compiled", "triton", "cuda", "cutlass"]


def measure(name, settings, device="cuda", timer=do_bench):
    """Seconds a call for each variant in its best configuration, and the bytes and FLOPs that the op needs."""
    torch.compiler.reset()
    workload = loader.load(name)[1]
    arguments = workload.inputs(torch.device(device), **cells(workload, settings)[0].values)
    expected = workload.variants["naive"].function(*arguments)
    calls = {}
    for variant in workload.variants.values():
        if reason := variant.missing and variant.missing():
            print(f"{name}/{variant.name} skipped: {reason}", file=sys.stderr)
            continue
        for config in variant.configs or [{}]:
            call = calls[variant.name, label(config)] = partial(variant.function, *arguments, **config)
            error = (call() - expected).norm(dtype=torch.float32) / expected.norm(dtype=torch.float32)
            if not error < MOST_ERROR:
                sys.exit(f"{name}/{variant.name} is wrong by {error:.0%} with {' '.join(settings)}")
    # In turns, so that a GPU that is warming up favours none.
    rounds = [{key: timer(call, 5, 25, return_mode="median") for key, call in calls.items()} for _ in range(ROUNDS)]
    seconds = {}
    for variant, config in calls:
        median = statistics.median(times[variant, config] for times in rounds) / 1e3
        seconds[variant] = min(median, seconds.get(variant, median))
    return seconds, sum(each.nbytes for each in (*arguments, expected)), workload.flops(*arguments)


def memory_bound(name, peak_bytes_per_s):
    wide, narrow = MEMORY_BOUND[name]
    for dtype, size in {"fp32": wide, "bf16": narrow, "fp16": narrow}.items():
        yield from against_bandwidth(name, dtype, [size, f"dtype={dtype}"], peak_bytes_per_s)


def awkward_rows(name, peak_bytes_per_s):
    for cols in AWKWARD_COLS[name]:
        for dtype, itemsize in {"fp32": 4, "bf16": 2}.items():
            settings = [f"rows={2**30 // itemsize // cols}", f"cols={cols}", f"dtype={dtype}"]
            yield from against_bandwidth(name, f"{cols:,} × {dtype}", settings, peak_bytes_per_s)


def against_bandwidth(name, case, settings, peak_bytes_per_s):
    seconds, min_bytes, _ = measure(name, settings)
    shares = {variant: min_bytes / each / peak_bytes_per_s for variant, each in seconds.items()}
    print_row(name, case, {variant: f"{share:.1%}" for variant, share in shares.items()})
    for variant in seconds.keys() & {"triton", "cuda"}:
        if shares[variant] < OF_PEAK or seconds[variant] > OF_BEST * min(seconds.values()):
            yield f"{name}/{variant} in {case}: {shares[variant]:.1%}, and the best {max(shares.values()):.1%}"


def after_rest(*arguments, **options):
    time.sleep(REST_S)
    return do_bench(*arguments, **options)


def compute_bound(name):
    for dtype in COMPUTE_BOUND[name]:
        seconds, _, flops = measure(name, [f"dtype={dtype}"], timer=after_rest)
        print_row(name, dtype, {variant: f"{flops / each / 1e12:.3g}" for variant, each in seconds.items()})
        if (share := seconds["builtin"] / seconds["triton"]) < OF_BUILTIN.get(name, 0):
            yield f"{name}/triton in {dtype}: {share:.1%} of the built-in"


def print_row(name, case, figures):
    print(f"| `{name}` | {case} |", " | ".join(figures.get(column, "") for column in COLUMNS), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", default=[*MEMORY_BOUND, *COMPUTE_BOUND])
    parser.add_argument("--peak-tb-s", type=float, default=3.35, help="HBM bandwidth; the default is an H100 SXM's")
    options = parser.parse_args()
    if unknown := set(options.names) - {*MEMORY_BOUND, *COMPUTE_BOUND}:
        parser.error(f"no benchmark for {', '.join(unknown)}")
    if not torch.cuda.is_available():
        parser.error("needs a CUDA GPU")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {sys.modules['triton'].__version__}")
    groups = [
        ("TFLOP/s | dtype", COMPUTE_BOUND, compute_bound),
        ("Share of peak | dtype", MEMORY_BOUND, partial(memory_bound, peak_bytes_per_s=options.peak_tb_s * 1e12)),
        ("Share of peak | row", AWKWARD_COLS, partial(awkward_rows, peak_bytes_per_s=options.peak_tb_s * 1e12)),
    ]
    missed = []
    for title, names, run in groups:
        print(f"\n| {title} | {' | '.join(COLUMNS)} |\n|---|---|{'---:|' * len(COLUMNS)}")
        missed += [miss for name in names if name in options.names for miss in run(name)]
    sys.exit("\n".join(f"missed: {miss}" for miss in missed) or 0)


if __name__ == "__main__":
    main()
