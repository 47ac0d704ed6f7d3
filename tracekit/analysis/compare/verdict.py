"""Whether a range got slower or faster between two runs, and why."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import fields

from tracekit.analysis.compare import tails
from tracekit.analysis.compare.before_after import GPU_NOISE, KERNEL_NOISE_NS

_HOST_NOISE = 0.25  # The least share of idle time that counts as a change: the host varies more than the GPU.
_IDLE_NOISE_NS = 20_000
_BYTES_NOISE = 0.10  # Sources of bytes disagree by nearly this.


class Verdict(NamedTuple):
    change: str  # new, vanished, slower, faster or same
    reasons: list[str]
    basis: str = "median"  # Or "mean" where the median hides the change, or "step" where the number of calls does.


class _Reason(NamedTuple):
    text: str
    explains_ns: float  # The reason that explains most is named first.


class _Figure(NamedTuple):
    """A figure per call, in both runs."""

    before: float | None
    after: float | None

    @property
    def delta(self) -> float:
        """No change is claimed where either side is unknown."""
        return 0 if self.before is None or self.after is None else self.after - self.before

    @property
    def larger(self) -> float:
        return max(self.before or 0, self.after or 0)

    @property
    def relative_delta(self) -> float:
        return self.delta / self.larger if self.delta else 0


class _Range(Struct, frozen=True, dict=True):
    """One range in both runs. Each `…_change` is after less before, and 0 where that is within the noise."""

    same_profiler: bool
    busy_shift_ns: float  # As much of the change as the spread between calls does not explain.
    idle_shift_ns: float
    time_ns: _Figure  # Busy and idle.
    busy_ns: _Figure
    idle_ns: _Figure
    work_ns: _Figure  # The sum of its GPU ops' times, which is more than `busy_ns` where they overlap.
    copy_ns: _Figure
    communication_ns: _Figure
    launches: _Figure
    kernels: _Figure
    stalls: _Figure
    hbm_bytes: _Figure

    @property
    def noise_floor_ns(self) -> float:
        return GPU_NOISE * self.time_ns.larger

    @property
    def launch_change(self) -> float:
        """Where launches did not change or are unknown, kernels stand in: a graph is one launch, whatever it holds."""
        return self.launches.delta or self.kernels.delta

    @property
    def bytes_change(self) -> float:
        """As a share."""
        return _beyond(self.hbm_bytes.relative_delta, _BYTES_NOISE)

    @cached_property
    def busy_change_ns(self) -> float:
        shift_ns = _beyond(self.busy_shift_ns, max(self.noise_floor_ns, KERNEL_NOISE_NS * self.kernels.larger))
        return self.busy_ns.delta if _same_sign(shift_ns, self.busy_ns.delta) else 0

    @cached_property
    def idle_change_ns(self) -> float:
        delta_ns = self.idle_ns.delta
        corroborated = _same_sign(delta_ns, self.launch_change) or _same_sign(delta_ns, self.stalls.delta)
        if not (self.same_profiler or corroborated):  # Profilers slow the host unequally.
            return 0
        host_noise_ns = max(_HOST_NOISE * self.idle_ns.larger, _IDLE_NOISE_NS)
        shift_ns = _beyond(self.idle_shift_ns, max(self.noise_floor_ns, host_noise_ns))
        return delta_ns if _same_sign(shift_ns, delta_ns) else 0

    @cached_property
    def time_change_ns(self) -> float:
        """The changes in busy and idle time, if the call's own time moved with them.

        Where the host sets the pace, quicker kernels only leave more idle time, and the call takes as long as before.
        """
        change_ns = _beyond(self.busy_change_ns + self.idle_change_ns, self.noise_floor_ns)
        return change_ns if _same_sign(change_ns, _beyond(self.time_ns.delta, self.noise_floor_ns)) else 0

    def moved_with_time(self, change: float) -> bool:
        return _same_sign(change, self.time_change_ns)


_FIGURES = [field.name for field in fields(_Range) if field.type is _Figure]


def judge(row: Mapping[str, Any], same_profiler: bool) -> Verdict:
    """`row` has the figures of `range_changes`, each as `before_…` and `after_…`."""
    if row["before_calls"] is None:
        return Verdict("new", [])
    if row["after_calls"] is None:
        return Verdict("vanished", [])
    if row["calls_moved"]:
        return _whole_step(row, same_profiler)
    median, mean_ns = _median_call(row, same_profiler), _both(row, "mean_time_ns")
    if abs(mean_ns.relative_delta) > GPU_NOISE and not median.moved_with_time(mean_ns.delta):
        mean = _mean_call(row, same_profiler)
        if mean.moved_with_time(_beyond(_shift_ns(row, "time_ns"), mean.noise_floor_ns)):
            return _verdict(mean)._replace(basis="mean")
    if median.time_change_ns < 0 <= mean_ns.delta:
        return Verdict("same", ["most calls faster and some slower"])
    return _verdict(median)


def _both(row: Mapping[str, Any], figure: str) -> _Figure:
    return _Figure(row[f"before_{figure}"], row[f"after_{figure}"])


def _median_call(row: Mapping[str, Any], same_profiler: bool) -> _Range:
    busy_shift_ns, idle_shift_ns = (
        _beyond(_both(row, figure).delta, _both(row, f"{figure}_spread").larger) for figure in ("busy_ns", "idle_ns")
    )
    return _Range(same_profiler, busy_shift_ns, idle_shift_ns, **{name: _both(row, name) for name in _FIGURES})


def _mean_call(row: Mapping[str, Any], same_profiler: bool) -> _Range:
    figures = {name: _both(row, f"mean_{name}") for name in _FIGURES}
    return _Range(same_profiler, _shift_ns(row, "busy_ns"), _shift_ns(row, "idle_ns"), **figures)


def _whole_step(row: Mapping[str, Any], same_profiler: bool) -> Verdict:
    """The means of such a row are of all the range's calls in a step."""
    figures = {name: _both(row, f"mean_{name}") for name in _FIGURES}
    change, reasons, _ = _verdict(_Range(same_profiler, figures["busy_ns"].delta, figures["idle_ns"].delta, **figures))
    return Verdict(change, [_more_or_fewer(_both(row, "calls_a_step").delta, "calls"), *reasons], "step")


