"""The Links tab's queries."""

import numpy as np
import pandas as pd

from profviz.analysis.modules import module_parents
from profviz.analysis.relations import Relations
from profviz.tables.arrays import Ints
from profviz.tables.model import Tables
from profviz.views.labels import module_label, short_label
from profviz.views.wire import Answer, floats


def real_links(tables: Tables, step: int | None = None) -> pd.DataFrame:
    """The links of one step, or of all. Nodes that ran only to be traced by the compiler are left out."""
    links = tables.links[tables.links["phase"] != "compile"]
    return links if step is None else links[links["step"] == step]


def links(tables: Tables, step: int | None) -> Answer:
    """In the order of the forward pass, so that ribbons don't cross. Nodes without a link come last."""
    frame = real_links(tables, step)
    frame = frame.iloc[
        np.argsort(frame["forward_id"].where(frame["forward_id"] >= 0).to_numpy(), kind="stable")
    ]
    paths = tables.texts("module")
    module = pd.Index(paths, dtype="str").get_indexer(pd.Index(frame["module"].astype("str")))

    def texts(column: str) -> Answer:
        codes, names = pd.factorize(frame[column].astype("str"))
        return {
            "index": codes.astype(np.int32),
            "labels": [short_label(name) for name in names],
            "names": names.tolist(),
        }

    return {
        "forwardId": frame["forward_id"].to_numpy(np.int32),
        "backwardId": frame["backward_id"].to_numpy(np.int32),
        "isInferred": (frame["how"] == "inferred").to_numpy(),
        "forwardName": texts("forward_name"),
        "backwardName": texts("backward_name"),
        "forwardNs": {"host": floats(frame["forward_ns"]), "device": floats(frame["forward_device_ns"])},
        "backwardNs": {"host": floats(frame["backward_ns"]), "device": floats(frame["backward_device_ns"])},
        "module": module.astype(np.int32),
        "modulePaths": paths,
        "moduleLabels": [module_label(path) for path in paths],
        "moduleParents": module_parents(paths).astype(np.int32),
    }


def rows(
    tables: Tables, step: int | None, module: str | None, below: bool, node: str | None, linked: bool
) -> Ints:
    """Both ends of a group of links: those of a module (and `below` it), or of one kind of node there."""
    frame = real_links(tables, step)
    frame = frame[(frame["forward_id"] >= 0) == linked]
    if linked:
        paths = frame["module"].astype("str")
        chosen = (
            paths.isna()
            if module is None
            else (paths == module) | (below & paths.str.startswith(f"{module}."))
        )
        frame = frame[chosen]
    if node is not None:
        frame = frame[frame["backward_name"] == node]
    outer = frame["wrapper_id"].where(frame["wrapper_id"] >= 0, frame["backward_id"])
    return tables.rows_of(np.concatenate([frame["forward_id"], outer]))


def marks(tables: Tables, relations: Relations, selection: Ints) -> Answer:
    """The nodes of the links that the selection is part of, and the step of the first."""
    linked = relations.link_ends(selection)[1]
    ids = tables.ids_of(selection)
    chosen = tables.links["backward_id"].isin(ids) | tables.links["wrapper_id"].isin(ids)
    nodes = np.union1d(linked, tables.rows_of(tables.links["backward_id"][chosen].to_numpy()))
    return {
        "backwardId": tables.ids_of(nodes).astype(np.int32),
        "steps": np.unique(tables.column("step")[nodes]).tolist(),
    }
