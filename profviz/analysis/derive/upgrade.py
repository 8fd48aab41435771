"""Work out what a trace of format version 1 lacks."""

from dataclasses import replace

import numpy as np

from profviz.analysis.derive.categories import with_categories
from profviz.analysis.derive.crossing import crossings
from profviz.analysis.derive.module_groups import with_module_groups
from profviz.analysis.derive.step_times import with_step_times
from profviz.analysis.linking.launches import lost_launches
from profviz.tables.model import Tables
from profviz.tables.schema import Kind


def with_drawn_arrows(tables: Tables) -> Tables:
    """Version 1 kept only the arrows that made a link, and not which launches had lost their kernels."""
    drawn = tables.links[tables.links["how"] == "arrow"]
    forward, node = drawn["forward_id"].to_numpy(), drawn["backward_id"].to_numpy()
    arrow, worker = np.full(len(tables), -1, dtype=np.int32), tables.column("worker")
    arrow[node] = np.where(worker[forward] == worker[node], forward, -1)
    return tables.with_columns(arrow_id=arrow, lost_work=lost_launches(tables, tables.cause))


def needs_attribution(tables: Tables) -> bool:
    """Version 1 did not mend crossing spans, nor keep which of the user's frames called which."""
    has_frames = tables.of_kind(Kind.PYTHON).any() or tables.texts("call_stack")
    return bool(has_frames) or len(crossings(tables, tables.is_nested)[0]) > 0


def with_new_columns(tables: Tables) -> Tables:
    tables = tables.noting(selection_untimed=int(not tables.is_whole and tables.is_work.any()))
    # Each source of a merged trace began where its own clock read 0.
    metas, origins = [tables.meta], []
    for meta in metas:
        sources = meta.get("sources")
        metas += [one for one in sources if isinstance(one, dict)] if isinstance(sources, list) else []
        origins += [meta["origin_ns"]] if isinstance(meta.get("origin_ns"), int) else []
    beginnings_ns = [origin - origins[0] for origin in origins[1:] if 0 < origin - origins[0] < 2**62]
    tables = replace(tables, steps=tables.steps.sort_values("start_ns", kind="stable", ignore_index=True))
    return with_step_times(
        with_module_groups(with_categories(tables)), np.array(beginnings_ns, dtype=np.int64)
    )
