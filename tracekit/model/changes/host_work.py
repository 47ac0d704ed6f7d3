"""Changes that take work off the host: loading data, copying it, and launching kernels."""

from msgspec.structs import replace

from tracekit.model.changes.entry import Code, Entry, Fix
from tracekit.model.changes.kernels import ALSO_TF32, STATIC_CACHE
from tracekit.model.frameworks import Framework

_HOW_MANY = """
    # Every worker would repeat the whole of an IterableDataset that does not split itself.
    workers = 1 if isinstance(dataset, torch.utils.data.IterableDataset) else $workers
"""
_TWICE_AS_MANY = """
    # A second worker would repeat the whole of an IterableDataset that does not split itself.
    if workers > 1 or not isinstance(dataset, torch.utils.data.IterableDataset):
        workers *= 2
"""
_COPIED_DATASET = "each worker needs a core, and has its own copy of the dataset and of any random generator in it"


def _with_workers(how_many: str) -> dict[Framework, str]:
    return {
        Framework.PYTORCH: f"{how_many}    loader = DataLoader(dataset, …, num_workers=workers)",
        Framework.TRAINER: f"{how_many}    arguments = TrainingArguments(…, dataloader_num_workers=workers)",
    }


WORKERS = Entry(
    "workers",
    Fix("Load data in other processes", _COPIED_DATASET, _with_workers(_HOW_MANY)),
    {
        "more": Fix(
            "Use more workers",
            "it needs idle cores, or the disk is the limit",
            _with_workers(_TWICE_AS_MANY),
        ),
        "no_loader": Fix("Prepare the next input on another thread"),
    },
    {"workers": 8},
)

_UPLOAD_IN_C = """
    cudaMallocHost(&host, bytes);  // Once.
    cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream);
    cudaEventRecord(copied, stream);
    …
    cudaEventSynchronize(copied);  // Before the host writes to the buffer again.
"""
DOWNLOAD_IN_C = """
    cudaMallocHost(&host, bytes);  // Once.
    cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream);
    cudaEventRecord(copied, stream);
    …  // Launch more work.
    cudaEventSynchronize(copied);  // Before the host reads the buffer.
"""
DOWNLOAD = """
    host = x.to("cpu", non_blocking=True)
    copied = torch.cuda.current_stream(x.device).record_event()
    …  # Launch more work.
    copied.synchronize()  # Until then, host holds garbage.
"""
DOWNLOAD_IN_JAX = Code(None, "Call copy_to_host_async() on the array, and read it a step later")
_FROM_PINNED = """
    x = host.to(device, non_blocking=True)
    copied = torch.cuda.current_stream(x.device).record_event()
    …
    copied.synchronize()  # Before anything writes to host again.
"""
_UPLOAD = "x = x.to(device, non_blocking=True)"
NON_BLOCKING_LOADER = {
    Framework.TRAINER: 'TrainingArguments(…, accelerator_config={"non_blocking": True})',
    Framework.ACCELERATE: "Accelerator(…, dataloader_config=DataLoaderConfiguration(non_blocking=True))",
}
_CANNOT_SWAP = "pinned memory cannot be swapped out, so keep little of it"
_WITHOUT_PYTORCH: dict[Framework, str | Code] = {
    Framework.NATIVE: _UPLOAD_IN_C,
    Framework.JAX: Code(None, "Upload the next input with jax.device_put while this step runs", "it holds two inputs"),
}

PINNED = Entry(
    "pinned",
    Fix(
        "Copy from pinned memory",
        _CANNOT_SWAP,
        {
            Framework.PYTORCH: f"loader = DataLoader(…, pin_memory=True)\nfor x in loader:\n    {_UPLOAD}",
            Framework.TRAINER: """
                TrainingArguments(…, dataloader_pin_memory=True, accelerator_config={"non_blocking": True})
            """,
            Framework.LIGHTNING: "DataLoader(…, pin_memory=True)",
            Framework.ACCELERATE: """
                loader = DataLoader(…, pin_memory=True)
                accelerator = Accelerator(…, dataloader_config=DataLoaderConfiguration(non_blocking=True))
            """,
            **_WITHOUT_PYTORCH,
        },
    ),
    {
        "no_loader": Fix(
            "Copy from pinned memory",
            _CANNOT_SWAP,
            {
                Framework.PYTORCH: Code(
                    "x = x.pin_memory().to(device, non_blocking=True)",
                    risk="pinning copies the data once more on the host, so do it on another thread if that is slow",
                ),
                **_WITHOUT_PYTORCH,
            },
        ),
        "loader_pins": Fix(
            "Copy without blocking",
            code={
                Framework.PYTORCH: Code(_UPLOAD, risk="the host must not write to the batch afterwards"),
                **NON_BLOCKING_LOADER,
            },
        ),
        "already_pinned": Fix("Copy without blocking", code={Framework.PYTORCH: _FROM_PINNED, **_WITHOUT_PYTORCH}),
        "download": Fix(
            "Copy to pinned memory",
            _CANNOT_SWAP,
            {Framework.PYTORCH: DOWNLOAD, Framework.NATIVE: DOWNLOAD_IN_C, Framework.JAX: DOWNLOAD_IN_JAX},
        ),
    },
)

