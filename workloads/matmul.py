"""Matrix product: bound by arithmetic, so what counts is which unit does it.

Predict: 4096³ in bf16 is 137 GFLOP on 100 MB, or 1,365 FLOPs a byte, far to the right of any GPU's ridge. An H100's
tensor cores (989 TFLOP/s) need at least 0.14 ms. Casting up to fp32 "for accuracy" moves the work to its ordinary
cores (67 TFLOP/s), and gains nothing: tensor cores add in fp32 already. Expect Triton and CUTLASS to come close to
cuBLAS, and not to leave it behind.

Both kernels fetch their tiles with Hopper's copy engine. On older GPUs Triton emulates it, with far slower loads.

Check and measure: `tracekit capture matmul`. `tracekit inspect matmul` shows the tensor-core instructions.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from tracekit import CudaFunction, Workload

CONFIGS = [
    {"block_m": 128, "block_n": 256, "num_warps": 8, "num_stages": 3},
    {"block_m": 128, "block_n": 128, "num_warps": 8, "num_stages": 4},
    {"block_m": 64, "block_n": 64, "num_warps": 4, "num_stages": 4},
]


def inputs(
    device: torch.device, *, m: int = 4096, n: int = 4096, k: int = 4096, dtype: torch.dtype = torch.bfloat16
) -> tuple[Tensor, Tensor]:
    # Scaled as a layer's weights are, so that the product is near 1 at any k.
    return torch.randn(m, k, device=device, dtype=dtype), torch.randn(k, n, device=device, dtype=dtype).mul_(k**-0.5)


matmul = Workload(
    inputs,
    flops=lambda a, b: 2 * a.numel() * b.shape[1],
    small={"m": 256, "n": 256, "k": 256, "dtype": torch.float32},
)


@matmul.variant(reference=True)
def naive(a: Tensor, b: Tensor) -> Tensor:
    return (a.float() @ b.float()).to(a.dtype)


@matmul.variant
def builtin(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def empty_aligned(like: Tensor, rows: int, cols: int) -> Tensor:
    """Hopper's copy engine (TMA) clips tiles at ragged edges, but needs every row to start on 16 bytes."""
    return like.new_empty(rows, cols + -cols % (16 // like.itemsize))[:, :cols]


def aligned(x: Tensor) -> Tensor:
    fits = x.stride(1) == 1 and x.stride(0) >= x.shape[1] and x.stride(0) * x.itemsize % 16 == x.data_ptr() % 16 == 0
    return x if fits else empty_aligned(x, *x.shape).copy_(x)


@triton.jit
def matmul_kernel(a, b, c, m, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    down, across = tl.cdiv(m, M), tl.cdiv(n, N)
    # A program stays for several tiles. Flattening the two loops lets it fetch the next while it stores the last.
    for tile in tl.range(tl.program_id(0), down * across, tl.num_programs(0), flatten=True):
        # Tiles are dealt out in bands 8 high, so that programs which run together share rows and columns in L2.
        row, col = tl.swizzle2d(tile // across, tile % across, down, across, 8)
        total = tl.zeros((M, N), tl.float32)
        for step in range(tl.cdiv(k, K)):
            # Without "ieee", Triton would round fp32 to TF32, which PyTorch does not.
            total = tl.dot(a.load([row * M, step * K]), b.load([step * K, col * N]), total, input_precision="ieee")
        c.store([row * M, col * N], total.to(c.dtype))


def programs(tiles: int, num_warps: int, device: torch.device) -> int:
    """As few as finish in the fewest waves, at 8 warps an SM: 512 tiles take 4 waves on 132 SMs, and on 128 too."""
    sms = 2  # Any number will do for the interpreter, and for `tracekit inspect` with no GPU.
    if device.type == "cuda" and torch.cuda.is_available():
        sms = torch.cuda.get_device_properties(device).multi_processor_count
    waves = triton.cdiv(tiles, sms * triton.cdiv(8, num_warps))
    return triton.cdiv(tiles, waves)


def ineligible(a: Tensor, b: Tensor) -> str | None:
    if not (a.numel() and b.numel()):
        return "the copy engine cannot describe an empty matrix"
    return "Triton's interpreter cannot multiply bf16" if a.is_cpu and a.dtype == torch.bfloat16 else None


@matmul.variant(name="triton", eligible=ineligible, configs=CONFIGS)
def tiled(
    a: Tensor, b: Tensor, *, block_m: int = 128, block_n: int = 256, num_warps: int = 8, num_stages: int = 3
) -> Tensor:
    (m, k), n = a.shape, b.shape[1]
    block_n, block_k = (block_n, 64) if a.itemsize == 2 else (block_n // 2, 16)  # fp32 operands live in registers.
    c = empty_aligned(a, m, n)
    tiles = [(aligned(a), [block_m, block_k]), (aligned(b), [block_k, block_n]), (c, [block_m, block_n])]
    descriptors = [TensorDescriptor.from_tensor(tensor, tile) for tensor, tile in tiles]
    matmul_kernel[(programs(triton.cdiv(m, block_m) * triton.cdiv(n, block_n), num_warps, a.device),)](
        *descriptors, m, n, k, block_m, block_n, block_k, num_warps=num_warps, num_stages=num_stages
    )
    return c


@matmul.variant
@torch.compile
def compiled(a: Tensor, b: Tensor) -> Tensor:
    return a @ b  # With nothing to fuse, Inductor calls cuBLAS.


SOURCE = """
#include <cutlass/cutlass.h>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
using namespace cutlass;

// One warp group fetches tiles by TMA while two multiply them (wgmma). Blocks stay resident from tile to tile, and
// run in clusters of two that fetch their common tile of B once.
using Element = std::conditional_t<std::is_same_v<scalar_t, __half>, half_t, bfloat16_t>;
using Block = cute::Shape<cute::_128, cute::_256, cute::_64>;
using Cluster = cute::Shape<cute::_2, cute::_1, cute::_1>;
using Epilogue = epilogue::collective::CollectiveBuilder<
    arch::Sm90, arch::OpClassTensorOp, Block, Cluster, epilogue::collective::EpilogueTileAuto, float, float,
    void, layout::RowMajor, 8, Element, layout::RowMajor, 8, epilogue::TmaWarpSpecializedCooperative>::CollectiveOp;
using Mainloop = gemm::collective::CollectiveBuilder<
    arch::Sm90, arch::OpClassTensorOp, Element, layout::RowMajor, 8, Element, layout::RowMajor, 8, float,
    Block, Cluster, gemm::collective::StageCountAutoCarveout<sizeof(Epilogue::SharedStorage)>,
    gemm::KernelTmaWarpSpecializedCooperative>::CollectiveOp;
struct cutlass_matmul : gemm::kernel::GemmUniversal<cute::Shape<int, int, int>, Mainloop, Epilogue> {};
using Gemm = gemm::device::GemmUniversalAdapter<cutlass_matmul>;

extern "C" cudaError_t launch(const Element* a, const Element* b, Element* c, int64_t m, int64_t n, int64_t k,
                              int64_t a_stride, int64_t b_stride, int64_t c_stride, cudaStream_t stream) {
    Gemm::Arguments arguments{
        gemm::GemmUniversalMode::kGemm,
        {int(m), int(n), int(k)},
        {a, {a_stride, {}, 0}, b, {{}, b_stride, 0}},
        {{1.f, 0.f}, nullptr, {}, c, {c_stride, {}, 0}}};
    cudaGetDevice(&arguments.hw_info.device_id);
    arguments.hw_info.sm_count = KernelHardwareInfo::query_device_multiprocessor_count(arguments.hw_info.device_id);
    return Gemm().run(arguments, nullptr, stream) == Status::kSuccess ? cudaGetLastError() : cudaErrorInvalidValue;
}
"""
launch = CudaFunction(SOURCE, arch="sm_90a", cutlass=True)


def ineligible_for_cutlass(a: Tensor, b: Tensor) -> str | None:
    return ineligible(a, b) if a.dtype in (torch.float16, torch.bfloat16) else "the kernel takes fp16 and bf16 only"


@matmul.variant(missing=launch.missing, eligible=ineligible_for_cutlass)
def cutlass(a: Tensor, b: Tensor) -> Tensor:
    (m, k), n = a.shape, b.shape[1]
    a, b, c = aligned(a), aligned(b), empty_aligned(a, m, n)
    launch(a, b, c, m, n, k, a.stride(0), b.stride(0), c.stride(0))
    return c
