"""What a program is written with, which decides the words and the code of its advice.

The hook in the user's Python imports this, so it needs only the standard library.
"""

from enum import Enum
from typing import NamedTuple

ACCUMULATE_GRAD = "torch::autograd::AccumulateGrad"  # The op in which a parameter's gradient arrives.


class Framework(Enum):
    """Where a program shows several, the first is the one whose options its author sets."""

    VLLM = "vllm"
    SGLANG = "sglang"
    TENSORRT_LLM = "tensorrt_llm"
    TRAINER = "trainer"  # Hugging Face's.
    LIGHTNING = "lightning"
    GENERATE = "generate"  # That of transformers.
    ACCELERATE = "accelerate"
    PYTORCH = "pytorch"
    JAX = "jax"
    NATIVE = "native"  # CUDA or HIP with no framework that we know.

    @property
    def is_engine(self) -> bool:
        """Its user sets flags, and does not edit the model or the loop."""
        return self in (Framework.VLLM, Framework.SGLANG, Framework.TENSORRT_LLM)

    @property
    def writes_pytorch(self) -> bool:
        return not self.is_engine and self not in (Framework.JAX, Framework.NATIVE)

    @property
    def may_have_loader(self) -> bool:
        return self.writes_pytorch and self is not Framework.GENERATE


class Platform(NamedTuple):
    framework: Framework = Framework.PYTORCH
    on_amd: bool = False
