"""A `--window` reads an excerpt of the trace, and gives the figures that the whole would."""

import json

import polars as pl
import pytest
from paper import Paper
from polars.testing import assert_frame_equal
from support import DATA

import tracekit
from tracekit import readers
from tracekit.readers import sieve
from tracekit.readers.kineto import pieces
from tracekit.render.json import render
from tracekit.trace import analysis_of

MS = 1000  # On paper.


def recording_of(trace):
    return analysis_of(trace).recordings.first().timeline.recording


def both_ways(monkeypatch, path, window, margin_ns):
    monkeypatch.setattr(sieve, "MARGIN_NS", 10**16)
    whole = tracekit.load(path, window=window)
    assert recording_of(whole).excerpt is None
    monkeypatch.setattr(sieve, "MARGIN_NS", margin_ns)
    return whole, tracekit.load(path, window=window)


def figures(trace):
    return {name: rows for name, rows in json.loads(render(analysis_of(trace))).items() if name != "warnings"}


def middle(path):
    """A window over the third quarter of the launches, and a margin of half its length."""
    timeline = analysis_of(tracekit.load(path)).recordings.first().timeline
    launches_ns = timeline.gpu_ops["launch_ns"].drop_nulls().sort() - timeline.links.threads.origin_ns
    start_ns, end_ns = (launches_ns[int(len(launches_ns) * share)] for share in (0.45, 0.7))
    return (start_ns / 1e9, end_ns / 1e9), (end_ns - start_ns) // 2


@pytest.mark.parametrize("name", ["decode.nsys-rep", "ops_emit_nvtx.nsys-rep", "syncs.json.gz", "graphs.sqlite.xz"])
def test_a_real_trace_gives_the_same_figures_from_fewer_events(monkeypatch, name):
    whole, excerpt = both_ways(monkeypatch, DATA / name, *middle(DATA / name))
    assert len(recording_of(excerpt).api_calls) < 0.8 * len(recording_of(whole).api_calls)
    assert figures(excerpt) == figures(whole)
    assert set(excerpt.warnings) <= set(whole.warnings)


def test_an_optimizer_keeps_the_bytes_of_parameters_that_were_counted_outside(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 1 << 16)
    whole, excerpt = both_ways(monkeypatch, DATA / "mlp.json.gz", *middle(DATA / "mlp.json.gz"))
    assert recording_of(excerpt).excerpt
    assert_frame_equal(*(trace.ops.select("name", "kernel_ns", "hbm_bytes") for trace in (excerpt, whole)))


def loop(folder, queued_ms=0, pause_at=None):
    """A kernel in each of 100 ms, all within one range."""
    paper = Paper(folder)
    paper.range("epoch", 0, 200 * MS)
    for nth in range(100):
        if pause_at is None or not pause_at <= nth < pause_at + 20:
            paper.kernel(nth * MS + 10, (nth + queued_ms) * MS + 20, (nth + queued_ms) * MS + 520)
    return paper


def test_the_window_counts_from_the_first_event_and_stays_in_its_open_range(monkeypatch, tmp_path):
    _, excerpt = both_ways(monkeypatch, loop(tmp_path).write(), "50ms:60ms", 2_000_000)
    assert len(recording_of(excerpt).gpu_ops) == 2 + 10 + 2 + 2  # With its margins, the first and the last.
    assert excerpt.gpu_ops["range"].to_list() == ["epoch"] * 10
    assert excerpt.gpu_ops["start_ns"][0] == (1000 + 50 * MS + 20) * 1000
    assert excerpt.warnings == []


@pytest.mark.parametrize(
    ("window", "program"),
    [
        ("50ms:60ms", {"queued_ms": 5}),
        ("0:10ms", {"queued_ms": 5}),
        ("50ms:", {"queued_ms": 5}),
        ("50ms:60ms", {"pause_at": 58}),
    ],
)
def test_a_queue_or_a_pause_longer_than_the_margin_has_the_whole_trace_read(monkeypatch, tmp_path, window, program):
    whole, narrowed = both_ways(monkeypatch, loop(tmp_path, **program).write(), window, 2_000_000)
    assert recording_of(narrowed).excerpt is None
    assert figures(narrowed) == figures(whole)


def test_a_first_event_that_comes_last_in_the_file_still_starts_the_trace(monkeypatch, tmp_path):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 1000)
    paper = loop(tmp_path)
    paper.events += [paper.events[0] | {"ts": -30 * MS, "dur": 5}] * 50
    whole, narrowed = both_ways(monkeypatch, paper.write(), "50ms:60ms", 2_000_000)
    assert narrowed.gpu_ops["start_ns"][0] == (1000 + 19 * MS + 20) * 1000
    assert figures(narrowed) == figures(whole)


def test_the_kernels_of_a_graph_keep_their_twins(monkeypatch):
    path = DATA / "graphs_node.nsys-rep"
    whole, narrowed = both_ways(monkeypatch, path, *middle(path))
    assert readers.read(path, window_ns=analysis_of(whole).recordings.sources[0].window_ns).excerpt
    assert recording_of(narrowed).excerpt is None


def test_a_backward_pass_keeps_the_modules_of_a_forward_pass_before_the_margin(monkeypatch):
    path = DATA / "layers.nsys-rep.xz"
    whole, narrowed = both_ways(monkeypatch, path, *middle(path))
    assert whole.modules["backward_ns"].sum() > 0
    assert_frame_equal(*(trace.modules.select("path", "kernels", "backward_ns") for trace in (narrowed, whole)))


def test_an_export_of_an_excerpt_opens_with_the_same_kernels(monkeypatch, tmp_path):
    from tracekit import cli

    path = DATA / "decode.nsys-rep"
    (start_s, end_s), margin_ns = middle(path)
    window = f"{start_s:.9f}:{end_s:.9f}"
    whole, _ = both_ways(monkeypatch, path, window, margin_ns)
    assert cli.run(["export", str(path), "--window", window, "--output", str(tmp_path / "out")]) == 0
    columns = pl.col("name", "count", "total_ns")
    assert_frame_equal(tracekit.load(tmp_path / "out").kernels.select(columns), whole.kernels.select(columns))
