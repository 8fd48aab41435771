"""A progress bar that leaves nothing behind, in a terminal or in a notebook."""

import sys
import threading
import time
from typing import Any

_STAGES_AFTER_S = 1.5


def progress_bar(items: Any = None, **options: Any) -> Any:
    """A tqdm bar that is plain text in a notebook too.

    tqdm's notebook bar is a widget, which a saved notebook would keep and show as "model not found".
    """
    from tqdm import tqdm

    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    place: dict[str, Any] = {"file": _CellOutput(), "ncols": 80} if hasattr(shell, "kernel") else {}

    class Bar(tqdm):  # type: ignore[type-arg]
        # tqdm's monitor thread would outlive the bar, and its lock would set multiprocessing's start method.
        monitor_interval = 0
        _lock = threading.RLock()

    # With `disable=None`, a redirected stderr gets no bar. Its control characters would litter a log.
    return Bar(items, leave=False, disable=None, **place, **options)


class Stages:
    """Shows the current stage of a slow task. A short task shows nothing, unless `is_long` is passed."""

    def __init__(self, title: str, *, is_shown: bool = True) -> None:
        self._is_shown = is_shown
        self._title, self._show_at = title, time.monotonic() + _STAGES_AFTER_S
        self._bar: Any = None

    def begin(self, stage: str, *, is_long: bool = False) -> None:
        text = f"{self._title}: {stage}"
        if self._bar is not None:
            self._bar.set_description_str(text)
        elif self._is_shown and (is_long or time.monotonic() > self._show_at):
            self._bar = progress_bar(desc=text, bar_format="{desc} [{elapsed}]")

    def __enter__(self) -> "Stages":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()


class _CellOutput:
    """A file for tqdm that shows its latest line in one output of the running cell, updated in place."""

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
