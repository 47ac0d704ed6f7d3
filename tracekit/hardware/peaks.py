"""The most that each GPU can do: from the trace, else from peaks.csv, else from the user's flags.

The columns of peaks.csv, in which empty is unknown or absent:

- `device`: the driver's names, parted by `|`. Where rows share one, the trace's SM count and then its memory choose.
- `arch`, `sms`, `boost_mhz`, `bus_bits`, `pin_gbit_s`: what the peaks follow from; a test checks each row against them.
  `sms` is as the driver counts: CUs on CDNA, and pairs of them on RDNA.
- `memory_gib`: about what a program sees; of a card sold in two sizes, the smaller. `mig_gb`: what MIG divides.
- `fp64` to `fp4_tensor`: dense TFLOP/s at the boost clock, accumulating in fp32. That halves GeForce's tensor rates,
  but for Blackwell's block-scaled ones.
- `source`: the vendor's document, and which figures are derived rather than published.

A row without `sms` is a name alone, whose peaks are unknown.
"""

import csv
import math
import re
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from tracekit.errors import TracekitError

UNITS = (
    *("fp64", "fp64_tensor", "fp32", "fp32_tensor"),
    *("tf32_tensor", "fp16_tensor", "bf16_tensor", "fp8_tensor", "fp4_tensor"),
)
_MEMORY_FIGURES = ("bandwidth_gb_s", "l2_mib")

_BRAND = re.compile(r"\b(nvidia|tesla|geforce|grid|amd|instinct|radeon)\b")
# AMD's virtual functions and boards, and NVIDIA's time-sliced vGPUs (A10-24Q), have the whole GPU while they run.
_SAME_GPU = re.compile(r"( vf| hf| oam|-\d+[abcq])$")
_MIG = re.compile(r" MIG (?:\d+c\.)?\d+g\.(?P<gb>\d+)gb.*", re.IGNORECASE)
_MIG_MEMORY_SLICES = 8
UNNAMED_AMD = "AMD GPU"
# Where libdrm does not know a GPU, ROCm gives no name or "AMD Radeon Graphics".
_NAMELESS = ("", "graphics", "gpu")
_ROUNDED_BANDWIDTH = 0.04  # Datasheets say 8 TB/s of 8,192 GB/s.
_PARTITIONED_BY_DIE = ("gfx942", "gfx950")

# What people mean by a name that several GPUs have in theirs.
_USUAL = {
    **dict.fromkeys(["h100", "h100sxm", "h100sxm5", "h10080gb"], "H100 80GB HBM3"),
    **dict.fromkeys(["a100", "a100sxm", "a10080gb"], "A100-SXM4-80GB"),
    **{"a10040gb": "A100-SXM4-40GB", "h200sxm": "H200", "gh200": "GH200 480GB", "v100": "V100-SXM2-32GB"},
    **{"rtxpro6000": "RTX PRO 6000 Blackwell Server Edition", "rtx6000ada": "RTX 6000 Ada Generation"},
}

Figures = dict[str, float]


class Model(NamedTuple):
    """A GPU of peaks.csv."""

    name: str
    arch: str
    sms: int
    boost_mhz: int
    memory_bytes: int | None
    mig_gb: float | None
    figures: Figures


