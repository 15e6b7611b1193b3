"""The machinery around the kernels, which has to be as quick as they are: written in Python, and compiled."""
