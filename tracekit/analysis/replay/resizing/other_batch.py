"""A step with a larger or a smaller batch.

A kernel takes a fixed time to start and to drain, and the rest follows its work once it fills the GPU. So small kernels
get more efficient as they grow. The host's work stays, but for the loading of samples.
"""

from functools import cached_property

import numpy as np
import polars as pl
from msgspec.structs import replace

from tracekit.analysis.replay import roofs
from tracekit.analysis.replay.lifetimes import Lifetimes
from tracekit.analysis.replay.replayed_step import Step
from tracekit.analysis.replay.resizing.parallelism import busy_sms
from tracekit.analysis.replay.step_graph import Reals
from tracekit.analysis.replay.step_nodes import Nodes
from tracekit.analysis.replay.step_tensors import Tensors
from tracekit.analysis.traffic.matmul_shapes import MatmulShape
from tracekit.hardware.efficiency import ATTAINABLE_BANDWIDTH

ERROR = 0.06  # Of the new step.
# To start and to drain. A product has a pipeline to fill. benchmarks/scaling/fit.py prints both.
_RAMP_NS, _PRODUCT_RAMP_NS = 3_000, 6_000
_SHORTEST_NS = 1_200
_BYTES = ("hbm_bytes", "read_bytes", "written_bytes", "bytes", "largest_read_bytes", "largest_written_bytes")


def resized(step: Step, factor: float) -> Step:
    old, growth = step.nodes, step.tensors.growth
    of_bytes, of_work = 1 + growth.share * (factor - 1), np.where(growth.grows, factor, 1)
    frame = old.frame.with_columns(
        pl.col(_BYTES) * pl.Series(of_bytes), pl.col("flops", "executed_flops", "grid_x") * pl.Series(of_work)
    )
    gpu_ns = _gpu_ns(step, roofs.of(old.with_frame(frame, old.graph), step.gpu), of_work)
    host_ns = old.graph.host_ns + step.host.loader_ns * (factor - 1)
    nodes = old.with_frame(frame, replace(old.graph, gpu_ns=gpu_ns, host_ns=host_ns))
    return replace(Step.of(nodes, step.gpu), tensors=_Resized(nodes, step.tensors, factor))


def _gpu_ns(step: Step, new: roofs.Roofs, of_work: Reals) -> Reals:
    nodes, now_ns = step.nodes, step.nodes.graph.gpu_ns
    old = roofs.of(nodes, step.gpu)
    # Attention whose FLOPs are unknown has bytes all the same, and both grow alike.
    more_work = np.where(old.least_ns > 0, new.least_ns / np.maximum(old.least_ns, 1e-9), of_work)
    waves = busy_sms(nodes) / (step.gpu.sms or 1)
    waves = np.where(step.gpu.sms is None, np.inf, waves).clip(max=1e9)
    more_waves = np.maximum(waves * more_work, 1) / np.maximum(waves, 1)
    ramp_ns = np.where(step.tensors.passes.products, _PRODUCT_RAMP_NS, _RAMP_NS)
    by_waves_ns = np.maximum(now_ns - ramp_ns, 0) * (more_waves - 1)
    # However empty the GPU was, the added work takes what the hardware needs. Data in L2 may have come quicker.
    by_roof_ns = np.nan_to_num(new.least_ns - old.least_ns) / ATTAINABLE_BANDWIDTH
    change_ns = np.where(np.abs(by_roof_ns) > np.abs(by_waves_ns), by_roof_ns, by_waves_ns)
    least_ns = np.maximum(now_ns * np.minimum(more_work, 1), np.minimum(now_ns, _SHORTEST_NS))
    return np.where(now_ns > 0, np.maximum(now_ns + change_ns, least_ns), 0)


class _Resized(Tensors):
    def __init__(self, nodes: Nodes, recorded: Tensors, factor: float) -> None:
        super().__init__(nodes)
        self._recorded, self._factor = recorded, factor
        self.passes, self.growth = recorded.passes, recorded.growth

    @cached_property
    def elements(self) -> Reals:
        return self._recorded.elements * np.where(self.growth.largest_grows, self._factor, 1)

    @cached_property
    def matmul_shapes(self) -> dict[int, MatmulShape]:
        def resized(shape: MatmulShape, axis: str | None) -> MatmulShape:
            sizes = shape._asdict()
            if axis:
                sizes[axis] = max(round(sizes[axis] * self._factor), 1)
            return MatmulShape(**sizes)

        shapes = self._recorded.matmul_shapes
        return {node: resized(shape, self.growth.split(node).axis) for node, shape in shapes.items()}

    @cached_property
    def lifetimes(self) -> Lifetimes | None:
        return self._recorded.lifetimes and self._recorded.lifetimes.for_batch(self._factor)
