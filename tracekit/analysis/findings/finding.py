"""A finding as data. `render/findings/` puts it into words."""

from msgspec import Struct, field

from tracekit.model.frameworks import Platform


class Place(Struct, frozen=True):
    """Where most of a finding's time is. Frames are `file(line): function`, with the line of the `def`."""

    range: str | None = None
    module: str | None = None
    source: str | None = None
    line: int | None = None  # The one that `source` was on.
    library_source: str | None = None
    share: float = 1  # Of the finding's time that is in that module, or with no modules in that range.
    caller: str | None = None  # The frame that calls the whole model.


class Saving(Struct, frozen=True):
    total_ns: int  # Over the whole trace.
    step_ns: int | None = None  # In a steady step. None where no step can be replayed.
    per: str | None = "step"  # What a step is called: a `call` of a variant, or None if the program runs once.
    rare_step_ns: int | None = None  # In each step that it is in, if those are not the main ones.


class Finding(Struct, frozen=True):
    kind: str
    evidence: object  # A record of the finder's own. Its type chooses the wording.
    gpu: int
    place: Place
    saving: Saving
    calls: int = 1  # How often it occurs in the trace.
    at_most: bool = False
    out_of_reach: bool = False  # Only the authors of a library could fix it, so it is ranked last.
    subject: str = ""  # With the kind and change, what makes it the same finding in other steps and on another GPU.
    change: str | None = None
    cause: str | None = None  # The mistake's name. A plain remedy has none.
    first: int | None = None  # Its place among the causes that come before the remedies.
    after_causes: bool = False  # It is priced with those before it fixed.
    after_changes: tuple[str, ...] = ()  # It wins little until these are made, and is priced with them.
    family: str | None = None  # Of its steps, in a trace of unrelated ones.
    platform: Platform = field(default_factory=Platform)
    rank: int | None = None
    events: tuple[tuple[int, int], ...] = ()  # Their starts and ends; of many, the longest.
    replayed_steps: int | None = None  # That those events lie in. None if they are of the whole trace.

    @property
    def identity(self) -> tuple[str | None, ...]:
        return self.kind, self.cause, self.change, self.subject, self.family
