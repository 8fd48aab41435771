"""Whisper's `generate` is not told the language, so it runs the encoder once more to detect it."""

from collections.abc import Iterator

import numpy as np

from profviz.arrays.indexing import take
from profviz.findings.finding import Finding, Subject, Words
from profviz.findings.inspection import Inspection, costliest_first
from profviz.tables.schema import Phase
from profviz.time.replay.what_if import Change

LEAST_SHARE = 0.05


def find(inspection: Inspection) -> Iterator[Finding]:
    tables = inspection.tables
    encoders, decoders = (
        np.flatnonzero(tables.where("module_class", name.__eq__) & tables.column("is_module"))
        for name in ("WhisperEncoder", "WhisperDecoder")
    )
    if len(encoders) < 2 or (tables.column("phase") == Phase.BACKWARD).any():
        return
    # Detection is an encoder's call inside the model, and transcription then calls the encoder by itself.
    in_model = take(tables.where("module_class", "WhisperModel".__eq__), tables.caller[encoders], False)
    detects = in_model[:-1] & ~in_model[1:] & (np.diff(np.searchsorted(decoders, encoders)) == 1)
    rows = encoders[:-1][detects & inspection.counted[encoders[:-1]]]
    yield Finding(*costliest_first(rows, inspection.under_ns[rows]), Change(inspection.under(rows), 0))


def describe(say: Subject) -> Words:
    return Words(
        f"Whisper runs its encoder twice, first to detect the language. That takes {say.its_cost}.",
        'If you know the language, pass it to generate, as in language="en".',
        "Without that pass",
    )
