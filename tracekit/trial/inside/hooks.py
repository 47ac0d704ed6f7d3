"""Where the watcher hears of a program: its optimizers, backward passes, loaders, graphs and frameworks."""

import functools
from collections import Counter
from types import ModuleType
from typing import Any

import torch
from torch import nn
from torch._compile import _disable_dynamo
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from tracekit.capture.inside.patching import Function, around, on_construction, when_imported
from tracekit.model.frameworks import Framework
from tracekit.trial.inside import places, samples
from tracekit.trial.inside.models import Models
from tracekit.trial.inside.watcher import Watcher
from tracekit.trial.messages import SAMPLED_STEPS, Kind, Precision

_FIRST_SCALE = 2.0**10
LIGHTNING_TRAINERS = ("lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer")
LIGHTNING_LOOPS = ("fit", "validate", "test", "predict")


def install(watcher: Watcher, models: Models) -> None:
    _Training(watcher, models)
    _watch_precision(watcher)
    _watch_loaders(watcher)
    _watch_compiled_work(watcher, models)
    _watch_generate(watcher, models)
    _watch_frameworks(watcher, models)


def _uncompiled(method: Function) -> Function:
    """For a hook that may be reached from a function that the program compiles."""
    return _disable_dynamo(lambda *args: method(*args))


