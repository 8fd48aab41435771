"""The reports of a trace and of instruction counts, and the page that every report is made from."""

import json
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd
from plotly.graph_objects import Figure

from profviz.findings.listing import findings_frame
from profviz.queries.code.lines import lines_frame
from profviz.queries.gpu.kernels import kernels_frame
from profviz.queries.memory.frames import memory_peak_frame
from profviz.queries.modules.module_times import modules_frame
from profviz.queries.ops import ops_frame
from profviz.queries.steps import steps_frame, wall_frame
from profviz.tables.instruction_counts import CountTables
from profviz.tables.model import Tables
from profviz.tables.redaction.excerpts import excerpted
from profviz.tables.redaction.exporting import redacts_everything
from profviz.tables.redaction.metadata import safe_meta
from profviz.tables.redaction.traces import redacted, redacted_counts, redactor_of
from profviz.views.explorer.counts import CountsSource
from profviz.views.explorer.trace.trace_data import TraceSource
from profviz.views.plots import trace_plots
from profviz.views.report.embedding import view_config, view_html
from profviz.views.report.html_fragments import CONTENT_POLICY, figure_html, page_scripts, table_html
from profviz.views.text.contents import contents_sentences
from profviz.views.text.counts_summary import counts_headline, summarize_counts
from profviz.views.text.summary import headline, summarize, trace_title

_MAX_META_LENGTH = 2000


def trace_page(tables: Tables, title: str | None, redact: bool, max_events: int | None) -> str:
    tables = excerpted(tables)
    if redact:
        redactor = redactor_of([tables])
        tables, title = redacted(tables, redactor, with_arguments=False), title and redactor.label(title)
    source = TraceSource(tables)
    on_device = bool((tables.column("op_id") >= 0).any())
    # The explorer has the rankings of ops and modules, and the chart of memory.
    # A single step has its bar in the overview.
    charts = [trace_plots.steps_figure(tables)] if tables.steps["step"].nunique() > 1 else []
    charts.append(trace_plots.links_figure(tables, on_device))
    frames = {
        "findings": findings_frame(tables).drop(columns=["event_ids", "figures"]),
        "steps": steps_frame(tables),
        "wall": wall_frame(tables, ["step", "resource", "phase", "category"]),
        "modules": modules_frame(tables),
        "ops": ops_frame(tables),
        "kernels": kernels_frame(tables),
        "lines": lines_frame(tables, per_step=False),
        "memory at the peak": memory_peak_frame(tables, ["role", "module", "op", "line"]),
    }
    view = view_html(source, view_config(source), {}, max_events)
    title = trace_title(tables) if title is None else title
    return page(
        title,
        headline(tables),
        summarize(tables),
        view,
        charts,
        frames,
        safe_meta(tables.meta),
        is_redacted=redact,
        code_lines=len(tables.code),
    )


def counts_page(runs: list[CountTables], title: str, redact: bool) -> str:
    if redact:
        runs, title = list(map(redacted_counts, runs)), redactor_of([]).label(title)
    source = CountsSource(runs)
    view = view_html(source, view_config(source), {})
    return page(title, counts_headline(runs), summarize_counts(runs), view, is_redacted=redact)


def page(
    title: str,
    subtitle: str,
    summary: str,
    view: str,
    charts: Iterable[Figure] = (),
    frames: dict[str, pd.DataFrame] | None = None,
    meta: dict[str, Any] | None = None,
    *,
    is_redacted: bool,
    code_lines: int = 0,
) -> str:
    """The HTML of a report. `frames` become CSV downloads. Empty charts and frames are left out."""
    drawn = [figure_html(json.loads(chart.to_json())) for chart in charts if chart.data]
    downloads = [_download(name, frame) for name, frame in (frames or {}).items() if len(frame)]
    texts = {
        key: value if isinstance(value, str) else json.dumps(value, default=str)
        for key, value in (meta or {}).items()
    }
    template = (files("profviz") / "web" / "report.html").read_text(encoding="utf-8")
    return (
        jinja2.Environment(autoescape=True)
        .from_string(template)
        .render(
            title=title,
            subtitle=subtitle,
            summary=summary.splitlines(),
            policy=CONTENT_POLICY,
            view=view,
            charts=drawn,
            downloads=table_html("downloads", {"tables": downloads}) if downloads else "",
            meta={key: text[:_MAX_META_LENGTH] for key, text in texts.items()},
            contents=contents_sentences(is_redacted or redacts_everything(), code_lines),
            scripts=page_scripts(bool(drawn)),
        )
    )


def _download(name: str, frame: pd.DataFrame) -> dict[str, Any]:
    frame = frame.reset_index(drop=frame.index.names == [None])
    return {"name": name, "rows": [frame.columns.tolist(), *frame.astype(object).to_numpy().tolist()]}
