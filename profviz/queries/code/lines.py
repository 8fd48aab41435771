"""`trace.lines()`: wall time by line of the user's code."""

import numpy as np
import pandas as pd

from profviz.arrays.forest import add_to_ancestors, holding, outermost_of_label
from profviz.arrays.indexing import group_numbers, mask_of, sum_by, take
from profviz.arrays.pandas_versions import STR
from profviz.queries.steps import NOT_SELECTED
from profviz.tables.model import Tables
from profviz.tables.schema import Phase
from profviz.tables.vocabulary.python_frames import parse_frame
from profviz.time.ledger import step_ledger
from profviz.time.mean_step import mean_ledger, step_count

_SITE = ["source", "line"]
_OWN = ["wall_ns", "forward_ns", "backward_ns"]
_TOTAL = ["total_ns", "total_forward_ns", "total_backward_ns"]


def lines_frame(tables: Tables, per_step: bool) -> pd.DataFrame:
    ledger, sources = mean_ledger(tables) if per_step else step_ledger(tables), tables.texts("source")
    if not sources:
        ledger = ledger.only(np.zeros(0, dtype=np.int64))
    source, line, call_line = (tables.column(name) for name in ("source", "line", "call_line"))
    frame_row = tables.rows_of(tables.column("frame_id"))
    own = take(source, ledger.row).astype(np.int64)
    own = np.select([ledger.is_left_out, own < 0], [len(sources) + 1, len(sources)], own)
    # Group the time by source line and by function call, so that each group (`cell`) has one call stack.
    cell, first = group_numbers(own, *(take(column, ledger.row) for column in (line, frame_row, call_line)))
    parts = [True, ledger.phase == Phase.FORWARD, ledger.phase == Phase.BACKWARD]
    ns = np.column_stack([sum_by(cell, ledger.dur_ns * part, len(first)) for part in parts])

    # In one tree of these groups and of the calls around them, each node has the line that it runs at.
    rows = ledger.row[first]
    calls = np.flatnonzero(holding(frame_row, mask_of(rows, len(tables))) & (frame_row >= 0))
    node = np.full(len(tables), -1, dtype=np.int64)
    node[calls] = np.arange(len(calls))
    parent = take(node, np.append(frame_row[calls], rows))
    sites = [np.append(source[frame_row[calls]], own[first]), np.append(call_line[calls], take(line, rows))]
    own_ns = np.concatenate([np.zeros((len(calls), len(parts)), dtype=np.int64), ns])
    total_ns = own_ns.copy()
    add_to_ancestors(parent, total_ns)
    total_ns *= outermost_of_label(parent, group_numbers(*sites)[0])[:, None]
    frame = pd.DataFrame(np.hstack([own_ns, total_ns]), columns=[*_OWN, *_TOTAL])
    frame = frame.groupby([pd.Series(one, name=name) for name, one in zip(_SITE, sites, strict=True)]).sum()
    frame = (frame / step_count(tables) if per_step else frame).reset_index()
    names = np.array([*sources, "(no source)", NOT_SELECTED], dtype=object)[frame["source"]]
    texts = dict(
        zip(zip(tables.code["path"], tables.code["line"], strict=True), tables.code["text"], strict=True)
    )
    paths = [found.path if (found := parse_frame(name)) else None for name in names]
    text = pd.array([texts.get(site) for site in zip(paths, frame["line"], strict=True)], dtype=STR)
    frame = frame.assign(source=pd.array(names, dtype=STR), line=frame["line"].astype(np.int32))
    frame.insert(2, "text", pd.Series(text).str.strip())
    return frame.sort_values(["wall_ns", "total_ns"], ascending=False, kind="stable", ignore_index=True)
