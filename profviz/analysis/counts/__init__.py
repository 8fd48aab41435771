"""Instruction counts."""
