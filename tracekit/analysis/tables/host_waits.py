"""Where the host waited for the GPU, and how far it ran ahead."""

import polars as pl

from tracekit.analysis.recording_analysis import RecordingAnalysis
from tracekit.analysis.tables import declared
from tracekit.analysis.timeline import launch_queue
from tracekit.model import tables


def stalls_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    return declared.conformed(tables.STALLS, analysed.timeline.stalls_with_cost)


def run_ahead_rows(analysed: RecordingAnalysis) -> pl.DataFrame:
    return launch_queue.run_ahead(analysed.timeline.gpu_ops, analysed.timeline.links.gpus)
