"""Following the plan. The runs are made up, since it takes a GPU to have one."""

import gzip
import json
import math
from dataclasses import replace
from pathlib import Path

from support import DATA, SAMPLES

from tracekit.model.frameworks import Framework
from tracekit.render import terminal, trial_text
from tracekit.trial import run as runs
from tracekit.trial import unchanged
from tracekit.trial.failures import RunFailed
from tracekit.trial.forecast import Forecast
from tracekit.trial.messages import Facts, Kind, Made, Place
from tracekit.trial.results import Results
from tracekit.trial.run import Run
from tracekit.trial.session import Session
from tracekit.trial.steps import Step
from tracekit.trial.timing import Timing

MS = 1_000_000
CASES = {"channels_last": "only_images"}


class Program:
    """Stands for the runner and the forecast. `steps_ms` has a step, or what goes wrong, for each set of changes."""

    recording = Path()

    def __init__(self, monkeypatch, plan, steps_ms, runs=math.inf):
        self.plan, self.steps_ms, self.runs_left = plan, steps_ms, runs
        monkeypatch.setattr(unchanged, "Forecast", lambda *_: self)

    def run(self, goal):
        self.runs_left -= 1
        changes = goal.order.changes
        step_ms = self.steps_ms[" ".join(changes)]
        step_ms = step_ms.pop(0) if isinstance(step_ms, list) else step_ms
        if step_ms == "crash":
            raise RunFailed("fails at train.py:20: RuntimeError: view size is not compatible")
        loss, step_ms = (2.0, 1) if step_ms == "wrong" else (1.0, step_ms)
        timing = Timing(step_ms * MS, 0, 20, 17, 30_000 * MS if "compile" in changes else 0, True)
        made = [Made(name, CASES.get(name), Place("train.py", 9)) for name in changes]
        step, facts = Step(Kind.UPDATE, "a", Place("train.py", 12)), Facts(frameworks=["trainer"], on_gpu=True)
        return Run(step, timing, facts, 10**9, [Results([[loss]], [], [], [0])], made, 40, 1)

    def allow_for(self, run):
        pass

    def has_time_for(self, like, runs=1, extra_s=0):
        return self.runs_left >= runs

    def candidates(self, kept):
        return [name for name in self.plan if name not in kept]

    def share_left(self, changes):
        return 0.5 ** len(changes)

    def needs_edit(self, kept, not_made, measured_share):
        return []

    def followed(self):
        session = Session(self)
        session.run([])
        return session.outcome()


def verdicts(outcome):
    return [(trial.changes[-1], trial.verdict) for trial in outcome.trials]


def test_each_change_goes_on_top_of_those_kept(monkeypatch):
    steps_ms = {"": 200, "tf32": "wrong", "bf16": 80, "bf16 channels_last": "crash", "bf16 compile": 50}
    outcome = Program(monkeypatch, ["tf32", "bf16", "compile", "channels_last"], steps_ms).followed()
    assert terminal.render(trial_text.blocks(outcome, None)).splitlines()[:16] == [
        "A step ends with an update of the weights at train.py:12.",
        "",
        "change           predicted  measured   memory  verdict         results",
        "as it is                      200 ms  1.00 GB                  its runs differ by 0%",
        "+ tf32              100 ms   1.00 ms  1.00 GB  results differ",
        "+ bf16              100 ms   80.0 ms  1.00 GB  kept            same loss, exactly",
        "+ channels_last    50.0 ms         –        –  failed",
        "+ compile          50.0 ms   50.0 ms  1.00 GB  kept            same loss, exactly",
        "",
        "- tf32: the loss of step 1 is 2 in place of 1.",
        "- channels_last: it fails at train.py:20: RuntimeError: view size is not compatible.",
        "- compile: it takes 30.0 s longer to warm up, which is won back in 200 steps.",
        "",
        "4.00× faster. To keep it:",
        f"1. At train.py:9{'TrainingArguments(…, bf16=True, torch_compile=True)':>84}",
        "   Risk: about three digits of precision, which can ruin a numerical method, so compare the loss or",
    ]


