"""Short labels."""

import pytest

from profviz.tables.call_tree import MODULE
from profviz.tables.naming.labels import (
    call_label,
    distinct_kernel_labels,
    distinct_module_labels,
    module_label,
    short_label,
    without_common_ends,
)
from profviz.tables.schema import Kind
from profviz.views.explorer.trace.trace_data import TraceSource


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("ampere_sgemm_128x64_nn", "ampere_sgemm_128x64_nn"),
        ("void cudnn::bn_bw_1C11_kernel_new<float, 512, true>(float, float const*)", "bn_bw_1C11_kernel_new"),
        ("void (anonymous namespace)::softmax_warp_forward<float, 7>(float*, int)", "softmax_warp_forward"),
        ("ncclDevKernel_AllReduce_Sum_f32(ncclDevComm*, unsigned long)", "ncclDevKernel_AllReduce_Sum_f32"),
        ("void cutlass::Kernel2<cutlass_80_gemm>(cutlass_80_gemm::Params)", "cutlass_80_gemm"),
        (
            "void at::native::vectorized_elementwise_kernel<4, at::native::BinaryFunctor<float, "
            "at::native::MulFunctor<float> >, at::detail::Array<char*, 3> >(int)",
            "MulFunctor (vectorized_elementwise_kernel)",
        ),
        ("_ZN7ck_tile6kentryILi1ENS_12Rmsnorm2dFwdINS_8PipelineEEEEEvDpT1_ [clone .kd]", "Rmsnorm2dFwd"),
        ("void cutlass::device_kernel<flash::enable_sm90_or_later<flash::AttnBwd<2> > >(P)", "AttnBwd"),
        (
            "Cijk_Alik_Bljk_BBS_MT256x192x64_MI16x16x1_SN_LDSB1_AFC1_WG64.kd",
            "Cijk_Alik_Bljk_BBS_MT256x192x64",
        ),
        ("sm90_gemm_tilesize64x64_execute_segment_k_off_kernel__5x_cublas", "sm90_gemm_tilesize64x64"),
        (f"triton_poi_fused_{'add_' * 30}17", f"triton_poi_fused_{'add_' * 8}…{'add_' * 7}17"),
        ("Memcpy HtoD (Pageable -> Device)", "Memcpy HtoD (Pageable -> Device)"),
    ],
)
def test_a_kernel_is_labelled_by_what_it_computes(name, label):
    assert short_label(name, Kind.KERNEL) == label


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("nn.Module: Linear_3", "Linear_3"),
        ("torch/nn/modules/linear.py(124): forward", "forward (linear.py:124)"),
        ("/tmp/ipykernel_58/3309293558.py(12): train", "train (cell:12)"),
        ("/tmp/ipykernel_*/*.py(12): train", "train (cell:12)"),
        ("Cell 4(19): train", "train (Cell 4, line 19)"),
        ("<ipython-input-4-ab12>(19): train", "train (Cell 4, line 19)"),
        ("Cell 4(0): <module>", "Cell 4"),
        ("<built-in function linear>", "linear"),
        ("<built-in method sum of Tensor object at 0x7f00>", "Tensor.sum"),
        ("<built-in method relu of type object at 0x7f00>", "relu"),
    ],
)
def test_a_frame_is_labelled_by_its_function(name, label):
    assert short_label(name, Kind.PYTHON) == label


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("aten::mm", "aten::mm"),
        ("autograd::engine::evaluate_function: torch::autograd::AccumulateGrad", "evaluate AccumulateGrad"),
        ("Optimizer.step#AdamW.step", "AdamW.step"),
        ("## forward ##", "forward"),
        ("two\n lines", "two lines"),
        ("", "(unnamed)"),
        ("x" * 200, "x" * 79 + "…"),
    ],
)
def test_an_op_loses_its_boilerplate_and_fits_one_line(name, label):
    assert short_label(name) == label


def test_instances_of_a_template_are_told_apart_by_a_type_or_else_a_number():
    names = ["void mul<2, float>()", "void mul<4, c10::BFloat16, float>()", "void mul<8, float>()", "add"]
    assert list(map(distinct_kernel_labels(names).get, names)) == ["mul", "mul [BFloat16]", "mul #2", "add"]


@pytest.mark.parametrize("name", ["workloads/vllm_replay", "workloads/nanogpt_h100", "compile_triton"])
def test_no_two_kernels_of_a_trace_are_drawn_alike(shared_trace, name):
    labels = TraceSource(shared_trace(name)._tables).table("ops", True, False)["labels"]
    assert len(set(labels)) == len(labels) > 5


def test_an_index_stays_with_the_name_of_its_list():
    assert short_label("model.blocks.2", MODULE) == "blocks.2"
    assert module_label("model.blocks.2.mlp", 2) == "blocks.2.mlp"


def test_modules_get_as_much_of_their_path_as_tells_them_apart():
    paths = ["model.h.0.mlp.fc", "model.h.1.mlp.fc", "model.head", "fc"]
    assert [distinct_module_labels(paths)[path] for path in paths] == [
        "h.0.mlp.fc",
        "h.1.mlp.fc",
        "head",
        "fc",
    ]


@pytest.mark.parametrize(
    ("labels", "short"),
    [
        (["lr=0.1,wd=0,batch=32", "lr=0.1,wd=0,batch=320"], ["…batch=32", "…batch=320"]),
        (["runs/llama/a/seed_0", "runs/llama/b/seed_0"], ["…a/…", "…b/…"]),
        (["a_long_baseline_run", "a_long_baseline_run_2"], ["…run", "…run_2"]),
        (["lr_1", "lr_2"], ["lr_1", "lr_2"]),
    ],
)
def test_long_labels_of_runs_keep_what_tells_them_apart(labels, short):
    assert without_common_ends(labels) == short


def test_the_top_level_of_a_colab_cell_is_named_as_any_other_cells():
    colab, newer = (f"<ipython-input-3-ab12>(2): {name}" for name in ("<cell line: 0>", "<module>"))

    assert call_label(colab, 2) == call_label(newer, 2) == "Cell 3, line 2"
