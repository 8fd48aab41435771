"""Renew the pictures in docs/images from a real JupyterLab. Run it with `make screenshots`."""

import tempfile
from pathlib import Path

from tests.browser.lab import Notebook, chromium, jupyter_lab

IMAGES = Path(__file__).parent.parent / "docs" / "images"
TRACES = Path(__file__).resolve().parents[2] / "shared" / "traces"


def take_all(notebook: Notebook) -> None:
    notebook.run(f"public = lambda name: pv.load({str(TRACES)!r} + f'/{{name}}.json.gz')")
    notebook.show("public('workloads/timesformer_h100').show()").screenshot(IMAGES / "gpu.png")

    notebook.run("trace = pv.example('lm')")
    view = notebook.show("trace.show()")
    view.screenshot(IMAGES / "overview.png")
    view.tab("Flame").button("By module").screenshot(IMAGES / "flame.png")
    notebook.run("view.selection = trace.findings().iloc[0]['event_ids']")
    view.tab("Links").details.get_by_text("inputs[:, token]").wait_for()
    view.settle().screenshot(IMAGES / "links.png")

    view = notebook.show("public('k2021jun_resnet50_w0').show('timeline')")
    view.screenshot(IMAGES / "timeline.png")

    notebook.show("pv.example('memory').show('memory')").screenshot(IMAGES / "memory.png")

    diff = "pv.diff(trace, pv.example('lm_fixed'), labels=('slices', 'unbind'))"
    notebook.show(f"{diff}.show()").screenshot(IMAGES / "diff.png")


if __name__ == "__main__":
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as name, jupyter_lab(Path(name)) as url_of, chromium() as browser:
        take_all(Notebook(browser, Path(name), url_of, width=1100, height=1600, scale=1.5))
