"""Run the recipes of docs/reference/loops.md in JupyterLab: `make recipes`. It downloads distilgpt2.

Prints what each explorer says, and with a folder as its argument saves their screenshots there.
"""

import re
import sys
import tempfile
from pathlib import Path

from tests.browser.lab import Notebook, View, chromium, jupyter_lab

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "loops.md"
_TIMEOUT_MS = 600_000


def main(pictures: Path | None) -> None:
    setup, *recipes = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    with tempfile.TemporaryDirectory() as name, jupyter_lab(Path(name)) as url_of, chromium() as browser:
        notebook = Notebook(browser, Path(name), url_of, cells=len(recipes))
        notebook.page.set_default_timeout(_TIMEOUT_MS)
        notebook.run(setup)
        for number, recipe in enumerate(recipes):
            cell = notebook.run_cell(recipe, number)
            if (
                cell.locator("[data-mime-type='application/vnd.jupyter.error']").count()
                or "Traceback" in cell.inner_text()
            ):
                sys.exit(cell.inner_text())
            view, trace = View(cell.locator(".pv")).settle(), recipe.split()[-1]
            print(
                notebook.value(f"{trace}.summary()"),
                *notebook.value(f"list({trace}.findings().message)"),
                "",
                sep="\n",
            )
            if pictures:
                view.screenshot(pictures / f"recipe-{number}.png")
                for tab in ("Timeline", "Flame"):
                    view.tab(tab).screenshot(pictures / f"recipe-{number}-{tab.lower()}.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
