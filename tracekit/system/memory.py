"""How the command line and tracekit's workers manage memory. These settings hold for the whole process."""

import ctypes
import gc
import os
import sys

# glibc's M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX. Left to itself it keeps freed arrays of up to 32 MB, in a
# heap for each thread, and yet hands a worker's buffers back after every job.
_GLIBC = {-1: 32 << 20, -3: 4 << 20, -8: 1}


def tune() -> None:
    """Before polars is imported."""
    gc.set_threshold(200_000)  # Imports and decoding make many objects and few cycles.
    # numpy takes its memory from the C library and polars from jemalloc, and neither can use what the other has freed.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:100,muzzy_decay_ms:0,narenas:1")
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, value in _GLIBC.items():
            mallopt(option, value)
