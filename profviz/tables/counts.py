"""`CountTables`: one run of callgrind, as a graph of functions and calls."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from profviz.tables.arrays import Ints

INSTRUCTIONS = "instructions"
"""The metric that callgrind calls `Ir`."""
NOISY_IN_TORCH = "dictobject.c:lookdict_unicode"
"""torch's `denoise` drops every `file:function` that holds this."""

_MAX_LABEL = 80
_TOKEN = re.compile(r"operator(?:\(\)|\[\]|[-<>=]+)|\w+|.", re.DOTALL)


class Function(NamedTuple):
    name: str
    """As recorded. callgrind adds `'2` to a function that is already on the stack."""
    library: str
    """The object's file name; empty if unknown."""

    @property
    def key(self) -> str:
        return re.sub(r"'\d+$", "", self.name)


UNATTRIBUTED = Function("(not attributed)", "")


@lru_cache(maxsize=1 << 16)
def function_label(name: str) -> str:
    """A C++ name without its return type, arguments and template arguments, safe to print."""
    kept, depth = [], 0
    for token in _TOKEN.findall(name.replace("(anonymous namespace)::", "").partition("@")[0]):
        depth += token in ("<", "(", "[")
        if depth == 0:
            kept.append(token)
        depth -= depth > 0 and token in (">", ")", "]")
    words = [word for word in "".join(kept).replace("operator ", "operator\0").split() if word != "const"]
    label = re.sub(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]", " ", words[-1] if words else name)
    return label if len(label) <= _MAX_LABEL else "…" + label[1 - _MAX_LABEL :]


def library_of(path: str) -> str:
    return "" if path == "???" else path.rpartition("/")[2]


class Calls(NamedTuple):
    """One entry for each caller and callee, which are positions in `functions`."""

    caller: Ints
    callee: Ints
    times: Ints
    cost: Ints
    """A column for each metric: all that ran in those calls."""

    @classmethod
    def none(cls, metrics: int) -> "Calls":
        empty = np.zeros(0, dtype=np.int64)
        return cls(empty, empty, empty, empty.reshape(0, metrics))


@dataclass(frozen=True, eq=False)
class CountTables:
    """Never changed once built. Costs have a row for each function and a column for each metric."""

    metrics: list[str]
    functions: list[Function]
    measured: Ints
    """Self cost as recorded."""
    own: Ints
    """Self cost after filters. A baseline can take it below 0."""
    noisy: Ints
    """The part of `own` that torch's `denoise` drops."""
    calls: Calls
    counts_calls: bool = False
    """Whether `calls.times` holds only the calls that were measured."""
    inclusive: Ints | None = None
    """From a source without calls: the cost with callees, -1 where unknown."""
    iterations: int | None = None
    baseline: "CountTables | None" = None
    libraries: tuple[str, ...] | None = None
    """What a filter has kept."""
    settings: dict[str, str] = field(default_factory=dict)
    faults: tuple[str, ...] = ()
