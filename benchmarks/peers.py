"""tracekit's whole report against nsys and traceinsight (once HolisticTraceAnalysis), in turns. It installs both.

python benchmarks/peers.py decode_large.nsys-rep decode_large.json     (either may be .xz)
"""

import argparse
import compileall
import lzma
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import TRACEKIT, cost, costs

ROOT = Path(__file__).parent.parent
NSYS = """
{nsys} export -t sqlite -f true -o {export} {trace}
{nsys} stats -r cuda_gpu_kern_sum,cuda_api_sum,nvtx_gpu_proj_sum,cuda_kern_exec_sum {export}
{nsys} analyze -r cuda_api_sync,gpu_gaps {export}
"""
HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_files={0: sys.argv[2]}, trace_dir=sys.argv[1])
analysis.get_gpu_kernel_breakdown(visualize=False)
analysis.get_temporal_breakdown(visualize=False)
analysis.get_idle_time_breakdown(ranks=[0], visualize=False)
analysis.get_cuda_kernel_launch_stats(ranks=[0], visualize=False)
"""
READ = "import sys, pathlib; from tracekit import cli, readers; "
READ += "cli.tune_for_reading(); recording = readers.read(pathlib.Path(sys.argv[1]))"


def nsys(trace: Path) -> list:
    program = subprocess.check_output([ROOT / ".ci" / "get-nsys"], text=True).strip()
    paths = {"nsys": program, "trace": trace, "export": trace.with_suffix(".sqlite")}
    return ["bash", "-ec", NSYS.format_map({name: shlex.quote(str(path)) for name, path in paths.items()})]


def hta(trace: Path) -> list:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tracekit" / "hta"
    subprocess.run([sys.executable, "-m", "venv", home], check=True)
    subprocess.run([home / "bin" / "pip", "install", "-q", "traceinsight==0.6.1", "pandas<3"], check=True)
    return [home / "bin" / "python", "-c", HTA, trace.parent, trace]


def reports(trace: Path, release: Path | None) -> list[list]:
    report = [*TRACEKIT, "report", trace]
    return [report, ["env", f"PYTHONPATH={release}", *report]] if release else [report]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--release", type=Path, help="A checkout of tracekit, whose report takes turns too.")
    arguments = parser.parse_args()
    if arguments.release:  # Or it would compile its source in every run.
        compileall.compile_dir(arguments.release / "tracekit", quiet=1)
    for given in arguments.traces:
        with tempfile.TemporaryDirectory() as scratch:
            trace = Path(scratch) / given.name.removesuffix(".xz")
            with (lzma.open if given.suffix == ".xz" else open)(given, "rb") as source, trace.open("wb") as target:
                shutil.copyfileobj(source, target)
            name, peer = ("nsys", nsys) if trace.suffix == ".nsys-rep" else ("traceinsight 0.6.1", hta)
            reading = [sys.executable, "-c", READ, trace]
            commands = [peer(trace), reading, *reports(trace, arguments.release)]
            theirs, decode, report, *released = costs(commands, arguments.runs)
            print(f"{trace.name}\n  {name:<28}{theirs}")
            ratios = [peer_s / own_s for peer_s, own_s in zip(theirs.runs_s, report.runs_s, strict=True)]
            print(f"  {'tracekit report':<28}{report}  {min(ratios):.1f} to {max(ratios):.1f}× faster")
            print(f"  {'of which start and decode':<28}{decode}")
            for each in released:
                print(f"  {'the release':<28}{each}")
            if trace.with_suffix(".sqlite").exists():
                export = cost([*TRACEKIT, "report", trace.with_suffix(".sqlite")], arguments.runs)
                print(f"  {'report on the SQLite export':<28}{export}")
    small = {
        "tracekit --help": [[*TRACEKIT, "--help"]],
        "import polars, numpy": [[sys.executable, "-c", "import polars, numpy"]],
        "report gelu.nsys-rep": reports(ROOT / "sample_traces" / "gelu.nsys-rep", arguments.release),
        "report gelu.json.gz": reports(ROOT / "sample_traces" / "gelu.json.gz", arguments.release),
    }
    for name, commands in small.items():
        print(f"{name:<30}" + "; the release".join(map(str, costs(commands, arguments.runs))))


if __name__ == "__main__":
    main()
