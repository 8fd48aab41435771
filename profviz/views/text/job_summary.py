"""Summarize a distributed job in a few sentences."""

from typing import Any, cast

import pandas as pd

from profviz.queries.ranks.between_collectives import NO_EVENT
from profviz.queries.ranks.job import JobTables
from profviz.queries.ranks.rank_assignment import name_ranks
from profviz.queries.ranks.stragglers import BEGAN_LATE, BEHIND, SMALL_PARTS, Lateness
from profviz.queries.throughput import item_unit
from profviz.queries.wording import listed, named_steps
from profviz.tables.module_tree import NO_MODULE
from profviz.tables.naming.labels import call_label, module_label, short_label
from profviz.tables.schema import KINDS
from profviz.tables.units import counted, format_bytes, format_ns, format_rate, format_share
from profviz.tables.vocabulary.loop import STEP_KEY
from profviz.views.text.step_summary import BOUNDS, shares

_UNTRACED = (NO_EVENT, STEP_KEY)
# A rank is named as the straggler if it causes at least this many times an even share of the waiting.
_STRAGGLER_RATIO = 1.4
# If the ranks wait for less than this share of their time, the waiting is not analysed. The summary also
# omits "all else" as a reason for the straggler's delay if it is below this share of the delay.
_MIN_SHARE = 0.01
# A reason for the straggler's delay is named if it makes up at least this share of the delay.
_MIN_CAUSE_SHARE = 0.1
_MAX_CAUSES = 3
_RECORD_LONGER = "A longer recording may show why it began late."
_REMAINDERS = {
    BEGAN_LATE: "before its recording began",
    BEHIND: "by which it was already behind at earlier collectives",
    SMALL_PARTS: "in small parts",
}


def job_headline(job: JobTables) -> str:
    counts = {
        "rank": len(job.cycles),
        "step": job.steps.index.get_level_values("step").nunique(),
        "collective": job.calls["collective"].nunique(),
    }
    return ", ".join(counted(count, noun) for noun, count in counts.items() if count)


def job_faults(job: JobTables) -> str:
    return ", ".join(f"{one.kind.replace('_', ' ')} ({one.number:,})" for one in job.notes if one.is_fault)


def job_sentences(job: JobTables) -> list[str]:
    faults = job_faults(job)
    general, verdict = _job_and_straggler_sentences(job)
    return [*general, *verdict, *([f"It has gaps: {faults}. See job.notes."] if faults else [])]


def job_heading(job: JobTables) -> list[str]:
    """The widget's summary. It starts with the straggler, and omits problems that the widget lists itself."""
    general, verdict = _job_and_straggler_sentences(job)
    return [*verdict, *general]


def _job_and_straggler_sentences(job: JobTables) -> tuple[list[str], list[str]]:
    """The sentences about the whole job, and those about its straggler or pipeline bubble."""
    waiting, verdict = _waiting(job)
    stopped = [one.message for one in job.notes if one.kind == "rank_stopped"]
    return [
        sentence
        for sentence in (
            f"The job has {job_headline(job)}.",
            _steps(job),
            _stages(job),
            _memory(job),
            *stopped,
            *waiting,
        )
        if sentence
    ], verdict


def activity_label(key: Any, kind: Any) -> str:
    if pd.isna(key):
        return ""
    if key in _UNTRACED:
        return "host code that was not recorded"
    return short_label(key, KINDS.index(kind))


def _steps(job: JobTables) -> str:
    step_ns = job.ranks["step_ns"].dropna()
    if step_ns.empty:
        return ""
    least, most = format_ns(step_ns.min()), format_ns(step_ns.max())
    spread = f", from {least} on rank {step_ns.idxmin()} to {most} on rank {step_ns.idxmax()}"
    text = f"A step takes {format_ns(step_ns.mean())} on average{spread if least != most else ''}"
    ns = (
        pd.DataFrame([one.resources for one in job.digests]).sum().sort_values(ascending=False, kind="stable")
    )
    # The other ranks wait for the slowest, so only its own bound can be the job's.
    waits_ns = job.calls[job.recurring].groupby("rank")["net_wait_ns"].sum().reindex(step_ns.index)
    slowest = waits_ns.idxmin() if waits_ns.fillna(0).any() else step_ns.idxmax()
    if not ns.any() or (bound := job.cycles[cast(int, slowest)][0].bound) is None:
        return f"{text}."
    names = ", ".join(sorted({name for one in job.digests for name in one.gpu_names}))
    parts = f" On the mean rank{f' ({names})' if names else ''}: {shares(ns)}." if ns.iloc[1] else ""
    whose = f" on rank {slowest}, which the others wait for" * (
        bound != ns.index[0] and bool(waits_ns.fillna(0).any())
    )
    return f"{text}, and is bound by {BOUNDS[bound]}{whose}.{parts}"


