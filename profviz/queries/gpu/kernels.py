"""`trace.kernels()`: GPU time by kernel name."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from profviz.arrays.indexing import Ints, Mask, group_numbers, sum_by
from profviz.arrays.pandas_versions import STR
from profviz.queries.ops import aggregate
from profviz.tables.args import parse_json
from profviz.tables.model import Tables
from profviz.time.mean_step import mean_step, measured_in


def listed_work(tables: Tables) -> Mask:
    """The GPU's work, without what was queued before the first step, which the summary leaves out too."""
    found: Mask = tables.is_work & ~tables.column("is_earlier")
    return found


def kernels_frame(tables: Tables, by: Sequence[str] = (), per_step: bool = False) -> pd.DataFrame:
    return _kernels(tables, by, per_step)[0]


def kernels_with_launches(tables: Tables, by: Sequence[str] = (), per_step: bool = False) -> pd.DataFrame:
    """`kernels_frame` plus the launch configuration of each kernel's longest run, which is slow to parse."""
    frame, longest = _kernels(tables, by, per_step)
    parsed = map(parse_json, tables.args.texts(tables.column("args_row")[longest]))
    found = [args if isinstance(args, dict) else {} for args in parsed]

    def numbers(*keys: str) -> pd.Series:
        return pd.Series([_number(args, keys) for args in found], index=frame.index, dtype="Float64")

    return frame.assign(
        registers=numbers("registers per thread").round().astype("Int64"),
        grid=pd.array([json.dumps(args["grid"]) if "grid" in args else None for args in found], dtype=STR),
        occupancy=numbers("est. achieved occupancy %", "theoretical occupancy %") / 100,
    )


def _number(args: dict[str, Any], keys: Sequence[str]) -> float | None:
    values = (args.get(key) for key in keys)
    return next((one for one in values if isinstance(one, int | float) and abs(one) < 2**53), None)


def _kernels(tables: Tables, by: Sequence[str], per_step: bool) -> tuple[pd.DataFrame, Ints]:
    """Return the table of kernels, and the event index of each kernel's longest execution."""
    tables = measured_in(tables, per_step)
    chosen, steps = mean_step(tables, listed_work(tables), per_step)
    rows, events = np.flatnonzero(chosen), tables.events
    op, ns = tables.launching_op[rows], tables.column("dur_ns")[rows]
    work = events[events.columns.intersection(["name", "kind", "category", *by])].iloc[rows]
    work = work.assign(
        op=events["key"].array.take(op, allow_fill=True),
        # A kernel records no shapes, so use the input shapes of the op that launched it.
        shapes=events["shapes"].array.take(op, allow_fill=True),
        calls=1,
        total_ns=ns,
    )
    keys = [work[name] for name in dict.fromkeys(["name", *by])]
    frame = aggregate(work[["calls", "total_ns"]], keys, steps)
    group = work.groupby(keys, observed=True, dropna=False).ngroup().to_numpy()

    def heaviest(weight: Ints) -> Ints:
        """For each row of the table, the position of its kernel execution with the largest `weight`."""
        most, last = np.full((2, len(frame)), np.iinfo(np.int64).min)
        np.maximum.at(most, group, weight)
        ties = np.flatnonzero(weight == most[group])
        np.maximum.at(last, group[ties], ties)
        found: Ints = last
        return found

    def main(name: str) -> pd.Series:
        """For each group, the value of column `name` that accounts for the most time."""
        codes = work[name].cat.codes.to_numpy()
        value, first = group_numbers(group, codes)
        weight = np.where(codes < 0, -1, sum_by(value, ns, len(first))[value])
        return work[name].iloc[heaviest(weight)].set_axis(frame.index)

    frame.insert(2, "op", main("op").astype(STR))
    frame.insert(3, "kind", main("kind"))
    frame["category"] = main("category")
    order = np.argsort(-frame["total_ns"].to_numpy(), kind="stable")
    # Drop columns that are also index levels, because `reset_index` would fail on the duplicate name.
    return frame.drop(columns=[name for name in by if name in frame]).iloc[order], rows[heaviest(ns)][order]
