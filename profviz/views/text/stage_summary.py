"""Sentences on throughput, token latency, and the steps left out of the mean, such as evaluation steps."""

import numpy as np
import pandas as pd

from profviz.queries.throughput import (
    chore_times,
    decode_parts,
    steady_steps_in,
    steps_in,
    throughput,
)
from profviz.queries.wording import listed
from profviz.tables.model import Tables
from profviz.tables.schema import STAGES, Chore, Stage
from profviz.tables.units import counted, format_ns, format_rate, format_share
from profviz.tables.vocabulary.inference import server_step
from profviz.time.steady import steadiness
from profviz.time.step_stages import main_stage, main_steps, step_stages
from profviz.views.text.step_summary import NOTABLE_SHARE, STEP_NOUNS, StepFigures

# With fewer steps than this, the 95th percentile is about the maximum, so the range is given instead.
_MIN_PERCENTILE_STEPS = 20
_CHORES = {Chore.SAMPLING: "sampling", Chore.TOKENIZING: "tokenizing", Chore.LOGGING: "logging"}
_GENERATING = (Stage.PREFILL, Stage.DECODE)


def speed_sentences(step: StepFigures) -> list[str]:
    tables, stage = step.tables, main_stage(step.tables)
    if not step.wall_ns or step.left_out_ns > NOTABLE_SHARE * step.wall_ns:
        return []
    if stage in _GENERATING:
        return [_first_token(tables), _later_tokens(tables), _decode(step) if stage == Stage.DECODE else ""]
    rate = throughput(tables)
    if rate is None:
        return [_chores(step)]
    whose = " on one worker" if len(tables.steps["worker"].unique()) > 1 else ""
    speed = f"{format_rate(rate.per_second)} {rate.unit} a second{whose}"
    return [f"That is {speed}, at {format_rate(rate.per_step)} a step.", _chores(step)]


def _is_served(tables: Tables, steps: pd.DataFrame) -> bool:
    return bool(tables.where("name", server_step)[tables.column("step") == steps["step"].iloc[0]].any())


def _first_token(tables: Tables) -> str:
    steps = steady_steps_in(tables, Stage.PREFILL)
    if steps.empty:
        return "The trace has no prefill step, so the time to the first token is unknown."
    about = "" if steps["is_steady"].all() else "about "
    text = f"The time to the first token is {about}{format_ns(steps['dur_ns'].mean())}"
    text += f" on average ({_spread(steps['dur_ns'])})" if len(steps) > 1 else ""
    text += f" without {format_ns(steps['startup_ns'].mean())} of start-up" if about else ""
    if (steps["items"] >= 0).all():
        tokens = float(steps["items"].mean())
        text += f", for a prefill of {format_rate(tokens)} token{'s' * (tokens != 1)}"
    return text + (
        ", if a request does not queue and fits in one step." if _is_served(tables, steps) else "."
    )


def _later_tokens(tables: Tables) -> str:
    steps = steady_steps_in(tables, Stage.DECODE)
    ns, items = steps["dur_ns"], steps["items"]
    if not ns.any():
        return ""
    time = format_ns(ns.mean()) + (f" ({_spread(ns)})" if len(ns) > 1 else "")
    if (items <= 0).any():
        return f"The trace does not show how many tokens a decode step gives, only that it takes {time}."
    rate = f"{format_rate(1e9 * items.astype(float).sum() / ns.sum())} tokens a second"
    batch = f" over {format_rate(items.mean())} sequences" if items.max() > 1 else ""
    return f"Each later token takes {time}, which gives {rate}{batch}."


def _spread(ns: pd.Series) -> str:
    if len(ns) >= _MIN_PERCENTILE_STEPS:
        median, most = map(format_ns, ns.quantile([0.5, 0.95]))
        return f"half within {median}, 95% within {most}"
    least, most = format_ns(ns.min()), format_ns(ns.max())
    return f"in each of {len(ns)}" if least == most else f"{least} to {most}"


def _decode(step: StepFigures) -> str:
    parts = decode_parts(step.tables)
    model = "the model's work on the GPU" if step.on_gpu else "the model"
    host = "on the host besides"
    if step.on_gpu and step.idle_reasons.get("unknown", 0) > 0.5:
        host = "with the GPU idle"
    elif step.on_gpu:
        in_model = (
            ", most of it in the model's own code" if parts.host_in_model_ns > parts.host_ns / 2 else ""
        )
        host = f"on the host while the GPU waits{in_model}"
    is_seen = (step.tables.column("chore") == Chore.SAMPLING).any()
    spent = [
        f"{step.amount(parts.model_ns)} on {model}",
        f"{step.amount(parts.sampling_ns)} on sampling" if is_seen else "",
        f"{step.amount(parts.host_ns)} {host}",
    ]
    return f"A decode step spends {listed(spent)}." + (
        "" if is_seen else " The trace does not show its sampling."
    )


def _chores(step: StepFigures) -> str:
    ns = chore_times(step.tables)
    parts = [
        f"{step.amount(ns[one])} {word}"
        for one, word in _CHORES.items()
        if ns[one] >= NOTABLE_SHARE * step.wall_ns
    ]
    return f"Outside the model, the {step.noun} spends {listed(parts)}." if parts else ""


def mostly_prefill(tables: Tables) -> str:
    """A warning if prefill is most of the run, although the summary is of the decode steps."""
    if main_stage(tables) != Stage.DECODE:
        return ""
    prefill, decode = (steady_steps_in(tables, one)["dur_ns"] for one in (Stage.PREFILL, Stage.DECODE))
    if prefill.sum() <= decode.sum():
        return ""
    return (
        f"But prefill takes {format_share(prefill.sum(), prefill.sum() + decode.sum())} of the time. "
        'For its summary and findings, use trace.select(stage="prefill").'
    )


def other_stages(tables: Tables) -> str:
    """Sentences on the steps left out of the mean step time, such as evaluation, and how to select them."""
    main, stages = main_stage(tables), step_stages(tables)
    others = [int(one) for one in np.unique(stages) if one not in (-1, main)]
    found = []
    if others:
        parts = (
            f"{counted(len(steps), STEP_NOUNS[Stage(one)])} of {format_ns(steps['dur_ns'].sum())}"
            + (" in all" if len(steps) > 1 else "")
            for one, steps in ((one, steps_in(tables, one)) for one in others)
        )
        found.append(
            f"These figures are of the {counted(len(main_steps(tables)), STEP_NOUNS[Stage(main)])}. "
            f'The trace also has {listed(parts)}: see trace.select(stage="{STAGES[others[0]]}").'
        )
    steps = steadiness(tables)
    if len(mixed := steps.index[~steps["is_typical"] & ~steps["is_partial"]]):
        ns = format_ns(steps["dur_ns"][mixed].mean())
        subject = (
            f"Step {mixed[0]} evaluates or saves in its middle, takes {ns}, and is"
            if len(mixed) == 1
            else f"{len(mixed):,} steps evaluate or save in their middle, take {ns} each, and are"
        )
        found.append(f"{subject} left out of the figures for a step.")
    return " ".join(found)
