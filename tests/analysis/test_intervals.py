import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracekit.analysis import intervals
from tracekit.analysis.frames import rows_where
from tracekit.analysis.traffic.distinct_launches import distinct

PAIRS = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 15)).map(lambda p: (p[0], p[0] + p[1])), max_size=25)
POINTS = np.arange(-1, 58)
seeded = settings(derandomize=True, deadline=None, max_examples=150)


def arrays(pairs):
    return tuple(np.array([pair[side] for pair in pairs], dtype=np.int64) for side in (0, 1))


@seeded
@given(PAIRS)
def test_union_covers_the_same_points(pairs):
    points = {point for start, end in pairs for point in range(start, end)}
    assert intervals.length(*arrays(pairs)) == len(points)
    assert set(POINTS[intervals.covered(*arrays(pairs), POINTS)]) == points


@seeded
@given(PAIRS)
def test_innermost_is_the_last_opened_of_those_open(pairs):
    pairs.sort(key=lambda pair: (pair[0], -pair[1]))
    expected = [max((n for n, (a, b) in enumerate(pairs) if a <= at < b), default=-1) for at in POINTS]
    assert intervals.Nest(*arrays(pairs)).innermost(POINTS).tolist() == expected


@seeded
@given(PAIRS)
def test_depth_is_one_more_than_that_of_the_last_interval_around(pairs):
    pairs.sort(key=lambda pair: (pair[0], -pair[1]))
    expected = []
    for number, (_, end) in enumerate(pairs):
        around = [earlier for earlier in range(number) if pairs[earlier][1] >= end]
        expected.append(expected[around[-1]] + 1 if around else 0)
    assert intervals.Nest(*arrays(pairs)).depths().tolist() == expected


@seeded
@given(PAIRS, st.lists(st.integers(0, 55)))
def test_splitting_loses_nothing(pairs, points):
    source, (starts, ends) = intervals.split_at(*arrays(pairs), np.array(points, dtype=np.int64))
    for number, (start, end) in enumerate(pairs):
        edges = [start, *sorted({point for point in points if start < point < end}), end]
        assert (starts[source == number].tolist(), ends[source == number].tolist()) == (edges[:-1], edges[1:])


@seeded
@given(PAIRS, st.lists(st.integers(-99, 99), min_size=55, max_size=55))
def test_slice_maxima(pairs, values):
    expected = [max(values[low:high], default=-100) for low, high in pairs]
    assert intervals.slice_maxima(np.array(values), *arrays(pairs), -100).tolist() == expected


@seeded
@given(st.lists(st.integers(0, 40), max_size=6), st.sampled_from([1, 100]), st.booleans())
def test_counts_are_the_same_for_many_points_in_order_as_for_any(points, copies, in_order):
    points, at = np.repeat(np.array(sorted(points), dtype=np.int64), copies), np.repeat(POINTS, 10)
    at = at if in_order else at[::-1]
    assert intervals.count_at_or_before(points, at).tolist() == (points <= at[:, None]).sum(axis=1).tolist()


def test_distinct_values_are_numbered_as_they_first_come():
    examples, numbers = distinct(np.array([7 + 2**40, 7, 2**63 + 7, 7, 7 + 2**40], np.uint64))
    assert (examples.tolist(), numbers.tolist()) == ([0, 1, 2], [0, 1, 2, 1, 0])
    assert [len(each) for each in distinct(np.array([], np.uint64))] == [0, 0]


@pytest.mark.parametrize("size", [0, 1, 200])
def test_largest_before_is_a_running_maximum_in_each_group(size):
    values, groups = np.random.default_rng(0).integers(0, [[2**62], [7]], (2, size))
    expected = [values[:nth][groups[:nth] == groups[nth]].max(initial=-1) for nth in range(size)]
    assert intervals.largest_before(values, groups).tolist() == expected


@pytest.mark.parametrize("runs", [1, 3, 400])
@pytest.mark.parametrize("edge_count", [0, 50, 20_000])
def test_many_events_are_placed_alike_in_order_or_not(runs, edge_count):
    random = np.random.default_rng(0)
    at = np.concatenate([np.sort(part) for part in np.array_split(random.integers(-1, 9_000, 40_000), runs)])
    edges = np.sort(random.integers(0, 9_000, edge_count))
    expected = np.searchsorted(edges, at, side="right")
    values = random.integers(0, 200, edge_count + 1).astype(np.uint8)
    assert np.array_equal(intervals.count_at_or_before(edges, at), expected)
    assert np.array_equal(intervals.values_at(edges, values, at), values[expected])


@pytest.mark.parametrize("flags", ["", "000", "111", "0110", "0101", "1011"])
def test_rows_where_is_a_filter(flags):
    frame, chosen = pl.DataFrame({"row": range(len(flags))}), np.array([flag == "1" for flag in flags], np.bool_)
    assert rows_where(frame, chosen)["row"].to_list() == np.flatnonzero(chosen).tolist()
