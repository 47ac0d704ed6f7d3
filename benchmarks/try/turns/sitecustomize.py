"""Lets several `try`s share one machine. Their runs import and compile side by side, and are timed alone.

A run takes the GPU's lock after its second step. `pausing.py` then stops all the others, whose clocks leave that out.
"""

import os
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

if "GPU_LOCK" in os.environ:
    import pausing

    from tracekit.capture.inside.patching import around, when_imported

    @when_imported("tracekit.trial.runner")
    def leave_out_pauses(runner):
        runner.time = SimpleNamespace(monotonic=lambda: time.monotonic() - pausing.paused_s())

        @around(sys.modules["tracekit.trial.timing"], "of")
        def of(plain, ends, facts):
            if timing := plain(ends, facts):
                paused_ns = round(1e9 * pausing.paused_s(since_s=facts.began_ns / 1e9))
                return replace(timing, warm_up_ns=max(timing.warm_up_ns - paused_ns, 0))
            return None

    @when_imported("tracekit.trial.inside.channel")
    def take_turns(channel):
        @around(channel.Channel, "flush_if_due")  # Around `mark`, this file would pass for the user's.
        def after_mark(plain, channel):
            watcher = sys._getframe(2).f_locals["self"]
            if max(watcher._counts.values()) == 2:
                pausing.take_turn()
            plain(channel)

        @around(sys.modules["torch"].profiler.profile, "stop")
        def stop(plain, profiler):
            plain(profiler)
            pausing.end_turn()
