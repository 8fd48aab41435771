"""Merge repeated modules into one entry, except an instance that is much slower than the other instances."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from profviz.arrays.forest import levels
from profviz.arrays.indexing import Array, Ints, Mask, group_numbers, take
from profviz.arrays.pandas_versions import STR
from profviz.queries.rankings.kernels_and_modules import module_costs
from profviz.tables.call_tree import merge_paths
from profviz.tables.model import Tables, cached_per_trace
from profviz.tables.module_tree import first_rows_of_modules, module_classes, module_parents, of_modules
from profviz.tables.naming.labels import distinct_module_labels, module_label, with_count

# An instance of a repeated module is odd (an outlier) if there are at least 3 instances, and it takes at
# least twice their median time.
_ODD_RATIO, _LEAST_PEERS = 2, 3
# An outlier must also exceed the median by this share of all modules' time, or it would not matter.
_ODD_SHARE = 0.03


class Folds(NamedTuple):
    """The module tree with repeated modules merged into one node, except unusually slow instances."""

    of_module: Ints
    """For each module in `tables.texts("module")`, its node in the merged tree."""
    parent: Ints
    paths: list[str]
    """Each node's module path: a pattern like `layers.*.mlp`, or the exact path for a single module."""
    names: list[str]
    """Like `paths`, but with the class name for each `*`, as in `layers.DecoderLayer.mlp`. For labels."""
    instances: Ints
    odd_ratio: Array
    """For an unusually slow instance, its time divided by the median of all instances. NaN otherwise."""

    def labels(self, distinct: bool) -> list[str]:
        """Labels such as `DecoderLayer ×24`. If `distinct`, add enough of the path to be unique."""
        short, longer = (distinct_module_labels(self.names, parts) for parts in (1, 2))
        return [
            with_count((short if count > 1 else longer)[name] if distinct else module_label(name), count)
            for name, count in zip(self.names, self.instances.tolist(), strict=True)
        ]


@cached_per_trace
def folds(tables: Tables) -> Folds:
    paths, groups = tables.texts("module"), of_modules(tables, "module_group")
    parent, group = module_parents(paths), pd.factorize(pd.Index(groups, dtype=STR))[0]
    odd_ratio = _odd_ratios(tables, parent, group)
    kin = np.where(np.isnan(odd_ratio), group, len(paths) + np.arange(len(paths)))
    # Node 0 of the merged tree is an artificial root above all modules, which `Folds` leaves out.
    node = merge_paths(parent, kin, [], np.ones(len(paths), dtype=bool)).node_of.astype(np.int64) - 1
    first = np.unique(node, return_index=True)[1]
    instances, names = np.bincount(node), group_names(tables)
    is_alone = (instances == 1).tolist()
    return Folds(
        node,
        take(node, parent[first]),
        [paths[module] if alone else groups[module] for module, alone in zip(first, is_alone, strict=True)],
        [paths[module] if alone else names[module] for module, alone in zip(first, is_alone, strict=True)],
        instances,
        odd_ratio[first],
    )


def fold_costs(tables: Tables) -> tuple[pd.DataFrame, bool]:
    """`module_costs`, with the instances of a repeated module summed into one row, largest first."""
    costs, on_device = module_costs(tables)
    module = pd.Index(tables.texts("module"), dtype=STR).get_indexer(costs.index)
    sums = costs.groupby(folds(tables).of_module[module]).sum()
    return sums.iloc[np.argsort(-sums.sum(axis="columns").to_numpy(), kind="stable")], on_device


@cached_per_trace
def group_names(tables: Tables) -> list[str]:
    """Each module's path with classes for indices: `layers.3.mlp` gives `layers.DecoderLayer.mlp`."""
    paths = tables.texts("module")
    groups = of_modules(tables, "module_group")
    classes = module_classes(tables)
    names, parent = list(paths), module_parents(paths)
    for module in np.concatenate([parent[:0], *levels(parent)]).tolist():
        above = int(parent[module])
        *containers, last = groups[module].split(".")[paths[above].count(".") + 1 if above >= 0 else 0 :]
        own = [part for part in (*containers, last) if "*" not in part]
        # A range from Nsight Systems gives a module's path but not its class. `blocks.3` is then `blocks`.
        if "*" in last and (classes[module] or not own):
            own.append(classes[module] or "layer")
        names[module] = ".".join([names[above], *own] if above >= 0 else own)
    return names


def search_names(tables: Tables) -> list[str]:
    """For each module, a text that has every name by which a view may draw it or its group."""
    names = (tables.texts("module"), of_modules(tables, "module_group"), group_names(tables))
    return list(map("\n".join, map(dict.fromkeys, zip(*names, strict=True))))


def _odd_ratios(tables: Tables, parent: Ints, group: Ints) -> Array:
    """Each module's time divided by the median of its peers, or NaN unless the module is an outlier.

    A module's peers have the same position in the other layers. For example, attention has four Linear
    modules of different sizes, so the third is compared with the third of each layer.
    """
    costs = module_costs(tables)[0].sum(axis="columns")
    own_ns = costs.reindex(tables.texts("module"), fill_value=0).to_numpy(float)
    by_time = np.argsort(first_rows_of_modules(tables), kind="stable")
    nth = (
        pd.DataFrame({"group": group, "parent": parent}).iloc[by_time].groupby(["group", "parent"]).cumcount()
    )
    # Whole layers are all compared with each other. Only modules inside a layer are matched by position.
    in_layer: Mask = take(np.bincount(group)[group] > 1, parent, False)
    position, part = np.where(in_layer, nth.sort_index(), 0), np.zeros(len(group), dtype=np.int64)
    for level in levels(parent):
        part[level] = group_numbers(take(part, parent[level]), group[level], position[level])[0]
    peers = pd.Series(own_ns).groupby([group, part])
    usual_ns = peers.transform("median").to_numpy()
    is_odd = (peers.transform("size").to_numpy() >= _LEAST_PEERS) & (own_ns >= _ODD_RATIO * usual_ns)
    is_odd &= (usual_ns > 0) & (own_ns - usual_ns >= _ODD_SHARE * own_ns.sum())
    ratio: Array = np.divide(own_ns, usual_ns, out=np.full(len(own_ns), np.nan), where=is_odd)
    return ratio
