"""LayerNorm: what it takes to put a hand-written kernel into a real model.

Predict: eager PyTorch passes over the matrix 12 times in fp32, and a fused kernel 2. PyTorch's own kernel is fused
already, so on many rows only its distance from the memory roof is left to win; on a few, launches bind every variant.

Check and measure: `tracekit capture layer_norm --set rows=1,32,1024,8192`, and again with `--backward`.

The contract of the Triton variant, which is the operator `torch.ops.tracekit.layer_norm`:

- It takes what `ineligible` lets through. For anything else tracekit runs the reference, and says so
  (`--set cols=20000`); called directly, the operator raises.
- It computes in fp32 and rounds once. Outputs and gradients agree with the reference within `TOLERANCE`.
- Under CUDA autocast it takes and returns fp32, as `F.layer_norm` does.
- `torch.compile(fullgraph=True)` calls it as one opaque operator, forwards and backwards.
- Its gradients are deterministic. It has no second derivative.
"""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from tracekit import Workload

EPS = 1e-5
MAX_COLS = 16384  # A row must fit in one block's registers.
WORTH_SPLITTING = 2**24  # Elements. With fewer, another launch costs more than wide loads win.
TOLERANCE = {torch.float32: (1e-4, 1e-4), torch.float16: (2e-3, 2e-3), torch.bfloat16: (1.6e-2, 1.6e-2)}
CONFIGS = [
    {"block_rows": block_rows, "num_warps": num_warps}
    for block_rows, num_warps in [(1, 4), (1, 8), (1, 16), (1, 32), (2, 8), (2, 16), (4, 16)]
]


def inputs(
    device: torch.device, *, rows: int = 65536, cols: int = 4096, dtype: torch.dtype = torch.float32
) -> tuple[Tensor, Tensor, Tensor]:
    x, weight, bias = (torch.randn(shape, device=device, dtype=dtype) for shape in [(rows, cols), (cols,), (cols,)])
    return x, weight, bias


layer_norm = Workload(inputs, flops=lambda x, *_: 7 * x.numel(), small={"rows": 16}, tolerance=TOLERANCE)


