"""Work out what a trace of format version 1 lacks."""

from dataclasses import replace

import numpy as np

from profviz.analysis.derive.backward import Backward
from profviz.analysis.derive.calls import with_calls
from profviz.analysis.derive.categories import with_categories
from profviz.analysis.derive.crossing import crossings
from profviz.analysis.derive.links import Links
from profviz.analysis.derive.module_groups import with_module_groups
from profviz.analysis.derive.pipeline import with_nesting, with_origins
from profviz.analysis.derive.step_times import with_step_times
from profviz.analysis.linking.launches import lost_launches
from profviz.tables.arrays import mask_of
from profviz.tables.model import Tables
from profviz.tables.schema import Kind
from profviz.tables.vocabulary.autograd import WRAPPER_PREFIX


def with_drawn_arrows(tables: Tables) -> Tables:
    """Version 1 kept only the arrows that made a link, and not which launches had lost their kernels."""
    drawn = tables.links[tables.links["how"] == "arrow"]
    forward, node = drawn["forward_id"].to_numpy(), drawn["backward_id"].to_numpy()
    arrow, worker = np.full(len(tables), -1, dtype=np.int32), tables.column("worker")
    arrow[node] = np.where(worker[forward] == worker[node], forward, -1)
    return tables.with_columns(arrow_id=arrow, lost_work=lost_launches(tables, tables.cause))


def has_crossings(tables: Tables) -> bool:
    return len(crossings(tables, tables.is_nested)[0]) > 0


def attributed_again(tables: Tables) -> Tables:
    """With crossing spans mended. The steps and links stay: they may rest on what was not saved."""
    node, wrapper = (tables.links[name].to_numpy() for name in ("backward_id", "wrapper_id"))
    is_wrapper = tables.of_kind(Kind.OP) & tables.is_nested & tables.named(WRAPPER_PREFIX)
    backward = Backward(node, np.where(wrapper >= 0, wrapper, node), mask_of(node, len(tables)) | is_wrapper)
    links = Links(tables.links["forward_id"].to_numpy(), np.asarray(tables.links["how"].cat.codes, np.int64))
    return with_origins(with_calls(with_nesting(tables)), backward, links)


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
