"""Run every rule in `rules`, and list what they find."""

import pkgutil
from importlib import import_module

import pandas as pd

from profviz.analysis.findings import rules
from profviz.analysis.findings.inspection import Finding, Inspection
from profviz.tables.arrays import Ints
from profviz.tables.model import Tables, remembered

MAX_EVIDENCE = 1000


@remembered
def all_findings(tables: Tables) -> list[tuple[str, Finding]]:
    """Each finding with its kind, the costliest first."""
    inspection, found = Inspection(tables), []
    for module in pkgutil.iter_modules(rules.__path__) if len(tables) else ():
        rule = import_module(f"{rules.__name__}.{module.name}")
        least_ns = max(1, rule.LEAST_SHARE * inspection.wall_ns)
        found += [(module.name, one) for one in rule.find(inspection) if one.cost_ns >= least_ns]
    return sorted(found, key=lambda pair: -pair[1].cost_ns)


def evidence_ids(tables: Tables, finding: Finding) -> Ints:
    return tables.ids_of(finding.rows[:MAX_EVIDENCE])


def findings_frame(tables: Tables) -> pd.DataFrame:
    found = all_findings(tables)
    return pd.DataFrame(
        {
            "kind": pd.Series([kind for kind, _ in found], dtype="str"),
            "message": pd.Series([f"{one.what} {one.remedy}" for _, one in found], dtype="str"),
            "cost_ns": pd.Series([one.cost_ns for _, one in found], dtype="int64"),
            "event_ids": pd.Series([evidence_ids(tables, one).tolist() for _, one in found], dtype=object),
        }
    )
