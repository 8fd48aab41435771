"""Open a `.profviz` file. Nothing in it is ever run."""

import io
import json
import zipfile
import zlib
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa

from profviz.readers.stream import ByteStream
from profviz.tables.args import ArgsBlock, ArgsStore
from profviz.tables.errors import TraceError
from profviz.tables.model import FRAMES, Tables
from profviz.tables.schema import PUBLIC_COLUMNS
from profviz.tables.stored import ARGS_TABLE, FORMAT_VERSION, MANIFEST

_DAMAGE = (zipfile.BadZipFile, zlib.error, pa.ArrowException, EOFError, OSError, RuntimeError)
_WRONG_CONTENT = (LookupError, ValueError, TypeError, OverflowError)


def read_stored(stream: ByteStream) -> Tables:
    content = b"".join(iter(lambda: stream.read(1 << 24), b""))
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            manifest = json.loads(archive.read(MANIFEST))
            if manifest["version"] > FORMAT_VERSION:
                raise TraceError(
                    f"{stream.name} has format version {manifest['version']}, and this profviz reads up to "
                    f"version {FORMAT_VERSION}. Upgrade profviz to open it."
                )
            frames = {
                name: _frame(archive.read(f"{name}.parquet"), manifest["categories"].get(name, {}))
                for name in (*FRAMES, ARGS_TABLE)
            }
        blocks = frames.pop(ARGS_TABLE).to_dict("records")
        tables = Tables(
            args=ArgsStore(ArgsBlock(row["rows"], row["text_bytes"], row["compressed"]) for row in blocks),
            meta=dict(manifest["meta"]),
            notes=Counter(manifest["notes"]),
            **frames | {"events": _indexed(frames["events"])},
        )
        _check(tables)
    except TraceError:
        raise
    except (*_DAMAGE, *_WRONG_CONTENT) as error:
        cause = "it is cut short" if "not a zip file" in str(error) else str(error)
        raise TraceError(
            f"{stream.name} is a damaged profviz file: {cause}. Copy or save it again."
        ) from error
    return tables


def _frame(content: bytes, categories: dict[str, list[str]]) -> pd.DataFrame:
    import pyarrow.parquet as pq

    frame: pd.DataFrame = pq.ParquetFile(pa.BufferReader(content)).read().to_pandas(split_blocks=True)
    for name, texts in categories.items():
        frame[name] = frame[name].astype("category").cat.set_categories(pd.Index(texts, dtype="str"))
    return frame


def _indexed(events: pd.DataFrame) -> pd.DataFrame:
    ids = events.pop("id").to_numpy()
    is_whole = np.array_equal(ids, np.arange(len(ids)))
    return events.set_axis(pd.RangeIndex(len(ids), name="id") if is_whole else pd.Index(ids, name="id"))


def _check(tables: Tables) -> None:
    """The analysis climbs from child to parent, which never ends if they form a ring."""
    events = tables.events
    if missing := set(PUBLIC_COLUMNS) - set(events.columns):
        raise ValueError(f"it lacks the column {min(missing)}")
    if not (events.index.is_monotonic_increasing and events.index.is_unique):
        raise ValueError("its ids are out of order")
    if (tables.column("parent_id") >= events.index.to_numpy()).any():
        raise ValueError("an event comes before its parent")
