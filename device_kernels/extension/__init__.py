"""Custom ops in C++, CUDA or HIP: building them, loading them, and running them as any other op."""
