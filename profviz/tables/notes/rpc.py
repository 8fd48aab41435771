"""The notes of callbacks and RPC."""

FAULTS: dict[str, str] = {}

REMARKS: dict[str, str] = {}
