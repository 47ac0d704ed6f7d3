"""What a user must be told of a long pause that the step does not count."""

import polars as pl

from tracekit.model import units

_LEAST_SHARE = 0.05  # Of the loop's time.
_LEAST_NS = 1_000_000


def warnings(steps: pl.DataFrame) -> list[str]:
    """Of the longest, among the steps of every `recording`. Ranks that wait for one another all show the same pause."""
    if not steps["one_off"].any():
        return []
    loop = ["recording", "family"]
    usual_ns = pl.col("period_ns").filter("steady").median().over(loop)
    steps = steps.with_columns(
        usual_ns=usual_ns,
        pause_ns=(pl.col("period_ns") - usual_ns).round().cast(pl.Int64),
        loop_ns=pl.sum("period_ns").over(loop),
        nth=pl.int_range(pl.len()).over(loop),
    )
    least_ns = pl.max_horizontal("usual_ns", _LEAST_SHARE * pl.col("loop_ns"), _LEAST_NS)
    paused = steps.filter("one_off", "follows", ~pl.col("lacks_kernels"), pl.col("pause_ns") >= least_ns)
    return [
        f"Step {step['nth']:,} took {units.duration(step['pause_ns'])} longer than the others, which is "
        f"{units.share(step['pause_ns'] / step['loop_ns'])} of the loop. No pause like it recurs, so it is left out "
        "of the step. Record more steps if it comes regularly."
        for step in paused.sort("pause_ns", "recording").tail(1).rows(named=True)
    ]
