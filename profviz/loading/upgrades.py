"""Upgrade `.profviz` files of earlier format versions. docs/reference/files.md lists the versions."""

from dataclasses import replace

import numpy as np
import pandas as pd

from profviz.arrays.indexing import categorical
from profviz.arrays.pandas_versions import STR
from profviz.derive.categories import with_categories
from profviz.derive.linking.launches import lost_launches, relink_launches, with_launches_mended
from profviz.derive.pipeline import derive
from profviz.derive.user_files import reattributed
from profviz.readers.chrome.joined_ranks import split_ranks
from profviz.readers.chrome.records import Records
from profviz.tables.model import Tables
from profviz.tables.schema import HISTORY_COLUMNS, HOW_DTYPE, STAGE_COLUMNS, STAGE_DTYPE, Phase, Stage


def upgraded(tables: Tables, version: int) -> Tables:
    """Fill in the columns and tables that a `.profviz` file of format `version` lacks."""
    # Older files don't say whether they hold a filtered trace. We can tell, since only a filtered trace has
    # gaps in its event ids, or has `charges` (per-event wall times copied from the unfiltered trace).
    if not tables.ids_are_rows or len(tables.charges):
        tables = replace(tables, is_selection=True)
    if "line" not in tables.links:
        tables = replace(tables, links=tables.links.assign(line=np.int32(-1)))
    if HISTORY_COLUMNS.keys() - set(tables.history):
        tables = replace(tables, history=tables.history.reindex(columns=list(HISTORY_COLUMNS), fill_value=-1))
    if version < 3:
        links = tables.links.astype({"how": STR}).astype({"how": HOW_DTYPE})
        steps = tables.steps.assign(**dict.fromkeys(STAGE_COLUMNS, -1)).astype(STAGE_COLUMNS)
        tables = replace(tables, links=links, steps=steps)
    if version == 1:
        steps = tables.steps.sort_values("start_ns", kind="stable", ignore_index=True)
        tables = replace(tables, steps=steps).with_columns(call_line=tables.column("line"))
    if version < 4:
        memory = tables.memory.assign(call_stack=categorical(np.full(len(tables.memory), -1), []))
        tables = replace(tables, charges=tables.charges.assign(startup=np.int8(-1)), memory=memory)
    if version >= 4 or len(tables) == 0 or (version == 3 and tables.is_selection):
        return tables
    if tables.is_selection:
        return _upgraded_selection(tables, version)
    if version == 1:
        tables = _upgraded_version_1(tables)
    if (mended := with_launches_mended(tables)) is not tables:
        return derive(mended, since="calls")
    return tables if version == 1 else derive(tables, since="steps")


def _upgraded_version_1(tables: Tables) -> Tables:
    """Redo what format version 1 got wrong: files with several ranks, and spans that partly overlap."""
    tables = _with_numbers_from_args(tables)
    if (ranks := split_ranks(tables)) is not tables:
        ranks = relink_launches(_with_drawn_arrows(ranks))
        return derive(replace(ranks, links=pd.DataFrame(), steps=ranks.steps.iloc[:0]))
    return reattributed(_with_drawn_arrows(tables), since="nesting")


def _upgraded_selection(tables: Tables, version: int) -> Tables:
    if version == 1:
        tables = tables.with_notes(selection_untimed=int(tables.is_work.any()))
        tables = derive(with_categories(tables), since="module_groups")
    # In a filtered trace, a step with no backward events may still be a training step. So we label steps that
    # have backward or optimizer events as training, and leave the others unlabelled.
    step = tables.column("step")
    training = step[np.isin(tables.column("phase"), (Phase.BACKWARD, Phase.OPTIMIZER)) & (step >= 0)]
    of_steps, of_events = (
        np.where(np.isin(one, training), Stage.TRAIN, -1) for one in (tables.steps["step"], step)
    )
    tables = replace(tables, steps=tables.steps.assign(stage=of_steps.astype(np.int8)))
    return tables.with_columns(stage=pd.Categorical.from_codes(of_events, dtype=STAGE_DTYPE))


def _with_numbers_from_args(tables: Tables) -> Tables:
    """Add `order`, `forward_thread`, `correlation` and `call_stack`, which version 1 kept only in args."""
    records, row = Records(), tables.column("args_row")
    for block in tables.args.blocks:
        records.add_spans((), block.unpack())
    numbers = {name: records.spans.so_far(name)[row] for name in ("order", "forward_thread", "correlation")}
    stacks = [text or None for text in records.call_stacks.values()]
    return tables.with_columns(
        **numbers, call_stack=categorical(records.spans.so_far("call_stack")[row], stacks)
    )


def _with_drawn_arrows(tables: Tables) -> Tables:
    """Rebuild two columns that format version 1 lacked: `arrow_id` (the forward op of each backward op,
    recovered from `links`) and `lost_work` (launches whose kernel is missing).
    """
    drawn = tables.links[tables.links["how"] == "arrow"]
    forward, node = drawn["forward_id"].to_numpy(), drawn["backward_id"].to_numpy()
    arrow, worker = np.full(len(tables), -1, dtype=np.int32), tables.column("worker")
    arrow[node] = np.where(worker[forward] == worker[node], forward, -1)
    return tables.with_columns(arrow_id=arrow, lost_work=lost_launches(tables, tables.cause))
