"""Renew the pictures in docs/images from a real JupyterLab. Run it with `make screenshots`."""

import tempfile
from pathlib import Path

from tests.browser.lab import Notebook, chromium, jupyter_lab

IMAGES = Path(__file__).parent.parent / "docs" / "images"


def take_all(notebook: Notebook) -> None:
    view = notebook.show("pv.example().show()")
    for tab in ("Overview", "Links"):
        view.tab(tab).screenshot(IMAGES / f"{tab.lower()}.png")
    view.tab("Flame").button("By module").click("MLP_1").screenshot(IMAGES / "flame.png")

    view = notebook.show("pv.example().show('timeline')")
    notebook.run(
        "links = pv.example().links().query('step == 3 and backward_name == \"AddmmBackward0\"')\n"
        "view.selection = links.nlargest(1, 'backward_ns')['backward_id']"
    )
    view.details.get_by_role("button", name="Forward").wait_for()
    view.settle().canvas.focus()
    view.press("0").stage.locator("canvas").first.click(position={"x": 400, "y": 54})
    view.screenshot(IMAGES / "timeline.png")

    diff = "pv.diff(pv.example('transformer_fixed'), pv.example(), labels=('main', 'branch'))"
    notebook.show(f"{diff}.show()").screenshot(IMAGES / "diff.png")


if __name__ == "__main__":
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as name, jupyter_lab(Path(name)) as url_of, chromium() as browser:
        take_all(Notebook(browser, Path(name), url_of, width=1100, scale=1.5))
