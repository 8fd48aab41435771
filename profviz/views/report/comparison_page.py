"""The report of a comparison."""

from typing import Any

import pandas as pd
from plotly.graph_objects import Figure

from profviz.arrays.pandas_versions import STR
from profviz.queries.compare.comparison import BaseDiff, Comparison
from profviz.queries.compare.run_costs import RunCosts
from profviz.queries.compare.trace_comparison import TraceComparison
from profviz.queries.compare.trial import TrialComparison, redacted_outcomes
from profviz.tables.redaction.traces import redacted, redacted_counts, redactor_of
from profviz.views.explorer.comparison import ComparisonSource
from profviz.views.plots.comparison import runs_figure, throughput_figure, trial_figure, waterfall_figure
from profviz.views.plots.memory import peaks_figure
from profviz.views.report.embedding import view_config, view_html
from profviz.views.report.pages import page
from profviz.views.text.comparison_summary import summarize_comparison

_BY_MODULE = {"module", "module_group"}


def comparison_page(comparison: Comparison, title: str, redact: bool, by: str, metric: str) -> str:
    if redact:
        comparison, title = _redacted(comparison, title)
    memory_charts, memory_frames = _memory(comparison)
    if isinstance(comparison, TraceComparison) and comparison.has_only_memory:
        words = " against ".join(comparison.labels), summarize_comparison(comparison)
        return page(title, *words, "", memory_charts, memory_frames, is_redacted=redact)
    source = ComparisonSource(comparison)
    by = by if by in source.groupings else source.groupings[0]
    if isinstance(comparison, BaseDiff):
        # The charts by module and by group of modules are nearly the same, so only one of them is drawn.
        second = next(one for one in source.groupings if one != by and {one, by} != _BY_MODULE)
        charts = [waterfall_figure(comparison, one, metric, 8) for one in (by, second)]
        frames = {f"by {one}": comparison.table(one, metric) for one in source.groupings if one != "path"}
        frames |= {"totals": comparison.totals(), "settings": comparison.settings(only_safe=True).astype(STR)}
        subtitle, (old, new) = " against ".join(comparison.labels), map(len, comparison.sides)
        subtitle += f", {old} and {new} runs" if max(old, new) > 1 else ""
    else:
        assert isinstance(comparison, TraceComparison)
        charts = [
            runs_figure(comparison, "category" if by == "phase" else by, 6),
            throughput_figure(comparison),
        ]
        if isinstance(comparison, TrialComparison):
            charts.insert(0, trial_figure(comparison))
        frames = {"runs": comparison.runs()}
        subtitle = ", ".join(frames["runs"].index)
    state = {"shared": {"by": by, "metric": metric}}
    view = view_html(source, view_config(source), state)
    charts, frames = charts + memory_charts, frames | memory_frames
    return page(title, subtitle, source.still(state)[0], view, charts, frames, is_redacted=redact)


def _memory(comparison: Comparison) -> tuple[list[Figure], dict[str, pd.DataFrame]]:
    if not isinstance(comparison, TraceComparison) or "bytes" not in comparison.metrics:
        return [], {}
    frames = {
        f"memory by {by}": comparison.memory([by]).set_axis(comparison.side_columns, axis="columns")
        for by in ("role", "line")
    }
    return [peaks_figure(frames["memory by role"], comparison.labels)], frames


def _redacted(comparison: Comparison, title: str) -> tuple[Comparison, str]:
    has_traces = isinstance(comparison, TraceComparison)
    redactor = redactor_of([run.tables for side in comparison.sides for run in side] if has_traces else [])
    sides: list[list[Any]] = [
        [
            RunCosts(
                redacted(run.recorded, redactor, with_arguments=False),
                run.overhead_ns,
                run.cuts_pauses,
                run.lone_collection,
            )
            if has_traces
            else redacted_counts(run)
            for run in side
        ]
        for side in comparison.sides
    ]
    if isinstance(comparison, TrialComparison):
        labels = redactor.labels(one.label for one in comparison.outcomes)
        return TrialComparison(sides, redacted_outcomes(comparison.outcomes, labels)), redactor.label(title)
    return type(comparison)(sides, redactor.labels(comparison.labels)), redactor.label(title)
