"""What a rule is given (an operator's call, with its tensors and kernels) and what it gives back (a cost)."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import Struct, field

from tracekit.hardware import occupancy
from tracekit.hardware.dtypes import ITEMSIZE, dtype_of, is_floating

CHUNK_ELEMENTS = 65536  # What one block of multi_tensor_apply takes.
LARGEST = 2**50  # Bytes beyond any real op, and far enough from 2⁶³ to be summed.
_MOST_AXES = 64
INDEX_BYTES = 8
SECTOR_BYTES = 32  # The least that a GPU fetches.
_INTEGERS = re.compile(r"[\[(]?(?:(?:-?\d{1,18}(?:\.0*)?|True|False)(?:, ?|(?=[\])]|$)))*[\])]?")  # 3, [1, 1], True


class Tensor(NamedTuple):
    dims: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...] = ()  # Empty where the trace has none: taken as dense.

    @property
    def numel(self) -> int:
        return math.prod(self.dims)

    @property
    def itemsize(self) -> int:
        return ITEMSIZE[self.dtype]

    @property
    def dense_bytes(self) -> int:
        """The size of a new tensor like this one."""
        return math.prod(self.dims) * ITEMSIZE[self.dtype]

    @property
    def nbytes(self) -> int:
        """The memory under it: less than `dense_bytes` where it is expanded, more where it skips within sectors."""
        if not self.strides or not self.numel:
            return self.dense_bytes
        return touched_bytes(self.dims, self.strides, self.itemsize)


@lru_cache(maxsize=4096)
def touched_bytes(dims: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> int:
    """The sectors that a strided tensor's elements lie in, or all that it spans if that is less."""
    if not all(dims):
        return 0
    elements, span_elements, bytes_per_element = 1, 1, SECTOR_BYTES
    for size, stride in zip(dims, strides, strict=False):
        if stride and size != 1:
            elements *= size
            span_elements += (size - 1) * abs(stride)
            bytes_per_element = min(bytes_per_element, abs(stride) * itemsize)
    return max(0, min(elements * bytes_per_element, span_elements * itemsize))


class Gpu(NamedTuple):
    """The defaults are for traces that do not say. They shape estimates, and are never shown or used as a roof."""

    l2_bytes: int = 40 * 2**20  # An A100's, and so near the middle.
    sms: int = 108
    capability: tuple[int, int] = (8, 0)
    peak_bytes_s: float = 8.2e12  # A B200's.
    peak_known: bool = False
    fp32_flops_s: float | None = None
    half_flops_s: float | None = None  # On tensor cores.


class Kernel(NamedTuple):
    name: str  # Canonical.
    grid: tuple[int, int, int] = (0, 0, 0)  # 0 where unknown.
    threads: int = 0
    duration_ns: float = 1
    registers: int = 0
    shared_bytes: int = 0


class Cost(NamedTuple):
    read: float
    written: float
    flops: float | None = None
    dtype: str | None = None  # Of the arithmetic.
    matrix: bool = False  # Whether tensor cores could do it.
    in_place: float = 0  # Bytes in `read` that take no room of their own: rewritten, or read again.
    maybe_aliased: float = 0  # Bytes in `read` that are not moved if two inputs that look alike are one tensor.
    source: str = "shapes"
    unsure: bool = False  # Sizes were inferred, so the figure is dropped if the kernel was too quick for it.
    largest_read: float | None = None  # Of one tensor.
    largest_written: float | None = None


