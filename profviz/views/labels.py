"""Short labels for long names. The full name is always a hover away."""

import re
from functools import lru_cache

from profviz.analysis.backward import WRAPPER_PREFIX
from profviz.tables.calltree import MODULE
from profviz.tables.frames import MODULE_PREFIX, parse_frame
from profviz.tables.schema import Kind

_MAX_LENGTH = 80
_BUILT_IN = re.compile(r"<built-in (?:function (\w+)|method (\w+) of (?:[\w.]*\.)?(\w+) object)")
_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)|\{[^{}]*\}")
# torch's generic kernels say what they compute only in a template argument.
_FUNCTOR = re.compile(r"\w*(?:Functor|_functor|_kernel_cuda|_kernel_impl|_kernel|Ops)\w*")
_GENERIC = re.compile(r"\w*(?:elementwise_kernel|reduce_kernel|multi_tensor_apply_kernel)\w*$")
_PLUMBING = re.compile(r"gpu_kernel|(?:A|B|Binary)\w*naryFunctor$|BinaryFunctor$|\w*elementwise_kernel")


@lru_cache(maxsize=1 << 16)
def short_label(name: str, kind: int = Kind.OP) -> str:
    if kind == MODULE:
        label = module_label(name)
    elif name.startswith(MODULE_PREFIX):
        label = name.removeprefix(MODULE_PREFIX)
    elif kind == Kind.KERNEL and not name.startswith(("Memcpy", "Memset")):
        label = _kernel_label(name)
    elif kind == Kind.PYTHON:
        label = _frame_label(name)
    else:
        label = name.replace(WRAPPER_PREFIX, "evaluate ").replace("torch::autograd::", "")
        label = re.sub(r"^Optimizer\.\w+#|^enumerate\(DataLoader\)#_", "", label)
    label = " ".join(label.split()) or "(unnamed)"
    return label if len(label) <= _MAX_LENGTH else label[: _MAX_LENGTH - 1] + "…"


def module_label(path: str, parts: int = 1) -> str:
    """The end of a module's path. An index alone says nothing, so `blocks.2` counts as one part."""
    return ".".join(re.split(r"\.(?!\d+(?:\.|$))", path)[-parts:])


def _frame_label(name: str) -> str:
    if match := _BUILT_IN.match(name):
        function, method, owner = match.groups()
        return function or (
            method if owner in ("type", "PyCapsule") or "pybind" in owner else f"{owner}.{method}"
        )
    frame = parse_frame(name)
    return f"{frame.function} ({frame.path.rpartition('/')[2]}:{frame.line})" if frame else name


def _kernel_label(name: str) -> str:
    bare = name.replace("(anonymous namespace)::", "")
    while (shorter := _BRACKETS.sub("", bare)) != bare:
        bare = shorter
    if bare == name and "::" not in name:
        return name
    words = re.split(r"[<(]", bare)[0].removeprefix("void ").replace(" const", "").split()
    label = words[-1].rpartition("::")[2] if words else name
    arguments = name.partition("<")[2]
    if _GENERIC.match(label):
        functor = next((word for word in _FUNCTOR.findall(arguments) if not _PLUMBING.match(word)), None)
        return f"{functor} ({label})" if functor else label
    if re.fullmatch(r"Kernel\d?|kernel", label) and (inner := re.match(r"[\w:]+", arguments)):
        return inner[0].rpartition("::")[2]
    return label
