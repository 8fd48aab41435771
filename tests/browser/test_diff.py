import pytest
from playwright.sync_api import expect

DIFF = "pv.diff(pv.example('transformer_fixed'), trace, labels=('fixed', 'slow'))"


@pytest.fixture
def view(notebook):
    return notebook.show(f"{DIFF}.show()")


def width_of(view, title, canvas):
    """A frame's width in pixels, found by hovering."""
    place = view.find(title, canvas, step_px=(2, 20))
    return canvas.evaluate(
        """(canvas, [title, y]) => {
          const box = canvas.getBoundingClientRect();
          const tip = canvas.closest(".pv").querySelector(".pv-tooltip");
          return Array.from({ length: box.width }).filter((_, x) => {
            canvas.dispatchEvent(new PointerEvent("pointermove", { clientX: box.x + x, clientY: box.y + y }));
            return !tip.hidden && tip.firstChild.textContent === title;
          }).length;
        }""",
        [title, place["y"]],
    )


def test_both_flames_share_one_scale_and_zoom_together(view, notebook):
    old, new = view.canvas.first, view.canvas.last
    ratio = notebook.value(f"{DIFF}.totals()['ratio']['wall']")
    assert width_of(view, "all", new) / width_of(view, "all", old) == pytest.approx(ratio, rel=0.05)

    view.click("forward", old)
    assert (
        max(width_of(view, "forward", canvas) for canvas in (old, new)) > 0.95 * new.bounding_box()["width"]
    )

    view.page.mouse.move(0, 0)
    still = view.picture(new)
    view.find("Net_0", old, step_px=(24, 20))
    old.hover(position={"x": 20, "y": 50})
    hovered = view.picture(new)
    old.focus()
    assert len({still, hovered, view.press("w").picture(new)}) == 3


def test_the_table_drives_the_pictures_under_the_summary(view):
    expect(view.root.locator(".pv-heading")).to_contain_text("The backward of Net_0.Block_1.MLP_1")
    first = view.root.locator(".pv-footer .pv-rows .pv-row").first
    expect(first).to_contain_text("MLP_1 backward")
    plain = view.tab("Timelines").picture(view.canvas.last)

    first.click()

    assert view.settle().picture(view.canvas.last) != plain
    for tab in ("Side by side", "Difference"):
        expect(view.tab(tab).stage.locator(".pv-crumbs > *").last).to_have_text("MLP_1")
    view.button("Op")
    expect(first).to_contain_text("aten::fill_")


def test_the_difference_shows_what_was_removed_and_search_totals_both_sides(notebook):
    view = notebook.show("pv.diff(trace, pv.example('transformer_fixed')).show('difference')")
    view.find("aten::stack", step_px=(3, 20))
    expect(view.tooltip).to_contain_text("verdictremoved")
    expect(view.search("StackBackward").matches).to_contain_text("→ 0 ns")


def test_the_timelines_zoom_together_and_change_step(view):
    old, new = view.tab("Timelines").canvas.first, view.canvas.last
    pictures = [view.picture(new)]
    old.focus()
    pictures.append(view.press("w").picture(new))
    view.stage.get_by_label("Step of slow").select_option(index=0)
    pictures.append(view.settle().picture(new))
    assert len(set(pictures)) == 3
