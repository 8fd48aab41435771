"""Read a path, URL or file object as a stream of bytes: decompressed, and as UTF-8 if it is text."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import IO, Any

from profviz.readers.files.limits import unpacks_too_far
from profviz.readers.files.locations import STANDARD_INPUT, open_bytes
from profviz.readers.files.progress import progress_bar
from profviz.tables.errors import TraceError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_PROGRESS_AFTER_S = 1.0
_PIECE_BYTES = 1 << 18
_MAGIC_BYTES = 8
# ISA-L unpacks gzip faster, but at the end of a cut file it drops what it had unpacked last.
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file),
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ\x00": lzma.LZMAFile,
    b"\x28\xb5\x2f\xfd": zstd.ZstdFile,
    b"\x50\x2a\x4d\x18": zstd.ZstdFile,  # pzstd starts with a frame that is to be skipped.
}


class _ProgressFile(io.RawIOBase):
    """Wraps a file to show a progress bar if reading is slow. Closing it leaves the wrapped file open."""

    def __init__(self, file: IO[bytes], name: str, progress: bool) -> None:
        self._file, self._name, self.shows_progress = file, name, progress
        self._show_at = time.monotonic() + _PROGRESS_AFTER_S if progress else float("inf")
        self.done = 0
        self._bar: Any = None
        self.failure: Exception | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return isinstance(self._file, io.BufferedReader) and self._file.seekable()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if not self.seekable():
            raise io.UnsupportedOperation("seek")
        self.done = self._file.seek(offset, whence)
        return self.done

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._file.read(len(buffer))
            # A pipe may return fewer bytes than the magic number that identifies the compression.
            while data and self.done + len(data) < _MAGIC_BYTES and (more := self._file.read(1)):
                data += more
        except Exception as error:
            self.failure = error
            raise
        if isinstance(data, str):
            raise TypeError(f"{self._name} is open as text. Open it with mode 'rb', or pass its path.")
        buffer[: len(data)] = data
        self.done += len(data)
        if self._bar is not None:
            self._bar.update(len(data))
        elif time.monotonic() >= self._show_at:
            label = os.path.basename(self._name)
            self._bar = progress_bar(
                desc=label, total=self.size, initial=self.done, unit="B", unit_scale=True
            )
        return len(data)

    @cached_property
    def size(self) -> int | None:
        try:
            return os.fstat(self._file.fileno()).st_size or None
        except (OSError, AttributeError):
            return getattr(self._file, "size", None)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        super().close()


class ByteStream:
    """The decompressed content of a file. `cut_short` is set if the compressed data is truncated."""

    def __init__(self, source_file: _ProgressFile, name: str, path: str | None = None) -> None:
        self.name, self.shows_progress = name, source_file.shows_progress
        self.cut_short = False
        self._source_file = source_file
        buffered = io.BufferedReader(source_file)
        magic = buffered.peek(_MAGIC_BYTES)
        opener = next((open_ for start, open_ in _DECOMPRESSORS.items() if magic.startswith(start)), None)
        self._file = opener(buffered) if opener else buffered
        self._is_packed, self.read_bytes = opener is not None, 0
        self.local_path = path if opener is None and path and os.path.isfile(path) else None
        """The file with this content, if it is on this machine and not packed."""
        self._decoder: codecs.IncrementalDecoder | None = None
        start = self._read_raw(4096)
        if not (encoding := json.detect_encoding(start)).startswith("utf-8"):
            self._decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
            start = self._decoder.decode(start).encode()
        if opener and start.startswith(tuple(_DECOMPRESSORS)):
            raise TraceError(f"{name} is compressed twice. Unpack it once, and load what that gives.")
        self._pending = start.removeprefix(codecs.BOM_UTF8)
        self.bom_bytes = len(start) - len(self._pending)
        """The length of the byte order mark, which `read` leaves out."""
        self._at, self._left_out, self._next_gap = self.bom_bytes, list[list[int]](), 0

    def peek(self) -> bytes:
        """The file's first bytes. Call this before the first `read`."""
        return self._pending

    def expected_bytes(self) -> int | None:
        """Estimate the decompressed length from the compression ratio so far. None if the size is unknown."""
        size = self._source_file.size
        # A file object such as `gzip.open`'s reports its compressed size, and soon reads past that.
        return (
            size * self.read_bytes // self._source_file.done
            if size and 0 < self._source_file.done <= size
            else None
        )

    def read(self, size: int) -> bytes:
        """Read up to about `size` bytes. Returns b"" at the end of the file."""
        while self._next_gap < len(self._left_out):
            start, stop = self._left_out[self._next_gap]
            if self._at < start:
                size = min(size, start - self._at)
                break
            self._skip(stop - self._at)
            self._at, self._next_gap = stop, self._next_gap + 1
        data = self._read(size)
        self._at += len(data)
        return data

    def leave_out(self, ranges: list[list[int]]) -> None:
        """Make `read` skip these sorted ranges of bytes. Text in UTF-16 or UTF-32 is read whole."""
        self._left_out = [] if self._decoder else ranges

    def in_file(self, offset: int) -> int:
        """An offset in what `read` has given, as an offset in the whole content."""
        for start, stop in self._left_out:
            offset += (stop - start) * (offset >= start)
        return offset

    def _skip(self, size: int) -> None:
        if not self._is_packed and not self._pending and self._file.seekable():
            self._file.seek(size, os.SEEK_CUR)
            self.read_bytes += size
            return
        while size > 0 and (piece := self._read(min(size, _PIECE_BYTES))):
            size -= len(piece)

    def _read(self, size: int) -> bytes:
        if self._pending:
            data, self._pending = self._pending[:size], self._pending[size:]
            return data
        if self._decoder:
            return self._decoder.decode(self._read_raw(max(size, 4))).encode()
        return self._read_raw(size)

    def copy_to(self, file: IO[bytes]) -> None:
        """Write the rest of the content, for a reader that has to seek in it."""
        while piece := self.read(16 * _PIECE_BYTES):
            file.write(piece)

    def _read_raw(self, size: int) -> bytes:
        # In a truncated file, `read1` returns what was decompressed before the cut. `read` would lose it.
        pieces: list[bytes] = []
        try:
            while (
                size > 0
                and not self.cut_short
                and (piece := self._file.read1(min(size, _PIECE_BYTES) if self._is_packed else size))
            ):
                pieces.append(piece)
                size -= len(piece)
                self._check_size(len(piece))
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            if self._source_file.failure is not None:
                raise self._source_file.failure from None
            if not isinstance(error, EOFError):
                raise TraceError(
                    f"{self.name} can't be decompressed ({error}). Copy or export it again."
                ) from error
            self.cut_short = True
        return b"".join(pieces)

    def _check_size(self, added: int) -> None:
        self.read_bytes += added
        if self._is_packed and (problem := unpacks_too_far(self.read_bytes, self._source_file.done)):
            raise TraceError(f"{self.name} {problem}. If it is a real trace, unpack it and load that.")


@contextmanager
def open_stream(source: str | IO[bytes], *, progress: bool) -> Iterator[ByteStream]:
    """Open a path or an fsspec URL, or wrap a file object, which stays open."""
    with ExitStack() as stack:
        if isinstance(source, str):
            name = "The standard input" if source == STANDARD_INPUT else source
            file = stack.enter_context(open_bytes(source))
        else:
            name, file = str(getattr(source, "name", "The file object")), source
        path = source if source == name else None
        yield ByteStream(stack.enter_context(_ProgressFile(file, name, progress)), name, path)
