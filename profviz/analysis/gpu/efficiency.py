"""How fast the arithmetic ran: FLOPs from recorded shapes, over the time that they took."""

import json
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from profviz.analysis.gpu.flops import FORMULAS, WITH_VALUES, WRAPPERS, Call, count_flops
from profviz.analysis.modules import NO_MODULE, module_parents
from profviz.analysis.steps import mean_step
from profviz.tables.arrays import Array, Ints, Mask, group_numbers, mask_of, nullable, sum_by, take
from profviz.tables.forest import nearest, nearest_above, subtree_sums
from profviz.tables.model import Tables
from profviz.tables.schema import Kind, Phase
from profviz.tables.vocabulary.autograd import CONVOLUTION_NODE
from profviz.tables.vocabulary.ops import CONVOLUTION_BACKWARD

_GROUPINGS = {"op": ["key"], "module": ["module"], "shapes": ["key", "shapes"]}


class _Values(msgspec.Struct):
    text: msgspec.Raw = msgspec.field(name="Concrete Inputs", default=msgspec.Raw(b"[]"))


def efficiency_frame(tables: Tables, by: str = "op", per_step: bool = False) -> pd.DataFrame:
    """FLOPs, time and TFLOP/s, the most time first. A module includes its submodules."""
    if by not in _GROUPINGS:
        raise ValueError(f"by={by!r} must be one of {', '.join(map(repr, _GROUPINGS))}.")
    counted, steps = mean_step(tables, _counted(tables), per_step)
    rows = np.flatnonzero(counted)
    flops, time_ns, phase = _flops(tables, rows), _time_ns(tables, rows), tables.column("phase")[rows]
    known, timed = flops >= 0, time_ns >= 0
    group, parent, index = _groups(tables, rows, by)

    def total(values: Array, chosen: Mask) -> Ints:
        return subtree_sums(parent, sum_by(group[chosen], values[chosen], len(index)))

    def count(chosen: Mask) -> Ints:
        return total(chosen, chosen)

    def measured(values: Ints, chosen: Mask) -> Any:
        """Missing where there were calls and none has a value."""
        missing = (count(chosen) > 0) & (count(chosen & (values >= 0)) == 0)
        return nullable(total(values, chosen & (values >= 0)), missing)

    every = np.ones(len(rows), dtype=bool)
    phases = {"": every, "forward_": phase == Phase.FORWARD, "backward_": phase == Phase.BACKWARD}
    sums = pd.DataFrame(
        {
            "calls": count(every),
            "unknown_calls": count(~known),
            "time_ns": measured(time_ns, every),
            **{f"{prefix}flops": measured(flops, chosen) for prefix, chosen in phases.items()},
        },
        index=index,
    )
    if by == "module":
        own = sum_by(group[known], flops[known], len(index))
        sums["self_flops"] = nullable(own, mask_of(group, len(index)) & ~mask_of(group[known], len(index)))
    frame = sums if steps is None else sums / steps
    for prefix, chosen in phases.items():
        rated = chosen & known & timed
        frame[f"{prefix}tflops_per_s"] = rate(total(flops, rated), total(time_ns, rated)) / 1000
    return frame[frame["calls"] > 0].sort_values(["time_ns", "flops"], ascending=False, kind="stable")


def rate(amount: Array, time_ns: Array) -> Array:
    """Billions a second; NaN where no time was measured."""
    rates: Array = np.divide(amount, time_ns, out=np.full(len(amount), np.nan), where=time_ns > 0)
    return rates


def _counted(tables: Tables) -> Mask:
    """The ops whose FLOPs are counted, none of them inside another.

    They are the outermost ops that do arithmetic themselves, and wrappers under which no such op was
    recorded.
    """
    # While compiling, ops run on tensors that have no data.
    is_known = tables.of_kind(Kind.OP) & tables.where("key", FORMULAS.__contains__)
    is_known &= tables.column("phase") != Phase.COMPILE
    rows = np.flatnonzero(is_known)
    above = nearest_above(tables.parent, is_known)[rows]
    parent = np.where(above >= 0, np.searchsorted(rows, above), -1)
    counts = ~(tables.where("key", WRAPPERS.__contains__)[rows] & mask_of(parent, len(rows)))
    return mask_of(rows[counts & (nearest_above(parent, counts) < 0)], len(tables))


