"""An event in a sentence: its name, and where in the model and the code it is."""

from profviz.tables.model import Tables
from profviz.tables.naming.labels import module_among, short_label
from profviz.tables.schema import Kind
from profviz.tables.vocabulary.python_frames import at_line


def event_label(tables: Tables, row: int) -> str:
    return short_label(tables.events["key"].iloc[row], int(tables.column("kind")[row]))


def event_place(tables: Tables, row: int, ends_sentence: bool = False) -> str:
    """Such as " in mlp.fc, from forward (model.py:12),". Empty if neither is known."""
    module, source = (tables.events[column].iloc[row] for column in ("module", "source"))
    source = at_line(source, tables.column("line")[row]) if isinstance(source, str) else None
    inside = f" in {module_among(module, tables.texts('module'))}" if isinstance(module, str) else ""
    return inside + (
        f", from {short_label(source, Kind.PYTHON)}{'' if ends_sentence else ','}" if source else ""
    )
