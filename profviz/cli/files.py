"""Open the commands' inputs and write their outputs."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd

from profviz.api.counts import Counts
from profviz.api.job import Job, load_ranks
from profviz.api.opening import open_any
from profviz.api.trace import Trace
from profviz.cli.output_names import REPORT, WRITERS
from profviz.cli.terminal import BadInput
from profviz.loading.rank_files import names_ranks
from profviz.tables.errors import TraceError, command_message

Input = Trace | Counts | Job
_OF_ONE_TRACE = ("user_code", "step_mark", "capture", "steps")


def open_input(source: str, *, strict: bool) -> Trace | Counts:
    with _reading(source):
        return open_any(source, strict=strict)


def open_input_or_ranks(args: Namespace) -> Input:
    source, options = args.source, {"strict": args.strict}
    of_trace = {name: value for name in _OF_ONE_TRACE if (value := getattr(args, name))}
    with _reading(source):
        if not names_ranks(source):
            return open_any(source, **options, **of_trace)
        if of_trace:
            flag = next(iter(of_trace)).replace("_", "-")
            raise BadInput(f"--{flag} is for one trace, and {source} names several ranks.")
        return load_ranks(source, **options)


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except TraceError as error:
        raise BadInput(command_message(error)) from None
    except (ImportError, ValueError) as error:
        # fsspec raises these for a URL that it can't open. They don't name the URL, so we add it.
        raise BadInput(f"{source}: {error}") from None


def records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    rows = frame.reset_index(drop=frame.index.names == [None]).astype(object)
    return rows.where(rows.notna(), None).to_dict("records")


def figures(opened: Input, top: int) -> dict[str, Any]:
    """Return the tables that `summary --json` prints. Rankings, such as of ops, are cut to `top` rows."""
    if isinstance(opened, Counts):
        return {"totals": records(opened.totals()), "functions": records(opened.functions().head(top))}
    if isinstance(opened, Job):
        frames = {"ranks": opened.ranks(), "stragglers": opened.stragglers().head(top), "notes": opened.notes}
        return {name: records(frame) for name, frame in frames.items()}
    modules = opened.modules()
    own_ns = modules["self_forward_ns"] + modules["self_backward_ns"]
    return {
        "events": len(opened.events),
        "steps": records(opened.steps()),
        "step_time": records(opened.step_time()),
        "wall": records(opened.wall(["resource", "category"], per_step=True)),
        "ops": records(opened.ops().sort_values("self_ns", ascending=False, kind="stable").head(top)),
        "modules": records(modules.loc[own_ns.sort_values(ascending=False, kind="stable").index[:top]]),
        "kernels": records(opened.kernels().head(top)),
        "memory": records(opened.memory_peak("role")),
        "notes": records(opened.notes),
    }


def kind_of(opened: Input) -> str:
    return {Trace: "trace", Counts: "counts", Job: "job"}[type(opened)]


def write(opened: Input, output: str, ending: str, *, redact: bool = False, **report_options: Any) -> None:
    if not (writer := getattr(opened, WRITERS[ending], None)):
        name = kind_of(opened)
        raise BadInput(f"{output}: only a trace can be written as {ending}. Write {name} as {REPORT}.")
    writer(output, redact=redact, **(given(report_options) if ending == REPORT else {}))


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Drop the options that the user did not give, so that they keep the API's defaults."""
    return {name: value for name, value in options.items() if value is not None}
