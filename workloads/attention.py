"""Causal attention: the matrix of scores need never exist.

Predict: q, k, v and the output are 134 MB together, but the scores are 1.07 GB, and eager PyTorch passes over them to
scale, mask, normalize and multiply. `torch.compile` fuses the middle, but still writes the scores between the two
products. An online softmax keeps one tile of them on the chip, and skips the tiles above the diagonal. That takes the
op from the memory roof to the compute roof, and is a change of algorithm that the compiler does not find.

Check and measure: `tracekit capture attention`.
"""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from tracekit import Workload

# With 4 warps, two programs fit on an SM, and one's softmax runs beside the other's products.
CONFIGS = [
    {"block_q": 128, "block_k": 64, "num_warps": 4, "num_stages": 2},
    {"block_q": 64, "block_k": 64, "num_warps": 4, "num_stages": 3},
]


def inputs(
    device: torch.device,
    *,
    batch: int = 2,
    heads: int = 16,
    seq: int = 4096,
    dim: int = 128,
    dtype: torch.dtype = torch.bfloat16,
) -> tuple[Tensor, Tensor, Tensor]:
    q, k, v = (torch.randn(batch, heads, seq, dim, device=device, dtype=dtype) for _ in range(3))
    return q, k, v


attention = Workload(
    inputs,
    flops=lambda q, k, v: 2 * q.numel() * (q.shape[2] + 1),  # Two products, over the lower triangle only.
    small={"batch": 1, "heads": 2, "seq": 256, "dim": 32, "dtype": torch.float32},
    # The reference rounds its scores to 16 bits, and the exponential magnifies that.
    tolerance={torch.float32: (1e-4, 1e-4), torch.float16: (5e-3, 5e-3), torch.bfloat16: (4e-2, 4e-2)},
)


@attention.variant(reference=True)
def naive(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    position = torch.arange(q.shape[2], device=q.device)
    scores = q @ k.mT * q.shape[3] ** -0.5
    return scores.masked_fill(position[:, None] < position, -torch.inf).softmax(dim=-1) @ v


@attention.variant
def builtin(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


@triton.jit
def attention_kernel(qs, ks, vs, outs, heads, seq, scale, Q: tl.constexpr, K: tl.constexpr, WIDTH: tl.constexpr):
    # The last rows have the most keys, so they start first: those of 8 heads at a time, whose keys fit in L2.
    blocks = tl.cdiv(seq, Q)
    head, block = tl.swizzle2d(tl.program_id(0) // blocks, tl.program_id(0) % blocks, heads, blocks, 8)
    first = (blocks - 1 - block) * Q
    row = first + tl.arange(0, Q)[:, None]
    q = qs.load([head, first, 0]).reshape(Q, WIDTH)
    # Each row's running maximum, sum and output are rescaled whenever the maximum rises.
    top, total = tl.full((Q,), -float("inf"), tl.float32), tl.zeros((Q,), tl.float32)
    out = tl.zeros((Q, WIDTH), tl.float32)
    # Scores are computed a tile ahead. A step then opens with the softmax, which runs while its K and V arrive.
    scores = tl.dot(q, ks.load([head, 0, 0]).reshape(K, WIDTH).T, input_precision="ieee")
    for col in range(0, first + Q, K):
        if col + K > first:  # Only the tiles on the diagonal pay for a mask.
            scores = tl.where(row >= col + tl.arange(0, K)[None, :], scores, -float("inf"))
        higher = tl.maximum(top, tl.max(scores, axis=1) * scale)
        powers, shrink = tl.exp2(scores * scale - higher[:, None]), tl.exp2(top - higher)
        top, total = higher, total * shrink + tl.sum(powers, axis=1)
        powers, out = powers.to(q.dtype), out * shrink[:, None]
        # In the other order, Triton 3.6 emits code that waits after every tensor-core instruction.
        scores = tl.dot(q, ks.load([head, col + K, 0]).reshape(K, WIDTH).T, input_precision="ieee")
        out = tl.dot(powers, vs.load([head, col, 0]).reshape(K, WIDTH), out, input_precision="ieee")
    outs.store([head, first, 0], (out * (1 / total)[:, None]).to(q.dtype).reshape(1, Q, WIDTH))


def aligned(x: Tensor) -> Tensor:
    """Hopper's copy engine (TMA) clips tiles at ragged edges, but needs every row to start on 16 bytes."""
    padding = -x.shape[3] % (16 // x.itemsize)
    if x.is_contiguous() and not padding and x.data_ptr() % 16 == 0:
        return x
    padded = x.new_zeros(*x.shape[:3], x.shape[3] + padding)
    padded[..., : x.shape[3]] = x
    return padded


def ineligible(q: Tensor, k: Tensor, v: Tensor) -> str | None:
    if q.shape[3] > 128:
        return f"heads have {q.shape[3]} dimensions, and the tiles hold 128"
    if not q.numel():
        return "the copy engine cannot describe an empty tensor"
    return "Triton's interpreter cannot multiply bf16" if q.is_cpu and q.dtype == torch.bfloat16 else None


@attention.variant(name="triton", eligible=ineligible, configs=CONFIGS)
def online(
    q: Tensor, k: Tensor, v: Tensor, *, block_q: int = 128, block_k: int = 64, num_warps: int = 4, num_stages: int = 2
) -> Tensor:
    batch, heads, seq, dim = q.shape
    q, k, v = aligned(q), aligned(k), aligned(v)
    out = torch.empty_like(q)
    if q.itemsize > 2:
        block_q, block_k = block_q // 4, block_k // 4  # fp32 operands live in registers.
    scale, width = dim**-0.5 * 1.44269504, max(triton.next_power_of_2(dim), 16)  # log₂e: the hardware has 2ˣ.
    tiles = [(q, block_q), (k, block_k), (v, block_k), (out, block_q)]
    descriptors = [TensorDescriptor.from_tensor(x.view(-1, seq, x.shape[3]), [1, rows, width]) for x, rows in tiles]
    attention_kernel[(batch * heads * triton.cdiv(seq, block_q),)](
        *descriptors, batch * heads, seq, scale, block_q, block_k, width, num_warps=num_warps, num_stages=num_stages
    )
    return out[..., :dim]


@attention.variant
@torch.compile
def compiled(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return naive(q, k, v)
