"""Complete what a reader gave: nesting, device time, steps, links and attribution."""

from dataclasses import replace

from profviz.analysis.attribution import with_attribution
from profviz.analysis.backward import find_backward
from profviz.analysis.calls import with_calls
from profviz.analysis.links import find_links, links_frame
from profviz.analysis.phases import with_phases
from profviz.analysis.steps import with_steps
from profviz.tables.arrays import sum_by
from profviz.tables.forest import depths
from profviz.tables.model import Tables
from profviz.tables.schema import SCAFFOLD_COLUMNS


def derive(tables: Tables) -> Tables:
    """`tables` must be whole, so that its ids are its rows."""
    tables = with_steps(with_calls(_with_nesting(tables)))
    backward = find_backward(tables)
    links = find_links(tables, backward)
    tables = with_phases(with_attribution(tables, backward, links), backward, links)
    return replace(
        tables,
        events=tables.events.drop(columns=SCAFFOLD_COLUMNS),
        links=links_frame(tables, backward, links),
    )


def _with_nesting(tables: Tables) -> Tables:
    parent = tables.nest(tables.is_nested)
    segments = tables.self_segments(tables.is_nested)
    self_ns = sum_by(segments.row, segments.dur_ns, len(tables))
    self_ns[tables.is_work] = tables.column("dur_ns")[tables.is_work]
    return tables.with_columns(parent_id=parent, depth=depths(parent), self_ns=self_ns)
