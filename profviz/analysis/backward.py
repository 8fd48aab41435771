"""Recognise the spans of autograd's nodes, and which op could have made a node, by name."""

import re
from typing import NamedTuple

import numpy as np

from profviz.tables.arrays import Ints, Mask, mask_of, take
from profviz.tables.forest import nearest_above
from profviz.tables.model import Tables
from profviz.tables.schema import Kind

WRAPPER_PREFIX = "autograd::engine::evaluate_function: "
# Files from before mid-2021 have neither wrappers nor thread ids.
_NODE_NAME = r"(?!aten::)(?:\w+Backward\d*$|torch::autograd::(?:[A-Z]\w+$|CppNode<))"


class Backward(NamedTuple):
    """One entry per backward node that ran, in event order."""

    node: Ints
    outer: Ints
    """Its `evaluate_function` wrapper, which adds hooks and gradient sums; else the node again."""

    def spans(self, size: int) -> Mask:
        return mask_of(self.node, size) | mask_of(self.outer, size)


def find_backward(tables: Tables) -> Backward:
    is_op = tables.of_kind(Kind.OP) & tables.is_nested
    is_wrapper = is_op & tables.named(WRAPPER_PREFIX)
    names = tables.texts("name")
    code_of = {name: code for code, name in enumerate(names)}
    wrapped = np.array([code_of.get(name.removeprefix(WRAPPER_PREFIX), -2) for name in names])
    name = tables.column("name")

    # The node is matched by name: a hook that runs an op costs the wrapper its sequence number.
    above = nearest_above(tables.parent, is_op)
    in_wrapper = (
        is_op & ~is_wrapper & take(is_wrapper, above, False) & (name == wrapped[take(name, above, 0)])
    )
    thread = tables.column("forward_thread")
    by_name = is_op & (thread < 0) & tables.named(_NODE_NAME)
    is_node = in_wrapper | (is_op & ~is_wrapper & (thread > 0)) | by_name
    # Sampled traces can hold a wrapper without its node.
    is_node |= is_wrapper & ~mask_of(above[in_wrapper], len(tables))
    node = np.flatnonzero(is_node)
    return Backward(node, np.where(in_wrapper[node], above[node], node))


def names_agree(op: str, node: str) -> bool:
    """Whether a node of this name can come from an op of this name.

    torch names a node after its op: `aten::_to_copy` gives `ToCopyBackward0`, a custom Function
    `Scale` gives `ScaleBackward`, and a C++ one `torch::autograd::CppNode<ns::Scale>`.
    """
    node = node.removeprefix(WRAPPER_PREFIX)
    if node.startswith("torch::autograd::CppNode<"):
        return not op.startswith("aten::") and _stem(op) in re.sub("[^a-z0-9]", "", node.lower())
    made_by = _stem(re.sub(r"Backwards?\d*(?:_copy)?$", "", node))
    stem = _stem(op)
    return bool(stem) and (made_by == stem or made_by in _VARIANTS.get(stem, ()) or made_by == _plain(stem))


# Ops whose node is named after another op. In older releases, wrappers such as these carried the number.
_VARIANTS = {
    "linear": ("addmm", "mm"),
    "matmul": ("mm", "bmm"),
    "reshape": ("view", "reshapealias", "unsafeview"),
    "to": ("tocopy", "copy"),
    "contiguous": ("clone",),
    "conv1d": ("convolution",),
    "conv2d": ("convolution",),
    "conv3d": ("convolution",),
}


def _stem(name: str) -> str:
    """`aten::_to_copy` as `tocopy`. An overload name, which torch adds on request, is dropped."""
    last = name.rpartition("::")[2]
    return re.sub("[^a-z0-9]", "", (last.partition(".")[0] if "::" in name else last).lower())


def _plain(stem: str) -> str:
    """Without the endings that an op's name has and its node's name lacks."""
    return re.sub("(?:forward|impl|copy)$", "", stem)
