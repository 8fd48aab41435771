"""Find the source line of an op that a Python operator ran, such as `+` or `[]`.

Python reports the line of each call to a profiler, but reports nothing for operators. Such an op ran between
two calls whose lines are known, and the bytecode between those calls usually has only one operator that could
have run it. If there are several, on different lines, the line stays unknown. This is worked out after the
stop, so it does not slow the run down.
"""

import builtins
import dis
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from itertools import groupby
from types import CodeType

import numpy as np

from profviz.arrays.indexing import Ints, split_by, take
from profviz.tables.model import Tables
from profviz.tables.schema import Kind
from profviz.tables.vocabulary.ops import ASSIGNMENT, OPERATOR_OF, SUBSCRIPT
from profviz.tables.vocabulary.python_frames import is_module_frame

_CALLS = {"CALL", "CALL_KW", "CALL_FUNCTION_EX"}
_NEVER_FALL_THROUGH = ("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_VALUE", "RETURN_CONST", "RAISE_", "RERAISE")
_OPERATORS = {
    **dict.fromkeys(("BINARY_SUBSCR", "BINARY_SLICE"), SUBSCRIPT),
    **dict.fromkeys(("STORE_SUBSCR", "STORE_SLICE"), ASSIGNMENT),
    "COMPARE_OP": "<",
    "UNARY_NEGATIVE": "neg",
    "UNARY_INVERT": "~",
}
_BUILT_IN_CLASSES = {name for name, value in vars(builtins).items() if isinstance(value, type)}

_Places = frozenset[int]


def operator_lines(tables: Tables, code_of: Callable[[str], CodeType | None]) -> Ints:
    """For each op that the user's code ran directly, find the source line that ran it (-1 if unknown)."""
    line, name, names = tables.column("call_line").copy(), tables.column("name"), tables.texts("name")
    is_label = tables.of_kind(Kind.ANNOTATION, Kind.OTHER) & ~tables.where("name", is_module_frame)
    parent = tables.nest(tables.is_nested, is_label)
    is_frame = tables.of_kind(Kind.PYTHON) & tables.where("name", tables.is_user_frame)
    is_child, is_op = take(is_frame, parent, False) & ~is_label, tables.of_kind(Kind.OP)
    line[is_child & is_op] = -1
    symbols = [OPERATOR_OF.get(text.removesuffix("_"), OPERATOR_OF.get(text)) for text in names]
    is_operator = is_child & is_op & take(np.array([one is not None for one in symbols]), name, False)
    is_call = is_child & ~is_op & (line >= 0)
    for rows in split_by(take(name, parent), np.flatnonzero(is_operator | is_call)):
        if not is_operator[rows].any() or (code := code_of(names[name[parent[rows[0]]]])) is None:
            continue
        place = cache(_ControlFlow(code, set(line[rows[is_call[rows]]].tolist())).lines)
        for children in split_by(parent, rows):
            for before, ops, after in _between_calls(children.tolist(), line[children].tolist()):
                line[ops] = place(before, tuple(symbols[name[op]] for op in ops), after)
    return line


def _between_calls(rows: list[int], lines: list[int]) -> Iterator[tuple[int, list[int], int]]:
    """For each run of ops between two Python calls, yield (line before, the ops, line after), or -1."""
    lines = [*lines, -1]
    for is_op, run in groupby(range(len(rows)), lambda at: lines[at] < 0):
        if is_op:
            places = list(run)
            yield lines[places[0] - 1], [rows[at] for at in places], lines[places[-1] + 1]


class _ControlFlow:
    """Which instructions of a function can follow each other without a call that the profiler would see."""

    def __init__(self, code: CodeType, calling_lines: set[int]) -> None:
        instructions = list(dis.get_instructions(code))
        self._line = [(instr.positions and instr.positions.lineno) or -1 for instr in instructions]
        self._symbol = [_symbol(instr) for instr in instructions]
        self._next: defaultdict[int, list[int]] = defaultdict(list)
        self._previous: defaultdict[int, list[int]] = defaultdict(list)
        place = {instr.offset: at for at, instr in enumerate(instructions)}
        for at, instr in enumerate(instructions):
            targets = [place[instr.argval]] if instr.opcode in dis.hasjrel else []
            if at + 1 < len(instructions) and not instr.opname.startswith(_NEVER_FALL_THROUGH):
                targets.append(at + 1)
            for target in targets:
                self._next[at].append(target)
                self._previous[target].append(at)
        # Python does not report calls of built-in classes such as `int` and `range` to a profiler. We
        # recognize such a call because it starts at the same source position as the class's name.
        unseen = {
            _start(instr)
            for instr in instructions
            if instr.opname in ("LOAD_GLOBAL", "LOAD_NAME") and instr.argval in _BUILT_IN_CLASSES
        }
        self._seen = {
            at
            for at, instr in enumerate(instructions)
            if instr.opname in _CALLS and self._line[at] in calling_lines and _start(instr) not in unseen
        }
        self._reached = cache(self._reach)

    def lines(self, before: int, symbols: tuple[str, ...], after: int) -> list[int]:
        """The source line of each operator in `symbols`, such as `+`, or -1 where it is ambiguous.

        The operators ran in order, between calls on lines `before` and `after`. A forward pass from `before`
        lists the bytecode instructions that each operator could be. A backward pass from `after` narrows
        that.
        """
        possible, places = [], self._on_line(before)
        for symbol in symbols:
            places = self._reached(places, symbol, True)
            possible.append(places)
        found, places = [], self._on_line(after)
        for symbol, forward in zip(symbols[::-1], possible[::-1], strict=True):
            places = self._reached(places, symbol, False) & forward
            lines = {self._line[at] for at in places}
            found.append(lines.pop() if len(lines) == 1 else -1)
        return found[::-1]

    def _on_line(self, line: int) -> _Places:
        return frozenset(at for at, own in enumerate(self._line) if line in (own, -1))

    def _reach(self, places: _Places, symbol: str, is_forward: bool) -> _Places:
        edges, pending = self._next if is_forward else self._previous, list(places)
        # One subscript can run several ops: `x[:, 0]` is a slice and a select. An assignment adds a copy.
        reached = set(places if symbol in (SUBSCRIPT, ASSIGNMENT) else ())
        for at in pending:
            new = set(edges[at]) - reached
            reached |= new
            pending += new - self._seen
        fitting = (SUBSCRIPT, ASSIGNMENT) if symbol == SUBSCRIPT else (symbol,)
        return frozenset(at for at in reached if self._symbol[at] in fitting)


def _start(instr: dis.Instruction) -> tuple[int | None, int | None] | None:
    return instr.positions and (instr.positions.lineno, instr.positions.col_offset)


def _symbol(instr: dis.Instruction) -> str | None:
    if instr.opname == "BINARY_OP":
        return instr.argrepr.removesuffix("=")
    return f".{instr.argval}" if instr.opname == "LOAD_ATTR" else _OPERATORS.get(instr.opname)
