"""`trace.findings()`: each finding in words. The problem comes first, then the remedy, then the saving."""

import re
from typing import NamedTuple

import pandas as pd

from profviz.arrays.indexing import Ints
from profviz.arrays.pandas_versions import STR
from profviz.findings.finding import Finding, Subject, Words
from profviz.findings.memory.finding import MemoryFinding, makers
from profviz.findings.memory.run_rules import fatal_findings, size_findings
from profviz.findings.run_rules import all_findings, rule_of
from profviz.queries.wording import listed
from profviz.tables.model import Tables
from profviz.tables.vocabulary.ops import ONLY_IN_TORCH_1
from profviz.time.mean_step import step_count
from profviz.time.true_step import true_step

# If a fix would save less than this share of the problem's cost, the message explains why it saves so little.
_LEAST_GAIN = 0.2
_NEW_IN_TORCH_2 = (
    r"torch\.compile|torch\.autocast|scaled_dot_product_attention|set_float32_matmul_precision|CUDA graphs"
    r"|fused=True|a fused optimizer|expandable_segments"
)


class Message(NamedTuple):
    problem: str
    remedy: str
    saving: str
    """The sentence with the predicted step time after the fix. Empty if there is no prediction."""
    figures: dict[str, float]


def message_of(tables: Tables, finding: Finding) -> Message:
    tables = true_step(tables)
    say, steps = Subject(tables, finding), _steps_of(tables, finding.kind)
    words, problems = _words(say), []
    figures = {"cost_ns": finding.cost_ns / steps, "step_ns": say.wall_ns, **finding.figures}
    if finding.kind != "startup":
        figures["share"] = figures["cost_ns"] / max(1, say.wall_ns)
    for effect in finding.effects:
        problems.append(_words(Subject(tables, effect)).as_effect)
        figures |= {f"{effect.kind}_{name}": value for name, value in effect.figures.items()}
    saving = ""
    if finding.saving_ns is not None:
        figures["predicted_ns"] = say.wall_ns - finding.saving_ns / steps
        is_small = finding.saving_ns < _LEAST_GAIN * finding.cost_ns
        why = ", since the next bottleneck is close behind" if is_small else ""
        saving = f"{words.assumption}, {say.prediction(figures['predicted_ns'])}{why}."
    figures = {name: float(value) for name, value in figures.items()}
    return Message(
        " ".join(filter(None, [words.problem, *problems])),
        _for_its_torch(tables, words.remedy),
        saving,
        figures,
    )


def _for_its_torch(tables: Tables, remedy: str) -> str:
    """Say so if the remedy names something that the trace's torch did not have yet."""
    version = tables.meta.get("torch_version")
    is_old = version.startswith("1.") if isinstance(version, str) else tables.named(ONLY_IN_TORCH_1).any()
    if is_old and (new := re.findall(_NEW_IN_TORCH_2, remedy)):
        return f"{remedy} This trace is from torch 1, so upgrade first for {listed(dict.fromkeys(new))}."
    return remedy


def _steps_of(tables: Tables, kind: str) -> int:
    """The number of steps that a finding's cost is spread over. Start-up is paid once, and is in no mean."""
    return 1 if kind == "startup" else step_count(tables)


def _words(say: Subject) -> Words:
    words: Words = rule_of(say.finding.kind).describe(say, **say.finding.figures, **say.finding.facts)
    return words


class Listed(NamedTuple):
    """A finding about time or about memory, in words."""

    kind: str
    message: Message
    rows: Ints
    cost_ns: int | None = None
    saving_ns: int | None = None
    cost_bytes: int | None = None
    saving_bytes: int | None = None


def listed_findings(tables: Tables) -> list[Listed]:
    def of_memory(one: MemoryFinding) -> Listed:
        figures = {name: float(value) for name, value in one.figures.items()}
        message = Message(one.problem, _for_its_torch(tables, one.remedy), one.saving, figures)
        return Listed(
            one.kind, message, makers(tables, one), cost_bytes=one.cost_bytes, saving_bytes=one.saving_bytes
        )

    return [
        *map(of_memory, fatal_findings(tables)),
        *(
            Listed(one.kind, message_of(tables, one), one.rows, one.cost_ns, one.saving_ns)
            for one in all_findings(tables)
        ),
        *map(of_memory, size_findings(tables)),
    ]


def findings_frame(tables: Tables, per_step: bool = False) -> pd.DataFrame:
    found = listed_findings(tables)

    def numbers(name: str) -> pd.Series:
        return pd.Series([getattr(one, name) for one in found], dtype="Int64")

    frame = pd.DataFrame(
        {
            "kind": pd.Series([one.kind for one in found], dtype=STR),
            "message": pd.Series([" ".join(filter(None, one.message[:3])) for one in found], dtype=STR),
            "cost_ns": numbers("cost_ns"),
            "event_ids": pd.Series([tables.ids_of(one.rows).tolist() for one in found], dtype=object),
            "remedy": pd.Series([one.message.remedy for one in found], dtype=STR),
            "saving_ns": numbers("saving_ns"),
            "figures": pd.Series([one.message.figures for one in found], dtype=object),
            **{name: numbers(name) for name in ("cost_bytes", "saving_bytes")},
        }
    )
    if per_step:
        steps = [_steps_of(tables, one.kind) for one in found]
        frame[["cost_ns", "saving_ns"]] = frame[["cost_ns", "saving_ns"]].div(steps, axis="index")
    return frame
