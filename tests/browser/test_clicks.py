"""What you click is what you get: every row, bar and finding, held against the frames and the pane."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

import profviz as pv
from profviz.tables.units import format_ns
from tests.browser.lab import View
from tests.browser.reports import opened
from tests.builders import build, launched, span
from tests.jobs import all_reduce, write_rank

TRACES = ["workloads/timesformer_h100", "workloads/compile_default", "k2021jun_resnet50_w0"]
SHEETS = {"Idle time": "Idle", "Efficiency": "Time", "Bandwidth": "Time"}


def clicked_figure(view):
    return view.settle().details.locator(".pv-clicked b").inner_text()


def click_everything(view, check=lambda *_: None):
    """Click each thing, see that the pane repeats its figure, and call `check(list, position, figure)`."""
    cards = view.tab("Overview").stage.locator(".pv-cards .pv-card")
    for card in cards.all():
        for place, entry in enumerate(card.get_by_role("button").all()):
            entry.click()
            assert clicked_figure(view) == entry.locator(".pv-number").inner_text()
            check(card.locator("h4").inner_text(), place, clicked_figure(view))
    for place, key in enumerate(view.stage.locator(".pv-shares button").all()):
        key.click()
        assert key.inner_text().endswith(f" {clicked_figure(view)}")
        check("Shares", place, view.details.locator(".pv-clicked").inner_text())
    for place in range(view.stage.locator(".pv-findings button").count()):
        finding = view.tab("Overview").stage.locator(".pv-findings button").nth(place)
        text = finding.inner_text()
        finding.click()
        assert text.startswith(clicked_figure(view))
        expect(view.stage).not_to_contain_text("hidden here")
        check("Findings", place, text)
    offered = view.tab("GPU").stage.locator(".pv-segmented").inner_text()
    for title in filter(offered.__contains__, SHEETS):
        for place in range(min(4, view.button(title).rows.count())):
            view.rows.nth(place).click()
            assert clicked_figure(view) in view.rows.nth(place).inner_text()
            check(title, place, clicked_figure(view))
    if "Roofline" in offered:
        # A real click, which fails if another point covers this one.
        view.button("Roofline").stage.locator("circle").last.click()
        check("Roofline", 0, clicked_figure(view))


@pytest.mark.parametrize("name", TRACES)
def test_in_a_report_the_pane_repeats_every_figure(browser, shared_trace, tmp_path, name):
    shared_trace(name).to_html(tmp_path / "report.html")
    seen = set()

    with opened(browser, tmp_path / "report.html", charts=False) as view:
        expect(view.stage.locator(".pv-findings")).to_be_visible()
        click_everything(view, lambda title, *_: seen.add(title))

    assert seen >= {"Findings", "Idle time", "Efficiency", "Roofline"}


def test_in_a_notebook_each_click_selects_the_events_behind_its_figure(notebook, shared, shared_trace):
    trace = shared_trace(TRACES[2])
    view = notebook.show(f"pv.load({str(shared / 'traces' / f'{TRACES[2]}.json.gz')!r}).show()").hold()
    steps, seen = trace.step_time()["steps"].iloc[0], set()

    def check(title, place, figure):
        events = trace.events.loc[notebook.value("view.selection")]
        seen.add(title.partition(",")[0])
        if title == "Findings":
            assert sorted(events.index) == sorted(trace.findings()["event_ids"][place])
        elif title == "Shares":
            bar, name = figure.partition(",")[0].split(" ", 1)
            if name == "idle GPU":
                assert not set(events["kind"]) & {"kernel", "memcpy", "memset"}
            elif bar == "Category":
                assert set(events["category"]) == {name}
            elif name == "device":
                assert set(events["kind"]) <= {"kernel", "memcpy", "memset"}
            elif bar == "Phase":
                assert set(events["phase"]) == {name}
        elif title == "Bandwidth":
            assert format_ns(events["dur_ns"].sum() / steps) == figure
        elif title == "Efficiency":
            row = trace.efficiency(per_step=True).iloc[place]
            assert (set(events["key"]), len(events) / steps) == ({row.name}, row["calls"])
        elif title == "Idle time":
            row = trace.idle(per_step=True).iloc[place]
            assert len(events) <= row["gaps"] * steps * max(1, events["depth"].max())
            assert set(events["phase"]) == {row["phase"]}
        elif title.startswith("Device work"):
            assert (events["name"].nunique(), format_ns(events["dur_ns"].sum() / steps)) == (1, figure)

    click_everything(view, check)

    assert seen >= {"Findings", "Shares", "Device work by wall time", *SHEETS}


def test_what_if_is_of_the_selection_and_then_of_all_like_it(notebook):
    view = notebook.show("trace.show()")
    notebook.run("one = events.index[events['name'] == 'nn.Module: MLP_0'][-1]; view.selection = one")
    alone, now = notebook.value(
        "trace.what_if(0.5, ids=one, per_step=True).iloc[0][['predicted_ns', 'wall_ns']].tolist()"
    )
    expect(view.details.locator("h4")).to_contain_text("MLP_0")

    lines = view.button("What if this").details.locator(".pv-what-if > span")

    expect(lines).to_have_count(2)
    words = f"selection took half the time, a step would go from {format_ns(now)} to about {format_ns(alone)}"
    expect(lines).to_contain_text([words, "If every MLP (forward) took"])


def test_a_finding_in_a_hidden_frame_uncovers_it(notebook):
    view = notebook.show("trace.show('timeline')")
    notebook.run(
        "view.selection = events.index[events['name'].str.contains('torch/nn/modules/linear.py')][0]"
    )

    expect(view.stage.get_by_label("Python frames").locator("option:checked")).to_have_text("All Python")
    expect(view.settle().stage).not_to_contain_text("hidden here")


def test_a_step_gets_no_arrows_and_an_evaluation_a_faint_bar(browser, tmp_path):
    events = []
    for step in range(4):
        at, stage = 1000 * step, "eval" if step == 2 else "train"
        events.append(span(f"ProfilerStep#{step}", at, 990, "user_annotation", args={"stage": stage}))
        for call in range(30):
            start = at + 30 * call + 1
            events += [
                span("aten::mm", start, 9),
                *launched("gemm", at=start + 1, runs=(start + 5, 20), correlation=start),
            ]
    build(events).to_html(tmp_path / "report.html")

    with opened(browser, tmp_path / "report.html", charts=False) as view:
        expect(view.stage.locator(".pv-steps")).to_contain_text("Faint: 1 eval")
        view.button("Step 2 (eval)")
        expect(view.details.locator("h4")).to_have_text("ProfilerStep#2")
        expect(view.stage).not_to_contain_text("arrow")


def test_a_search_finds_a_folded_layer_and_takes_a_star_for_any_text(browser, shared_trace, tmp_path):
    pv.example("lm").select(steps=1).to_html(tmp_path / "report.html")

    with opened(browser, tmp_path / "report.html", charts=False) as view:
        view.tab("Flame").button("By module")
        for text in ("layers.17", "model.*17.mixer"):
            expect(view.search(text).matches).to_contain_text("%")
        expect(view.search("layers.170").matches).to_have_text("No match. All Python has more")


def test_a_rank_that_begins_a_step_late_shows_what_held_it(browser, tmp_path):
    for rank in range(2):
        late = 800 * rank
        events = [span("ProfilerStep#1", 0, 200 + late, "user_annotation"), span("aten::mm", 10, 50)]
        events += [*all_reduce(70, 90, 1), *[span("write_logs", 100, 90 + late, "user_annotation")] * rank]
        events += [span("ProfilerStep#2", 200 + late, 1100 - late, "user_annotation")]
        write_rank(
            tmp_path, rank, [*events, span("aten::mm", 210 + late, 50), *all_reduce(270 + late, 1200, 2)]
        )
    pv.load_ranks(tmp_path).to_html(tmp_path / "report.html")

    with opened(browser, tmp_path / "report.html", charts=False) as view:
        view.click("Rank 1 · Step 2").find("write_logs", view.stage.get_by_label("Timeline of rank 1"))


def test_a_report_of_six_runs_offers_the_pairs_that_it_holds_and_its_address_keeps_their_diff(
    browser, tmp_path
):
    runs = {f"run {n}": build([span("aten::mm", 0, 100 * n + 100)]) for n in range(6)}
    pv.compare(runs).to_html(tmp_path / "report.html")

    with opened(browser, tmp_path / "report.html", charts=False) as view:
        offered = view.button("run 2").stage.locator(".pv-runs > button:not([aria-disabled]) > :first-child")
        expect(offered).to_have_text(["run 0", "run 1", "run 2", "run 3"])
        below = View(view.button("run 3").page.locator(".pv-below")).settle().tab("Difference")
        below.address()
        address = view.address()
    with opened(browser, tmp_path / "report.html", address, charts=False) as view:
        expect(view.page.locator(".pv-below [role=tab][aria-selected=true]")).to_have_text("Difference")


def test_a_zoom_shows_nothing_beside_the_frame_on_the_side_where_it_is_smaller(browser, tmp_path):
    before, after = (build([span("aten::mm", 0, mm), span("aten::add", mm, 500)]) for mm in (2000, 600))
    pv.diff(before, after).to_html(tmp_path / "report.html")

    with opened(browser, tmp_path / "report.html", charts=False) as view:
        view.find("aten::add", view.canvas.last)
        view.click("aten::mm", view.canvas.first).find("aten::mm", view.canvas.last)
        with pytest.raises(AssertionError, match="nothing called"):
            view.find("aten::add", view.canvas.last)


def test_a_phases_frame_has_the_verdict_of_its_row():
    change = pv.diff(pv.example("lm"), pv.example("lm_fixed"))._comparison
    tree, table = change.tree("wall"), change.table("phase", "wall")

    frames = {tree.labels[node][0]: tree.verdict[node] for node in np.flatnonzero(tree.parent == 0)}

    assert frames.items() >= dict(zip(table["key"], table["verdict"].cat.codes, strict=True)).items()


def test_slow_python_opens_on_its_function_and_is_coloured_on_the_critical_path(
    browser, shared_trace, tmp_path
):
    shared_trace(TRACES[0]).to_html(tmp_path / "report.html")
    preprocess = "preprocess (video_classification.py:129)"
    colour_at = """(canvas, { x, y }) =>
      String(canvas.getContext("2d").getImageData(x - 30, y, 1, 1).data)"""

    with opened(browser, tmp_path / "report.html", charts=False) as view:
        view.button("for plain Python")
        expect(view.details.locator(".pv-times")).to_contain_text("Total218 ms")
        view.press("Escape").button("Critical path").canvas.press("0")
        on_path, waiting = (
            view.settle().find(name) for name in (preprocess, "_ensure_tensor_on_device (base.py:1173)")
        )
        view.picture()
        assert view.canvas.evaluate(colour_at, on_path) != view.canvas.evaluate(colour_at, waiting)


@pytest.mark.parametrize("name", ["workloads/qwen_h100", "lm"])
def test_a_module_as_the_overview_draws_it_is_found_in_every_tab(browser, shared_trace, tmp_path, name):
    (pv.example(name).select(steps=1) if name == "lm" else shared_trace(name)).to_html(tmp_path / "r.html")

    with opened(browser, tmp_path / "r.html", charts=False) as view:
        card = view.stage.locator(".pv-card").filter(has_text="Modules by")
        labels = [one.replace("\n", "") for one in card.locator("button > :first-child").all_inner_texts()]
        assert any("." in label for label in labels)
        for label in labels:
            for tab in ("Flame", "Timeline", *["Links"] * (name == "lm")):
                expect(view.tab(tab).search(label).matches).to_contain_text(re.compile(r"^[1-9]"))


def test_a_steps_device_time_has_what_its_backward_thread_launched(browser, tmp_path):
    events = []
    for at in (0, 1000):
        events += [
            span(f"ProfilerStep#{at // 1000}", at, 990, "user_annotation"),
            span("aten::mm", at + 9, 9),
        ]
        events += launched("gemm", at=at + 10, runs=(at + 20, 100), correlation=at + 1)
        events += [span("MmBackward0", at + 199, 9, tid=2)]
        events += launched("gemm", at=at + 200, runs=(at + 210, 200), correlation=at + 2, tid=2)
    build(events).to_html(tmp_path / "report.html")

    with opened(browser, tmp_path / "report.html", charts=False) as view:
        expect(view.button("Step 1").details.locator(".pv-times")).to_contain_text("Device300 µs")


def test_a_bound_that_is_not_the_largest_share_is_explained_under_the_bar(browser, shared_trace, tmp_path):
    trace = shared_trace(TRACES[2])
    trace.to_html(tmp_path / "report.html")
    words = "Although the GPU takes much of the time, making it twice as fast would gain only"

    with opened(browser, tmp_path / "report.html", charts=False) as view:
        expect(view.stage.locator(".pv-shares")).to_contain_text(words)
    assert words in trace.summary()
    assert "Although" not in shared_trace(TRACES[1]).summary()


def test_the_idle_gpu_has_one_share_on_the_screen(browser, shared_trace, tmp_path):
    trace = shared_trace("workloads/qwen_h100")
    trace.to_html(tmp_path / "report.html")
    with opened(browser, tmp_path / "report.html", charts=False) as view:
        host, idle = (view.stage.locator(".pv-shares button", has_text=one) for one in ("host", "idle GPU"))

        assert host.inner_text().split()[-1] == idle.inner_text().split()[-1]