def _flops(tables: Tables, rows: Ints) -> Ints:
    """The FLOPs of each row, or -1. The formula runs once for each distinct call."""
    key, shapes = tables.column("key")[rows], tables.column("shapes")[rows]
    needy = np.flatnonzero(tables.where("key", WITH_VALUES.__contains__)[rows] & (shapes >= 0))
    values, output = np.full(len(rows), -1), np.full(len(rows), -1)
    texts = tables.args.texts(tables.column("args_row")[rows[needy]])
    found = msgspec.json.decode(b"[" + b",".join(texts) + b"]", type=list[_Values])
    values[needy], value_texts = pd.factorize(np.array([bytes(args.text) for args in found], dtype=object))
    if b"[]" in value_texts.tolist():
        output[needy] = _output_shapes(tables, rows[needy])

    group, first = group_numbers(key, shapes, values, output)
    keys, shape_texts, flops = tables.texts("key"), [*tables.texts("shapes"), ""], []
    settings = [*map(_parsed, value_texts), []]
    for at in first.tolist():
        result = next(filter(None, reversed(_parsed(shape_texts[output[at]]))), None)
        call = Call(_parsed(shape_texts[shapes[at]]), settings[values[at]], result)
        count = count_flops(keys[key[at]], call)
        flops.append(-1 if count is None else count)
    return np.array(flops, dtype=np.int64)[group]


def _parsed(text: str | bytes) -> list[Any]:
    try:
        value = json.loads(text)
    except ValueError:
        return []
    return value if isinstance(value, list) else []


def _output_shapes(tables: Tables, rows: Ints) -> Ints:
    """The shape of each convolution's result, for old files that don't record its stride.

    The result has the shape of the gradient that its backward node is given.
    """
    shapes, parent = tables.column("shapes"), tables.parent
    output = np.full(len(tables), -1, dtype=np.int64)
    if len(tables.links):
        forward, node = (
            tables.rows_of(tables.links[name].to_numpy()) for name in ("forward_id", "backward_id")
        )
        call = take(nearest(parent, mask_of(rows, len(tables))), forward)
        linked = (call >= 0) & take(tables.named(CONVOLUTION_NODE), node, False)
        output[call[linked]] = shapes[node[linked]]
    # The op that asks for a weight's gradient has the weight as its last tensor.
    in_backward = take(tables.named(CONVOLUTION_BACKWARD), parent[rows], False)
    output[rows[in_backward]] = shapes[parent[rows[in_backward]]]
    return output[rows]


def _time_ns(tables: Tables, rows: Ints) -> Ints:
    """The time of each call where it ran, or -1. Launching a kernel says nothing of the kernel's speed."""
    if not tables.device_measured and not tables.meta.get("sync"):
        return np.full(len(rows), -1, dtype=np.int64)
    worker, device_ns = tables.column("worker"), tables.column("device_ns")[rows]
    has_gpu = mask_of(worker[tables.is_work], len(tables.texts("worker")))[worker[rows]]
    return np.where(has_gpu, np.where(device_ns > 0, device_ns, -1), tables.column("dur_ns")[rows])


def _groups(tables: Tables, rows: Ints, by: str) -> tuple[Ints, Ints, pd.Index]:
    """Each row's group, each group's parent, and the groups' labels."""
    if by == "module":
        paths = [*tables.texts("module"), NO_MODULE]
        module, no_module = tables.column("module")[rows].astype(np.int64), len(paths) - 1
        group = np.where(module < 0, no_module, module)
        return group, module_parents(paths), pd.Index(paths, dtype="str", name="module")
    group, first = group_numbers(*(tables.column(name)[rows] for name in _GROUPINGS[by]))
    labels = tables.events[_GROUPINGS[by]].iloc[rows[first]].astype("str")
    return group, np.full(len(first), -1), labels.set_index(_GROUPINGS[by]).index
