"""`trace.show`: the explorer, and each of its views alone."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from profviz.api.checks import one_of
from profviz.queries.flame_graphs import usual_metric
from profviz.tables.lanes import lane_of_thread
from profviz.tables.model import Tables
from profviz.tables.selecting import selected_rows
from profviz.time.costs import METRICS

if TYPE_CHECKING:
    from profviz.views.notebook.widget import Explorer

_LAYOUTS = {"stack": "top-down", "module": "modules", "cause": "causes"}


class TraceShow:
    """Each call gives an ipywidgets widget. Keywords set where its controls start.

    Read or set a widget's `selection`, which holds event ids. `selected` is those rows of `trace.events`.
    """

    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def __call__(self, tab: str | None = None) -> "Explorer":
        """The explorer: every view, with one search and one selection. `tab` is a view's name.

        >>> explorer = trace.show("timeline")
        """
        tabs = self._tabs()
        return self._widget(None, tab=tabs[0] if tab is None else one_of("tab", tab, tabs))

    def overview(self) -> "Explorer":
        """Where a step's time goes, the top modules and ops, and the trace's notes.

        >>> view = trace.show.overview()
        """
        return self._widget(["overview"])

    def flame(
        self,
        *,
        metric: Literal["wall", "host", "device", "calls", "bytes"] | None = None,
        by: Literal["stack", "module", "cause"] = "stack",
        bottom_up: bool = False,
        python: bool | Literal["user"] = "user",
        step: int | None = None,
        thread: str | int | None = None,
        fold: bool = True,
    ) -> "Explorer":
        """The flame graph.

        `metric` is what a frame's width stands for: by default wall time where a GPU ran, and else host time.

        `python` shows every Python frame (True), none (False), or those of your own code and the
        module calls. `thread` is a value of `events.thread` or `events.thread_name`. `by="cause"` puts
        remote work and callbacks under the call that led to them. `fold` draws repeated layers as one.

        >>> view = trace.show.flame(by="module", step=trace.steps().index[0])
        """
        layout = _LAYOUTS[one_of("by", by, list(_LAYOUTS))]
        if bottom_up and by != "stack":
            raise ValueError(
                f'bottom_up=True needs by="stack": by={by!r} is always drawn from the root down.'
            )
        options = {
            "layout": "bottom-up" if bottom_up else layout,
            "metric": one_of("metric", metric, [*METRICS, None]) or usual_metric(self._tables),
            "python": _python_frames(python),
            "fold": bool(fold),
            "step": self._step(step),
            "lane": None if thread is None else lane_of_thread(self._tables, str(thread)),
        }
        return self._widget(["flame"], flame=options)

    def timeline(self, *, python: bool | Literal["user"] = "user", step: int | None = None) -> "Explorer":
        """Every event on its thread or stream, with arrows from the selection. `step` zooms to that step.

        >>> view = trace.show.timeline(python=False)
        """
        return self._widget(
            ["timeline"], timeline={"python": _python_frames(python), "step": self._step(step)}
        )

    def links(
        self, *, metric: Literal["host", "device"] | None = None, step: int | None = None, fold: bool = True
    ) -> "Explorer":
        """One step's forward ops joined to their backward nodes, by module.

        The defaults are the step of median length, and device time where there is some. `fold` draws
        repeated layers as one.

        >>> view = trace.show.links()
        """
        options = {"metric": one_of("metric", metric, ["host", "device", None]), "step": self._step(step)}
        return self._widget(["links"], links=options | {"fold": bool(fold)})

    def ops(self) -> "Explorer":
        """`trace.ops()` and `trace.kernels()` as a sortable table, with the spread of one op's durations.

        >>> view = trace.show.ops()
        """
        return self._widget(["ops"])

    def gpu(self) -> "Explorer":
        """When the GPU was busy and why it was idle, its work by category, and how fast that ran.

        It needs a trace with GPU work.

        >>> view = pv.load("gpu_run.json.gz").show.gpu()  # doctest: +SKIP
        """
        return self._widget(["gpu"])

    def memory(self) -> "Explorer":
        """Memory over time, and what is alive at any instant. It needs `memory=True`, or a memory snapshot.

        >>> view = pv.example("memory").show.memory()
        """
        return self._widget(["memory"])

    def _tabs(self) -> list[str]:
        from profviz.views.explorer.trace.trace_data import TraceSource

        return list(TraceSource(self._tables).titles)

    def _step(self, step: int | None) -> int | None:
        if step is None:
            return None
        if isinstance(step, Iterable):
            raise TypeError(f"step takes one step's number, not {step!r}.")
        selected_rows(self._tables, steps=step)  # Raises for a step that the trace lacks.
        return int(step)

    def _widget(self, tabs: list[str] | None, **state: Any) -> "Explorer":
        from profviz.views.notebook.widget import Explorer

        if tabs and tabs[0] not in (offered := self._tabs()):
            raise ValueError(f"The trace has no tab {tabs[0]!r}. Its tabs: {', '.join(offered)}.")
        return Explorer(self._tables, tabs, ({"tab": tabs[0]} if tabs else {}) | state)

    def __repr__(self) -> str:
        calls = [f"trace.show.{tab}()" for tab in self._tabs() if hasattr(self, tab)]
        return f"Call trace.show(), or one of {', '.join(calls)}."


def _python_frames(python: bool | str) -> str:
    return {True: "all", False: "none", "user": "user"}[one_of("python", python, [True, False, "user"])]
