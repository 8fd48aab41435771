"""A report's JavaScript must answer as the kernel does."""

import random

import numpy as np
import pytest
import torch

import profviz as pv
from profviz.views.bundle import linked_module
from profviz.views.explorer.source import TraceSource
from profviz.views.report.packing import pack
from profviz.views.report.trace_data import trace_data
from tests.builders import load_bytes
from tests.models import profiled, training
from tests.views.gpu_trace import gpu_trace_text

_START = """async ([unpacker, source, text]) => {
  const urlOf = (code) => URL.createObjectURL(new Blob([code], { type: "text/javascript" }));
  const load = (code) => import(urlOf(code));
  window.source = new (await load(source)).EmbeddedSource(await (await load(unpacker)).unpack(text));
}"""
_ASK = """async ([query, params]) => JSON.parse(JSON.stringify(
  await source.ask(query, params), (_, value) => ArrayBuffer.isView(value) ? [...value] : value))"""


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    return None if value != value else value


def recorded():
    run = training()
    with pv.record(run.model, memory=True) as recording:
        for _ in range(2):
            future = torch.futures.Future()
            future.then(lambda _: run.inputs.sum())
            run.step()
            future.set_result(0)
            recording.step()
    return recording.trace


TRACES = {
    "gpu": lambda: load_bytes(gpu_trace_text().encode()),
    "stacks": lambda: pv.load(profiled(training("cnn").step, steps=2, with_stack=True, record_shapes=True)),
    "recorded": recorded,
}


@pytest.fixture(scope="module", params=TRACES)
def both(request, browser):
    """The trace, and a function that puts a query to both sources."""
    trace = TRACES[request.param]()
    kernel, page = TraceSource(trace._tables), browser.new_page()
    answers, columns = trace_data(kernel, 10**9)
    modules = [linked_module(f"data/{name}.js") for name in ("unpack", "embedded-source")]
    page.evaluate(_START, [*modules, pack({"answers": answers, "trace": columns})])

    def ask(query, **params):
        if query == "select":
            kernel.selection = kernel.pick(**params)
        return plain(query != "select" and kernel.answer(query, params)), page.evaluate(_ASK, [query, params])

    yield trace, ask
    page.close()


def folded(tree, metric):
    """Each path of names with its own cost. The two sources number their nodes differently."""
    paths = []
    for parent, label in zip(tree["parent"], tree["label"], strict=True):
        paths.append((*(paths[parent] if parent >= 0 else ()), tree["names"][label], tree["kinds"][label]))
    columns = zip(paths, tree["own"][metric], tree["phase"], tree["backward"], strict=True)
    return {path: figures for path, *figures in columns if figures[0]}


@pytest.mark.parametrize("layout", ["top-down", "bottom-up", "modules"])
def test_flame_graphs(both, layout):
    _, ask = both
    for python, metric, step, lane in [
        *(("user", "host", None, None), ("all", "calls", 1, None), ("none", "host", 0, 0)),
        *(("user", "device", 1, None), ("user", "bytes", None, None)),
    ]:
        kernel, page = ask("flame", layout=layout, python=python, metric=metric, step=step, lane=lane)
        assert folded(page, metric) == folded(kernel, metric)


def test_the_timeline_and_the_links(both):
    trace, ask = both
    last_ns = int((trace.events["start_ns"] + trace.events["dur_ns"]).max())
    kernel, page = ask("slices", python="user", window=[0, last_ns], pixels=1, layer="all")
    columns = ("rowStarts", "id", "start", "end", "phase")
    assert [page[name] for name in columns] == [kernel[name] for name in columns]
    for query, params in [
        ("range", {"python": "all", "window": [last_ns // 7, last_ns // 2]}),
        ("find", {"python": "user", "search": "mm", "direction": -1}),
        ("lanes", {"python": "none"}),
    ]:
        kernel, page = ask(query, **params)
        assert page == kernel
    kernel, page = ask("links", step=1)
    assert [page[name] for name in ("backwardId", "backwardOwnNs")] == [
        kernel["backwardId"],
        kernel["backwardOwnNs"],
    ]


def test_selections(both):
    trace, ask = both
    events, chance = trace.events, random.Random(0)
    picks = [{"by": "events", "ids": [id]} for id in chance.sample(events.index.tolist(), 20)]
    picks += [{"by": "events", "ids": events.index[events["cause_id"] >= 0].tolist()[:1] or [0]}]
    picks += [
        {"by": "op", "key": "aten::addmm", "device": False},
        {"by": "module", "path": trace.modules().index[0]},
    ]
    picks += [
        {"by": "related", "relation": "parent"},
        {"by": "links", "ids": trace.links()["backward_id"].tolist()[:3]},
    ]
    for pick in picks:
        ask("select", **pick)
        kernel, page = ask("details")
        assert page["details"] == kernel["details"] | {"args": []}
        for query, params in (
            ("arrows", {"python": "user"}),
            ("link_marks", {}),
            ("spread", {"device": False}),
        ):
            kernel, page = ask(query, **params)
            assert page == kernel, (query, pick)
