"""The front end as one ES module, which is all that anywidget takes. There is no build step."""

import base64
import gzip
import hashlib
import posixpath
import re
from functools import cache
from graphlib import TopologicalSorter
from importlib.resources import files

_WEB = files("profviz") / "web"
_IMPORT = re.compile(r'^import (\{[\w\s,]*\}) from "(\.[\w./-]+\.js)";', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async function|function|class|const) (\w+|\[[\w, ]+\]))", re.MULTILINE)
# Comments and indentation are not sent, so no string in web/ may run over several lines.
_UNNEEDED = re.compile(r"/\*\*?\s.*?\*/|^ *//[^\n]*|^ +", re.DOTALL | re.MULTILINE)

# Every widget carries the module, and a reloaded page waits only seconds for the state of all of them.
# So it travels compressed, and a page unpacks it once. Nothing is awaited at the top, since anywidget
# passes on no message until a module has started.
_LOADER = """\
async function unpack() {
  const bytes = Uint8Array.from(atob("%(packed)s"), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const code = await new Response(stream).text();
  const url = URL.createObjectURL(new Blob([code], { type: "text/javascript" }));
  return import(url).finally(() => URL.revokeObjectURL(url));
}
const entry = (globalThis[Symbol.for("profviz %(digest)s")] ??= unpack());
"""


def widget_module() -> str:
    render = "export default { render: async (host) => (await entry).render(host) };"
    return compressed_module("hosts/widget.js") + render


@cache
def compressed_module(entry: str) -> str:
    """Code that defines `entry`, a promise of the module."""
    code = linked_module(entry).encode()
    packed = base64.b64encode(gzip.compress(code, mtime=0)).decode()
    return _LOADER % {"packed": packed, "digest": hashlib.sha256(code).hexdigest()[:16]}


@cache
def style_sheet() -> str:
    sheets = sorted((_WEB / "css").iterdir(), key=lambda sheet: sheet.name)
    texts = (sheet.read_text(encoding="utf-8") for sheet in sheets if sheet.name.endswith(".css"))
    return " ".join(_UNNEEDED.sub("", "\n".join(texts)).split())


@cache
def linked_module(entry: str) -> str:
    """The entry as it is, after each module that it needs as a function that gives its exports.

    A host also gets every `*-tab.js`, each of which declares its own tab.
    """
    sources: dict[str, str] = {}
    imports: dict[str, list[str]] = {}
    pending = [entry]
    while pending:
        if (name := pending.pop()) not in sources:
            sources[name], imports[name] = _read(name)
            imports[name] += _tab_modules() if name == entry and name.startswith("hosts/") else []
            pending += imports[name]
    *needed, _ = TopologicalSorter(imports).static_order()
    return "\n".join(
        ["const $modules = {};", *(_scoped(name, sources[name]) for name in needed), sources[entry]]
    )


def _tab_modules() -> list[str]:
    folders = [folder for folder in _WEB.iterdir() if folder.is_dir()]
    paths = [f"{folder.name}/{file.name}" for folder in folders for file in folder.iterdir()]
    return sorted(path for path in paths if path.endswith("-tab.js"))


def _scoped(name: str, source: str) -> str:
    exports = ", ".join(names.strip("[]") for names in _EXPORT.findall(source))
    return f'$modules["{name}"] = (() => {{\n{_EXPORT.sub("", source)}return {{ {exports} }};\n}})();'


def _read(name: str) -> tuple[str, list[str]]:
    """A module that takes its imports from `$modules`, and their paths from the web folder."""

    def resolve(relative: str) -> str:
        return posixpath.normpath(posixpath.join(posixpath.dirname(name), relative))

    source = _UNNEEDED.sub("", _WEB.joinpath(*name.split("/")).read_text(encoding="utf-8"))
    linked = _IMPORT.sub(lambda match: f'const {match[1]} = $modules["{resolve(match[2])}"];', source)
    return linked, [resolve(path) for _, path in _IMPORT.findall(source)]
