"""Open a `.profviz` file and check its tables. It holds no pickle, so opening it runs no code."""

import json
import struct
import zipfile
import zlib
from collections import Counter
from collections.abc import Sequence
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from profviz.arrays.forest import nearest
from profviz.arrays.pandas_versions import STR
from profviz.readers.files import limits
from profviz.readers.files.memory_check import available_bytes, refuse_if_too_many
from profviz.readers.files.stream import ByteStream
from profviz.readers.saved.step_rows import around_steps
from profviz.tables.args import ArgsBlock, ArgsStore
from profviz.tables.columns import EVENT_COLUMNS, as_declared, is_text
from profviz.tables.errors import TraceError
from profviz.tables.model import FRAMES, Tables
from profviz.tables.saved_format import ARGS_TABLE, FORMAT_VERSION, MANIFEST
from profviz.tables.schema import MARK_COLUMNS, OPTIONAL_HISTORY_COLUMNS, STAGE_COLUMNS, STAGES

_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, pa.ArrowException, EOFError, OSError, RuntimeError)
_WRONG_CONTENT = (LookupError, ValueError, TypeError, OverflowError, AttributeError, AssertionError)
# Parquet compresses events far better than gzip does JSON, so only larger tables are checked for zip bombs.
_RATIO_FREE_BYTES = 1 << 30
_SPOOLED_BYTES = 64 << 20
_SINCE_VERSION = dict.fromkeys(("cycles", "charges", "files", "code"), 2)
_SINCE_VERSION |= dict.fromkeys(("step_facts", "history", "held", "out_of_memory"), 4)


class SavedTables(NamedTuple):
    tables: Tables
    version: int


def read_saved(stream: ByteStream, steps: Sequence[int] | None = None) -> SavedTables:
    """The tables as they were saved. With `steps`, the events of other steps may be left out."""
    # A zip archive's index is at its end, so the stream is copied first: to disk, if it is large.
    with SpooledTemporaryFile(_SPOOLED_BYTES) as content:
        stream.copy_to(content)
        return _read_archive(content, stream, steps)


