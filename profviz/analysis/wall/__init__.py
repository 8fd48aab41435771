"""The ledger of wall time, from which every share of a step comes."""
