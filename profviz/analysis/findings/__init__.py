"""The usual reasons that a run is slow, one rule a file. docs/findings.md gives each test and cost."""