class Call(Struct):
    """An operator's arguments by position, and the kernels that it launched itself, not through another operator.

    emit_nvtx records neither types nor values, and its positions shift after a list: there `typed` is False, every
    tensor has the dtype in the kernels' names, and only the order of `tensors` can be relied on.
    """

    op: str
    args: list[Any]  # A Tensor, a list of them, or None.
    values: Sequence[str] = ()
    typed: bool = True
    kernels: Sequence[Kernel] = ()
    gpu: Gpu = field(default_factory=Gpu)
    # The shapes among which an output is looked up: what the next operators take, or what a step wrote.
    later: Sequence[tuple[int, ...]] = ()
    # How often a gradient of each shape arrived.
    parameters: Mapping[tuple[int, ...], int] = field(default_factory=dict)

    @property
    def tensors(self) -> list[Tensor]:
        """The tensor arguments in order, lists flattened."""
        return [t for arg in self.args if arg is not None for t in (arg if isinstance(arg, list) else (arg,))]

    def tensor(self, position: int) -> Tensor | None:
        arg = self.args[position] if position < len(self.args) else None
        return arg if isinstance(arg, Tensor) else None

    def integers(self, position: int) -> list[int] | None:
        """The argument as a list of whole numbers, True being 1; None where the trace does not give it."""
        text = self.values[position] if position < len(self.values) else ""
        if not text or not _INTEGERS.fullmatch(text):
            return None
        return [int(float(word)) for word in re.findall(r"-?[\d.]+", text.replace("True", "1").replace("False", "0"))]

    def integer(self, position: int) -> int | None:
        found = self.integers(position)
        return found[0] if found else None

    def per_axis(self, position: int, axes: int) -> list[int] | None:
        """A stride, a padding or the like, for which one number may stand for all axes."""
        values = self.integers(position)
        if not values:
            return None
        return values * axes if len(values) == 1 else values[-axes:]

    def output_like(self, x: Tensor, channels: int | None) -> Tensor | None:
        """The output, as the first tensor of its rank, batch and channels that the next operators take."""
        fitting = (d for d in self.later if len(d) == len(x.dims) and d[0] == x.dims[0] and channels in (None, d[1]))
        dims = next(fitting, None)
        return Tensor(dims, x.dtype) if dims else None

    def launched(self, pattern: str) -> bool:
        return any(re.search(pattern, kernel.name) for kernel in self.kernels)

    def missed(self, between_bytes: float) -> float:
        """The share of a second pass that comes from HBM again, given the bytes touched between the two passes.

        L2 is not one pool: large GPUs hold a line in both halves. So misses begin at half of its size.
        """
        return min(1.0, max(0.0, 2 * between_bytes / self.gpu.l2_bytes - 1))

    def missed_within(self, kernel: Kernel, nbytes: float) -> float:
        """As `missed`, for a kernel whose blocks each go twice over their own part of `nbytes`."""
        blocks, sm = math.prod(kernel.grid), occupancy.ARCHITECTURES.get(self.gpu.capability)
        if not (blocks and kernel.threads and sm):
            return 0.0
        resident, _ = occupancy.resident_blocks(sm, kernel.threads, kernel.registers, kernel.shared_bytes)
        return self.missed(nbytes * min(1, resident * self.gpu.sms / blocks))


def floating_ops(operations: int, dtype: str) -> int:
    """Arithmetic on integers is no FLOPs."""
    return operations if is_floating(dtype) else 0


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def window_positions(size: int, *, window: int, stride: int, padding: int, dilation: int, ceil: bool = False) -> int:
    """How many places a sliding window has along one axis, which is the size of the output."""
    travel = size + 2 * padding - dilation * (window - 1) - 1
    return (ceil_div(travel, stride) if ceil else travel // stride) + 1


def total_bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def parse_args(inputs: dict[str, Any], fallback_dtype: str | None) -> list[Any]:
    """The `inputs` of a span as tensors. Raises ValueError or TypeError where they are not what torch writes."""
    dims, types, strides = inputs["dims"], inputs.get("types"), inputs.get("strides") or ()
    args: list[Any] = []
    for at, shape in enumerate(dims):
        steps = strides[at] if at < len(strides) else ()
        dtype = dtype_of(types[at]) if types else None
        if not shape:
            args.append(dtype and Tensor((), dtype))
        elif dtype is None and (fallback_dtype is None or (types and types[at] != "TensorList")):
            raise ValueError("a tensor of unknown dtype")
        elif isinstance(shape[0], list):
            steps = steps if len(steps) == len(shape) else [()] * len(shape)
            args.append([_tensor(each, fallback_dtype, step) for each, step in zip(shape, steps, strict=True)])
        else:
            args.append(_tensor(shape, dtype or fallback_dtype, steps))
    return args


def _tensor(dims: Sequence[int], dtype: Any, strides: Sequence[int]) -> Tensor:
    if len(dims) > _MOST_AXES or not all(type(size) is int and size >= 0 for size in dims):
        raise ValueError("not a shape")
    return Tensor(tuple(dims), dtype, tuple(strides) if len(strides) == len(dims) else ())
