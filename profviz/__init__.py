"""Learn why a PyTorch run is slow: profiler traces as pandas frames and JupyterLab widgets."""

from profviz.api.counts import Counts, load_callgrind
from profviz.api.diff import Diff, diff
from profviz.api.loading import example, load, merge
from profviz.api.recording import Recording, record
from profviz.api.styling import style
from profviz.api.trace import Trace
from profviz.tables.errors import TraceError, TraceWarning

__all__ = [
    "Counts",
    "Diff",
    "Recording",
    "Trace",
    "TraceError",
    "TraceWarning",
    "diff",
    "example",
    "load",
    "load_callgrind",
    "merge",
    "record",
    "style",
]


def load_ipython_extension(shell: object) -> None:
    """Called by `%load_ext profviz`, which installs the `%%profviz` cell magic."""
    from profviz.magics import register

    register(shell)
