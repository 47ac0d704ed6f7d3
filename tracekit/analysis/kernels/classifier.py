"""What a kernel is, from its name. Every other module asks here."""

import re
from collections.abc import Sequence
from functools import cache, cached_property

import polars as pl

from tracekit.analysis.frames import per_name
from tracekit.analysis.kernels import category_rules, names

XLA_KERNEL = r"^(?:(?:(?:loop|input|gemm)_\w*)?fusion(?:_dot\w*)?|wrapped_[a-z_]+|triton_softmax)(?:_\d+)*$"
# The first match wins. Searched in the function's qualified name, without its template arguments.
_ORIGINS = (
    ("Inductor", r"^triton_((poi|red|per|tem|for|spl|mix|unk)_|(_\w*|b?mm)?$)"),
    ("XLA", XLA_KERNEL),
    ("NCCL", r"^(nccl|rccl|msccl)"),
    (
        "cuDNN",
        r"(?i:cudnn)|xmma\w*(fprop|dgrad|wgrad)|^(nchw|nhwc)\w+Kernel|^fft[12]d_|winograd|convolve_|^[dw]grad\w*_engine",
    ),
    ("FlashAttention", r"\b(pytorch_)?flash::|\bflash_(fwd|bwd)_|FlashAttn|flash_attn"),
    ("CUTLASS", r"cutlass"),
    (
        "ATen",
        r"^(at|at_cuda_detail|c10d?)::|^softmax_warp_|^cunn_|elementwise_kernel(_with_index)?$|_vectorized\d+_kernel$",
    ),
    ("other", r"^Cijk_|^(Im\dd2Col|MIOpen|igemm_|cupy|bmm_[A-Z]|fmha|cudapy)"),
    (
        "cuBLAS",
        r"cublas|^nvjet_|xmma_gemm|^(maxwell|pascal|volta|turing|ampere|hopper)_\w*gem[mv]|gemvx::|^splitKreduce"
        r"|^gem[mv](k1|SN_|NSP_|2[NT]_)|^[sdcz]gemm_(largek|\d+x\d+)",
    ),
    ("Triton", r"(?i)^(\w*_)?triton\w*$"),
)
_OP_ORIGINS = (
    ("cuDNN", r"aten::_?(cudnn_|scaled_dot_product_cudnn)"),
    ("cuBLAS", r"aten::(mm|bmm|addmm|baddbmm|mv|addmv|dot|_addmm_activation|_scaled_mm|_int_mm)$"),
)
_COLLECTIVE_OP = re.compile(category_rules.COLLECTIVE_OPS)
_ROWS_WORTH_A_JOIN = 1_000
VENDORS = ("cuBLAS", "cuDNN", "NCCL", "FlashAttention")
_TRITON_LAUNCH = re.compile(r"cuLaunchKernel|hip(Ext)?ModuleLaunchKernel|hipDrvLaunchKernel")


_TENSILE = r"^Cijk_A[a-z]+_B[a-z]+_"  # rocBLAS's and hipBLASLt's. The operands' type follows, and `MX` for XF32.
# The dtype of a library's kernel. The first match wins. Operands of two types run at the wider one's rate.
_LIBRARY_DTYPES = (
    ("complex", r"[cz]gemm"),
    ("float4", rf"^nvjet_(?:sm\d+_)?oo|(?i:e2m1_?(?:mx|ue\dm\dx)?e2m1)|xf4_ue\dm\dxf4|MMA_MXF4|{_TENSILE}F4[BHS]S_"),
    ("float8", rf"(?i:e4m3|e5m2)|^nvjet_(?:sm\d+_)?[qr]|{_TENSILE}[FB]8"),
    ("bfloat16", rf"(?i:bf16|bfloat16)|^nvjet_(?:sm\d+_)?t|{_TENSILE}B"),
    ("float16", rf"(?i:fp16|half)|(?<![a-z])f16|[_\d]h\d*gemm|^nvjet_(?:sm\d+_)?h|{_TENSILE}H"),
    ("float64", rf"\bdouble\b|f64|[_\d]d\d*gemm|{_TENSILE}D"),
    ("float32", rf"\bfloat\b|f32|sgemm|scudnn|s1688gemm|^nvjet_(?:sm\d+_)?s|{_TENSILE}S"),
)
# For fp32, tensor cores mean TF32. AMD's matrix cores also do true fp32, which does not count.
_NOT_TENSOR_CORES = re.compile(
    rf"simt|ffma|sgemm|scudnn|gemv|gemmSN|gemmk1|dot_kernel|convolve|depthwise|_direct|{_TENSILE}S(?!_MX_)"
)
_TENSOR_CORES = re.compile(
    r"tensorop|tensor\d|[hiwg]mma|xmma|tf32|nvjet|[shid]\d*(?:884|1688|16816)|flash|fmha|_MI\d|^gemm_fusion"
)


