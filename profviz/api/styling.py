"""`pv.style`."""

from typing import TYPE_CHECKING

import pandas as pd

from profviz.views.notebook.style import styled

if TYPE_CHECKING:
    from pandas.io.formats.style import Styler


def style(frame: pd.DataFrame | pd.Series) -> "Styler":
    """A pandas Styler of any profviz frame: readable units, and a bar behind each time.

    >>> "ms" in pv.style(trace.ops().head()).to_html()
    True
    """
    if not isinstance(frame, pd.DataFrame | pd.Series):
        raise TypeError(f"pv.style takes a frame, such as trace.ops(), not {type(frame).__name__}.")
    return styled(frame.to_frame() if isinstance(frame, pd.Series) else frame)
