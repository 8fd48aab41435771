"""A trace in sentences."""

import pytest

import profviz as pv
from profviz.views.queries.overview import overview
from tests.builders import build, kernel, launched, span, spans

TRAINING = """
    ProfilerStep#0            0 100 user_annotation
      nn.Module: Net_0        0  40 python_function
        aten::mm              0  30 seq=1
        nn.Module: ReLU_0    30  10 python_function
      MmBackward0            40  60 seq=1 fwd=1
"""


def test_an_empty_selection_says_so():
    assert build("a 0 1").select(steps=[]).summary() == "The trace has no events."


def test_a_summary_gives_the_step_the_costliest_call_and_a_modules_own_time():
    assert build(TRAINING).summary().splitlines() == [
        "The trace has 5 events over 100 µs, 1 step.",
        "A step takes 100 µs: backward 60%, forward 40%.",
        "The costliest call on the host is MmBackward0, with 60.0 µs of self time a step, 67% of the total.",
        "The module with the most time of its own is Net_0: 30.0 µs forward and 60.0 µs backward a step.",
    ]


def test_a_module_is_named_by_enough_of_its_path_to_tell_it_from_its_twins():
    def stage(number, at, length):
        names = [f"Stage_{number}", "Layers_0", "Layer_0", "Conv_0"]
        return [
            span(f"nn.Module: {name}", at + n, length - 2 * n, "python_function")
            for n, name in enumerate(names)
        ]

    assert "own is Stage_1.Layers_0.Layer_0.Conv_0:" in build(stage(0, 0, 20) + stage(1, 30, 60)).summary()


def test_a_helper_threads_library_frames_do_not_lengthen_the_trace():
    trace = build([span("aten::mm", 10, 20), span("threading.py(1): wait", 0, 900, "python_function", tid=2)])

    assert "2 events over 20.0 µs" in trace.summary()


def test_a_phase_that_was_left_out_is_not_said_to_take_no_time():
    assert "Net_0: 60.0 µs backward a step." in build(TRAINING).select(phase="backward").summary()


def test_steps_are_averaged_without_the_empty_last_one():
    trace = build("""
        ProfilerStep#0  0 10 user_annotation
          a             1  1
        ProfilerStep#1 10 30 user_annotation
          a            11  1
        ProfilerStep#2 40  1 user_annotation
    """)

    assert "A step takes 20.0 µs on average (10.0 µs to 30.0 µs)" in trace.summary()


def test_a_step_that_compiles_is_named_and_left_out_of_the_mean_step():
    trace = build("""
        ProfilerStep#0    0 900 user_annotation
          dynamo          1 800
          aten::mm      810  80
        ProfilerStep#1  900  30 user_annotation
          aten::mm      901  20
    """)

    assert "Step 0 compiles for 800 µs, and is left out" in trace.summary()
    assert "A step takes 30.0 µs" in trace.summary()
    assert trace.ops(per_step=True)["self_ns"]["aten::mm"] == 20_000
    assert [one["step"] for one in overview(trace._tables)["steps"]] == [1]
    assert "left out" not in trace.select(steps=0).summary()


def test_device_work_is_named_with_its_op():
    trace = build(
        [*spans("aten::mm 0 5"), *launched("gemm", at=1, runs=(10, 30), correlation=1), kernel("k", 50, 10)]
    )

    assert "adds up to 40.0 µs. The largest part, 75%, is gemm, launched by aten::mm." in trace.summary()


@pytest.mark.parametrize(("kernel_us", "lags"), [(30, True), (8, False)])
def test_a_gpu_that_is_busy_for_longer_than_the_step_is_said_to_lag(kernel_us, lags):
    host = spans("ProfilerStep#0 0 10 user_annotation\naten::mm 0 5")

    trace = build([*host, *launched("gemm", at=1, runs=(2, kernel_us), correlation=1)])

    assert ("The GPU lags the host" in trace.summary()) == lags


@pytest.mark.parametrize(
    ("name", "option"),
    [("aten::mm", "with_stack=True"), ("aten::cudnn_convolution", "ProfilerActivity.CUDA")],
)
def test_missing_data_is_answered_by_the_option_that_records_it(name, option):
    assert option in build([span(name, 0, 1)]).summary()


def test_a_trace_of_another_tool_gets_no_advice_about_torch():
    assert build([span("RunTask", 0, 5, "toplevel")]).summary().splitlines()[1:] == [
        "It has no PyTorch ops. RunTask has the most self time: 5.00 µs."
    ]


def test_repairs_are_mentioned():
    with pytest.warns(pv.TraceWarning):
        trace = build([span("a", 0, 1), span("b", 1, -1)])

    assert "bad duration (1). See trace.notes." in trace.summary()


def test_a_summary_displays_without_quotes_or_control_characters():
    summary = build([span("a\x1b[2Jb", 0, 1)]).summary()

    assert repr(summary) == str(summary)
    assert "a [2Jb" in summary
