"""Faults injected under load, and a check of the guarantees against what the actions recorded."""
