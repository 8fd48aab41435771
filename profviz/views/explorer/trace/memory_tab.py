"""The Memory tab's data: one device's blocks, and the trees in which the browser sums those that are alive.

Blocks of the same place and role form a *group*, and each group has one node in each tree.
"""

from collections.abc import Iterable

import numpy as np

from profviz.arrays.forest import closest
from profviz.arrays.indexing import Ints, group_numbers, sum_by
from profviz.findings.memory.finding import Blocks, makers
from profviz.findings.memory.run_rules import fatal_findings, size_findings
from profviz.queries.memory.blocks import DeviceMemory, main_memory, notable_memories
from profviz.queries.memory.frames import EARLIER, line_text
from profviz.queries.memory.layers import largest_series, layer_labels
from profviz.queries.memory.places import Place, is_outermost_op
from profviz.queries.memory.wording import ROLE_WORDS
from profviz.queries.modules.folding import group_names
from profviz.tables.model import Tables
from profviz.tables.module_tree import NO_MODULE, of_modules
from profviz.tables.naming.labels import call_label, short_label
from profviz.tables.schema import ROLES, Role
from profviz.tables.vocabulary.python_frames import parse_frame
from profviz.views.explorer.data_source import Name
from profviz.views.explorer.serialization import Table
from profviz.views.explorer.trace.split_trace import SplitTrace
from profviz.views.explorer.trace.tab import Tab
from profviz.views.palette import ROLE_COLOURS, SERIES_COLOURS
from profviz.views.text.memory_summary import peak_sentence, snapshot_sentences, what_fits

# A frame's label, and its full name for the tooltip and the search.
_Frame = tuple[str, str]


def _devices(tables: Tables) -> list[DeviceMemory]:
    return sorted(notable_memories(tables), key=lambda one: one is not main_memory(tables))


def _groups(memory: DeviceMemory) -> tuple[Ints, Ints]:
    return group_numbers(memory["place"], memory["role"], memory["is_earlier"])


def _place(devices: list[DeviceMemory], blocks: Blocks) -> Table | None:
    """Where a click on a finding leads: the device, the instant when its blocks take most, their groups."""
    memory, chosen = blocks
    if (number := next((at for at, one in enumerate(devices) if one is memory), None)) is None:
        return None
    size, instants = memory["bytes"][chosen], len(memory.level)
    made, freed = (
        sum_by(memory[name][chosen].clip(0, instants), size, instants + 1) for name in ("made", "freed")
    )
    level = np.cumsum(made - freed)[:instants]
    instant = memory.peak if level[memory.peak] == level.max() else int(level.argmax())
    groups = np.unique(_groups(memory)[0][chosen & memory.alive(instant)])
    return {"device": number, "instant": instant, "groups": groups.astype(np.int32)}


def device(trace: SplitTrace, number: int) -> Table:
    tables, devices = trace.tables, _devices(trace.tables)
    memory, has_workers = devices[number], len({one.worker for one in devices}) > 1
    records, (group, first) = memory.records, _groups(memory)
    layer, layers = largest_series(memory, layer_labels(tables, memory.places), len(SERIES_COLOURS) - 1)
    headline, step = peak_sentence(tables, memory), records["step"].to_numpy()
    sentences = snapshot_sentences(tables) if tables.has_only_memory else what_fits(tables, memory)
    begins = np.flatnonzero((np.diff(step, prepend=-1) != 0) & (step >= 0))
    maker = closest(tables.caller, is_outermost_op(tables), memory["row"]) if len(tables) else memory["row"]
    return {
        "devices": [one.device + f" of worker {one.worker}" * has_workers for one in devices],
        "headline": headline,
        "sentences": [one for one in sentences if one != headline],
        "findings": [
            {
                "what": one.problem,
                "remedy": f"{one.remedy} {one.saving}".strip(),
                "isClickable": one.blocks is not None,
                "ids": trace.ids_to_select(makers(tables, one)),
                "place": one.blocks and _place(devices, one.blocks),
            }
            for one in (*fatal_findings(tables), *size_findings(tables))
        ],
        "hasTimes": not tables.notes["no_memory_times"],
        "timeNs": records["start_ns"].to_numpy(),
        "level": memory.level,
        "reserved": records["reserved_bytes"].to_numpy()
        if records["reserved_bytes"].max() >= memory.peak_bytes
        else None,
        "phase": records["phase"].to_numpy(np.int8),
        "steps": {"instant": begins.astype(np.int32), "number": step[begins].astype(np.int32)},
        "peak": memory.peak,
        "blocks": {
            **{name: memory[name].astype(np.int32) for name in ("made", "freed")},
            "bytes": memory["bytes"],
            "group": group.astype(np.int32),
            "eventId": tables.ids_of(np.where(maker >= 0, maker, memory["row"])).astype(np.int32),
        },
        # The last group has no blocks. It gets the bytes that the allocator counts beyond them.
        "role": np.append(memory["role"][first], Role.UNKNOWN).astype(np.int8),
        "layer": np.append(
            layer[first], layers.index(EARLIER) if EARLIER in layers else len(layers) - 1
        ).astype(np.int8),
        "roles": [{"name": ROLE_WORDS[role], "colours": ROLE_COLOURS[ROLES[role]]} for role in Role],
        "layers": [
            {"name": name, "colours": SERIES_COLOURS[-1 if name == layers[-1] else at]}
            for at, name in enumerate(layers)
        ],
        "trees": _trees(tables, memory, first.tolist()),
    }