def _memory(job: JobTables) -> str:
    peaks, found = job.ranks["peak_bytes"].dropna(), []
    if failed := [rank for rank, files in job.cycles.items() if any(one.has_run_out for one in files)]:
        found.append(f"Memory ran out on {name_ranks(failed)}: see job[{failed[0]}].summary().")
    if len(peaks):
        least, most = format_bytes(peaks.min()), format_bytes(peaks.max())
        spread = f"from {least} on rank {peaks.idxmin()} to {most} on rank {peaks.idxmax()}"
        found.append(f"Memory peaks {spread if least != most else f'at {most} on every rank'}.")
    return " ".join(found)


def _stages(job: JobTables) -> str:
    steps, found = job.main_steps, []
    known = steps[steps["items"].notna() & (steps["wall_ns"] > 0)].groupby("rank")[["items", "wall_ns"]].sum()
    if len(known) == len(job.cycles):
        rate = format_rate(1e9 * (known["items"] / known["wall_ns"]).mean())
        unit = item_unit(job.digests[0].texts, steps["stage"].isin(["prefill", "decode"]).any())
        found.append(f"The mean rank gets through {rate} {unit} a second.")
    left_out, stage = job.steps["stage"].drop(steps.index), steps["stage"].dropna().unique()
    is_other_stage = left_out.notna() & ~left_out.isin(stage)
    if is_other_stage.any() and len(stage):
        found.append(f"That is of the stage {stage[0]}. job.steps() has the others too.")
    if len(cold := left_out.index[~is_other_stage].unique("step").sort_values()):
        startup_ns = job.steps["startup_ns"].groupby("step").max()[cold].sum()
        why = f", for {format_ns(startup_ns)} of start-up" if startup_ns else ", unlike the steady steps"
        found.append(f"That leaves out {named_steps(cold.tolist())}{why}.")
    elif len(steps) and (startup_ns := steps["startup_ns"].groupby("rank").sum().max()):
        found.append(f"That is an estimate: up to {format_ns(startup_ns)} of a rank's start-up is taken out.")
    return " ".join(found)


def _waiting(job: JobTables) -> tuple[list[str], list[str]]:
    ranks = job.ranks[job.ranks["wait_ns"].notna()]
    if job.calls.empty:
        return ["The traces have no collectives, so they can't show who waits for whom."], []
    if ranks.empty:
        return ["No collective was found on two ranks, so waiting can't be told from transfer."], []
    calls, once = job.calls[job.recurring], job.calls[~job.recurring]
    wait_ns, transfer_ns = calls["net_wait_ns"].sum(), calls["net_transfer_ns"].sum()
    split = (
        f"The mean rank spends {format_ns((wait_ns + transfer_ns) / len(ranks))} in collectives in all, and "
        f"{format_share(wait_ns, wait_ns + transfer_ns)} of that is waiting for other ranks."
    ) * (not calls.empty)
    if (once_ns := once.groupby("rank")["net_wait_ns"].sum()).sum() > wait_ns / 10:
        late = once.groupby("rank")["delay_caused_ns"].sum().idxmax()
        split += (
            f" A wait of {format_ns(once_ns.max())} for rank {late} is left out: it is start-up, or that "
            "rank's profiler started later."
        )
    split, lateness = split.strip(), Lateness(job)
    whole_ns = job.main_steps["wall_ns"].sum() or (job.files["end_ns"] - job.files["start_ns"]).sum()
    if wait_ns <= _MIN_SHARE * whole_ns:
        return [split, "No rank holds the others up by much."], []
    if calls["bubble_ns"].sum() >= wait_ns / 2:
        return [split], _pipeline(job)
    worst = lateness.stragglers().iloc[0]
    rank, share = worst["rank"], format_share(worst["share"], 1)
    if worst["share"] < _STRAGGLER_RATIO / len(ranks) or not lateness.holds_up(rank):
        text = f"No one rank is the straggler: rank {rank} causes the most waiting, {share}"
        if 2 * worst["began_late_ns"] > worst["lateness_ns"] > 0:
            late = format_ns(worst["began_late_ns"])
            return [split, f"{text}, but it was {late} behind when its recording began. {_RECORD_LONGER}"], []
        why = ", but too little or too seldom to tell from chance" * bool(
            worst["share"] >= _STRAGGLER_RATIO / len(ranks)
        )
        return [split, f"{text}{why}."], []
    least = " and waits least" if calls.groupby("rank")["net_wait_ns"].sum().idxmin() == rank else ""
    steady = " after start-up" * (not once.empty)
    verdict = (
        f"Rank {rank} is the straggler: it arrives last at {worst['times_last']:,} of its "
        f"{counted(worst['collectives'], 'collective')}{steady}{least}. The others waited "
        f"{format_ns(worst['delay_caused_ns'])} for it in all, {share} of the waiting."
    )
    return [split], [verdict, *_causes(lateness, worst)]