# A graph for each shape, since copy_ would broadcast a short last batch. Other threads, such as a loader's that pins,
# make calls that the default mode of capture forbids.
_GRAPH_TEMPLATE = """
    # Call graphed_step in place of step, which takes GPU tensors and returns one.
    graphs, calls, side = {}, collections.Counter(), torch.cuda.Stream()
    def graphed_step(*batch):{first}
        shapes = tuple(x.shape for x in batch)
        calls[shapes] += 1
        if calls[shapes] <= 3:  # Warm up, on the stream that will capture.
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                output = step(*batch)
            torch.cuda.current_stream().wait_stream(side)
            return output.detach().clone()
        if shapes not in graphs:  # Capturing runs nothing.
            graph, inputs = torch.cuda.CUDAGraph(), [x.clone() for x in batch]
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                graphs[shapes] = graph, inputs, step(*inputs)
        graph, inputs, output = graphs[shapes]
        for static, x in zip(inputs, batch):
            static.copy_(x)
        graph.replay()
        return output.detach().clone()
"""
_BEFORE_GRAPHS = """
    rates = [torch.zeros((), device="cuda") for group in optimizer.param_groups]
    for group in optimizer.param_groups:  # Before the first step.
        group["fused" if isinstance(optimizer, torch.optim.SGD) else "capturable"] = True"""
_WITH_RATES = """
        for group, rate in zip(optimizer.param_groups, rates):  # A number would be frozen.
            group["lr"] = rate.fill_(group["lr"])"""
_GRAPHED = _GRAPH_TEMPLATE.replace("{first}", "")
_GRAPHED_TRAINING = _BEFORE_GRAPHS + _GRAPH_TEMPLATE.replace("{first}", _WITH_RATES)
_GRAPHED_IN_C = """
    step(stream);  // The first step warms up. All its work must be on this stream.
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    step(stream);  // Capturing runs nothing.
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiateWithFlags(&replay, graph, 0);
    for (int i = 1; i < steps; ++i) cudaGraphLaunch(replay, stream);
"""
_FROZEN = (
    "the Python in step no longer runs, so its numbers and branches are frozen: pass what changes as a tensor, and "
    "update state in place"
)
_FROZEN_IN_TRAINING = (
    f"{_FROZEN}. Call zero_grad() first in step, and schedule the rate outside it; momentum and weight decay are frozen"
)
GRAPH_RISK = (
    "each new shape compiles; each call overwrites the outputs and gradients of the last, so clone the outputs that "
    "you keep, and do not accumulate gradients"
)
_MORE_MEMORY = "graphs take memory from the KV cache, and the server takes longer to start"
_GRAPHS_BY_OPTION: dict[Framework, str | Code] = {
    Framework.TRAINER: Code(
        'TrainingArguments(…, torch_compile=True, torch_compile_mode="reduce-overhead")',
        risk=f"{GRAPH_RISK}; {ALSO_TF32}",
    ),
    Framework.LIGHTNING: Code(
        'model.net.forward = torch.compile(model.net.forward, mode="reduce-overhead")  # Each network in it.',
        risk=GRAPH_RISK,
    ),
    Framework.ACCELERATE: Code(
        'Accelerator(…, dynamo_plugin=TorchDynamoPlugin(backend="inductor", mode="reduce-overhead"))',
        risk=f"{GRAPH_RISK}; {ALSO_TF32}",
    ),
    Framework.GENERATE: replace(STATIC_CACHE, title="Replay $what as a CUDA graph, by giving generate a static cache"),
    Framework.VLLM: Code(
        "--no-enforce-eager --max-cudagraph-capture-size 2048",
        risk=f"a step with more tokens than that size is not replayed; {_MORE_MEMORY}",
    ),
    Framework.SGLANG: Code(
        None, "Drop --disable-cuda-graph and --disable-piecewise-cuda-graph, or raise --cuda-graph-max-bs", _MORE_MEMORY
    ),
    Framework.TENSORRT_LLM: Code("LLM(…, cuda_graph_config=CudaGraphConfig(enable_padding=True))", risk=_MORE_MEMORY),
    Framework.JAX: Code(
        None,
        "Put the whole step under one jit, and several into one jax.lax.scan",
        "Python values and side effects in it are fixed when it is traced, and each new shape compiles",
    ),
    Framework.NATIVE: _GRAPHED_IN_C,
}
_REPLAY = "Replay $what as a CUDA graph"
_SAME_ARGUMENTS = "every kernel's arguments are frozen, so swapped pointers or a step's number must be in GPU memory"

GRAPH = Entry(
    "graph",
    Fix(_REPLAY, _SAME_ARGUMENTS, {Framework.PYTORCH: Code(_GRAPHED, risk=_FROZEN), **_GRAPHS_BY_OPTION}),
    {
        "training": Fix(
            _REPLAY,
            _SAME_ARGUMENTS,
            {Framework.PYTORCH: Code(_GRAPHED_TRAINING, risk=_FROZEN_IN_TRAINING), **_GRAPHS_BY_OPTION},
        )
    },
    {"what": "the step"},
)
