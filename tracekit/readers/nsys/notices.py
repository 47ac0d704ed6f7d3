"""Which of Nsight Systems' diagnostics a reader of the trace must see."""

import re
from collections import Counter
from collections.abc import Iterable

from tracekit.model import schema
from tracekit.model.schema import Recording
from tracekit.readers.nsys.decoded import Notice, process_of

_WARNING, _ERROR = 2, 3
_LOSS = re.compile(r"(?i)\b(lost|dropped|discarded|overflow|truncated|incomplete|could not parse|wrong event order)")
_OTHER_DATA = re.compile(r"(?i)backtrace|symbol|sampl(e|ing)|GPU metrics|OS runtime")  # Not what we read.
# Said of every process that outlives the collection, whether or not anything was lost.
_UNFINISHED = re.compile(r"Not all (CUDA|NVTX) events might have been collected")
_FLUSH = "CUDA profiling data flush on cudaProfilerStop"
_MAX_SHOWN, _MAX_CHARS = 8, 300


def fill(recording: Recording, notices: Iterable[Notice]) -> None:
    """Warn of lost events, and of all that may explain an idle GPU."""
    flushed = set(recording.overhead.filter(name=_FLUSH)["process"])
    used_gpu = set(schema.distinct(recording.gpu_ops, "process"))
    shown: Counter[str] = Counter()
    for severity, global_pid, text in notices:
        if severity not in (_WARNING, _ERROR):
            continue
        if _UNFINISHED.match(text):
            process = process_of(global_pid)
            nothing_to_lose = len(flushed) > 0 and process not in used_gpu
            matters = process not in flushed and not nothing_to_lose
        elif _LOSS.search(text) and not _OTHER_DATA.search(text):
            recording.partial = True
            matters = True
        else:
            about_cuda = "CUDA" in text or "CUPTI" in text
            matters = about_cuda and (severity == _ERROR or not used_gpu)
        if matters:
            shown[text.strip().partition("\n")[0][:_MAX_CHARS]] += 1
    lines = [f'nsys noted: "{text}"' + (f" ({count:,} times)" if count > 1 else "") for text, count in shown.items()]
    if len(lines) > _MAX_SHOWN:
        lines[_MAX_SHOWN:] = [f"nsys noted {len(lines) - _MAX_SHOWN:,} more such faults."]
    recording.warnings += lines
