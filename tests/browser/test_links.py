from playwright.sync_api import expect

from profviz.tables.units import format_ns

SLOW = "Net_0.Block_1.MLP_1"
_SHARE_OF_RED = """(canvas) => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let [red, painted] = [0, 0];
  for (let at = 0; at < data.length; at += 4) {
    painted += data[at + 3] > 100;
    red += data[at + 3] > 100 && data[at] > 190 && data[at + 1] < 100;
  }
  return red / painted;
}"""


def test_the_costly_backward_is_the_largest_thing_at_first_sight(notebook, example):
    view = notebook.show("trace.show.links(step=3)")
    links = example.links().query("step == 3")
    slow_ns = links.loc[links["module"].str.startswith(SLOW, na=False), "backward_ns"].sum()

    view.find("MLP_1")

    expect(view.tooltip).to_contain_text(f"Backward{format_ns(slow_ns)}")
    expect(view.tooltip).to_contain_text("SelectBackward0")
    assert view.canvas.evaluate(_SHARE_OF_RED) > 0.2
    healthy = notebook.show("pv.example('transformer_fixed').show.links()")
    assert healthy.canvas.evaluate(_SHARE_OF_RED) < 0.05


def test_a_ribbon_selects_both_ends_and_unfolds_to_ops(notebook, example):
    view = notebook.show("trace.show.links(step=3)").click("MLP_1")
    assert set(notebook.value("view.selected['phase'].tolist()")) == {"forward", "backward"}
    assert all(path.startswith(SLOW) for path in notebook.value("view.selected['module'].tolist()"))
    expect(view.stage).to_contain_text("pairs of MLP_1")

    view.canvas.focus()
    view.find("MLP_1")
    view.press("ArrowRight").find("aten::select")
    expect(view.tooltip).to_contain_text("Nodes48")


def test_the_pairs_sort_by_ratio(notebook, example):
    view = notebook.show("trace.show.links(step=3)").button("Ratio")
    links = example.links().query("step == 3")
    worst = links.loc[(links["backward_ns"] / links["forward_ns"]).idxmax()]

    view.rows.first.click()
    view.settle()

    assert notebook.value("view.selection") == [worst["forward_id"], worst["wrapper_id"]]


def test_a_selection_made_elsewhere_brings_its_step(notebook):
    view = notebook.show("gpu.show.links(step=0)")
    expect(view.rows.first).to_have_text("Linear_0aten::addmmAddmmBackward0150 µs400 µs2.7×")
    notebook.run("view.selection = gpu.events.query('name == \"gemm_backward\"').index[-1]")
    expect(view.rows.first).to_have_attribute("aria-selected", "true")
    expect(view.stage.get_by_label("Step", exact=True)).to_have_value("Step 1")


def test_without_backward_it_says_so(notebook):
    view = notebook.show("trace.select(phase='forward').show.links()")
    expect(view.stage).to_contain_text("No backward node ran here")