# Kernels that prepare for a matrix product, or finish it.
_HELPER = (
    r"(?i)nchwToNhwc|nhwcToNchw|transpose|padding|init|reduce|offsets|scale(?!d)|convert|transform|SubTensor|dot_do_o"
    r"|combine|memset|epilogue|postprocess|preprocess|flip_filter|elementwise_kernel|CatArray|prepare_grouped|Im\dd2Col"
)
_FUSABLE = (
    r"elementwise_kernel|reduce_kernel|[sS]oft[mM]ax|layer_norm|LayerNorm|GroupNorm|RowwiseMoments|batch_norm"
    r"|fused_dropout|CatArrayBatchedCopy|triu_tril_kernel"
)


# Qualities that a word in a kernel's function or short name tells.
_MARKS = {
    "batch_norm": r"batch_?norm|^bn_[fb]w",
    "group_norm": r"GroupNorm|group_norm|ComputeInternalGradients",
    "log_softmax": r"(?i)log_?softmax",
    "max_pool": r"max_pool",
    "depthwise": r"depthwise|2d_c1_k1",
    "channels_last": r"(?i)channels_last|nhwc",
    "transposes_layout": r"nchwToNhwc|nhwcToNchw|batched_transpose",
    "matrix_vector": r"gemv|dot_kernel",
    "waits_on_purpose": r"(?i)spin_kernel|sleep|barrier",
    "compiled": r"^triton_(poi|red|per|tem|for|spl|mix)_",
}
_READY_MADE = r"^Cijk_|(?i:miopen)|^igemm_|^(ck|ck_tile|rocprim|cub|thrust)::|fmha|cutlass_\d+_|cusolver|cusparse|_fft"
_OF_ATEN = ("at::native", "softmax_warp", "elementwise_kernel")


class KernelClass:
    """Each quality is worked out when it is first asked for."""

    def __init__(self, name: str) -> None:
        self.name, self._key = name, names.canonical(name)
        self._function = re.split(r"[<(]", self._key)[0]

    def __getattr__(self, mark: str) -> bool:
        if mark not in _MARKS:
            raise AttributeError(mark)
        found = bool(re.search(_MARKS[mark], self._words))
        setattr(self, mark, found)
        return found

    @cached_property
    def _words(self) -> str:
        """The short name has what only a template argument tells."""
        return f"{self._function} {names.short_name(self.name)}"

    @cached_property
    def collective(self) -> str | None:
        """`all_reduce` and so on; None if it does not communicate."""
        qualified = names.split(self.name)[0].partition("<")[0]
        return next((kind for kind, pattern in category_rules.COMMUNICATION if re.search(pattern, qualified)), None)

    @cached_property
    def category(self) -> str:
        if self.collective:
            return "communication"
        return _first(category_rules.BY_NAME, self._words.lower()) or "other"

    @cached_property
    def library_dtype(self) -> str | None:
        """That of its operands, as libraries spell it in their names."""
        return _first(_LIBRARY_DTYPES, self._key)

    @cached_property
    def tensor_cores(self) -> bool | None:
        if _NOT_TENSOR_CORES.search(self._key) or "elementwise_kernel" in self._key:
            return False
        return True if _TENSOR_CORES.search(self._key) else None

    @cached_property
    def helper(self) -> bool:
        """Whether it prepares for a matmul or a convolution, or finishes one."""
        return bool(re.search(_HELPER, self._function))

    @property
    def multiplies(self) -> bool:
        """Whether it does the arithmetic of a matmul or a convolution."""
        return self.category in ("matmul", "convolution") and not self.helper

    @property
    def communicates(self) -> bool:
        return self.collective is not None

    @property
    def of_vendor(self) -> bool:
        """Whether it comes ready-made, in one of NVIDIA's or AMD's libraries."""
        return origin(self.name) in VENDORS or bool(re.search(_READY_MADE, self._key))

    @cached_property
    def fusable(self) -> bool:
        """Whether it is one of ATen's that a compiler would fuse with its neighbours."""
        of_aten = any(mark in self.name for mark in _OF_ATEN)
        return of_aten and "multi_tensor_apply" not in self.name and bool(re.search(_FUSABLE, self.name))

    @property
    def foreach(self) -> bool:
        """Whether it is one op of an optimizer that is not fused, over a list of tensors."""
        return "at::native" in self.name and "multi_tensor_apply" in self.name and "Fused" not in self.name

    @property
    def strided(self) -> bool:
        """Whether it is ATen's elementwise path for tensors that are not contiguous."""
        return self._function == "elementwise_kernel"

    @property
    def fills(self) -> bool:
        return "FillFunctor" in self._key

    @property
    def selects(self) -> bool:
        """Whether it is the second half of nonzero, launched once the host knows the count."""
        return "DeviceCompactInit" in self._key or "flag_kernel" in self._key


