"""Adapters: each is a backend file over a framework's own ops."""

import os

if "PYTEST_XDIST_WORKER" in os.environ:  # workers share the cores, so an idle OpenMP thread must not spin on one
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
