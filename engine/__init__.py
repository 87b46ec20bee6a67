"""Graphs, typed nodes, validation, the cache, the executor and the job queue. Knows nothing of diffusion."""
