"""The explorer's speed in a real JupyterLab."""

import tempfile
import time
from pathlib import Path

import numpy as np

from tests.browser.lab import Notebook, chromium, jupyter_lab

# The main thread's time for a key: its handlers, and the drawing that they ask for.
_FRAMES = """async (canvas) => {
  const times = [];
  for (const key of "wwwwwwddddwwwwwwaaaassssddddssssssss".repeat(10)) {
    let drawingBegan = 0;
    requestAnimationFrame(() => { drawingBegan = performance.now(); });
    const began = performance.now();
    canvas.dispatchEvent(new KeyboardEvent("keydown", { key }));
    const handling = performance.now() - began;
    const drawn = await new Promise((resolve) => requestAnimationFrame(() => resolve(performance.now())));
    times.push(handling + drawn - drawingBegan);
    await new Promise((resolve) => setTimeout(resolve, 10));
  }
  return times;
}"""


def measure_explorer(path: Path) -> tuple[float, float, dict[str, float]]:
    """Seconds from running the cell to the first paint and the last table; 95th percentile frames in ms."""
    with tempfile.TemporaryDirectory() as name, jupyter_lab(Path(name)) as url_of, chromium() as browser:
        notebook = Notebook(browser, Path(name), url_of, width=1300)
        notebook.page.set_default_timeout(600_000)
        notebook.run(f"trace = pv.load({str(path)!r}, progress=False)")
        began = time.perf_counter()
        cell = notebook.run_cell("trace")
        cell.locator("[data-profviz-painted]").wait_for()
        paint_s = time.perf_counter() - began
        cell.locator("[data-profviz-held]").wait_for()
        held_s = time.perf_counter() - began
        frames_ms = {}
        for tab in ("timeline", "flame"):
            view = notebook.show(f"trace.show.{tab}()", cell=1).hold(timeout=600_000)
            frames_ms[tab] = float(np.percentile(view.canvas.evaluate(_FRAMES), 95))
        return paint_s, held_s, frames_ms
