"""Changes to how a plain loop calls its models."""

from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from tracekit.capture.inside.patching import Function, around
from tracekit.trial.inside import places, samples
from tracekit.trial.inside.changes.maker import Maker
from tracekit.trial.inside.models import is_compiled

WITH_GRAPHS = "reduce-overhead"


def with_graphs(maker: Maker) -> bool:
    return "graph" in maker.changes and maker.on_gpu


def compiled(maker: Maker) -> None:
    if not with_graphs(maker):
        _compile_models(maker, "compile", None, None)


def graph(maker: Maker) -> None:
    """By the compiler. To capture a whole step takes an edit."""
    if not with_graphs(maker):
        return
    _compile_models(maker, "graph", "compiled", WITH_GRAPHS)

    def add_mode(plain: Function, *args: Any, **options: Any) -> Any:
        if places.called_by_user() and options.get("mode") in (None, "default") and not options.get("options"):
            options["mode"] = WITH_GRAPHS
            maker.made_here("graph", "mode")
        return plain(*args, **options)

    around(torch, "compile")(add_mode)
    around(nn.Module, "compile")(add_mode)


def _compile_models(maker: Maker, change: str, case: str | None, mode: str | None) -> None:
    def wrap(model: nn.Module, call: Function) -> Function:
        if is_compiled(model):
            return call
        maker.made_to(model, change, case)
        return torch.compile(model, mode=mode)

    maker.models.wrappers.append(wrap)


def bf16(maker: Maker) -> None:
    """Around each call of a model. What follows it, such as a loss that autocast refuses, stays in fp32."""

    def wrap(model: nn.Module, call: Function) -> Function:
        weight = next((each for each in model.parameters() if each.dtype == torch.float32), None)
        if weight is None:
            return call
        told: set[object] = set()

        def in_bf16(*args: Any, **options: Any) -> Any:
            device = weight.device.type
            if torch.is_autocast_enabled(device):
                return call(*args, **options)
            with torch.autocast(device, torch.bfloat16):
                output = call(*args, **options)
            case = _how_to_cast(output)
            if (place := places.here()) not in told:
                told.add(place)
                maker.made_here("bf16", case, places.name_here(model), device=device)
            if case == "one_output":  # A tree's map would cost as much as several launches.
                return output.float()
            return output if case == "no_cast" else tree_map_only(torch.Tensor, _in_fp32, output)

        return in_bf16

    maker.models.wrappers.append(wrap)


def _how_to_cast(output: object) -> str:
    """A model that gives its own loss gives it in fp32, and nobody may need its logits."""
    tensors = list(samples.tensors_in(output))
    has_loss = any(not each.dim() and each.requires_grad and each.dtype == torch.float32 for each in tensors)
    if has_loss or all(each.dtype != torch.bfloat16 for each in tensors):
        return "no_cast"
    return "one_output" if isinstance(output, torch.Tensor) else "several_outputs"


def _in_fp32(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor
