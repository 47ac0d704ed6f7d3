"""One `try`: the unchanged program, then each trial on top of what was kept."""

from collections.abc import Sequence

from tracekit.capture.processes.process import say
from tracekit.model import units
from tracekit.model.frameworks import Framework, Platform
from tracekit.model.trials import Best, Outcome, Trial, Verdict
from tracekit.trial import edits, makeable
from tracekit.trial.forecast import Forecast
from tracekit.trial.judge import Judge
from tracekit.trial.run import Run
from tracekit.trial.runner import Runner
from tracekit.trial.unchanged import Unchanged

_MOST_TRIES = 2


class Session:
    def __init__(self, runner: Runner, earlier: Sequence[Run] = ()) -> None:
        """With `earlier` runs of the unchanged program, the command is that program after an edit."""
        self._runner, self._is_edited = runner, bool(earlier)
        self.unchanged = Unchanged([], list(earlier))
        self._judge = Judge(runner, self.unchanged, is_edited=self._is_edited)
        self._trials: list[Trial] = []
        self._to_try: list[str] = []

    def run(self, changes: list[str]) -> None:
        """Named changes, and an edit, are one trial. With neither, it follows the plan."""
        self._to_try = changes
        if not self._is_edited:
            self.unchanged.measure(self._runner)
        self._runner.allow_for(self.unchanged.first)
        if changes or self._is_edited:
            self._attempt(changes)
            self._to_try = []
        elif self.unchanged.forecast:
            self._follow(self.unchanged.forecast)
        elif not self.unchanged.first.facts.on_gpu:
            self.unchanged.warnings.append("it runs on no GPU, so there is no plan; name the changes to try")

    def _follow(self, forecast: Forecast) -> None:
        while True:
            due = [name for name in forecast.candidates(self._judge.best.changes) if self._is_due(name)]
            self._to_try = sorted(due, key=lambda name: (name in makeable.COMPILING, bool(self._trials_of(name))))
            if not self._to_try or not self._has_time_for(self._to_try[0]):
                return
            self._attempt(self._to_try[:1])

    def _trials_of(self, name: str) -> list[Trial]:
        return [trial for trial in self._trials if trial.changes[-1:] == [name]]

    def _is_due(self, name: str) -> bool:
        """What won nothing may do so once another change has been kept, as bf16 does with channels_last."""
        earlier = self._trials_of(name)
        if not earlier:
            return True
        may_gain = earlier[-1].verdict is Verdict.NO_GAIN and name not in (*self._judge.not_made, *makeable.COMPILING)
        return may_gain and len(earlier) < _MOST_TRIES and earlier[-1].changes[:-1] != self._judge.best.changes

    def _has_time_for(self, name: str) -> bool:
        """To compile in another way takes at least half as long again."""
        longest_ns = max((trial.warm_up_ns or 0 for trial in self._trials), default=0)
        compiling_s = longest_ns / 2e9 if name in makeable.COMPILING else 0
        return self._runner.has_time_for(self._judge.best.runs[-1], extra_s=compiling_s)

    def _attempt(self, added: list[str]) -> None:
        forecast = self.unchanged.forecast
        share = forecast and forecast.share_left([*self._judge.best.changes, *added])
        label = f"with {' + '.join(added)}" if added else "with your edit"
        trial = self._judge.attempt(added, label, round(share * self.unchanged.step_ns) if share else None)
        self._trials.append(trial)
        took = f"{units.duration(trial.step_ns)}, " if trial.step_ns else ""
        say(f"W{label[1:]}: {took}{trial.verdict.replace('_', ' ')}.")

    def outcome(self) -> Outcome:
        unchanged, best, forecast = self.unchanged, self._judge.best, self.unchanged.forecast
        platform = Platform(unchanged.first.framework, unchanged.first.facts.on_amd)
        not_made = self._judge.not_made.copy()
        if platform.framework is Framework.PYTORCH and self._trials_of("graph") and "graph" not in best.changes:
            not_made.add("graph")  # One of the whole step may win what the compiler's did not.
        warnings = unchanged.warnings.copy()
        if unsteady := [each.timed_steps for each in (unchanged.first.timing, best.first.timing) if each.is_rough]:
            timed = units.counted(min(unsteady), "step")
            warnings.append(f"a run ended before its time was steady, and rests on {timed}: let the program run longer")
        share_left = best.step_ns / unchanged.step_ns
        return Outcome(
            before=unchanged.described(),
            trials=self._trials,
            best=Best(best.changes, best.step_ns, edits.of(best.first.made, platform)),
            needs_edit=forecast.needs_edit(best.changes, not_made, share_left) if forecast else [],
            not_tried=[name for name in self._to_try if not self._trials_of(name)],
            warnings=warnings,
        )
