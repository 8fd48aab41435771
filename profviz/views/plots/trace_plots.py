"""The plotly charts of one trace (steps, ops, modules, links), and the layout that all charts share."""

import textwrap
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import plotly.io as pio

from profviz.arrays.pandas_versions import STR
from profviz.queries.modules.folding import folds
from profviz.queries.modules.module_times import modules_frame
from profviz.queries.ops import ops_frame
from profviz.queries.rankings.host import call_costs
from profviz.queries.slow_backward_nodes import COSTLY_RATIO, marked_links
from profviz.queries.steps import step_table, steps_frame
from profviz.tables.model import Tables
from profviz.tables.module_tree import NO_MODULE
from profviz.tables.naming.labels import distinct_module_labels, short_label
from profviz.tables.schema import PHASES
from profviz.tables.units import format_ns
from profviz.time.mean_step import mean_step_events, step_count
from profviz.time.without_startup import without_startup
from profviz.views.explorer.serialization import floats
from profviz.views.palette import COSTLY_COLOUR, PHASE_COLOURS, RESOURCE_COLOURS
from profviz.views.text.summary import NEEDS_STACKS

_UNITS = ((1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1, "ns"))
_MAX_TICK = 44
_STEP_COLOURS = {"phase": PHASE_COLOURS, "resource": RESOURCE_COLOURS}


def steps_figure(tables: Tables, by: str = "phase") -> go.Figure:
    if tables.steps.empty:
        return message_figure("The trace has no steps. Call the recording's or the profiler's step().")
    steps = step_table(tables, by)
    scale, unit = time_unit(steps.sum(axis="columns").max())
    figure = new_figure(f"Where each step's time goes, by {by}", 360)
    stages = steps_frame(tables)["stage"].reindex(steps.index)
    has_stages = stages.nunique() > 1
    names = [
        f"{step} {stage}" if has_stages and isinstance(stage, str) else f"{step}"
        for step, stage in stages.items()
    ]
    for part in steps.columns:
        if (ns := floats(steps[part])).any():
            series = _series(part, ns, (f"step {name}" for name in names), _STEP_COLOURS[by])
            figure.add_bar(x=steps.index, y=ns / scale, **series)
    figure.update_xaxes(title="step", dtick=1 if len(steps) <= 30 else None)
    if has_stages and len(steps) <= 30:
        figure.update_xaxes(tickvals=steps.index, ticktext=names)
    return figure.update_yaxes(title=f"wall time ({unit})")


def ops_figure(tables: Tables, top: int, device: bool) -> go.Figure:
    if device:
        ops = ops_frame(tables, ["phase"], per_step=True)["self_device_ns"].astype("Float64").fillna(0)
        parts = ops.unstack("phase", fill_value=0).reindex(columns=PHASES, fill_value=0)
    else:
        parts = call_costs(tables, tables.column("is_call"))
    if not parts.to_numpy(float).any():
        return message_figure(f"The trace has no {'device work under an op' if device else 'PyTorch ops'}.")
    what = "device time" if device else "host time"
    return _ranking(parts, top, short_label, f"Ops by their own {what}{_per_step_suffix(tables)}")


def modules_figure(tables: Tables, top: int, device: bool, fold: bool = True) -> go.Figure:
    modules = modules_frame(tables, per_step=True).drop(index=NO_MODULE, errors="ignore")
    if modules.empty:
        return message_figure(f"The trace has no modules. {NEEDS_STACKS}")
    columns = {f"self_{phase}{'_device' if device else ''}_ns": phase for phase in ("forward", "backward")}
    parts = modules[list(columns)].rename(columns=columns).fillna(0)
    if not parts.to_numpy(float).any():
        return message_figure("No module has time of this kind.")
    title = f"Modules by their own {'device' if device else 'host'} time{_per_step_suffix(tables)}"
    if not fold:
        return _ranking(parts, top, distinct_module_labels(modules.index, 2).get, title)
    folded = folds(tables)
    node = folded.of_module[pd.Index(tables.texts("module"), dtype=STR).get_indexer(parts.index)]
    sums, labels = parts.groupby(node).sum(), folded.labels(distinct=True)
    return _ranking(sums.set_axis([labels[one] for one in sums.index]), top, str, title)


