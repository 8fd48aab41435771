"""Short labels for long names. The full name is always a hover away."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from profviz.analysis.derive.backward import WRAPPER_PREFIX
from profviz.tables.calltree import MODULE
from profviz.tables.schema import Kind
from profviz.tables.vocabulary.python_frames import MODULE_PREFIX, parse_frame

_MAX_LENGTH = 80
_MAX_PARTS = 12
# The longest real kernel names have a few thousand characters.
_MAX_READ = 8192
_BUILT_IN = re.compile(r"<built-in (?:function (\w+)|method (\w+) of (?:[\w.]*\.)?(\w+) object)")
# A notebook's cell runs from a file with a random name, which keys replace by stars.
_CELL = re.compile(r"ipykernel_[\d*]+/[\d*]+\.py$|^<ipython-input-")
# ROCm names a kernel after its descriptor symbol.
_ROCM_ENDING = re.compile(r"(?: \[clone [.\w]+\]|\.kd)$")
_BRACKETS = re.compile(r"([<({>)}])")
_MANGLED = re.compile(r"_?_Z(?:L|(N)[rVK]*)?")
_MANGLED_ARGUMENT = re.compile(r"(L[a-z]n?\d+E|[STA][\dA-Z]*+_|U[lt]\w{0,9}?_)|N(?:S[\dA-Z]*+_)?|(?=[1-9])")
_CLOSER = {"<": ">", "(": ")", "{": "}"}
_SIZED = re.compile(r"L?([1-9]\d{0,3})")
# torch's generic kernels say what they compute only in a template argument.
_FUNCTOR = re.compile(r"\b\w*?(?:Functor|_functor|_kernel|Ops)\w*")
_GENERIC = re.compile(r"(?=\w*+$)\w*(?:elementwise_kernel|reduce_kernel|multi_tensor_apply_kernel)")
_PLUMBING = re.compile(r"gpu_kernel|(?:A|B|Binary)\w*naryFunctor$|BinaryFunctor$|\w*elementwise_kernel")


@lru_cache(maxsize=1 << 16)
def short_label(name: str, kind: int = Kind.OP) -> str:
    if kind == MODULE:
        label = module_label(name)
    elif name.startswith(MODULE_PREFIX):
        label = name.removeprefix(MODULE_PREFIX)
    elif kind == Kind.KERNEL and not name.startswith(("Memcpy", "Memset")):
        label = _kernel_label(_demangled(_ROCM_ENDING.sub("", name[:_MAX_READ])))
    elif kind == Kind.PYTHON:
        label = _frame_label(name[:_MAX_READ])
    else:
        label = name.replace(WRAPPER_PREFIX, "evaluate ").replace("torch::autograd::", "")
        label = re.sub(r"^Optimizer\.\w+#|^enumerate\(DataLoader\)#_", "", label)
        # torchrec and its kin write "## forward ##", of which a narrow bar would show only the marks.
        label = label.strip("# ") if label.startswith("## ") and label.endswith(" ##") else label
    label = " ".join(label.split()) or "(unnamed)"
    return label if len(label) <= _MAX_LENGTH else label[: _MAX_LENGTH - 1] + "…"


def module_label(path: str, parts: int = 1) -> str:
    """The end of a module's path. An index alone says nothing, so `blocks.2` counts as one part."""
    return ".".join(re.split(r"\.(?!\d+(?:\.|$))", path)[-parts:])


def module_among(path: str, paths: Iterable[str]) -> str:
    """A module's name in a sentence: three parts of its path, or as many as tell it from the others."""
    return short_label(distinct_module_labels([path, *paths], 3)[path])


def distinct_module_labels(paths: Iterable[str], least_parts: int = 1) -> dict[str, str]:
    """The shortest end of each path that is no other's: a model has many a `mlp.fc`, and one `h.3.mlp.fc`."""
    labels: dict[str, str] = {}
    waiting, parts = set(paths), least_parts
    while waiting:
        ends = {path: module_label(path, parts) for path in waiting}
        counts = Counter(ends.values())
        labels |= {path: end for path, end in ends.items() if counts[end] == 1 or end == path}
        waiting, parts = waiting - labels.keys(), parts + 1
        if parts > _MAX_PARTS:
            return labels | {path: path for path in waiting}
    return labels


def _frame_label(name: str) -> str:
    if match := _BUILT_IN.match(name):
        function, method, owner = match.groups()
        return function or (
            method if owner in ("type", "PyCapsule") or "pybind" in owner else f"{owner}.{method}"
        )
    frame = parse_frame(name)
    if frame is None:
        return name
    file = "cell" if _CELL.search(frame.path) else frame.path.rpartition("/")[2]
    return f"{frame.function} ({file}:{frame.line})"


def _demangled(name: str) -> str:
    """Enough of a mangled C++ name for a label: the function, and the names in its template arguments."""
    if not (start := _MANGLED.match(name)):
        return name
    path, at = _mangled_path(name, start.end(), is_nested=bool(start[1]))
    if not path:
        return name
    arguments: list[str] = []
    while name.startswith("I", at) or arguments:
        # Numbers are also literals (Li4E) and back references (S1_), which name nothing.
        if not (found := _MANGLED_ARGUMENT.search(name, at)):
            break
        inner, end = _mangled_path(name, found.end(), is_nested=found[0] != "") if not found[1] else ("", 0)
        arguments.append(inner)
        at = max(end, found.end(), at + 1)
    return f"{path}<{', '.join(filter(None, arguments))}>()"


def _mangled_path(name: str, at: int, is_nested: bool) -> tuple[str, int]:
    """Each part of a path is written as its length and its letters."""
    parts: list[str] = []
    while (size := _SIZED.match(name, at)) and (is_nested or not parts):
        at = size.end() + int(size[1])
        parts.append(name[size.end() : at])
    return "::".join(parts), at


def _without_brackets(name: str) -> str:
    """One pass, however deep they nest. A bracket that is never closed stays."""
    kept: list[str] = []
    opened: dict[str, list[int]] = {">": [], ")": [], "}": []}
    for piece in _BRACKETS.split(name):
        if opened.get(piece):
            del kept[opened[piece][-1] :]
            for starts in opened.values():
                while starts and starts[-1] >= len(kept):
                    starts.pop()
        else:
            if piece in _CLOSER:
                opened[_CLOSER[piece]].append(len(kept))
            kept.append(piece)
    return "".join(kept)


def _kernel_label(name: str) -> str:
    bare = _without_brackets(name.replace("(anonymous namespace)::", ""))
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
