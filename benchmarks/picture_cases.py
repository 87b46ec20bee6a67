"""Nodes that work on pictures and masks, each to be timed alone: what it reads is computed by an earlier job."""

from typing import Any

from client import Workflow

Nodes = dict[str, tuple[str, dict[str, Any]]]
IMAGE, MASK, LATENT = ["image", 0], ["mask", 0], ["latent", 0]
PHOTO_SIDE = 2048
METHODS = ("nearest-exact", "bilinear", "area", "bicubic", "lanczos")
PLACE, MARGINS = {"x": 100, "y": 100}, dict.fromkeys(("left", "top", "right", "bottom"), 128)

ON_PHOTOS: Nodes = {
    **{f"scale-{m}": ("ImageScaleBy", {"image": IMAGE, "upscale_method": m, "scale_by": 1.5}) for m in METHODS},
    "invert": ("ImageInvert", {"image": IMAGE}),
    "canny": ("Canny", {"image": IMAGE, "low_threshold": 0.2, "high_threshold": 0.5}),
    "pad": ("ImagePadForOutpaint", {"image": IMAGE, "feathering": 40, **MARGINS}),
    "alpha": ("JoinImageWithAlpha", {"image": IMAGE, "alpha": MASK}),
    "composite": (
        "ImageCompositeMasked",
        {"destination": IMAGE, "source": IMAGE, "mask": MASK, "resize_source": False, **PLACE},
    ),
    "blur": ("ImageBlur", {"image": IMAGE, "blur_radius": 3, "sigma": 1.0}),
    "sharpen": ("ImageSharpen", {"image": IMAGE, "sharpen_radius": 1, "sigma": 1.0, "alpha": 0.2}),
    "blend": ("ImageBlend", {"image1": IMAGE, "image2": IMAGE, "blend_factor": 0.4, "blend_mode": "overlay"}),
    "batch": ("ImageBatch", {"image1": IMAGE, "image2": IMAGE}),
    "rotate": ("ImageRotate", {"image": IMAGE, "rotation": "90 degrees"}),
    "flip": ("ImageFlip", {"image": IMAGE, "flip_method": "y-axis: horizontally"}),
    "save": ("SaveImage", {"images": IMAGE, "filename_prefix": "bench"}),
    "mask-invert": ("InvertMask", {"mask": MASK}),
    "mask-threshold": ("ThresholdMask", {"mask": MASK, "value": 0.4}),
    "mask-grow": ("GrowMask", {"mask": MASK, "expand": 16, "tapered_corners": True}),
    "mask-feather": ("FeatherMask", {"mask": MASK, **MARGINS}),
    "mask-add": ("MaskComposite", {"destination": MASK, "source": MASK, "operation": "add", **PLACE}),
}
TILES = {"tile_size": 256, "overlap": 64, "temporal_size": 64, "temporal_overlap": 8}
WITH_NETWORKS: Nodes = {
    "upscale": ("ImageUpscaleWithModel", {"upscale_model": ["upscaler", 0], "image": IMAGE}),
    "vae-encode": ("VAEEncode", {"pixels": IMAGE, "vae": ["checkpoint", 2]}),
    "vae-decode": ("VAEDecode", {"samples": LATENT, "vae": ["checkpoint", 2]}),
    "vae-tiled": ("VAEDecodeTiled", {"samples": LATENT, "vae": ["checkpoint", 2], **TILES}),
}
CASES = ON_PHOTOS | WITH_NETWORKS


def workflows(case: str, extra_rows: int) -> tuple[Workflow, Workflow]:
    """One that computes the case's inputs, and the same with the case's node. `extra_rows` keeps caches out of it."""
    side = PHOTO_SIDE if case in ON_PHOTOS else 128 if case == "upscale" else 384
    size = {"width": side, "height": side + extra_rows}
    kind, inputs = CASES[case]
    sources: Nodes = {
        "file": ("LoadImage", {"image": "scene0-hole.png"}),
        "image": ("ImageScale", {"image": ["file", 0], "upscale_method": "bilinear", "crop": "disabled", **size}),
        "solid": ("SolidMask", {"value": 0.7, **size}),
        "mask": ("FeatherMask", {"mask": ["solid", 0], **dict.fromkeys(MARGINS, 64)}),
        "checkpoint": ("CheckpointLoaderSimple", {"ckpt_name": "standin-sd15.safetensors"}),
        "upscaler": ("UpscaleModelLoader", {"model_name": "standin-esrgan.safetensors"}),
        "latent": ("VAEEncode", {"pixels": IMAGE, "vae": ["checkpoint", 2]}),
    }
    zoom = 0.01 + list(CASES).index(case) / 1e5  # or another case's cached glance would leave the inputs uncomputed
    for name in {value[0] for value in inputs.values() if value in (IMAGE, MASK, LATENT)}:
        sources |= _glance(name, name, zoom)
    result = "mask" if case.startswith("mask-") else "latent" if case == "vae-encode" else "image"
    timed = {"timed": (kind, inputs)} | ({} if case == "save" else _glance("timed", result, zoom))
    return _api(sources), _api(sources | timed)


def _glance(node: str, kind: str, zoom: float) -> Nodes:
    """A cheap output that needs the node."""
    if kind == "latent":
        return {f"{node}-saved": ("SaveLatent", {"samples": [node, 0], "filename_prefix": "bench"})}
    small: Nodes = {
        f"{node}-small": ("ImageScaleBy", {"image": [node, 0], "upscale_method": "nearest-exact", "scale_by": zoom})
    }
    if kind == "mask":
        corner = {"destination": ["corner", 0], "source": [node, 0], "x": 0, "y": 0, "operation": "multiply"}
        small = {
            "corner": ("SolidMask", {"value": zoom, "width": 20, "height": 20}),
            f"{node}-corner": ("MaskComposite", corner),
            f"{node}-small": ("MaskToImage", {"mask": [f"{node}-corner", 0]}),
        }
    return small | {f"{node}-shown": ("PreviewImage", {"images": [f"{node}-small", 0]})}


def _api(nodes: Nodes) -> Workflow:
    return {name: {"class_type": kind, "inputs": inputs} for name, (kind, inputs) in nodes.items()}
