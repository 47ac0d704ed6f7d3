"""Bytes of ATen's kernels from their names and grids alone."""

import re
from collections.abc import Sequence

import numpy as np

from tracekit.analysis.traffic.distinct_launches import Launches
from tracekit.analysis.traffic.model import CHUNK_ELEMENTS, Cost, Gpu, Kernel
from tracekit.analysis.traffic.signatures import list_kernel, operands
from tracekit.hardware.dtypes import ITEMSIZE

_CUDA_THREADS = (64, 128)  # ROCm launches 256, and its elements per thread vary with the GPU, the dtype and the fork.
_RUBIN = (10, 7)  # Takes more elements per thread on large tensors, under the same name.
_SURELY_ABOVE_PEAK = 1.45  # A share of the peak bandwidth that no hits in L2 explain.

_VECTORIZED = re.compile(r"vectorized_elementwise_kernel<(\d+),")
_UNROLLED = re.compile(r"unrolled_elementwise_kernel<.*[Aa]rray<char\*,\d>,(?:(\d+),)?TrivialOffsetCalculator")


def apply(launches: Launches) -> None:
    """Gives every launch an estimate, which for most says only what the name does of the arithmetic."""
    pairs = list(zip(launches.kernels, launches.gpus, strict=True))
    wide = is_wide(pairs)
    for kernel, gpu in pairs:
        found = cost(kernel, gpu, wide)
        launches.add([kernel], [found._replace(source="geometry", unsure=True)] if found else None)
    launches.estimate_of_op = launches.launch_of_op.copy()


def cost(kernel: Kernel, gpu: Gpu, wide: bool | None) -> Cost | None:
    """None unless the kernel's tensors are all dense and of one size. `wide` is what `is_wide` says of the trace."""
    blocks = kernel.grid[0]
    if blocks < 2:  # One block may hold a single element.
        return None
    if lists := list_kernel(kernel.name):
        count = blocks * CHUNK_ELEMENTS
        # Each tensor's last chunk is short, so a launch of small tensors looks far larger than it is, and too fast.
        if count * (lists.read_bytes + lists.written_bytes) > gpu.peak_bytes_s * kernel.duration_ns / 1e9:
            return None
        return Cost(count * lists.read_bytes, count * lists.written_bytes, count * lists.flops, lists.dtype)
    known = operands(kernel.name)
    if known is None or kernel.threads not in _CUDA_THREADS:
        return None
    read, written = sum(ITEMSIZE[dtype] for dtype in known.inputs), ITEMSIZE[known.output]
    per_thread = _elements_per_thread(kernel.name, read + written, gpu, wide)
    if per_thread is None:
        return None
    count = blocks * kernel.threads * per_thread
    largest = count * max((ITEMSIZE[dtype] for dtype in known.inputs), default=0)
    flops = None if known.flops is None else count * known.flops
    dtype = known.inputs[0] if known.inputs else known.output
    return Cost(count * read, count * written, flops, dtype, largest_read=largest, largest_written=count * written)


def _elements_per_thread(name: str, io_bytes: int, gpu: Gpu, wide: bool | None) -> int | None:
    if unrolled := _UNROLLED.match(name):
        return int(unrolled[1] or 4)
    if not (vectorized := _VECTORIZED.match(name)) or (gpu.capability == _RUBIN and vectorized[1] == "8"):
        return None
    if "Array<char*" in name:  # ATen's own Array, up to torch 2.5.
        return 4
    if io_bytes < 4:
        return 16 if io_bytes == 1 else 8
    if wide is None:
        return None
    return 8 if wide else 4


def is_wide(kernels: Sequence[tuple[Kernel, Gpu]]) -> bool | None:
    """Whether a vectorized kernel's thread takes 8 elements, as from torch 2.7 on, or 4, as in 2.6.

    Both name their kernels alike, but 2.7 also made a vector 16 bytes long at most, and at best. Where no kernel
    shows that, the speed of the large ones decides: they run near the peak, so the wrong answer is out by two.
    """
    shares_of_peak = []  # If threads were wide.
    narrow = False
    for kernel, gpu in kernels:
        vectorized, known = _VECTORIZED.match(kernel.name), operands(kernel.name)
        if gpu.capability >= (10, 0) or kernel.name.startswith("vectorized_gather_kernel"):  # Both came later.
            return True
        if not vectorized or not known or "array<char*" not in kernel.name:
            continue
        width, itemsize = int(vectorized[1]), ITEMSIZE[known.output]
        if width == 8:
            return True
        narrow |= width * itemsize > 16
        if if_wide := cost(kernel, gpu, wide=True):
            nbytes = if_wide.read + if_wide.written
            if nbytes > 4 * gpu.l2_bytes and gpu.peak_known and kernel.duration_ns:
                shares_of_peak.append(nbytes * 1e9 / kernel.duration_ns / gpu.peak_bytes_s)
    if narrow:
        return False
    if any(re.match(r"vectorized_elementwise_kernel<2,FillFunctor<(long|double)>,array", k.name) for k, _ in kernels):
        return True
    if not shares_of_peak:
        return None
    share = float(np.median(shares_of_peak))
    if share <= 1:
        return True
    return False if share >= _SURELY_ABOVE_PEAK else None