def _trees(tables: Tables, memory: DeviceMemory, blocks: list[int]) -> Table:
    """The trees by stack, by line and by layer. `blocks` has one block of each group."""
    columns = (memory[name][blocks].tolist() for name in ("place", "role", "is_earlier"))
    groups = [(memory.places[at], Role(role), earlier) for at, role, earlier in zip(*columns, strict=True)]
    groups.append((Place(), Role.UNKNOWN, True))
    names = dict(zip(of_modules(tables, "module_group"), group_names(tables), strict=True))
    frames: dict[str, _Frame] = {}

    def frame(name: str) -> _Frame:
        if name not in frames:
            found = parse_frame(name)
            text = found and line_text(tables, name, found.line)
            label = call_label(name, found.line) if found else short_label(name)
            frames[name] = (f"{label}  {text}", f"{name}  {text}") if text else (label, name)
        return frames[name]

    def plain(*texts: str | None) -> list[_Frame]:
        return [(text, text) for text in texts if text]

    def unplaced(role: Role, is_earlier: bool, missing: str) -> list[_Frame]:
        return plain(EARLIER if is_earlier else missing, ROLE_WORDS[role])

    def by_stack(place: Place, role: Role, is_earlier: bool) -> list[_Frame]:
        return list(map(frame, place.stack)) or unplaced(role, is_earlier, "(no source)")

    def by_line(place: Place, role: Role, is_earlier: bool) -> list[_Frame]:
        if not (found := parse_frame(place.source or "")):
            return by_stack(place, role, is_earlier)
        line = f"{found.path}({place.line}): {found.function}"
        return list(map(frame, filter(None, (line, place.node, place.op))))

    def by_layer(place: Place, role: Role, is_earlier: bool) -> list[_Frame]:
        if not place.module_group:
            return unplaced(role, is_earlier, NO_MODULE)
        parts = names.get(place.module_group, place.module_group).split(".")
        path = [(part, ".".join(parts[: at + 1])) for at, part in enumerate(parts)]
        is_state = role in (Role.PARAMETER, Role.OPTIMIZER, Role.GRADIENT)
        return path + (plain(ROLE_WORDS[role]) if is_state or not place.op else [frame(place.op)])

    layouts = {"stack": by_stack, "line": by_line} | ({"layer": by_layer} if names else {})
    return {name: _tree(path(*group) for group in groups) for name, path in layouts.items()}


def _tree(paths: Iterable[list[_Frame]]) -> Table:
    nodes, parents, frames, ends = dict[tuple[int, _Frame], int](), [-1], [("all", "all")], []
    for path in paths:
        node = 0
        for frame in path:
            if (node, frame) not in nodes:
                nodes[node, frame] = len(parents)
                parents.append(node)
                frames.append(frame)
            node = nodes[node, frame]
        ends.append(node)
    labels, names = map(list, zip(*frames, strict=True))
    return {
        "parent": np.array(parents, np.int32),
        "labels": labels,
        "names": names,
        "nodeOf": np.array(ends, np.int32),
    }


def _contents(trace: SplitTrace, _part: int) -> list[Name]:
    return [("memory", number) for number in range(len(_devices(trace.tables)))]


TAB = Tab("Memory", 70, {"memory": device}, _contents, lambda tables: bool(notable_memories(tables)))