class _Training:
    def __init__(self, watcher: Watcher, models: Models) -> None:
        self._watcher, self._models = watcher, models
        self._scaler: Any = None
        self._steps: Counter[int] = Counter()  # That each optimizer has begun.
        self._backwards = 0
        self._in_closure: Optimizer | None = None
        register_optimizer_step_pre_hook(_uncompiled(self._before_step))
        register_optimizer_step_post_hook(_uncompiled(self._after_step))
        after_backward = _uncompiled(self._after_backward)

        @around(Optimizer, "add_param_group")
        def add_param_group(plain: Function, *args: Any, **options: Any) -> None:
            watcher.facts.has_optimizer = True
            plain(*args, **options)

        @around(torch.amp.GradScaler, "scale")
        def scale(plain: Function, scaler: Any, *args: Any, **options: Any) -> Any:
            self._scaler = scaler
            return plain(scaler, *args, **options)

        @on_construction(torch.amp.GradScaler)
        def start_low(arguments: dict[str, Any]) -> None:
            """From its usual scale it would skip the very steps that are checked."""
            arguments["init_scale"] = min(arguments.get("init_scale", _FIRST_SCALE), _FIRST_SCALE)

        @around(torch.amp.GradScaler, "step")
        def step(plain: Function, scaler: Any, optimizer: Optimizer, *args: Any, **options: Any) -> Any:
            """A step that it skips still counts, as it does with a fused optimizer, which skips it by itself."""
            begun = self._steps.total()
            result = plain(scaler, optimizer, *args, **options)
            if self._steps.total() == begun:
                self._before_step(optimizer, (), {})
                self._after_step(optimizer, (), {})
            return result

        @around(torch.autograd, "backward")
        def backward(plain: Function, tensors: Any, *args: Any, **options: Any) -> None:
            plain(tensors, *args, **options)
            after_backward(tensors)

    def _after_backward(self, tensors: object) -> None:
        watcher, loss = self._watcher, next(samples.tensors_in(tensors), None)
        is_nested = torch._C._current_graph_task_id() != -1  # As reentrant checkpointing's is.
        if loss is None or is_nested or not watcher.is_active:
            return
        scale = getattr(self._scaler, "_scale", None)
        self._backwards += 1
        if watcher.wants_losses:
            watcher.note_loss(loss, scale)
        if self._in_closure:
            self._note_gradients(self._in_closure, scale)
        elif not watcher.facts.has_optimizer and self._backwards in SAMPLED_STEPS:
            watcher.note_gradients(0, self._backwards, self._models.parameters(), scale)
        if not watcher.has_seen(Kind.UPDATE):
            watcher.mark(Kind.BACKWARD, places.here(), loss.device)

    def _before_step(self, stepping: Optimizer, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        self._steps[id(stepping)] += 1
        if self._steps[id(stepping)] not in SAMPLED_STEPS or not self._watcher.is_active:
            return
        if options.get("closure") or any(map(callable, args[1:])):  # As in Lightning: the backward pass is to come.
            self._in_closure = stepping
        else:
            self._note_gradients(stepping, getattr(stepping, "grad_scale", None))

    def _note_gradients(self, stepping: Optimizer, scale: torch.Tensor | None) -> None:
        self._in_closure = None
        parameters = [each for group in stepping.param_groups for each in group["params"]]
        self._watcher.note_gradients(
            list(self._steps).index(id(stepping)), self._steps[id(stepping)], parameters, scale
        )

    def _after_step(self, stepping: Optimizer, args: object, options: object) -> None:
        if not self._watcher.is_active:
            return
        if self._in_closure:  # It had no backward pass in it.
            self._note_gradients(self._in_closure, None)
        firsts = [group["params"][0] for group in stepping.param_groups if group["params"]]
        self._watcher.mark(Kind.UPDATE, id(stepping), samples.device_of(firsts))


def _watch_precision(watcher: Watcher) -> None:
    @around(torch.autocast, "__init__")
    def construct(plain: Function, autocast: Any, *args: Any, **options: Any) -> None:
        plain(autocast, *args, **options)
        if not torch.compiler.is_compiling() and autocast._enabled and autocast.fast_dtype != torch.float32:
            watcher.computes_in(Precision.HALF)


def _watch_loaders(watcher: Watcher) -> None:
    @around(torch.utils.data.DataLoader, "__iter__")
    def iterate(plain: Function, loader: Any) -> Any:
        facts = watcher.facts
        facts.workers = max(facts.workers, loader.num_workers)
        facts.prefetched = max(facts.prefetched, loader.num_workers * (loader.prefetch_factor or 0))
        watcher.weights_are_drawn()
        return plain(loader)


def _watch_compiled_work(watcher: Watcher, models: Models) -> None:
    """A graph, or a function that the program compiles, hides the modules and optimizers in it."""

    @around(torch.cuda.CUDAGraph, "replay")
    def replay(plain: Function, graph: object) -> None:
        plain(graph)
        if not models.is_inside and places.called_by_user():
            kind = Kind.UPDATE if watcher.has_seen(Kind.UPDATE) else Kind.CALL
            watcher.mark(kind, id(graph), torch.device("cuda", torch.cuda.current_device()))

    @around(torch, "compile")
    def compile_function(plain: Function, model: Any = None, **options: Any) -> Any:
        compiled = plain(model, **options)
        if model is None or isinstance(model, nn.Module | type) or not places.called_by_user():
            return compiled

        @functools.wraps(compiled)
        def call(*args: Any, **keywords: Any) -> Any:
            if torch.compiler.is_compiling():
                return compiled(*args, **keywords)
            watcher.begin()
            return models.watched(id(compiled), compiled, *args, **keywords)

        return call


def _watch_generate(watcher: Watcher, models: Models) -> None:
    """Its results are the scores for each token: the tokens themselves change with the least rounding."""
    tokens: int | None = None  # So far, in the answer that is being checked.

    @when_imported("transformers.generation.utils")
    def watch_answers(module: ModuleType) -> None:
        @around(module.GenerationMixin, "generate")
        def generate(plain: Function, model: nn.Module, *args: Any, **options: Any) -> Any:
            nonlocal tokens
            if models.is_inside:
                return plain(model, *args, **options)
            if not models.has_met(model):
                models.prepare(model)
                models.leave_alone(model.modules())
                watcher.weights_are_drawn()
            tokens = 0 if watcher.wants_outputs else None
            answer = models.outermost(plain, model, *args, **options)
            tokens = None
            if not watcher.trains:
                watcher.mark(Kind.ANSWER, (id(model), places.here()), next(model.parameters()).device)
            return answer

        @around(module.LogitsProcessorList, "__call__")
        def process(plain: Function, processors: object, input_ids: Any, scores: Any, **options: Any) -> Any:
            nonlocal tokens
            if tokens is not None and watcher.wants_outputs:
                watcher.note_output(input_ids[..., -1] if tokens else input_ids, scores, follows=tokens > 0)
                tokens += 1
            return plain(processors, input_ids, scores, **options)


def _watch_frameworks(watcher: Watcher, models: Models) -> None:
    """Each wraps, copies or compiles a model, so that must be changed before they get it."""

    def note(owner: object, method: str, framework: Framework | None) -> None:
        @around(owner, method)
        def handed_over(plain: Function, instance: object, /, *args: Any, **options: Any) -> Any:
            if framework and framework.value not in watcher.facts.frameworks:
                watcher.facts.frameworks.append(framework.value)
            model = next((each for each in (*args, *options.values()) if isinstance(each, nn.Module)), None)
            if model is not None:
                models.prepare(model)
            return plain(instance, *args, **options)

    note(nn.parallel.DistributedDataParallel, "__init__", None)
    when_imported("transformers.trainer")(lambda module: note(module.Trainer, "__init__", Framework.TRAINER))

    @when_imported("accelerate.accelerator")
    def watch_accelerate(module: ModuleType) -> None:
        note(module.Accelerator, "prepare_model", Framework.ACCELERATE)

    @when_imported(*LIGHTNING_TRAINERS)
    def watch_lightning(module: ModuleType) -> None:
        for loop in LIGHTNING_LOOPS:
            note(module.Trainer, loop, Framework.LIGHTNING)

        @around(module.Strategy, "predict_step")
        def predict_step(plain: Function, strategy: object, *args: Any, **options: Any) -> Any:
            return models.watched("predict_step", plain, strategy, *args, **options)
