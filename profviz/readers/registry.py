"""The file formats that profviz reads. To add one, write its folder and give it a line in `FORMATS`."""

import re
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from profviz.readers.callgrind.text_format import is_callgrind
from profviz.readers.chrome.reading import read_chrome
from profviz.readers.chrome.step_search import find_step_marks
from profviz.readers.files.locations import file_name
from profviz.readers.files.stream import ByteStream
from profviz.readers.instruments.export import is_instruments, read_instruments
from profviz.readers.nsight.database import is_nsight
from profviz.readers.nsight.reading import find_step_ranges, read_nsight
from profviz.readers.saved.archive import SavedTables, read_saved
from profviz.readers.snapshot.plain_pickle import is_pickle
from profviz.readers.snapshot.reading import read_snapshot
from profviz.readers.time_windows import StepSearch
from profviz.tables.errors import TraceError
from profviz.tables.reader_output import Assembled
from profviz.tables.saved_format import is_saved

COMPRESSED = r"(?:\.(?:gz|zst|bz2|xz))?"


class FileFormat(NamedTuple):
    matches: Callable[[bytes], bool]
    """Tests the first 4 KB of a file, after decompression."""
    read: Callable[..., Assembled | SavedTables]
    """Takes a `ByteStream`, and as keywords the `options` below."""
    options: tuple[str, ...] = ()
    """Which of `strict`, `process`, `steps` and `windows` the reader takes."""
    ending: str | None = None
    """In a folder or an archive, files with this ending are taken for traces."""
    find_steps: Callable[[ByteStream], StepSearch] | None = None
    """A fast search for each step's start and end, so that `pv.load(steps=)` parses only those times."""


def _refuse_counts(stream: ByteStream) -> NoReturn:
    raise TraceError(f"{stream.name} holds instruction counts. Open it with pv.load_callgrind.")


CALLGRIND = FileFormat(is_callgrind, _refuse_counts)
FORMATS = [
    FileFormat(is_instruments, read_instruments, ("strict", "process")),
    FileFormat(is_saved, read_saved, ("steps",), "profviz"),
    FileFormat(is_pickle, read_snapshot),
    FileFormat(is_nsight, read_nsight, ("windows",), "sqlite", find_step_ranges),
    CALLGRIND,
]
# JSON has no magic number, so this reader gets all other files, and explains why one is not a trace.
_CHROME = FileFormat(lambda _: True, read_chrome, ("strict", "windows"), "json", find_step_marks)


def has_trace_ending(path: str) -> bool:
    endings = "|".join(one.ending for one in (*FORMATS, _CHROME) if one.ending)
    # Hidden files are never traces: macOS puts a `._name` file of metadata beside each one that it copies.
    return re.fullmatch(rf"(?i)[^.].*\.(?:{endings}){COMPRESSED}", file_name(path)) is not None


def format_of(stream: ByteStream) -> FileFormat:
    return next(one for one in (*FORMATS, _CHROME) if one.matches(stream.peek()))
