"""Finds the models: the modules with parameters that are called from outside any other.

`Module.__call__` runs `_compiled_call_impl` if a module has one, and neither copies nor checkpoints keep it. So the
class gets one that meets each module at its first call. A model then has ours, and all other modules none: they run,
and compile, as if we were not there.
"""

import threading
import weakref
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from tracekit.capture.inside.patching import Function, around
from tracekit.trial.inside import places, samples, seeds
from tracekit.trial.inside.watcher import Watcher
from tracekit.trial.messages import Kind, Precision

_SLOT = "_compiled_call_impl"


def is_compiled(model: nn.Module) -> bool:
    """In whole or in part. To be asked before the model has our call."""

    def is_itself(module: nn.Module) -> bool:
        has_compiled_forward = hasattr(vars(module).get("forward"), "_torchdynamo_orig_callable")
        return "_orig_mod" in module._modules or bool(vars(module).get(_SLOT)) or has_compiled_forward

    return any(map(is_itself, model.modules()))


class _Nesting(threading.local):
    inside = False


class Models:
    def __init__(self, watcher: Watcher) -> None:
        self.preparers: list[Callable[[nn.Module], None]] = []  # Each changes a model in place, before it first runs.
        self.wrappers: list[Callable[[nn.Module, Function], Function]] = []  # Each changes how it is called.
        self._watcher = watcher
        self._nesting = _Nesting()
        self._prepared: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
        setattr(nn.Module, _SLOT, lambda module, /, *args, **options: self._first_call(module, *args, **options))

        @around(nn.Module, "compile")
        def compile_in_place(plain: Function, module: nn.Module, /, *args: Any, **options: Any) -> None:
            plain(module, *args, **options)
            vars(module)[_SLOT] = partial(self._first_call_of_compiled, module, vars(module)[_SLOT])

    def parameters(self) -> list[torch.Tensor]:
        return [each for module in self._prepared.values() for each in module.parameters(recurse=False)]

    @property
    def is_inside(self) -> bool:
        return self._nesting.inside

    def has_met(self, module: nn.Module) -> bool:
        return _SLOT in vars(module)

    def prepare(self, model: nn.Module) -> None:
        """Each model is changed once, however it is wrapped later."""
        self._watcher.begin()
        if (order := self._watcher.order).nudge:  # Each time, since a framework may load a checkpoint in between.
            seeds.nudge(model.parameters(), order.nudge, order.nudge_seed)
        if any(id(module) not in self._prepared for module in model.modules() if module._parameters):
            for prepare in self.preparers:
                prepare(model)
        self._prepared.update((id(module), module) for module in model.modules())
        self._watcher.facts.parameters = sum(each.numel() for each in self.parameters() if not is_lazy(each))
        self._watcher.note_dtypes(model.parameters())
        if any("Float8" in type(each).__name__ for each in (*model.modules(), *model.parameters())):
            self._watcher.computes_in(Precision.FP8)
        if any(isinstance(module, nn.modules.conv._ConvNd | nn.RNNBase) for module in model.modules()):
            self._watcher.uses_cudnn = True

    def leave_alone(self, modules: Iterable[nn.Module]) -> None:
        for module in modules:
            slot = vars(module).setdefault(_SLOT, None)
            if isinstance(slot, partial) and slot.func == self._first_call_of_compiled:
                vars(module)[_SLOT] = slot.args[1]

    def outermost(self, call: Function, /, *args: Any, **options: Any) -> Any:
        """Run it so that no module inside counts as a model."""
        was_inside, self._nesting.inside = self._nesting.inside, True
        try:
            return call(*args, **options)
        finally:
            self._nesting.inside = was_inside

    def _first_call_of_compiled(self, module: nn.Module, compiled: Function, /, *args: Any, **options: Any) -> Any:
        if torch.compiler.is_compiling():
            return module._call_impl(*args, **options)
        vars(module)[_SLOT] = compiled
        return self._first_call(module, *args, **options)

    def _first_call(self, module: nn.Module, /, *args: Any, **options: Any) -> Any:
        if torch.compiler.is_compiling():
            return module._call_impl(*args, **options)
        plain = vars(module).setdefault(_SLOT, None)
        if not self._nesting.inside and next(module.parameters(), None) is not None:
            self.prepare(module)
            self.leave_alone(module.modules())
            self._watcher.weights_are_drawn()
            call: Function = module._wrapped_call_impl
            for wrap in self.wrappers:
                call = wrap(module, call)
            vars(module)[_SLOT] = partial(self._call_model, module, plain, call)
        return module._wrapped_call_impl(*args, **options)

    def _call_model(
        self, model: nn.Module, plain: Function | None, call: Function, /, *args: Any, **options: Any
    ) -> Any:
        if torch.compiler.is_compiling():
            return model._call_impl(*args, **options)
        ours, vars(model)[_SLOT] = vars(model)[_SLOT], plain
        try:
            return self.watched(id(model), call, *args, **options)
        finally:
            if ours is not plain:  # Another thread is in it too.
                vars(model)[_SLOT] = ours

    def watched(self, source: Hashable, call: Function, /, *args: Any, **options: Any) -> Any:
        """Run a model's call, which is a step unless the program trains."""
        watcher = self._watcher
        if self._nesting.inside or watcher.has_seen(Kind.UPDATE) or not watcher.is_active:
            return self.outermost(call, *args, **options)
        given, wants_outputs = (args, options), watcher.wants_outputs
        stream = seeds.stream() if watcher.in_first_step else None
        output = self.outermost(call, *args, **options)
        tensors = list(samples.tensors_in((output, given)))
        if stream is not None:
            watcher.note_first_call(given, draws=seeds.stream() != stream)
        is_trained = watcher.facts.has_optimizer and any(tensor.requires_grad for tensor in tensors)
        if wants_outputs and not is_trained:
            watcher.note_output(given, output, follows=watcher.has_seen(Kind.CALL))
        if not watcher.trains:
            lines = tuple((frame.f_code, frame.f_lineno) for frame in places.user_frames())
            watcher.mark(Kind.CALL, (source, lines), samples.device_of(tensors))
        return output
