"""Kernels for NVIDIA GPUs. Each computes what the plain one does, to rounding."""
