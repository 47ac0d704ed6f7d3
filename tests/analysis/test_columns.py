import polars as pl
import pytest

from tracekit.analysis import columns, frames

TEXTS = [pl.String, pl.Categorical, pl.Enum(["a", "b", "c"])]


def test_null_is_not_true():
    assert columns.is_true(pl.Series([True, None, False])).tolist() == [True, False, False]


@pytest.mark.parametrize("dtype", TEXTS)
@pytest.mark.parametrize("values", [["a", None, "b", "c"], ["b"], [None, None], []])
def test_the_answers_are_those_of_polars(values, dtype):
    column = pl.Series(values, dtype=dtype)
    assert columns.is_known(column).tolist() == column.is_not_null().to_list()
    assert columns.is_among(column, "a", "b").tolist() == column.is_in(["a", "b"]).fill_null(False).to_list()


def test_filling_keeps_every_digit_of_a_time():
    assert columns.filled(pl.Series([2**62 + 1, None]), -1).to_list() == [2**62 + 1, -1]


@pytest.mark.parametrize("repeats", [1, 1000])
def test_short_and_long_columns_are_factorized_alike(repeats):
    values = ["b", None, "a", "b"] * repeats
    distinct, rows = frames.factorized(pl.Series(values, dtype=pl.Categorical))
    assert (distinct[0], sorted(distinct[1:])) == (None, ["a", "b"])
    assert [distinct[row] for row in rows] == values
