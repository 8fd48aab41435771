"""Find the trace files of a job."""

import errno
import glob
import os
import re
from collections.abc import Iterable
from typing import TypeAlias

from profviz.readers.files.folder import trace_files
from profviz.tables.errors import TraceError

RankSource: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# Hidden files are never traces: macOS puts a `._` twin beside each file that it copies.
_TRACE = re.compile(r"[^.].*\.(?:json(?:\.(?:gz|zst|bz2|xz))?|profviz)")


def rank_files(source: RankSource) -> list[str]:
    """Absolute paths or URLs, which mean the same in another process. Numbers in them sort by value."""
    given = [source] if isinstance(source, str | os.PathLike) else source
    if not isinstance(given, Iterable) or hasattr(given, "read"):
        raise TypeError(
            f"pv.load_ranks takes a folder, a glob or a list of paths, not {type(source).__name__}."
        )
    files: set[str] = set()
    for one in given:
        if not isinstance(one, str | os.PathLike):
            raise TypeError(
                f"pv.load_ranks takes paths, not {type(one).__name__}. Save each trace to a file."
            )
        files.update(_expand(os.path.expanduser(os.fsdecode(one)), must_exist=one is source))
    if not files:
        raise TraceError(f"{source} has no traces: no *.json, *.json.gz or *.profviz files.")
    return sorted(files, key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), path), path))


def names_ranks(source: str) -> bool:
    """Whether this is a glob, or a folder that holds something else than one worker's cycles."""
    if (
        not source.startswith(("http://", "https://"))
        and glob.has_magic(source)
        and not os.path.exists(source)
    ):
        return True
    try:
        trace_files(os.path.expanduser(source))
    except TraceError:
        return True
    return False


def _expand(path: str, must_exist: bool) -> list[str]:
    if path.startswith(("http://", "https://")):
        return [path]  # A web server has no listing to trust.
    from fsspec.core import url_to_fs

    filesystem, root = url_to_fs(path if "://" in path else os.path.abspath(path))
    if filesystem.exists(root):
        matches = [root]
    elif glob.has_magic(root):
        # A file that is named outright may be called anything, but a glob also catches logs and reports.
        matches = [one for one in filesystem.glob(root) if not os.path.basename(one).startswith(".")]
        matches = [one for one in matches if _is_trace(one) or filesystem.isdir(one)] or matches
    elif must_exist:
        raise FileNotFoundError(errno.ENOENT, "No such folder of traces", path)
    else:
        return [path]

    def traces_in(folder: str, depth: int) -> list[str]:
        return [file for file in filesystem.find(folder, maxdepth=depth) if _is_trace(file)]

    # Some jobs give each rank a folder of its own.
    found = [
        file
        for one in matches
        for file in (traces_in(one, 1) or traces_in(one, 2) if filesystem.isdir(one) else [one])
    ]
    if "://" not in path:
        return found
    # What fsspec strips from a URL may hold a host or a login, and what follows `::` names an outer file.
    inner, chained, outer = path.partition("::")
    inner = inner.rstrip("/")
    if inner.endswith(root.rstrip("/")) and root.strip("/"):
        return [inner.removesuffix(root.rstrip("/")) + file + chained + outer for file in found]
    return [filesystem.unstrip_protocol(file) + chained + outer for file in found]


def _is_trace(path: str) -> bool:
    return _TRACE.fullmatch(os.path.basename(path)) is not None
