"""An entry of the catalogue, and how it is put for one program.

People paste the code, so it must leave their results as they were, whatever the trace could not show. In it, `…` stands
for what they have there already, and `$name` for a parameter.
"""

import re
from collections.abc import Mapping
from inspect import cleandoc
from string import Template
from typing import NamedTuple

from msgspec import Struct, field

from tracekit.model.frameworks import Framework, Platform


class Code(Struct, frozen=True):
    """A fix in one framework. Its title and its risk, if it has them, replace the fix's."""

    text: str | None
    title: str | None = None
    risk: str | None = None
    on_amd: str | None = None  # The text there, where more differs than the API's prefix.


class Fix(Struct, frozen=True):
    title: str  # An imperative with no full stop, in no framework's words.
    risk: str | None = None  # With no capital and no full stop.
    code: Mapping[Framework, str | Code] = field(default_factory=dict)

    def code_in(self, framework: Framework) -> Code:
        """Those who write PyTorch under a framework get PyTorch's code, where the framework has no option."""
        found = self.code.get(framework)
        if found is None and framework.writes_pytorch:
            found = self.code.get(Framework.PYTORCH)
        return found if isinstance(found, Code) else Code(found)


class Instructions(NamedTuple):
    title: str
    code: str | None
    risk: str | None


class Entry(Struct, frozen=True):
    name: str
    fix: Fix
    cases: Mapping[str, Fix] = field(default_factory=dict)  # What replaces `fix` where the trace shows that case.
    parameters: Mapping[str, object] = field(default_factory=dict)  # Each with its default.

    def instructions(self, platform: Platform, case: str | None = None, **parameters: object) -> Instructions:
        fix = self.fix if case is None else self.cases[case]
        code = fix.code_in(platform.framework)
        text = code.on_amd if platform.on_amd and code.on_amd else code.text
        risk = code.risk or fix.risk

        def filled(template: str) -> str:
            said = Template(cleandoc(template)).substitute(self.parameters, **parameters)
            return in_hip(said) if platform.on_amd else said

        return Instructions(filled(code.title or fix.title), text and filled(text), risk and filled(risk))


def in_hip(text: str) -> str:
    """HIP has CUDA's API under another prefix. PyTorch keeps `torch.cuda` and `CUDAGraph` there."""
    text = text.replace("cudaMallocHost", "hipHostMalloc").replace("cudaFreeHost", "hipHostFree")
    return re.sub(r"\bCUDA\b", "HIP", re.sub(r"\bcuda(?=[A-Z])", "hip", text))