def _pipeline(job: JobTables) -> list[str]:
    """Describe a pipeline-parallel job. Every stage waits for another, so none is called the straggler."""
    files = job.files.assign(wall_ns=job.files["end_ns"] - job.files["start_ns"])
    steps = job.main_steps if len(job.steps) else files.set_index("rank")
    wall_ns = steps.groupby("rank")["wall_ns"].mean()
    by_step = (
        steps["bubble_ns"].fillna(0).groupby("rank").mean() if len(job.steps) else job.ranks["bubble_ns"]
    )
    bubble_ns, each = by_step.fillna(0), " a step" if len(job.steps) else ""
    most, least = (int(bubble_ns.index[int(at)]) for at in (bubble_ns.argmax(), bubble_ns.argmin()))
    own = job.calls[job.calls["rank"] == most]
    peer = own.groupby("waited_for")["bubble_ns"].sum().idxmax()
    return [
        f"The pipeline's bubble is {format_share(bubble_ns.sum(), wall_ns.sum())} of the ranks' time. "
        f"The stage on rank {most} stands idle longest, mostly waiting for rank {peer}: "
        f"{format_ns(bubble_ns[most])}{each} ({format_share(bubble_ns[most], wall_ns[most])}).",
        f"The stage on rank {least} stands idle least, {format_ns(bubble_ns[least])}{each}, so it "
        "sets the pace.",
    ]


def _causes(lateness: Lateness, worst: pd.Series) -> list[str]:
    late_ns, found = worst["lateness_ns"], []
    if late_ns <= 0:
        return []
    every, groups = (
        one[one["rank"] == worst["rank"]] for one in map(lateness.causes, ("category", "module_group"))
    )
    by_category, by_group = (one[one["excess_ns"] >= _MIN_CAUSE_SHARE * late_ns] for one in (every, groups))
    on_host = every[every["resource"].isin(["host", "data"])]
    named = by_category.head(_MAX_CAUSES)
    parts = [f"{format_ns(ns)} {_cause_phrase(*names)}" for _, *names, _, ns in named.itertuples(index=False)]
    rest_ns = late_ns - named["excess_ns"].sum()
    if parts and abs(rest_ns) >= _MIN_SHARE * late_ns:
        parts.append(f"{format_ns(abs(rest_ns))} {'in' if rest_ns > 0 else 'won back in'} all else")
    breakdown = listed(parts) if parts else "no one part stands out"
    found.append(f"It fell {format_ns(late_ns)} behind the others in all: {breakdown}.")
    if (host_ns := on_host["excess_ns"].sum()) >= late_ns / 2 and (every["resource"] == "device").any():
        found.append(
            f"Its host is slow, not its GPU, which waited {format_ns(host_ns)} longer for work than "
            "the others' did."
        )
    in_modules = by_group[by_group["own_ns"].notna() & (by_group["module_group"] != NO_MODULE)]
    for _, group, phase, _, ns in in_modules.head(1).itertuples(index=False):
        found.append(f"{format_ns(ns)} of that is in the {phase} of {short_label(module_label(group, 3))}.")
    if BEGAN_LATE in named["category"].to_numpy():
        found.append(_RECORD_LONGER)
    if not pd.isna(excess_ns := worst["excess_ns"]) and excess_ns >= _MIN_CAUSE_SHARE * late_ns:
        module, source = worst["module"], worst["source"]
        places = [f"in {short_label(module_label(module, 3))}"] if isinstance(module, str) else []
        places += [f"from {call_label(source, -1)}"] if isinstance(source, str) else []
        advice = " To see that code, record with stacks=True, or with_stack=True in torch.profiler."
        found.append(
            f"Before those collectives it spent {format_ns(excess_ns)} more than the others in "
            f"{', '.join([activity_label(worst['key'], worst['kind']), *places])}."
            + (advice if worst["key"] in _UNTRACED else "")
        )
    return found


def _cause_phrase(category: str, resource: str) -> str:
    if category in _REMAINDERS:
        return _REMAINDERS[category]
    if resource == "data":
        return "loading data" if category in ("python", NO_EVENT) else f"in {category} ops that load data"
    if resource == "device":
        return f"in {category} kernels"
    return {"python": "in Python", NO_EVENT: "in host code that was not recorded"}.get(
        category, f"in {category} ops on the host"
    )
