"""Comparisons of several runs, in JupyterLab and in a report, and the report of a diff."""

import csv
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import profviz as pv
from tests.api.test_lineup import batch, sweep
from tests.browser.lab import View
from tests.browser.reports import opened
from tests.browser.test_diff import width_of
from tests.builders import build, span
from tests.views.report.test_redaction import HOMES, planted


def test_in_a_notebook_picking_two_runs_opens_their_diff(notebook):
    view = notebook.show(
        "pv.compare({'slow': trace, 'fixed': pv.example('transformer_fixed'), 'again': trace})"
    )
    view.button("slow").button("fixed")
    below = View(view.page.locator(".pv-below")).settle()

    expect(below.root.locator(".pv-heading")).to_contain_text("The backward of Net_0.Block_1.MLP_1")
    below.tab("Timelines")
    view.button("fixed")
    expect(view.page.locator(".pv-below")).to_have_count(0)


def test_a_row_of_three_runs_zooms_their_flame_graphs_which_unfold_and_total_a_search(notebook):
    view = notebook.show(
        "pv.compare({'slow': trace, 'fixed': pv.example('transformer_fixed'), 'again': trace}).show.flames()"
    )
    crumb = view.stage.locator(".pv-crumbs > *").last

    view.root.locator(".pv-footer .pv-rows .pv-row").first.click()
    expect(crumb).to_have_text("MLP ×3")
    view.stage.get_by_label("Repeated layers").select_option(label="Each layer")
    expect(crumb).to_have_text("Net_0")
    expect(view.search("StackBackward").matches).to_contain_text("· 0 ns ·")


def test_the_charts_of_a_report_fit_their_places(browser, many_ops):
    with opened(browser, many_ops) as view:
        charts = view.page.locator("[data-profviz-drawn]")
        expect(charts).to_have_count(2)
        for chart in charts.all():
            assert (
                chart.locator(".main-svg").first.bounding_box()["width"] <= chart.bounding_box()["width"] + 1
            )


def test_a_report_has_the_flame_graphs_on_one_scale_and_charts_that_fit_a_phone_in_the_dark(
    browser, tmp_path
):
    sweep().to_html(tmp_path / "runs.html")
    with opened(browser, tmp_path / "runs.html", color_scheme="dark") as view:
        view.button("64").button("256")
        expect(View(view.page.locator(".pv-below")).settle().root).to_contain_text(
            "740 µs (64) to 2.66 ms (256)"
        )
        view.tab("Flame graphs")
        widths = [width_of(view, "all", view.canvas.nth(run)) for run in (3, 4)]
        assert widths[1] / widths[0] == pytest.approx(10_340 / 2660, rel=0.03)

        chart = view.page.locator("[data-profviz-drawn] .main-svg").first
        expect(chart).to_have_css("background-color", "rgb(17, 17, 17)")
        view.page.emulate_media(color_scheme="light")
        expect(chart).to_have_css("background-color", "rgb(255, 255, 255)")
        # The tooltip is still placed for the wide page, and would make the narrow one scroll.
        view.tooltip.evaluate("tip => tip.remove()")
        view.page.set_viewport_size({"width": 375, "height": 700})
        expect(chart).to_have_attribute("width", re.compile(r"^3\d\d$"))
        # Each chart resizes asynchronously, so wait for all of them.
        for other in view.page.locator("[data-profviz-drawn] .main-svg").all():
            expect(other).to_have_attribute("width", re.compile(r"^3\d\d$"))
        assert view.page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.fixture(scope="module")
def many_ops(tmp_path_factory):
    ops = [span(f"lib::op{number}", 10 * number, 9) for number in range(450)]
    before, after = (
        build([span("ProfilerStep#0", 0, 6000, "user_annotation"), *ops, *more])
        for more in ([], [span("lib::op0", 4500, 9), span("lib::added", 4600, 400)])
    )
    path = tmp_path_factory.mktemp("diff") / "diff.html"
    pv.diff(before, after).to_html(path, by="op")
    return path


