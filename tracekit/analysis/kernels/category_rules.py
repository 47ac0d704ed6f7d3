"""The kind of work that a kernel does, by its name or its op's. In each table the first match wins."""

CATEGORIES = [
    *("matmul", "attention", "convolution", "norm", "softmax", "elementwise", "reduction", "indexing", "layout"),
    *("recurrence", "pooling", "sort", "loss", "quantization", "optimizer", "communication", "other"),
]

# DeepEP is vendored under many namespaces, but keeps its inner ones.
_DEEP_EP = r"(?:(?:(?<![a-z])|deep|hybrid)ep|intranode|internode(?:_ll)?)::"

# Kernels of the category `communication`, and the collective that each is. Searched, with regard to case, in the
# function's qualified name. The all-reduces are those of NCCL, RCCL, vLLM, SGLang, AITER, QuickReduce, TensorRT-LLM,
# FlashInfer, MSCCL++ and PyTorch's symmetric memory; `userbuffers` are Transformer Engine's and TensorRT-LLM's, and the
# kernels `on_stream` NVSHMEM's.
COMMUNICATION = (
    # Inductor lists the collectives beside what it fused, and a matmul that also sends is mostly a matmul.
    (None, r"^triton_(poi|red|per|tem|for|spl|unk|mix)_|(?i:gemm|matmul)[^:]*$"),
    ("reduce_scatter", r"(?i:reduce_?scatter)|userbuffers_\w+_rs(_|$)"),
    ("all_gather", r"(?<![a-z])all_?[gG]ather|All_?[gG]ather|userbuffers_\w+_ag$|fcollect_on_stream_kernel"),
    (
        "all_reduce",
        r"(?<![a-z])all_?[rR]educe|All_?[rR]educe|cross_device_reduce_|userbuffers_fp\d+_sum_|rdxn_on_stream_kernel"
        r"|^nvshmemi_reduce_|multimem_one_shot_reduce|minimax_reduce_\w*lamport",
    ),
    (
        "all_to_all",
        r"(?<![a-z])all_?[tT]o_?[aA]ll|All[tT]o[aA]ll|moeA2A(Lamport)?(Dispatch|Combine)"
        rf"|{_DEEP_EP}(?!layout::)(\w+::)*(cached_notify|(notify_|hybrid_)?(dispatch|combine))(?!\w*epilogue)"
        r"|exchangeSplitAndOffset",
    ),
    ("send_recv", r"^[nr]ccl\w*SendRecv"),
    ("broadcast", r"^[nr]ccl\w*Broadcast|broadcast_on_stream_kernel"),
    ("reduce", r"^[nr]ccl\w*Reduce"),
    (
        "barrier",
        rf"({_DEEP_EP}(\w+::)*|symmetric_memory::)barrier|(barrier|sync)_on_stream_kernel|hybrid_ep::device_sync"
        r"|::clean_low_latency_buffer",
    ),
    ("other", r"^(nccl|rccl|(?i:msccl))|^nvshmemi_(?!init)|symmetric_memory::\w+_signal_kernel|kuserbuffers_"),
)

# The ops and ranges in which a library runs a collective, and the words in their names for each, in lower case letters.
COLLECTIVE_OPS = r"_?c10d(_functional\w*)?::|symm_mem::|_C_custom_ar::|[nr]ccl[:A-Z]"
COLLECTIVE_WORDS = {
    "reducescatter": "reduce_scatter",
    "allgather": "all_gather",
    "allreduce": "all_reduce",
    "alltoall": "all_to_all",
    "broadcast": "broadcast",
    "barrier": "barrier",
    "send": "send",
    "recv": "recv",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
}

