"""The thread that says what a quiet program is doing."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import torch

from tracekit.trial.inside import channel


def test_looking_at_the_program_keeps_none_of_its_tensors_alive():
    def step():
        activation = torch.ones(3)
        with ThreadPoolExecutor(1) as pool:
            said = pool.submit(channel.waiting, threading.get_ident()).result()
        return weakref.ref(activation), said

    gc.disable()
    try:
        activation, said = step()
        assert activation() is None
    finally:
        gc.enable()
    assert said.place.file == __file__ and not said.compiling