def test_a_diffs_table_and_its_csv_have_every_row_and_both_counts_of_calls(browser, many_ops):
    with opened(browser, many_ops, charts=False) as view:
        with view.page.expect_download() as download:
            view.button("Save the table")
        rows = {
            row["Name"]: row
            for row in csv.DictReader(Path(download.value.path()).read_text("utf-8-sig").splitlines())
        }

        assert len(rows) == 452
        assert [rows["lib::op0"][f"Calls of {side}"] for side in ("before", "after")] == ["1", "2"]
        expect(view.search("op449").root.locator(".pv-footer .pv-rows")).to_contain_text("lib::op449")


def test_an_added_frame_keeps_one_scale_the_zoom_outlasts_a_tab_and_matches_can_be_walked(browser, many_ops):
    with opened(browser, many_ops, charts=False) as view:
        view.click("lib::added", view.canvas.last)
        graphs = view.page.evaluate(
            "(hash) => JSON.parse(new URLSearchParams(hash.slice(1)).get('flames')).graphs", view.address()
        )
        assert len({round(high - low) for low, high in (graph["zoom"] for graph in graphs)}) == 1
        expect(view.tab("Difference").stage.locator(".pv-crumbs > *").last).to_have_text("lib::added")

        before = view.tab("Timelines").search("lib::op0").picture(view.canvas.first)
        assert view.press("Enter").picture(view.canvas.first) != before


@pytest.mark.parametrize(
    "address",
    ['#shared={"by":"nothing"}', '#tab=timelines&timelines={"steps":[7,7]}', "#unseen=5&shared=null"],
)
def test_an_address_that_a_report_cannot_honour_opens_its_default_view(browser, many_ops, address):
    page = browser.new_page()
    page.goto(many_ops.as_uri() + address)

    expect(page.locator("[data-profviz-painted=flames] .pv-footer")).to_contain_text("lib::added")
    expect(page.locator(".pv-problem")).to_be_hidden()
    page.close()


def test_a_page_paints_whatever_its_user_is_called(browser, tmp_path):
    planted("ops", "flame", HOMES[1]).to_html(tmp_path / "a.html", redact=True)
    with opened(browser, tmp_path / "a.html", charts=False) as view:
        expect(view.tab("Ops").stage).to_contain_text("aten::max_pool2d")
        view.tab("Flame").tab("Timeline")


def test_a_trial_leads_with_its_verdicts_and_has_a_row_for_a_variant_that_failed(browser, tmp_path):
    import torch

    variants = {"broken": lambda: 1 / 0, "ones": lambda: torch.ones(4), "zeros": lambda: torch.zeros(4)}
    pv.trial(variants, rounds=3).to_html(tmp_path / "trial.html")
    with opened(browser, tmp_path / "trial.html", charts=False) as view:
        rows = view.root.locator(".pv-runs > *")

        expect(view.root.locator(".pv-summary")).to_contain_text("than ones, but its result differs")
        expect(rows).to_contain_text(["Unprofiled", "failed", "baseline", "uncleardiffers"])
        rows.nth(2).click()
        rows.nth(3).click()
        expect(view.page.locator(".pv-below .pv-heading")).to_contain_text("zeros")


@pytest.mark.parametrize(("ranks", "is_marked"), [((1, 1), True), ((1, 4), False)])
def test_the_shortest_step_is_marked_only_among_runs_of_the_same_work(browser, tmp_path, ranks, is_marked):
    runs = {f"run {n}": batch(10, fixed=100 + 50 * n, ranks=ranks[n > 0]) for n in range(3)}
    pv.compare(runs).to_html(tmp_path / "report.html")

    with opened(browser, tmp_path / "report.html", charts=False) as view:
        step = view.stage.locator(".pv-runs > button > :nth-child(2)").first
        assert (step.evaluate("cell => cell.tagName") == "STRONG") == is_marked
