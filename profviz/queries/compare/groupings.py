"""Assign the events of all runs to the rows of a diff. A row has the same number in every run."""

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from profviz.arrays.forest import ancestors, levels, nearest
from profviz.arrays.indexing import Array, Ints, Mask, group_numbers, take
from profviz.queries.compare.call_inputs import recorded_inputs
from profviz.queries.compare.graph_kernels import GraphMatch, graph_matches
from profviz.queries.compare.module_matching import Places
from profviz.queries.compare.run_costs import RunCosts
from profviz.queries.modules.folding import group_names
from profviz.queries.modules.module_times import compiled_modules, fused_away, modules_in_graphs
from profviz.queries.steps import BETWEEN_OPS, NO_OP, NOT_SELECTED
from profviz.tables.call_tree import GROUP, MODULE, Label
from profviz.tables.module_tree import NO_MODULE, of_modules
from profviz.tables.naming.labels import with_count
from profviz.tables.schema import CATEGORIES, PHASES, Kind

GROUPINGS = ["module_group", "module", "op", "phase", "category", "kernel", "shapes", "path"]
NO_CATEGORY, HOST = "(no category)", "(no kernel running)"
INNER_CALLS = "(calls inside their own alias or wrapper)"
# This code marks time whose event was filtered out. Negative codes index the labels from the end.
_LEFT_OUT = -2


class Grouping(NamedTuple):
    keys: list[Any]
    group: list[Ints]
    """For each run, the diff row of each event, and of each extra item that `RunCosts.entries` appends."""
    counted: list[Mask]
    """For each run, the events that are compared to decide whether a diff row does the same work."""
    counts_all_calls: bool = False
    is_by_caller: bool = True
    """False if a kernel's row follows from its own name, and so is the same inside a CUDA graph."""


class _Numbers(dict[Hashable, int]):
    def __missing__(self, key: Hashable) -> int:
        return self.setdefault(key, len(self))

    def of(self, key_of: Callable[..., Hashable], *columns: Array) -> Ints:
        """Number the rows of `columns` by `key_of(*row)`, calling `key_of` once for each distinct row."""
        number, first = group_numbers(*columns)
        distinct = zip(*(column[first].tolist() for column in columns), strict=True)
        return np.array([self[key_of(*values)] for values in distinct], dtype=np.int64)[number]


def _call_key(names: list[str], parent: int, name: int, is_work: bool) -> Hashable:
    return (parent, Label(names[name], Kind.KERNEL if is_work else Kind.OP), -1)


