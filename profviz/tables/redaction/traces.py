"""Remove paths, host names, user names and source text from a trace or from instruction counts."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from profviz.arrays.indexing import categorical
from profviz.arrays.pandas_versions import STR
from profviz.tables.instruction_counts import CountTables, Function
from profviz.tables.model import FRAMES, Tables, stack_frames
from profviz.tables.redaction.metadata import safe_arguments, safe_count_settings, safe_part
from profviz.tables.redaction.texts import Redactor
from profviz.tables.schema import DEVICE_WORK, FILE_COLUMNS, Kind
from profviz.tables.trained_weights import recorded_weights
from profviz.tables.vocabulary.python_frames import parse_frame

_FRAME_COLUMNS = ("source", "graph_source", "break_source")
_LABEL_COLUMNS = ("worker", "process", "thread", "process_name", "thread_name", "reason")
# Names that torch generates and the analysis relies on. Leave them intact even if a user name matches.
_TORCHS_OWN = re.compile(
    r"[\w.]+::|\w+Backward\w*$|(?:triton|cpp)_\w+$|ProfilerStep|Optimizer\.|enumerate\(|nn\.Module: "
    r"|<built-in |\[pl\]|(?:[nrxh]ccl|gloo|ucc|mpi):|record_param_comms|Torch-?(?:Compiled|Dynamo)|## Call "
    r"|Compiled[A-Z]|FSDP|Distributed|.*\(dynamo_timed\)$|step\[|execute_"
    r"|(?:evaluation|checkpoint|generate|DataLoader batch)$"
)
_NAMED_BY_CODE = (*DEVICE_WORK, Kind.RUNTIME, Kind.DEVICE_WAIT)


def redactor_of(traces: Sequence[Tables]) -> Redactor:
    return Redactor([one.meta for one in traces], [name for one in traces for name in _names_in(one)])


def _names_in(tables: Tables) -> list[str]:
    """Every event name and frame name, any of which may contain a path."""
    names = [name for column in ("name", *_FRAME_COLUMNS) for name in tables.texts(column)]
    return names + stack_frames(tables)


def event_name(redactor: Redactor, name: str, is_from_code: bool = False) -> str:
    if parse_frame(name):
        return redactor.frame(name)
    return redactor.paths(name) if is_from_code or _TORCHS_OWN.match(name) else redactor.label(name)


def changed(column: pd.Series, change: Callable[[str], str]) -> pd.Categorical:
    values = column.astype("category").cat
    return categorical(np.asarray(values.codes, np.int64), list(map(change, values.categories)))


def redacted(tables: Tables, redactor: Redactor | None = None, *, with_arguments: bool = True) -> Tables:
    """A redacted copy. Reports omit events' arguments, so they pass `with_arguments=False` to save time."""
    redactor = redactor or redactor_of([tables])
    events, is_from_code = tables.events, np.isin(tables.column("kind"), _NAMED_BY_CODE)
    from_code = {text for column in ("name", "key") for text in events[column][is_from_code].unique()}
    changes: dict[str, Callable[[str], str]] = {
        **dict.fromkeys(("name", "key"), lambda name: event_name(redactor, name, name in from_code)),
        **dict.fromkeys(_FRAME_COLUMNS, redactor.frame),
        **dict.fromkeys(
            _LABEL_COLUMNS,
            lambda text: (
                text if re.match(r"(?:stream |DataLoader worker )?\d+$", text) else redactor.label(text)
            ),
        ),
        **dict.fromkeys(("module", "module_group", "module_class", "fused", "shapes"), redactor.paths),
        "call_stack": lambda stack: ";".join(map(redactor.frame, stack.split(";"))),
    }
    changes |= dict.fromkeys(("forward_name", "backward_name"), changes["key"])
    frames: dict[str, Any] = {}
    for table in (one for one in FRAMES if one not in ("files", "code")):
        frame: pd.DataFrame = getattr(tables, table)
        columns = {
            name: changed(frame[name], changes[name]) for name in frame.columns.intersection(list(changes))
        }
        frames[table] = frame.assign(
            **{
                name: values if frame[name].dtype == "category" else values.astype(STR)
                for name, values in columns.items()
            }
        )
    # Record now which files are user code, because that cannot be guessed from the shortened paths.
    files = {
        redactor.path(found.path): tables.is_user_frame(name)
        for name in _names_in(tables)
        if (found := parse_frame(name))
    }
    return replace(
        tables,
        **frames,
        files=pd.DataFrame(list(files.items()), columns=list(FILE_COLUMNS)).astype(FILE_COLUMNS),
        code=tables.code.iloc[:0],
        meta=safe_part(tables.meta, redactor) | _host_id(tables.meta) | _weights(tables, redactor),
        args=safe_arguments(tables.args, redactor) if with_arguments else tables.args,
    )


def _weights(tables: Tables, redactor: Redactor) -> dict[str, Any]:
    if not (weights := recorded_weights(tables.meta)):
        return {}
    paths = {name: list(map(redactor.paths, getattr(weights, name))) for name in ("untrained", "trained")}
    return {"weights": weights._asdict() | paths}


def _host_id(meta: dict[str, Any]) -> dict[str, int]:
    """Replace the host name with a 16-bit hash, which still tells which ranks share a host and its clock.

    The hash is too short to recover the name, and checking a guess also needs the user name and home folder.
    """
    if "host_name" not in meta:
        return {}
    text = ascii([meta.get(key) for key in ("host_name", "user_name", "home")])
    return {"host_id": int.from_bytes(hashlib.sha256(text.encode()).digest()[:2])}


def redacted_counts(run: CountTables) -> CountTables:
    """Redact instruction counts. Function names are not free text, so only their paths are removed."""
    paths = Redactor().paths
    return replace(
        run,
        functions=[Function(paths(one.name), one.library) for one in run.functions],
        settings=safe_count_settings(run.settings),
        baseline=run.baseline and redacted_counts(run.baseline),
        faults=tuple(map(paths, run.faults)),
    )
