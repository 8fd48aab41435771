"""The headroom in words: the summary's last sentences, and the bars of its waterfall."""

from typing import Literal, NamedTuple

import pandas as pd

from profviz.findings.headroom import usual_headroom
from profviz.findings.run_rules import all_findings
from profviz.queries.wording import listed
from profviz.tables.model import Tables
from profviz.tables.units import format_ns

_LABELS = {
    "idle": "idle time that is then left",
    "between_ops": "other time between ops",
    "communication": "communication",
    "roofline": "ops at their roofline",
}
_MERGES_OPS = {"op_loop", "unbatched_calls"}
_NUMBERS = ("this change", "these two changes", "these three changes")
_NOTABLE_SHARE, _SHOWN_SHARE = 0.02, 0.005


class Bar(NamedTuple):
    label: str
    from_ns: float
    ns: float
    role: Literal["total", "remedy", "limit"]
    finding: int = -1


def waterfall_bars(headroom: pd.DataFrame) -> list[Bar]:
    """The step, each cause that saves something, and the floor. It is empty if there is nothing between."""
    if headroom.empty:
        return []
    shown = headroom[headroom["saving_ns"] > _SHOWN_SHARE * step_of(headroom)].fillna({"finding": -1})
    labels = shown["cause"].map(lambda cause: _LABELS.get(cause, cause.replace("_", " ")))
    repeats = labels.groupby(labels).cumcount()
    shown["label"] = [f"{one} ({nth + 1})" if nth else one for one, nth in zip(labels, repeats, strict=True)]
    bars = [
        Bar(
            label,
            after_ns,
            ns,
            "limit" if cause in _LABELS else "remedy",
            int(finding),
        )
        for cause, ns, after_ns, finding, _, label in shown.itertuples(index=False)
    ]
    floor = Bar("the floor", 0, headroom["remaining_ns"].iloc[-1], "total")
    return [Bar("now", 0, step_of(headroom), "total"), *bars, floor] if bars else []


def step_of(headroom: pd.DataFrame) -> float:
    return float(headroom["remaining_ns"].iloc[0] + headroom["saving_ns"].iloc[0])


def floor_sentence(headroom: pd.DataFrame) -> str:
    """It is empty if the floor is the step itself, for lack of anything known about its work."""
    floor_ns, unrated_ns = headroom[["remaining_ns", "unrated_ns"]].iloc[-1]
    causes, floor = set(headroom["cause"]), format_ns(floor_ns)
    assumed = ["no idle GPU" if "idle" in causes else "no time between ops"]
    assumed += ["no communication"] * ("communication" in causes)
    if unrated_ns >= (1 - _NOTABLE_SHARE) * floor_ns:
        is_remedy = ~headroom["cause"].isin(list(_LABELS))
        if headroom["saving_ns"][is_remedy].sum() > _NOTABLE_SHARE * step_of(headroom):
            assumed.insert(0, "every remedy")
        is_known = floor_ns < (1 - _NOTABLE_SHARE) * step_of(headroom)
        return (
            f"With {listed(assumed)}, about {floor} would be left. The roofline of that work is not known."
            * bool(is_known)
        )
    sentence = f"The floor is about {floor}, with {listed([*assumed, 'ops at their roofline'])}."
    if unrated_ns > _NOTABLE_SHARE * floor_ns:
        sentence += f" {format_ns(unrated_ns)} of that is work whose roofline is not known."
    return sentence


def headroom_sentences(tables: Tables) -> list[str]:
    if (headroom := usual_headroom(tables)).empty:
        return []
    step_ns, fixes = step_of(headroom), headroom[~headroom["cause"].isin(list(_LABELS))]
    found, notable = [floor_sentence(headroom)], fixes.index[fixes["saving_ns"] > _NOTABLE_SHARE * step_ns]
    if len(notable):
        fixes = fixes.loc[: notable[-1]]
        these = _NUMBERS[len(fixes) - 1] if len(fixes) <= len(_NUMBERS) else f"these {len(fixes)} changes"
        found.append(
            f"trace.findings() has a remedy for {listed(fixes['cause'].unique())}. "
            f"With {these}, about {format_ns(step_ns)} → {format_ns(fixes['remaining_ns'].iloc[-1])}."
        )
    # The floor keeps every op, so a fix that merges them gets below it.
    if merging := {one.kind for one in all_findings(tables) if one.saving_ns is None} & _MERGES_OPS:
        found[0] = f"trace.findings() has {listed(sorted(merging))}, whose gain can't be predicted."
    return list(filter(None, found))
