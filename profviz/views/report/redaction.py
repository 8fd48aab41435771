"""Take host names, user names and home directories out of texts."""

import getpass
import os
import re
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import Any

from profviz.tables.schema import CATEGORIES, KINDS, PHASES, RESOURCES

_HOME = re.compile(
    r"(?:(?:/(?:mnt|data|export|nfs|scratch|afs|net|gpfs|lustre)[\w.-]*)*/(?:home\d*|homes|[Uu]sers)/+"
    r"|\b[A-Za-z]:[\\/]+(?:Users|Documents and Settings)[\\/]+)"
    r"(?P<user>[^\\/\n\"',;:()]{1,64}(?=[\\/])|[\w.@…-]+)"
    r"|(?<![\w.])/root\b"
)
_SCRATCH = re.compile(r"(?:torchinductor_|pytest-of-)(?P<user>[\w.-]+)")
_HOST_KEYS = re.compile(r"(?i)(?:^|[_ ])(?:host_?name|host|node_?name|machine|master_addr)$")
_USER_KEYS = re.compile(r"(?i)(?:^|[_ ])(?:user_?name|user|logname|owner)$")
# These name nobody, and the views depend on some of them.
_WORDS = {*PHASES, *KINDS, *CATEGORIES, *RESOURCES, ""}
_WORDS |= {
    "root",
    "user",
    "wall",
    "calls",
    "bytes",
    "all",
    "none",
    "module",
    "path",
    "category",
    "cpu",
    "gpu",
}


def redactor(metas: Iterable[Any], texts: Iterable[str]) -> Callable[[str], str]:
    """Names are learned from the metadata, from the paths in `texts`, and from this machine."""
    hosts, users, homes = {socket.gethostname()}, set[str](), {os.path.expanduser("~")}
    with suppress(KeyError, OSError):
        users.add(getpass.getuser())
    pending, texts = [("", meta) for meta in metas], list(texts)
    for key, value in pending:
        if isinstance(value, dict):
            pending += [(str(name), item) for name, item in value.items()]
        elif isinstance(value, list):
            pending += [(key, item) for item in value]
        elif isinstance(value, str):
            (hosts if _HOST_KEYS.search(key) else users if _USER_KEYS.search(key) else set()).add(value)
            texts.append(value)
            if key == "home":
                homes.add(value)
    for pattern in (_HOME, _SCRATCH):
        users |= {match["user"] for text in texts for match in pattern.finditer(text) if match["user"]}
    hosts |= {host.partition(".")[0] for host in hosts if not host[:1].isdigit()}
    stand_ins = dict.fromkeys(users - _WORDS, "[user]") | dict.fromkeys(hosts - _WORDS, "[host]")
    longest_first = "|".join(map(re.escape, sorted(stand_ins, key=len, reverse=True))) or "(?!)"
    names = re.compile(rf"(?<![A-Za-z0-9])(?:{longest_first})(?![A-Za-z0-9])")
    # A cluster's home directories can lie anywhere. torch writes a Windows path with either slash.
    folders = [re.split(r"[\\/]+", home.rstrip("\\/")) for home in sorted(homes, key=len, reverse=True)]
    known = "|".join(r"[\\/]+".join(map(re.escape, parts)) for parts in folders if len(parts) > 2) or "(?!)"
    known_homes = re.compile(rf"(?<![\w.])(?:{known})(?![\w.-])")

    @cache
    def clean(text: str) -> str:
        return names.sub(lambda match: stand_ins[match[0]], _HOME.sub("~", known_homes.sub("~", text)))

    return clean
