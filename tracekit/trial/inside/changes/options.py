"""Changes that a framework makes itself, given an option."""

import os
from copy import copy
from types import ModuleType
from typing import Any

import torch
from torch import nn

from tracekit.capture.inside.patching import Function, around, on_construction, when_imported
from tracekit.model.frameworks import Framework
from tracekit.trial.inside import places
from tracekit.trial.inside.changes.calls import WITH_GRAPHS, with_graphs
from tracekit.trial.inside.changes.data import more_workers
from tracekit.trial.inside.changes.maker import Maker
from tracekit.trial.inside.hooks import LIGHTNING_LOOPS, LIGHTNING_TRAINERS
from tracekit.trial.inside.models import is_compiled
from tracekit.trial.messages import Place

_OF_THE_MODEL = {"bf16", "compile", "graph"}


def make(maker: Maker) -> set[str]:
    """Returns the changes that need nothing more."""
    match maker.framework:
        case Framework.TRAINER:
            _for_trainer(maker)
            return {*_OF_THE_MODEL, "tf32", "workers", "pinned", "checkpointing"}
        case Framework.LIGHTNING:
            _for_lightning(maker)
            return _OF_THE_MODEL
        case Framework.ACCELERATE:
            _for_accelerate(maker)
            return _OF_THE_MODEL
        case Framework.GENERATE:
            _for_generate(maker)
            return {*_OF_THE_MODEL, "static_cache"}
    return set()


def _for_trainer(maker: Maker) -> None:
    written_at: list[Place | None] = [None]  # Each TrainingArguments.

    @when_imported("transformers.training_args")
    def set_arguments(module: ModuleType) -> None:
        @around(module.TrainingArguments, "__post_init__")
        def post_init(plain: Function, arguments: Any) -> None:
            _set_training_arguments(maker, arguments)
            written_at.append(places.here())
            plain(arguments)

    @when_imported("transformers.trainer")
    def set_workers(module: ModuleType) -> None:
        """How many it may have depends on the dataset, which the arguments do not know."""

        @on_construction(module.Trainer)
        def add_workers(given: dict[str, Any]) -> None:
            if "workers" in maker.changes and (arguments := given.get("args")):
                now = arguments.dataloader_num_workers
                if (more := more_workers(now, given.get("train_dataset"))) > now:
                    arguments.dataloader_num_workers = more
                    maker.made_at(written_at[-1], "workers", "counted", workers=more)


def _set_training_arguments(maker: Maker, arguments: Any) -> None:
    def change(name: str, case: str | None = None, **values: object) -> None:
        if name in maker.changes and any(getattr(arguments, key) != value for key, value in values.items()):
            vars(arguments).update(values)
            maker.made_here(name, case)

    if not arguments.fp16 and (maker.on_gpu or arguments.use_cpu):
        change("bf16", bf16=True)
    elif not arguments.fp16:
        change("bf16", "on_cpu", bf16=True, use_cpu=True)
    if with_graphs(maker):
        change("graph", torch_compile=True, torch_compile_mode=WITH_GRAPHS)
    else:
        change("compile", torch_compile=True)
    if maker.on_gpu:
        change("tf32", tf32=True)
    if maker.on_gpu and isinstance(config := arguments.accelerator_config or {}, dict):
        change("pinned", dataloader_pin_memory=True, accelerator_config=config | {"non_blocking": True})
    if arguments.optim == "adamw_torch":
        change("fused_optimizer", "adamw", optim="adamw_torch_fused")
    if getattr(arguments, "activation_checkpointing", None):  # The newer name overrules the older.
        change("no_checkpointing", "newer_option", activation_checkpointing=False)
    elif arguments.gradient_checkpointing:
        change("no_checkpointing", gradient_checkpointing=False)
    else:
        change("checkpointing", gradient_checkpointing=True)
    change("empty_cache", "option", torch_empty_cache_steps=None)


