"""The details pane: what is selected, and where one can go from it."""

import json

import numpy as np

from profviz.analysis.derive.attribution import sources_with_lines
from profviz.analysis.relations import Relations
from profviz.analysis.visible import visible_rows
from profviz.tables.arrays import Ints
from profviz.tables.forest import ancestors
from profviz.tables.model import Tables
from profviz.tables.schema import Phase
from profviz.tables.units import counted, format_ns
from profviz.views.explorer.wire import Answer
from profviz.views.text.labels import distinct_module_labels, short_label

_MAX_STACK = 40
_MAX_ARGUMENTS = 60
_MAX_VALUE_LENGTH = 400
# In the order in which the jump key tries them.
RELATIONS = {
    "op": "Op",
    "forward": "Forward",
    "backward": "Backward",
    "kernels": "Device work",
    "launch": "Launch",
    "cause": "Cause",
    "caused": "Led to",
    "module": "Module",
    "parent": "Caller",
    "slowest": "Slowest",
}
LINK_REMARKS = {"inferred": "inferred from a nearby sequence number", "none": "no forward op is known"}


def follow(tables: Tables, relations: Relations, rows: Ints, relation: str) -> Ints:
    if relation == "slowest":
        return rows[[tables.column("dur_ns")[rows].argmax()]] if len(rows) > 1 else rows[:0]
    found = {
        "op": relations.ops,
        "forward": relations.forwards,
        "backward": relations.backwards,
        "kernels": relations.kernels,
        "launch": relations.launches,
        "cause": relations.causes,
        "caused": relations.caused,
        "module": relations.module_calls,
        "parent": relations.parents,
    }[relation](rows)
    return np.setdiff1d(found, rows)


def describe(tables: Tables, relations: Relations, rows: Ints) -> Answer | None:
    if len(rows) == 0:
        return None
    one = len(rows) == 1
    links = [
        {"relation": relation, "title": title, "label": _label(tables, found)}
        for relation, title in RELATIONS.items()
        if len(found := follow(tables, relations, rows, relation))
    ]
    names = tables.events["name" if one else "key"].iloc[rows].unique()
    return {
        "label": _label(tables, rows),
        "name": names[0] if len(names) == 1 else None,
        "times": _times(tables, rows, relations.outermost(rows)),
        "facts": _facts(tables, rows),
        "links": links,
        "stack": _stack(tables, relations.on_host(rows)) if one else [],
        "args": _arguments(tables, int(rows[0])) if one else [],
    }


def _label(tables: Tables, rows: Ints) -> str:
    names = tables.events["name" if len(rows) == 1 else "key"].iloc[rows].unique()
    if len(names) > 1:
        return " ".join(filter(None, (counted(len(rows), "event"), _of_module(tables, rows))))
    label = short_label(names[0], int(tables.column("kind")[rows[0]]))
    return label if len(rows) == 1 else f"{len(rows):,} × {label}"


def _of_module(tables: Tables, rows: Ints) -> str:
    """Names the module that holds all the events, if one does."""
    paths = tables.events["module"].iloc[rows].unique()
    if paths.isna().any():
        return ""
    holders = [
        one for one in tables.texts("module") if all(f"{path}.".startswith(f"{one}.") for path in paths)
    ]
    return f"of {distinct_module_labels(tables.texts('module'))[max(holders, key=len)]}" if holders else ""


def _times(tables: Tables, rows: Ints, outermost: Ints) -> list[tuple[str, str]]:
    """Totals count the outermost events only, so that nothing counts twice."""
    dur_ns, phase = tables.column("dur_ns")[outermost], tables.column("phase")[outermost]
    times = [("Duration" if len(rows) == 1 else "Total", format_ns(dur_ns.sum()))]
    in_phase = {code: dur_ns[phase == code].sum() for code in (Phase.FORWARD, Phase.BACKWARD)}
    if all(in_phase.values()):
        times += [(code.name.capitalize(), format_ns(ns)) for code, ns in in_phase.items()]
    elif len(outermost) > 1:
        times.append(("Mean", format_ns(dur_ns.mean())))
    on_host = outermost[tables.is_host[outermost]]
    if len(on_host):
        times.append(("Self", format_ns(tables.column("self_ns")[rows[tables.is_host[rows]]].sum())))
        device_ns = tables.events["device_ns"].iloc[on_host]
        if device_ns.isna().all():
            times.append(("Device", "not measured"))
        elif tables.is_work.any():
            times.append(("Device", format_ns(device_ns.sum())))
    if len(rows) == 1:
        times.append(("Start", f"{tables.column('start_ns')[rows[0]] / 1e6:,.3f} ms"))
    return times


def _facts(tables: Tables, rows: Ints) -> list[tuple[str, str]]:
    events = tables.events.iloc[rows].assign(source=sources_with_lines(tables, rows))
    facts = []
    for column in ("module", "source", "shapes", "phase", "kind", "step", "thread"):
        counts = (
            events[column][events[column] != -1]
            .value_counts(sort=False)
            .sort_values(ascending=False, kind="stable")
        )
        counts = counts[counts > 0]
        if len(counts):
            others = f" and {counted(len(counts) - 1, 'other')}" if len(counts) > 1 else ""
            value = str(counts.index[0]) + others
            if column in ("phase", "kind"):
                value = ", ".join(map(str, counts.index))
            elif column == "step" and others:
                value = f"{counts.index.min()} to {counts.index.max()}"
            facts.append((column.capitalize(), value))
    if len(rows) == 1:
        event_id, links = int(events.index[0]), tables.links
        how = links["how"][(links["backward_id"] == event_id) | (links["wrapper_id"] == event_id)].tolist()
        facts += [("Link", LINK_REMARKS[found]) for found in how if found in LINK_REMARKS]
        facts.append(("Event id", str(event_id)))
    return facts


def _stack(tables: Tables, rows: Ints) -> list[Answer]:
    """The callers, innermost first. A run of library frames is one entry without an id."""
    stack: list[Answer] = []
    is_shown = visible_rows(tables, "user")
    for row in ancestors(tables.parent, int(rows[0])) if len(rows) else []:
        name, kind = tables.events["name"].iloc[row], int(tables.column("kind")[row])
        if is_shown[row]:
            stack.append({"id": tables.events.index[row], "label": short_label(name, kind), "name": name})
        elif stack and stack[-1]["id"] is None:
            stack[-1]["name"] += f"\n{name}"
        else:
            stack.append({"id": None, "label": "…", "name": name})
        if len(stack) == _MAX_STACK:
            break
    return stack


def _arguments(tables: Tables, row: int) -> list[tuple[str, str]]:
    args = list(tables.args.get(int(tables.column("args_row")[row])).items())[:_MAX_ARGUMENTS]
    texts = [(key, value if isinstance(value, str) else json.dumps(value)) for key, value in args]
    return [
        (key, text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:_MAX_VALUE_LENGTH]}…")
        for key, text in texts
    ]
