"""ComfyUI's editor JSON."""
