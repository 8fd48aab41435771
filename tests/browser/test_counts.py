from playwright.sync_api import expect

from tests.callgrind_samples import SAMPLE


def test_the_flame_graph_and_the_table_of_counts_share_their_choices(notebook, tmp_path):
    (tmp_path / "out").write_text(SAMPLE)
    view = notebook.show(f"pv.load_callgrind({str(tmp_path / 'out')!r}, iterations=10)")
    expect(view.details).to_contain_text("33.50 instructions an iteration")

    view.click("malloc")
    expect(view.root.locator(".pv-crumbs > *")).to_have_text(["all", "main", "at::add", "malloc"])
    expect(view.search("at::add").matches).to_have_text("30 · 90%")

    view.search("").tab("Functions")
    expect(view.rows).to_have_count(4)
    expect(view.stage.locator("[aria-selected=true] > *")).to_have_text(
        ["malloc", "libc10.so", "6", "6", "2"]
    )

    view.choose("Event", "D1mr").choose("Library", "libtorch_cpu.so")
    expect(view.rows.locator("> *")).to_have_text(["at::add", "libtorch_cpu.so", "0.2", "0.6", "2"])
    expect(view.tab("Flame").search("main").matches).to_have_text("0.2 · 100%")
