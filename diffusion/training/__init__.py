"""Training: one loop, and a file for each thing that it can train."""
