"""Fuzzes the Nsight Compute reader: any input gives a recording or a one-line TracekitError, and soon.

pip install atheris && python tests/fuzz/fuzz_ncu.py CORPUS_FOLDER -max_total_time=600 -timeout=10
"""

import gzip
import lzma
import zlib
from pathlib import Path

import atheris
import harness

from tracekit.analysis import traffic
from tracekit.analysis.linking.links import link
from tracekit.errors import TracekitError

with atheris.instrument_imports(include=["tracekit.readers.ncu"]):
    from tracekit.readers import ncu
    from tracekit.readers.ncu import csv_pages, kernel_rows, rep_file

DATA = Path(__file__).parent.parent / "data"


def seeds():
    yield b"".join(gzip.decompress((DATA / "ops_details.csv.gz").read_bytes()).splitlines(keepends=True)[:4])
    yield lzma.decompress((DATA / "ops.ncu-rep.xz").read_bytes())[:400]
    yield (
        b"==PROF== x\nID;Kernel Name;Grid Size;Block Size;CC;dram__bytes_read.sum;dram__bytes_write.sum;"
        b"gpu__time_duration.sum;device__attribute_memory_clock_rate;device__attribute_global_memory_bus_width;"
        b"sm__ops_path_tensor_src_fp16.sum\n;;;;;Mbyte;byte;us;;;\n"
        b"0;vectorized_elementwise_kernel<8,FillFunctor<float>,array<char*,1>>;"
        b"(9, 1, 1);(128, 1, 1);9.0;1,5;1.024;2;9;8;7\n"
    )
    yield b"ID,Kernel Name,Metric Name,Metric Unit,Metric Value\n0,k,Duration,ms,1\n0,k,Memory Throughput,Gbyte/s,2e3\n"


def check(data, path):
    try:
        if data.startswith(rep_file.MAGIC):  # The rest of a report is NVIDIA's to read, in a child process.
            path.write_bytes(data)
            rep_file.inspect(path)
            return
        ncu.is_csv(data)
        parsed = csv_pages.parse(data.decode(errors="replace"))
        if zlib.crc32(data) % 32 == 0:  # Frames cost a hundred times more.
            recording = kernel_rows.recording(*parsed)
            links = link(recording)
            found = traffic.estimate(links.gpu_ops, links.spans.calls, links.gpus, None, recording)[0].of_each_op()
            assert len(found) == len(parsed[0])
            assert (found["hbm_bytes"] >= 0).all()
    except TracekitError as error:
        assert "\n" not in str(error)


if __name__ == "__main__":
    harness.run(seeds(), check)
