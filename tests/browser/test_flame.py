import re

from playwright.sync_api import expect

from profviz.tables.units import format_ns


def test_a_click_zooms_and_selects_in_the_kernel(notebook, example):
    view = notebook.show("trace.show.flame()")
    before = view.picture()

    view.click("aten::select_backward")

    events = example.events
    assert (
        notebook.value("view.selection") == events.index[events["name"] == "aten::select_backward"].tolist()
    )
    assert notebook.value("view.selected['name'].unique().tolist()") == ["aten::select_backward"]
    expect(view.root.locator(".pv-crumbs > *").last).to_have_text("aten::select_backward")
    assert view.picture() != before

    view.root.locator(".pv-crumbs button").first.click()
    view.settle()
    assert notebook.value("view.selection") == []
    expect(view.root.locator(".pv-crumbs > *")).to_have_text(["all"])


def test_a_selection_set_in_python_is_outlined(notebook):
    view = notebook.show("trace.show.flame()")
    plain = view.picture()

    notebook.run("view.selection = events.index[events.name == 'aten::select_backward']")
    expect(view.details).to_contain_text("aten::select_backward")
    assert view.settle().picture() != plain

    notebook.run("view.selection = []")
    expect(view.details).to_contain_text("Click anything")
    assert view.settle().picture() == plain


def test_search_totals_what_matches_once(notebook, example):
    view = notebook.show("trace.show.flame()")
    events = example.events
    # The wrapper holds the node, and both match.
    wrappers = events[events["name"].str.endswith(": SelectBackward0")]

    view.search("selectbackward0")

    expect(view.matches).to_contain_text(format_ns(wrappers["dur_ns"].sum()))
    expect(view.search("no such op").matches).to_have_text("No match. All Python has more")


def test_the_controls_choose_the_step_the_frames_and_the_direction(notebook, example):
    view = notebook.show("trace.show.flame()")
    view.choose("Step", "Step 3").find("all")
    expect(view.tooltip).to_contain_text(format_ns(example.steps().loc[3, "dur_ns"]))

    view.choose("Step", "All steps").button("Bottom-up")
    assert view.find("aten::fill_")["y"] < 40
    expect(view.tooltip).to_contain_text(format_ns(example.ops().loc["aten::fill_", "self_ns"]))

    expect(view.search("_call_impl").matches).to_have_text("No match. All Python has more")
    expect(view.choose("Python frames", "All Python").matches).to_contain_text("%")
    expect(view.choose("Python frames", "No Python").search("nn.Module").matches).to_have_text(
        "No match. All Python has more"
    )


def test_a_module_shows_its_backward_beside_its_forward(notebook, example):
    view = notebook.show("trace.show.flame(by='module')")
    times = example.modules().loc["Net_0.Block_1.MLP_1"]

    view.find("MLP_1")

    expect(view.tooltip).to_contain_text(f"Forward{format_ns(times['forward_ns'])}")
    expect(view.tooltip).to_contain_text(f"Backward{format_ns(times['backward_ns'])}")
    expect(view.click("MLP_1").details.locator("h4")).to_contain_text("of MLP_1")


def test_kernels_sit_under_their_op_and_threads_can_be_chosen(notebook):
    view = notebook.show("gpu.show.flame(metric='device')")
    assert view.find("gemm_backward")["y"] > view.find("aten::mm")["y"]
    expect(view.search("gemm").matches).to_have_text("1.10 ms · 100%")
    expect(view.choose("Thread", "thread 2").matches).to_have_text("800 µs · 100%")
    expect(view.choose("Width", "Events").matches).to_have_text(re.compile("^2 events"))


def test_the_arrow_keys_reach_a_frame(notebook):
    view = notebook.show("gpu.show.flame(thread=2)")
    view.canvas.focus()
    view.press("ArrowDown", "ArrowDown", "ArrowDown", "Enter")
    assert notebook.value("view.selected['name'].tolist()") == ["AddmmBackward0"] * 2


def test_repeated_layers_are_one_frame_until_they_are_unfolded(notebook):
    view = notebook.show("pv.example('transformer_fixed').show.flame(by='module')").click("Block ×3")
    assert notebook.value("sorted(view.selected['module'].str[:13].unique())") == [
        f"Net_0.Block_{number}" for number in range(3)
    ]

    view.button("Unfold these 3").click("Block_1")
    view.press("u").find("Block ×3")
    view.choose("Repeated layers", "Each layer").find("Block_2")


def test_callers_and_callees_gather_a_function_from_everywhere(notebook, example):
    view = notebook.show("trace.show.flame()").click("aten::linear").button("Callers and callees")
    callers, callees = (view.stage.get_by_label(name, exact=True) for name in ("Called from", "Calls"))

    view.find("aten::linear", callers)
    expect(view.tooltip).to_contain_text(format_ns(example.ops().loc["aten::linear", "total_ns"]))
    view.find("aten::addmm", callees)
