"""Findings and diffs that must fit the kind of loop."""

import pytest

import profviz as pv
from tests.builders import build, kernel, launch, launched, span

WITH_WORKERS = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"


def label(name, ts, dur, **args):
    return span(name, ts, dur, "user_annotation", **args)


def messages(trace, kind):
    return trace.findings().query("kind == @kind")["message"].tolist()


def loop(waits, works=None, items=None):
    events, at = [], 0
    for n, wait in enumerate(waits):
        work = works[n] if works else 100
        events += [
            label(f"ProfilerStep#{n}", at, wait + work, items=items and items[n]),
            label(WITH_WORKERS, at, wait),
        ]
        events.append(span("aten::mm", at + wait, work))
        at += wait + work
    return build(events)


def test_the_rhythm_of_four_workers_is_no_outlier_but_a_slow_model_or_a_lone_stall_is():
    assert messages(loop([900, 1, 1, 1] * 5), "outlier_step") == []
    assert messages(loop([900, 1, 1, 1] * 2, [100, 100, 500, *[100] * 5]), "outlier_step")[0].startswith(
        "Step 2 "
    )
    assert " Step 10 takes " in messages(loop([1] * 10 + [900] + [1] * 10), "data_loading")[0]


def test_a_step_with_more_items_is_no_outlier():
    works = [100, 100, 400, 100]

    assert messages(loop([1] * 4, works, items=works), "outlier_step") == []
    assert len(messages(loop([1] * 4, works, items=[100] * 4), "outlier_step")) == 1


def test_updates_among_micro_batches_are_no_outliers(shared):
    assert (
        messages(pv.load(shared / "cases" / "analysis" / "gradient_accumulation.json"), "outlier_step") == []
    )


def tiny_kernels(*around):
    events = [label("ProfilerStep#0", 0, 3000), *around]
    for n in range(30):
        events += [
            span("aten::add", 100 * n + 5, 50),
            *launched("add", at=100 * n + 10, runs=(100 * n + 20, 2), correlation=n + 1),
        ]
    return build(events)


@pytest.mark.parametrize(
    ("around", "remedy"),
    [
        ([], "torch.compile, CUDA graphs or"),
        ([label("Optimizer.step#Adam.step", 1000, 1999)], "torch.compile, CUDA graphs, a fused optimizer or"),
        ([span("Torch-Compiled Region: 0/0", 1, 2998)], "CUDA graphs or"),
        (
            [span("Torch-Compiled Region: 0/0", 1, 98)],
            "compiling the code around the compiled part, CUDA graphs or",
        ),
        (
            [launch(70, 99, "cudaGraphLaunch"), kernel("gemm", 75, 2, correlation=99)],
            "capturing more of the step in its CUDA graph or",
        ),
    ],
)
def test_the_advice_on_launches_names_only_what_the_run_lacks(around, remedy):
    assert (
        f"try {remedy} a larger batch. As a CUDA graph" in messages(tiny_kernels(*around), "launch_bound")[0]
    )


def test_a_run_without_a_loader_is_not_told_to_change_one():
    copy = launched("Memcpy HtoD (Pageable -> Device)", at=0, runs=(5, 90), correlation=1, cat="gpu_memcpy")

    assert "DataLoader" not in messages(build(copy), "pageable_copy")[0]


def batches(shapes, step_us=100, stage=None):
    events = []
    for n, shape in enumerate(shapes):
        events.append(
            label(f"ProfilerStep#{n}", step_us * n, step_us, items=shape[0] * shape[1], stage=stage)
        )
        events.append(span("aten::embedding", step_us * n + 1, step_us - 2, dims=[[50, 8], shape]))
    return build(events)


def test_a_diff_gives_items_a_second_and_the_change_of_shape():
    change = pv.diff(batches([[4, 10]] * 3), batches([[8, 10]] * 3, step_us=125))

    assert change.totals().loc["items_per_s", ["before", "after"]].tolist() == [400_000, 640_000]
    assert (
        "from 400,000 to 640,000 items a second: 60% more. A step had 40 items, and now has 80."
        in change.summary()
    )
    assert "The batch's shape changed, from [4, 10] to [8, 10]" in change.summary()


