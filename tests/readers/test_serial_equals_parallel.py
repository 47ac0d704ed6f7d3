"""Large traces are read by worker processes and analysed on two threads. Small ones, made to take that path, agree."""

import gzip
import lzma
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nsys_writer
import polars as pl
import pytest
from kineto_writer import launched, trace
from polars.testing import assert_frame_equal
from support import DATA

import tracekit
from tracekit import readers
from tracekit.analysis import frames
from tracekit.analysis.timeline import rollup
from tracekit.model import schema
from tracekit.system import parallel


def faulty_gzip():
    """Enough pieces to fill the queue of jobs, with faults to repair in many of them, and its end cut off."""
    events = [event for index in range(400) for event in launched(index, f"kernel{index % 7}", 1000 + index)]
    content = trace(events).replace(b"kernel3", b"kernel\xff").replace(b"0.5", b"inf", 50)
    return gzip.compress(content[:-700])


def report_of_many_batches():
    batches = [
        [
            nsys_writer.nvtx(59, 100 * index, 100 * index + 90, f"range{index}"),
            nsys_writer.call(100 * index + 10, changes={3: index}),
            nsys_writer.kernel(100 * index + 50, changes={3: index}),
        ]
        for index in range(1, 21)
    ]
    return nsys_writer.report(*batches)


TRACES = {
    "json": lambda: gzip.decompress((DATA / "graphs.json.gz").read_bytes()),
    "streamed gzip": faulty_gzip,
    "nsys-rep": report_of_many_batches,
    "sqlite": lambda: lzma.decompress((DATA / "graphs.sqlite.xz").read_bytes()),
}
FORKED = pytest.param("forked", "Fork", marks=pytest.mark.skipif(sys.platform != "linux", reason="forks only on Linux"))


@pytest.mark.parametrize(("start_method", "worker_class"), [FORKED, ("spawned", "Popen")])
@pytest.mark.parametrize("kind", TRACES)
def test_workers_read_what_one_process_reads(tmp_path, kind, start_method, worker_class):
    path, result = tmp_path / "trace", tmp_path / "result"
    path.write_bytes(TRACES[kind]())
    program = Path(__file__).with_name("read_with_workers.py")
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, program, start_method, path, result], env=one_thread, check=True)
    found, workers = pickle.loads(result.read_bytes())
    assert len(workers) >= 12
    assert [name for name, _ in set(workers)] == [worker_class, worker_class]

    with parallel.disabled():
        expected = readers.read(path)
    assert len(expected.gpu_ops) >= 20
    for name, value in vars(expected).items():
        if isinstance(value, pl.DataFrame):
            assert_frame_equal(getattr(found, name), value, categorical_as_str=True)
        else:
            assert getattr(found, name) == value, name


def report(path):
    loaded = tracekit.load(path)
    tables = ("summary", "findings", "idle", "steps", "ranges", "ops", "kernels", "stalls", "copies", "gpu_ops", "gaps")
    return {"warnings": loaded.warnings} | {table: getattr(loaded, table).rows() for table in tables}


@pytest.mark.parametrize("name", ["syncs.json.gz", "two_procs.nsys-rep"])
def test_analysis_on_two_threads_gives_the_same_report(monkeypatch, name):
    pools = []

    def counted_pool(threads):
        pools.append(ThreadPoolExecutor(threads))
        return pools[-1]

    monkeypatch.setattr(frames, "ThreadPoolExecutor", counted_pool)
    serial = report(DATA / name)
    assert not pools
    monkeypatch.setattr(schema, "LONG", 0)
    assert report(DATA / name) == serial
    assert pools


@pytest.mark.parametrize("name", ["syncs.json.gz", "two_procs.nsys-rep"])
def test_totals_over_many_slices_give_the_same_report(monkeypatch, name):
    at_once = report(DATA / name)
    monkeypatch.setattr(schema, "LONG", 0)
    monkeypatch.setattr(rollup, "_ROWS_AT_ONCE", 7)
    assert len(tracekit.load(DATA / name).gpu_ops) > 3 * 7
    assert report(DATA / name) == at_once
