"""Short display labels for long names. Views show the full name in a tooltip."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from profviz.tables.call_tree import MODULE
from profviz.tables.naming.cpp_names import kernel_label
from profviz.tables.schema import Kind
from profviz.tables.vocabulary.autograd import NAMESPACE, WRAPPER_PREFIX
from profviz.tables.vocabulary.lightning import ACTION, MODULE_SPAN
from profviz.tables.vocabulary.loop import DATA_LOADER_PREFIX, OPTIMIZER_LABEL
from profviz.tables.vocabulary.python_frames import MODULE_PREFIX, TOP_LEVEL, cell_path, parse_frame
from profviz.tables.vocabulary.runtime import COPY_OR_FILL

_MAX_LENGTH = 80
_KERNEL_END = 30
_MAX_PARTS = 12
_LONG_RUN_LABEL = 16
# Read at most this many characters of a name. The longest real kernel names have a few thousand.
_MAX_READ = 8192
_WORD = re.compile(r"(?<![A-Za-z0-9])(?!true|false|const|void)[A-Za-z][A-Za-z0-9]{2,23}(?![A-Za-z0-9:])")
_TYPE = re.compile(r"(?i)float|half|double|^long|^bool|^u?int")
_BUILT_IN = re.compile(r"<built-in (?:function (\w+)|method (\w+) of (?:[\w.]*\.)?(\w+) object)")
# A notebook cell runs from a file with a random name. An event's `key` has `*` for the random parts.
_CELL = re.compile(r"ipykernel_[\d*]+/[\d*]+\.py$|^<ipython-input-")
_NUMBERED_CELL = re.compile(r"(?:Cell |<ipython-input-)(\d+)(?:$|-)")


@lru_cache(maxsize=1 << 16)
def short_label(name: str, kind: int = Kind.OP) -> str:
    if kind == MODULE:
        label = module_label(name)
    elif name.startswith(MODULE_PREFIX):
        label = name.removeprefix(MODULE_PREFIX)
        label = module_label(label) if kind == Kind.DEVICE_ANNOTATION else label
    elif match := MODULE_SPAN.match(name[:_MAX_READ]):
        label = match["path"]
    elif kind == Kind.KERNEL and not re.match(COPY_OR_FILL, name):
        label = kernel_label(name[:_MAX_READ])
        # Cut a long label in the middle: generated kernels differ at the end, in a number or a tile size.
        if len(label) > _MAX_LENGTH:
            label = f"{label[: _MAX_LENGTH - _KERNEL_END - 1]}…{label[-_KERNEL_END:]}"
    elif kind == Kind.PYTHON:
        label = _frame_label(name[:_MAX_READ])
    else:
        label = name.replace(WRAPPER_PREFIX, "evaluate ").replace(NAMESPACE, "")
        label = re.sub(rf"^{OPTIMIZER_LABEL}|^{DATA_LOADER_PREFIX}|^{ACTION}(?:\[\w+\])?", "", label)
        # torchrec writes labels like "## forward ##". Strip the "##", or a narrow bar would show only that.
        label = label.strip("# ") if label.startswith("## ") and label.endswith(" ##") else label
    label = " ".join(label.split()) or "(unnamed)"
    return label if len(label) <= _MAX_LENGTH else label[: _MAX_LENGTH - 1] + "…"


def distinct_kernel_labels(names: Iterable[str]) -> dict[str, str]:
    """Give each kernel a unique label, although instances of one template shorten to the same text.

    Each label gets a distinguishing word, preferably a dtype. Labels that still collide are numbered.
    """
    alike: defaultdict[str, list[str]] = defaultdict(list)
    for name in dict.fromkeys(names):
        alike[short_label(name, Kind.KERNEL)].append(name)
    labels: dict[str, str] = {}
    for label, group in alike.items():
        words = [_WORD.findall(name[:_MAX_READ]) if len(group) > 1 else [] for name in group]
        common, seen = set(words[0]).intersection(*words), Counter[str]()
        for name, own in zip(group, words, strict=True):
            own = sorted(
                (word for word in own if word not in common), key=lambda word: not _TYPE.search(word)
            )
            marked = f"{label} [{own[0]}]" if own else label
            seen[marked] += 1
            labels[name] = marked if seen[marked] == 1 else f"{marked} #{seen[marked]}"
    return labels


def module_label(path: str, parts: int = 1) -> str:
    """The last `parts` parts of a module's path. An index alone says nothing, so `blocks.2` is one part."""
    return ".".join(re.split(r"\.(?!\d+(?:\.|$))", path)[-parts:])


def with_count(label: str, instances: int) -> str:
    return f"{label} ×{instances:,}" if instances > 1 else label


def module_among(path: str, paths: Iterable[str]) -> str:
    """A module's name for use in a sentence: the last three parts of its path, or more if ambiguous."""
    return short_label(distinct_module_labels([path, *paths], 3)[path])


def distinct_module_labels(paths: Iterable[str], least_parts: int = 1) -> dict[str, str]:
    """The shortest unique suffix of each path, such as `h.3.mlp.fc` where `mlp.fc` is ambiguous."""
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


def call_label(source: str, line: int) -> str:
    """A label like `forward (model.py:57)`. It uses `line`, since `source` has only the `def`'s line."""
    if (frame := parse_frame(source)) is None:
        return source
    place = _place(frame.path, line, is_short=True)
    is_cell = frame.function == TOP_LEVEL and _NUMBERED_CELL.match(frame.path)
    return place if is_cell else f"{frame.function} ({place})"


def place_in_code(source: str, line: int) -> str:
    """Format a location as `nets/model.py:57, in forward`, or with no line `in forward (nets/model.py)`."""
    if (frame := parse_frame(source)) is None:
        return source
    place = _place(frame.path, line, is_short=False)
    if frame.function == TOP_LEVEL:
        return place if line >= 0 else f"in {place}"
    return f"{place}, in {frame.function}" if line >= 0 else f"in {frame.function} ({place})"


def _place(path: str, line: int, is_short: bool) -> str:
    if cell := _NUMBERED_CELL.match(path):
        return cell_path(cell[1]) + (f", line {line}" if line > 0 else "")
    file = "cell" if _CELL.search(path) else path.rpartition("/")[2] if is_short else path
    return f"{file}:{line}" if line > 0 else file


def _frame_label(name: str) -> str:
    if match := _BUILT_IN.match(name):
        function, method, owner = match.groups()
        return function or (
            method if owner in ("type", "PyCapsule") or "pybind" in owner else f"{owner}.{method}"
        )
    frame = parse_frame(name)
    return name if frame is None else call_label(name, frame.line)


def without_common_ends(labels: Sequence[str]) -> list[str]:
    """Long labels without the fields that all begin or end with: `lr=0.1,wd=0,batch=32` is `…batch=32`."""
    fields = [re.findall(r"[^,;/_ ]+[,;/_ ]*|[,;/_ ]+", label) for label in labels]
    if len(labels) < 2 or max(map(len, labels)) <= _LONG_RUN_LABEL:
        return list(labels)
    most = min(map(len, fields)) - 1
    head = next((at for at in range(most) if len({one[at] for one in fields}) > 1), most)
    tail = next((at for at in range(most - head) if len({one[~at] for one in fields}) > 1), most - head)
    return ["…" * (head > 0) + "".join(one[head : len(one) - tail]) + "…" * (tail > 0) for one in fields]
