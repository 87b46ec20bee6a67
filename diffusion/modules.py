"""A network's module without its weights: diffusers' or transformers', with the few changes that we need."""

import json
import pickle
from functools import lru_cache
from typing import Any

import diffusers
import torch
import transformers
from diffusers.models.normalization import RMSNorm
from torch import Tensor, nn

from latentloom.diffusion.adopting import Adopting
from latentloom.diffusion.attention import JointAttention, ParallelAttention
from latentloom.diffusion.configs import FOLDING_VAE, Config
from latentloom.diffusion.values import Network

# By name, since importing a class takes time.
CLASSES = {"unet": "UNet2DConditionModel", "controlnet": "ControlNetModel", "adapter": "T2IAdapter"}


class PaddedPooling(nn.Module):
    """A T2I-Adapter's halving as ComfyUI does it: an odd side is padded at its start, where diffusers pads its end."""

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.avg_pool2d(x, 2, padding=(x.shape[2] % 2, x.shape[3] % 2))


class GatedFeedForward(Adopting):
    """T5's, without its cast to the type that the weights are kept in."""

    def forward(self, x: Tensor) -> Tensor:
        return self.wo(self.act(self.wi_0(x)) * self.wi_1(x))


def build(network: Network) -> nn.Module:
    return pickle.loads(_pickled(network.kind, network.config))


@lru_cache(maxsize=16)
def _pickled(kind: str, config: str) -> bytes:
    """Unpickling a module is ten times as fast as constructing it."""
    return pickle.dumps(_constructed(kind, json.loads(config)))


def _constructed(kind: str, config: Config) -> nn.Module:
    makers = {"clip": _clip, "language": _language, "transformer": _transformer, "vae": _vae}
    with torch.device("meta"):
        module = makers[kind](config) if kind in makers else getattr(diffusers, CLASSES[kind]).from_config(config)
    if kind == "adapter":
        for block in module.adapter.body:
            block.downsample = block.downsample and PaddedPooling()
    for name in module.state_dict().keys() & dict(module.named_buffers()):  # files hold these, so they are weights
        owner, _, attribute = name.rpartition(".")
        setattr(module.get_submodule(owner), attribute, nn.Parameter(module.get_buffer(name)))
    return module.eval().requires_grad_(False)


def _clip(config: Config) -> Any:
    module = transformers.CLIPTextModel(transformers.CLIPTextConfig(**config))
    del module.embeddings.position_ids  # would stay on the meta device; text.py does without it
    if config["is_projected"]:
        module.text_projection = nn.Linear(config["hidden_size"], config["hidden_size"], bias=False)
    return module


def _language(config: Config) -> Any:
    if config["model_type"] == "qwen3":
        module = transformers.Qwen3Model(transformers.Qwen3Config(**config, attn_implementation="sdpa"))
        with torch.device("cpu"):  # no file holds its table
            module.rotary_emb = type(module.rotary_emb)(module.config)
        return module
    module = transformers.T5EncoderModel(transformers.T5Config(**config))
    del module.encoder.embed_tokens  # another name for `shared`
    for block in module.encoder.block:
        block.layer[-1].DenseReluDense = GatedFeedForward(block.layer[-1].DenseReluDense)
    return module


def _transformer(config: Config) -> Any:
    module = getattr(diffusers, config["_class_name"]).from_config(config)
    for name, layer in list(module.named_modules()):
        if isinstance(layer, RMSNorm):  # torch's is one kernel on a GPU
            module.set_submodule(name, nn.RMSNorm(layer.dim, layer.eps))
        elif hasattr(layer, "processor"):
            module.set_submodule(name, (JointAttention if hasattr(layer, "to_q") else ParallelAttention)(layer))
    return module


def _vae(config: Config) -> Any:
    if config.get("_class_name") != FOLDING_VAE:
        return diffusers.AutoencoderKL.from_config(config)
    module = diffusers.AutoencoderKLFlux2.from_config(config)
    module.bn.num_batches_tracked = None
    return module