@layer_norm.variant(reference=True)
def naive(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    wide = x.float()
    centered = wide - wide.mean(dim=-1, keepdim=True)
    normal = centered * torch.rsqrt(centered.square().mean(dim=-1, keepdim=True) + EPS)
    return (normal * weight + bias).to(x.dtype)


@layer_norm.variant
def builtin(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, weight.shape, weight, bias, EPS)


@triton.jit
def normalize(x, inside, cols, eps):
    """Rows at mean 0 and variance 1, and the factor that scaled each. Centering first avoids cancellation."""
    centered = tl.where(inside, x - tl.sum(x, axis=1, keep_dims=True) / cols, 0.0)
    scale = tl.rsqrt(tl.sum(centered * centered, axis=1, keep_dims=True) / cols + eps)
    return centered * scale, scale


@triton.jit
def layer_norm_kernel(
    x_ptr, weight_ptr, bias_ptr, y_ptr, rows, cols, eps, ROWS: tl.constexpr, COLS: tl.constexpr, USED: tl.constexpr
):
    """COLS is a power of two. Masking with the constant USED lets the compiler drop the registers beyond it."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    col = tl.arange(0, COLS)[None, :]
    in_row = (col < cols) & (col < USED)
    inside = (row < rows) & in_row
    x = tl.load(x_ptr + row * cols + col, mask=inside, other=0).to(tl.float32)
    weight = tl.load(weight_ptr + col, mask=in_row).to(tl.float32)
    bias = tl.load(bias_ptr + col, mask=in_row).to(tl.float32)
    normal, _ = normalize(x, inside, cols, eps)
    tl.store(y_ptr + row * cols + col, normal * weight + bias, mask=inside)


@triton.jit
def split_layer_norm_kernel(
    x_ptr, weight_ptr, bias_ptr, y_ptr, cols, eps, BODY: tl.constexpr, CHUNK: tl.constexpr, WIDE: tl.constexpr
):
    """For rows of odd length. A row's body starts at a multiple of WIDE, and takes wide loads. Its ends are the rest.

    The weight and the bias come repeated WIDE times, so that for every row, one copy is aligned as it is. They are
    applied a chunk at a time: held whole, they would take the registers of the SM's other programs.
    """
    start = tl.program_id(0).to(tl.int64) * cols
    first = tl.cdiv(start, WIDE) * WIDE
    col, lane = tl.arange(0, CHUNK), tl.arange(0, 32)
    end_cols = tl.where(lane < (first - start).to(tl.int32), lane, lane + BODY)
    in_copy = tl.cdiv(tl.program_id(0) % WIDE * cols, WIDE) * WIDE + col
    in_ends = end_cols < cols
    body = ()
    for at in tl.static_range(0, BODY, CHUNK):  # The rows pass by L1, so that the copies stay in it.
        body += (tl.load(x_ptr + first + at + col, mask=at + col < BODY, other=0, cache_modifier=".cg"),)
    ends = tl.load(x_ptr + start + end_cols, mask=in_ends, other=0).to(tl.float32)
    end_weight, end_bias = tl.load(weight_ptr + end_cols, mask=in_ends), tl.load(bias_ptr + end_cols, mask=in_ends)

    sums, squares = tl.zeros((CHUNK,), tl.float32), tl.zeros((CHUNK,), tl.float32)
    for at in tl.static_range(0, BODY, CHUNK):
        sums += body[at // CHUNK].to(tl.float32)
    mean = (tl.sum(sums) + tl.sum(ends)) / cols
    ends = tl.where(in_ends, ends - mean, 0.0)
    for at in tl.static_range(0, BODY, CHUNK):
        centered = tl.where(at + col < BODY, body[at // CHUNK].to(tl.float32) - mean, 0.0)
        squares += centered * centered
    scale = tl.rsqrt((tl.sum(squares) + tl.sum(ends * ends)) / cols + eps)

    for at in tl.static_range(0, BODY, CHUNK):
        inside = at + col < BODY
        weight = tl.load(weight_ptr + at + in_copy, mask=inside, eviction_policy="evict_last")
        bias = tl.load(bias_ptr + at + in_copy, mask=inside, eviction_policy="evict_last")
        y = (body[at // CHUNK].to(tl.float32) - mean) * scale * weight.to(tl.float32) + bias.to(tl.float32)
        tl.store(y_ptr + first + at + col, y, mask=inside, eviction_policy="evict_first")
    tl.store(y_ptr + start + end_cols, ends * scale * end_weight.to(tl.float32) + end_bias.to(tl.float32), mask=in_ends)


@triton.jit
def layer_norm_backward_kernel(dy_ptr, x_ptr, weight_ptr, dx_ptr, sums_ptr, rows, cols, eps, COLS: tl.constexpr):
    # Each program sums the parameters' gradients over its own rows: no atomics, so the result is deterministic.
    col = tl.arange(0, COLS)[None, :]
    inside = col < cols
    weight = tl.load(weight_ptr + col, mask=inside, other=0).to(tl.float32)
    dweight, dbias = tl.zeros((1, COLS), tl.float32), tl.zeros((1, COLS), tl.float32)
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=3 if COLS <= 4096 else 1):
        at = tl.cast(row, tl.int64) * cols + col
        x = tl.load(x_ptr + at, mask=inside, other=0).to(tl.float32)
        dy = tl.load(dy_ptr + at, mask=inside, other=0).to(tl.float32)
        normal, scale = normalize(x, inside, cols, eps)  # The row is here anyway, so the forward pass saves nothing.
        dnormal = dy * weight
        drift = tl.sum(dnormal, axis=1, keep_dims=True) + normal * tl.sum(dnormal * normal, axis=1, keep_dims=True)
        tl.store(dx_ptr + at, (dnormal - drift / cols) * scale, mask=inside)
        dweight += dy * normal
        dbias += dy
    tl.store(sums_ptr + 2 * tl.program_id(0) * cols + col, dweight, mask=inside)
    tl.store(sums_ptr + (2 * tl.program_id(0) + 1) * cols + col, dbias, mask=inside)


def ineligible(x: Tensor, weight: Tensor, bias: Tensor) -> str | None:
    """Why the kernel cannot take these tensors. Any alignment will do: Triton compiles narrower loads for it."""
    if not (x.is_cuda or triton.knobs.runtime.interpret) or not x.device == weight.device == bias.device:
        return "the tensors are not on one GPU"
    if not {x.dtype, weight.dtype, bias.dtype} <= TOLERANCE.keys():
        return "a tensor is not fp32, fp16 or bf16"
    if x.dim() == 0 or not weight.shape == bias.shape == x.shape[-1:]:
        return "the weight and bias are not as long as a row"
    if not 0 < x.shape[-1] <= MAX_COLS:
        return f"rows have {x.shape[-1]} elements, and the kernel holds 1 to {MAX_COLS}"
    if not (x.is_contiguous() and weight.is_contiguous() and bias.is_contiguous()):
        return "a tensor is not contiguous"
    return None


@torch.library.custom_op("tracekit::layer_norm", mutates_args=())
def forward(x: Tensor, weight: Tensor, bias: Tensor, block_rows: int = 1, num_warps: int = 8) -> Tensor:
    if reason := ineligible(x, weight, bias):
        raise ValueError(f"tracekit::layer_norm: {reason}")
    y = torch.empty_like(x)
    rows, cols = x.numel() // len(weight), len(weight)
    if cols % 16 and cols > 512 and y.numel() >= WORTH_SPLITTING:
        wide = 16 // x.itemsize
        body = (cols - wide + 1) // 16 * 16  # Fits in a row wherever that starts.
        chunk = min(16 * 32 * num_warps, triton.next_power_of_2(body))  # 16 values a thread.
        weights, biases = torch.cat([weight] * wide + [bias] * wide).chunk(2)
        split_layer_norm_kernel[(rows,)](x, weights, biases, y, cols, EPS, body, chunk, wide, num_warps=num_warps)
        return y
    used = triton.cdiv(cols, 512) * 512
    layer_norm_kernel[(triton.cdiv(rows, block_rows),)](
        x, weight, bias, y, rows, cols, EPS, block_rows, triton.next_power_of_2(cols), used, num_warps=num_warps
    )
    return y


@torch.library.custom_op("tracekit::layer_norm_backward", mutates_args=())
def backward(dy: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient of x, and those of the weight and the bias as two rows of fp32."""
    rows, cols = x.numel() // len(weight), len(weight)
    width = triton.next_power_of_2(cols)
    programs = min(rows, 256)  # Enough to fill a GPU, and the same order of summation on all of them.
    dx, sums = torch.empty_like(x), x.new_empty((programs, 2, cols), dtype=torch.float32)
    layer_norm_backward_kernel[(programs,)](
        dy.contiguous(), x, weight, dx, sums, rows, cols, EPS, width, num_warps=min(max(width // 512, 4), 16)
    )
    return dx, sums.sum(dim=0)


def gradients(context: torch.autograd.function.BackwardCFunction, dy: Tensor) -> tuple[Tensor | None, ...]:
    dx, (dweight, dbias) = backward(dy, *context.saved_tensors)
    return dx, dweight, dbias, None, None  # Autograd rounds each to its input's dtype.


forward.register_fake(lambda x, *_: torch.empty_like(x))
backward.register_fake(lambda dy, x, w: (torch.empty_like(x), x.new_empty((2, w.shape[0]), dtype=torch.float32)))
forward.register_autograd(gradients, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[:2]))
forward.register_autocast("cuda", torch.float32)


@layer_norm.variant(name="triton", eligible=ineligible, configs=CONFIGS, backward=True)
def fused(x: Tensor, weight: Tensor, bias: Tensor, *, block_rows: int = 1, num_warps: int = 8) -> Tensor:
    y: Tensor = forward(x, weight, bias, block_rows, num_warps)
    return y


@layer_norm.variant
@torch.compile
def compiled(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return naive(x, weight, bias)
