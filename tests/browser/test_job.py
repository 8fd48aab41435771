import base64
import gzip
import re

from playwright.sync_api import expect

import profviz as pv
from profviz.tables.units import format_ns
from tests.browser.reports import opened
from tests.builders import span
from tests.jobs import all_reduce, rank_events, write_job, write_rank


def titles(view):
    return view.stage.locator(".pv-toolbar h4")


def test_the_widget_leads_from_the_heat_map_to_ranks_on_one_clock(notebook, tmp_path):
    write_job(tmp_path, clocks=[0, 5_000_000, 0])
    view = notebook.show(f"pv.load_ranks({str(tmp_path)!r})")
    expect(view.root.locator(".pv-summary strong")).to_contain_text("Rank 2 is the straggler")
    view.find("Rank 2 · Step 2")
    expect(view.tooltip).to_contain_text("Delay caused4.00 ms")
    delay = view.picture()
    assert view.choose("Colour by", "Waiting").picture() != delay

    view.click("Rank 1 · Step 3")
    expect(titles(view)).to_have_text(["Rank 1", "Rank 2"])
    # Rank 1's clock is five seconds off, and its op still starts 150 µs into the step.
    view.find("aten::mm", view.canvas.first)
    expect(view.tooltip).to_contain_text("Start0.150 ms")
    view.find("all_reduce", view.stage.get_by_label("Collectives of rank 1"))
    expect(view.tooltip).to_contain_text("Transfer300 µs")

    view.root.locator(".pv-footer .pv-rows .pv-row").nth(1).click()
    expect(titles(view.settle())).to_have_text(["Rank 1", "Rank 2", "Rank 0"])
    expect(view.search("jpeg").matches).to_have_text("3 events")
    view.page.keyboard.press("Enter")
    details = view.stage.get_by_label("Selection")
    expect(details).to_contain_text("decode_jpeg on rank 1")
    expect(details).to_contain_text(re.compile(r"Duration100 µs.*job\[1\]\.events\.loc\[\d+\]"))


def test_a_collective_outside_the_steps_opens_in_the_whole_trace(browser, tmp_path):
    for rank in range(2):
        write_rank(
            tmp_path, rank, rank_events(rank) + all_reduce(50_000 + 9000 * rank, 60_000, 99, "barrier")
        )
    pv.load_ranks(tmp_path).to_html(tmp_path / "job.html")

    with opened(browser, tmp_path / "job.html") as view:
        view.tab("Collectives").rows.filter(has_text="barrier").click()
        expect(view.settle().stage.get_by_label("Step", exact=True)).to_have_value("Whole trace")
        view.find("barrier", view.stage.get_by_label("Collectives of rank 0"))
        expect(view.tooltip).to_contain_text("Waiting9.00 ms")


def test_the_report_works_offline_and_says_which_timelines_it_lacks(browser, tmp_path):
    pv.load_ranks(write_job(tmp_path)).to_html(tmp_path / "job.html", ranks=[2, 0], steps=[1, 2])

    with opened(browser, tmp_path / "job.html") as view:
        expect(view.tab("Collectives").rows).to_have_count(6)
        view.rows.nth(1).click()
        expect(titles(view.settle())).to_have_text(["Rank 2", "Rank 0"])
        expect(view.stage.get_by_label("Step", exact=True)).to_have_value("Step 2")
        view.find("decode_jpeg", view.choose("Step", "Step 1").canvas.first)

        view.tab("Steps").click("Rank 1 · Step 1")
        expect(view.stage).to_contain_text(
            "No timeline of rank 1 in step 1 here. This page holds ranks 2, 0 in steps 1, 2."
        )
        expect(view.stage.get_by_label("Ranks by steps")).to_be_visible()


def test_a_toy_job_has_a_report_in_which_names_stay_text(browser, tmp_path):
    name = "<img src=x onerror=alert(1)>"
    write_rank(tmp_path, None, [span(name, 0, 5)], name="toy.json")
    pv.load_ranks(tmp_path).to_html(tmp_path / "job.html")

    with opened(browser, tmp_path / "job.html") as view:
        view.click("Rank 0 · Whole trace").find(name)
        expect(view.tab("Collectives").stage).to_contain_text("The traces have no collectives.")


def test_a_redacted_report_names_no_host_or_user(tmp_path):
    for rank in range(2):
        events = [*rank_events(rank), span("/home/ada/train.py(3): main", 10_000, 5, "python_function")]
        write_rank(tmp_path, rank, events, name=f"gpubox{rank}_7.{10**18}.pt.trace.json")
    job = pv.load_ranks(tmp_path)

    def names(redact):
        job.to_html(tmp_path / "job.html", redact=redact)
        page = (tmp_path / "job.html").read_text()
        packed = re.findall(r'data-profviz="(?:view|downloads)"[^>]*>([^<]+)', page)
        content = b"".join([page.encode(), *(gzip.decompress(base64.b64decode(one)) for one in packed)])
        return set(re.findall(rb"gpubox\d|/home/ada", content))

    assert names(redact=False) == {b"gpubox0", b"gpubox1", b"/home/ada"}
    assert names(redact=True) == set()


def test_every_collective_of_a_small_jobs_report_selects_the_call_that_waited_longest(browser, tmp_path):
    job = pv.load_ranks(write_job(tmp_path, ranks=6))
    job.to_html(tmp_path / "job.html")
    calls = job.collectives()

    with opened(browser, tmp_path / "job.html") as view:
        for place in range(view.tab("Collectives").rows.count()):
            row = view.tab("Collectives").rows.nth(place)
            text = row.inner_text()
            row.click()
            pane = view.settle().stage.get_by_label("Selection")
            rank, event = map(int, re.search(r"job\[(\d+)\].events.loc\[(\d+)", pane.inner_text()).groups())
            call = calls[(calls["rank"] == rank) & (calls["event_id"] == event)].iloc[0]
            assert call["wait_ns"] == calls["wait_ns"][calls["collective"] == call["collective"]].max()
            assert pane.locator(".pv-clicked b").inner_text() == format_ns(call["wait_ns"])
            assert format_ns(call["wait_ns"]) in text
        view.tab("Steps").click("Rank 5 · Step 3")
        expect(titles(view).first).to_have_text("Rank 5")
