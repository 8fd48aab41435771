import pytest

import profviz as pv
from tests.builders import build, kernel, launch, launched, span, spans


def steps(body, count=3, length=1000):
    """`body` gives the events of a step from its start time and its number."""
    events = []
    for step in range(count):
        events += [
            span(f"ProfilerStep#{step}", step * length, length, "user_annotation"),
            *body(step * length, step),
        ]
    return events


def loading(microseconds):
    name = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
    return steps(
        lambda at, _: [span(name, at, microseconds, "user_annotation"), span("aten::mm", at + 500, 490)]
    )


def backward(microseconds, recomputes=False):
    def body(at, step):
        inner = [span("aten::mm", at + 210, 500, seq=100 + step)] * recomputes
        return [
            span("aten::select", at, 50, seq=step),
            span("SelectBackward0", at + 200, microseconds, seq=step, fwd=1),
            *inner,
        ]

    return steps(body)


def item(waits):
    """The GPU drains during the sync, and then idles until the next step's launch."""

    def body(at, step):
        return [
            *launched("gemm", at=at + 1, runs=(at + 5, 700 if waits else 990), correlation=step),
            span("aten::item", at + 20, 690 if waits else 5),
            launch(at + 21, 100 + step, "cudaStreamSynchronize", dur=686 if waits else 2),
        ]

    return steps(body)


def kernels(microseconds):
    def body(at, step):
        pairs = [
            launched("add", at=at + 20 * n, runs=(at + 20 * n + 2, microseconds), correlation=50 * step + n)
            for n in range(49)
        ]
        return [event for pair in pairs for event in pair]

    return steps(body)


def copies(memory):
    return steps(
        lambda at, _: [
            kernel(f"Memcpy HtoD ({memory} -> Device)", at, 300, "gpu_memcpy"),
            kernel("gemm", at + 300, 690),
        ]
    )


def reducing(start):
    return steps(
        lambda at, _: [kernel("gemm", at, 700), kernel("ncclKernel_AllReduce", at + start, 290, stream=9)]
    )


def compiling(second_id):
    return spans(f"""
        dynamo 0 400
        dynamo_data: compile_id=0/0 1 1 user_annotation
        _compile.compile_inner (dynamo_timed) 5 390
        dynamo 500 400
        _compile.compile_inner (dynamo_timed) 505 390
        dynamo_data: compile_id={second_id} 501 1 user_annotation
        aten::mm 950 50
    """)


def lengths(*microseconds):
    starts = [sum(microseconds[:step]) for step in range(len(microseconds))]
    marks = [
        span(f"ProfilerStep#{step}", at, microseconds[step], "user_annotation")
        for step, at in enumerate(starts)
    ]
    return marks + [span("aten::mm", at + 1, 90) for at in starts]


def ops(microseconds):
    return [span(f"aten::{('add', 'mul', 'neg')[n % 3]}", n * microseconds, microseconds) for n in range(100)]


def optimizing(op):
    step = "Optimizer.step#AdamW.step"
    return steps(
        lambda at, _: [
            span("aten::mm", at, 500),
            span(step, at + 600, 400, "user_annotation"),
            span(op, at + 601, 390),
        ]
    )


CASES = {
    "unfused_optimizer": (optimizing("aten::addcdiv_"), optimizing("aten::_fused_adamw_"), 1200),
    "data_loading": (loading(400), loading(20), 1200),
    "costly_backward": (backward(700), backward(120), 3 * (700 - 2 * 50)),
    "blocking_sync": (item(True), item(False), 2 * 300),
    "launch_bound": (kernels(4), kernels(20), 144 * 16 + 2 * 36),
    "pageable_copy": (copies("Pageable"), copies("Pinned"), 900),
    "exposed_communication": (reducing(700), reducing(100), 870),
    "recompile": (compiling("0/1"), compiling("1/0"), 400),
    "cpu_fallback": (spans("aten::i0 0 90\naten::_to_cpu 1 9"), spans("aten::i0 0 90\naten::to 1 9"), 90),
    "outlier_step": (lengths(100, 100, 400, 100), lengths(100, 100, 130, 100), 300),
    # Each of 100 ops without shapes costs over half of its 600 ns, and an estimate takes no more than half.
    "profiler_overhead": (ops(0.6), ops(100), 30),
}


@pytest.mark.parametrize("kind", CASES)
def test_each_finding_fires_with_its_cost_and_is_silent_on_a_healthy_twin(kind):
    sick, healthy, microseconds = CASES[kind]
    trace = build(sick)
    # The first compilation of both twins is start-up.
    others = ["startup"] * (kind == "recompile")
    (finding,) = trace.findings().query("kind not in @others").itertuples()
    assert (finding.kind, finding.cost_ns) == (kind, round(microseconds * 1000))
    assert finding.event_ids
    assert set(finding.event_ids) <= set(trace.events.index)
    assert build(healthy).findings()["kind"].tolist() == others


def test_a_node_that_recomputes_a_checkpoint_is_no_costly_backward():
    assert build(backward(700, recomputes=True)).findings().empty


def test_the_examples_mistake_is_first_and_goes_with_its_fix(example):
    assert "SelectBackward0 in Net_0.Block_1.MLP_1" in example.findings()["message"][0]
    assert pv.example("transformer_fixed").findings().empty


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("k2021jun_resnet50_w0", "data_loading", "num_workers"),
        ("transformer/after", "costly_backward", "MLP_2"),
    ],
)
def test_the_public_traces_first_findings(shared_trace, name, kind, words):
    first = shared_trace(name).findings().iloc[0]
    assert first["kind"] == kind
    assert words in first["message"]


