"""Rank the calls that are worth a script, and choose a typical one among repeated calls."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd
from msgspec.structs import astuple

from profviz.arrays.indexing import Ints, Mask
from profviz.queries.repro.call import Call, Unbuildable
from profviz.queries.repro.rebuild import call_at
from profviz.queries.repro.recorded_inputs import INPUT_KEYS
from profviz.tables.model import Tables
from profviz.tables.schema import Kind
from profviz.tables.vocabulary.op_schemas import schemas_of

# The arguments that tell calls apart, as text. Parsing those of every call would take seconds.
_Inputs = msgspec.defstruct(
    "_Inputs",
    [
        (f"f{at}", msgspec.Raw, msgspec.field(name=key, default=msgspec.Raw()))
        for at, key in enumerate(INPUT_KEYS)
    ],
)


class EqualCalls(NamedTuple):
    call: Call
    typical: int
    """The row that `call` was rebuilt from."""
    rows: Ints


def costliest_groups(tables: Tables, among: Mask) -> Iterator[Ints]:
    """The rows of each name and shapes, by falling self time: on the device first, and then on the host."""
    rows = np.flatnonzero(among)
    keys, costs = ["name", "shapes"], ["self_device_ns", "self_ns"]
    calls = pd.DataFrame({name: tables.column(name)[rows] for name in [*keys, *costs, "dur_ns"]})
    # A kernel's time is its duration.
    calls["self_device_ns"] = calls["self_device_ns"].where(tables.is_host[rows], calls["dur_ns"])
    groups = calls.groupby(keys)
    number = groups.ngroup().to_numpy()
    for one in groups[costs].sum().reset_index().sort_values(costs, ascending=False, kind="stable").index:
        yield rows[number == one]


def typical_row(tables: Tables, rows: Ints) -> int:
    """The call of median time. The longest is often the first, which pays for warm-up."""
    order = np.lexsort([tables.column(name)[rows] for name in ("dur_ns", "device_ns")])
    return int(rows[order[(len(rows) - 1) // 2]])


def costliest_calls(tables: Tables, among: Mask, most: int) -> Iterator[EqualCalls]:
    """Try the `most` costliest distinct calls of aten ops, and give those that can be rebuilt."""
    is_known = tables.of_kind(Kind.OP) & tables.where("name", schemas_of) & (tables.column("shapes") >= 0)
    groups = [rows for _, rows in zip(range(most), costliest_groups(tables, among & is_known), strict=False)]
    if not groups:
        return
    every = np.concatenate(groups)
    inputs = dict(
        zip(every.tolist(), tables.args.decoded(tables.column("args_row")[every], _Inputs), strict=True)
    )
    # Copies to and from a GPU have equal inputs, and only their work tells them apart.
    work = np.flatnonzero(tables.of_kind(Kind.MEMCPY))
    copy = dict(zip(tables.launching_op[work].tolist(), tables.column("name")[work].tolist(), strict=True))
    on_device, equal = tables.column("device_ns") > 0, defaultdict(list)
    for number, rows in enumerate(groups):
        for row in rows.tolist():
            equal[number, on_device[row], copy.get(row), *map(bytes, astuple(inputs[row]))].append(row)
    for _, members in zip(range(most), equal.values(), strict=False):
        row = typical_row(tables, np.array(members))
        with suppress(Unbuildable):
            call = call_at(tables, row)
            yield EqualCalls(call, row, np.array([row] if call.is_inferred else members))
