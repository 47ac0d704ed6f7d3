"""Bytes from a capture's steps and stored counters."""

from paper import Paper

from tracekit import readers
from tracekit.analysis import traffic
from tracekit.analysis.linking.links import link
from tracekit.model.manifest import Manifest, Step, Tensor, VariantRun
from tracekit.readers import ncu


def vector(storage, size=1000, stride=1, offset=0):
    return Tensor(storage, (size,), (stride,), "float32", 4, offset)


def test_a_step_counts_each_piece_of_memory_once():
    def read(*tensors):
        return traffic.step_bytes(Step("aten::mul", reads=list(tensors), writes=[]))

    assert read(vector(0), vector(1)) == 8000
    assert read(vector(0), vector(0)) == 4000
    assert read(vector(0), vector(0, offset=1000)) == 8000
    assert read(vector(0), vector(0, offset=1)) == 4004
    assert read(vector(0), vector(1, stride=0)) == 4004


def test_a_step_needs_its_tensors_and_for_an_operator_a_rule():
    assert traffic.step_bytes(Step("my_kernel", reads=[vector(0)], writes=[vector(1)])) == 8000
    assert traffic.step_bytes(Step("aten::zeros_like", reads=[], writes=[vector(1)])) == 4000
    assert traffic.step_bytes(Step("CudaFunction")) is None
    assert traffic.step_bytes(Step("aten::linalg_eig", reads=[vector(0)], writes=[vector(1)])) is None


def test_a_lookup_reads_only_its_rows():
    inputs = {"dims": [[5000, 100], [10]], "types": ["float32", "int64"]}
    reads = [vector(0, 500_000), Tensor(1, (10,), (1,), "int64", 8)]
    assert traffic.step_bytes(Step("aten::embedding", inputs, reads, [vector(2)])) == 8080


def test_a_scatter_out_of_place_copies_its_target():
    inputs = {"dims": [[1000], [], [10], [10]], "types": ["float32", "Scalar", "int64", "float32"]}
    reads = [vector(0), Tensor(1, (10,), (1,), "int64", 8), vector(2, 10)]
    assert traffic.step_bytes(Step("aten::scatter", inputs, reads, [vector(3)])) == 80 + 40 + 3960 + 4000


def estimates(folder, runs, launched):
    paper = Paper(folder)
    for call, (name, kernels) in enumerate(launched):
        paper.range(name, 100 * call, 100 * call + 90)
        paper.range("inner", 100 * call + 1, 100 * call + 80)
        for at, kernel in enumerate(kernels, 10 * call + 1):
            paper.kernel(10 * at, 10 * at + 5, 10 * at + 9, kernel)
    links, manifest = link(readers.read(paper.write())), Manifest(runs=runs)
    found, notes = traffic.estimate(
        links.gpu_ops, links.spans.calls, links.gpus, manifest, ncu.stored_counters(manifest)
    )
    return found.of_each_op(), notes


def variant(name, **more):
    return VariantRun("w", name, "", "ok", range=name, **more)


def test_kernels_take_their_steps_even_where_the_trace_lost_one(tmp_path):
    steps = [
        Step("first", reads=[vector(0)], writes=[vector(1, 10)], kernels=["first"]),
        Step("hidden", kernels=["hidden"]),
        Step("last", reads=[vector(1, 10)], writes=[vector(2, 10)], kernels=["last"]),
    ]
    found, _ = estimates(
        tmp_path, [variant("a", steps=steps)], [("a", ["first", "hidden", "last"]), ("a", ["last"]), ("b", ["first"])]
    )
    assert found.select("hbm_bytes", "step", "largest_read_bytes").rows() == [
        *[(4040, 0, 4000), (None, 1, None), (80, 2, 40)],
        (80, 2, 40),
        (None, None, None),
    ]


def test_each_variant_keeps_its_own_counters(tmp_path):
    table = "ID,Kernel Name,dram__bytes_read.sum,dram__bytes_write.sum\n,,byte,byte\n0,k,{},1\n"
    runs = [
        variant("a", counters=table.format(10)),
        variant("b", counters=table.format(20)),
        variant("c", counters="?"),
    ]
    found, warnings = estimates(tmp_path, runs, [(name, ["k"]) for name in "aabbc"])
    assert found["hbm_bytes"].to_list() == [11, 11, 21, 21, None]
    assert found.select("hbm_source", "cache").row(0) == ("measured", "warm")
    assert any("stored for c" in warning for warning in warnings)


def launch(name):
    return Step(name, reads=[vector(0)], writes=[vector(1)], kernels=[name])


def test_a_hand_written_kernel_has_the_workloads_flops_unless_others_share_the_work(tmp_path):
    runs = [
        variant("one", flops=900, steps=[launch("k"), launch("k")]),
        variant("two", flops=900, steps=[launch("k"), launch("other")]),
    ]
    found, _ = estimates(tmp_path, runs, [("one", ["k", "k"]), ("two", ["k", "other"])])
    assert found["flops"].to_list() == [450, 450, None, None]


def test_a_workload_that_states_no_flops_has_those_of_its_reference(tmp_path):
    inputs = {"dims": [[1000], [1000]], "types": ["float32", "float32"]}
    product = Step("aten::mul", inputs, [vector(0), vector(1)], [vector(2)], ["mul"])
    runs = [variant("fused", steps=[launch("k")]), variant("plain", reference=True, steps=[product])]
    found, _ = estimates(tmp_path, runs, [("fused", ["k"]), ("plain", ["mul"])])
    assert found["flops"].to_list() == [1000, 1000]
