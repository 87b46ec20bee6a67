"""Small workflows for the flow families, and running them to a latent."""

from helpers import api
from safetensors.numpy import load_file

from latentloom.engine.outputs import path_of

PROMPT, NEGATIVE, SEED, STEPS, WIDTH, HEIGHT = "a red fox in the snow", "blurry photo", 7, 2, 96, 64


def encoders(kind, *names):
    loader = ("CLIPLoader", "DualCLIPLoader", "TripleCLIPLoader")[len(names) - 1]
    keys = ["clip_name"] if len(names) == 1 else [f"clip_name{n + 1}" for n in range(len(names))]
    files = {key: name if "." in name else f"{name}.safetensors" for key, name in zip(keys, names, strict=True)}
    return loader, files | ({"type": kind} if len(names) < 3 else {})


ENCODERS = {
    **dict.fromkeys(("sd3", "sd35"), encoders("sd3", "clip_l", "clip_g", "t5")),
    **dict.fromkeys(("dev", "schnell", "canny", "fill"), encoders("flux", "t5", "clip_l")),
    "klein": encoders("flux2", "qwen"),
    "z": encoders("lumina2", "qwen"),
}


def graph(name, cfg=1.0, steps=STEPS, sampler_name="euler", **changes):
    """Text to latent. `changes` replaces or adds nodes. A dictionary changes some of a node's inputs."""
    size = {"width": WIDTH, "height": HEIGHT, "batch_size": 1}
    nodes = {
        "unet": ("UNETLoader", {"unet_name": f"{name}.safetensors", "weight_dtype": "default"}),
        "clip": ENCODERS[name],
        "vae": ("VAELoader", {"vae_name": "ae2.safetensors" if name == "klein" else "ae.safetensors"}),
        "positive": ("CLIPTextEncode", {"text": PROMPT, "clip": ["clip", 0]}),
        "negative": ("CLIPTextEncode", {"text": NEGATIVE, "clip": ["clip", 0]}),
        "canvas": ("EmptyFlux2LatentImage" if name == "klein" else "EmptySD3LatentImage", size),
        "picture": ("LoadImage", {"image": "picture.png"}),
        "encoded": ("VAEEncode", {"pixels": ["picture", 0], "vae": ["vae", 0]}),
        "sampler": (
            "KSampler",
            {"model": ["unet", 0], "positive": ["positive", 0], "negative": ["negative", 0], "denoise": 1}
            | {"latent_image": ["canvas", 0], "seed": SEED, "steps": steps, "cfg": cfg}
            | {"sampler_name": sampler_name, "scheduler": "simple"},
        ),
        "save": ("SaveLatent", {"samples": ["sampler", 0], "filename_prefix": "flow"}),
    }
    for key, change in changes.items():
        nodes[key] = (nodes[key][0], nodes[key][1] | change) if isinstance(change, dict) else change
    return api(**nodes)


def with_lora(file, strength=1.0):
    inputs = {"model": ["unet", 0], "clip": ["clip", 0], "lora_name": f"{file}.safetensors"}
    return {
        "lora": ("LoraLoader", inputs | {"strength_model": strength, "strength_clip": strength}),
        "positive": {"clip": ["lora", 1]},
        "negative": {"clip": ["lora", 1]},
    }


def latent(session, workflow):
    program = session.validate(workflow)
    (saved,) = session.execute(program).values()
    return load_file(path_of(program.folders, saved.files[0]))["latent_tensor"]
