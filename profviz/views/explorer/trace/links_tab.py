"""The Links tab's table: one row for each backward node."""

import numpy as np
import pandas as pd

from profviz.arrays.forest import nearest_above
from profviz.arrays.indexing import Array, Ints, sum_by, take
from profviz.arrays.pandas_versions import STR
from profviz.queries.modules.folding import folds, search_names
from profviz.queries.slow_backward_nodes import marked_links
from profviz.tables.model import Tables
from profviz.tables.module_tree import module_parents
from profviz.tables.naming.labels import distinct_module_labels, module_label, short_label
from profviz.views.explorer.serialization import Table, floats
from profviz.views.explorer.trace.split_trace import ONLY, SplitTrace
from profviz.views.explorer.trace.tab import Tab


def links(trace: SplitTrace) -> Table:
    tables = trace.part(ONLY).tables if trace.is_page else trace.tables
    whole = trace.tables
    frame = whole.links.assign(**{name: marked_links(whole, name == "device") for name in ("host", "device")})
    # Drop backward nodes that ran only while the compiler traced them.
    frame = frame[(frame["phase"] != "compile") & frame["backward_id"].isin(tables.links["backward_id"])]
    # Sort by forward op, so that the drawn ribbons don't cross. Nodes without a forward op come last.
    frame = frame.iloc[
        np.argsort(frame["forward_id"].where(frame["forward_id"] >= 0).to_numpy(), kind="stable")
    ]
    paths, folded = whole.texts("module"), folds(whole)
    module = pd.Index(paths, dtype=STR).get_indexer(pd.Index(frame["module"].astype(STR)))

    def texts(column: str) -> Table:
        codes, names = pd.factorize(frame[column].astype(STR))
        return {
            "index": codes.astype(np.int32),
            "labels": [short_label(name) for name in names],
            "names": names.tolist(),
        }

    forward, backward = (
        {"host": floats(frame[f"{side}_ns"]), "device": floats(frame[f"{side}_device_ns"])}
        for side in ("forward", "backward")
    )
    outer_ids = np.where(frame["wrapper_id"] >= 0, frame["wrapper_id"], frame["backward_id"])
    return {
        "forwardId": frame["forward_id"].to_numpy(np.int32),
        "backwardId": frame["backward_id"].to_numpy(np.int32),
        "step": frame["step"].to_numpy(np.int32),
        "isCostly": {name: frame[name].to_numpy() for name in ("host", "device")},
        "isInferred": (frame["how"] == "inferred").to_numpy(),
        "forwardName": texts("forward_name"),
        "backwardName": texts("backward_name"),
        "forwardNs": forward,
        "backwardNs": backward,
        "forwardOwnNs": _self_times(tables, frame["forward_id"].to_numpy(), forward),
        "backwardOwnNs": _self_times(tables, outer_ids, backward),
        "module": module.astype(np.int32),
        "modulePaths": paths,
        "moduleSearch": search_names(tables),
        "distinctLabels": list(map(distinct_module_labels(paths).get, paths)),
        "trees": [
            {
                "node": np.arange(len(paths), dtype=np.int32),
                "parent": module_parents(paths).astype(np.int32),
                "paths": paths,
                "labels": [module_label(path) for path in paths],
            },
            {
                "node": folded.of_module.astype(np.int32),
                "parent": folded.parent.astype(np.int32),
                "paths": folded.paths,
                "labels": folded.labels(distinct=False),
            },
        ],
    }


def _self_times(tables: Tables, ids: Ints, times: dict[str, Array]) -> dict[str, Array]:
    """Remove double counting from `times`: a repeated event counts once, and nested events are subtracted."""
    rows = tables.rows_of(ids)
    is_first = ~pd.Index(ids).duplicated() & (ids >= 0)
    present = np.flatnonzero(is_first & (rows >= 0))
    position = np.full(len(tables), -1, dtype=np.int64)
    position[rows[present]] = present
    enclosing = take(position, take(nearest_above(tables.parent, position >= 0), rows))
    counted = {metric: np.where(is_first, np.nan_to_num(ns), 0) for metric, ns in times.items()}
    return {metric: (ns - sum_by(enclosing, ns, len(ns))).clip(0) for metric, ns in counted.items()}


TAB = Tab("Links", 40, {"links": links})
