"""The dtype names that torch records, and the sizes in bytes of tensors that have them."""

import re
from functools import lru_cache
from math import prod
from typing import Any

# torch names a dtype by its ScalarType in a collective's metadata, but by its C++ type in an op's inputs.
_ITEM_BYTES = {
    1: r"byte|char|bool|(?:un)?signed char|q?u?int8|float8_\w+",
    2: r"half|bfloat16|short(?: int)?|uint16",
    4: r"float|int|uint32|qint32|complexhalf",
    8: r"double|long(?: long)?(?: int)?|uint64|complexfloat|complex<float>",
    16: r"complexdouble|complex<double>",
}
_NAMES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "int": "int32",
    "unsigned char": "uint8",
    "long int": "int64",
    "long": "int64",
    "long long": "int64",
    "short int": "int16",
    "signed char": "int8",
}
# By the number that torch records for a `dtype` argument. Quantized and packed dtypes are left out.
SCALAR_TYPES = {
    **dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"))),
    **dict(enumerate(("complex32", "complex64", "complex128", "bool"), 8)),
    15: "bfloat16",
    **dict(enumerate(("float8_e5m2", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz"), 23)),
    **dict(enumerate(("uint16", "uint32", "uint64"), 27)),
}
_TORCH_DTYPES = {
    **{name: name for name in SCALAR_TYPES.values()},
    **_NAMES,
    **dict.fromkeys(("long long int", "__int64"), "int64"),
    **dict.fromkeys(("long unsigned int", "unsigned long", "unsigned long long"), "uint64"),
    **dict.fromkeys(("short unsigned int", "unsigned short"), "uint16"),
    "unsigned int": "uint32",
    "short": "int16",
    "complex<float>": "complex64",
    "complex<double>": "complex128",
}


def torch_dtype(recorded: str) -> str | None:
    """The attribute of `torch` for the recorded type of an op's input, or None if it is not known."""
    return _TORCH_DTYPES.get(recorded.lower().removeprefix("struct ").removeprefix("c10::"))


def dtype_name(dtype: Any) -> str:
    """The dtype's Python name. All float8 variants run at the same speed, so they share one name."""
    text = str(dtype).lower().removeprefix("c10::")
    return "float8" if text.startswith("float8") else _NAMES.get(text, text)


def count_of(value: Any) -> int:
    """Parse a count, which some traces store as a string. Returns -1 for anything else."""
    return int(value) if str(value).isdecimal() and len(str(value)) < 16 else -1


def bytes_of(count: int, dtype: Any) -> int:
    """The size of `count` elements, or -1 if the count or the dtype is unknown."""
    size = _item_bytes(str(dtype))
    return count * size if count >= 0 and size else -1


@lru_cache(maxsize=256)
def _item_bytes(dtype: str) -> int:
    text = dtype.lower().removeprefix("c10::")
    return next((size for size, pattern in _ITEM_BYTES.items() if re.fullmatch(pattern, text)), 0)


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
