"""The table of RPC calls."""

import pandas as pd

from profviz.tables.model import Tables


def rpc_frame(tables: Tables) -> pd.DataFrame:
    return pd.DataFrame()
