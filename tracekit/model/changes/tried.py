"""More cases of the changes, for `try`, which knows what a trace does not. Each is exactly what it times.

It puts the program's own name for its model in place of `model`.
"""

from msgspec.structs import replace

from tracekit.model.changes.entry import Code, Entry
from tracekit.model.changes.host_work import GRAPH_RISK
from tracekit.model.frameworks import Framework

_AUTOCAST = 'with torch.autocast("$device", torch.bfloat16):\n    '
_EACH_LAYER = """
    for layer in model$layers:
        layer.forward = functools.partial(torch.utils.checkpoint.checkpoint, layer.forward, use_reentrant=False)
"""


def _plain(text: str, risk: str | None = None) -> dict[Framework, Code]:
    return {Framework.PYTORCH: Code(text, risk=risk)}


_CASES: dict[str, dict[str, dict[Framework, Code]]] = {
    "bf16": {
        "one_output": _plain(f"\n{_AUTOCAST}… = model(…).float()"),
        "several_outputs": _plain(f"\n{_AUTOCAST}… = model(…)  # Then call .float() on each output that is in bf16."),
        "no_cast": _plain(f"\n{_AUTOCAST}… = model(…)"),
        "cast": _plain("model.to(torch.bfloat16)"),
        "on_cpu": _plain("TrainingArguments(…, bf16=True, use_cpu=True)"),
    },
    "compile": {"forward": _plain("model$part.forward = torch.compile(model$part.forward)")},
    "graph": {
        "compiled": _plain('model = torch.compile(model, mode="reduce-overhead")', GRAPH_RISK),
        "mode": _plain('compile(…, mode="reduce-overhead")', GRAPH_RISK),
        "forward": _plain('model$part.forward = torch.compile(model$part.forward, mode="reduce-overhead")', GRAPH_RISK),
    },
    "fused_optimizer": {"in_place_of_foreach": _plain("torch.optim.$optimizer(…, foreach=None, fused=True)")},
    "workers": {
        "counted": {
            Framework.PYTORCH: Code("DataLoader(…, num_workers=$workers)"),
            Framework.TRAINER: Code("TrainingArguments(…, dataloader_num_workers=$workers)"),
        }
    },
    "pinned": {"loader": _plain("DataLoader(…, pin_memory=True)")},
    "checkpointing": {
        "transformers": _plain('model.gradient_checkpointing_enable({"use_reentrant": False})'),
        "each_layer": _plain(_EACH_LAYER),
    },
    "empty_cache": {
        "called": _plain("# Remove the call of empty_cache."),
        "option": _plain("TrainingArguments(…, torch_empty_cache_steps=None)"),
    },
    "no_checkpointing": {
        "transformers": _plain("# Remove the call of $method."),
        "newer_option": _plain("TrainingArguments(…, activation_checkpointing=False)"),
    },
}


def with_tried_cases(change: Entry) -> Entry:
    cases = {name: replace(change.fix, code=code) for name, code in _CASES.get(change.name, {}).items()}
    return replace(change, cases={**change.cases, **cases})
