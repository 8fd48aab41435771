"""The shapes that ops get, and the batch's shape, taken from the model's first op in each step."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from profviz.arrays.indexing import Mask
from profviz.tables.args import parse_list
from profviz.tables.model import Tables
from profviz.tables.schema import Phase
from profviz.tables.vocabulary.ops import ATEN, BATCH_INPUT, MODEL_OP
from profviz.time.mean_step import slowest_worker_events

# A CUDA graph hides the ops of a compiled model, but the call of the compiled graph still has its inputs.
_COMPILED_CALL = "CompiledFunction"
# These ops take a weight right after the batch, and its shape tells one layer from another.
_WITH_WEIGHT = (f"{ATEN}linear", f"{ATEN}conv", f"{ATEN}addmm")


def batch_shapes(tables: Tables) -> set[tuple[str, tuple[int, ...]]]:
    """The distinct (first layer, input shape) pairs in the averaged steps. Empty without recorded shapes."""
    is_op = tables.named(f"{MODEL_OP}|{_COMPILED_CALL}$") & (tables.column("phase") == Phase.FORWARD)
    rows = np.flatnonzero(is_op & tables.is_host & slowest_worker_events(tables))
    firsts = rows[np.unique(tables.column("step")[rows], return_index=True)[1]]
    found = set()
    for key, text in tables.events[["key", "shapes"]].iloc[firsts].dropna().drop_duplicates().to_numpy():
        shapes = parse_list(text)
        inputs = _without_parameters(tables, shapes) if key == _COMPILED_CALL else shapes[BATCH_INPUT[key] :]
        if inputs and isinstance(inputs[0], list) and all(isinstance(size, int) for size in inputs[0]):
            found.add((f"{key} {inputs[1:2]}" if key.startswith(_WITH_WEIGHT) else key, tuple(inputs[0])))
    return found


def _without_parameters(tables: Tables, shapes: list[object]) -> list[object]:
    """A compiled graph also takes the parameters, whose shapes are those of the accumulated gradients."""
    texts = tables.events["shapes"][tables.named(".*AccumulateGrad$")].dropna().unique()
    parameters = [shape for text in texts for shape in parse_list(text)]
    return [shape for shape in shapes if shape and shape not in parameters]


def with_shapes(tables: Tables, events: Mask, test: Callable[[list[Any]], bool]) -> Mask:
    """Those `events` whose shapes pass. Only theirs are parsed, since a growing sequence makes very many."""
    shapes, texts = tables.column("shapes"), [*tables.texts("shapes"), ""]
    return events & np.isin(
        shapes, [code for code in pd.unique(shapes[events]) if test(parse_list(texts[code]))]
    )
