"""The report of a trace, a diff or instruction counts."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd
from plotly.graph_objects import Figure

from profviz.analysis.code.lines import lines_frame
from profviz.analysis.diff.comparison import Comparison
from profviz.analysis.diff.traces import TraceComparison
from profviz.analysis.findings.listing import findings_frame
from profviz.analysis.gpu.kernels import kernels_frame
from profviz.analysis.modules import modules_frame
from profviz.analysis.ops import ops_frame
from profviz.analysis.wall.step_frames import steps_frame, wall_frame
from profviz.tables.counts import CountTables
from profviz.tables.model import Tables
from profviz.views.explorer.counts import CountsSource
from profviz.views.explorer.diff import DiffSource
from profviz.views.explorer.trace.source import TraceSource
from profviz.views.explorer.wire import map_texts
from profviz.views.plots import trace_plots
from profviz.views.plots.memory import memory_figure
from profviz.views.plots.waterfall import waterfall_figure
from profviz.views.report.embedding import view_config, view_html
from profviz.views.report.fragments import CONTENT_POLICY, figure_html, page_scripts, table_html
from profviz.views.report.redaction import redactor
from profviz.views.text.counts_summary import counts_headline
from profviz.views.text.summary import headline, summarize, trace_title

Clean = Callable[[str], str] | None

_MAX_META_LENGTH = 2000


def trace_page(tables: Tables, title: str | None, redact: bool, max_events: int | None) -> str:
    if redact and len(tables.code):
        tables = replace(tables, code=tables.code.iloc[:0])
    source, clean = TraceSource(tables), redactor_of([tables]) if redact else None
    on_device = bool((tables.column("op_id") >= 0).any())
    charts = [
        trace_plots.steps_figure(tables),
        trace_plots.ops_figure(tables, 12, on_device),
        trace_plots.modules_figure(tables, 12, on_device),
        trace_plots.links_figure(tables, on_device),
        memory_figure(tables, "phase", None),
    ]
    frames = {
        "findings": findings_frame(tables).drop(columns="event_ids"),
        "steps": steps_frame(tables),
        "wall": wall_frame(tables, ["step", "resource", "phase", "category"]),
        "modules": modules_frame(tables),
        "ops": ops_frame(tables),
        "kernels": kernels_frame(tables),
        "lines": lines_frame(tables, per_step=False),
    }
    view = view_html(source, view_config(source), {}, clean, max_events)
    title = trace_title(tables) if title is None else title
    return page(title, headline(tables), summarize(tables), view, clean, charts, frames, tables.meta)


def diff_page(comparison: Comparison, title: str, redact: bool) -> str:
    runs = (
        [run.tables for side in comparison.sides for run in side]
        if isinstance(comparison, TraceComparison)
        else []
    )
    clean = redactor_of(runs) if redact else None
    source, metric = DiffSource(comparison), comparison.metrics[0]
    state = {"shared": {"by": comparison.groupings[0], "metric": metric}}
    view = view_html(source, view_config(source), state, clean)
    # By module where there are groups would say the same again.
    charted = [comparison.groupings[0], *(by for by in comparison.groupings[1:] if by != "module")][:2]
    charts = [waterfall_figure(comparison, by, metric, 8) for by in charted]
    frames = {f"by {by}": comparison.table(by, metric) for by in comparison.groupings if by != "path"}
    frames |= {"totals": comparison.totals(), "settings": comparison.settings().astype("str")}
    subtitle = " against ".join(comparison.labels)
    if isinstance(comparison, TraceComparison) and max(map(len, comparison.sides)) > 1:
        subtitle += f", {len(comparison.sides[0])} and {len(comparison.sides[1])} runs"
    return page(title, subtitle, source.still(state)[0], view, clean, charts, frames)


def counts_page(runs: list[CountTables], title: str, redact: bool) -> str:
    source, clean = CountsSource(runs), redactor_of([]) if redact else None
    view = view_html(source, view_config(source), {}, clean)
    return page(title, counts_headline(runs), source.still({})[0], view, clean)


def redactor_of(traces: Iterable[Tables]) -> Callable[[str], str]:
    traces = list(traces)
    texts = (text for tables in traces for column in ("name", "source") for text in tables.texts(column))
    return redactor([tables.meta for tables in traces], texts)


def page(
    title: str,
    subtitle: str,
    summary: str,
    view: str,
    clean: Clean,
    charts: Iterable[Figure] = (),
    frames: dict[str, pd.DataFrame] | None = None,
    meta: dict[str, Any] | None = None,
) -> str:
    """`view` has been cleaned already. Charts and frames with nothing in them are left out."""
    change = clean or str
    drawn = [figure_html(map_texts(json.loads(chart.to_json()), change)) for chart in charts if chart.data]
    downloads = [_download(name, frame) for name, frame in (frames or {}).items() if len(frame)]
    texts = {
        key: value if isinstance(value, str) else json.dumps(value, default=str)
        for key, value in map_texts(meta or {}, change).items()
    }
    template = (files("profviz") / "web" / "report.html").read_text(encoding="utf-8")
    return (
        jinja2.Environment(autoescape=True)
        .from_string(template)
        .render(
            title=change(title),
            subtitle=change(subtitle),
            summary=change(summary).splitlines(),
            policy=CONTENT_POLICY,
            view=view,
            charts=drawn,
            downloads=table_html("downloads", {"tables": map_texts(downloads, change)}) if downloads else "",
            meta={change(key): change(text)[:_MAX_META_LENGTH] for key, text in texts.items()},
            scripts=page_scripts(bool(drawn)),
        )
    )


def _download(name: str, frame: pd.DataFrame) -> dict[str, Any]:
    frame = frame.reset_index(drop=frame.index.names == [None])
    return {"name": name, "rows": [frame.columns.tolist(), *frame.astype(object).to_numpy().tolist()]}
