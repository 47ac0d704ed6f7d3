"""Has PyTorch mark each op for nsys, with its shapes, from the moment that the program imports it.

nsys's own `--pytorch` does so too, but starts CUDA in the import. The program could then no longer choose its GPU by
CUDA_VISIBLE_DEVICES, or fork a worker that uses one.
"""

import atexit
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType

from tracekit.capture.inside.patching import when_imported


def start() -> None:
    @when_imported("torch")
    def mark_ops(torch: ModuleType) -> None:
        if torch.version.cuda is None:  # Only a build for CUDA has NVTX.
            return
        marking = torch.autograd.profiler.emit_nvtx(record_shapes=True)
        with _without_starting(torch.cuda):
            marking.__enter__()

        @atexit.register
        def stop() -> None:
            with suppress(RuntimeError), _without_starting(torch.cuda):  # Another thread may have imported it.
                marking.__exit__(None, None, None)


@contextmanager
def _without_starting(cuda: ModuleType) -> Iterator[None]:
    """`emit_nvtx` waits for the GPU as it begins and ends."""
    synchronize = cuda.synchronize
    if not cuda.is_initialized():
        vars(cuda)["synchronize"] = lambda: None
    try:
        yield
    finally:
        vars(cuda)["synchronize"] = synchronize
