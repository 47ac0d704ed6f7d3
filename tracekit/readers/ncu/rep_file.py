"""An .ncu-rep, through NVIDIA's `ncu-report`. That is native code which trusts its input, so it runs in a child."""

import importlib.util
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from tracekit.errors import TracekitError
from tracekit.readers import limits
from tracekit.readers.ncu import metrics, source_lines
from tracekit.readers.ncu.metrics import Result

MAGIC = b"NVR\0"
_EXPORT = "export it with `ncu --import FILE --csv --page raw > counters.csv` and give that"
_PAYLOAD_SIZE_FIELD = 5
_COMMAND = re.compile(rb"(?:ncu|nv-nsight-cu-cli)(?:\.exe)?\"? ([ -~]*)")
_SECONDS_PER_MB = 2  # Some fifty times what it takes.


def read(path: Path) -> tuple[list[Result], list[str]]:
    if importlib.util.find_spec("ncu_report") is None:
        raise TracekitError(f"an .ncu-rep needs tracekit's `ncu` extra: run `pip install ncu-report`, or {_EXPORT}")
    cache, whole = inspect(path)
    # The child finds its modules where this process does, and not in the working directory.
    program = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import dump; dump(sys.argv[1])"
    command = [sys.executable, "-c", program, str(path), *sys.path]
    try:
        timeout_s = 60 + _SECONDS_PER_MB * path.stat().st_size / 1e6
        done = subprocess.run(command, capture_output=True, check=True, timeout=timeout_s)
        results = [Result(*row)._replace(cache=cache) for row in json.loads(done.stdout.splitlines()[-1]) if row[0]]
    except (subprocess.SubprocessError, ValueError, IndexError):
        raise TracekitError(
            f"is damaged, or newer than the installed ncu-report; run `pip install -U ncu-report`, or {_EXPORT}"
        ) from None
    if not results:
        cause = "it may be of ranges or graphs, or ncu's filters matched none" if whole else "it is cut short"
        raise TracekitError(f"holds no kernels: {cause}; record or copy it again")
    if not whole:
        return results, [f"The counters' report is cut short; its first {len(results):,} kernels were read."]
    return results, []


def inspect(path: Path) -> tuple[str | None, bool]:
    """The cache mode, and whether the file is whole: the library tells neither.

    After the magic come messages, each behind its length: the file's header, then each block's, before its payload.
    """
    from google.protobuf import empty_pb2, message, unknown_fields

    cache, size = None, path.stat().st_size
    with path.open("rb") as file:
        at = len(MAGIC)
        while at < size:
            file.seek(at)
            length = int.from_bytes(file.read(4), "little")
            if not 0 < length <= min(size - at - 4, limits.RECORD_BYTES.value):
                return cache, False
            header = file.read(length)
            if cache is None and (command := _COMMAND.search(header)):
                cache = _cache_mode(command[1])
            try:
                fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(header))
            except message.DecodeError:
                return cache, False
            payload = [each.data for each in fields if each.field_number == _PAYLOAD_SIZE_FIELD and each.wire_type == 0]
            at += 4 + length + sum(payload)
    return cache, at == size


def _cache_mode(options: bytes) -> str | None:
    if chosen := re.search(rb"--cache-c[a-z]*[ =]+(none|all)", options):
        return "warm" if chosen[1] == b"none" else "cold"
    return None if re.search(rb"--config-file|(?:^| )@", options) else "cold"


def dump(path: str) -> None:
    """Prints the report's kernels as one line of JSON."""
    import ncu_report

    context = ncu_report.load_report(path)
    actions = (action for part in context for action in part)
    kernels = (a for a in actions if not hasattr(a, "workload_type") or a.workload_type() == a.WorkloadType_KERNEL)
    results = []
    lines: dict[str, dict[str, str | None]] = {}  # Those of a kernel's first launch stand for the others.
    for action in kernels:
        result = _result(action)
        if result.name not in lines:
            lines[result.name] = asdict(source_lines.find(action))
        results.append(result._replace(lines=lines[result.name]))
    print("\n" + json.dumps(results))


def _result(action: Any) -> Result:
    values = {name: action[name].value() for name in action.metric_names() if metrics.is_wanted(name)}
    gpu, nvtx = action.metric_by_name(metrics.GPU_NAME), action.nvtx_state()
    domains = [nvtx.domain_by_id(number) for number in nvtx.domains()] if nvtx else []
    return Result(
        action.name(action.NameBase_DEMANGLED),
        {name: value for name, value in values.items() if isinstance(value, int | float)},
        gpu=None if gpu is None else gpu.as_string(),
        ranges=[name for domain in domains for name in domain.push_pop_ranges() if name],
    )
