"""Marks whatever may end a step, notes the first results, and records a few steps when told to.

Which marks do end a step is for tracekit to say, which has them all.
"""

import atexit
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from tracekit.errors import TracekitError
from tracekit.trial.inside import places, samples, seeds
from tracekit.trial.inside.channel import Channel
from tracekit.trial.messages import (
    CHECKED_STEPS,
    RECORDING,
    Gradients,
    Kind,
    Loss,
    Mark,
    Message,
    Order,
    Output,
    Precision,
    Recorded,
)

_GRADIENT_ELEMENTS, _OUTPUT_ELEMENTS = 128, 512
_CHECKED_ANSWERS, _MOST_CALLS = 2, 256
_TRAINING = r"\.backward\(|\.fit\(|[tT]rainer\.train\("
_HALVES = (torch.float16, torch.bfloat16)


class Watcher:
    def __init__(self, order: Order, channel: Channel) -> None:
        self.channel, self.facts = channel, channel.facts
        self.order = order
        self._keys: dict[Kind, dict[Hashable, str]] = {kind: {} for kind in Kind}
        self._counts: Counter[str] = Counter()
        self._last_event: dict[torch.device, tuple[Any, int]] = {}  # And its time.
        self._outputs = 0
        self._has_sampled = False  # The gradients, since the last mark.
        self.uses_cudnn = False
        self._has_switched_seed = not order.other_seed
        self._recording: ExitStack | None = None

    @property
    def is_active(self) -> bool:
        """Not where operations are only noted, to be run later, nor in a loader's worker."""
        is_capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
        is_traced = torch._C._is_tracing() or torch._C._are_functorch_transforms_active()
        return not (is_capturing or is_traced or torch.utils.data.get_worker_info())

    def has_seen(self, kind: Kind) -> bool:
        return bool(self._keys[kind])

    @property
    def trains(self) -> bool:
        return self.has_seen(Kind.UPDATE) or self.has_seen(Kind.BACKWARD)

    @property
    def in_first_step(self) -> bool:
        if not self.facts.has_optimizer:
            return not self._counts
        return not self.has_seen(Kind.UPDATE) and self._counts.total() < _MOST_CALLS  # It may never be used.

    @property
    def wants_losses(self) -> bool:
        kind = Kind.UPDATE if self.facts.has_optimizer else Kind.BACKWARD
        return self._most(kind) < CHECKED_STEPS and not self._recording

    @property
    def wants_outputs(self) -> bool:
        has_enough = self._most(Kind.CALL) >= CHECKED_STEPS or self._most(Kind.ANSWER) >= _CHECKED_ANSWERS
        return not (self.trains or has_enough or self._outputs >= _MOST_CALLS or self._recording)

    def _most(self, kind: Kind) -> int:
        return max((self._counts[key] for key in self._keys[kind].values()), default=0)

    def begin(self) -> None:
        """A model is about to run."""
        self.facts.began_ns = self.facts.began_ns or time.monotonic_ns()

    def weights_are_drawn(self) -> None:
        if not self._has_switched_seed:
            self._has_switched_seed = True
            seeds.switch_to(self.order.other_seed)

    def computes_in(self, precision: Precision) -> None:
        if precision is not self.facts.precision:
            self.facts.precision = self.facts.precision.coarser(precision)

    def note_dtypes(self, tensors: Iterable[torch.Tensor]) -> None:
        if any(tensor.dtype in _HALVES for tensor in tensors):
            self.computes_in(Precision.HALF)

    def note_first_call(self, given: object, *, draws: bool) -> None:
        self.facts.model_draws |= draws
        self.facts.first_step_rows += next((each.size(0) for each in samples.tensors_in(given) if each.dim()), 0)

    def note_loss(self, loss: torch.Tensor, scale: torch.Tensor | None) -> None:
        if taken := samples.take(loss.detach().sum(), 1, scale):
            stream = seeds.stream()
            self.channel.send_after(loss.device, lambda: Loss(taken.read().values[0], stream))

    def note_gradients(
        self, optimizer: int, nth_step: int, parameters: list[torch.Tensor], scale: torch.Tensor | None
    ) -> None:
        gradients = [samples.take(parameter.grad, _GRADIENT_ELEMENTS, scale) for parameter in parameters]
        weights = [samples.take(each if each.grad is not None else None, _GRADIENT_ELEMENTS) for each in parameters]
        self._has_sampled = True
        self._send_once_copied(
            parameters, lambda: Gradients(optimizer, nth_step, samples.read(gradients), samples.read(weights))
        )

    def note_output(self, given: object, output: object, *, follows: bool) -> None:
        tensors = list(samples.tensors_in(output))
        integers = [each for each in samples.tensors_in(given) if each.dtype in (torch.int32, torch.int64)]
        taken, tokens = (samples.take_each(each, _OUTPUT_ELEMENTS) for each in (tensors, integers))
        stream = seeds.stream()
        self.note_dtypes(tensors)
        self._outputs += 1
        self._send_once_copied(
            tensors + integers,
            lambda: Output([each.read() for each in taken], stream, [each.read() for each in tokens], follows),
        )

    def _send_once_copied(self, tensors: list[torch.Tensor], message: Callable[[], Message]) -> None:
        *others, last = {tensor.device for tensor in tensors if tensor.is_cuda} or {torch.device("cpu")}
        for device in others:
            torch.cuda.synchronize(device)
        self.channel.send_after(last, message)

    def mark(self, kind: Kind, source: Hashable, device: torch.device) -> None:
        keys = self._keys[kind]
        key = keys.setdefault(source, f"{kind.value} {len(keys)}")
        self._counts[key] += 1
        if self._counts[key] == 1:
            self._note_process(device)
        if self._has_sampled:  # To hand the samples over takes long, and this step is not timed.
            self._has_sampled = False
            self.channel.flush(wait=True)
        if self._recording is None:
            self._send_mark(kind, key, device)
        window = self.order.window
        if window and window.key == key and self._counts[key] == window.after:
            self._start_recording()
        elif window and window.key == key and self._counts[key] == window.after + window.steps:
            self._stop_recording()

    def _send_mark(self, kind: Kind, key: str, device: torch.device) -> None:
        host_ns, compilations = time.monotonic_ns(), _compilations()
        place = places.here() if self._counts[key] == 1 else None

        def message() -> Mark:
            return Mark(kind, key, self._device_ns(device, event, host_ns), compilations, place)

        event = self.channel.send_after(device, message)
        if self._counts[key] <= CHECKED_STEPS:  # A forked process that ends runs no exit handler.
            self.channel.flush(wait=False)
        self.channel.flush_if_due()

    def _device_ns(self, device: torch.device, event: Any, host_ns: int) -> int:
        """The host may be many steps ahead of a GPU, so the GPU's clock goes on from the first mark."""
        if event is None:
            return host_ns
        time_ns = host_ns
        if device in self._last_event:
            earlier, earlier_ns = self._last_event[device]
            time_ns = earlier_ns + round(earlier.elapsed_time(event) * 1e6)
        self._last_event[device] = event, time_ns
        return time_ns

    def _note_process(self, device: torch.device) -> None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            self.facts.rank = torch.distributed.get_rank()
        elif os.environ.get("RANK", "").isdecimal():
            self.facts.rank = int(os.environ["RANK"])
        self.facts.may_train |= places.source_has(_TRAINING)
        if device.type == "cuda" and (matmuls_take_tf32() or self.uses_cudnn):  # It takes TF32 unless told not to.
            self.computes_in(Precision.TF32)

    def _start_recording(self) -> None:
        from tracekit.capture.record.block import record

        self.channel.flush(wait=True)
        self._recording = ExitStack()
        atexit.register(self._stop_recording)
        sys.path.append(str(Path(__file__).parents[3]))  # The profiler then names our frames as a library's.
        try:
            self._recording.enter_context(record(self.channel.folder / RECORDING))
        except (TracekitError, RuntimeError) as error:
            self._recording = None
            self.channel.send(Recorded(0, str(error)))
        finally:
            sys.path.pop()

    def _stop_recording(self) -> None:
        if self._recording and (window := self.order.window):
            self._recording.close()
            self.channel.send(Recorded(self._counts[window.key] - window.after))


def matmuls_take_tf32() -> bool:
    """Once a program has set the newer flag, to read the older one raises."""
    matmul = torch.backends.cuda.matmul
    return bool(matmul.fp32_precision == "tf32" if hasattr(matmul, "fp32_precision") else matmul.allow_tf32)


def _compilations() -> int:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", None)
    return int(counters["stats"]["unique_graphs"]) if counters else 0