def _for_lightning(maker: Maker) -> None:
    def set_options(arguments: dict[str, Any]) -> None:
        if "bf16" in maker.changes and arguments.get("precision") in (None, 32, "32", "32-true"):
            arguments["precision"] = "bf16-mixed"
            maker.made_here("bf16")
        for name, option in (("anomaly_mode", "detect_anomaly"), ("autotuning", "benchmark")):
            if name in maker.changes and arguments.pop(option, None):
                maker.made_here(name)

    def compile_networks(plain: Function, trainer: object, model: Any = None, *args: Any, **options: Any) -> Any:
        """Not the whole LightningModule: the compiler fails on `self.log`."""
        if isinstance(model, nn.Module) and not is_compiled(model):
            maker.models.prepare(model)
            for path, network in _networks(model):
                network.forward = torch.compile(network.forward, mode=WITH_GRAPHS if with_graphs(maker) else None)
                maker.made_to(model, "graph" if with_graphs(maker) else "compile", "forward", part=path)
        return plain(trainer, model, *args, **options)

    when_imported(*LIGHTNING_TRAINERS)(lambda module: on_construction(module.Trainer)(set_options))
    if "compile" in maker.changes or with_graphs(maker):

        @when_imported(*LIGHTNING_TRAINERS)
        def change_loops(module: ModuleType) -> None:
            for loop in LIGHTNING_LOOPS:
                around(module.Trainer, loop)(compile_networks)


def _networks(task: nn.Module) -> list[tuple[str, nn.Module]]:
    """What the steps of a LightningModule may call, each with the path to it. Its own forward covers single layers."""

    def has_forward(module: nn.Module) -> bool:
        return type(module).forward is not nn.Module.forward

    has_own = not type(task).forward.__module__.endswith("core.module")  # Where Lightning has its placeholder.
    children = [(f".{name}", child) for name, child in task.named_children() if list(child.parameters())]
    networks = [(path, child) for path, child in children if has_forward(child) and (child._modules or not has_own)]
    return [*networks, ("", task)] if has_own else networks


def _for_accelerate(maker: Maker) -> None:
    @when_imported("accelerate.accelerator")
    def change_accelerator(module: ModuleType) -> None:
        @on_construction(module.Accelerator)
        def set_options(arguments: dict[str, Any]) -> None:
            def is_off(option: str) -> bool:
                """`accelerate launch` passes its options on in variables."""
                return (
                    str(arguments.get(option) or os.environ.get(f"ACCELERATE_{option.upper()}", "no")).lower() == "no"
                )

            if "bf16" in maker.changes and is_off("mixed_precision"):
                arguments["mixed_precision"] = "bf16"
                maker.made_here("bf16")
            if with_graphs(maker):
                arguments.pop("dynamo_backend", None)
                arguments["dynamo_plugin"] = module.TorchDynamoPlugin(backend="inductor", mode=WITH_GRAPHS)
                maker.made_here("graph")
            elif "compile" in maker.changes and is_off("dynamo_backend") and not arguments.get("dynamo_plugin"):
                arguments["dynamo_backend"] = "inductor"
                maker.made_here("compile")
            config = copy(arguments.get("dataloader_config")) or module.DataLoaderConfiguration()
            if "pinned" in maker.changes and maker.on_gpu and not config.non_blocking:
                config.non_blocking = True
                arguments["dataloader_config"] = config
                maker.made_here("pinned", "loader_pins")


def _for_generate(maker: Maker) -> None:
    """With a static cache it compiles the model, with CUDA graphs."""
    if names := [name for name in ("static_cache", "compile", "graph") if name in maker.changes]:
        static_cache(maker, names)
    if "bf16" not in maker.changes:
        return

    @when_imported("transformers.modeling_utils")
    def load_in_bf16(module: ModuleType) -> None:
        plain = module.PreTrainedModel.from_pretrained.__func__

        def from_pretrained(kind: type, *args: Any, **options: Any) -> Any:
            given = [options.pop(name, None) for name in ("dtype", "torch_dtype")]
            if not {"bfloat16", "float16"} & {str(dtype).removeprefix("torch.") for dtype in given}:
                given = [torch.bfloat16]
                maker.made_here("bf16")
            return plain(kind, *args, **options, dtype=next(filter(None, given)))

        module.PreTrainedModel.from_pretrained = classmethod(from_pretrained)

    def cast(model: nn.Module) -> None:
        if all(weight.dtype == torch.float32 for weight in model.parameters()):
            model.to(torch.bfloat16)
            maker.made_to(model, "bf16", "cast")

    maker.models.preparers.append(cast)


def static_cache(maker: Maker, names: list[str] | None = None) -> None:
    @when_imported("transformers.generation.utils")
    def change_generate(module: ModuleType) -> None:
        @around(module.GenerationMixin, "generate")
        def generate(plain: Function, model: Any, *args: Any, **options: Any) -> Any:
            config = options.get("generation_config") or model.generation_config
            if options.get("cache_implementation", config.cache_implementation) != "static":
                options["cache_implementation"] = "static"
                for name in names or ["static_cache"]:
                    maker.made_here(name)
            return plain(model, *args, **options)
