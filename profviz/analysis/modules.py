"""Time by module."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from profviz.analysis.steps import mean_step
from profviz.tables.arrays import Ints, Mask, nullable, sum_by
from profviz.tables.forest import subtree_sums
from profviz.tables.model import Tables
from profviz.tables.schema import Phase
from profviz.tables.vocabulary.compiler import COMPILED_FORWARD

NO_MODULE = "(no module)"


def module_parents(paths: Sequence[str]) -> Ints:
    """Each path's closest enclosing path. A ModuleList is never called, so it is never listed."""
    index = {path: number for number, path in enumerate(paths)}

    def parent(path: str) -> int:
        while path := path.rpartition(".")[0]:
            if path in index:
                return index[path]
        return -1

    return np.array([parent(path) for path in paths], dtype=np.int64)


def compiled_modules(tables: Tables) -> set[str]:
    """The modules that run a compiled graph, in which other modules leave no calls."""
    paths, module = tables.texts("module"), tables.column("module")
    codes = np.unique(module[tables.named(COMPILED_FORWARD) & (module >= 0)])
    return {paths[code] for code in codes.tolist()}


def modules_frame(tables: Tables, per_step: bool = False) -> pd.DataFrame:
    """Modules in the order of their first call, then what ran in forward or backward outside any."""
    paths = [*tables.texts("module"), NO_MODULE]
    parent, no_module_row = module_parents(paths), len(paths) - 1
    module, phase = tables.column("module").astype(np.int64), tables.column("phase")
    module = np.where(module < 0, no_module_row, module)
    counted, steps = mean_step(tables, np.ones(len(tables), dtype=bool), per_step)

    def own(rows: Mask, values: Ints) -> Ints:
        return sum_by(module[rows & counted], values[rows & counted], len(paths))

    self_ns = tables.column("self_ns")
    sums = {
        f"{code.name.lower()}{suffix}": own(rows & (phase == code), self_ns)
        for suffix, rows in (("_ns", tables.is_host), ("_device_ns", tables.is_work))
        for code in (Phase.FORWARD, Phase.BACKWARD)
    }
    columns = {name: subtree_sums(parent, values) for name, values in sums.items()}
    columns |= {f"self_{name}": values for name, values in sums.items()}
    unmeasured = np.full(len(paths), not tables.device_measured)
    # Recomputing a checkpoint and tracing for the compiler call modules too.
    is_called = tables.column("is_module") & ~np.isin(phase, (Phase.BACKWARD, Phase.COMPILE))
    frame = pd.DataFrame(
        {
            "calls": own(is_called, np.ones(len(tables), dtype=np.int8)),
            **{
                name: nullable(values, unmeasured) if "device" in name else values
                for name, values in columns.items()
            },
        },
        index=pd.Index(paths, dtype="str", name="module"),
    )
    if steps is not None:
        frame = frame / steps
    ran = tables.events.loc[phase != Phase.COMPILE, ["module", "module_class"]]
    first = ran.dropna(subset="module").drop_duplicates("module").astype("str")
    frame["module_class"] = first.set_index("module")["module_class"]
    has_rest = len(first) > 0 and any(values[-1] for values in sums.values())
    return frame.loc[[*first["module"], *([NO_MODULE] if has_rest else [])]]
