"""Who was late, and what it did that the others did not.

What a rank ran while the others waited is often innocent: the time was lost earlier. So its whole way to
the collective, from the one before, is compared with the way of the other ranks.
"""

import numpy as np
import pandas as pd

from profviz.analysis.ranks.digest import NO_EVENT
from profviz.analysis.ranks.job import JobTables
from profviz.tables.arrays import Ints, group_numbers, sum_by

_TEXTS = ["key", "kind", "module", "source", "phase"]
_COLUMNS = {
    **dict.fromkeys(("rank", "delay_caused_ns"), "int64"),
    "share": "float64",
    **dict.fromkeys(("times_last", "collectives", "wait_ns", "began_late_ns"), "int64"),
    **dict.fromkeys(_TEXTS, "str"),
    **dict.fromkeys(("own_ns", "excess_ns"), "Int64"),
    "event_id": "int64",
}


def stragglers_frame(job: JobTables, causes: int = 1) -> pd.DataFrame:
    """For each rank that others waited for, worst first, its `causes` largest excesses."""
    ranks = job.ranks
    late = ranks[ranks["delay_caused_ns"].fillna(0) > 0].reset_index()
    late = late.sort_values("delay_caused_ns", ascending=False, kind="stable")
    late["share"] = late["delay_caused_ns"] / late["delay_caused_ns"].sum()
    late["began_late_ns"] = _began_late(job).reindex(late["rank"], fill_value=0).to_numpy()
    excess = _excess(job).sort_values("excess_ns", ascending=False, kind="stable")
    excess = excess[excess["excess_ns"] > 0].groupby("rank").head(causes)
    frame = late.merge(excess, how="left", on="rank").fillna({"event_id": -1})
    return frame[list(_COLUMNS)].astype(_COLUMNS)


def _late_calls(job: JobTables) -> Ints:
    return np.flatnonzero(job.calls["delay_caused_ns"].to_numpy(np.int64, na_value=0) > 0)


def _began_late(job: JobTables) -> pd.Series:
    """Where a recording's first collective was late: how long after the others' that recording began."""
    calls = job.calls
    began_ns = pd.Series(job.files["start_ns"].to_numpy()[calls["file"]])
    others_ns = (began_ns.groupby(calls["first"]).transform("sum") - began_ns) // (calls["ranks"] - 1).clip(1)
    rows = np.intersect1d(_late_calls(job), np.flatnonzero(~calls["file"].duplicated()))
    return (began_ns - others_ns).clip(0).iloc[rows].groupby(calls["rank"]).sum()


def _excess(job: JobTables) -> pd.DataFrame:
    """By rank and key, on the way to the collectives that it held up: its time, less the others' mean."""
    calls, done = job.calls, job.stacked("activities")
    call = np.searchsorted(calls["file"], done["file"]) + done["call"].to_numpy()
    done["key"] = done["key"].astype("str").fillna(NO_EVENT)
    key, ns = pd.factorize(done["key"])[0], done["ns"].to_numpy()
    first, members = calls["first"].to_numpy(), calls["ranks"].to_numpy()
    cell, heads = group_numbers(first[call], key)
    everyone = pd.DataFrame(
        {"first": first[call[heads]], "code": key[heads], "ns": sum_by(cell, ns, len(heads))}
    )

    late = _late_calls(job)
    is_late = np.isin(call, late)
    mine = done[is_late].assign(code=key[is_late], part=ns[is_late] / (members[call[is_late]] - 1))
    # Also where it spent no time on a key: what it lacks before one collective offsets a surplus at the next.
    shared = calls.iloc[late][["rank", "first", "ranks"]].merge(everyone, on="first")
    mean_ns = (shared["ns"] / (shared["ranks"] - 1)).groupby([shared["rank"], shared["code"]]).sum()
    sums = mine.groupby(["rank", "code"])[["ns", "part"]].sum()
    longest = mine.sort_values("ns", ascending=False, kind="stable").drop_duplicates(["rank", "code"])
    return (
        longest.set_index(["rank", "code"])[[*_TEXTS, "event_id"]]
        .assign(
            own_ns=sums["ns"], excess_ns=(sums["ns"] + sums["part"] - mean_ns.reindex(sums.index)).round()
        )
        .reset_index()
    )
