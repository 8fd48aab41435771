"""The event columns that are sent to the browser. web/data/types.js describes them."""

import numpy as np
import pandas as pd

from profviz.arrays.indexing import Ints, mask_of, sum_by
from profviz.queries.fallbacks import fallback_rows
from profviz.queries.gpu.kernels import listed_work
from profviz.queries.modules.folding import group_names, search_names
from profviz.tables.columns import EVENT_COLUMNS, is_text
from profviz.tables.model import Tables
from profviz.tables.module_tree import of_modules
from profviz.tables.naming.labels import distinct_module_labels
from profviz.tables.schema import Kind
from profviz.tables.visible_frames import visible_rows
from profviz.views.explorer.bars import labelled
from profviz.views.explorer.serialization import Table
from profviz.views.explorer.trace.code import sites
from profviz.views.explorer.trace.split_trace import SplitTrace

ARGUMENT_ROWS = 16_384
"""Arguments are sent in blocks of this many events."""
_LINK_REMARKS = {
    "inferred": "inferred from a nearby sequence number",
    "none": "no forward op is known",
    "compiled": "the same layer's call in the forward graph",
}


def events(trace: SplitTrace, number: int) -> Table:
    part = trace.part(number)
    tables = part.tables
    rows = np.arange(len(tables))

    def distances(targets: Ints) -> Ints:
        """Encode references to events, such as parents, as distances (0 for none), which compress well."""
        return np.where(targets >= 0, rows - targets, 0).astype(np.int32)

    name, key = labelled(tables, "name"), labelled(tables, "key")
    # A key is a name without its run-specific parts, so send one key index per name, not one per event.
    key["index"] = key["index"][np.unique(name["index"], return_index=True)[1]]
    children_ns = sum_by(tables.parent, tables.column("dur_ns"), len(tables))
    adopted, modules = np.flatnonzero(tables.caller != tables.parent), tables.texts("module")
    return {
        "words": part.description,
        "window": part.window_ns,
        "id": tables.events.index.to_numpy(np.int32),
        "startNs": tables.column("start_ns"),
        "durNs": tables.column("dur_ns"),
        "name": name,
        "key": key,
        # Self time nearly always equals the duration minus the children's, so send only the difference.
        "selfRestNs": tables.column("self_ns") - tables.column("dur_ns") + children_ns,
        "callSelfRestNs": (tables.column("call_self_ns") - tables.column("self_ns"))
        * tables.column("is_call"),
        "deviceNs": _device_ns(tables),
        "parent": distances(tables.parent),
        "cause": distances(tables.cause),
        "op": distances(tables.rows_of(tables.column("op_id"))),
        "adopted": {"row": adopted.astype(np.int32), "caller": tables.caller[adopted].astype(np.int32)},
        "lane": tables.lane,
        "flags": _flags(tables),
        "facts": _facts(tables),
        "moduleLabels": list(map(distinct_module_labels(modules).get, modules)),
        "moduleGroups": of_modules(tables, "module_group"),
        "groupLabels": list(map(distinct_module_labels(groups := group_names(tables)).get, groups)),
        "moduleSearch": search_names(tables),
        "links": _links(tables),
        "argumentRows": 0 if trace.is_page else ARGUMENT_ROWS,
    }


def arguments(trace: SplitTrace, number: int, block: int) -> Table:
    """The arguments of a block of events, as zero-separated JSON. The browser parses only those it shows."""
    tables = trace.part(number).tables
    rows = tables.column("args_row")[block * ARGUMENT_ROWS : (block + 1) * ARGUMENT_ROWS]
    return {"texts": b"\0".join(tables.args.texts(rows))}


def _device_ns(tables: Tables) -> Ints:
    """Each host event's device time. A step's mark also gets what other threads launch, as backward does."""
    found: Ints = np.where(tables.is_host, tables.column("device_ns"), 0)
    by_step = (
        tables.events.loc[tables.is_work, ["worker", "step", "dur_ns"]]
        .groupby(["worker", "step"], observed=True)["dur_ns"]
        .sum()
    )
    marks = tables.rows_of(tables.steps["mark_id"].to_numpy())
    steps = pd.MultiIndex.from_frame(tables.steps[["worker", "step"]])
    found[marks[marks >= 0]] = by_step.reindex(steps, fill_value=0).to_numpy()[marks >= 0]
    return found


def _flags(tables: Tables) -> Ints:
    """Pack each event's boolean flags into one integer. The bit order must match web/data/events.js."""
    flags = [
        tables.is_host,
        tables.is_nested,
        tables.is_work,
        tables.column("is_module"),
        tables.column("is_call"),
        tables.of_kind(Kind.OP, Kind.ANNOTATION, Kind.RUNTIME),
        visible_rows(tables, "user"),
        tables.events["device_ns"].isna().to_numpy(),
        mask_of(fallback_rows(tables)[0], len(tables)),
        listed_work(tables),
    ]
    bits: Ints = np.bitwise_or.reduce([flag.astype(np.int16) << bit for bit, flag in enumerate(flags)])
    return bits


def _facts(tables: Tables) -> Table:
    """The event columns that the details pane lists. Only columns of text have `names`."""
    facts = {
        name: {
            "title": fact.title,
            "ofSeveral": fact.of_several,
            "isLong": fact.is_long,
            "index": tables.column(name),
            "names": tables.texts(name) if is_text(name) else None,
        }
        for name, column in EVENT_COLUMNS.items()
        if (fact := column.fact)
    }
    return facts | {"source": facts["source"] | sites(tables)}


def _links(tables: Tables) -> Table:
    links = tables.links
    forward, node, wrapper = (
        tables.rows_of(links[name].to_numpy()).astype(np.int32)
        for name in ("forward_id", "backward_id", "wrapper_id")
    )
    return {
        "forward": forward,
        "node": node,
        "outer": np.where(wrapper >= 0, wrapper, node),
        "how": links["how"].cat.codes.to_numpy(),
        "remarks": [_LINK_REMARKS.get(how) for how in links["how"].cat.categories],
    }
