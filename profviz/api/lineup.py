"""`pv.compare` and `Lineup`: any number of runs, side by side."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from profviz.api.checks import grouping, whole_number
from profviz.api.comparisons import (
    ComparisonHolder,
    checked_grouping,
    checked_metric,
    checked_side,
    comparison_widget,
    memory_figure,
    memory_table,
    mimebundle,
    open_comparison,
    write_report,
)
from profviz.api.diff import Diff
from profviz.api.trace import Trace
from profviz.queries.compare.trace_comparison import TraceComparison
from profviz.queries.compare.trace_diff import TraceDiff
from profviz.views.notebook.stand_in import WithStandIn
from profviz.views.text.comparison_summary import summarize_comparison
from profviz.writers.atomic import PathLike

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from profviz.views.notebook.widget import View


def compare(runs: Mapping[Any, Any]) -> "Lineup":
    """Compare any number of runs: a sweep of batch sizes, a series of commits, or several GPUs.

    `runs` maps a label to a `Trace`, a path, or a list of repeated runs. Labels become text.

    >>> both = pv.compare({"slow": pv.example(), "fixed": pv.example("transformer_fixed")})
    >>> both.runs()["wall_ns"].idxmin()
    'fixed'
    """
    return Lineup(open_comparison(runs))


class Lineup(ComparisonHolder[TraceComparison], WithStandIn):
    """Runs side by side. Get one from `pv.compare` or `pv.trial`. Costs are those of the mean step.

    `lineup[label]` is that run's `Trace`, or the first of repeated runs.

    >>> both = pv.compare({"slow": pv.example(), "fixed": pv.example("transformer_fixed")})
    >>> both.table("phase").columns.tolist()
    ['slow', 'fixed']
    """

    def __getitem__(self, label: Any) -> Trace:
        return Trace(self._comparison.sides[checked_side(self._comparison, label)][0].recorded)

    def __iter__(self) -> Iterator[str]:
        return iter(self._comparison.labels)

    def runs(self) -> pd.DataFrame:
        """A row for each label: `wall_ns`, `items_per_s`, the time in each phase, and `peak_bytes`.

        Those times are as recorded. `unprofiled_ns` is the step without the profiler, which the summary, the
        tables and the plots compare. A trial's rows also have `verdict` and `same_result`.

        >>> pv.compare({"a": trace, "b": [trace, trace]}).runs()["runs"].to_dict()
        {'a': 1, 'b': 2}
        """
        return self._comparison.runs()

    def table(self, by: str = "op", metric: str | None = None) -> pd.DataFrame:
        """Self cost by group, with a column for each label. A column sums to that run's step.

        `by` and `metric` are as in `Diff.table`.

        >>> pv.compare({"a": trace, "b": trace}).table("module").index.names
        FrozenList(['module', 'phase'])
        """
        comparison, name = self._comparison, checked_grouping(self._comparison, by)
        table = comparison.table(name, checked_metric(comparison, metric))
        if name == "shapes":
            table = table.set_index(["key", "shapes"])
        elif name in ("module", "module_group"):
            table = table.set_index([name, "phase"]).rename_axis([by, "phase"])
        else:
            table = table.set_index("key").rename_axis(by)
        return table[comparison.side_columns].set_axis(comparison.labels, axis="columns")

    def memory(self, by: str | Sequence[str] = "role") -> pd.DataFrame:
        """The bytes that are alive at each run's peak, with a column for each label.

        >>> pv.compare({"a": pv.example("memory"), "b": pv.example("memory")}).memory().columns.tolist()
        ['a', 'b']
        """
        return memory_table(self._comparison, by).set_axis(self._comparison.labels, axis="columns")

    def settings(self) -> pd.DataFrame:
        """The settings and counters that differ.

        >>> pv.compare({"a": trace, "b": trace}).settings().empty
        True
        """
        return self._comparison.settings().set_axis(self._comparison.labels, axis="columns")

    def diff(self, before: Any, after: Any) -> Diff:
        """The diff of two labels, with verdicts.

        >>> pv.compare({"a": trace, "b": trace}).diff("a", "b").totals().loc["wall", "verdict"]
        'same'
        """
        old, new = (checked_side(self._comparison, label) for label in (before, after))
        return Diff(TraceDiff.of_pair(self._comparison, old, new))

    def summary(self) -> str:
        """Which run is best in time, throughput and memory, and where scaling stops.

        A trial's summary gives its verdicts and says whether the results differ.

        >>> pv.compare({"a": trace, "b": trace}).summary().startswith("The shortest step")
        True
        """
        return summarize_comparison(self._comparison)

    @property
    def show(self) -> "LineupShow":
        """The widget: `lineup.show()`, or `lineup.show.flames()`.

        >>> view = pv.compare({"a": trace, "b": trace}).show()
        """
        return LineupShow(self._comparison)

    @property
    def plot(self) -> "LineupPlot":
        """The plotly figures.

        >>> figure = pv.compare({"a": trace, "b": trace}).plot.runs()
        """
        return LineupPlot(self._comparison)

    def to_html(
        self,
        path: PathLike,
        *,
        title: str = "Runs",
        redact: bool = False,
        by: str | None = None,
        metric: str | None = None,
    ) -> None:
        """Write one file with the widget and the charts. `by` and `metric` choose its first table.

        >>> pv.compare({"a": trace, "b": trace}).to_html("runs.html")
        """
        write_report(self._comparison, path, title, redact, by, metric)

    def __repr__(self) -> str:
        return f"<Lineup: {', '.join(self._comparison.labels)}>"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return mimebundle(self, **options)


class LineupShow(ComparisonHolder[TraceComparison]):
    """Call it for the widget: the summary, the runs as bars or flame graphs, and a table of groups."""

    def __call__(
        self, tab: Literal["runs", "flames"] = "runs", *, by: str | None = None, metric: str | None = None
    ) -> "View":
        """The widget, open at `tab`. Picking two runs opens their diff below it.

        >>> view = pv.compare({"a": trace, "b": trace}).show(by="op")
        """
        return comparison_widget(self._comparison, tab, by, metric)

    def flames(self, *, by: str | None = None, metric: str | None = None) -> "View":
        """Open at the runs' flame graphs, on one scale.

        >>> view = pv.compare({"a": trace, "b": trace}).show.flames()
        """
        return self("flames", by=by, metric=metric)

    def __repr__(self) -> str:
        return "Call lineup.show() or lineup.show.flames()."


class LineupPlot(ComparisonHolder[TraceComparison]):
    """The figures of several runs."""

    def runs(self, by: str = "phase", *, top: int = 7) -> "Figure":
        """Each run's step as a bar, stacked by its `top` largest groups and the rest.

        >>> figure = pv.compare({"a": trace, "b": trace}).plot.runs("op", top=3)
        """
        from profviz.views.plots.comparison import runs_figure

        by = grouping(by, [one for one in self._comparison.groupings if one != "path"])
        return runs_figure(self._comparison, by, whole_number("top", top, least=1))

    def throughput(self) -> "Figure":
        """Items a second, for each run.

        >>> figure = pv.compare({"a": trace, "b": trace}).plot.throughput()
        """
        from profviz.views.plots.comparison import throughput_figure

        return throughput_figure(self._comparison)

    def memory(self) -> "Figure":
        """Each run's peak of memory as a bar, stacked by role.

        >>> figure = pv.compare({"a": pv.example("memory"), "b": pv.example("memory")}).plot.memory()
        """
        return memory_figure(self._comparison)

    def __repr__(self) -> str:
        return "Call lineup.plot.runs(), lineup.plot.throughput() or lineup.plot.memory()."
