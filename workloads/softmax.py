"""Softmax: a reduction costs no traffic while its row stays on the chip.

Predict: eager PyTorch takes the maximum, subtracts, exponentiates, sums and divides. That reads the matrix 5 times and
writes it 3. A kernel that holds a row in registers reads and writes it once, so it should win 4 times. That holds for
any row, given two things. Loads must be wide, which takes aligned addresses, so a row of odd length is split. And
several programs must fit on an SM, so a long row is summed in pieces, and read again while it is still in L2.

Check and measure: `tracekit capture softmax`, then with `--set rows=2048 --set cols=131072`.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tracekit import Workload

MAX_COLS = 16384  # For one program. A longer row leaves no room on its SM for another.
PIECE_COLS = 8192  # The most that one program takes of a longer row.
LAG_BYTES = 15 * 2**19  # Between two reads of a long row: long enough for its sums to arrive, and still inside L2.


def inputs(
    device: torch.device, *, rows: int = 16384, cols: int = 16384, dtype: torch.dtype = torch.float32
) -> tuple[Tensor]:
    return (torch.randn(rows, cols, device=device, dtype=dtype),)


softmax = Workload(inputs, flops=lambda x: 5 * x.numel(), small={"rows": 32, "cols": 1024})


@softmax.variant(reference=True)
def naive(x: Tensor) -> Tensor:
    powers = torch.exp(x - x.amax(dim=-1, keepdim=True))
    return powers / powers.sum(dim=-1, keepdim=True)


@softmax.variant
def builtin(x: Tensor) -> Tensor:
    return torch.softmax(x, dim=-1)


@triton.jit
def softmax_kernel(x_ptr, y_ptr, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    col = tl.arange(0, COLS)[None, :]
    inside = (row < rows) & (col < cols)
    x = tl.load(x_ptr + row * cols + col, mask=inside, other=0).to(tl.float32)
    x = tl.where(col < cols, x, -float("inf"))
    powers = tl.exp(x - tl.max(x, axis=1, keep_dims=True))
    tl.store(y_ptr + row * cols + col, powers * (1 / tl.sum(powers, axis=1, keep_dims=True)), mask=inside)


@triton.jit
def split(start, length, BODY: tl.constexpr, USED: tl.constexpr):
    """Offsets and masks. The body lies between multiples of 16, and takes wide loads. The two ends are the rest.

    A block's size is a power of two. Masking it with the constant USED lets the compiler drop the registers beyond.
    """
    first, last = tl.cdiv(start, 16) * 16, (start + length) // 16 * 16
    head, body_length = (first - start).to(tl.int32), (last - first).to(tl.int32)
    col, lane = tl.arange(0, BODY), tl.arange(0, 32)
    end_cols = tl.where(lane < head, lane, lane + tl.maximum(body_length, 0))
    return first + col, (col < body_length) & (col < USED), start + end_cols, end_cols < length


@triton.jit
def odd_softmax_kernel(x_ptr, y_ptr, cols, BODY: tl.constexpr, USED: tl.constexpr):
    body_at, in_body, ends_at, in_ends = split(tl.program_id(0).to(tl.int64) * cols, cols, BODY, USED)
    body = tl.load(x_ptr + body_at, mask=in_body, other=-float("inf")).to(tl.float32)
    ends = tl.load(x_ptr + ends_at, mask=in_ends, other=-float("inf")).to(tl.float32)
    top = tl.maximum(tl.max(body), tl.max(ends))
    body, ends = tl.exp(body - top), tl.exp(ends - top)
    scale = 1 / (tl.sum(body) + tl.sum(ends))
    tl.store(y_ptr + body_at, body * scale, mask=in_body)
    tl.store(y_ptr + ends_at, ends * scale, mask=in_ends)


@triton.jit
def exp(x):
    """Half the instructions of `tl.exp`, which keeps results below 1e-38. A long row takes two for each value."""
    return tl.exp2(x * 1.44269504)


@triton.jit
def piece(nth, cols, pieces, size, BODY: tl.constexpr, USED: tl.constexpr):
    """The matrix's nth piece, split."""
    row, col = nth // pieces, nth % pieces * size
    return split(row.to(tl.int64) * cols + col, tl.minimum(size, cols - col), BODY, USED)