def resolve(
    gpus: pl.DataFrame,
    peak_bandwidth: float | None = None,
    peak_flops: float | None = None,
    used: Collection[str] = UNITS,
) -> pl.DataFrame:
    """One row per GPU: `peak_bytes_s`, `l2_bytes`, and FLOP/s in a column for each of `UNITS`.

    The flags, in GB/s and TFLOP/s, are for what neither the trace nor the table gives. One figure cannot say which
    units a GPU has, so `peak_flops` stands for fp32 and the `used` units alone.
    """
    for flag, value in (("--peak-bandwidth", peak_bandwidth), ("--peak-flops", peak_flops)):
        if value is not None and not (math.isfinite(value) and 1e-3 <= value <= 1e6):
            raise TracekitError(f"{flag} {value:g} is not plausible: give GB/s for bandwidth and TFLOP/s for FLOPs")
    rows = []
    for gpu in gpus.iter_rows(named=True):
        known = _figures(gpu)
        if peak_flops and "fp32" not in known:
            known = known | dict.fromkeys(("fp32", *used), peak_flops)
        rows.append(
            (
                gpu["bandwidth_bytes_s"] or _scaled(known.get("bandwidth_gb_s", peak_bandwidth), 1e9),
                gpu["l2_bytes"] or _scaled(known.get("l2_mib"), 2**20),
                *(_scaled(known.get(unit), 1e12) for unit in UNITS),
            )
        )
    schema = {"peak_bytes_s": pl.Int64, "l2_bytes": pl.Int64, **dict.fromkeys(UNITS, pl.Int64)}
    return pl.DataFrame(rows, schema=schema, orient="row")


def notices(gpus: pl.DataFrame, peak_bandwidth: float | None, peak_flops: float | None) -> list[str]:
    """Which GPUs have no roof, and which flags had nothing to fill."""
    if gpus.is_empty():
        return []
    known = resolve(gpus)
    flags = {
        "--peak-bandwidth GB/s": (peak_bandwidth, known["peak_bytes_s"].is_null()),
        "--peak-flops TFLOP/s": (peak_flops, known["fp32"].is_null()),
    }
    lacking = {flag: unknown for flag, (given, unknown) in flags.items() if given is None and unknown.any()}
    messages = [
        f"{flag.split()[0]} is for GPUs whose peak is unknown; this trace's known peak was used instead."
        for flag, (given, unknown) in flags.items()
        if given is not None and not unknown.any()
    ]
    if lacking:
        names = sorted({name or "an unnamed GPU" for mask in lacking.values() for name in gpus["name"].filter(mask)})
        messages.append(f"The roof of {', '.join(names)} is not known: pass {' and '.join(lacking)}.")
    return messages


def named(text: str) -> Model:
    """The GPU that a user means by a name, or by the end of one, such as `4090`."""
    key = _key(_USUAL.get(_key(text), text))
    if exact := _models_called(key):
        return exact[0]
    if unknown := [row["device"] for row in _rows() if _key(row["device"]) == key]:
        raise TracekitError(f"the peaks of the {unknown[0]} are not known; name another GPU")
    holding = {model.name: model for model in reversed(_models()) if key and key in _key(model.name)}
    ending = [model for name, model in holding.items() if _key(name).endswith(key)]
    for found in (ending, list(holding.values())):
        if len(found) == 1:
            return found[0]
    if holding:
        raise TracekitError(f"{text!r} may be any of {', '.join(sorted(holding))}; name one")
    keys = {_key(model.name): model.name for model in _models()}
    close = [keys[each] for each in get_close_matches(key, keys)] or ["H200", "B200", "MI300X"]
    raise TracekitError(f"tracekit knows no GPU named {text!r}; it knows {', '.join(close)} and others")


def model_of(gpu: Mapping[str, Any]) -> Model | None:
    """For a row of `schema.GPUS`. Among GPUs of one name, the number of SMs and then the memory choose."""

    def mismatch(model: Model) -> tuple[bool, int]:
        memory_bytes = gpu.get("memory_bytes")
        return model.sms != gpu["sms"], abs((model.memory_bytes or 0) - memory_bytes) if memory_bytes else 0

    return min(_models_called(_key(_MIG.sub("", gpu["name"] or ""))), key=mismatch, default=None)