def _read_archive(content: IO[bytes], stream: ByteStream, steps: Sequence[int] | None) -> SavedTables:
    try:
        with zipfile.ZipFile(content) as archive:
            members = archive.infolist()
            if problem := limits.unpacks_too_far(
                sum(member.file_size for member in members), stream.read_bytes
            ):
                raise ValueError(f"it {problem}")
            manifest = json.loads(_member(archive, MANIFEST))
            if manifest["version"] > FORMAT_VERSION:
                raise TraceError(
                    f"{stream.name} has format version {manifest['version']}, and this profviz reads up to "
                    f"version {FORMAT_VERSION}. Upgrade profviz to open it."
                )
            version = manifest["version"]
            names = [name for name in (*FRAMES, ARGS_TABLE) if version >= _SINCE_VERSION.get(name, 1)]
            files = {name: partial(_open_table, archive, f"{name}.parquet") for name in names}
            # A file of an older version is read whole, since its upgrade needs all events.
            arrays = around_steps(files, steps) if steps and version == FORMAT_VERSION else {}
            if not arrays:
                # The memory estimate is for events parsed from JSON. A saved event needs about half.
                refuse_if_too_many(stream.name, files["events"]().metadata.num_rows // 2, available_bytes())
            frames = {
                name: _frame(
                    arrays.pop(name) if name in arrays else _read_table(archive, f"{name}.parquet"),
                    manifest["categories"].get(name, {}),
                )
                for name in names
            }
        blocks = frames.pop(ARGS_TABLE).to_dict("records")
        tables = Tables(
            args=ArgsStore(ArgsBlock(row["rows"], row["text_bytes"], row["compressed"]) for row in blocks),
            meta=dict(manifest["meta"]),
            notes=Counter(manifest["notes"]),
            is_selection=bool(manifest.get("is_selection")),
            **frames | {"events": _indexed(frames["events"])},
        )
        _check_types(tables.events)
        tables = tables.with_columns(**as_declared(tables.events))
        _check(tables, version)
    except TraceError:
        raise
    except (*_DAMAGE, *_WRONG_CONTENT) as error:
        # A truncated file has lost the zip's index, which is at its end.
        cause = str(error) if zipfile.is_zipfile(content) else "it is cut short"
        raise TraceError(
            f"{stream.name} is a damaged profviz file: {cause}. Copy or save it again."
        ) from error
    return SavedTables(tables, version)


def _info(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    member = archive.getinfo(name)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is compressed in a way that profviz does not write")
    return member


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Read a file from the zip, but no more than its declared size, which was checked against our limits."""
    with archive.open(member := _info(archive, name)) as file:
        return file.read(member.file_size)


def _check_size(unpacked: int, packed: int) -> None:
    if unpacked > _RATIO_FREE_BYTES and (problem := limits.unpacks_too_far(unpacked, packed)):
        raise ValueError(f"a table {problem}")


def _open_table(archive: zipfile.ZipFile, name: str) -> Any:
    """Open a table without reading its rows."""
    return _parquet_file(archive.open(_info(archive, name)), archive.getinfo(name).file_size)


def _read_table(archive: zipfile.ZipFile, name: str) -> pa.Table:
    content = _member(archive, name)
    return _parquet_file(pa.BufferReader(content), len(content)).read()


def _parquet_file(source: Any, size: int) -> Any:
    import pyarrow.parquet as pq

    file = pq.ParquetFile(
        source, buffer_size=0 if isinstance(source, pa.BufferReader) else 1 << 20, pre_buffer=False
    )
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    _check_size(sum(max(one.total_byte_size, one.num_rows * one.num_columns) for one in groups), size)
    return file


def _frame(table: pa.Table, categories: dict[str, list[str]]) -> pd.DataFrame:
    frame: pd.DataFrame = table.to_pandas(split_blocks=True)
    for name in frame.columns:
        # pandas 2 reads the strings that pandas 3 wrote as objects.
        if table.schema.field(name).type in (pa.string(), pa.large_string()):
            frame[name] = frame[name].astype(STR)
    for name, texts in categories.items():
        frame[name] = frame[name].astype("category").cat.set_categories(pd.Index(texts, dtype=STR))
    return frame


def _indexed(events: pd.DataFrame) -> pd.DataFrame:
    ids = events.pop("id").to_numpy()
    is_whole = np.array_equal(ids, np.arange(len(ids)))
    return events.set_axis(pd.RangeIndex(len(ids), name="id") if is_whole else pd.Index(ids, name="id"))


def _check_types(events: pd.DataFrame) -> None:
    for name in events.columns.intersection(list(EVENT_COLUMNS)):
        dtype, declared = events[name].dtype, EVENT_COLUMNS[name].dtype
        if not (isinstance(dtype, pd.CategoricalDtype) if is_text(name) else dtype.kind in "ib"):
            raise ValueError(f"its column {name} is of type {dtype}")
        if isinstance(declared, pd.CategoricalDtype) and not declared.categories.equals(
            events[name].cat.categories
        ):
            raise ValueError(f"its column {name} has unknown values")


def _check(tables: Tables, version: int) -> None:
    """Validate a loaded file's tables. A file from another program can have good checksums and bad data."""
    events = tables.events
    if not (events.index.is_monotonic_increasing and events.index.is_unique):
        raise ValueError("its ids are out of order")
    for name in ("name", "key", "kind", "dur_ns"):
        if (tables.column(name) < 0).any():
            raise ValueError(f"its column {name} has missing or negative values")
    empty = Tables(events, tables.args, {})
    required = {name: set(getattr(empty, name).columns) for name in FRAMES}
    required["history"] -= OPTIONAL_HISTORY_COLUMNS
    required["charges"] -= {"startup"} if version < 4 else set()
    required["memory"] -= {"call_stack"} if version < 4 else set()
    if version < 3:
        # Older formats lack some columns. Require only those that `loading.upgrades` rebuilds the rest from.
        required["steps"] = set(MARK_COLUMNS) if version == 1 else required["steps"] - STAGE_COLUMNS.keys()
        required["links"] = {"how"}
    for name, columns in required.items():
        if missing := columns - set(getattr(tables, name).columns):
            raise ValueError(f"its {name} table lacks the column {min(missing)}")
    if version >= 3 and not tables.steps["stage"].between(-1, len(STAGES) - 1).all():
        raise ValueError("its steps have unknown stages")
    if version < 3 and not isinstance(tables.links["how"].dtype, pd.CategoricalDtype | pd.StringDtype):
        raise ValueError("its column how is not text")
    if not all(isinstance(count, int) for count in tables.notes.values()):
        raise ValueError("its notes are not counts")
    if tables.column("args_row").max(initial=-1) >= len(tables.args):
        raise ValueError("it lacks the arguments of some events")
    for block in tables.args.blocks:
        _check_size(block.text_bytes, len(block.compressed))
    # The analysis climbs from child to parent, and would never stop on a cycle.
    if (tables.column("parent_id") >= events.index.to_numpy()).any():
        raise ValueError("an event comes before its parent")
    if (tables.column("holder_id") >= events.index.to_numpy()).any():
        raise ValueError("an event comes before the span that holds it")
    frame = tables.rows_of(tables.column("frame_id"))
    if len(frame) and (nearest(frame, frame < 0) < 0).any():
        raise ValueError("its frames call each other in a ring")
    if (
        version > 1
        and tables.caller is not tables.parent
        and (nearest(tables.caller, tables.caller < 0) < 0).any()
    ):
        raise ValueError("its events call each other in a ring")
