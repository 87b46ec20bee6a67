"""Stand-in models: the real files' key names, with seeded random weights, at full or tiny size."""

import hashlib
import itertools
import math
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

LAYOUTS = Path(__file__).parent / "parity" / "layouts"
VAE_PREFIX = "first_stage_model."
FIRST_LAYER = "model.diffusion_model.input_blocks.0.0.weight"


def rows(layout):
    return [line.split("\t") for line in (LAYOUTS / f"{layout}.tsv").read_text().splitlines()]


def shape_of(text):
    return tuple(int(size) for size in text.split("x") if size)


def weight(key, shape, salt=""):
    """Scaled so that activations stay near 1, attention is uneven and the prompt matters."""
    count, seed = math.prod(shape), int.from_bytes(hashlib.sha256((salt + key).encode()).digest()[:8], "little")
    raw = np.random.PCG64(seed).random_raw((count + 3) // 4).view(np.int16)[:count]  # the same in every NumPy
    noise = (raw * np.float32(math.sqrt(3) / 32768)).reshape(shape)
    if not shape:
        value = np.array(4.0)
    elif len(shape) == 1:
        value = 1 + 0.1 * noise if key.endswith("weight") else 0.05 * noise
    elif "embedding" in key:
        value = noise
    else:
        gain = 1.4 if ".to_q." in key or ".to_k." in key else 0.7
        value = noise * np.float32(gain / math.sqrt(math.prod(shape[1:])))
    return value.astype(np.float16)


def full(layout):
    return {key: weight(key, shape_of(shape)) for key, shape, *_ in rows(layout)}


def real_vae():
    from huggingface_hub import hf_hub_download

    real = load_file(hf_hub_download("stabilityai/sd-vae-ft-mse", "diffusion_pytorch_model.safetensors"))
    return {
        VAE_PREFIX + key: real[name].reshape(shape_of(shape)).astype(np.float16) for key, shape, name in rows("vae")
    }


def taking(channels, checkpoint):
    """An inpainting model takes 9 channels, and an editing model 8."""
    return checkpoint | {FIRST_LAYER: weight(FIRST_LAYER, (len(checkpoint[FIRST_LAYER]), channels, 3, 3))}


def esrgan():
    """Real-ESRGAN's fourfold network."""
    layers = {"conv_first": (64, 3), "conv_last": (3, 64)} | {
        f"conv_{n}": (64, 64) for n in ("body", "up1", "up2", "hr")
    }
    for block, dense, conv in itertools.product(range(23), range(1, 4), range(1, 6)):
        layers[f"body.{block}.rdb{dense}.conv{conv}"] = (64 if conv == 5 else 32, 32 + 32 * conv)
    shapes = {f"{name}.weight": (*shape, 3, 3) for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    return {key: weight(key, shape) for key, shape in shapes.items()}


FULL_SIZE = {
    "checkpoints/standin-sd15.safetensors": lambda: full("sd15") | real_vae(),
    "checkpoints/standin-sd15-inpaint.safetensors": lambda: taking(9, full("sd15")) | real_vae(),
    "checkpoints/standin-sdxl.safetensors": lambda: full("sdxl") | real_vae(),
    "loras/standin-sd15-lora.safetensors": lambda: full("lora"),
    "controlnet/standin-sd15-control.safetensors": lambda: full("controlnet"),
    "controlnet/standin-sd15-adapter.safetensors": lambda: full("adapter"),
    "upscale_models/standin-esrgan.safetensors": esrgan,
    "embeddings/standin.safetensors": lambda: {"emb_params": weight("embedding", (3, 768))},
}


def tiny(layout, salt=""):
    def narrow(size):
        if layout == "vae":
            return {128: 32, 256: 64, 512: 96}.get(size, size)
        return {768: 64, 3072: 128, 2048: 192, 2816: 1664}.get(size, size // 10 if size % 320 == 0 else size)

    return {key: weight(key, tuple(map(narrow, shape_of(shape))), salt) for key, shape, *_ in rows(layout)}


def tiny_checkpoint(salt="", layout="sd15"):
    return tiny(layout, salt) | {VAE_PREFIX + key: value for key, value in tiny("vae", salt).items()}


def tiny_open_clip_checkpoint(is_refiner):
    """SD 2.x or SDXL's refiner: SD 1.x's UNet with linear projections, beside an OpenCLIP encoder."""
    prefix = "conditioner.embedders.0.model." if is_refiner else "cond_stage_model.model."
    tensors = {key.replace("conditioner.embedders.1.model.", prefix): value for key, value in tiny("sdxl").items()}
    tensors = {
        key: value for key, value in tensors.items() if key.startswith(prefix) or ("label_emb" in key and is_refiner)
    }
    for key, value in tiny_checkpoint().items():
        if key.startswith("model.") and key.endswith(("proj_in.weight", "proj_out.weight")):
            tensors[key] = value[:, :, 0, 0].copy()
        elif not key.startswith("cond_stage_model."):
            tensors[key] = weight(key, (len(value), 128)) if ".attn2.to_k" in key or ".attn2.to_v" in key else value
    return tensors | (
        {"model.diffusion_model.label_emb.0.0.weight": weight("label", (128, 1408))} if is_refiner else {}
    )


def write(tensors, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, path)
    return path


if __name__ == "__main__":
    import sys

    for name, build in FULL_SIZE.items():
        print(write(build(), Path(sys.argv[1], name)))
