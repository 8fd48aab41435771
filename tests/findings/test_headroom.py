"""The way from the step to its floor, on built traces whose answer is known, and on public ones."""

import pytest
import torch

import profviz as pv
from tests.builders import build, launched, span
from tests.findings.test_findings import steps
from tests.findings.test_gpu_findings import ADD, BMM, GEMM, H100, SOFTMAX, WEIGHTED, run, said

# 2 · 8192³ FLOPs at the H100's 989 TFLOP/s.
GEMM_AT_PEAK_NS = 2 * 8192**3 / 989e3
# The first of the three steps waits 98 µs for its first kernel, after the launch.
LATENCY_NS = 98_000 / 3


def test_a_run_without_findings_still_gets_its_floor_and_unknown_kernels_stay_in_it():
    trace = run(GEMM, ("my::op", "my_kernel", 1500), GEMM)
    headroom = trace.headroom().set_index("cause")

    assert headroom.index.tolist() == ["idle", "roofline"]
    assert headroom["remaining_ns"].tolist() == pytest.approx([5.5e6, 1.5e6 + 2 * GEMM_AT_PEAK_NS], rel=0.01)
    assert headroom.loc["roofline", "unrated_ns"] == pytest.approx(1.5e6 + LATENCY_NS)
    assert trace.summary().splitlines()[-1].startswith("The floor is about 3.7")


def test_another_peak_moves_the_floor():
    floor_ns = run(GEMM).headroom(peak={"bfloat16": 2 * 989})["remaining_ns"].iloc[-1]

    assert floor_ns == pytest.approx(GEMM_AT_PEAK_NS / 2 + LATENCY_NS, rel=0.001)


def test_two_remedies_for_the_same_time_do_not_save_it_twice(shared_trace):
    trace = shared_trace("workloads/timesformer_h100")
    headroom, alone = trace.headroom(), trace.findings(per_step=True)
    together = headroom.dropna(subset="finding").set_index("cause")

    assert alone["kind"][together["finding"]].tolist() == together.index.tolist()
    # Fused attention has no misaligned product left.
    assert together.loc["misaligned_matmul", "saving_ns"] == 0
    assert alone.set_index("kind").loc["misaligned_matmul", "saving_ns"] > 20e6
    assert trace.summary().endswith("With these two changes, about 383 ms → 42.3 ms.")


@pytest.mark.parametrize("name", ["workloads/qwen_h100", "k2021jun_resnet50_w4", "transformer/after"])
def test_the_rows_lead_from_the_true_step_down_to_the_floor(shared_trace, name):
    trace = shared_trace(name)
    headroom, step_ns = trace.headroom(), trace.step_time()["unprofiled_ns"].iloc[0]
    figure = trace.plot.headroom().data[0]

    assert (headroom["saving_ns"] >= 0).all()
    assert (step_ns - headroom["saving_ns"].cumsum()).tolist() == pytest.approx(
        headroom["remaining_ns"].tolist()
    )
    assert headroom["saving_ns"].iloc[0] == pytest.approx(trace.findings(per_step=True)["saving_ns"].max())
    assert [figure.x[0], figure.x[-1]] == pytest.approx(
        [step_ns / 1e6, headroom["remaining_ns"].iloc[-1] / 1e6]
    )


def test_a_tuned_run_gets_a_floor_and_no_advice(shared_trace):
    trace = shared_trace("workloads/nanogpt_h100")

    assert trace.findings().empty
    assert 0.5 < trace.headroom()["remaining_ns"].iloc[-1] / trace.step_time()["wall_ns"].iloc[0] < 1


def test_a_gpu_that_was_not_measured_has_no_headroom(shared_trace):
    trace = shared_trace("cuda_launches_no_kernels")

    assert trace.headroom().empty
    assert "floor" not in trace.summary()


def test_a_cpus_peak_is_measured_and_puts_its_products_at_a_roofline():
    batch = torch.randn(256, 256)
    with pv.record() as recording:
        batch @ batch
    trace = recording.trace

    assert 1 < trace.meta["cpu_gflops_per_s"] < 1e5
    assert 0.1 < trace.meta["cpu_gb_per_s"] < 1e4
    floor = trace.headroom().iloc[-1]
    assert floor["remaining_ns"] > floor["unrated_ns"]


def test_decoding_on_a_cpu_is_judged_by_bandwidth():
    product = span("aten::mm", 0, 5000, dims=[[1, 4096], [4096, 4096]], args={"Input type": ["float"] * 2})
    headroom = build([product], cpu_gflops_per_s=100.0, cpu_gb_per_s=20.0).headroom()

    assert headroom["remaining_ns"].iloc[-1] == pytest.approx(4 * 4096**2 / 20, rel=0.001)


def test_float32_convolutions_are_named_where_they_matter_once_the_host_keeps_up(shared_trace):
    message = said(shared_trace("k2021jun_resnet50_w4"), "no_tensor_cores")

    assert message.startswith("Convolutions take")
    assert "This trace is from torch 1, so upgrade first for torch.autocast." in message
    assert "torch 1" not in said(shared_trace("workloads/compile_default"), "no_tensor_cores")


def test_kernels_that_reorder_a_convolutions_input_are_a_finding():
    convolve = ("aten::cudnn_convolution", "sm90_xmma_fprop_implicit_gemm_bf16", 4000)
    reorder = ("aten::cudnn_convolution", "void cudnn::engines_precompiled::nchwToNhwcKernel<bf16>()", 2000)

    assert "2.00 ms a step (20%) reordering" in said(run(reorder, convolve), "memory_format")
    assert not said(run(convolve, convolve), "memory_format")


