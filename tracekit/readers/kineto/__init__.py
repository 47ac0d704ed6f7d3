"""torch.profiler's JSON, as Kineto has written it since 2021, for CUDA and ROCm."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tracekit.errors import ForeignFile, TracekitError
from tracekit.system import parallel

if TYPE_CHECKING:
    from tracekit.model.schema import Recording
    from tracekit.readers.sieve import Sieve


def read(
    source: Path | Iterator[bytes], progress: Callable[[float], None] | None = None, sieve: "Sieve | None" = None
) -> "Recording":
    """Read a plain file, or text as it is unpacked; of that, `progress` cannot be told the share done."""
    from tracekit.readers.kineto import decode, pieces

    head, rest = pieces.split(source)
    jobs = list(rest) if isinstance(source, Path) else rest
    faults: Counter[str] = Counter()
    names: list[bytes] = []
    with parallel.mapped(decode.decode, jobs, jobs_per_worker=4) as decoded:
        # polars loads while the workers decode.
        from tracekit.model import profilers
        from tracekit.model.manifest import KEY
        from tracekit.model.schema import Recording
        from tracekit.readers import embedded_manifest
        from tracekit.readers.kineto import assemble, header, merged_ranks, repair, signature

        collected = assemble.Events(sieve)
        for done, columns in enumerate(decoded, 1):
            collected.add(columns)
            faults += columns.faults
            names += columns.names
            if progress:
                progress(done / len(jobs) if isinstance(jobs, list) else 0)
    keys = header.parse(head, columns.tail, faults)
    events, signatures = collected.finish()
    # Other tools name a category "kernel" too, but write no correlation ids.
    linked = events["correlation"].is_not_null() & events["role"].is_not_null()
    has_own_keys = not header.OWN_KEYS.isdisjoint(keys)
    has_own_categories = not signature.OWN_CATEGORIES.isdisjoint(collected.categories)
    if not (has_own_keys or has_own_categories or linked.any()):
        raise ForeignFile(
            "is a Chrome trace or other JSON with none of torch.profiler's events; record with "
            "`torch.profiler.profile` and `export_chrome_trace`, or give the .nsys-rep that it was exported from"
        )
    # The format lets a bare array stay open.
    cut = columns.cut or (columns.tail is None and b"{" in head)
    if events.is_empty() and (cut or faults[decode.DAMAGED]):
        raise TracekitError("is a torch.profiler trace with no whole event left in it; record or copy it again")
    faults[repair.BACKSLASH] += int(signatures["path_repaired"].gather(events["code"]).sum())

    job, unmerged = header.job(keys), merged_ranks.unmerge(signatures, collected.pid_labels, names)
    signatures = unmerged.signatures
    recording = Recording(profilers.TORCH, rank=job.rank, warnings=header.notices(keys))
    recording.excerpt = sieve.excerpt if sieve else None
    recording.epoch_ns = signature.whole_number(signature.value(keys.get("baseTimeNanoseconds", decode.ABSENT)))
    if cut:
        count = len(events) + (sieve.dropped if sieve else 0)
        recording.warnings.append(
            f"The file is cut off after {count:,} events, so the trace is partial and its totals are too low."
        )
    if damaged := faults.pop(decode.DAMAGED, 0):
        recording.warnings.append(f"Skipped JSON damaged beyond repair, so the trace is partial (places: {damaged:,}).")
    recording.partial = bool(recording.warnings)  # The warnings above mean lost events; those below do not.
    if faults.pop(header.METADATA, 0):
        recording.warnings.append("Skipped text outside the events that is damaged or cut off.")
    recording.warnings += [f"Repaired {fault} (places: {count:,})." for fault, count in faults.items() if count]
    if not signature.XPU_CATEGORIES.isdisjoint(collected.categories):
        recording.warnings.append(
            "This is a trace of an Intel XPU. Its kernels and copies are counted, but not the host's calls, which "
            "lack the syncs: launches, stalls and the range of each kernel are unknown."
        )
    old_categories = "Kernel" in collected.categories or "Runtime" in collected.categories  # As in 2021 and 2022.
    assemble.fill(recording, events, signatures, old_categories=old_categories)
    recording.allocations = collected.allocations(events, signatures)
    recording.threads = assemble.threads(names, unmerged.pids)
    assemble.place_in_job(recording, job, unmerged.ranks)
    recording.gpus = assemble.gpus(recording, header.devices(keys))
    if KEY in keys:
        try:
            recording.manifest = embedded_manifest.from_json(bytes(keys[KEY]))
        except TracekitError as error:
            recording.warnings.append(str(error))
    return recording
