"""Steps and their time, from marks whose answer can be worked out on paper."""

import itertools

import pytest

from tracekit.trial import steps, timing
from tracekit.trial.messages import Facts, Kind, Mark
from tracekit.trial.timing import Timing

MS = 1_000_000


@pytest.mark.parametrize(
    ("keys", "ends_a_step"),
    [
        ("a" * 12, "a"),
        ("dg" * 12, "g"),
        ("dg" * 12 + "d", "g"),
        ("dddddg" * 3 + "dd", "g"),  # A critic that trains five times as often.
        ("abcdefgh" * 3 + "abc", "h"),  # Layers that are called one by one.
        ("www" + "a" * 12, "a"),  # A warm-up loop.
        (("a" * 20 + "e") * 3, "a"),  # An evaluation now and then.
        ("a" * 12 + "ee", "a"),
    ],
)
def test_the_step_is_the_body_of_the_loop(keys, ends_a_step):
    assert steps.find([Mark(Kind.CALL, key, nth, 0) for nth, key in enumerate(keys)]).key == ends_a_step


def timed(steps_ms, compiles=(), **facts):
    compilations = itertools.accumulate(int(nth in compiles) for nth in range(len(steps_ms)))
    ends = zip(itertools.accumulate(steps_ms), compilations, strict=True)
    return timing.of([Mark(Kind.UPDATE, "a", 1 + end * MS, count) for end, count in ends], Facts(began_ns=1, **facts))


def test_warm_up_and_compiling_are_left_out_and_reported():
    found = timed([5000, 900, 300] + [100] * 10 + [2100] + [100] * 10, compiles=[0, 13])
    assert (found.step_ns, found.warm_up_ns, found.is_steady) == (100 * MS, (4900 + 800 + 200 + 2000) * MS, True)


def test_a_pause_in_every_tenth_step_counts_a_tenth():
    assert timed(([10] * 9 + [110]) * 40).step_ns == pytest.approx(20 * MS, rel=0.01)


def test_a_lone_pause_is_left_out_once_it_could_have_recurred():
    early, late = (timed([100] * 15 + [900] + [100] * more) for more in (8, 20))
    assert (early.is_steady, late.is_steady, late.step_ns) == (False, True, 100 * MS)


def test_a_lone_pause_is_left_out_of_a_program_of_seven_steps():
    assert timed([900, 50, 50, 50, 50, 215, 50]).step_ns == 50 * MS


def test_batches_that_were_ready_do_not_flatter_the_workers():
    found = timed([3000] + [10] * 8 + [10, 10, 10, 170] * 10 + [10, 10], workers=4, prefetched=8)
    assert found.step_ns == 50 * MS


def test_a_run_ends_when_it_is_steady_or_has_had_its_time():
    assert not timed([100] * 12).is_steady
    assert timed([100] * 20).is_steady
    assert not timed([100] * 15 + [130] * 15).is_steady
    assert timed([100] * 25 + [130] * 25).is_steady
    assert timed([12_000] * 6).is_steady


def test_one_disturbed_run_of_three_does_not_widen_the_noise():
    def runs(*steps_ms):
        return [Timing(each * MS, 0, 20, 17, 0, True) for each in steps_ms]

    assert timing.noise(runs(90, 110)) == pytest.approx(0.1)
    assert timing.noise(runs(99, 100, 160)) == pytest.approx(0.01)
    assert timing.gain(runs(100, 160), runs(80)) == pytest.approx(0.2)


@pytest.mark.parametrize(("steps", "error_share", "is_rough"), [(290, 0.02, False), (3, 0, True), (290, 0.1, True)])
def test_a_run_that_ends_early_is_rough_only_if_its_figure_is(steps, error_share, is_rough):
    assert timing.Timing(1000, round(1000 * error_share), steps + 4, steps, 0, False).is_rough == is_rough
