"""From an event to the call that it stands for, or to the reason why that can't be rebuilt."""

from contextlib import suppress
from typing import Any

import numpy as np

from profviz.arrays.indexing import Ints
from profviz.queries.repro.binding import best_schema, bind
from profviz.queries.repro.call import Call, Tensor, Unbuildable
from profviz.queries.repro.placement import place
from profviz.queries.repro.recorded_inputs import recorded_inputs
from profviz.queries.repro.surroundings import Surroundings, args_at, name_at
from profviz.queries.repro.tensor_lists import with_lists
from profviz.queries.repro.valid_values import limit_values
from profviz.tables.model import Tables
from profviz.tables.schema import Kind
from profviz.tables.vocabulary.op_schemas import schemas_of, schemas_version

_MAX_ALTERNATIVES, _MAX_NAME = 8, 80


def rebuild(tables: Tables, row: int) -> Call:
    """The call of the op at `row`, or of the op that launched it. Raises a `ValueError` that says why not."""
    op = int(tables.launching_op[row]) if tables.is_work[row] else row
    if op < 0:
        raise ValueError(f"{_label(tables, row)} can't be rebuilt: the trace has no op that launched it.")
    try:
        return call_at(tables, op)
    except Unbuildable as reason:
        subject = _label(tables, op) + (", which launched it," if op != row else "")
        raise ValueError(f"{subject} can't be rebuilt: {reason}.{_alternative(tables, op)}") from None


def call_at(tables: Tables, row: int) -> Call:
    name = name_at(tables, row)
    if tables.column("kind")[row] != Kind.OP or not (schemas := schemas_of(name)):
        raise Unbuildable(_why_unknown(name))
    args = args_at(tables, np.array([row]))[0]
    inputs, around = recorded_inputs(args), Surroundings(tables, row)
    if (inner := _after_autocast(around, name, args)) is not None:
        call = call_at(tables, inner)
        call.assume("It ran under autocast. These are its inputs after the cast, which is not timed.")
        call.is_inferred = True
        return call
    call = Call(best_schema(schemas, inputs))
    bind(call, with_lists(call, inputs, around), has_scalars="Concrete Inputs" in args)
    if any(isinstance(one.value, Tensor) and one.value.strides is None for one in inputs):
        call.assume("Strides were not recorded, so the tensors are contiguous.")
    limit_values(call)
    place(call, around)
    return call


def _after_autocast(around: Surroundings, name: str, args: dict[str, Any]) -> int | None:
    """Autocast casts an op's inputs, and then calls the op again."""
    rows = around.children(name)
    if len(rows) != 1 or not len(around.children("aten::to")):
        return None
    inner = args_at(around.tables, rows)[0]
    is_cast = (
        inner.get("Input Dims") == args.get("Input Dims") and inner.get("Input type") != args["Input type"]
    )
    # Autocast is off in the inner call. Without this test, a damaged trace could nest calls without end.
    is_last = not len(around.children("aten::to", int(rows[0]))) or not len(
        around.children(name, int(rows[0]))
    )
    return int(rows[0]) if is_cast and is_last else None


def _why_unknown(name: str) -> str:
    if name.startswith("aten::"):
        return f"it is not among the ops of torch {schemas_version()} that a script can call"
    if name.startswith(("triton_", "cpp_fused")):
        return "torch.compile generated it, and a trace does not hold its code"
    return "only torch's own aten ops can be, and it is not one"


def _alternative(tables: Tables, row: int) -> str:
    """A sentence that names a costly op inside this one, or else its caller, if that can be rebuilt."""
    inside = Surroundings(tables, row).inside
    inside = inside[(tables.column("kind")[inside] == Kind.OP) & (tables.column("shapes")[inside] >= 0)]
    order = np.lexsort([-tables.column(name)[inside] for name in ("self_ns", "self_device_ns")])
    # On a GPU, the views and allocations inside an op that launches its own kernels are not its work.
    has_own_work = tables.column("self_device_ns")[row] > 0
    choices: list[tuple[Ints, str]] = [
        (inside[order][: 0 if has_own_work else _MAX_ALTERNATIVES], "which it calls"),
        (tables.parent[[row]], "which calls it"),
    ]
    for rows, relation in choices:
        for other in rows[rows >= 0].tolist():
            with suppress(Unbuildable):
                call_at(tables, other)
                return f" Try {_label(tables, other)}, {relation}."
    return ""


def _label(tables: Tables, row: int) -> str:
    name = name_at(tables, row)
    return f"{name[:_MAX_NAME]}{'…' * (len(name) > _MAX_NAME)} (event {tables.events.index[row]})"