def kinds(events):
    return build(events).findings()["kind"].tolist()


def test_a_node_that_communicates_or_holds_a_compiled_graph_is_no_costly_backward():
    def body(node, *inner):
        return lambda at, step: [
            span(node.removesuffix("Backward"), at, 50, seq=step),
            span(node, at + 200, 700, seq=step, fwd=1),
            *(span(name, at + 210, 600) for name in inner),
        ]

    assert kinds(steps(body("ExchangeBackward", "aten::mm"))) == ["costly_backward"]
    assert kinds(steps(body("ExchangeBackward", "c10d::alltoall_base_"))) == []
    assert kinds(steps(body("CompiledFunctionBackward"))) == []
    assert kinds(steps(body("NllLossBackward", "aten::nll_loss_backward"))) == []


def test_an_update_step_is_no_outlier_among_micro_batches_but_a_slow_micro_batch_is():
    updates = [span("Optimizer.step#Lion.step", at, 200, "user_annotation") for at in (400, 1100)]

    assert kinds([*lengths(100, 100, 100, 400, 100, 100, 100, 400), *updates]) == []
    assert kinds([*lengths(100, 100, 100, 400, 100, 100, 100, 400, 250), *updates]) == ["outlier_step"]


def test_a_sync_is_matched_with_its_own_gpu():
    """GPU 1 runs dry in every step. The host waits for an event of GPU 0, which has more work queued."""

    def body(at, step):
        return [
            *launched("small", at=at + 1, runs=(at + 5, 400), correlation=10 + step, device=1),
            *launched("first", at=at + 3, runs=(at + 5, 500), correlation=20 + step),
            *launched("second", at=at + 5, runs=(at + 505, 50), correlation=30 + step),
            launch(at + 20, 100 + step, "cudaEventSynchronize", dur=490),
        ]

    assert "blocking_sync" not in kinds(steps(body))


@pytest.mark.parametrize(
    "kind", ["launch_bound", "pageable_copy", "blocking_sync", "costly_backward", "cpu_fallback"]
)
def test_a_finding_costs_the_same_on_four_equal_workers_as_on_one(kind):
    sick, _, microseconds = CASES[kind]
    findings = pv.merge({name: build(sick) for name in "abcd"}).findings()

    assert findings[["kind", "cost_ns"]].to_numpy().tolist() == [[kind, 1000 * microseconds]]


def test_tiny_kernels_on_one_gpu_cost_nothing_while_another_gpu_is_busy():
    assert kinds([*kernels(4), kernel("gemm", 0, 3000, device=1)]) == []


def test_a_selection_of_the_backward_keeps_its_finding(example):
    columns = ["kind", "remedy", "cost_ns"]
    assert example.select(phase="backward").findings()[columns].equals(example.findings()[columns].head(1))


def test_a_message_has_the_problem_then_the_remedy_then_the_saving_and_its_numbers_are_data():
    trace = build(backward(700))
    found, each = (
        trace.findings(per_step).set_index("kind").loc["costly_backward"] for per_step in (False, True)
    )

    assert found["message"] == (
        "SelectBackward0 takes 700 µs a step (70%), for 50.0 µs of aten::select in the forward. "
        f"{found['remedy']} If that backward took only twice as long as its forward, "
        "a step would go from 1.00 ms to about 400 µs."
    )
    assert found["figures"] == {
        "cost_ns": 600e3,
        "share": 0.6,
        "step_ns": 1e6,
        "predicted_ns": 400e3,
        "backward_ns": 700e3,
        "forward_ns": 50e3,
        "modules": 1,
    }
    assert (found["cost_ns"], found["saving_ns"]) == (1800e3, 1800e3)
    assert (each["cost_ns"], each["saving_ns"]) == (600e3, 600e3)


def test_a_finding_lists_every_event_that_has_its_cost():
    trace = pv.example("lm")
    nodes = trace.events.query("name == 'autograd::engine::evaluate_function: SelectBackward0'").index

    ids = trace.findings().set_index("kind").loc["costly_backward", "event_ids"]

    assert len(ids) > 1000
    assert sorted(ids) == nodes.tolist()


def test_a_shape_that_every_step_has_is_not_new_in_a_slow_first_step():
    events, at = [], 0
    for step, length in enumerate((450, 100, 100, 100, 100), 5):
        events += [span(f"ProfilerStep#{step}", at, length, "user_annotation")]
        events += [span("aten::mm", at + 1, length - 2, dims=[[8, 8], [8, 8]])]
        at += length

    message = build(events).findings().set_index("kind")["message"]["outlier_step"]

    assert "aten::mm" in message
    assert "new shape" not in message


@pytest.mark.parametrize(("wait_us", "is_listed"), [(100, False), (300, True)])
def test_the_usual_wait_for_gloo_gets_no_advice(wait_us, is_listed):
    def body(at, _):
        waiting = span("gloo:all_reduce", at + 1000 - wait_us, wait_us, "user_annotation", tid=2)
        return [span("aten::mm", at, 995 - wait_us), span("c10d::allreduce_", at + 995 - wait_us, 5), waiting]

    assert ("exposed_communication" in build(steps(body)).findings()["kind"].tolist()) == is_listed
