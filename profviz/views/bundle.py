"""The front end as one ES module, which is all that anywidget takes. There is no build step."""

import json
import re
from functools import cache
from graphlib import TopologicalSorter
from importlib.resources import files

_IMPORT = re.compile(r'(?<=from ")\./([\w-]+\.js)(?=")')
_DOC_COMMENT = re.compile(r"/\*\*.*?\*/", re.DOTALL)

# Each source becomes a blob URL, dependencies first, with its imports pointed at their URLs.
_LOADER = """\
const urls = {};
for (const [name, source] of %s) {
  const linked = source.replace(/from "\\.\\/([\\w-]+\\.js)"/g, (_, file) => `from "${urls[file]}"`);
  urls[name] = URL.createObjectURL(new Blob([linked], { type: "text/javascript" }));
}
const entry = await import(urls[%s]);
Object.values(urls).forEach(URL.revokeObjectURL);
export default entry.default;
"""


def web_file(name: str) -> str:
    return (files("profviz") / "web" / name).read_text(encoding="utf-8")


@cache
def linked_module(entry: str) -> str:
    sources: dict[str, str] = {}
    pending = [entry]
    while pending:
        if (name := pending.pop()) not in sources:
            sources[name] = _DOC_COMMENT.sub("", web_file(name))
            pending += _IMPORT.findall(sources[name])
    order = TopologicalSorter(
        {name: _IMPORT.findall(source) for name, source in sources.items()}
    ).static_order()
    return _LOADER % (json.dumps([[name, sources[name]] for name in order]), json.dumps(entry))
