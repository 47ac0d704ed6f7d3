"""What a trace lacks for a fuller answer, and the command that records it."""

from tracekit.analysis.trace_analysis import Analysis
from tracekit.model import ncu_metrics, units
from tracekit.model.frameworks import Framework

_WITHOUT_GRAPHS = {
    Framework.VLLM: "under `--enforce-eager`",
    Framework.SGLANG: "under `--disable-cuda-graph`",
    Framework.TENSORRT_LLM: "under `cuda_graph_config=None`",
}
_NCU = "ncu --clock-control none --cache-control none --metrics {} -o counters"


def find(analysis: Analysis) -> list[str]:
    facts, totals = analysis.facts, analysis.summary.row(0, named=True)
    if not totals["kernels"] or not facts.profiler.has_clock:
        return []
    hints = []
    if not facts.has_host and facts.profiler.for_launches:
        hints.append(f"For launches, stalls and ranges, record with `{facts.profiler.for_launches}`.")
    if (coverage := totals["bytes_coverage"] or 0) < 0.9:
        known = f"Bytes are known for {units.share(coverage)} of kernel time."
        hints.append(f"{known} {_for_bytes(analysis)}")
    if facts.manifest or facts.platform.framework.is_engine:  # Its user does not write the code that records.
        return hints
    if facts.in_pytorch:
        hints += _for_modules(analysis)
    if analysis.ranges.is_empty():
        marker = facts.profiler.for_pytorch_range if facts.in_pytorch else facts.profiler.for_range
        hints.append(f"For figures by part of the program, wrap the parts in `{marker}`.")
    return hints


def _for_bytes(analysis: Analysis) -> str:
    facts = analysis.facts
    integrated = ncu_metrics.is_integrated(facts.capability)
    if facts.manifest and not integrated:
        return "Measure them with `tracekit capture WORKLOAD --counters`."
    if facts.in_pytorch and facts.mostly_unmatched_graphs:
        without = _WITHOUT_GRAPHS.get(facts.platform.framework, "without graphs")
        return f"A graph's kernels have no ops: record the program {without}, with shapes, and pass `--eager TRACE`."
    if facts.in_pytorch and not facts.has_shapes:
        command = facts.profiler.for_pytorch_shapes
        return f"For those, for matmuls and MFU, and for surer savings, record shapes with `{command}`."
    if facts.in_jax and not facts.has_shapes:
        return "For those, for matmuls and for scopes, give the .xplane.pb that `jax.profiler.trace(FOLDER)` writes."
    if facts.platform.on_amd:
        return "The other kernels do not tell their sizes; rocprof-compute can measure them."
    if integrated:
        return f"The other kernels do not tell their sizes, and {ncu_metrics.NO_DRAM_COUNTERS}."
    program = "python PROGRAM" if facts.in_pytorch or facts.in_jax else "PROGRAM"
    metrics = ncu_metrics.for_generation([ncu_metrics.DRAM_READ, ncu_metrics.DRAM_WRITTEN], facts.capability)
    return f"Measure them with `{_NCU.format(','.join(metrics))} {program}`, then pass `--counters counters.ncu-rep`."


def _for_modules(analysis: Analysis) -> list[str]:
    facts = analysis.facts
    lacking = {"with_stack=True": "modules and source lines"} if not facts.has_stacks else {}
    if analysis.summary["peak_memory_bytes"][0] is None and facts.profiler.for_memory:
        lacking[facts.profiler.for_memory] = "memory"
    command = f"torch.profiler.profile({', '.join(lacking)})"
    return (
        [f"For {', and for '.join(lacking.values())}, record with `tracekit.record()` or `{command}`."]
        if lacking
        else []
    )
