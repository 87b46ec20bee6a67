from pathlib import Path

import numpy as np

from latentloom.engine.events import NodeFinished

ROOT = Path(__file__).parents[1]
PLUGINS = ROOT / "tests" / "plugins"
TXT2IMG, IMG2IMG = ROOT / "workflows" / "txt2img.json", ROOT / "workflows" / "img2img.json"
SMALL = {"checkpoint": "tiny.safetensors", "width": 64, "height": 64, "steps": 2}


def api(**nodes):
    """A workflow in ComfyUI's API format, from id=(type, inputs)."""
    return {name: {"class_type": kind, "inputs": inputs} for name, (kind, inputs) in nodes.items()}


def plain(color=0, prefix="test"):
    return api(
        blank=("EmptyImage", {"width": 8, "height": 8, "color": color}),
        save=("SaveImage", {"images": ["blank", 0], "filename_prefix": prefix}),
    )


def nodes_run(session, workflow=TXT2IMG, **inputs):
    """The nodes that ran, without the loader and the blank latent: those are too cheap to keep on disk."""
    events = []
    session.execute(session.validate(workflow, SMALL | inputs), events.append)
    return {event.node for event in events if isinstance(event, NodeFinished)} - {"checkpoint", "canvas"}


def picture(session, **inputs):
    (image,) = session.run(TXT2IMG, **SMALL | inputs)
    return np.asarray(image)


def relative_error(got, expected):
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    assert got.shape == expected.shape
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)
