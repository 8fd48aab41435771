"""Stream the rows of an `xctrace export`. A value is written once with an `id`, and then only by `ref`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.parsers import expat

from profviz.readers.stream import ByteStream
from profviz.tables.errors import TraceError

MAX_DEPTH = 200
MAX_CELL_BYTES = 16 << 20
_CHUNK_BYTES = 1 << 20
_CUT_SHORT = {
    expat.errors.codes[message]
    for message in (
        expat.errors.XML_ERROR_NO_ELEMENTS,
        expat.errors.XML_ERROR_UNCLOSED_TOKEN,
        expat.errors.XML_ERROR_PARTIAL_CHAR,
    )
}


class Cell(NamedTuple):
    """`text` is the raw value. `shown` is how Instruments displayed it, in the user's language."""

    text: str = ""
    shown: str = ""
    pid: str = ""
    tid: str = ""


EMPTY = Cell()


class Row(NamedTuple):
    table: str
    cells: dict[str, Cell]
    """By the column's mnemonic."""


@dataclass
class _Open:
    tag: str
    attributes: dict[str, str]
    text: list[str] = field(default_factory=list)
    cells: list[Cell] = field(default_factory=list)


class RowStream:
    """Iterate for the rows. Afterwards `tables`, `root` and `damage` are complete."""

    def __init__(self, stream: ByteStream, wanted: tuple[str, ...]) -> None:
        self.root = ""
        self.tables: list[str] = []
        self.damage: tuple[str, int] | None = None
        """The kind of note, and the byte at which reading stopped."""
        self._stream, self._wanted = stream, wanted
        self._columns: list[str] = []
        self._stack: list[_Open] = []
        self._by_id: dict[str, Cell] = {}
        self._rows: list[Row] = []
        self._row_byte = 0
        # The stream is UTF-8 by now, whatever the declaration says.
        self._parser = parser = expat.ParserCreate("utf-8")
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text
        parser.StartDoctypeDeclHandler = self._refuse_entities

    def __iter__(self) -> Iterator[Row]:
        fed = 0
        while self.damage is None:
            data = self._stream.read(_CHUNK_BYTES)
            try:
                self._parser.Parse(data if fed else data.lstrip(), not data)
            except expat.ExpatError as error:
                kind = "truncated" if error.code in _CUT_SHORT else "unreadable_xml"
                self.damage = (kind, self._parser.ErrorByteIndex)
            yield from self._rows
            self._rows.clear()
            fed += len(data)
            if fed - self._row_byte > MAX_CELL_BYTES:
                raise self._error(f"has a row of over {MAX_CELL_BYTES >> 20} MiB")
            if not data:
                return

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self.root = self.root or tag
        if tag == "schema":
            self.tables.append(attributes.get("name", ""))
            self._columns = []
        if len(self._stack) >= MAX_DEPTH:
            raise self._error(f"nests its elements more than {MAX_DEPTH} deep")
        self._stack.append(_Open(tag, attributes))

    def _text(self, text: str) -> None:
        if len(self._stack) > 2:
            self._stack[-1].text.append(text)

    def _end(self, tag: str) -> None:
        element = self._stack.pop()
        text, attributes, cells = "".join(element.text).strip(), element.attributes, element.cells
        if tag == "mnemonic":
            self._columns.append(text)
        elif tag == "row" or len(self._stack) < 3:
            self._row_byte = self._parser.CurrentByteIndex
            if tag == "row" and self.tables and self.tables[-1] in self._wanted:
                self._rows.append(Row(self.tables[-1], dict(zip(self._columns, cells, strict=False))))
        elif "ref" in attributes:
            self._stack[-1].cells.append(self._by_id.get(attributes["ref"], EMPTY))
        else:
            cell = Cell(
                text,
                attributes.get("fmt", ""),
                text if tag == "pid" else next((inner.pid for inner in cells if inner.pid), ""),
                text if tag == "tid" else next((inner.tid for inner in cells if inner.tid), ""),
            )
            self._stack[-1].cells.append(cell)
            # Backtraces are most of an export, and nothing here reads them.
            if "id" in attributes and cell != EMPTY:
                self._by_id[attributes["id"]] = cell

    def _refuse_entities(self, *_: object) -> None:
        raise self._error("has a DOCTYPE, whose entities profviz never resolves")

    def _error(self, problem: str) -> TraceError:
        return TraceError(
            f"{self._stream.name} {problem}, so it is not what xctrace writes. Export it again."
        )