class Groupings:
    def __init__(self, sides: list[list[RunCosts]]) -> None:
        self.runs = [run for runs in sides for run in runs]
        # Modules and shapes can only be compared where every run has them.
        self.has_modules = all(run.tables.texts("module") for run in self.runs)
        self.has_shapes = all(run.tables.texts("shapes") for run in self.runs)
        self.recorded_inputs = recorded_inputs(self.runs)
        self.has_work = any(run.tables.is_work.any() for run in self.runs)
        self.graph_matches: dict[RunCosts, GraphMatch] = graph_matches(sides)
        self.places = Places([run.tables for run in self.runs])
        with_skipped = {
            run: self.places.add(run.tables) for runs in sides[::-1] for run in runs if self.has_modules
        }
        placed = {run: places[: len(run.tables.texts("module"))] for run, places in with_skipped.items()}
        self.before_paths = {
            place: path
            for run in sides[0][::-1]
            for place, path in zip(placed.get(run, ()), run.tables.texts("module"), strict=False)
        }
        in_side = [{place for run in runs for place in with_skipped.get(run, ())} for runs in sides]
        # A module that exists only before or only after the change gets one row, including its layers.
        is_shared = np.array(
            [all(place in side for side in in_side) for place in range(len(self.places.paths))],
            dtype=bool,
        )
        parent = np.array(self.places.parents, dtype=np.int64)
        # A module may be missing from some runs because torch.compile inlined it. It was not removed from the
        # model, so count it under its compiled parent.
        is_compiled = np.zeros(len(parent), dtype=bool)
        for run, places in placed.items():
            compiled = compiled_modules(run.tables) | modules_in_graphs(run.tables)
            is_compiled[places[np.isin(run.tables.texts("module"), list(compiled))]] = True
        is_inlined = take(is_compiled, parent, False) & ~is_shared
        # If any run fused a layer into a multi-layer kernel, all runs count it under that kernel's module.
        place_of = {
            path: place
            for run, places in placed.items()
            for path, place in zip(run.tables.texts("module"), places, strict=True)
        }
        owner = parent.copy()
        for run in placed:
            for member, module in fused_away(run.tables).items():
                if member in place_of and place_of[module] in ancestors(parent, place_of[member]):
                    owner[place_of[member]], is_inlined[place_of[member]] = place_of[module], True
        self._top = nearest(owner, take(is_shared, parent, True) & ~is_inlined)
        # A module's path and its group, such as `layers.*.mlp`, can differ between runs. The diff shows
        # one run's path, so take the group from that same run.
        folded = {
            (place, path): (group, name)
            for run in reversed(placed)
            for place, path, group, name in zip(
                placed[run],
                run.tables.texts("module"),
                of_modules(run.tables, "module_group"),
                group_names(run.tables),
                strict=True,
            )
        }
        paths = self.places.paths
        groups = [folded.get((place, path), [path])[0] for place, path in enumerate(paths)]
        # A layer that only some runs have keeps its own row, so that it shows as added or removed.
        self.group_paths = [
            group if shared else path for group, path, shared in zip(groups, paths, is_shared, strict=True)
        ]
        self.group_names = dict(folded.values())
        self.has_repeats = len(set(self.group_paths)) < len(paths)
        nothing = np.empty(0, dtype=np.int64)
        self._place = {run: take(placed.get(run, nothing), run.tables.column("module")) for run in self.runs}

    def by(self, name: str) -> Grouping:
        if name == "path":
            return self.paths
        numbers = _Numbers()
        groups = [self._number(numbers, run, name) for run in self.runs]
        # A replayed CUDA graph records no ops, so on a GPU, count kernels as a category's calls.
        by_work = name == "kernel" or (name == "category" and self.has_work)
        counted = [run.tables.is_work & (run.window >= 0) if by_work else run.is_call for run in self.runs]
        counts_all_calls = name in ("module", "module_class", "phase", "category") and not by_work
        is_by_caller = name not in ("kernel", "category")
        if is_by_caller:
            for _, group, rows, twins_group in self._replayed(groups):
                group[rows] = twins_group
        return Grouping(list(numbers), groups, counted, counts_all_calls, is_by_caller)

    def _replayed(self, groups: list[Ints]) -> Iterator[tuple[RunCosts, Ints, Ints, Ints]]:
        """For each run: its groups, its replayed kernels that have a twin, and the groups of those twins."""
        group_of = dict(zip(self.runs, groups, strict=True))
        for run, match in self.graph_matches.items():
            rows = np.flatnonzero(match.twin >= 0)
            yield run, group_of[run], rows, group_of[match.other][match.twin[rows]]

    def by_module_group(self, modules: Grouping, apart: Mask) -> Grouping:
        """Merge the per-module rows of repeated layers, phase by phase, except the rows marked `apart`.

        Each of the result's `keys` is (the layers' shared path, the phase, the numbers of the merged
        modules).
        """
        members: dict[Hashable, list[int]] = {}
        kin = []
        for (place, phase), is_apart in zip(modules.keys, apart.tolist(), strict=True):
            kin.append((self.group_path(place), phase, place if is_apart else None))
            members.setdefault(kin[-1], []).append(place)
        number = pd.factorize(pd.Series(kin, dtype=object))[0]
        keys = [(path, phase, members[path, phase, own]) for path, phase, own in dict.fromkeys(kin)]
        return modules._replace(keys=keys, group=[number[group] for group in modules.group])

    def folded_paths(self, apart: set[int]) -> tuple[Grouping, Ints]:
        """The call tree `paths`, with repeated sibling modules merged into one node unless in `apart`.

        Also returns the new node for each node of `paths`.
        """
        nodes, moved = _Numbers(), list[int]()
        members: dict[int, list[tuple[Label, int]]] = {}
        for parent, label, place in self.paths.keys:
            kin = self.group_paths[place] if place >= 0 and place not in apart else label
            moved.append(nodes[moved[parent] if parent >= 0 else -1, kin])
            members.setdefault(moved[-1], []).append((label, place))
        keys = []
        for (parent, kin), own in zip(nodes, members.values(), strict=True):  # type: ignore[misc]
            label, count = own[0][0], len(set(own))
            keys.append(
                (parent, Label(with_count(self.group_names[kin], count), MODULE) if count > 1 else label, -1)
            )
        number = np.array(moved, dtype=np.int64)
        return Grouping(keys, [number[group] for group in self.paths.group], self.paths.counted), number

    def group_path(self, place: int) -> str:
        return self.group_paths[place] if place >= 0 else self.module_path(place)

    def module_path(self, place: int) -> str:
        return self.places.paths[place] if place >= 0 else NOT_SELECTED if place == _LEFT_OUT else NO_MODULE

    def _number(self, numbers: _Numbers, run: RunCosts, name: str) -> Ints:
        tables, (code, names) = run.tables, run.names
        texts = [*names, INNER_CALLS, NOT_SELECTED, NO_OP, BETWEEN_OPS]
        op = np.where(run.op >= 0, take(code, run.op), np.where(tables.is_host, -1, -2))
        op = run.entries(op, left_out=-3, inner_call=-4)
        phase = run.entry_phases
        place = run.entries(take(self._top, self._place[run]), left_out=_LEFT_OUT)
        if name == "op":
            return numbers.of(texts.__getitem__, op)
        if name == "phase":
            return numbers.of(PHASES.__getitem__, phase)
        if name == "category":
            return numbers.of(
                [*CATEGORIES, NOT_SELECTED, NO_CATEGORY].__getitem__,
                run.entries(tables.column("category"), _LEFT_OUT),
            )
        if name == "module_class":
            classes = [*tables.texts(name), NOT_SELECTED, NO_MODULE]
            return numbers.of(classes.__getitem__, run.entries(tables.column(name), _LEFT_OUT))
        if name == "module":
            return numbers.of(lambda *key: key, place, phase)
        if name == "kernel":
            return numbers.of(
                [*names, NOT_SELECTED, HOST].__getitem__,
                run.entries(np.where(tables.is_work, code, -1), _LEFT_OUT),
            )
        if name == "shapes":
            shapes, known = take(tables.column("shapes"), run.op), [*tables.texts("shapes"), None]
            # A replay records no shapes, so a kernel that moved into a graph has none on either side.
            if run in self.graph_matches:
                shapes[self.graph_matches[run].is_moved] = -1
            shapes = run.entries(shapes, inner_call=-1)
            return numbers.of(lambda one, shape: (texts[one], known[shape]), op, shapes)
        # This is the finest grouping: by op, module and phase. The noise between runs is estimated from the
        # time differences of the groups that do the same work before and after the change.
        return numbers.of(lambda one, *key: (texts[one], *key), op, place, phase)

    @cached_property
    def paths(self) -> Grouping:
        """One tree for all runs: phase > module > op > kernel. Keys are (parent, label, module number)."""
        nodes = _Numbers({(-1, Label("all", GROUP), -1): 0})
        nodes.update({(0, Label(phase, GROUP), -1): node for node, phase in enumerate(PHASES, 1)})
        groups = [self._nodes(nodes, run) for run in self.runs]
        for run, group, rows, twins_node in self._replayed(groups):
            # A twin may have another name, so keep the kernel's own name and take only the twin's op.
            parents, (code, names) = np.array([key[0] for key in nodes]), run.names  # type: ignore[index]
            group[rows] = nodes.of(partial(_call_key, names, is_work=True), parents[twins_node], code[rows])
        counted = [run.is_call | (run.tables.is_work & (run.window >= 0)) for run in self.runs]
        return Grouping(list(nodes), groups, counted)

    def _nodes(self, nodes: _Numbers, run: RunCosts) -> Ints:
        tables, (code, names) = run.tables, run.names

        def home_key(place: int, phase: int) -> Hashable:
            chain = []
            while place >= 0:
                chain.append(place)
                place = self.places.parents[place]
            key: Hashable = (0, Label(PHASES[phase], GROUP), -1)
            for place in reversed(chain):
                key = (nodes[key], Label(self.places.paths[place], MODULE), place)
            return key

        home = nodes.of(home_key, run.entries(self._place[run]), run.entry_phases)
        is_member = (run.op == np.arange(len(tables))) | tables.is_work
        above = np.where(is_member & tables.is_host, take(run.op, tables.caller), run.op)
        above = np.where(take(home, above) == home[: len(tables)], above, -1)
        node = home.copy()
        for rows in levels(above):
            outer = np.where(above[rows] >= 0, node[above[rows]], home[rows])
            node[rows] = outer
            members = rows[is_member[rows]]
            node[members] = nodes.of(
                partial(_call_key, names), node[members], code[members], tables.is_work[members]
            )
        # An op called by its own alias or wrapper (`abs` in `absolute`) is counted in the outer op's node.
        is_inner = run.entries(np.zeros(len(tables), dtype=np.int8), inner_call=1) == 1
        return np.where(is_inner, run.entries(node[: len(tables)]), node)
