"""Turn one damaged JSON value into valid JSON.

torch's C++ writer pastes text together, so names with quotes or backslashes, `inf` and stray commas
reach the file as they are. This parser is slow, and only ever sees the event that needs it. It copies
numbers digit for digit, and never completes a value that was cut off.
"""

import json
import re
from collections import Counter

from profviz.tables.notes import Notes

MAX_DEPTH = 200

_EVENT_KEY = rb'"(?:ph|name|cat|pid|tid|ts|dur|args|id)"'
NEXT_EVENT = re.compile(rb"\}[\s,]*(?=\{\s*" + _EVENT_KEY + rb"\s*:)")

_SPACE = re.compile(rb"\s*")
_GAP = re.compile(rb"[\s,]*")
_KEY = re.compile(rb'("?)((?:[^"\\{}\[\]:,\n]|\\.)*)("?)\s*:')
_QUOTED_KEY = re.compile(rb'"(.{0,1000}?)"\s*:')
_BARE = re.compile(rb"[^,}\]\n]*")
_LITERAL = re.compile(rb"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null")
_BEFORE_KEY = re.compile(rb'\s+"[^"]*"\s*:')
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_ESCAPE = re.compile(r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})')
_CONTROL = re.compile(r"[\x00-\x1f]")
_CLOSES = rb"[\s,]*[}\]]\s*(?:[,{}\]]|\Z)"
# What may follow a string's closing quote, in an object and in an array.
_AFTER_MEMBER = re.compile(
    rb'"(?=\s*,[\s,]*"?[^"\n{}\[\]]{0,200}"\s*:|\s*\n\s*"[^"\n]*"\s*:|' + _CLOSES + rb")"
)
_AFTER_ITEM = re.compile(rb'"(?=\s*,\s*["\[{\d-]|' + _CLOSES + rb")")


class Incomplete(Exception):
    """The text ended inside the value."""


class Hopeless(Exception):
    """The text is not a value with a known kind of damage."""


class Mender:
    """Reads one value from `text`. Then `at` is just past it and `faults` counts the repairs."""

    def __init__(self, text: bytes, at: int = 0) -> None:
        self.text, self.at = text, at
        self.faults: Notes = Counter()
        self._boundary = -1

    def value(self, depth: int = 0, after: re.Pattern[bytes] = _AFTER_MEMBER) -> bytes:
        if depth > MAX_DEPTH:
            raise Hopeless
        self._skip(_SPACE)
        first = self._peek()
        if first == b"{":
            return b"{" + b",".join(self._items(b"}", depth)) + b"}"
        if first == b"[":
            return b"[" + b",".join(self._items(b"]", depth)) + b"]"
        return self._string(after) if first == b'"' else self._bare()

    def key(self) -> bytes:
        """Read a key and its colon."""
        if match := _QUOTED_KEY.match(self.text, self.at):
            content = match[1]
        elif (match := _KEY.match(self.text, self.at)) and match[2]:
            content = match[2]
            self.faults["missing_key_quote"] += 1
        else:
            raise Hopeless if NEXT_EVENT.search(self.text, self.at) else Incomplete
        if NEXT_EVENT.search(match[0]):
            raise Hopeless
        self.at = match.end()
        return self._encode(content)

    def _items(self, closer: bytes, depth: int) -> list[bytes]:
        self.at += 1
        items: list[bytes] = []
        while True:
            commas = self._skip(_GAP).count(b",")
            closing = self._peek() == closer
            self.faults["stray_comma"] += commas != (1 if items and not closing else 0)
            if closing:
                self.at += 1
                return items
            if self._peek() in b"]}":
                raise Hopeless
            if closer == b"}":
                items.append(self.key() + b":" + self.value(depth + 1))
            else:
                items.append(self.value(depth + 1, _AFTER_ITEM))

    def _bare(self) -> bytes:
        literal = _LITERAL.match(self.text, self.at)
        if literal and _BEFORE_KEY.match(self.text, literal.end()):
            self.at = literal.end()
            return literal[0]
        word = self._skip(_BARE).strip()
        self._peek()  # A number at the very end may have lost digits.
        if _LITERAL.fullmatch(word):
            return word
        if b"{" in word:
            raise Hopeless
        self.faults["bare_word" if word else "missing_value"] += 1
        return json.dumps(word.decode(errors="replace")).encode() if word else b"null"

    def _string(self, after: re.Pattern[bytes]) -> bytes:
        start = self.at + 1
        plain = _STRING.match(self.text, self.at)
        end = (
            plain.end() - 1 if plain and after.match(self.text, plain.end() - 1) else self._string_end(after)
        )
        self.at = end + 1
        return self._encode(self.text[start:end])

    def _string_end(self, after: re.Pattern[bytes]) -> int:
        """Of the quotes that could close the string, the first that leaves those inside it paired."""
        start = self.at + 1
        if self._boundary < start:
            boundary = NEXT_EVENT.search(self.text, start)
            self._boundary = boundary.start() if boundary else len(self.text)
        first, quotes, counted_to = None, 0, start
        # The lookahead needs a little of what follows the boundary.
        for match in after.finditer(self.text, start, self._boundary + 64):
            if match.start() > self._boundary:
                break
            quotes += self.text.count(b'"', counted_to, match.start())
            if first is not None and self.text.find(b"\n", counted_to, match.start()) >= 0:
                break
            if quotes % 2 == 0:
                return match.start()
            first, counted_to = first or match.start(), match.start()
        if first is None:
            raise Hopeless if self._boundary < len(self.text) else Incomplete
        return first

    def _encode(self, content: bytes) -> bytes:
        try:
            text = content.decode()
        except UnicodeDecodeError:
            text = content.decode(errors="replace")
            self.faults["invalid_utf8"] += 1
        unescaped = _ESCAPE.sub("", text)
        self.faults["control_character"] += bool(_CONTROL.search(text))
        self.faults["unescaped_quote"] += '"' in unescaped
        if "\\" in unescaped:
            self.faults["unescaped_backslash"] += 1
        else:
            text = _ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), text)
            # Escapes come in halves of a surrogate pair: join them, and replace a lone one.
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return json.dumps(text).encode()

    def _skip(self, pattern: re.Pattern[bytes]) -> bytes:
        match = pattern.match(self.text, self.at)
        assert match is not None  # Every pattern given here matches the empty string.
        self.at = match.end()
        return match[0]

    def _peek(self) -> bytes:
        if self.at >= len(self.text):
            raise Incomplete
        return self.text[self.at : self.at + 1]


def mend_members(text: bytes) -> tuple[bytes, Notes]:
    """A JSON object of the whole `"key": value` members at the start of `text`."""
    mender = Mender(text + b"}")
    members = []
    try:
        while mender.at < len(text):
            mender.at += len(text[mender.at :]) - len(text[mender.at :].lstrip(b", \t\r\n"))
            if text[mender.at : mender.at + 1] in (b"}", b""):
                break
            member = mender.key() + b":" + mender.value()
            if mender.at >= len(text):
                raise Incomplete
            members.append(member)
    except (Incomplete, Hopeless):
        mender.faults["unreadable_metadata"] += 1
    return b"{" + b",".join(members) + b"}", +mender.faults
