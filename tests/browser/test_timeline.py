import numpy as np
from playwright.sync_api import expect

import profviz as pv
from tests.browser.reports import opened
from tests.builders import build, span


def selected_names(notebook):
    return notebook.value("view.selected['name'].tolist()")


def drag(view, canvas, shares, y):
    box = canvas.bounding_box()
    view.page.mouse.move(box["x"] + shares[0] * box["width"], box["y"] + y)
    view.page.mouse.down()
    view.page.mouse.move(box["x"] + shares[1] * box["width"], box["y"] + y, steps=4)
    view.page.mouse.up()


def test_one_key_leads_from_a_kernel_to_its_op_and_between_backward_and_forward(notebook):
    view = notebook.show("gpu.show.timeline()")
    assert selected_names(notebook) == []
    view.click("gemm_backward")
    assert selected_names(notebook) == ["gemm_backward"]

    for key, name in (
        ("j", "aten::mm"),
        ("j", "aten::addmm"),
        ("j", "AddmmBackward0"),
        ("k", "gemm_backward"),
    ):
        view.press(key)
        assert selected_names(notebook) == [name]


def test_selecting_a_node_draws_an_arrow_in_the_accent_colour(notebook):
    view = notebook.show("gpu.show.timeline()")
    count_accent = """async (canvas) => {
      await new Promise(requestAnimationFrame);
      const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      return data.filter((red, at) => at % 4 === 0 && red === 0x1f && data[at + 2] === 0xd0).length;
    }"""
    assert view.canvas.evaluate(count_accent) == 0
    assert view.click("AddmmBackward0").canvas.evaluate(count_accent) > 20


def test_a_dragged_range_is_totalled(notebook):
    view = notebook.show("gpu.show.timeline()")
    # From 10 µs to 980 µs: all of the first step's kernels, and none of the second's.
    drag(view, view.stage.locator("canvas").first, (0.005, 0.49), y=36)
    expect(view.stage.locator(".pv-range")).to_contain_text("Device work: 550 µs")
    expect(view.button("Clear").stage.locator(".pv-range")).to_be_hidden()


def test_search_steps_through_the_matches_and_wraps(notebook):
    view = notebook.show("gpu.show.timeline()").search("aten::mm")
    expect(view.matches).to_have_text("2 matches · 400 µs")
    for key, step in (("Enter", 0), ("Enter", 1), ("Enter", 0), ("Shift+Enter", 1)):
        expect(view.press(key).matches).to_contain_text(f"{step + 1} of 2")
        assert notebook.value("view.selected['step'].tolist()") == [step]


def test_keys_wheel_drag_and_minimap_move_the_view(notebook):
    view = notebook.show("gpu.show.timeline()")
    view.canvas.hover(position={"x": 300, "y": 5})
    view.canvas.focus()
    pictures = [view.picture()]
    pictures += [view.press(key).picture() for key in "wd"]
    view.page.keyboard.down("Control")
    view.page.mouse.wheel(0, -100)
    view.page.keyboard.up("Control")
    pictures.append(view.picture())
    drag(view, view.canvas, (0.3, 0.4), y=30)
    pictures.append(view.picture())
    view.stage.locator("canvas").first.click(position={"x": 700, "y": 10})
    pictures.append(view.picture())
    assert len(set(pictures)) == len(pictures)
    assert view.press("0").picture() == pictures[0]


def test_a_lane_folds_and_async_spans_have_their_own_row(notebook):
    view = notebook.show("gpu.show.timeline()")
    assert view.find("upload")["y"] > view.find("cudaLaunchKernel", step_px=(2, 8))["y"]
    kernel_y = view.find("gemm_backward")["y"]
    view.canvas.click(position={"x": 10, "y": 8})
    assert view.find("gemm_backward")["y"] < kernel_y - 50


def test_an_rpc_calls_buttons_bring_its_remote_work_and_its_callback_into_view(browser, tmp_path):
    targets = {"Remote work": "rpc_serve#work(a -> b)", "Callback": "callback#then"}
    events = [span("rpc_async#work(a -> b)", 0, 300), span(targets["Callback"], 90_000, 300, pid=50)]
    events += [span("aten::mm", 10, 100_000, pid=2 + nth) for nth in range(40)]
    tables = build([*events, span(targets["Remote work"], 50_000, 300, pid=60)])._tables
    is_effect = tables.where("name", set(targets.values()).__contains__)
    pv.Trace(tables.with_columns(cause_id=np.where(is_effect, 0, -1))).to_html(tmp_path / "rpc.html")

    with opened(browser, tmp_path / "rpc.html", charts=False) as view:
        view.tab("RPC").rows.first.click()
        view.settle().tab("Timeline")
        for button, name in targets.items():
            expect(view.button(button).details.locator("h4")).to_contain_text(name.partition("(")[0])
            view.picture()
            view.find(view.details.locator("h4").inner_text(), step_px=(8, 8))
            view.button("Cause")