def links_figure(tables: Tables, device: bool) -> go.Figure:
    """Plot backward against forward time, one point per module and op, so that long runs stay readable."""
    tables = without_startup(tables)
    links = tables.links.assign(is_costly=marked_links(tables, device))
    counted, steps = mean_step_events(tables), step_count(tables)
    links = links[
        (links["forward_id"] >= 0)
        & (links["phase"] != "compile")
        & counted[tables.rows_of(links["backward_id"].to_numpy())]
    ]
    columns = [f"{phase}{'_device' if device else ''}_ns" for phase in ("forward", "backward")]
    names = ["module", "forward_name", "backward_name"]
    pairs = links.groupby(names, observed=True, dropna=False)[[*columns, "is_costly"]].sum() / steps
    pairs = pairs[(pairs[columns] > 0).all(axis="columns")]
    if pairs.empty:
        return message_figure(
            "The trace has no backward node with a recorded forward op, and time on both sides."
        )
    forward, backward = (floats(pairs[column]) for column in columns)
    texts = np.array(
        [
            plain(f"{short_label(op)} → {short_label(node)}")
            + (f"<br>{plain(module)}" if isinstance(module, str) else "")
            + f"<br>{format_ns(forward_ns)} → {format_ns(backward_ns)} (×{backward_ns / forward_ns:.1f})"
            for (module, op, node), forward_ns, backward_ns in zip(
                pairs.index, forward, backward, strict=True
            )
        ]
    )
    costly = pairs["is_costly"].to_numpy() > 0
    figure = new_figure(
        f"Backward against forward {'device' if device else 'host'} time{_per_step_suffix(tables)}", 460
    )
    ends = [min(forward.min(), backward.min()) / 1e6, max(forward.max(), backward.max()) / 1e6]
    figure.add_scatter(
        x=ends, y=ends, mode="lines", name="equal", line={"color": "#999", "dash": "dot"}, hoverinfo="skip"
    )
    groups = {
        "op and node": (~costly, PHASE_COLOURS["backward"]),
        f"{COSTLY_RATIO}× or more": (costly, COSTLY_COLOUR),
    }
    for name, (chosen, colours) in groups.items():
        marker = {"color": colours[0], "size": 9, "opacity": 0.85}
        points = {"x": forward[chosen] / 1e6, "y": backward[chosen] / 1e6, "hovertext": texts[chosen]}
        figure.add_scatter(**points, mode="markers", name=name, marker=marker, hoverinfo="text")
    if costly.any():
        worst = int(np.argmax(np.where(costly, backward, 0)))
        module, _, node = pairs.index[worst]
        labels = distinct_module_labels(tables.texts("module"))
        text = short_label(node) + (f" in {labels[module]}" if isinstance(module, str) else "")
        x, y = np.log10([forward[worst] / 1e6, backward[worst] / 1e6])
        figure.add_annotation(x=x, y=y, text=plain(text), xanchor="right", ax=-24, ay=0, arrowcolor="#999")
    figure.update_xaxes(type="log", dtick=1, exponentformat="none", title="forward (ms)")
    return figure.update_yaxes(type="log", dtick=1, exponentformat="none", title="backward (ms)")


def _ranking(parts: pd.DataFrame, top: int, label: Any, title: str) -> go.Figure:
    """Horizontal bars, largest first, stacked by phase."""
    totals = parts.sum(axis="columns").astype(float)
    parts = parts.loc[totals[totals > 0].nlargest(top).index]
    scale, unit = time_unit(totals.max())
    figure = new_figure(title, 150 + 24 * len(parts))
    # Use numbers and not labels as the y values, because two names may shorten to the same label.
    places = list(range(len(parts)))
    for phase in parts.columns:
        if (ns := floats(parts[phase])).any():
            figure.add_bar(x=ns / scale, y=places, orientation="h", **_series(phase, ns, parts.index))
    label_rows(figure, [_clipped(label(name)) for name in parts.index])
    for place, ns in enumerate(totals[parts.index]):
        figure.add_annotation(x=ns / scale, y=place, text=format_ns(ns), xanchor="left", showarrow=False)
    return figure.update_xaxes(title=unit, range=[0, 1.2 * totals.max() / scale])


def _clipped(label: str) -> str:
    """Cut the middle out of a long label, because names often differ only at the end, as in `_backward`."""
    half = _MAX_TICK // 2
    return label if len(label) <= _MAX_TICK else f"{label[:half]}…{label[1 - half :]}"


def _series(
    part: str, ns: Any, names: Iterable[str], colours: dict[str, tuple[str, str]] = PHASE_COLOURS
) -> dict[str, Any]:
    hover = [
        f"{plain(name[:200])}<br>{part}: {format_ns(value)}" for name, value in zip(names, ns, strict=True)
    ]
    return {"name": part, "marker_color": colours[part][0], "hovertext": hover, "hoverinfo": "text"}


def new_figure(title: str, height: int) -> go.Figure:
    legend = {
        "orientation": "h",
        "x": 1,
        "xanchor": "right",
        "y": 1,
        "yanchor": "bottom",
        "traceorder": "normal",
    }
    # Pin the title to the very top, to leave room for a legend of two rows.
    heading = {"text": title, "y": 1, "yanchor": "top", "pad": {"t": 14}}
    margin = {"l": 60, "r": 20, "t": 80, "b": 50}
    # We can't detect the notebook's theme, so keep the user's plotly template if they have set one.
    template = "plotly_white" if pio.templates.default == "plotly" else pio.templates.default
    return go.Figure(
        layout={"title": heading, "height": height, "template": template, "barmode": "stack"}
        | {"legend": legend, "showlegend": True, "margin": margin, "yaxis": {"ticklabelstandoff": 5}}
    )


def label_rows(figure: go.Figure, labels: Sequence[str]) -> None:
    """Name the horizontal bars at the positions 0, 1, ..., from the top down."""
    ticks = {"tickvals": list(range(len(labels))), "ticktext": list(map(plain, labels))}
    figure.update_yaxes(**ticks, autorange="reversed", showgrid=False)


def message_figure(text: str) -> go.Figure:
    figure = new_figure("", 160).update_xaxes(visible=False).update_yaxes(visible=False)
    text = "<br>".join(textwrap.wrap(text, 80))
    return figure.add_annotation(text=text, showarrow=False, xref="paper", yref="paper", x=0.5, y=0.5)


def time_unit(largest_ns: float) -> tuple[float, str]:
    return next(((scale, unit) for scale, unit in _UNITS if largest_ns >= scale), _UNITS[-1])


def _per_step_suffix(tables: Tables) -> str:
    return ", per step" if len(tables.steps) else ""


def plain(text: str) -> str:
    """Escape a label, because plotly interprets HTML tags and TeX in it."""
    return escape(text, quote=False).replace("$", "&#36;")