@triton.jit
def sum_piece(x_ptr, sum_ptr, body_at, in_body, ends_at, in_ends):
    """Stores a piece's maximum and its sum in one word, which arrives whole and is never 0."""
    body = tl.load(x_ptr + body_at, mask=in_body, other=-float("inf"), eviction_policy="evict_last").to(tl.float32)
    ends = tl.load(x_ptr + ends_at, mask=in_ends, other=-float("inf")).to(tl.float32)
    # At least the lowest finite value, so that a piece of -inf gives 0, not NaN.
    top = tl.maximum(tl.maximum(tl.max(body), tl.max(ends)), -3.4028234663852886e38)
    total = tl.sum(exp(body - top)) + tl.sum(exp(ends - top))
    word = top.to(tl.int32, bitcast=True).to(tl.int64) << 32 | total.to(tl.uint32, bitcast=True).to(tl.int64)
    tl.atomic_xchg(sum_ptr, word, sem="relaxed")


@triton.jit
def whole_row(row_ptr, pieces, LANES: tl.constexpr):
    """Waits until every piece of a row has stored its maximum and its sum, and gives the row's."""
    lane = tl.arange(0, LANES)
    words = tl.load(row_ptr + lane, mask=lane < pieces, other=1, volatile=True)
    while tl.min((words != 0).to(tl.int32)) == 0:
        words = tl.load(row_ptr + lane, mask=lane < pieces, other=1, volatile=True)
    tops = tl.where(lane < pieces, (words >> 32).to(tl.int32).to(tl.float32, bitcast=True), -float("inf"))
    totals = words.to(tl.int32).to(tl.float32, bitcast=True)
    top = tl.max(tops)
    return top, tl.sum(totals * exp(tops - top))


@triton.jit
def finish_piece(x_ptr, y_ptr, row_ptr, pieces, body_at, in_body, ends_at, in_ends, LANES: tl.constexpr):
    body = tl.load(x_ptr + body_at, mask=in_body, eviction_policy="evict_first")
    ends = tl.load(x_ptr + ends_at, mask=in_ends)
    top, total = whole_row(row_ptr, pieces, LANES)
    scale = 1 / total
    tl.store(y_ptr + body_at, exp(body - top) * scale, mask=in_body, eviction_policy="evict_first")
    tl.store(y_ptr + ends_at, exp(ends - top) * scale, mask=in_ends)


@triton.jit(do_not_specialize=["rows", "pieces", "lag"])
def long_softmax_kernel(
    x_ptr, y_ptr, sums_ptr, rows, cols, pieces, size, lag, BODY: tl.constexpr, USED: tl.constexpr, LANES: tl.constexpr
):
    """Even programs sum a piece. Odd ones finish the piece `lag` before it, whose whole row has started by then."""
    new = tl.program_id(0) // 2
    old = new - lag
    if tl.program_id(0) % 2 == 0:
        if new < rows * pieces:
            sum_piece(x_ptr, sums_ptr + new, *piece(new, cols, pieces, size, BODY, USED))
    elif old >= 0:
        row_ptr = sums_ptr + old // pieces * pieces
        finish_piece(x_ptr, y_ptr, row_ptr, pieces, *piece(old, cols, pieces, size, BODY, USED), LANES)


def long_rows(x: Tensor, y: Tensor) -> None:
    rows, cols = x.shape
    pieces = triton.cdiv(cols, PIECE_COLS)
    size = triton.cdiv(cols, pieces * 64) * 64  # Equal pieces: a nearly empty one takes a program almost as long.
    used = triton.cdiv(size, 1024) * 1024
    lag = min(pieces + LAG_BYTES // (size * x.itemsize), rows * pieces)
    sums = x.new_zeros(rows * pieces, dtype=torch.int64)
    # Either each of the 4 warps polls all the pieces for itself, or all poll as one and no piece is read twice.
    lanes = 32 if pieces <= 32 else max(triton.next_power_of_2(pieces), 4 * 32)
    long_softmax_kernel[(2 * (rows * pieces + lag),)](
        x, y, sums, rows, cols, pieces, size, lag, PIECE_COLS, used, lanes, num_warps=4
    )


@softmax.variant(name="triton")
def fused(x: Tensor) -> Tensor:
    x = x.contiguous()
    y = torch.empty_like(x)
    rows, cols = x.shape
    width = triton.next_power_of_2(max(cols, 1))
    if cols > MAX_COLS:
        long_rows(x, y)
    elif 512 < cols < width:
        body, used = triton.next_power_of_2(cols // 16 * 16), triton.cdiv(cols, 512) * 512
        odd_softmax_kernel[(rows,)](x, y, cols, body, used, num_warps=min(max(body // 1024, 1), 8))
    else:
        height = max(2048 // width, 1)  # Short rows share a program.
        warps = height * width // 512  # 16 values a thread: with more, too few rows fit on an SM.
        softmax_kernel[(triton.cdiv(rows, height),)](x, y, rows, cols, height, width, num_warps=warps)
    return y


@softmax.variant
@torch.compile
def compiled(x: Tensor) -> Tensor:
    return naive(x)
