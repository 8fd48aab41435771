"""Learn why a PyTorch run is slow: profiler traces as pandas frames and JupyterLab widgets."""

from profviz.api.loading import example, load, merge
from profviz.api.styling import style
from profviz.api.trace import Trace
from profviz.tables.errors import TraceError, TraceWarning

__all__ = ["Trace", "TraceError", "TraceWarning", "example", "load", "merge", "style"]
