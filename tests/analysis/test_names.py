import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import trace_path

from tracekit.analysis.kernels import category_rules
from tracekit.analysis.kernels.classifier import category, origin
from tracekit.analysis.kernels.names import canonical, short_name
from tracekit.readers import read

ELEMENTWISE = "void at::native::vectorized_elementwise_kernel<4, at::native::{}, std::array<char*, 3ul> >(int)"
MUL = ELEMENTWISE.format("BinaryFunctor<float, float, float, at::native::binary_internal::MulFunctor<float> >")


def kernel_names(name):
    return read(trace_path(name)).gpu_ops.filter(kind="kernel").sort("start_ns")["name"].to_list()


@pytest.mark.parametrize("scene", ["decode", "gpt2", "mlp", "ops", "resnet", "syncs"])
def test_the_same_from_every_format(scene):
    from_nsys, from_torch = (kernel_names(f"h100/{scene}.{suffix}") for suffix in ("nsys-rep", "json.gz"))
    assert set(from_nsys) != set(from_torch)
    for function in (short_name, canonical, origin):
        assert sorted(map(function, from_nsys)) == sorted(map(function, from_torch))


def test_naive_gelu_reads_as_its_formula():
    ops = "mul_scalar mul_scalar mul mul add mul_scalar tanh add_scalar mul"
    shorts = " ".join(map(short_name, kernel_names("h100/ops.nsys-rep")))
    assert " ".join(f"{op}<f32>" for op in ops.split()) in shorts


@pytest.mark.parametrize(
    ("name", "short", "library"),
    [
        (MUL, "mul<f32>", "ATen"),
        (ELEMENTWISE.format("CUDAFunctor_add<c10::BFloat16>"), "add<bf16>", "ATen"),
        (ELEMENTWISE.format("CUDAFunctorOnSelf_add<long>"), "add_scalar<i64>", "ATen"),
        (MUL[:-30], "mul<f32>", "ATen"),
        (
            "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_11FillFunctorIfEESt5arrayIPcLm1EEEEviT0_T1_",
            "fill<f32>",
            "ATen",
        ),
        (
            "void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float, at::native::ArgMaxOps<float> > >(T3)",
            "reduce_argmax<f32>",
            "ATen",
        ),
        (
            "void (anonymous namespace)::softmax_warp_forward<float, float, float, 10, true, false>(float*)",
            "log_softmax_warp_forward<f32>",
            "ATen",
        ),
        ("ampere_sgemm_128x64_nn", "ampere_sgemm_128x64_nn", "cuBLAS"),
        ("nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_bias_NNT", "nvjet_tst_256x128_64x4_coopA_bias_NNT", "cuBLAS"),
        (
            "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_128x64_16x6_nn_align4>(T1::Params)",
            "s1688gemm_128x64_16x6_nn_align4",
            "CUTLASS",
        ),
        (
            "sm90_xmma_fprop_implicit_gemm_bf16bf16_bf16f32_f32_nhwckrsc_nhwc_tilesize256x64x64_warpgroupsize1x1x1_g1",
            "sm90_fprop_bf16_256x64x64",
            "cuDNN",
        ),
        ("triton_poi_fused_add_mul_tanh_0", "triton_poi_fused_add_mul_tanh_0", "Inductor"),
        (
            "ncclDevKernel_AllGather_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
            "ncclDevKernel_AllGather_RING_LL",
            "NCCL",
        ),
        (
            "void pytorch_flash::flash_fwd_kernel<Flash_fwd_kernel_traits<64, 128, cutlass::half_t>, true>(Params)",
            "flash_fwd_kernel<f16>",
            "FlashAttention",
        ),
        (
            "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<cutlass::half_t> > >(P)",
            "FlashAttnFwdSm90<f16>",
            "FlashAttention",
        ),
        ("add_one(const float *, float *, int)", "add_one", "other"),
    ],
)
def test_short_name_and_origin(name, short, library):
    assert (short_name(name), origin(name)) == (short, library)


def test_the_launch_decides_where_the_name_cannot():
    assert origin("gelu_kernel", "cuLaunchKernelEx") == "Triton"
    assert origin("gelu_kernel", "cudaLaunchKernel") == origin("gelu_kernel(float*)", "cuLaunchKernel") == "other"
    assert origin("new_gemm", "cuLaunchKernel", "aten::mm") == "cuBLAS"


PIECES = ["<", ">", "(", ")", "{}", "::", " ", ",", "void", "_Z", "N", "9", "'lambda", "float", "reduce_kernel", "\\1"]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=50)).map("".join))
def test_any_text_has_a_short_name(name):
    assert bool(name) <= len(short_name(name)) <= 40
    assert origin(name)


@pytest.mark.parametrize(
    ("name", "short"),
    [
        (
            "void lib::run<advect(int, Buffer<double> &)::[lambda(int, int) (instance 3)]>(lib::Range, T1)",
            "advect lambda 3",
        ),
        ("void lib::run<advect(int, Buffer<double>&)::{lambda(int, int)#3}>(lib::Range, X)", "advect lambda 3"),
        ("void forall<main::{lambda(int)#2}>(int, main::{lambda(int)#2})", "main lambda 2"),
        ("void k<For<Solver<std::vector<int>>::step<3>(int)::{lambda(int)#1}, Policy> >(int)", "step lambda 1"),
        ("void Kokkos::Impl::cuda_parallel_launch_local_memory<Kokkos::Impl::ParallelFor<md::Force<1>, X>>()", "Force"),
        ("void cub::DeviceScanKernel<int*, main::{lambda(int, int)#1}>(int*)", "DeviceScanKernel"),
    ],
)
def test_a_kernel_that_runs_a_lambda_is_named_after_it(name, short):
    assert short_name(name) == short


CATEGORIES = {
    "recurrence": [
        *("_chunk_scan_fwd_kernel", "_chunk_state_bwd_dx_kernel", "_state_passing_fwd_kernel", "_bmm_chunk_fwd_kernel"),
        *("_selective_scan_update_kernel", "void selective_scan_fwd_kernel<Traits<128>>(SSMParamsBase)"),
        *("chunk_gated_delta_rule_fwd_kernel_h_blockdim64", "fused_recurrent_gated_delta_rule_fwd_kernel"),
        *(
            "chunk_fwd_kernel_o",
            "recompute_w_u_fwd_kernel",
            "chunk_scaled_dot_kkt_fwd_kernel",
            "fused_gdn_gating_kernel",
        ),
        *("solve_tril_16x16_kernel", "merge_16x16_to_64x64_inverse_kernel", "chunk_local_cumsum_scalar_kernel"),
    ],
    "convolution": ["_causal_conv1d_update_kernel"],
    "norm": ["l2norm_fwd_kernel2"],
    "elementwise": ["loop_add_fusion_1", "wrapped_convert"],
    "reduction": ["input_reduce_fusion_2", "loop_reduce_fusion"],
    "layout": ["wrapped_transpose_8", "input_concatenate_fusion", "loop_dynamic_update_slice_fusion_3"],
    "matmul": ["gemm_fusion_dot_144", "mul_mat_vec_q"],
}


def test_categories_of_state_space_models_and_of_xla():
    expected = {name: kind for kind, names in CATEGORIES.items() for name in names}
    assert {name: category(name) for name in expected} == expected


def test_rules_for_names_in_lower_case_have_no_capitals():
    assert not [pattern for _, pattern in category_rules.BY_NAME if re.search(r"(?<!\\)[A-Z]", pattern)]