@pytest.mark.parametrize(
    ("strides", "is_found"), [([65536, 4096, 64, 1], True), ([65536, 1, 1024, 16], False)]
)
def test_on_a_cpu_only_nchw_convolutions_reorder(strides, is_found):
    args = {"Input type": ["float"] * 2 + [""] * 7, "Input Strides": [strides, [16, 1, 1, 1], *[[]] * 7]}
    args["Concrete Inputs"] = ["", "", "", "[1, 1]", "[0, 0]", "[1, 1]", "False", "[0, 0]", "1"]
    dims = [[8, 16, 64, 64], [16, 16, 1, 1], *[[]] * 7]
    trace = build(
        [span("aten::convolution", 0, 500, dims=dims, args=args), span("aten::mkldnn_convolution", 1, 498)]
    )

    assert bool(said(trace, "memory_format")) == is_found


def convolution(at, us, channels):
    strides = [[channels * 4096, 4096, 64, 1], [channels, 1, 1, 1], *[[]] * 7]
    args = {"Input type": ["float"] * 2 + [""] * 7, "Input Strides": strides}
    args["Concrete Inputs"] = ["", "", "", "[1, 1]", "[0, 0]", "[1, 1]", "False", "[0, 0]", "1"]
    dims = [[8, channels, 64, 64], [16, channels, 1, 1], *[[]] * 7]
    inner = span("aten::mkldnn_convolution", at + 1, us - 2)
    return [span("aten::convolution", at, us, dims=dims, args=args), inner]


@pytest.mark.parametrize("op", ["instance_norm", "native_group_norm_backward"])
def test_channels_last_is_not_advised_where_a_norm_would_lose_more(op):
    assert said(build([*convolution(0, 500, 16), span("aten::relu", 500, 100)]), "memory_format")
    assert not said(build([*convolution(0, 500, 16), span(f"aten::{op}", 500, 100)]), "memory_format")


@pytest.mark.parametrize(("channels", "is_found"), [(16, True), (3, False)])
def test_pooling_of_nchw_feature_maps_counts_towards_channels_last(channels, is_found):
    pooling = span("aten::max_pool2d_with_indices", 3000, 1000, dims=[[8, channels, 64, 64]])
    trace = build([span("forward", 0, 4000, "user_annotation"), *convolution(0, 3000, 16), pooling])

    assert ("pooling or upsampling is not vectorized" in said(trace, "memory_format")) == is_found


@pytest.mark.parametrize(("first_us", "is_found"), [(50, True), (500, False)])
def test_channels_last_is_not_advised_where_the_convolution_of_the_image_would_lose_more(first_us, is_found):
    trace = build(convolution(0, first_us, 3) + convolution(first_us, 500, 16))

    assert bool(said(trace, "memory_format")) == is_found


@pytest.mark.parametrize(("microseconds", "is_found"), [(50_000, True), (400, False)])
def test_sixteen_bits_are_named_only_on_a_cpu_that_is_slow_at_them(microseconds, is_found):
    product = span("aten::mm", 0, microseconds, dims=[[256, 256]] * 2, args={"Input type": ["c10::Half"] * 2})

    assert bool(said(build([product], cpu_gflops_per_s=100.0), "slow_dtype")) == is_found


def test_one_kernel_that_takes_the_step_is_named_unless_it_is_a_good_product_or_explained():
    fused = ("triton_red_fused_sum_0", "triton_red_fused_sum_0", 9700)

    assert "TORCH_LOGS=output_code" in said(run(fused), "dominant_kernel")
    assert "5.8% of the device's peak" in said(
        run(("aten::mm", "nvjet", 9600, [4096, 8192], [8192, 8192])), "dominant_kernel"
    )
    assert not said(run(GEMM, GEMM, GEMM, GEMM), "dominant_kernel")
    assert not said(run(BMM, ADD, (*SOFTMAX[:2], 6000, SOFTMAX[3]), WEIGHTED), "dominant_kernel")


@pytest.mark.parametrize(("kernel_us", "is_found"), [(300, True), (990, False)])
def test_a_host_that_is_slow_inside_a_compiled_graph_is_told_to_replay_it(kernel_us, is_found):
    def body(at, step):
        events = [
            span("Torch-Compiled Region: 0/0", at, 10_000),
            span("## Call CompiledFxGraph a ##", at, 10_000),
        ]
        for number in range(10):
            called = at + 1000 * number
            events += launched(
                "triton_poi_0", at=called + 2, runs=(called + 5, kernel_us), correlation=100 * step + number
            )
        return events

    trace = build(steps(body, length=10_000), deviceProperties=[{"id": 0, "name": H100}])

    assert ('mode="reduce-overhead"' in said(trace, "compiled_overhead")) == is_found


@pytest.mark.parametrize(("units", "is_found"), [(24, True), (4, False)])
def test_fsdp_with_many_small_units_is_told_to_shard_less_finely(units, is_found):
    def body(at, _):
        events, each = [], 9600 // units
        for start in range(at, at + 9600, each):
            events += [span("FSDP::pre_forward", start, 200, "user_annotation")]
            sizes = {"dims": [[2080]], "args": {"Input type": ["float"]}}
            events += [span("gloo:all_gather", start + 10, 150, "user_annotation", **sizes)]
            events += [span("aten::mm", start + 200, each - 200)]
        return events

    assert ("Shard less finely" in said(build(steps(body, length=10_000)), "small_collectives")) == is_found


def test_a_generated_kernel_is_shown_with_the_file_of_its_code():
    op = span("triton_red_fused_sum_0", 0, 20, args={"kernel_file": "/cache/torchinductor_me/ab/cabc.py"})
    trace = build([op, *launched("triton_red_fused_sum_0", at=2, runs=(10, 5000), correlation=1)])

    assert "Its code is in /cache/torchinductor_me/ab/cabc.py." in said(trace, "dominant_kernel")
