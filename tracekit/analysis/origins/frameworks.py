"""Which framework a program's author works in."""

import re

from tracekit.analysis.frames import names_in
from tracekit.analysis.linking.links import Links
from tracekit.model.frameworks import Framework
from tracekit.model.schema import Recording

# The files that run each framework's loop. Its other files are also called by programs that only borrow a part.
_BY_FRAMES = {
    Framework.VLLM: r"vllm/(v1|engine|worker)/",
    Framework.SGLANG: r"sglang/srt/(managers|model_executor)/",
    Framework.TENSORRT_LLM: r"tensorrt_llm/(_torch/pyexecutor|executor|runtime)/",
    Framework.TRAINER: r"transformers/trainer\.py",
    Framework.LIGHTNING: r"(lightning/pytorch|pytorch_lightning)/(loops|trainer)/",
    Framework.GENERATE: r"transformers/generation/utils\.py",
    Framework.ACCELERATE: r"accelerate/accelerator\.py",
}
# Ranges, ops and kernels. The first match wins: engines borrow vLLM's kernels, and all of them TensorRT-LLM's.
_BY_NAMES = {
    Framework.SGLANG: r"^(sglang|sgl_kernel)::|^step\[(DECODE|EXTEND|MIXED) |^write_req_to_token_pool",
    Framework.TENSORRT_LLM: r"^trtllm::|^\[Executor\] _forward_step",
    Framework.VLLM: r"^vllm::|^execute_(\d+_)?context_\d+\(|vllm::(reshape|concat)_and_cache",
    Framework.LIGHTNING: r"^\[pl\]\[|^\[(Strategy|LightningModule)\]",
}
# generate has no range. These are its tests for the end of each sequence, which follow the model.
_OPS_OF_GENERATE = {"aten::embedding", "aten::isin", "aten::bitwise_or", "aten::bitwise_not", "aten::bitwise_and"}
# Where no ops were recorded, their kernels, and that which reads the embedding of a few tokens.
_KERNELS_OF_GENERATE = [
    "indexSelectSmallIndex",
    "BitwiseOrFunctor<bool>",
    "bitwise_not_kernel",
    "BitwiseAndFunctor<long>",
]
_OF_TRAINING = (
    r"^Optimizer\.step#|^autograd::engine::evaluate_function|nll_loss_backward|SoftMaxBackward|Fused(Adam|Sgd)"
)
_XLA_KERNEL = r"^(loop|input)_\w+_fusion(_\d+)?$"


def detect(recording: Recording, links: Links) -> Framework:
    """By its stacks, or else by what a capture noted to be in use, or else by its names."""
    noted = [framework for framework in Framework if recording.notes and framework.value in recording.notes.frameworks]
    names = links.names
    if not links.is_pytorch and (links.is_jax or Framework.JAX in noted or _any(_XLA_KERNEL, names)):
        return Framework.JAX
    frames = ["/" + frame.replace("\\", "/") for frame in names_in(recording.python_calls["name"])]
    found = [framework for framework, file in _BY_FRAMES.items() if _any(f"/{file}", frames)]
    if not frames:
        found = [framework for framework in _BY_FRAMES if framework in noted]
    found += [framework for framework, name in _BY_NAMES.items() if _any(name, names)]
    if not frames and (set(names) >= _OPS_OF_GENERATE or all(_any(kernel, names) for kernel in _KERNELS_OF_GENERATE)):
        found.append(Framework.GENERATE)
    if _any(_OF_TRAINING, names):  # A trainer that also generates, as in reinforcement learning.
        found = [framework for framework in found if not framework.is_engine and framework is not Framework.GENERATE]
    if found:
        return found[0]
    return Framework.PYTORCH if links.is_pytorch else Framework.NATIVE


def _any(pattern: str, names: list[str]) -> bool:
    if not names:  # Spare compiling it.
        return False
    return any(map(re.compile(pattern).search, names))
