"""A node for the editor's browser tests, which need a job that lasts."""

import io
import time

import PIL.Image

from latentloom.plugin import Context, Image, node


@node("Practice", category="test")
def practice(image: Image, context: Context, steps: int = 400) -> Image:
    """Take 50 ms for each step, and report a preview and a loss."""
    if steps < 0:
        raise ValueError("the number of steps cannot be negative")
    PIL.Image.new("RGB", (8, 8), "teal").save(preview := io.BytesIO(), "JPEG")
    for step in range(1, steps + 1):
        time.sleep(0.05)
        context.progress(step, steps, preview.getvalue(), loss=1 / step)
    return image
