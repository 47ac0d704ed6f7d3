"""Whether time and memory grow in proportion: with a trace's length, its nesting, its streams and its ranks.

python benchmarks/growth.py length TRACE [--times 10] [--window 50:55]     (any format but ncu's)
python benchmarks/growth.py shapes
python benchmarks/growth.py ranks [TRACE.json.gz]
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from longer import read_json, repeated, write_json
from measure import TRACEKIT, cost

ROOT = Path(__file__).parent.parent


def length(folder: Path, source: Path, most_times: int, window: str | None) -> None:
    for times in (1, most_times):
        path = repeated(source, folder / source.name, times)
        print(f"{times:>4}× {path.stat().st_size / 1e6:6.0f} MB {cost([*TRACEKIT, 'report', path], 1)}")
    if window:
        print(f"{'--window ' + window:>15} {cost([*TRACEKIT, 'report', path, '--window', window], 1)}")


def shaped(shape: str, count: int) -> Iterator[dict]:
    """`count` kernels, each in a range of its own."""
    for n in range(count):
        host = {"ph": "X", "pid": 1, "tid": n // 10 + 1 if shape == "threads" else 1}
        name = f"r{n}x" if shape == "range names" else "r"
        end = 20 * count - 10 * n if shape == "nesting" else 10 * n + 9
        stream = n if shape == "streams" else 7
        yield host | {"cat": "user_annotation", "name": name, "ts": 10 * n + 1, "dur": end - 10 * n - 1}
        launch = {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "args": {"correlation": n + 1}}
        yield host | launch | {"ts": 10 * n + 2, "dur": 2}
        where = {"correlation": n + 1, "device": 0, "stream": stream}
        yield {
            "ph": "X",
            "cat": "kernel",
            "name": "k",
            "pid": 0,
            "tid": stream,
            "ts": 10 * n + 5,
            "dur": 2,
            "args": where,
        }
        if shape == "threads" and n % 10 == 0:
            node = {"ph": "X", "pid": 1, "tid": count + n, "ts": 10 * n + 5, "dur": 3}
            yield node | {"cat": "cpu_op", "name": "MmBackward0"}
            yield node | launch | {"args": {"correlation": count + n + 1}}
            on_gpu = {"pid": 0, "tid": 7, "ts": 10 * n + 9, "args": where | {"correlation": count + n + 1}}
            yield node | {"cat": "kernel", "name": "k"} | on_gpu
            yield node | {"cat": "overhead", "name": "Activity Buffer Request", "pid": -1, "tid": 0}
        if shape == "stalls":
            yield host | {"cat": "cuda_runtime", "name": "cudaDeviceSynchronize", "ts": 10 * n + 5, "dur": 3}


def shapes(folder: Path) -> None:
    for shape in ("ranges", "range names", "nesting", "streams", "threads", "stalls"):
        header, counts = {"schemaVersion": 1}, (20_000, 200_000)
        paths = [write_json(folder / f"{count}.json", header, shaped(shape, count)) for count in counts]
        print(f"{shape:<12}", *(f"{path.stem:>7}: {cost([*TRACEKIT, 'report', path], 1)}" for path in paths))


def ranks(folder: Path, source: Path) -> None:
    header = read_json(source)
    events = header.pop("traceEvents")
    for rank in range(256):
        write_json(folder / f"rank{rank}.json.gz", header | {"distributedInfo": {"rank": rank}}, events)
        if rank + 1 in (16, 64, 256):
            print(f"{rank + 1:>3} ranks of {len(events):,} events {cost([*TRACEKIT, 'report', folder], 1)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["length", "shapes", "ranks"])
    parser.add_argument("trace", nargs="?", type=Path, default=ROOT / "tests" / "data" / "mlp.json.gz")
    parser.add_argument("--times", type=int, default=10)
    parser.add_argument("--window", help="Also report on this window of the longer trace.")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.what == "shapes":
            shapes(Path(scratch))
        elif arguments.what == "length":
            length(Path(scratch), arguments.trace, arguments.times, arguments.window)
        else:
            ranks(Path(scratch), arguments.trace)
