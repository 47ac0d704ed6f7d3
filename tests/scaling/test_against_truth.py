"""Predictions from real traces of an H100, against what was then measured on it and on an H200."""

import json
import lzma
import re
from functools import cache
from pathlib import Path

import msgspec
import pytest
from paper import row

import tracekit
from tracekit.analysis.replay import target_gpu
from tracekit.analysis.replay.changes import CHANGES

RECORDINGS = Path(__file__).parents[2] / "benchmarks/scaling/recordings"


@cache
def trace(name):
    return tracekit.load(RECORDINGS / f"h100/{name}.memory.json.xz")


def truth(machine, name, version):
    return json.loads((RECORDINGS / machine / "truth.json").read_text())[name][version]


@pytest.mark.parametrize(
    ("machine", "name", "version", "changes", "batch", "within"),
    [
        ("h100", "unet", "x4", [], 4, 0.1),
        ("h100", "bert", "x2", [], 2, 0.1),
        ("h100", "bert", "x4", [], 4, 0.1),
        ("h100", "bert", "x0.5", [], 0.5, 0.25),
        ("h100", "bert", "checkpointing", ["checkpointing"], None, 0.3),
        ("h100", "llama", "x2", [], 2, 0.1),
        ("h100", "llama", "fp8", ["fp8"], None, 0.08),
        ("h100", "gpt", "fp8", ["fp8"], None, 0.08),
        ("h100", "chat", "x16+graph", ["graph"], 16, 0.15),
        ("h200", "llama", "before", [], None, 0.05),
        ("h200", "chat", "graph", ["graph"], None, 0.1),
        ("h200", "chat", "x4+graph", ["graph"], 4, 0.12),
        ("h200", "unet", "x4", [], 4, 0.12),
    ],
)
def test_step_and_memory(machine, name, version, changes, batch, within):
    found = trace(name).what_if(*changes, batch=batch, gpu="H200" if machine == "h200" else None)
    measured = truth(machine, name, version)
    assert found.after_ns == pytest.approx(measured["step_ns"], rel=within)
    assert found.after_memory_bytes == pytest.approx(measured["peak_bytes"], rel=0.1)
    assert found.fits


@pytest.mark.parametrize(("name", "samples"), [("bert", 24), ("llama", 6), ("gpt", 12), ("unet", 24), ("chat", 8)])
def test_the_batch_is_read_from_the_shapes(name, samples):
    found = trace(name).what_if(batch=2)
    assert found.samples == samples
    assert found.after_samples_s == pytest.approx(2 * samples * 1e9 / found.after_ns)


def test_what_ran_fits_however_little_room_it_left(monkeypatch):
    monkeypatch.setattr(target_gpu, "_FRAGMENTATION", 100)
    assert (trace("bert").what_if("checkpointing").fits, trace("bert").what_if(batch=2).fits) == (True, False)


def test_the_largest_batch_fits_and_a_larger_one_does_not():
    largest = trace("bert").what_if(batch=2).max_batch_factor
    assert 10 < largest < 11.9  # At 11.99 the real one ran out of memory, with a block of 18 GB.
    assert 35 < trace("unet").what_if(batch=2).max_batch_factor < 38  # It ran at 37.7.
    assert trace("bert").what_if(batch=0.99 * largest).fits
    assert trace("bert").what_if(batch=1.01 * largest).fits is False
    assert trace("bert").what_if(batch=1.01 * largest, gpu="H200").fits
    assert trace("bert").what_if("checkpointing").max_batch_factor > 1.3 * largest


def test_another_architecture_has_a_wide_range_and_says_so():
    near, far = (trace("llama").what_if(gpu=name) for name in ("H200", "B200"))
    assert far.after_ns < near.after_ns < near.step_ns < trace("llama").what_if(gpu="A100").after_ns
    assert near.reason is None and "peaks alone" in far.reason
    assert (far.high_ns - far.low_ns) / far.after_ns > 2 * (near.high_ns - near.low_ns) / near.after_ns
    assert trace("llama").what_if(gpu="H100").saving_ns == 0


@pytest.mark.parametrize(("changes", "gpu", "says"), [([], "V100", "bf16"), (["fp8"], "A100", "fp8")])
def test_a_gpu_without_the_arithmetic_is_not_priced(changes, gpu, says):
    found = trace("llama").what_if(*changes, gpu=gpu)
    assert found.after_ns is None and found.fits is None and says in found.reason


@pytest.mark.parametrize("name", CHANGES)
def test_every_change_has_a_peak_that_json_can_hold(name):
    found = trace("gpt").what_if(name, batch=1.5)
    assert found.after_ns is None or msgspec.json.decode(msgspec.json.encode(found))["fits"] is True


def test_the_floor_and_its_gaps_add_up_to_the_step():
    totals, parts = row(trace("llama").summary), trace("llama").floor
    assert (parts["time_ns"].sum(), parts["floor_ns"].sum()) == (totals["step_ns"], totals["floor_ns"])
    assert totals["mfu"] * totals["step_ns"] < totals["floor_ns"] < 0.8 * totals["step_ns"]
    assert parts["part"][0] == "matmul" and parts["gap_ns"].min() >= 0


def test_a_larger_batch_is_last_and_saves_no_step():
    last = trace("llama").findings.row(-1, named=True)
    assert (last["kind"], last["step_saving_ns"]) == ("small_batch", None) and len(trace("llama").findings) > 1


def test_checkpointing_is_advised_once_the_gpu_is_nearly_full(tmp_path):
    text = lzma.decompress((RECORDINGS / "h100/gpt.memory.json.xz").read_bytes()).decode()
    (tmp_path / "small.json").write_text(re.sub(r'"totalGlobalMem": *\d+', '"totalGlobalMem": 10000000000', text))
    small = tracekit.load(tmp_path / "small.json")
    assert "of the GPU's 10.0 GB" in row(small.findings, change="checkpointing")["message"]
    assert small.batches["fits"].to_list() == [True, False, False] and "small_batch" not in small.findings["kind"]
    assert "checkpointing" not in trace("gpt").findings["change"]


def test_logits_that_hold_much_of_the_peak_are_named():
    assert "logits" in row(trace("bert").findings, kind="memory")["message"]
    assert trace("unet").findings.filter(kind="memory").is_empty()
