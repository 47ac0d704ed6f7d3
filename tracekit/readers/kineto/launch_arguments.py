"""What a GPU op's record leaves to the call that launched it: its process, its HIP arguments, its collective."""

import polars as pl

_KEY = ["process", "correlation"]
_GEOMETRY = [f"{part}_{axis}" for part in ("grid", "block") for axis in "xyz"]
_GRID_IN_THREADS = ["hipExtModuleLaunchKernel", "hipHccModuleLaunchKernel"]
_COLLECTIVE = ["collective", "collective_bytes", "group", "group_size", "members", "group_sequence", "peer"]


def with_process(
    work: pl.DataFrame, calls: pl.DataFrame, others: list[pl.DataFrame], warnings: list[str]
) -> pl.DataFrame:
    """A GPU op's pid is its device. Only in a merged file is there more than one process that it could belong to."""
    if len(work) and not work["launcher"].has_nulls():
        return work.with_columns(process="launcher")
    if calls["process"].n_unique() == 1:
        return work.with_columns(process=pl.lit(calls["process"][0], pl.Int64))
    host = pl.concat([frame["process", "position"] for frame in (calls, *others)])
    sections = host.group_by("process").agg(first=pl.col("position").min(), last=pl.col("position").max()).sort("first")
    if len(calls):
        sections = sections.filter(pl.col("process").is_in(calls["process"].unique().implode()))
    if len(sections) < 2:
        return work.with_columns(process=pl.lit(sections["process"][0] if len(sections) else 0, pl.Int64))
    work = work.rename({"process": "track"})
    launched = calls.select(*_KEY, launch_ns="start_ns").unique(_KEY, keep="first")
    index = (sections["first"].search_sorted(work["position"]).cast(pl.Int64) - 1).clip(0)
    placed = work.with_columns(sections["process"].gather(index))
    one_after_another = (sections["first"] > sections["last"].shift()).all()
    if one_after_another and placed.join(launched, on=_KEY, how="semi")["process"].n_unique() == len(sections):
        return placed
    work = work.join(_likeliest_launcher(work, launched, warnings), on="position", how="left", maintain_order="left")
    neighbour = pl.col("process").drop_nulls().first().over("track")
    return work.with_columns(pl.coalesce("process", neighbour, sections["process"][0]))


def _likeliest_launcher(work: pl.DataFrame, launched: pl.DataFrame, warnings: list[str]) -> pl.DataFrame:
    """Of the calls with an op's correlation id, the true one comes before it, and soon before if the GPU was idle."""
    wait_ns = pl.col("start_ns") - pl.col("launch_ns")
    before, distance = wait_ns >= 0, wait_ns.abs()
    if work["track"].n_unique() >= launched["process"].n_unique():  # A GPU each, so a track is judged as a whole.
        before, distance = before.sum().over("track", "process"), distance.min().over("track", "process")
    best = (
        work.select("position", "track", "correlation", "start_ns")
        .join(launched, on="correlation")
        .with_columns(before=before, distance=distance, candidates=pl.len().over("position"))
        .sort("before", "distance", "process", descending=[True, False, False], nulls_last=True)
        .unique("position", keep="first")
    )
    if guessed := (best["candidates"] > 1).sum():
        warnings.append(
            f"Several processes in this file share correlation ids, so {guessed:,} GPU ops were matched to theirs "
            "by time and may be wrong; give the traces as separate files."
        )
    return best.select("position", "process")


def with_hip_arguments(work: pl.DataFrame, calls: pl.DataFrame, signatures: pl.DataFrame) -> pl.DataFrame:
    """ROCm records geometry and sizes on the call, and files a copy from or to pinned memory as device to device."""
    columns = [*_GEOMETRY, "shared_bytes", "bytes", "direction"]
    has_arguments = signatures.select(
        (pl.col("role") == "api") & pl.any_horizontal(pl.col(columns).is_not_null())
    ).to_series()
    if not has_arguments.any():
        return work
    calls = calls.filter(has_arguments.gather(calls["code"])).unique(_KEY, keep="first", maintain_order=True)
    arguments = calls.select(*_KEY, call="name").hstack(signatures.select(columns)[calls["code"]])
    work = work.join(arguments, on=_KEY, how="left", suffix="_call", maintain_order="left")
    kernel, requested = pl.col("role") == "kernel", pl.col("direction_call")
    misfiled = (pl.col("role") == "copy") & requested.is_not_null() & (pl.col("direction") == "DtoD").fill_null(True)
    work = work.with_columns(
        *(pl.coalesce(pl.when(kernel).then(f"{name}_call"), name).alias(name) for name in [*_GEOMETRY, "shared_bytes"]),
        bytes=pl.coalesce("bytes", pl.when(~kernel).then("bytes_call")),
        direction=pl.when(misfiled).then(requested).otherwise("direction"),
        source_memory=pl.when(~misfiled | (requested == "DtoH")).then("source_memory"),
        target_memory=pl.when(~misfiled | (requested == "HtoD")).then("target_memory"),
    )
    return work.with_columns(
        pl.when(pl.col("call").is_in(_GRID_IN_THREADS))
        .then((pl.col(f"grid_{axis}") - 1) // pl.col(f"block_{axis}") + 1)
        .otherwise(f"grid_{axis}")
        .alias(f"grid_{axis}")
        for axis in "xyz"
    )


def collectives(work: pl.DataFrame, calls: pl.DataFrame, spans: pl.DataFrame, signatures: pl.DataFrame) -> pl.DataFrame:
    """From the kernel's own record, else from the span in which it alone was launched. A graph's are in order."""
    if not signatures["collective"].count():
        return pl.DataFrame()
    is_nccl = signatures["name"].cast(pl.String).str.contains("(?i)nccl|rccl")
    described = work.filter(pl.col("collective").is_not_null()).sort("start_ns", "end_ns", maintain_order=True)
    found = [described.select(*_KEY, *_COLLECTIVE, nth=pl.int_range(pl.len()).over(_KEY))]
    launches = calls.join(work.filter(is_nccl.gather(work["code"])), on=_KEY, how="semi").drop_nulls("start_ns")
    spans = spans.filter(signatures["collective"].is_not_null().gather(spans["code"])).drop_nulls("start_ns")
    spans = spans.hstack(signatures.select(_COLLECTIVE)[spans["code"]]).sort("start_ns")
    for which_spans in (pl.col("name") == "record_param_comms", pl.col("name") != "record_param_comms"):
        around = spans.filter(which_spans).select(
            "process", "thread", "start_ns", *_COLLECTIVE, span="position", until="end_ns"
        )
        inside = (
            launches.sort("start_ns")
            .join_asof(around, on="start_ns", by=["process", "thread"], check_sortedness=False)
            .filter(pl.col("start_ns") <= pl.col("until"))
            .with_columns(pl.when(pl.len().over("span") == 1).then("collective_bytes"))
        )
        found.append(inside.select(*_KEY, *_COLLECTIVE, nth=pl.lit(0, pl.Int64)))
    told = pl.concat(found).drop_nulls("correlation")
    rows = told.group_by(*_KEY, "nth", maintain_order=True).agg(pl.all().drop_nulls().first())
    return rows.rename({"collective_bytes": "bytes", "group_sequence": "sequence"})
