"""`pv.style`."""

import html
import re

import pandas as pd
import pytest

import profviz as pv
from tests.builders import build, span


def cells(frame, tag="td"):
    return re.findall(rf"<{tag} id=[^>]*>(.*?)</{tag}>", pv.style(frame).to_html())


def bars(frame):
    return sorted(map(float, re.findall(r"transparent ([\d.]+)%", pv.style(frame).to_html())))


def test_each_column_is_shown_in_the_unit_that_its_name_gives():
    row = {
        "self_ns": 1_250_000,
        "bytes": 2048,
        "calls": 12_000,
        "ratio": 1.5,
        "forward_id": 12_000,
        "step": -1,
    }

    assert cells(pd.DataFrame([row])) == ["1.25 ms", "2.05 kB", "12,000", "1.50", "12000", ""]


def test_what_was_not_measured_is_blank_and_has_no_bar():
    frame = pd.DataFrame({"device_ns": pd.array([4000, None, 1000], dtype="Int64")})

    assert cells(frame) == ["4.00 µs", "", "1.00 µs"]
    assert bars(frame) == [0, 25, 100]


def test_a_start_time_has_no_bar():
    assert bars(pd.DataFrame({"start_ns": [1, 2]})) == []


def test_names_are_escaped_in_cells_and_in_the_index():
    trace = build([span("<b>&", 0, 1)])

    for frame in (trace.events, trace.ops()):
        assert "&lt;b&gt;&amp;" in pv.style(frame).to_html()
        assert "<b>" not in pv.style(frame).to_html()


def test_a_very_long_name_is_cut():
    assert cells(pd.DataFrame({"name": ["k" * 5000]})) == ["k" * 119 + "…"]


def test_a_missing_label_is_blank():
    assert cells(build("a 0 1").ops(by="shapes")[["calls"]], "th") == ["calls", "a", ""]


def test_a_series_and_a_frame_with_repeated_labels_are_styled():
    assert cells(pd.Series([1000, 2000], index=["a", "a"], name="dur_ns")) == ["1.00 µs", "2.00 µs"]


def test_aggregated_columns_keep_their_unit_unless_they_count():
    frame = build("a 0 1 \n a 5 2").events.groupby("name", observed=True).agg({"dur_ns": ["sum", "count"]})

    assert cells(frame) == ["3.00 µs", "2"]


@pytest.mark.parametrize("name", ["ops", "kernels", "steps", "links", "modules", "efficiency", "idle"])
def test_every_frame_is_styled_whole_and_keeps_its_numbers(example, name):
    frame = getattr(example, name)().head()

    assert len(cells(frame)) == frame.size
    assert pv.style(frame).data.equals(frame)


def test_a_trace_is_refused_with_advice(example):
    with pytest.raises(TypeError, match=r"such as trace.ops\(\), not Trace"):
        pv.style(example)


def test_flops_and_speeds_have_their_units():
    row = {"forward_flops": 8_170_000_000, "tflops_per_s": 0.0345, "bus_gb_per_s": 6.558}

    assert cells(pd.DataFrame([row])) == ["8.17 GFLOP", "34.5 GFLOP/s", "6.56 GB/s"]


def test_a_diff_is_shown_in_the_unit_of_its_metric():
    diff, amounts = pv.diff(build("aten::mm 0 1000"), build("aten::mm 0 3000")), ["before", "after", "delta"]

    assert cells(diff.table()[amounts]) == ["1.00 ms", "3.00 ms", "+2.00 ms"]
    assert cells(diff.table(metric="calls")[amounts]) == ["1", "1", "0"]
    assert cells(diff.totals().loc[["wall", "calls"], ["after", "ratio"]]) == ["3.00 ms", "3", "1", "1"]
    assert len(cells(diff.table())) == diff.table().size


def test_a_kernel_has_its_label_and_its_signature_on_hovering():
    name = 'void at::gemm<float, 4>(float*, "x")'
    assert cells(pd.DataFrame({"name": [name]})) == [
        '<span title="void at::gemm&lt;float, 4&gt;(float*, &quot;x&quot;)">gemm</span>'
    ]


def test_a_finding_is_whole_and_its_ids_are_counted(example):
    finding = example.findings().iloc[0]
    message, ids = cells(example.findings()[["message", "event_ids"]].head(1))
    assert message == html.escape(finding["message"])
    assert ids.endswith(f"{len(finding['event_ids']):,} in all]")
