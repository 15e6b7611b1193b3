"""Adapters: each is a backend file over a framework's own ops."""
