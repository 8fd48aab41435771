"""Which events `Trace.select` keeps."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from profviz.tables.arrays import Mask, mask_of, take
from profviz.tables.forest import nearest
from profviz.tables.model import Tables
from profviz.tables.schema import CATEGORIES, PHASES


def selected_rows(
    tables: Tables,
    *,
    steps: int | Iterable[int] | None = None,
    phase: str | Iterable[str] | None = None,
    category: str | Iterable[str] | None = None,
    module: str | Iterable[str] | None = None,
    worker: str | int | Iterable[str | int] | None = None,
    between_ns: tuple[float | None, float | None] | None = None,
    under: int | Iterable[int] | None = None,
) -> Mask:
    keep = np.ones(len(tables), dtype=bool)
    if steps is not None:
        keep &= np.isin(tables.column("step"), _known("step", _listed(steps), [*tables.steps["step"], -1]))
    if phase is not None:
        keep &= tables.where("phase", set(_known("phase", _listed(phase), PHASES)).__contains__)
    if category is not None:
        categories = _known("category", _listed(category), CATEGORIES)
        keep &= tables.where("category", set(categories).__contains__)
    if worker is not None:
        workers = _known("worker", [str(one) for one in _listed(worker)], tables.texts("worker"))
        keep &= tables.where("worker", set(workers).__contains__)
    if module is not None:
        keep &= np.logical_or.reduce([in_module(tables, one) for one in _listed(module)], initial=False)
    if between_ns is not None:
        first, last = between_ns
        first, last = -np.inf if first is None else first, np.inf if last is None else last
        if first > last:
            raise ValueError(f"between_ns={between_ns!r} ends before it starts.")
        start_ns = tables.column("start_ns")
        keep &= (start_ns < last) & ((tables.end_ns > first) | (start_ns >= first))
    if under is not None:
        keep &= _under(tables, _listed(under))
    return keep


def _under(tables: Tables, ids: list[Any]) -> Mask:
    if others := [one for one in ids if not isinstance(one, Integral)]:
        raise TypeError(f"under takes event ids, not {others[0]!r}.")
    # -1 is how the frames say "none", so a column of ids can be passed as it is.
    wanted = np.array([one for one in ids if one != -1], dtype=np.int64)
    rows = tables.rows_of(wanted)
    if (rows < 0).any():
        raise ValueError(f"The trace has no event with id {wanted[rows < 0][0]}.")
    found, rows = np.zeros(len(tables), dtype=bool), np.unique(rows)
    while len(rows):
        # A call that sticks out of its caller, as on ROCm, has that and the span around it above it.
        for parent in (tables.parent, tables.caller):
            found |= nearest(parent, mask_of(rows, len(tables))) >= 0
        rows = np.flatnonzero(take(found, tables.cause, False) & ~found)
    return found


def in_module(tables: Tables, module: str) -> Mask:
    """A module and its submodules. A name that starts no path is looked for anywhere in them."""
    rows = tables.where("module", lambda path: f"{path}.".startswith(f"{module}."))
    if not rows.any():
        rows = tables.where("module", lambda path: f".{module}." in f".{path}.")
    if not rows.any():
        hint = (
            "trace.modules() lists them" if tables.texts("module") else "it has none: record with_stack=True"
        )
        raise ValueError(f"The trace has no module {module!r}; {hint}.")
    return rows


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | Integral) else list(value)


def _known(what: str, wanted: list[Any], choices: list[Any]) -> list[Any]:
    """Asking only for what isn't there is a mistake. A range that reaches past the end is not."""
    unknown = [one for one in wanted if one not in choices]
    if unknown and (what != "step" or len(unknown) == len(wanted)):
        listed = [str(choice) for choice in dict.fromkeys(choices) if choice != -1]
        plural = "categories" if what == "category" else f"{what}s"
        shown = (
            ", ".join(listed if len(listed) <= len(CATEGORIES) else [*listed[:3], "...", listed[-1]])
            or "none"
        )
        raise ValueError(f"The trace has no {what} {unknown[0]!r}. Its {plural}: {shown}.")
    return wanted
