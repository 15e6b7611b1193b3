"""Elementwise mathematics, written once in Python and traced for every target."""
