"""The demo model: the pictures it was trained on, the workflow that trained it, and its check."""
