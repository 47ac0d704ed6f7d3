"""Changes to a model's own modules and weights."""

import itertools
import sys
from collections.abc import Iterator
from functools import partial
from types import ModuleType
from typing import Any

import torch
import torch.utils.checkpoint
from torch import nn

from tracekit.capture.inside.patching import Function, around, when_imported
from tracekit.trial.inside import places
from tracekit.trial.inside.changes.maker import Maker

_LAYOUTS = {4: torch.channels_last, 5: torch.channels_last_3d}
_FP8_MULTIPLE, _FP8_SMALLEST = 16, 256
_ENABLING = ("gradient_checkpointing_enable", "activation_checkpointing_enable")  # Newer transformers has both.
_OF_CHECKPOINT = ("use_reentrant", "context_fn", "determinism_check", "debug", "early_stop", "preserve_rng_state")


def channels_last(maker: Maker) -> None:
    def convert(model: nn.Module) -> None:
        weights = [each for each in model.parameters() if not nn.parameter.is_lazy(each) and each.dim() in _LAYOUTS]
        if all(weight.is_contiguous(memory_format=_LAYOUTS[weight.dim()]) for weight in weights):
            return
        if all(weight.dim() == 4 for weight in weights):
            model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            maker.made_to(model, "channels_last", "only_images")
            return
        for weight in weights:
            weight.data = weight.data.to(memory_format=_LAYOUTS[weight.dim()])
        maker.made_to(model, "channels_last")

    maker.models.preparers.append(convert)


def fp8(maker: Maker) -> None:
    def is_large(linear: nn.Linear, name: str) -> bool:
        sizes = linear.in_features, linear.out_features
        return "head" not in name and min(sizes) >= _FP8_SMALLEST and all(size % _FP8_MULTIPLE == 0 for size in sizes)

    def convert(model: nn.Module) -> None:
        linears = [(module, name) for name, module in model.named_modules() if name and isinstance(module, nn.Linear)]
        if maker.trains and any(is_large(*linear) for linear in linears):
            from torchao.float8 import convert_to_float8_training

            convert_to_float8_training(model, module_filter_fn=is_large)
            maker.made_to(model, "fp8")
        elif linears and not maker.trains:
            from torchao.quantization import Float8DynamicActivationFloat8WeightConfig, quantize_

            quantize_(model, Float8DynamicActivationFloat8WeightConfig())
            maker.made_to(model, "fp8", "inference")

    maker.models.preparers.append(convert)


def checkpointing(maker: Maker) -> None:
    def recompute(model: Any) -> None:
        if getattr(model, "supports_gradient_checkpointing", False):
            if not model.is_gradient_checkpointing:
                model.gradient_checkpointing_enable({"use_reentrant": False})
                maker.made_to(model, "checkpointing", "transformers")
            return
        for path, layers in _repeated_layers(model, ""):
            for layer in layers:
                layer.forward = partial(torch.utils.checkpoint.checkpoint, layer.forward, use_reentrant=False)
            maker.made_to(model, "checkpointing", "each_layer", layers=path)

    maker.models.preparers.append(recompute)


def _repeated_layers(module: nn.Module, path: str) -> Iterator[tuple[str, list[nn.Module]]]:
    """The outermost runs of like layers, each with the expression that leads to it from the model."""
    if not isinstance(module, nn.ModuleList | nn.Sequential):
        for name, child in module.named_children():
            yield from _repeated_layers(child, path if name == "_orig_mod" else f"{path}.{name}")
        return
    start = 0
    for _, alike in itertools.groupby(module, type):
        layers = list(alike)
        end = start + len(layers)
        if len(layers) == 1:
            yield from _repeated_layers(layers[0], f"{path}[{start}]")
        elif any(True for _ in layers[0].parameters()):
            yield path if len(layers) == len(module) else f"{path}[{start}:{end}]", layers
        start = end


def no_checkpointing(maker: Maker) -> None:
    def tell() -> bool:
        maker.made_at(places.being_compiled() or places.here(), "no_checkpointing")
        return True

    vars(tell)["_dynamo_marked_constant"] = True  # The compiler then runs it, and does not trace it.

    def checkpoint(function: Function, *args: Any, **options: Any) -> Any:
        tell()
        return function(*args, **{name: value for name, value in options.items() if name not in _OF_CHECKPOINT})

    sys.modules["torch.utils.checkpoint"].checkpoint = checkpoint  # type: ignore[attr-defined]

    @when_imported("torch._dynamo.variables.builder")
    def hide_from_compiler(module: ModuleType) -> None:
        """It would take whatever has that name for the real one."""
        module.is_utils_checkpoint = lambda function: False  # type: ignore[attr-defined]

    @when_imported("transformers.modeling_utils")
    def never_enable(module: ModuleType) -> None:
        def enable(plain: Function, *args: Any, **options: Any) -> None:
            maker.made_here("no_checkpointing", "transformers", method=plain.__name__)

        for method in _ENABLING:
            if hasattr(module.PreTrainedModel, method):
                around(module.PreTrainedModel, method)(enable)
