"""All that a change may know of the step that it changes."""

import polars as pl
from msgspec import Struct

from tracekit.analysis.replay.host_time import HostTime
from tracekit.analysis.replay.step_nodes import Nodes
from tracekit.analysis.replay.step_tensors import Tensors
from tracekit.analysis.replay.target_gpu import TargetGpu
from tracekit.model.frameworks import Framework

_MOSTLY = 0.7
_WITHOUT_PYTORCH = {
    Framework.JAX: "the kernels have no shapes; give the .xplane.pb that `jax.profiler.trace(FOLDER)` writes",
    Framework.NATIVE: "the trace has no shapes, which only a framework records",
}


class Step(Struct, frozen=True):
    nodes: Nodes
    host: HostTime
    tensors: Tensors
    gpu: TargetGpu

    @classmethod
    def of(cls, nodes: Nodes, gpu: TargetGpu) -> "Step":
        return cls(nodes, HostTime(nodes), Tensors(nodes), gpu)

    def lacking_shapes(self) -> str | None:
        """Why its kernels cannot be put against their roofs, with what to record."""
        nodes, gpu_ns = self.nodes, self.nodes.graph.gpu_ns
        if gpu_ns[nodes.where(kind="graph")].sum() > gpu_ns.sum() / 2:
            return "CUDA graph runs hide the kernels; record with `nsys profile --cuda-graph-trace=node`"
        hidden = gpu_ns[nodes.in_graph & nodes.where(pl.col("inputs").is_null())].sum() > _MOSTLY * gpu_ns.sum()
        framework = nodes.timeline.platform.framework
        if framework in _WITHOUT_PYTORCH and (hidden or not self.tensors.has_shapes):
            return _WITHOUT_PYTORCH[framework]
        if hidden:
            return "a CUDA graph's kernels have no shapes; pass --eager with a trace of the same work that has them"
        if not self.tensors.has_shapes:
            with_nsys = "" if nodes.timeline.on_amd else ", or with nsys and --pytorch=autograd-shapes-nvtx"
            return f"the trace has no shapes; record with torch.profiler and record_shapes=True{with_nsys}"
        if not self.gpu.times.are_known:
            return "the GPU's peaks are not known; pass --peak-bandwidth and --peak-flops"
        return None
