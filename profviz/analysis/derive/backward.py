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
# As in `SumBackward1`, `SumBackwardAutogradNestedTensor0`, `TBackward0_copy`, `ForeachMulBackward1Scalar`.
_NODE_ENDING = re.compile(r"Backwards?(?:Autograd[A-Za-z]+)?(?:\d\w*)?$")


class Backward(NamedTuple):
    """One entry per backward node that ran, in event order."""

    node: Ints
    outer: Ints
    """Its `evaluate_function` wrapper, which adds hooks and gradient sums; else the node again."""
    spans: Mask
    """The events that are nodes or wrappers, also the wrappers of nodes that did not run."""


def find_backward(tables: Tables) -> Backward:
    is_op = tables.of_kind(Kind.OP) & tables.is_nested
    is_wrapper = is_op & tables.named(WRAPPER_PREFIX)
    names = tables.texts("name")
    code_of = {name: code for code, name in enumerate(names)}
    wrapped = np.array([code_of.get(name.removeprefix(WRAPPER_PREFIX), -2) for name in names])
    name = tables.column("name")

    # The node is matched by name: a hook that runs an op costs the wrapper its sequence number.
    above = nearest_above(tables.caller, is_op)
    in_wrapper = (
        is_op & ~is_wrapper & take(is_wrapper, above, False) & (name == wrapped[take(name, above, 0)])
    )
    thread = tables.column("forward_thread")
    by_name = is_op & (thread < 0) & tables.named(_NODE_NAME)
    is_node = in_wrapper | (is_op & ~is_wrapper & (thread > 0)) | by_name
    # The compiler and `once_differentiable` apply this node themselves, in the forward direction.
    is_node &= ~tables.named("torch::autograd::DelayedError$")
    # A wrapper is alone where `autograd.grad` only collected a gradient, and ran no node. It then has
    # no number, so one that has shows that the trace is sampled and has lost nodes.
    alone = is_wrapper & ~mask_of(above[in_wrapper], len(tables))
    if (tables.column("sequence_nr")[alone] >= 0).any():
        is_node |= alone
    node = np.flatnonzero(is_node)
    return Backward(node, np.where(in_wrapper[node], above[node], node), is_node | is_wrapper)


def names_agree(op: str, node: str) -> bool:
    """Whether a node of this name can come from an op of this name.

    torch names a node after its op: `aten::_to_copy` gives `ToCopyBackward0`, a custom Function
    `Scale` gives `ScaleBackward`, and a C++ one `torch::autograd::CppNode<ns::Scale>`.
    `aten::_foreach_sin_` gives a `SinBackward0` for each of its tensors.
    """
    node = node.removeprefix(WRAPPER_PREFIX)
    if node.startswith("torch::autograd::CppNode<"):
        return not op.startswith("aten::") and _stem(op) in _letters(node)
    made_by, stem = _stem(_NODE_ENDING.sub("", node)), _stem(op)
    return bool(made_by) and made_by in (stem, _plain(stem), *_VARIANTS.get(stem, ()))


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
    return _letters(last.partition(".")[0] if "::" in name else last)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _plain(stem: str) -> str:
    """Without the parts that an op's name has and its node's name lacks."""
    return re.sub("^foreach|(?<!^foreach)(?:forward|impl|copy)$", "", stem)
