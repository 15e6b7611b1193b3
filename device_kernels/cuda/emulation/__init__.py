"""Runs CUDA source on the CPU, and checks each memory access, barrier and shuffle."""
