"""The notes of `pv.record`."""

FAULTS: dict[str, str] = {}

REMARKS: dict[str, str] = {}
