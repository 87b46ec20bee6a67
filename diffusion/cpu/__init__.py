"""Layers tuned for CPUs. Each computes what the layer it replaces does, to rounding."""
