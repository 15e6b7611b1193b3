"""CUDA kernels, which run on a GPU or on an emulator of one."""
