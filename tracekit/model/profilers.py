"""What each profiler's recordings can hold, and how a user asks it for more. Whatever a frame shows is not repeated."""

from typing import Literal

from msgspec import Struct

from tracekit.model.frameworks import Framework

_TORCH_SHAPES = "torch.profiler.profile(record_shapes=True)"
_TORCH_RANGE = 'with torch.cuda.nvtx.range("name"):'  # On ROCm it opens a ROCTx range.
_NVTX_RANGE = 'nvtxRangePush("name"); … nvtxRangePop();'


class Profiler(Struct, frozen=True):
    name: str  # As an export keeps it.
    has_clock: bool = True  # Without one it has counters and durations, but no timeline, copies or memsets.
    overhead: Literal["torch", "nsys"] = "nsys"  # Whose measured cost to the host the replay takes out.
    shapes_in_names: bool = True  # The host writes an op's shapes into its range's name, which takes time.
    allocates_tensors: bool = True  # Each allocation is one tensor. XLA takes one block for all of a program's.
    framework: Framework | None = None  # The only one whose programs it records.
    only_amd: bool = False
    stops_midway: bool = False  # Stopped from outside, it ends its calls and its kernels at different times.
    # What records each of these; None where it cannot.
    for_kernels: str | None = None
    for_launches: str | None = None  # Only where they are apart from the kernels.
    for_pytorch_shapes: str = _TORCH_SHAPES
    for_memory: str | None = None
    for_range: str = _NVTX_RANGE
    for_pytorch_range: str = _TORCH_RANGE


TORCH = Profiler(
    "torch",
    overhead="torch",
    shapes_in_names=False,
    for_kernels="`activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]` to torch.profiler",
    for_memory="profile_memory=True",
    for_range='with torch.profiler.record_function("name"):',
    for_pytorch_range='with torch.profiler.record_function("name"):',
)
NSYS = Profiler(
    "nsys",
    stops_midway=True,
    for_kernels="`-t cuda,nvtx` to nsys",
    for_pytorch_shapes=(
        "nsys profile -t cuda,nvtx --cuda-graph-trace=node --pytorch=autograd-shapes-nvtx python PROGRAM"
    ),
)
NCU = Profiler("ncu", has_clock=False)
JAX = Profiler(
    "jax",
    shapes_in_names=False,
    allocates_tensors=False,
    framework=Framework.JAX,
    for_range='with jax.profiler.TraceAnnotation("name"):',
)
TENSORFLOW = Profiler(
    "tensorflow",
    shapes_in_names=False,
    allocates_tensors=False,
    for_range='with tf.profiler.experimental.Trace("name"):',
)
ROCPROF = Profiler(
    "rocprofv3",
    only_amd=True,
    for_kernels="`--runtime-trace` to rocprofv3",
    for_launches="rocprofv3 --runtime-trace -- PROGRAM",
    for_range='roctxRangePush("name"); … roctxRangePop();',
)

BY_NAME = {profiler.name: profiler for profiler in (TORCH, NSYS, NCU, JAX, TENSORFLOW, ROCPROF)}
