"""One record of a Chrome-format file."""

from typing import Any

import msgspec

_Scalar = str | int | float | None
_ABSENT = msgspec.Raw(b"null")


class Event(msgspec.Struct, gc=False):
    """Times keep their digits and arguments stay unparsed."""

    ph: _Scalar = None
    cat: _Scalar = None
    name: _Scalar = None
    pid: _Scalar = None
    tid: _Scalar = None
    ts: msgspec.Raw = _ABSENT
    dur: msgspec.Raw = _ABSENT
    args: msgspec.Raw = _ABSENT
    id: Any = None
    id2: Any = None


decode_events = msgspec.json.Decoder(list[Event]).decode
