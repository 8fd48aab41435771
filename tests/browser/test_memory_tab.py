"""The Memory tab in a report: what it shows at an instant is what the frames say."""

from playwright.sync_api import expect

import profviz as pv
from profviz.tables.units import format_bytes, format_ns
from tests.browser.test_sheets import report
from tests.snapshots import Allocator, train


def canvas(view, label):
    return view.stage.get_by_label(label, exact=True)


def test_a_frame_has_its_bytes_at_the_peak_and_selects_the_ops_that_made_them(browser, tmp_path):
    trace = pv.example("memory")
    by_op = trace.memory_peak("op").set_index("op")
    with report(browser, trace, tmp_path) as view:
        expect(view.tab("Memory").stage.get_by_role("status")).to_contain_text(
            format_bytes(by_op["bytes"].sum())
        )
        view.button("By line").search("aten::softmax")

        expect(view.root.locator(".pv-matches")).to_contain_text(
            format_bytes(by_op["bytes"]["aten::softmax"])
        )
        view.click("aten::softmax", canvas(view, "What is alive"))
        expect(view.details.locator("h4")).to_have_text(
            f"{by_op['allocations']['aten::softmax']} × aten::softmax"
        )
        expect(view.details.get_by_label("Source")).to_contain_text(".softmax(-1)")


def test_a_click_in_the_chart_shows_that_instant(browser, tmp_path):
    trace = train(Allocator(), 4, leaks=True).trace()
    blocks = trace.memory()
    with report(browser, trace, tmp_path) as view:
        expect(view.root.get_by_role("tab")).to_have_text(["Memory"])
        expect(view.stage.get_by_label("Findings")).to_contain_text("grows by 2.00")
        chart, status = canvas(view, "Memory over time"), view.stage.get_by_role("status")
        chart.click(position={"x": chart.bounding_box()["width"] - 2, "y": 60})

        end_bytes = blocks["bytes"][blocks["end_ns"].isna()].sum()
        expect(status).to_contain_text(f"{format_bytes(end_bytes)} at {format_ns(blocks['end_ns'].max())}")
        view.settle().search("train.py:44")
        expect(view.root.locator(".pv-matches")).to_contain_text("8.00 MB")
        view.button("To the peak")
        expect(status).to_contain_text("88.0 MB at the peak")


def test_a_snapshots_finding_leads_to_its_tensors(browser, tmp_path):
    with report(browser, train(Allocator(), 4, leaks=True).trace(), tmp_path) as view:
        canvas(view, "Memory over time").click(position={"x": 30, "y": 60})
        view.stage.get_by_label("Findings").get_by_role("button").first.click()

        expect(view.settle().stage.locator(".pv-crumbs")).to_contain_text("train.py:44")
        expect(view.stage.get_by_role("status")).to_contain_text("88.0 MB at the peak")