def name_by_specs(arch: str, sms: int, boost_mhz: float, bytes_s: float) -> str | None:
    """For a trace that does not name its GPU. Of models as fast as each other, such as the H100 and H800, the first."""
    fitting = [
        model
        for model in _models()
        if model.arch.startswith(arch)
        and model.sms == sms
        and math.isclose(model.figures["bandwidth_gb_s"] * 1e9, bytes_s, rel_tol=_ROUNDED_BANDWIDTH)
    ]
    fitting = [model for model in fitting if math.isclose(model.boost_mhz, boost_mhz, rel_tol=0.01)] or fitting
    rates = {(model.figures.get("fp32"), model.figures.get("fp16_tensor")) for model in fitting}
    return fitting[0].name if len(rates) == 1 else None


def _figures(gpu: Mapping[str, Any]) -> Figures:
    """What the table gives for a row of `schema.GPUS`."""
    name, sms = gpu["name"] or "", gpu["sms"]
    if _key(name) in _NAMELESS:
        return _of_nameless_instinct(f"gfx{gpu['compute_major']}{gpu['compute_minor']}", sms)
    if not (model := model_of(gpu)):
        return {}
    if mig := _MIG.search(name):
        return _of_mig_instance(model, sms, float(mig["gb"]))
    if model.arch in _PARTITIONED_BY_DIE and sms and 0 < sms < model.sms and model.sms % sms == 0:
        # Each die has its own L2. What a partition gets of the bandwidth depends on a mode that no trace records.
        return _share(model, (*UNITS, "l2_mib"), sms / model.sms)
    return model.figures


def _of_nameless_instinct(arch_prefix: str, sms: int | None) -> Figures:
    """The figures on which all models of that architecture and size agree."""
    instincts = [model for model in _models() if model.arch.startswith("gfx9")]
    fitting = [set(model.figures.items()) for model in instincts if (model.arch[:5], model.sms) == (arch_prefix, sms)]
    return dict(set.intersection(*fitting)) if fitting else {}


def _of_mig_instance(model: Model, sms: int | None, memory_gb: float) -> Figures:
    """Bandwidth and L2 come with the slices of memory, and FLOP/s with the SMs."""
    slices = round(_MIG_MEMORY_SLICES * memory_gb / model.mig_gb) if model.mig_gb else 0
    if not 1 <= slices <= _MIG_MEMORY_SLICES:
        return {}
    figures = _share(model, _MEMORY_FIGURES, slices / _MIG_MEMORY_SLICES)
    most_sms = model.sms if slices == _MIG_MEMORY_SLICES else model.sms - 1
    if sms and 0 < sms <= most_sms:
        figures |= _share(model, UNITS, sms / model.sms)
    return figures


def _share(model: Model, columns: Collection[str], share: float) -> Figures:
    return {column: value * share for column, value in model.figures.items() if column in columns}


@cache
def _key(name: str) -> str:
    """What is left of a name without the parts in which drivers differ: brand, case, spaces and punctuation."""
    plain = _SAME_GPU.sub("", _BRAND.sub("", name.strip().lower()))
    return re.sub(r"[\s/_-]", "", plain)


@cache
def _rows() -> list[dict[str, str]]:
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@cache
def _models() -> list[Model]:
    return [model for row in _rows() if row["sms"] for model in _of_row(row)]


@cache
def _models_called(key: str) -> list[Model]:
    return [model for model in _models() if _key(model.name) == key]


def _of_row(row: Mapping[str, str]) -> Iterator[Model]:
    """One for each of its names. They have one size of memory, or one each."""
    for name, memory_gib in zip(row["device"].split("|"), cycle(row["memory_gib"].split("|"))):
        yield Model(
            name=name,
            arch=row["arch"],
            sms=int(row["sms"]),
            boost_mhz=int(row["boost_mhz"]),
            memory_bytes=_scaled(float(memory_gib), 2**30) if memory_gib else None,
            mig_gb=float(row["mig_gb"]) if row["mig_gb"] else None,
            figures={column: float(row[column]) for column in (*_MEMORY_FIGURES, *UNITS) if row[column]},
        )


def _scaled(value: float | None, factor: float) -> int | None:
    return None if value is None else round(value * factor)