def _shift_ns(row: Mapping[str, Any], figure: str) -> float:
    return tails.shift_ns(row[f"before_usual_{figure}"], row[f"after_usual_{figure}"])


def _verdict(change: _Range) -> Verdict:
    if not change.time_change_ns:
        return Verdict("same", _changes_at_same_time(change))
    reasons = [reason for test in (_gpu_speed, _bytes, _launches, _idle_time) if (reason := test(change))]
    reasons.sort(key=lambda reason: -reason.explains_ns)  # Ties keep the order above.
    return Verdict("slower" if change.time_change_ns > 0 else "faster", [reason.text for reason in reasons])


def _bytes(change: _Range) -> _Reason | None:
    if not (change.moved_with_time(change.busy_change_ns) and change.moved_with_time(change.bytes_change)):
        return None
    return _Reason(_more_or_fewer(change.bytes_change, "bytes"), abs(change.busy_change_ns))


def _launches(change: _Range) -> _Reason | None:
    if not change.moved_with_time(change.launch_change):
        return None
    # More launches that move more bytes cost their time through those bytes, unless most of it is idle time.
    through_bytes = _bytes(change) is not None and abs(change.busy_change_ns) >= abs(change.idle_change_ns)
    return _Reason(_more_or_fewer(change.launch_change, "launches"), 0 if through_bytes else abs(change.time_change_ns))


def _gpu_speed(change: _Range) -> _Reason | None:
    """The GPU's time moved, and neither bytes nor the number of kernels moved half as much."""
    if not change.moved_with_time(change.busy_change_ns):
        return None
    bytes_share = abs(change.bytes_change) if _bytes(change) else 0
    kernels_share = abs(change.kernels.relative_delta) if _launches(change) else 0
    busy_share = abs(change.busy_change_ns) / change.busy_ns.larger
    if max(bytes_share, kernels_share) >= busy_share / 2:
        return None
    return _Reason(_what_changed_speed(change), abs(change.time_change_ns))


def _idle_time(change: _Range) -> _Reason | None:
    if not change.moved_with_time(change.idle_change_ns):
        return None
    text = "more idle" if change.idle_change_ns > 0 else "less idle"
    if change.moved_with_time(change.stalls.delta):
        text += f" ({_more_or_fewer(change.stalls.delta, 'stalls')})"
    return _Reason(text, abs(change.idle_change_ns))


def _what_changed_speed(change: _Range) -> str:
    """Overlap, communication, copies or kernels: whichever accounts for more than half of the change in busy time."""
    slower = change.busy_change_ns > 0
    if change.work_ns.delta / change.busy_change_ns < 0.5:
        return "less overlap" if slower else "more overlap"
    parts = {"communication": change.communication_ns, "copies": change.copy_ns}
    work = next((name for name, part_ns in parts.items() if part_ns.delta / change.busy_change_ns > 0.5), "kernels")
    return f"slower {work}" if slower else f"faster {work}"


def _changes_at_same_time(change: _Range) -> list[str]:
    """What is different about a range that takes as long as before."""
    deltas = {"launches": change.launches.delta, "stalls": change.stalls.delta}
    if not change.launches.delta:  # Inside a graph.
        deltas["kernels"] = change.kernels.delta
    if change.same_profiler:
        deltas["bytes"] = change.bytes_change
    found = [_more_or_fewer(delta, what) for what, delta in deltas.items() if delta]
    if not found and change.busy_change_ns:
        return [_what_changed_speed(change)]
    return found


def _beyond(delta: float, noise: float) -> float:
    return delta if abs(delta) > noise else 0


def _same_sign(first: float, second: float) -> bool:
    return (first > 0 and second > 0) or (first < 0 and second < 0)


def _more_or_fewer(delta: float, what: str) -> str:
    return f"more {what}" if delta > 0 else f"fewer {what}"
