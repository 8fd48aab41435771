"""Name patterns of autograd's backward nodes, for `Tables.named`."""

import re

from profviz.tables.vocabulary.ops import ATEN
from profviz.tables.vocabulary.python_frames import frame_pattern

WRAPPER_PREFIX = "autograd::engine::evaluate_function: "
NAMESPACE = "torch::autograd::"
ENGINE_THREAD = "pt_autograd_"
"""How torch begins the name of the thread that runs a GPU's backward."""
_CPP_NODE = f"{NAMESPACE}CppNode<"

# Traces from before mid-2021 have no `evaluate_function` spans and no forward thread ids, so a backward node
# can be recognized only by its name.
NODE_NAME = rf"(?!{ATEN})(?:\w+Backward\d*$|{NAMESPACE}(?:[A-Z]\w+$|CppNode<))"
NODE_OR_WRAPPER = rf"{WRAPPER_PREFIX}|\w+Backward\d*$"
ANY_BACKWARD = r".*Backward"
# The compiler and `once_differentiable` run this autograd node during forward, so it is not backward work.
FORWARD_NODE = f"{NAMESPACE}DelayedError$"
# An in-place write to a view creates these extra nodes, with sequence numbers that no op has.
VIEW_NODE = rf"(?:.*: )?(?:{NAMESPACE}CopySlices|AsStridedBackward0?)$"
# These backward nodes aren't named after their op: C++ Functions, and ops without a derivative.
FREELY_NAMED = rf"(?:.*: )?(?:{_CPP_NODE}|(?:{NAMESPACE})?(?:Warn)?NotImplemented$)"
NAMED_AFTER_OP = rf"(?:.*: )?(?:{NAMESPACE})?\w+Backward\w*$"
CONVOLUTION_NODE = r"\w*Conv\w+Backward"
SLICE_WRITING_NODE = rf"{NAMESPACE}CopySlices|IndexPutBackward"
SLICING_NODE = rf"Select|Slice|Index|Narrow|Gather|{SLICE_WRITING_NODE}"
LOSS_NODE = r"NllLoss\w*Backward"
JOINING_NODE = r"UnbindBackward|Split\w*Backward"
INDEX_NODE = r"IndexBackward"
# On a GPU, the backward of `x[indices]` sorts the indices. This kernel then adds up the repeats in turn.
SORTED_INDEX_KERNEL = r".*indexing_backward_kernel"
EMBEDDING_NODE = "Embedding"
# Anomaly detection saves the stack of each forward op, and has the engine look for NaN in each gradient.
ANOMALY_STACK = frame_pattern("fx/traceback", "format_stack")
ANOMALY_VERDICT, ANOMALY_CHECK = f"{ATEN}_is_any_true$", f"{ATEN}(?:isnan|_is_any_true|item)$"

# Matches the end of `SumBackward1`, `SumBackwardAutogradNestedTensor0`, `TBackward0_copy` and the like.
_NODE_ENDING = re.compile(r"Backwards?(?:Autograd[A-Za-z]+)?(?:\d\w*)?$")


def names_agree(op: str, node: str) -> bool:
    """Whether a backward node with this name can come from a forward op with this name.

    torch names a node after its op: `aten::_to_copy` gives `ToCopyBackward0`, a custom Function
    `Scale` gives `ScaleBackward`, and a C++ one `torch::autograd::CppNode<ns::Scale>`.
    `aten::_foreach_sin_` gives a `SinBackward0` for each of its tensors.
    """
    node = node.removeprefix(WRAPPER_PREFIX)
    if node.startswith(_CPP_NODE):
        return not op.startswith(ATEN) and _stem(op) in _letters(node)
    made_by, stem = _stem(_NODE_ENDING.sub("", node)), _stem(op)
    return bool(made_by) and made_by in (stem, _plain(stem), *_VARIANTS.get(stem, ()))


# These ops' backward nodes are named after an inner op. In older torch the outer op had the sequence number.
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
    """Normalize an op's name: `aten::_to_copy` becomes `tocopy`. Any overload name is dropped."""
    last = name.rpartition("::")[2]
    return _letters(last.partition(".")[0] if "::" in name else last)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _plain(stem: str) -> str:
    """Strip the parts of an op's name, such as `foreach` or `impl`, that its node's name lacks."""
    return re.sub("^foreach|(?<!^foreach)(?:forward|impl|copy)$", "", stem)
