"""Prints how the error follows each fitted constant of `whatif`: python benchmarks/scaling/fit.py [FOLDER]"""

import math
import statistics
import sys
from pathlib import Path

from score import HERE, scores, trace

from tracekit.analysis.replay.changes import checkpointing, fp8
from tracekit.analysis.replay.resizing import other_batch, other_gpu

# The module, the constant, the values to try, and the machine and the word of the versions that it bears on.
CONSTANTS = [
    (other_batch, "_RAMP_NS", [1_500, 2_000, 2_500, 3_000, 4_000], "h100", ("x2", "x4", "x16")),
    (other_batch, "_PRODUCT_RAMP_NS", [3_000, 4_500, 6_000, 8_000], "h100", ("x2", "x4", "x16")),
    (fp8, "_COMPILED", [fp8._Casts(nbytes, 1.5) for nbytes in (2.5, 3.5, 4.5, 5.5)], "h100", ("fp8",)),
    (checkpointing, "_HOOKS", [0.5, 0.7, 0.9, 1.2], "h100", ("checkpointing",)),
    (other_gpu, "_MOST_IN_MEMORY", [0.9, 0.96, 1.0], "h200", ("x4", "graph")),
    (other_gpu, "_MOST_IF_CACHED", [0.8, 0.88, 0.96], "h200", ("x4", "graph")),
]

if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else HERE / "recordings"
    for module, name, values, machine, words in CONSTANTS:
        chosen = getattr(module, name)
        for value in values:
            setattr(module, name, value)
            trace.cache_clear()  # A trace keeps the steps that it has priced.
            errors = [
                math.log(step.after_ns / truth["step_ns"])
                for _, _, truth, step, _ in scores(folder, machine, words)
                if step.after_ns
            ]
            print(
                f"{name} = {value}: mean {statistics.mean(errors):+.1%}, worst {max(errors, key=abs):+.1%}", flush=True
            )
        setattr(module, name, chosen)
