"""The page's rooflines, and the verdict on variants."""

import itertools
import math

import polars as pl
import pytest
import support
from paper import Paper
from programs import GEMM

import tracekit
from tracekit.model import units
from tracekit.trace import analysis_of

pytest.importorskip("selenium")

GELU, ATTENTION, CDIST = (support.SAMPLES / f"{name}.json.gz" for name in ("gelu", "attention", "cdist"))
MARKERS = "return [...document.querySelectorAll('.marker .point')].map((each) => each.getBoundingClientRect().toJSON())"


@pytest.mark.parametrize("width", [1200, 400])
def test_variants_on_one_spot_each_have_a_marker_on_axes_that_fit(browser, recorded, width):
    browser.emulate(width=width)
    browser.open(recorded(GELU), "view=variants")
    places = [(box["x"], box["y"]) for box in browser.run(MARKERS)]
    assert len(places) == 5 and min(itertools.starmap(math.dist, itertools.combinations(places, 2))) > 16
    rates = [text for text in browser.find(".chart .axes").text.splitlines() if "FLOP/s" in text]
    assert rates[-1] in ("1 TFLOP/s", "5 TFLOP/s")  # The fastest does 3.4.
    assert "Above the chart: FP32 at 66.9 TFLOP/s" in browser.text(".note")


def test_a_point_and_its_line_light_up_together_and_lead_to_its_events(browser, recorded):
    browser.open(recorded(GELU), "view=variants")
    browser.choose("5", among=".points button")
    assert browser.find(".marker.lit .name").text == "naive"
    box = browser.run(MARKERS)[0]
    browser.drag((box["x"] + 8, box["y"] + 8))
    name = browser.texts(".points b")[0]
    assert browser.texts(".points .lit b") == [name]
    browser.choose("→", among=".lit a")
    assert name in browser.text(".panel h2")


def test_the_list_has_the_times_of_the_table(browser, recorded, loaded):
    browser.open(recorded(ATTENTION), "view=variants")
    listed = zip(browser.texts(".points b"), browser.texts(".points span"), strict=True)
    timed = loaded(ATTENTION).variants.sort("time_ns").select("variant", "time_ns").rows()
    assert [(name, figures.split(" · ")[0]) for name, figures in listed] == [
        (name, units.duration(time_ns)) for name, time_ns in timed
    ]


def test_one_case_has_a_winner_or_a_tie(browser, recorded, loaded):
    browser.open(recorded(support.SAMPLES / "layer_norm.json.gz"))
    assert browser.text(".verdict").startswith("triton and compiled tie")
    browser.open(recorded(CDIST))
    assert browser.text(".verdict").startswith(f"{loaded(CDIST).variants.filter(best='winner')['variant'][0]} wins")


def test_a_variant_with_unknown_bytes_lies_at_those_that_it_must_move(browser, page_of):
    trace = tracekit.load(GELU)
    analysis = analysis_of(trace)
    analysis.variants = analysis.variants.with_columns(intensity=pl.when(pl.col("variant") != "cuda").then("intensity"))
    browser.open(page_of(trace), "view=variants")
    points = dict(zip(browser.texts(".points b"), browser.texts(".points span"), strict=True))
    assert points["cuda"].endswith("≤ 1.12 FLOP/B")
    assert len(browser.texts(".marker circle")) == 4 and len(browser.texts(".marker path")) == 1


def test_with_counters_alone_kernels_lie_at_the_flops_that_they_executed(browser, recorded):
    browser.open(recorded("faults_raw.csv.xz"), "view=kernels")
    points = dict(zip(browser.texts(".points b"), browser.texts(".points span"), strict=True))
    assert points["divergence"] == "4.24 ms · 8.12 TFLOP/s · 65.9 FLOP/B"  # 34.4 GFLOP over 522 MB.
    assert "at the FLOPs that the counters saw" in browser.text(".note")
    assert "FP64 33.5 TFLOP/s" in browser.find(".chart").text


def test_a_missing_slope_is_explained(browser, page_of, tmp_path):
    paper = Paper(tmp_path, gpu="An unknown GPU")
    paper.op("aten::mm", 0, 30, **{"Input Dims": [[4096, 4096]] * 2, "Input type": ["c10::BFloat16"] * 2})
    paper.kernel(10, 100, 500, GEMM)
    browser.open(page_of(tracekit.load(paper.write(), peak_flops=500)), "view=kernels")
    assert "bandwidth is unknown. To draw it, pass --peak-bandwidth GB/s." in browser.text(".note")
    assert "on the slope" not in browser.text(".note")
