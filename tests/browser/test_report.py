import csv
import io

import pytest
from playwright.sync_api import expect

import profviz as pv
from profviz.tables.units import format_ns
from tests.browser.reports import opened
from tests.builders import build, load_bytes, span
from tests.views.gpu_trace import HOSTILE, gpu_trace_text


@pytest.fixture(scope="module")
def report(example, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    example.to_html(path)
    return path


def downloaded(view, button):
    with view.page.expect_download() as download:
        view.page.get_by_role("button", name=button, exact=True).click()
    return list(csv.reader(io.StringIO(download.value.path().read_text())))


def test_every_tab_and_chart_works_from_disk(browser, report, example):
    with opened(browser, report) as view:
        expect(view.stage).to_contain_text(example.summary().splitlines()[1])
        view.tab("Flame").click("aten::select_backward")
        expect(view.details).to_contain_text("Net_0.Block_1.MLP_1")
        view.tab("Links").find("MLP_1")
        expect(view.tab("Ops").stage).to_contain_text("Durations of aten::select_backward")
        view.tab("Timeline").search("aten::gelu_backward").press("Enter")
        expect(view.button("Forward aten::gelu").details.locator("h4")).to_have_text("aten::gelu")
        expect(view.page.locator("[data-profviz-drawn]")).to_have_count(2)
        policy = view.page.locator("meta[http-equiv=Content-Security-Policy]").get_attribute("content")
        assert policy.startswith("default-src 'none';")


def test_the_address_keeps_tab_zoom_and_selection(browser, report):
    with opened(browser, report, charts=False) as view:
        view.tab("Flame").button("By module").click("MLP_1").press("w")
        view.page.wait_for_url(lambda url: "%22frame%22" in url and "tab=flame" in url)
        fragment, details = view.page.url.partition("#")[2], view.details.text_content()
        view.page.mouse.move(0, 0)
        picture = view.picture()
    with opened(browser, report, f"#{fragment}", charts=False) as view:
        assert view.details.text_content() == details
        expect(view.stage.locator(".pv-crumbs > *").last).to_contain_text("MLP_1")
        assert abs(len(view.picture()) - len(picture)) < len(picture) / 10
    with opened(browser, report, f"#{fragment[:-9]}", charts=False) as view:
        expect(view.root).to_have_attribute("data-profviz-painted", "overview")


def test_names_stay_text_in_the_page_and_in_csv(browser, tmp_path):
    trace = build([span(HOSTILE, 0, 9), span("=1+1", 10, 5)], note=HOSTILE)
    pv.diff(trace, build([span(HOSTILE, 0, 90)])).to_html(tmp_path / "diff.html")
    with opened(browser, tmp_path / "diff.html") as view:
        expect(view.page.locator("[data-profviz-drawn] .ytick", has_text=HOSTILE)).not_to_have_count(0)
        expect(view.page.locator("img")).to_have_count(0)
    trace.to_html(tmp_path / "report.html", title=HOSTILE)
    with opened(browser, tmp_path / "report.html") as view:
        expect(view.page.locator("h1")).to_have_text(HOSTILE)
        expect(view.tab("Ops").rows.first).to_contain_text(HOSTILE)
        expect(view.page.locator("img")).to_have_count(0)
        for button in ("Save the table as CSV", "ops"):
            rows = downloaded(view, button)
            assert [row[:3] for row in rows[1:]] == [[HOSTILE, "1", "9000"], ["'=1+1", "1", "5000"]]


def test_a_cut_report_says_so_and_still_totals_everything(browser, example, tmp_path):
    example.to_html(tmp_path / "report.html", max_events=12_000)
    with opened(browser, tmp_path / "report.html", charts=False) as view:
        expect(view.root).to_contain_text("the first 2 steps of 3")
        expect(view.tab("Timeline").search("ProfilerStep").matches).to_contain_text("2 matches")
        whole = format_ns(example.ops().loc["aten::fill_", "total_ns"])
        expect(view.tab("Flame").search("aten::fill_").matches).to_contain_text(whole)
        expect(view.tab("Ops").rows.first).to_contain_text(whole)
        view.tab("Flame").root.get_by_label("Step", exact=True).select_option("Step 3")
        in_step = format_ns(example.select(steps=3).ops().loc["aten::fill_", "total_ns"])
        expect(view.search("aten::fill_").matches).to_contain_text(in_step)


def test_a_diff_report_has_all_its_tabs(browser, example, tmp_path):
    pv.diff(pv.example("transformer_fixed"), example).to_html(tmp_path / "diff.html")
    with opened(browser, tmp_path / "diff.html", color_scheme="dark") as view:
        view.root.locator(".pv-rows .pv-row").first.click()
        for tab in ("Difference", "Side by side"):
            expect(view.tab(tab).stage.locator(".pv-crumbs > *").last).to_contain_text("MLP_1")
        view.tab("Timelines").find("SelectBackward0", view.canvas.last, step_px=(5, 8))
        view.root.get_by_label("Metric").select_option(label="Calls")
        rows = view.button("Path").root.locator(".pv-rows .pv-row")
        expect(rows.filter(has_text="MLP_1 > SelectBackward0").first).to_contain_text("added")
        expect(view.page.locator("[data-profviz-drawn]")).to_have_count(2)
        assert downloaded(view, "by module")[1][:2] == ["Net_0.Block_1.MLP_1", "backward"]


def test_a_gpu_report_is_sharp_and_leads_from_a_kernel_to_its_forward_op(browser, tmp_path):
    load_bytes(gpu_trace_text().encode()).to_html(tmp_path / "report.html")
    with opened(
        browser, tmp_path / "report.html", "#tab=timeline", charts=False, device_scale_factor=2
    ) as view:
        assert view.canvas.evaluate("(canvas) => canvas.width / canvas.clientWidth") == 2
        expect(view.click("gemm_backward").press("j", "j").details.locator("h4")).to_have_text("aten::addmm")


def test_no_chart_offers_to_upload_itself(browser, tmp_path):
    pv.example().to_html(tmp_path / "report.html")
    with opened(browser, tmp_path / "report.html") as view:
        expect(view.page.locator(".modebar-btn[data-title*='Download']").first).to_be_attached()

        assert view.page.locator(".modebar-btn[data-title*='Share']").count() == 0
