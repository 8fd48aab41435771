"""An answer with its arrays as one compressed text. web/report/unpack.js reads it.

Before compression: the length of a JSON header in 4 bytes, the header, and then each array's bytes.
"""

import base64
import gzip
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from profviz.tables.arrays import Array
from profviz.views.explorer.wire import encode

# A float64 holds integers exactly up to 2**53, and folding the sign in doubles them.
_LARGEST = 2**50


def pack(answer: dict[str, Any], clean: Callable[[str], str] | None = None) -> str:
    """`clean` is applied to every text."""
    value, buffers = encode(answer)
    parts, layouts = [], []
    for dtype, buffer in zip(_array_types(value), buffers, strict=True):
        layout, data = _squeeze(np.frombuffer(buffer, dtype=np.dtype(dtype).newbyteorder("<")))
        layouts.append(layout)
        parts.append(data)
    header = json.dumps({"value": map_texts(value, clean) if clean else value, "arrays": layouts}).encode()
    return compressed_text(b"".join([len(header).to_bytes(4, "little"), header, *parts]))


def compressed_text(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return value if "$array" in value else {key: map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _array_types(value: Any) -> list[str]:
    """In the order of their buffers."""
    if isinstance(value, dict) and "$array" in value:
        return [value["$array"]]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [dtype for item in items if isinstance(item, dict | list) for dtype in _array_types(item)]


def _squeeze(array: Array) -> tuple[list[int], bytes]:
    """[length, planes, is differences], and the bytes. 0 planes means the array as it is.

    Integers are written a byte plane at a time, as differences where those are smaller. gzip finds
    little in whole numbers, but much in their high bytes side by side.
    """
    if not ((np.abs(array.astype(np.float64)) < _LARGEST).all() and (array == np.trunc(array)).all()):
        return [len(array), 0, 0], array.tobytes()
    values = array.astype(np.int64)
    differences = np.diff(values, prepend=0)
    # Codes that repeat compress as they are, so differences must be clearly smaller.
    as_differences = np.log2(1.0 + np.abs(differences)).sum() < 0.7 * np.log2(1.0 + np.abs(values)).sum()
    chosen = differences if as_differences else values
    folded = ((chosen << 1) ^ (chosen >> 63)).astype("<u8")
    planes = max(1, (int(folded.max(initial=0)).bit_length() + 7) // 8)
    return [len(array), planes, int(as_differences)], folded.view(np.uint8).reshape(-1, 8).T[
        :planes
    ].tobytes()
