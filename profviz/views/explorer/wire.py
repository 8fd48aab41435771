"""The wire format: an answer is JSON, with its arrays beside it as binary buffers."""

from typing import Any, TypeAlias

import numpy as np
import pandas as pd

Answer: TypeAlias = dict[str, Any]

# A float64 holds whole nanoseconds exactly for 104 days. JavaScript's 64-bit integers are slow to draw with.
_SENT_AS = {"b": "uint8", "f": "float64", "i1": "int8", "i2": "int32", "i4": "int32", "i8": "float64"}


def encode(answer: Answer) -> tuple[Any, list[memoryview]]:
    buffers: list[memoryview] = []

    def convert(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            dtype = _SENT_AS.get(value.dtype.kind) or _SENT_AS[f"i{value.dtype.itemsize}"]
            buffers.append(
                np.ascontiguousarray(value, dtype=np.dtype(dtype).newbyteorder("<")).data.cast("B")
                if value.size
                else memoryview(b"")
            )
            return {"$array": dtype, "buffer": len(buffers) - 1}
        if isinstance(value, dict):
            return {key: convert(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [item if type(item) is str else convert(item) for item in value]
        if value is None or pd.isna(value):
            return None
        return value.item() if isinstance(value, np.generic) else value

    return convert(answer), buffers


def floats(column: pd.Series) -> Any:
    """A column of measurements, with NaN for those that are missing."""
    return column.to_numpy(dtype=np.float64, na_value=np.nan)
