"""Two training steps as a CUDA run records them: backward on a thread of its own, kernels on a stream."""

from tests.builders import chrome, launched, record, span

HOSTILE = "</script><img src=x onerror=alert(1)>"


def gpu_trace_text():
    events = []
    for step, at in enumerate((0, 1000)):
        seq, launch = 10 * step, 10 * step
        node = {"seq": seq, "fwd": 1, "tid": 2}
        events += [
            span(f"ProfilerStep#{step}", at, 1000, "user_annotation"),
            span("train.py(7): train", at + 10, 900, "python_function"),
            span("nn.Module: Linear_0", at + 20, 300, "python_function"),
            span("aten::addmm", at + 40, 200, seq=seq, dims=[[8], [4, 8], [8, 8]]),
            *launched("void gemm<float>(int)", at=at + 50, runs=(at + 100, 150), correlation=launch + 1),
            span(HOSTILE, at + 330, 100, "user_annotation"),
            span("autograd::engine::evaluate_function: AddmmBackward0", at + 450, 300, **node),
            span("AddmmBackward0", at + 460, 280, **node),
            span("aten::mm", at + 470, 200, tid=2),
            *launched("gemm_backward", at=at + 480, runs=(at + 500, 400), correlation=launch + 2, tid=2),
            record("b", "upload", at + 100, cat="io", id=step),
            record("e", "upload", at + 600, cat="io", id=step),
        ]
    return chrome(events).decode()