@cache
def classify(name: str) -> KernelClass:
    return KernelClass(name)


@cache
def category(name: str, op: str | None = None) -> str:
    """A convolution may run as a matmul, and a kernel whose name says nothing is what its op is."""
    by_name = classify(name).category
    if by_name not in ("other", "matmul"):
        return by_name
    by_op = next((kind for kind, pattern in category_rules.BY_OP if re.match(pattern, op or "")), None)
    return by_op if by_op and (by_name == "other" or by_op == "convolution") else by_name


def collective_spelled(spelled: str) -> str | None:
    """As traces spell them: allreduce, _allgather_base, ncclAllReduce."""
    letters = re.sub("[^a-z]", "", spelled.lower())
    return next((kind for word, kind in category_rules.COLLECTIVE_WORDS.items() if word in letters), None)


def collective_of_op(name: str) -> str | None:
    """The collective that an op or a library's range runs. A matmul that also sends is mostly a matmul."""
    if _COLLECTIVE_OP.match(name) and "matmul" not in name:
        return collective_spelled(name)
    return None


def categories(gpu_ops: pl.DataFrame) -> pl.Series:
    """Of each kernel. Copies, memsets and graph runs have their kind."""
    keys = ["kind", "name", "op"]
    if len(gpu_ops) < _ROWS_WORTH_A_JOIN:
        return _categories_of_rows(gpu_ops)
    each = gpu_ops.select(keys).unique()
    each = each.with_columns(_categories_of_rows(each))
    return gpu_ops.select(keys).join(each, on=keys, how="left", nulls_equal=True, maintain_order="left")["category"]


def _categories_of_rows(gpu_ops: pl.DataFrame) -> pl.Series:
    rows = zip(*(gpu_ops[column].to_list() for column in ("kind", "name", "op")), strict=True)
    found = [category(name, op) if kind == "kernel" else kind for kind, name, op in rows]
    return pl.Series("category", found, pl.Categorical)


def each_is(kernel_names: pl.Series, quality: str) -> pl.Series:
    """A boolean attribute of `KernelClass`, for a whole column of names."""
    return per_name(kernel_names, lambda name: getattr(classify(name), quality), pl.Boolean)


@cache
def origin(name: str, api: str | None = None, op: str | None = None) -> str:
    """The library behind a kernel. Its launching call and innermost op decide where the name alone cannot."""
    function, parameters = names.split(name)
    qualified, _, arguments = function.partition("<")
    if qualified.endswith("device_kernel"):  # CUTLASS's entry point, which FlashAttention 3 uses too.
        qualified += "<" + "<".join(arguments.split("<")[:2])
    for library, pattern in _ORIGINS:
        if re.search(pattern, qualified):
            return library
    for library, mark in (("cuBLAS", "cublas"), ("cuDNN", "cudnn"), ("ATen", "at::native::")):
        if mark in arguments + parameters:
            return library
    api, op = api or "", op or ""
    if op.startswith("aten::"):
        known = (library for library, pattern in _OP_ORIGINS if re.match(pattern, op))
        return "other" if api.startswith("hip") else next(known, "other")
    # Triton's kernels are bare identifiers, and it launches them through the driver.
    return "Triton" if name.isidentifier() and _TRITON_LAUNCH.match(api) else "other"


def _first(rules: Sequence[tuple[str, str]], text: str) -> str | None:
    return next((meaning for meaning, pattern in rules if re.search(pattern, text)), None)
