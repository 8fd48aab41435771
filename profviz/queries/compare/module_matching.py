"""Match the modules of several runs by their position in the model.

Recorded names are numbered, as in `Linear_3` or a `Sequential`'s `3`, so inserting one layer renames every
later one. Sibling modules are therefore aligned the way a text diff aligns lines.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from profviz.arrays.indexing import Ints
from profviz.tables.model import Tables
from profviz.tables.module_tree import module_classes, module_parents
from profviz.tables.schema import Kind, Phase
from profviz.tables.vocabulary.loop import MODULE_WRAPPERS

_MAX_ALIGNED_PAIRS = 1_000_000


@dataclass(eq=False)
class _Module:
    code: int
    path: str
    name: str
    module_class: str
    work: frozenset[tuple[str, str]]
    """The names and input shapes of the forward ops that the module runs directly."""
    children: list["_Module"] = field(default_factory=list)
    place: int = -1

    @property
    def is_named(self) -> bool:
        """True for a name like `fc`, which survives inserting a layer; False for `3` or `Linear_3`."""
        return not re.fullmatch(rf"(?:.*\.)?(?:{re.escape(self.module_class)}_)?\d+", self.name)


class Places:
    """Numbers the modules of several runs so that matching modules share a number, called a *place*."""

    def __init__(self, runs: Sequence[Tables]) -> None:
        self._classes = {
            path: name
            for run in runs
            for path, name in zip(run.texts("module"), module_classes(run), strict=True)
        }
        self.paths: list[str] = []
        """For each module number, the module's path in the first run that had it."""
        self.classes: list[str] = []
        self.parents: list[int] = []
        self._roots: list[_Module] = []

    def add(self, tables: Tables) -> Ints:
        """Match a run's modules to those of earlier runs, and return each module's shared number.

        After the run's own modules come those that it skipped, as `model.fc(x)` skips `model`.
        """
        own = tables.texts("module")
        above = {path[: dot.start()] for path in own for dot in re.finditer(r"\.", path)}
        # A numbered module of another run may be another one, and a root that is named for its class is too.
        skipped = {
            path: self._classes[path]
            for path in sorted(above.intersection(self._classes).difference(own))
            if not re.search(r"(?:^|[._])\d+(?:\.|$)", path)
        }
        roots, wrapped = _module_tree(tables, skipped)
        place = np.full(len(own) + len(skipped), -1, dtype=np.int64)
        pending = [(self._roots, roots, -1)]
        while pending:
            known, found, parent = pending.pop()
            matches, latest = _align(known, found), None
            # The new modules that follow each known one, or that come first.
            added = defaultdict[_Module | None, list[_Module]](list)
            for module in found:
                if (match := matches.get(module)) is None:
                    match = _Module(-1, module.path, module.name, module.module_class, module.work)
                    match.place = len(self.paths)
                    self.paths.append(module.path)
                    self.classes.append(module.module_class)
                    self.parents.append(parent)
                    added[latest].append(match)
                else:
                    latest = match
                place[module.code] = match.place
                pending.append((match.children, module.children, match.place))
            known[:] = [*added[None], *(one for module in known for one in (module, *added.get(module, ())))]
        for wrapper, inner in reversed(wrapped):
            place[wrapper] = place[inner]
        return place


def _module_tree(tables: Tables, skipped: dict[str, str]) -> tuple[list[_Module], list[tuple[int, int]]]:
    """The root modules, and a (wrapper, inner module) pair for each skipped wrapper, such as DDP."""
    paths = [*tables.texts("module"), *skipped]
    parent, code = module_parents(paths), tables.column("module")
    events = tables.events[["module", "module_class", "key", "shapes"]].assign(code=code)[code >= 0]
    is_forward_op = tables.of_kind(Kind.OP) & (tables.column("phase") == Phase.FORWARD)
    work: dict[int, set[tuple[str, str]]] = {}
    ops = events.loc[is_forward_op[code >= 0], ["code", "key", "shapes"]].drop_duplicates()
    for number, key, shapes in ops.itertuples(index=False):
        work.setdefault(number, set()).add((key, str(shapes)))
    modules: dict[int, _Module] = {}
    called = events.drop_duplicates("code")[["code", "module_class"]].itertuples(index=False)
    for number, module_class in (*called, *enumerate(skipped.values(), len(paths) - len(skipped))):
        name = paths[number].removeprefix(f"{paths[parent[number]]}." if parent[number] >= 0 else "")
        modules[number] = _Module(
            number, paths[number], name, str(module_class), frozenset(work.get(number, ()))
        )
    top = _Module(-1, "", "", "", frozenset())
    for number, module in modules.items():
        modules.get(int(parent[number]), top).children.append(module)
    wrapped = []
    for container in [top, *modules.values()]:
        for index, child in enumerate(container.children):
            while child.module_class in MODULE_WRAPPERS and len(child.children) == 1:
                wrapped.append((child.code, child.children[0].code))
                child = container.children[index] = child.children[0]
    return top.children, wrapped


def _align(known: list[_Module], found: list[_Module]) -> dict[_Module, _Module]:
    """Match sibling modules by attribute name, and the rest by the most similar order-preserving pairing."""
    by_name = {module.name: module for module in known if module.is_named}
    matches = {module: by_name[module.name] for module in found if module.name in by_name}
    taken = set(matches.values())
    known, found = [one for one in known if one not in taken], [one for one in found if one not in matches]
    unchanged = [(one.name, one.work) for one in known] == [(one.name, one.work) for one in found]
    if unchanged or len(known) * len(found) > _MAX_ALIGNED_PAIRS:
        by_name = {module.name: module for module in known}
        return matches | {module: by_name[module.name] for module in found if module.name in by_name}

    similarity = np.array([[_similarity(one, other) for other in found] for one in known])
    best = np.zeros((len(known) + 1, len(found) + 1))
    for row in range(len(known) * bool(found)):
        best[row + 1, 1:] = np.maximum.accumulate(np.maximum(best[row, 1:], best[row, :-1] + similarity[row]))
    row, column = len(known), len(found)
    while row and column:
        if best[row, column] == best[row - 1, column]:
            row -= 1
        elif best[row, column] == best[row, column - 1]:
            column -= 1
        else:
            row, column = row - 1, column - 1
            matches[found[column]] = known[row]
    return matches


def _similarity(one: _Module, other: _Module) -> float:
    """A score for matching two modules. It is 0 if they can't be the same module."""
    classes = [Counter(child.module_class for child in module.children) for module in (one, other)]
    shared = (classes[0] & classes[1]).total() / max(1, (classes[0] | classes[1]).total())
    if one.module_class != other.module_class:
        return shared if shared >= 0.5 else 0
    inner = [[child.work for child in module.children] for module in (one, other)]
    return 4 + shared + 2 * (one.work == other.work) + (inner[0] == inner[1]) + (one.name == other.name) / 4
