"""Turn what `pv.record` gathered into tables: its own spans named, its own frames left out."""

import numpy as np
import pandas as pd

from profviz.tables.arrays import categorical
from profviz.tables.keys import key_of
from profviz.tables.model import Tables
from profviz.tables.schema import KIND_DTYPE, Kind

OWN_PREFIX = "profviz::"


def tidy(tables: Tables) -> Tables:
    own = tables.where("name", lambda name: name.startswith(OWN_PREFIX))
    names = [name.removeprefix(OWN_PREFIX) for name in tables.texts("name")]
    kind = np.where(own, np.int8(Kind.OTHER), tables.column("kind"))
    return tables.with_columns(
        name=categorical(tables.column("name"), names),
        key=categorical(tables.column("name"), [key_of(name) for name in names]),
        kind=pd.Categorical.from_codes(kind, dtype=KIND_DTYPE),
    )
