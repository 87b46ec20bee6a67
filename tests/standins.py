"""Stand-in models: the real files' key names, with seeded random weights, at full or tiny size."""

import hashlib
import math
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

LAYOUTS = Path(__file__).parent / "parity" / "layouts"
VAE_PREFIX = "first_stage_model."


def rows(layout):
    return [line.split("\t") for line in (LAYOUTS / f"{layout}.tsv").read_text().splitlines()]


def shape_of(text):
    return tuple(int(size) for size in text.split("x") if size)


def weight(key, shape, salt=""):
    """Scaled so that activations stay near 1, attention is uneven and the prompt matters."""
    count, seed = math.prod(shape), int.from_bytes(hashlib.sha256((salt + key).encode()).digest()[:8], "little")
    raw = np.random.PCG64(seed).random_raw((count + 3) // 4).view(np.int16)[:count]  # the same in every NumPy
    noise = (raw * np.float32(math.sqrt(3) / 32768)).reshape(shape)
    if len(shape) == 1:
        value = 1 + 0.1 * noise if key.endswith("weight") else 0.05 * noise
    elif "embedding" in key:
        value = noise
    else:
        gain = 1.4 if ".to_q." in key or ".to_k." in key else 0.7
        value = noise * np.float32(gain / math.sqrt(math.prod(shape[1:])))
    return value.astype(np.float16)


def full_checkpoint():
    """With the real VAE, from the Hub."""
    from huggingface_hub import hf_hub_download

    real = load_file(hf_hub_download("stabilityai/sd-vae-ft-mse", "diffusion_pytorch_model.safetensors"))
    vae = {VAE_PREFIX + key: real[name].reshape(shape_of(shape)).astype(np.float16) for key, shape, name in rows("vae")}
    return {key: weight(key, shape_of(shape)) for key, shape, *_ in rows("sd15")} | vae


def tiny_checkpoint(salt=""):
    def narrow(size):
        return {768: 64, 3072: 128}.get(size, size // 10 if size % 320 == 0 else size)

    shapes = {key: tuple(map(narrow, shape_of(shape))) for key, shape, *_ in rows("sd15")}
    for key, shape, _ in rows("vae"):
        shapes[VAE_PREFIX + key] = tuple({128: 32, 256: 32, 512: 64}.get(size, size) for size in shape_of(shape))
    return {key: weight(key, shape, salt) for key, shape in shapes.items()}


def write(tensors, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, path)
    return path


if __name__ == "__main__":
    import sys

    print(write(full_checkpoint(), Path(sys.argv[1], "checkpoints", "standin-sd15.safetensors")))
