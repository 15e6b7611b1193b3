"""Proof that tests can fail: generic faults are planted in a correct kernel, and each must be caught."""
