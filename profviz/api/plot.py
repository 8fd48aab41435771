"""`trace.plot`: summary charts as plotly figures."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from profviz.api.checks import one_of, whole_number
from profviz.findings.headroom import headroom_frame
from profviz.queries.efficiency.peaks import parse_peak
from profviz.tables.model import Tables

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class TracePlot:
    """Each call gives a plotly `Figure` of the mean step, or of the whole trace if it has no steps.

    `metric` is "host" or "device". The default is device time where the trace has some.
    """

    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def steps(self, by: Literal["phase", "resource"] = "phase") -> "Figure":
        """Each step's wall time, stacked by phase or by resource, as in `Trace.wall`.

        >>> figure = trace.plot.steps()
        """
        from profviz.views.plots.trace_plots import steps_figure

        return steps_figure(self._tables, one_of("by", by, ["phase", "resource"]))

    def history(self) -> "Figure":
        """The time of the steps that ran without the profiler, with the recorded ones marked.

        >>> figure = trace.plot.history()
        """
        from profviz.views.plots.history import history_figure

        return history_figure(self._tables)

    def headroom(self, *, peak: str | float | Mapping[str, float] | None = None) -> "Figure":
        """`Trace.headroom` as a waterfall.

        >>> figure = trace.plot.headroom()
        """
        from profviz.views.plots.headroom import headroom_figure

        return headroom_figure(headroom_frame(self._tables, parse_peak(peak)))

    def ops(self, *, top: int = 15, metric: Literal["host", "device"] | None = None) -> "Figure":
        """The ops with the most time of their own, stacked by phase.

        >>> figure = trace.plot.ops(top=5)
        """
        from profviz.views.plots.trace_plots import ops_figure

        return ops_figure(self._tables, whole_number("top", top), self._on_device(metric))

    def modules(
        self, *, top: int = 15, metric: Literal["host", "device"] | None = None, fold: bool = True
    ) -> "Figure":
        """The modules with the most time of their own, forward beside backward. `fold` sums repeated layers.

        >>> figure = trace.plot.modules()
        """
        from profviz.views.plots.trace_plots import modules_figure

        return modules_figure(self._tables, whole_number("top", top), self._on_device(metric), fold)

    def links(self, *, metric: Literal["host", "device"] | None = None) -> "Figure":
        """Backward time against forward time, for each module and op.

        >>> figure = trace.plot.links()
        """
        from profviz.views.plots.trace_plots import links_figure

        return links_figure(self._tables, self._on_device(metric))

    def roofline(self, peak: str | float | Mapping[str, float] | None = None) -> "Figure":
        """The FLOP/s of each matmul, convolution and attention op, plotted against the device's peaks.

        `peak` is as in `Trace.efficiency`.

        >>> figure = trace.plot.roofline({"float32": 0.1, "gb_per_s": 20})
        """
        from profviz.views.plots.roofline import roofline_figure

        return roofline_figure(self._tables, parse_peak(peak))

    def memory(
        self, by: Literal["role", "phase", "module"] = "role", *, device: str | None = None
    ) -> "Figure":
        """A device's memory over time, stacked by role or by who allocated it, with the peak marked.

        >>> figure = pv.example("memory").plot.memory(by="module")
        """
        from profviz.views.plots.memory import memory_figure

        return memory_figure(self._tables, one_of("by", by, ["role", "phase", "module"]), device)

    def _on_device(self, metric: str | None) -> bool:
        if one_of("metric", metric, ["host", "device", None]) is None:
            return bool((self._tables.column("op_id") >= 0).any())
        return metric == "device"

    def __repr__(self) -> str:
        charts = [f".{name}()" for name in vars(TracePlot) if not name.startswith("_")]
        return f"Call trace.plot{', '.join(charts[:-1])} or {charts[-1]}."
