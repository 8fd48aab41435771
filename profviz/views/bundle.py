"""The front end as one ES module, which is all that anywidget takes. There is no build step."""

import json
import posixpath
import re
from functools import cache
from graphlib import TopologicalSorter
from importlib.resources import files

_WEB = files("profviz") / "web"
_IMPORT = re.compile(r'(?<=from ")\.[\w./-]+\.js(?=")')
_DOC_COMMENT = re.compile(r"/\*\*.*?\*/", re.DOTALL)

# Each source becomes a blob URL, dependencies first, with its imports pointed at their URLs.
# Nothing is awaited at the top: anywidget gives a module two seconds to start, which a busy machine exceeds.
_LOADER = """\
const urls = {};
for (const [name, source] of %s) {
  const linked = source.replace(/from "([\\w/-]+\\.js)"/g, (_, file) => `from "${urls[file]}"`);
  urls[name] = URL.createObjectURL(new Blob([linked], { type: "text/javascript" }));
}
export const entry = import(urls[%s]).finally(() => Object.values(urls).forEach(URL.revokeObjectURL));
export default { render: async (host) => (await entry).default.render(host) };
"""


@cache
def style_sheet() -> str:
    sheets = sorted((_WEB / "css").iterdir(), key=lambda sheet: sheet.name)
    return "\n".join(sheet.read_text(encoding="utf-8") for sheet in sheets if sheet.name.endswith(".css"))


@cache
def linked_module(entry: str) -> str:
    sources: dict[str, str] = {}
    imports: dict[str, list[str]] = {}
    pending = [entry]
    while pending:
        if (name := pending.pop()) not in sources:
            sources[name], imports[name] = _read(name)
            pending += imports[name]
    order = TopologicalSorter(imports).static_order()
    return _LOADER % (json.dumps([[name, sources[name]] for name in order]), json.dumps(entry))


def _read(name: str) -> tuple[str, list[str]]:
    """A module that names its imports by their paths from the web folder, and those paths."""

    def resolve(relative: str) -> str:
        return posixpath.normpath(posixpath.join(posixpath.dirname(name), relative))

    source = _DOC_COMMENT.sub("", _WEB.joinpath(*name.split("/")).read_text(encoding="utf-8"))
    return _IMPORT.sub(lambda match: resolve(match[0]), source), list(map(resolve, _IMPORT.findall(source)))