def test_what_won_nothing_is_tried_again_on_top_of_a_later_change(monkeypatch):
    steps_ms = {"": 100, "bf16": 99, "channels_last": 70, "channels_last bf16": 50}
    outcome = Program(monkeypatch, ["bf16", "channels_last"], steps_ms).followed()
    assert verdicts(outcome) == [("bf16", "no_gain"), ("channels_last", "kept"), ("bf16", "kept")]


def test_a_gain_within_the_noise_is_none(monkeypatch):
    outcome = Program(monkeypatch, ["bf16"], {"": [100, 120, 110], "bf16": 94}).followed()
    assert verdicts(outcome) == [("bf16", "no_gain")]


def test_a_small_gain_must_hold_against_another_run(monkeypatch):
    for again_ms, verdict in ((100, "kept"), (90, "no_gain")):
        outcome = Program(monkeypatch, ["bf16"], {"": [100, 100, again_ms], "bf16": 90}).followed()
        assert verdicts(outcome) == [("bf16", verdict)]


def test_what_there_is_no_time_for_is_named(monkeypatch):
    outcome = Program(monkeypatch, ["bf16", "compile"], {"": 100, "bf16": 50}, runs=3).followed()
    assert (outcome.best.changes, outcome.not_tried) == (["bf16"], ["compile"])


def test_the_forecast_of_a_real_recording():
    forecast = Forecast(SAMPLES / "whisper.nsys-rep.xz", Framework.PYTORCH)
    first = forecast.candidates([])
    assert first[0] == "bf16" and "tf32" in first and "checkpointing" not in first
    later = forecast.candidates(["bf16"])
    assert "tf32" not in later and "compile" in later
    assert forecast.share_left(["bf16", "compile"]) < forecast.share_left(["bf16"]) < 0.6


def test_a_finding_that_it_cannot_make_needs_an_edit():
    forecast = Forecast(DATA / "syncs.json.gz", Framework.PYTORCH)
    assert "no_sync" in [each.change for each in forecast.needs_edit([], [], 1)]
    assert "no_sync" not in forecast.candidates([])


def test_a_finding_that_wins_little_is_left_out():
    forecast = Forecast(SAMPLES / "whisper.nsys-rep.xz", Framework.PYTORCH)
    assert forecast.needs_edit([], ["graph"], 1) == []
    (graph,) = [each for each in forecast.needs_edit(["bf16"], ["graph"], 0.5) if each.change == "graph"]
    assert graph.title.endswith("a step, after bf16.")
    assert forecast.needs_edit(["bf16"], ["graph"], 0.2) == []  # The replay was wrong about bf16.


def test_a_few_steps_are_recorded_even_of_a_short_program(script, tried, monkeypatch, tmp_path):
    hear = runs.Process.hear

    def as_if_on_a_gpu(process, message):
        hear(process, replace(message, on_gpu=True) if isinstance(message, Facts) else message)

    monkeypatch.setattr(runs.Process, "hear", as_if_on_a_gpu)
    script("""
        import torch
        net = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for _ in range(7):
            net(torch.ones(4)).backward()
            optimizer.step()
    """)
    outcome = tried("-o", "kept")
    assert outcome["warnings"][0].startswith("there is no plan and no prediction")  # It has no kernel.
    trace = gzip.decompress((tmp_path / "kept" / "recording" / "trace.json.gz").read_bytes())
    assert trace.count(b'"Optimizer.step#SGD.step"') == 3
    events = {event["name"]: event for event in json.loads(trace)["traceEvents"] if event["ph"] == "X"}
    own, stopping = events["tracekit:stop"], next(each for name, each in events.items() if name.endswith("stop_trace"))
    assert own["ts"] < stopping["ts"] < own["ts"] + own["dur"]  # Or the profiler's last wait passes for the program's.
