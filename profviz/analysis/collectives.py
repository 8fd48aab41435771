"""Which events are collectives, and the many ways in which their names and sizes are written."""

import re
from math import prod
from typing import Any

from profviz.tables.arrays import Mask
from profviz.tables.model import Tables
from profviz.tables.schema import Category
from profviz.tables.vocabulary.runtime import HOST_COLLECTIVE

POINT_TO_POINT = ("send", "recv")
# Some ranks leave these before others have come. Nobody can leave any other collective that early.
ROOTED = ("broadcast", "reduce", "gather", "scatter")
# A name that holds another comes before it.
_NAMES = ("all_reduce", "reduce_scatter", "all_gather", "all_to_all", "send_recv", "barrier")
# The serving engines' own kernels for an all-reduce, and the two exchanges of an expert layer.
_OTHER_SPELLINGS = dict.fromkeys(("crossdevicereduce", "quickreduce"), "all_reduce") | {
    "dispatch": "all_to_all",
    "combine": "all_to_all",
}
_NAMES_BY_LETTERS = {name.replace("_", ""): name for name in _NAMES} | _OTHER_SPELLINGS
_NAMES_BY_LETTERS |= {name: name for name in (*ROOTED, *POINT_TO_POINT)}
# torch writes a dtype as its ScalarType in a collective's metadata, and as its C++ type among the inputs.
_ITEM_BYTES = {
    1: r"byte|char|bool|(?:un)?signed char|q?u?int8|float8_\w+",
    2: r"half|bfloat16|short(?: int)?|uint16",
    4: r"float|int|uint32|qint32|complexhalf",
    8: r"double|long(?: long)?(?: int)?|uint64|complexfloat|complex<float>",
    16: r"complexdouble|complex<double>",
}


def is_collective(tables: Tables) -> Mask:
    """The events that last as long as a collective does: its kernels, or gloo's span on the host."""
    runs_one = tables.is_work | (tables.is_host & tables.named(HOST_COLLECTIVE))
    return tables.of_category(Category.COMMUNICATION) & runs_one


def known_name(text: str) -> str | None:
    """One spelling for `allreduce`, `all_reduce` and `ncclKernel_AllReduce_RING_LL_Sum_float`."""
    letters = text.lower().replace("_", "")
    return next((name for spelling, name in _NAMES_BY_LETTERS.items() if spelling in letters), None)


def count_of(value: Any) -> int:
    """A count, which some writers quote; -1 for anything else."""
    return int(value) if str(value).isdecimal() and len(str(value)) < 16 else -1


def bytes_of(count: int, dtype: Any) -> int:
    """-1 if the count or the dtype is unknown."""
    text = str(dtype).lower().removeprefix("c10::")
    sizes = (size for size, pattern in _ITEM_BYTES.items() if count >= 0 and re.fullmatch(pattern, text))
    return next((count * size for size in sizes), -1)


def input_bytes(shapes: Any, types: Any) -> int:
    """The size of an op's recorded inputs; -1 if any is unknown."""
    try:
        sizes = [
            bytes_of(count_of(prod(map(int, shape))), dtype)
            for shape, dtype in zip(shapes, types, strict=True)
        ]
    except (TypeError, ValueError, OverflowError):
        return -1
    return sum(sizes) if min(sizes, default=-1) >= 0 else -1