def test_padding_that_varies_is_no_change_of_shape():
    padded = batches([[4, 10], [4, 14]])

    assert "shape changed" not in pv.diff(padded, batches([[4, 12], [4, 15]])).summary()
    assert "from [4, 10 to 14] to [2, 12]" in pv.diff(padded, batches([[2, 12]])).summary()


def test_a_diff_says_when_it_compares_two_stages():
    train, evaluation = (batches([[4, 10]], stage=stage) for stage in ("train", "eval"))

    assert "This compares training steps with evaluation steps." in pv.diff(train, evaluation).summary()
    assert "stage" not in pv.diff(train, train).summary()


def test_one_look_up_in_each_micro_batch_is_not_called_repeated():
    events = [label("ProfilerStep#0", 0, 400)]
    for n in range(2):
        events += [span("aten::embedding", 200 * n, 5, seq=n), span("aten::ones_like", 200 * n + 10, 2)]
        events.append(span("EmbeddingBackward0", 200 * n + 20, 150, seq=n, fwd=1))

    assert "sparse=True" in messages(build(events), "costly_backward")[0]


@pytest.mark.parametrize(
    ("weight", "optimizer", "advice"),
    [
        ([5000, 64], "AdamW", "freeze it if it need not learn, or use a larger batch. It seems tied"),
        ([10, 64], "AdamW", "table: try sparse=True, and SparseAdam for that table, which"),
        ([10, 64], "SGD", "table: try sparse=True."),
    ],
)
def test_a_sparse_embedding_is_advised_only_where_it_would_work(weight, optimizer, advice):
    events = [
        label("ProfilerStep#0", 0, 200),
        span("aten::embedding", 0, 5, seq=0, dims=[[5000, 64], [2, 8]]),
        span("aten::linear", 6, 3, dims=[[2, 8, 64], weight, []]),
        span("EmbeddingBackward0", 20, 150, seq=0, fwd=1),
        label(f"Optimizer.step#{optimizer}.step", 180, 10),
    ]

    assert advice in messages(build(events), "costly_backward")[0]


def padded(batch, lengths):
    events = []
    for n, length in enumerate(lengths):
        events.append(label(f"ProfilerStep#{n}", 100_000 * n, 8 * batch * length))
        for layer in range(8):
            start, dims = 100_000 * n + layer * batch * length, [[batch * length, 4096], [4096, 4096]]
            events.append(span(f"aten::layer{layer}", start, batch * length, dims=dims))
    return build(events)


def test_shapes_that_vary_are_other_work_only_if_one_side_is_always_larger():
    small = padded(8, [30, 34, 32])

    assert set(pv.diff(small, padded(8, [35, 37, 36])).table()["work"]) == {"unknown"}
    larger = pv.diff(small, padded(32, [31, 33, 29]))
    assert larger.totals().loc["wall", "verdict"] == "slower"
    assert set(larger.table().query("after_calls > 0")["work"]) == {"other"}


def test_a_library_kernel_with_a_slow_backward_is_not_to_be_rewritten():
    events = [span("aten::mm", 0, 5, seq=0), span("MmBackward0", 20, 150, seq=0, fwd=1)]

    assert "kernel is slow for these inputs" in messages(build(events), "costly_backward")[0]


@pytest.mark.parametrize(("calls", "is_pause"), [(30, True), (1, False)])
def test_one_slow_call_among_a_functions_many_is_taken_for_a_pause(calls, is_pause):
    events, at = [], 0
    for step in range(6):
        began = at
        for call in range(calls):
            us = 30_000 if (step, call) == (3, 0) else 5
            events.append(span("lib/config.py(7): lookup", at, us, "python_function"))
            at += us
        events += [
            span("aten::mm", at, 10_000),
            span(f"ProfilerStep#{step}", began, at + 10_000 - began, "user_annotation"),
        ]
        at += 10_000
    [message] = [one for one in build(events).findings()["message"] if "tep 3 takes" in one]

    assert ("a garbage collection, another thread or the machine probably paused it" in message) == is_pause
    assert message.startswith("Plain Python") != is_pause
