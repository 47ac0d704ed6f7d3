"""Figures as people read them: three significant digits and a unit. Unknown is a dash."""

import math
from collections.abc import Sequence

UNKNOWN = "–"


def _scaled(value: float | None, units: Sequence[str]) -> str:
    if value is None:
        return UNKNOWN
    power = 0
    while abs(value) >= 999.5 and power < len(units) - 1:
        value, power = value / 1000, power + 1
    digits = 0 if abs(value) >= 99.95 or not power else 1 if abs(value) >= 9.995 else 2
    return f"{value:,.{digits}f} {units[power]}"


def duration(ns: float | None) -> str:
    return "0" if ns == 0 else _scaled(ns, ["ns", "µs", "ms", "s"])


def size(nbytes: float | None) -> str:
    return _scaled(nbytes, ["B", "kB", "MB", "GB", "TB", "PB"])


def bandwidth(bytes_s: float | None) -> str:
    return _scaled(bytes_s, ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"])


def flop_rate(flops_s: float | None) -> str:
    return _scaled(flops_s, ["FLOP/s", "kFLOP/s", "MFLOP/s", "GFLOP/s", "TFLOP/s"])


def share(ratio: float | None) -> str:
    """Only all and nothing are shown as 100% and 0%."""
    if ratio is None:
        return UNKNOWN
    return "<1%" if 0 < ratio < 0.005 else ">99%" if 0.995 <= ratio < 1 else f"{ratio:.0%}"


def count(number: float | None) -> str:
    return UNKNOWN if number is None else f"{number:,.1f}".removesuffix(".0")


def counted(number: float, noun: str) -> str:
    plural = noun + "es" if noun.endswith(("ch", "s")) else noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{count(number)} {noun if number == 1 else plural}"


def about(number: float, noun: str) -> str:
    """A count in a mean step, in whole things."""
    if 0 < number < 0.95:
        return f"{counted(1, noun)} {in_some_steps(number)}"
    if number >= 10 or abs(number - round(number)) < 0.1:
        return counted(round(number), noun)
    return f"{int(number)} or {counted(int(number) + 1, noun)}"


def how_often(count: float) -> str:
    said = about(count, "time")
    words = {"1 time": "once", "1 or 2 times": "once or twice", "2 times": "twice"}
    return words.get(said, said.removeprefix("1 time "))


def in_some_steps(share_of_steps: float) -> str:
    """As in "in 2 steps of 5"."""
    from fractions import Fraction

    steps, of = Fraction(share_of_steps).limit_denominator(max(10, round(1 / share_of_steps))).as_integer_ratio()
    return f"in {counted(steps, 'step')} of {of}"


def ratio(number: float | None) -> str:
    return UNKNOWN if number is None else f"{number:,.{0 if number >= 100 else 1 if number >= 10 else 2}f}"


def times(factor: float | None) -> str:
    return UNKNOWN if factor is None else f"{factor:,.{0 if factor >= 99.95 else 1 if factor >= 0.995 else 2}f}×"


def factor_below(factor: float) -> str:
    """To two digits, and never rounded up past what fits."""
    unit = 10.0 ** (math.floor(math.log10(factor)) - 1)
    return f"{math.floor(factor / unit) * unit:,g}×"
