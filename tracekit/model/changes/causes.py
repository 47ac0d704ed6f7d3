"""The fixes of mistakes. Each has the name of its cause, but for `static_cache`."""

from tracekit.model.changes.entry import Code, Entry, Fix
from tracekit.model.frameworks import Framework

_TORCH = Framework.PYTORCH

ANOMALY_MODE = Entry(
    "anomaly_mode",
    Fix(
        "Remove torch.autograd.set_detect_anomaly(True), or the detect_anomaly() block",
        "a NaN is no longer traced to the op that made it",
        {
            _TORCH: "torch.autograd.set_detect_anomaly(False)",
            Framework.LIGHTNING: Code("Trainer(…, detect_anomaly=False)", "Turn it off in the Trainer"),
        },
    ),
)
LAUNCH_BLOCKING = Entry(
    "launch_blocking",
    Fix(
        "Run it without CUDA_LAUNCH_BLOCKING=1 (HIP_LAUNCH_BLOCKING on AMD), which the program may also set itself",
        "a kernel's error is then reported by a later call",
    ),
)
EMPTY_CACHE = Entry(
    "empty_cache",
    Fix(
        "Remove torch.cuda.empty_cache() from the loop: PyTorch frees its cache by itself when it runs short",
        "other processes on the GPU can no longer use that memory between steps",
        {
            Framework.TRAINER: Code(
                None, "Remove torch.cuda.empty_cache() from the loop, or torch_empty_cache_steps from the arguments"
            )
        },
    ),
)
ALLOCATOR_RETRIES = Entry(
    "allocator_retries",
    Fix(
        "Let the allocator's segments grow, before CUDA is first used; if that is not enough, use a smaller batch",
        "some tools that share GPU memory between processes do not work with such segments",
        {_TORCH: 'os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"'},
    ),
)
AUTOTUNING = Entry(
    "autotuning",
    Fix(
        "Turn it off, and pad or resize the inputs to a few sizes: even without it, cuDNN plans for each new shape",
        "cuDNN then picks by rule, and may pick a slower algorithm",
        {
            _TORCH: "torch.backends.cudnn.benchmark = False",
            Framework.LIGHTNING: "Trainer(…, benchmark=False)",
        },
    ),
)
_PADDING = "the padding must be masked out of attention and of the loss, and adds work"
NEW_SHAPES = Entry(
    "new_shapes",
    Fix("Pad or resize the inputs to a few sizes, such as multiples of 64", _PADDING),
    {
        "attention": Fix(
            "Pad the lengths to multiples of 64, or use PyTorch's own attention kernels, which need no plan",
            "its own kernels can be slower than cuDNN's on the GPU",
            {_TORCH: "torch.backends.cuda.enable_cudnn_sdp(False)"},
        )
    },
)
RECOMPILES = Entry(
    "recompiles",
    Fix(
        "Run with TORCH_LOGS=recompiles to see which guard fails. For a changing size, allow dynamic shapes or pad; "
        "for a changing Python number, pass a tensor",
        "kernels for dynamic shapes can be a little slower",
        {_TORCH: "torch.compile(…, dynamic=True)"},
    ),
)
GRAPH_BREAKS = Entry(
    "graph_breaks",
    Fix(
        "Run with TORCH_LOGS=graph_breaks to see each reason, and move that code out of the model. "
        "torch.compile(fullgraph=True) then raises at any break that is left"
    ),
)
CHECKPOINT_SAVE = Entry(
    "checkpoint_save",
    Fix(
        "Save less often, or in the background with torch.distributed.checkpoint.async_save",
        "a crash loses the steps since the last save",
        {
            Framework.TRAINER: Code(None, "Raise save_steps in the TrainingArguments"),
            Framework.LIGHTNING: Code(None, "Raise ModelCheckpoint's every_n_train_steps, or use AsyncCheckpointIO"),
        },
    ),
)
GARBAGE_COLLECTION = Entry(
    "garbage_collection",
    Fix(
        "Remove gc.collect() from the loop, and once the data and the model are built, exempt them from collection",
        "cycles among the objects that exist by then are never freed",
        {_TORCH: "gc.freeze()"},
    ),
)
PAUSE = Entry(
    "pause",
    Fix("Do that work less often, or in another process"),
    {
        "no_stacks": Fix(
            "Record with torch.profiler and with_stack=True to see the function. Garbage collection, logging and "
            "saving are the usual ones; gc.freeze() before the loop shortens the first"
        )
    },
)
CPU_OPS = Entry(
    "cpu_ops",
    Fix(
        "Keep those tensors on the GPU: drop the .cpu(), or make them there with device=",
        "random numbers come from another generator, and sums are taken in another order",
    ),
)
FP64 = Entry(
    "fp64",
    Fix(
        "Cast the model and its inputs to float32, and drop any .double()",
        "seven digits in place of sixteen, and cuDNN's convolutions use TF32, so compare the loss",
        {
            _TORCH: "model, x = model.float(), x.float()",
            Framework.LIGHTNING: Code('Trainer(…, precision="32-true")', "Train in float32, and cast the inputs too"),
        },
    ),
)
_REPEATED = """
    groups = q.size(1) // k.size(1)
    k, v = k.repeat_interleave(groups, 1), v.repeat_interleave(groups, 1)  # And drop enable_gqa.
"""
_OR_IN_16_BITS = "Give each query head its own keys and values; with no mask, bf16 takes them grouped too"
MATH_ATTENTION = Entry(
    "math_attention",
    Fix(
        "Call it once inside torch.nn.attention.sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION): PyTorch then warns of "
        "each argument that is in the way"
    ),
    {
        "not_4d": Fix(
            "Pass [batch, heads, length, features]; of three dimensions, add one in front and take it off the result",
            code={_TORCH: "F.scaled_dot_product_attention(q[None], k[None], v[None], …)[0]"},
        ),
        "grouped": Fix(
            _OR_IN_16_BITS,
            code={
                _TORCH: _REPEATED,
                Framework.TRAINER: Code(
                    "TrainingArguments(…, bf16=True)",
                    "Train in bf16, in which the fused kernels take grouped queries, and which saves more besides",
                    "about three digits of precision, so compare the loss",
                ),
            },
        ),
        "head_size": Fix("Use heads whose size is a multiple of 8, and at most 256", "it is another model"),
        "strided": Fix("Make the arguments contiguous", code={_TORCH: "q, k, v = (t.contiguous() for t in (q, k, v))"}),
        "strided_mask": Fix("Make the mask contiguous", code={_TORCH: "mask = mask.contiguous()"}),
    },
)
INDEX_BACKWARD = Entry(
    "index_backward",
    Fix(
        "Look the rows up with an embedding, or with index_select, in place of table[ids]",
        "it takes a table of two dimensions, and no negative ids",
        {_TORCH: "F.embedding(ids, table)"},
    ),
    {
        "accumulate": Fix(
            "Use index_add_",
            "its sums are taken in no fixed order",
            {_TORCH: "table.index_add_(0, ids, rows)"},
        )
    },
)
STATIC_CACHE = Entry(
    "static_cache",
    Fix(
        "Allocate the cache once at its full length, write each step's part into it, and read cache[..., :length, :]",
        "the whole length is held from the start",
        {
            Framework.GENERATE: Code(
                'model.generate(…, cache_implementation="static")',
                "Use a static cache",
                "the whole length is held from the start, and the first call compiles",
            )
        },
    ),
)
PARAMETER_LOOP = Entry(
    "parameter_loop",
    Fix(
        "Use the torch._foreach_ ops, which take all the tensors at once; this line is a moving average",
        code={_TORCH: "torch._foreach_lerp_(averages, weights, 1 - decay)"},
    ),
    {
        "optimizer": Fix(
            "Drop foreach=False, or pass fused=True where there is one; in an optimizer of your own, use "
            "the torch._foreach_ ops",
            "foreach holds one more copy of the parameters while it runs",
        )
    },
)
SAMPLE_LOOP = Entry(
    "sample_loop",
    Fix(
        "Write it for the whole batch, with dim= in its reductions, or map it with torch.vmap",
        "it works only if no turn needs the one before; if one does, compile the loop's body",
    ),
)
EXPERT_LOOP = Entry(
    "expert_loop",
    Fix(
        "Sort the rows by expert, stack the experts' weights, and multiply once with "
        "F.grouped_mm(rows, weights, offs=ends)",
        "it needs PyTorch 2.10 and bf16; elsewhere pad each expert's rows to one size and use torch.bmm",
    ),
)
GRADIENT_SYNC = Entry(
    "gradient_sync",
    Fix(
        "Run the forward and backward passes of every micro-batch but the last without DDP's reduction",
        code={
            _TORCH: "with contextlib.nullcontext() if is_last else model.no_sync():",
            Framework.ACCELERATE: Code(None, "Put each micro-batch inside `with accelerator.accumulate(model):`"),
            Framework.TRAINER: Code(
                None, "Leave the accumulation to gradient_accumulation_steps, without sync_each_batch"
            ),
            Framework.LIGHTNING: Code(None, "Leave the accumulation to the Trainer's accumulate_grad_batches"),
        },
    ),
)
DATA_PARALLEL = Entry(
    "data_parallel",
    Fix(
        "Start a process for each GPU with torchrun, and wrap the model in DistributedDataParallel",
        "each process then loads its own share of the batch, so divide the batch size and use a DistributedSampler",
        {Framework.TRAINER: Code(None, "Start the same script with torchrun --nproc-per-node=gpu")},
    ),
)
ALL = (
    ANOMALY_MODE,
    LAUNCH_BLOCKING,
    EMPTY_CACHE,
    ALLOCATOR_RETRIES,
    AUTOTUNING,
    NEW_SHAPES,
    RECOMPILES,
    GRAPH_BREAKS,
    CHECKPOINT_SAVE,
    GARBAGE_COLLECTION,
    PAUSE,
    CPU_OPS,
    FP64,
    MATH_ATTENTION,
    INDEX_BACKWARD,
    STATIC_CACHE,
    PARAMETER_LOOP,
    SAMPLE_LOOP,
    EXPERT_LOOP,
    GRADIENT_SYNC,
    DATA_PARALLEL,
)
