import pytest
from jobs import Compute, Job, data_parallel
from polars.testing import assert_frame_equal
from support import in_process

from tracekit import load
from tracekit.analysis.collectives import job_parts
from tracekit.analysis.recording_sums import RecordingSums
from tracekit.trace import analysis_of


@pytest.fixture
def summed(monkeypatch):
    """The names of the parts, each time that a recording is summed."""
    calls, original = [], RecordingSums.of
    monkeypatch.setattr(RecordingSums, "of", lambda analysed, names: calls.append(names) or original(analysed, names))
    return calls


@pytest.mark.parametrize("flags", [[], ["--markdown"], ["--range", "ProfilerStep*"], ["--full"], ["--json"]])
def test_a_report_sums_each_rank_once(tmp_path, summed, flags):
    in_process("report", Job(data_parallel(slow=[1])).write(tmp_path), *flags)
    assert len(summed) == 2
    assert ("modules" in summed[0]) == (flags in (["--full"], ["--json"]))


def test_a_table_that_was_left_out_is_still_there(tmp_path):
    folder = Job(data_parallel(slow=[1])).write(tmp_path)
    short = analysis_of(load(folder))
    short.leave_out_details()
    assert len(short.ranks) == 2
    assert_frame_equal(short.idle, load(folder).idle)


def test_a_rank_without_collectives_has_the_columns_of_one_with_them(tmp_path):
    jobs = {"with": Job(data_parallel()), "without": Job(lambda rank, step: [Compute(1000)])}
    some, none = (analysis_of(load(job.write(tmp_path / name))).rows(job_parts.CALLS) for name, job in jobs.items())
    assert len(some) > 0 == len(none)
    assert some.schema == none.schema