# Searched in the function's name and its short name, which has what only a template tells. Both are in lower case.
BY_NAME = (
    ("optimizer", r"^multi_tensor_apply|(?<![a-z])(adamw?|lamb|sgd)(?![a-z])|koptimizer|lpnorm_cleanup"),
    # Inductor lists the ops that it fused, and its prefix says how the kernel loops.
    ("attention", r"^triton_tem_\w*(flex_attention|flex_decoding)"),
    ("convolution", r"^triton_tem_\w*convolution"),
    ("matmul", r"^triton_(tem_|b?mm)"),
    ("optimizer", r"^triton_for_"),
    ("elementwise", r"^triton_poi_"),
    ("softmax", r"^triton_(red|per|mix)_\w*softmax"),
    ("norm", r"^triton_(red|per|mix)_\w*(_norm|rsqrt)"),
    ("reduction", r"^triton_(red|per|mix|spl)_"),
    ("indexing", r"reshape_and_cache|kv_?cache|concat_and_cache|kv_buffer|kv_indices|copy_blocks|page_table"),
    # State-space models and linear attention: Mamba's kernels, and flash-linear-attention's for DeltaNet and the like.
    (
        "recurrence",
        r"selective_(scan|state)|^_(chunk_(scan|state|cumsum)|state_passing|bmm_chunk)_|mamba|(?<![a-z])ss[md]_(?!conv)"
        r"|delta_?(rule|net)|(?<![a-z])(gdn|kda|gla|rwkv\d*|wkv\d*)(?![a-z])|fused_recurrent|^(fused_)?chunk_\w*[fb]wd_"
        r"|segsum|^angle_dt_|^bwd_d(adt|trap)_"
        r"|^chunk_(local|global)_\w*cumsum|recompute_w_u|wy_repr|solve_tril|^merge_\d+x\d+_to_\w+_inverse",
    ),
    (
        "attention",
        r"flash|fmha|attn|attention|sdpa|dot_do_o|convert_dq|batch(prefill|decode)|mergestates|(?<![a-z])mla(?![a-z])"
        r"|^_(fwd|bwd)_(grouped_)?kernel",
    ),
    (
        "layout",
        r"nchwtonhwc|nhwctonchw|addpadding|transpose|tensortransform|^converttensor|catarray|permute|split_with_sizes"
        r"|chunk_cat|^memcpy|_pad\dd|^roll_|^flip|direct_copy\S* strided"
        r"|^(loop|input|wrapped)_(concatenate|copy|pad|(dynamic_(update_)?)?slice)(_fusion|_\d|\b)",
    ),
    (
        "convolution",
        r"fprop|dgrad|wgrad|conv(?!ert)|winograd|scudnn|^fft\dd_|computeoffsets|computeboffsets|igemm_(fwd|bwd|wrw)"
        r"|im2col|col2im|flip_filter|init_device_workspace",
    ),
    (
        "matmul",
        r"gem[mv]|nvjet|matmul|^cijk_|^bmm_|splitk|dot_kernel|marlin|machete|fused_moe_kernel|wvspl|scaled_mm|grouped_mm"
        r"|^mul_mat",
    ),
    ("softmax", r"softmax"),
    (
        "norm",
        r"(layer|rms|batch|group|instance|qk|weight|l2)_?norm|^bn_[fb]w|gammabeta|rowwisemoments|^ln_[fb]wd"
        r"|compute(internalgradients|(backward)?fusedparams)|cucomputegrad|cucomputepartgrad",
    ),
    ("loss", r"nll_loss|cross_entropy|ctc_loss|mse_|margin_loss"),
    ("quantization", r"quant|fp8\w*_to_|_to_h?fp8|qparam"),
    ("sort", r"sort|topk|routing|moe_align|bitmatrix|unique|deviceselect|devicecompact|devicerle|sampling"),
    (
        "indexing",
        r"index(?!\w* arange)|indices|gather|scatter|embedding(?<!rotary_embedding)|^compute_grad_weight|krn_partial"
        r"|jagged|segment|flag_kernel|(?<![a-z])(take|put)(?![a-z])",
    ),
    ("pooling", r"pool|upsample|grid_sampler|interpolate"),
    ("reduction", r"reduce|scan|cumsum|cdist|pdist|histogram|welford|argmax|(?<![a-z])sum(?![a-z])"),
    (
        "elementwise",
        r"elementwise|dropout|act_and_mul|gelu|silu|swiglu|relu|rotary|rope|triu|tril|fill|^add_|axpy|^scal_|optensor"
        r"|^loop_\w*fusion|^wrapped_",
    ),
)

# For a kernel whose name does not tell: matched against the op that launched it.
BY_OP = (
    ("communication", rf"(?:{COLLECTIVE_OPS})(?!.*matmul).*(?i:reduce|gather|all_?to_?all|broadcast|send|recv)"),
    ("attention", r".*(attention|attn)"),
    ("convolution", r".*conv(?!ert)"),
    ("matmul", r"aten::(_\w+_)?(b?mm|addb?mm|baddbmm|mv|addmv|dot|linear|matmul)(_v2)?$"),
    ("norm", r".*(layer|rms|batch|group|instance)_?norm"),
    ("optimizer", r"aten::_(fused|foreach)_"),
    ("indexing", r".*(embedding|index|gather|scatter)"),
    ("sort", r"aten::(sort|topk|_?unique|multinomial|nonzero)"),
    # JAX's primitives, for the fusions that XLA only numbers.
    ("matmul", r"dot_general$"),
    ("reduction", r"(reduce_\w+|arg(max|min)|cum\w+)$"),
    (
        "elementwise",
        r"(add(_any)?|sub|mul|div|neg|exp|log|tanh|logistic|r?sqrt|max|min|select_n|convert_element_type)$",
    ),
)
