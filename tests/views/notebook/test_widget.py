import gc
import json
import weakref
from xml.etree import ElementTree

import numpy as np
import pytest
import traitlets

from profviz.tables.forest import subtree_sums
from profviz.views.explorer.source import TraceSource
from profviz.views.explorer.wire import encode
from tests.builders import build, load_bytes, span
from tests.views.gpu_trace import HOSTILE, gpu_trace_text

VIEW = {"layout": "top-down", "python": "all", "metric": "host", "step": None, "lane": None}


def ask_everything(trace):
    source = TraceSource(trace._tables)
    info = source.answer("info", {})
    window = {"python": "user", "window": [0, info["extents"]["all"][1] + 1]}
    queries = [
        *[(name, {}) for name in ("overview", "details", "link_marks")],
        *[
            (name, VIEW | {"layout": layout})
            for name in ("flame", "flame_marks")
            for layout in ("bottom-up", "modules")
        ],
        *[("slices", window | {"pixels": 500, "layer": layer}) for layer in ("all", "selection", "search")],
        *[("ops", {"device": device, "per_step": True}) for device in (False, True)],
        *[("spread", {"device": device}) for device in (False, True)],
        *[("arrows", {"python": "user"}), ("range", window), ("links", {"step": None})],
    ]
    for every in (len(trace.events) + 1, 3):
        source.selection = np.arange(len(trace.events))[::-every][::-1]
        yield from (source.answer(*query) for query in queries)


@pytest.mark.parametrize("kind", ["toy", "empty", "gpu", "generic"])
def test_every_query_has_an_answer_that_json_can_carry(kind):
    toy = build("aten::mm 0 10")
    trace = {
        "toy": toy,
        "empty": toy.select(phase="optimizer"),
        "gpu": load_bytes(gpu_trace_text().encode()),
        "generic": build([span("paint", 0, 0, None)]),
    }[kind]
    assert all(json.dumps(encode(answer)[0], allow_nan=False) for answer in ask_everything(trace))


@pytest.mark.parametrize("layout", ["top-down", "bottom-up", "modules"])
def test_a_flame_graph_holds_all_the_time_whatever_its_layout(layout):
    trace = load_bytes(gpu_trace_text().encode())
    source = TraceSource(trace._tables)
    for metric, step, microseconds in (("host", None, 2600), ("device", None, 1100), ("host", 1, 1300)):
        tree = source.answer("flame", VIEW | {"layout": layout, "metric": metric, "step": step})
        assert subtree_sums(tree["parent"], tree["own"][metric])[0] == 1000 * microseconds


def test_no_two_bars_of_a_timeline_row_overlap_and_none_is_lost(example):
    crossing = build("outer 0 10 user_annotation\nlate 5 10\nframe.py(1): f 2 6 python_function")
    for trace in (example, crossing):
        window = {"python": "all", "window": [0, 2**60], "pixels": 1, "layer": "all"}
        bars = TraceSource(trace._tables).answer("slices", window)
        assert sorted(bars["id"]) == trace.events.index.tolist()
        for row in np.split(np.arange(len(bars["id"])), bars["rowStarts"][1:-1]):
            assert (bars["start"][row][1:] >= bars["end"][row][:-1]).all()


def test_nested_and_repeated_links_are_summed_once():
    trace = build("""
        CheckpointFunction          0 10 seq=1
        CheckpointFunctionBackward 20 50 seq=1 fwd=1
        aten::mul                  22  5 seq=2
        MulBackward0               30 10 seq=2 fwd=1
        MulBackward0               80 10 seq=2 fwd=1
    """)
    links = TraceSource(trace._tables).answer("links", {"step": None})
    assert links["backwardOwnNs"]["host"].tolist() == [40_000, 10_000, 10_000]
    assert links["forwardOwnNs"]["host"].tolist() == [10_000, 5_000, 0]


def test_without_a_front_end_there_is_a_picture_and_a_summary():
    trace = build([span(HOSTILE + "\x01", 0, 10)])
    data, _ = trace._repr_mimebundle_()
    texts = [text.text for text in ElementTree.fromstring(data["image/svg+xml"]).iterfind("{*}text")]
    assert any(text.startswith(HOSTILE) for text in texts)
    assert data["text/plain"] == trace.summary()


def test_the_selection_takes_ids_in_any_form_and_refuses_others(example):
    view = example.show.flame()
    view.selection = example.links()["forward_id"]
    assert set(view.selected["phase"]) == {"forward"}
    view.selection = np.int64(5)
    assert view.selection == [5]
    with pytest.raises(traitlets.TraitError, match="no event with id 9999999"):
        view.selection = [9_999_999]
    with pytest.raises(traitlets.TraitError, match="event ids"):
        view.selection = ["aten::mm"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "time"}, "'host', 'device'"),
        ({"step": 99}, "Its steps: 2, 3, 4"),
        ({"thread": "x"}, "no thread"),
    ],
)
def test_a_wrong_option_names_the_right_ones(example, options, message):
    with pytest.raises(ValueError, match=message):
        example.show.flame(**options)


def test_a_closed_widget_lets_go_of_its_trace():
    trace = build("aten::mm 0 10")
    view, tables = trace.show(), weakref.ref(trace._tables)
    del trace
    gc.collect()
    assert tables() is not None
    view.close()
    gc.collect()
    assert tables() is None


def test_hidden_frames_dont_stretch_the_timeline():
    waiting = span("threading.py(9): run", 0, 900, "python_function", tid=2)
    extents = TraceSource(build([span("aten::mm", 5, 10), waiting])._tables).answer("info", {})["extents"]
    assert (extents["user"], extents["all"]) == ([5000, 15_000], [0, 900_000])


def test_a_widgets_state_is_small_since_a_reload_fetches_that_of_all():
    assert len(json.dumps(build("aten::mm 0 10").show().get_state())) < 100_000
