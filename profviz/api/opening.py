"""Open a file that may hold a trace or instruction counts."""

from typing import Any

from profviz.api.counts import Counts, load_callgrind
from profviz.api.loading import load
from profviz.api.trace import Trace
from profviz.loading.sources import holds_counts


def open_any(source: Any, *, strict: bool = False, **of_trace: Any) -> Trace | Counts:
    """Load a trace or instruction counts. `of_trace` holds `load` keywords that apply only to traces."""
    if holds_counts(source):
        return load_callgrind(source, strict=strict)
    return load(source, strict=strict, **of_trace)
