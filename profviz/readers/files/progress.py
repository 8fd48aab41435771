"""A progress bar that leaves nothing behind, in a terminal or in a notebook."""

import sys
from typing import Any


def progress_bar(items: Any = None, **options: Any) -> Any:
    """It takes tqdm's arguments.

    tqdm's own bar for notebooks is a widget. A saved notebook keeps that, and shows "model not found" for it.
    """
    from tqdm import tqdm

    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    place: dict[str, Any] = {"file": _CellOutput(), "ncols": 80} if hasattr(shell, "kernel") else {}
    return tqdm(items, leave=False, **place, **options)


class _CellOutput:
    """A file whose last line is an output of the running cell. tqdm clears that line when it is done."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._handle: Any = None

    def write(self, text: str) -> None:
        from IPython.display import display

        shown = {"text/plain": text.strip()} if text.strip() else {}
        if self._handle is not None:
            self._handle.update(shown, raw=True)
        elif shown:
            self._handle = display(shown, raw=True, display_id=True)

    def flush(self) -> None:
        pass
