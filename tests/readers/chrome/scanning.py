"""Read the same text with msgspec and with the compiled scanner. The tests and the fuzzer compare them."""

import io
from unittest import mock

import numpy as np

import profviz as pv
from profviz.readers.chrome import scan_pool
from profviz.readers.chrome.event_stream import decode_chunk
from profviz.readers.chrome.reading import read_chrome
from profviz.readers.chrome.scanned_events import scanned
from profviz.readers.files.stream import open_stream


def assembled(content, scans, strict=False, chunk_bytes=30_000):
    """All that the reader makes of a file, or its error."""
    with (
        mock.patch.object(scan_pool.ScanPool, "_is_worth_it", return_value=scans),
        open_stream(io.BytesIO(content), progress=False) as stream,
    ):
        try:
            tables, arrows = read_chrome(stream, strict=strict, chunk_bytes=chunk_bytes)
        except pv.TraceError as error:
            return str(error)
    return (
        tables.events.drop(columns="args_row").to_csv(),
        tables.memory.to_csv(),
        tables.args.texts(tables.column("args_row")),
        [column.tolist() for column in arrows[:4]],
        tables.notes,
        tables.meta,
    )


def check_chunk(chunk):
    """If the scanner accepts the text, so must msgspec, with the same values. Returns whether it did."""
    if (batch := scanned(chunk)) is not None:
        events = decode_chunk(b"[" + chunk + b"]")
        assert batch.events(np.arange(len(events))) == events
    return batch is not None
