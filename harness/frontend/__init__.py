"""Eager tensors and static programs, generated from the op declarations."""
