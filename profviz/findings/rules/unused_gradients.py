"""The backward pass computes gradients for weights that no optimizer trains."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from profviz.arrays.forest import nearest
from profviz.arrays.indexing import Ints, Mask, mask_of, take
from profviz.findings.finding import Finding, Subject, Words
from profviz.findings.inspection import Inspection, costliest_first
from profviz.queries.wording import listed
from profviz.tables.model import Tables
from profviz.tables.schema import Phase
from profviz.tables.trained_weights import Weights, recorded_weights
from profviz.tables.units import counted
from profviz.tables.vocabulary.autograd import WRAPPER_PREFIX
from profviz.tables.vocabulary.loop import OPTIMIZER_STEP
from profviz.time.replay.what_if import Change

LEAST_SHARE = 0.05
# These nodes compute a weight's gradient and nothing else.
_OF_WEIGHT = f"{WRAPPER_PREFIX}(?:torch::autograd::AccumulateGrad|Embedding(?:Bag)?Backward)"
# These make one product for the weight's gradient and one for the input's.
_OF_BOTH = f"{WRAPPER_PREFIX}(?:Addmm|Mm|Linear|Convolution)Backward"
_MOST_NAMED = 2


def find(inspection: Inspection) -> Iterator[Finding]:
    tables = inspection.tables
    if not (weights := recorded_weights(tables.meta)) or not inspection.has(OPTIMIZER_STEP):
        return
    is_trained = _in_modules(tables, weights.trained)
    is_untrained = _in_modules(tables, weights.untrained)
    share = np.select([tables.named(_OF_WEIGHT), tables.named(_OF_BOTH)], [1, 0.5]) * is_untrained
    if not share.any():
        return
    if not weights.trains_other_tensors:
        share[_nodes_before_training(tables, is_trained)] = 1
    rows = np.flatnonzero((share > 0) & inspection.counted)
    cost_ns, costly = costliest_first(rows, (share * inspection.under_ns)[rows].astype(np.int64))
    node = nearest(tables.owner, mask_of(rows, len(tables)))
    change = Change(node >= 0, 1 - take(share, node, 0.0))
    modules = _outermost(inspection, weights, rows[is_untrained[rows]])
    yield Finding(cost_ns, costly, change, facts={"modules": modules})


def _in_modules(tables: Tables, paths: list[str]) -> Mask:
    """The events of these modules themselves. One that is never called has its weights used by its parent."""
    called, owners = set(tables.texts("module")), set()
    for path in paths:
        while path not in called and "." in path:
            path = path.rpartition(".")[0]
        owners.add(path)
    return tables.where("module", owners.__contains__)


def _nodes_before_training(tables: Tables, is_trained: Mask) -> Ints:
    """The backward nodes of the ops that run before any trained module. Nothing needs their results."""
    forward, wrapper = tables.linked("forward", "wrapper")
    is_known = (wrapper >= 0) & (take(tables.column("phase"), forward) == Phase.FORWARD)
    forward, wrapper = forward[is_known], wrapper[is_known]
    start_ns, trained = tables.column("start_ns"), is_trained & (tables.column("phase") == Phase.FORWARD)

    def is_first_in(part: Ints) -> Mask:
        first_ns = pd.Series(start_ns[trained]).groupby(part[trained]).min()
        found: Mask = tables.end_ns[forward] < first_ns.reindex(part[forward]).to_numpy()
        return found

    # Each micro-batch has a forward pass of its own. But a module that first runs after a backward pass may
    # get the output of a trained one from before it, as a GAN's perceptual loss does.
    module, passes = tables.column("module"), np.cumsum(tables.named(WRAPPER_PREFIX).astype(np.int64))
    is_upstream = np.isin(module[forward], module[forward][is_first_in(tables.column("step"))])
    nodes: Ints = wrapper[is_upstream & is_first_in(passes)]
    return nodes


def _outermost(inspection: Inspection, weights: Weights, rows: Ints) -> list[str]:
    """The largest modules around `rows` that have no trained weight. The costliest is first."""
    trains = {path.rsplit(".", up)[0] for path in weights.trained for up in range(path.count(".") + 1)}

    def outermost(path: str) -> str:
        while "." in path and path.rpartition(".")[0] not in trains:
            path = path.rpartition(".")[0]
        return path

    paths = inspection.tables.events["module"].iloc[rows].astype(str).map(outermost)
    costs_ns = pd.Series(inspection.under_ns[rows], paths.index).groupby(paths).sum()
    return costs_ns.sort_values(ascending=False).index.tolist()


def describe(say: Subject, modules: list[str]) -> Words:
    more = len(modules) - _MOST_NAMED
    names = listed([*modules[:_MOST_NAMED], *[counted(more, "more module")] * (more > 0)])
    return Words(
        f"No optimizer holds the weights of {names}, but the backward pass computes their gradients. "
        f"That takes about {say.its_cost}.",
        "If they are meant to stay fixed, call requires_grad_(False) on each parameter that the optimizer "
        "lacks. If they should learn, give them to the optimizer.",
        "With them frozen",
    )
