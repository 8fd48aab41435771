"""Write the manual's pages of calls and of notes from the source. Run it with `make docs`.

The source is parsed and not imported, so that the pages are the same with any Python, and need no torch.
"""

import ast
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

from profviz.tables.notes import mps, ranks, reading, recording, rpc

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "docs" / "reference"
_WARNING = "<!-- scripts/generate_reference.py writes this page from the source. -->"

# Each section lists modules below profviz, with the functions and classes to take from them.
_SECTIONS = {
    "Getting a trace": ["api.recording:record,Recording", "api.loading:load,example,merge"],
    "Callbacks": ["integrations.transformers:ProfileCallback", "integrations.lightning:ProfileCallback"],
    "A trace": ["api.trace:Trace", "api.styling:style"],
    "Widgets": ["api.show:TraceShow", "views.notebook.widget:Explorer,View"],
    "Plots": ["api.plot:TracePlot"],
    "Two runs": ["api.diff:diff,Diff,DiffShow,DiffPlot"],
    "Many runs": ["api.trial:trial", "api.lineup:compare,Lineup,LineupShow,LineupPlot"],
    "Many ranks": ["api.job:load_ranks,Job", "api.job_show:JobShow"],
    "Instruction counts": ["api.counts:load_callgrind,Counts,CountsShow"],
    "Errors": ["tables.errors:TraceError,TraceWarning"],
}
# What the manual calls an instance, where that is not the class's name in lower case.
_INSTANCES = {"Recording": "run", "Explorer": "view", "ProfileCallback": "callback"}
_AREAS = {"Loading": reading, "Recording": recording, "RPC": rpc, "MPS": mps, "Jobs": ranks}


def anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def _signature(name: str, function: ast.FunctionDef) -> str:
    """The call with its defaults. Types are left out, but for the words that a keyword may be."""
    every = function.args
    defaults = [*[None] * (len(every.args) - len(every.defaults)), *every.defaults, *every.kw_defaults]
    parts, choices = [], []
    for argument, default in zip(every.args + every.kwonlyargs, defaults, strict=True):
        if every.kwonlyargs[:1] == [argument]:
            parts.append("*")
        if argument.arg != "self":
            parts.append(f"{argument.arg}={ast.unparse(default)}" if default else argument.arg)
        if argument.annotation and (
            words := re.fullmatch(r"Literal\[(.*)\](?: \| None)?", ast.unparse(argument.annotation))
        ):
            choices.append(f"# {argument.arg}: {words[1].replace(', ', ' | ')}")
    parts += [f"**{every.kwarg.arg}"] if every.kwarg else []
    call = textwrap.wrap(f"{name}({', '.join(parts)})", 88, subsequent_indent=" " * (len(name) + 1))
    return "```python\n{}\n```".format("\n".join(call + choices).replace("'", '"'))


def _entry(name: str, node: ast.FunctionDef | ast.ClassDef, call: ast.FunctionDef | None) -> Iterator[str]:
    text, mark, example = (ast.get_docstring(node) or "").partition(">>> ")
    yield f"### `{name}`"
    if call:
        yield _signature(name, call)
    yield text.strip()
    columns = (FOLDER / "columns.md").read_text(encoding="utf-8")
    if re.search(rf"^## `{re.escape(name)}(\(\))?`$", columns, re.MULTILINE):
        yield f"See [its columns](columns.md#{anchor(name)})."
    if _teaches(example):
        yield f"```pycon\n{mark}{example.replace('  # doctest: +SKIP', '')}\n```"


def _teaches(example: str) -> bool:
    """An example that prints nothing mostly repeats the signature, so only `help()` shows it."""
    return any(not line.startswith((">>> ", "... ")) for line in example.splitlines()[1:])


def _class(module: str, node: ast.ClassDef) -> Iterator[str]:
    methods = {one.name: one for one in node.body if isinstance(one, ast.FunctionDef)}
    is_accessor = node.name.endswith(("Show", "Plot"))
    instance = _INSTANCES.get(node.name) or re.sub(r"(?<=.)(?=[A-Z])", ".", node.name).lower()
    if module.startswith("integrations"):
        yield from _entry(f"profviz.{module}.{node.name}", node, methods["__init__"])
    elif "__call__" in methods:
        yield from _entry(instance, methods["__call__"], methods["__call__"])
        yield ast.get_docstring(node) or ""
    elif is_accessor:
        yield from _entry(instance, node, None)
    elif node.name != "View":
        yield from _entry(node.name if node.name == "Explorer" else f"pv.{node.name}", node, None)
    for name, method in methods.items():
        # `show` and `plot` have entries of their own. A framework's hooks have no docstring.
        if not name.startswith("_") and name not in ("show", "plot") and ast.get_docstring(method):
            is_property = "property" in map(ast.unparse, method.decorator_list)
            yield from _entry(f"{instance}.{name}", method, None if is_property else method)


def api_page() -> str:
    parts = [
        "# API",
        _WARNING,
        "The examples assume `import profviz as pv` and `trace = pv.example()`.",
        "\n".join(f"- [{title}](#{anchor(title)})" for title in _SECTIONS),
    ]
    for title, sources in _SECTIONS.items():
        parts.append(f"## {title}")
        for module, names in (source.split(":") for source in sources):
            path = ROOT.joinpath("profviz", *module.split(".")).with_suffix(".py")
            nodes = {getattr(one, "name", ""): one for one in ast.parse(path.read_text("utf-8")).body}
            for node in map(nodes.get, names.split(",")):
                is_class = isinstance(node, ast.ClassDef)
                parts += _class(module, node) if is_class else _entry(f"pv.{node.name}", node, node)
    return "\n\n".join(parts) + "\n"


def notes_page() -> str:
    parts = [
        "# Notes",
        _WARNING,
        "`trace.notes` and `job.notes` list what profviz repaired, left out or assumed. A note that warns\n"
        "raises one `pv.TraceWarning` for the whole load or recording, or with `strict=True` a "
        "`pv.TraceError`.",
    ]
    for title, area in _AREAS.items():
        rows = ["| `kind` | Warns | Message |", "| --- | --- | --- |"]
        for kind, message in (area.FAULTS | area.REMARKS).items():
            text = message.replace("{}", "…").replace("<", "&lt;").replace("[", "\\[")
            rows.append(f"| `{kind}` | {'yes' if kind in area.FAULTS else 'no'} | {text} |")
        parts += [f"## {title}", "\n".join(rows)]
    return "\n\n".join(parts) + "\n"


PAGES = {"api.md": api_page, "notes.md": notes_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        (FOLDER / file).write_text(page(), encoding="utf-8")
