"""The notes of runs on Apple's MPS."""

FAULTS: dict[str, str] = {}

REMARKS: dict[str, str] = {}
