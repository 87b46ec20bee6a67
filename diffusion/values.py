"""What nodes pass to each other. A model here is a description of weights, never the weights."""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]
Prediction = Literal["eps", "v", "lcm", "x0", "image", "edm", "flow"]
SHARDS_INDEX = ".safetensors.index.json"  # it stands for the files that a network is split over


class ModelError(ValueError):
    """A model file or a use of it that cannot work."""


@dataclass(frozen=True)
class WeightsFile:
    """One state of a file: replacing the file gives another value, and so other weights in memory."""

    path: Path
    stamp: tuple[int, ...]

    @classmethod
    def at(cls, path: Path) -> Self:
        shards = sorted(path.parent.glob("*.safetensors")) if path.name.endswith(SHARDS_INDEX) else []
        statuses = map(Path.stat, (path, *shards))
        return cls(path, tuple(n for s in statuses for n in (s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino)))

    @classmethod
    def own(cls, path: Path) -> Self:
        """A file that we made, whose path says what is in it. Making it again leaves it the same value."""
        return cls(path, ())


@dataclass(frozen=True)
class Lora:
    file: WeightsFile
    strength: float
    prefixes: tuple[str, ...]  # under which its keys name this network's layers


@dataclass(frozen=True)
class Merge:
    """Each weight becomes own × itself + theirs × the other's, by the first share whose prefix its LDM name has."""

    other: "Network"
    shares: tuple[tuple[str, float, float], ...]  # prefix, own, theirs


@dataclass(frozen=True)
class Network:
    kind: Literal["unet", "vae", "clip", "controlnet", "adapter", "transformer", "language"]
    file: WeightsFile
    prefix: str  # of its keys within the file
    naming: Literal["ldm", "diffusers", "open_clip"]
    config: str  # the JSON that its module is built from
    patches: tuple[Lora | Merge, ...] = ()
    role: str = ""  # which of its family's text encoders it is
    storage: str = ""  # torch's name of a narrower type to keep its matrices in

    @property
    def is_large(self) -> bool:
        """Then its quantised layers stay so in memory, and those that do not fit are streamed."""
        return self.kind in ("transformer", "language")

    @property
    def is_merged(self) -> bool:
        return any(isinstance(patch, Merge) for patch in self.patches)

    def patched(self, patch: Lora | Merge) -> Self:
        return replace(self, patches=(*self.patches, patch))


@dataclass(frozen=True)
class Training:
    """How a denoiser was trained: what it predicts, and at which levels of noise."""

    prediction: Prediction = "eps"
    zero_terminal_snr: bool = False
    beta_start: float = 0.00085
    beta_end: float = 0.012
    sigma_range: tuple[float, float] | None = None  # in place of the betas, where time is continuous
    standardises_latents: bool = False  # as Playground 2.5 does
    shift: float = 1.0  # of a flow model's levels toward noise
    flow_levels: int = 1000  # in the table that schedules choose from


@dataclass(frozen=True)
class Shortcuts:
    """The fast mode's settings."""

    deep_every: int = 3  # a UNet's deep features are computed at every so many passes
    tolerance: float = 0.1  # a transformer's, when its first block's output has changed by this share


@dataclass(frozen=True)
class FreeU:
    boosts: tuple[float, float]  # at the deepest width and the next
    dampings: tuple[float, float]
    follows_structure: bool = True  # the second version boosts each place by its strength


@dataclass(frozen=True)
class Model:
    family: str
    network: Network
    training: Training
    free_u: FreeU | None = None
    cfg_rescale: float = 0
    mask_hardness: float = 0  # of differential diffusion
    shortcuts: Shortcuts | None = None

    @property
    def label(self) -> str:
        return f"{self.network.file.path.name} ({self.family})"


@dataclass(frozen=True)
class Clip:
    family: str
    networks: tuple[Network, ...]  # none where the checkpoint was saved without them
    layer: int | None = None  # counted from the end; None is the family's own
    words: tuple[tuple[str, WeightsFile], ...] = ()  # newly learnt ones, in lower case, with their embeddings
    tokenizer: WeightsFile | None = None  # its language model's, if it came with one


@dataclass(frozen=True)
class Vae:
    network: Network | None

    def required(self) -> Network:
        if self.network is None:
            raise ModelError("the checkpoint was saved without a VAE; load one with VAELoader")
        return self.network


@dataclass(frozen=True)
class ControlNet:
    """Or a T2I-Adapter."""

    family: str
    network: Network
    is_averaged: bool = False  # it steers the style, not the layout
    needs_base: bool = False  # its file holds differences from a UNet
    shading: tuple[float, float] = (1.0, 0.0)  # a factor and a constant that its hints were trained with


@dataclass(frozen=True)
class UpscaleModel:
    file: WeightsFile


@dataclass(frozen=True)
class Control:
    net: ControlNet
    image: Array
    strength: float
    span: tuple[float, float] = (0.0, 1.0)
    vae: Vae | None = None  # for one that takes its hint as a latent

    @cached_property
    def identity(self) -> Hashable:
        """By content, so that one from the disk cache is batched, and so rounded, exactly as a fresh one is."""
        return self.net, self.vae, self.strength, self.image.shape, hashlib.sha256(self.image.tobytes()).digest()


@dataclass(frozen=True)
class Cue:
    """One encoded prompt, and where and when it applies."""

    family: str
    context: Array  # 1 × tokens × width
    pooled: Array | None = None
    sizes: tuple[tuple[str, float], ...] = ()  # what SDXL is told about the picture
    area: tuple[int, int, int, int] | None = None  # top, left, height and width in the latent
    area_shares: tuple[float, float, float, float] | None = None  # the same as shares of its sides, if that is None
    strength: float = 1.0
    mask: Array | None = None  # already times its own strength
    mask_sets_area: bool = False
    span: tuple[float, float] = (0.0, 1.0)  # of the denoising
    controls: tuple[Control, ...] = ()
    shares_controls: bool = False  # with the negative prompt
    # What an inpainting or editing model is shown beside the noisy latent.
    reference: Array | None = None
    reference_mask: Array | None = None
    pictures: tuple[Array, ...] = ()  # latents that a transformer is shown as further tokens
    guidance: float = 3.5  # for a model that was distilled to imitate it


@dataclass(frozen=True)
class Conditioning:
    cues: tuple[Cue, ...]

    def changed(self, **fields: Any) -> "Conditioning":
        return Conditioning(tuple(replace(cue, **fields) for cue in self.cues))


@dataclass(frozen=True)
class Latent:
    samples: Array  # batch × channels × height × width, as the VAE gives and takes them
    noise_mask: Array | None = None  # batch × height × width at any size; 1 where a sampler may paint
    batch_index: tuple[int, ...] | None = None  # which of a seed's noises each gets
    part_of: tuple[int, int] | None = None  # its place in a batch that it stands in for, and that batch's size


@dataclass(frozen=True)
class Guider:
    model: Model
    prompts: tuple[Conditioning, ...]  # positive, perhaps a middle one, and negative
    scales: tuple[float, ...]  # between each prompt and the next
    is_nested: bool = False


@dataclass(frozen=True)
class Sampler:
    name: str
    eta: float | None = None

    @property
    def options(self) -> dict[str, float]:
        return {} if self.eta is None else {"eta": self.eta}


@dataclass(frozen=True)
class Sigmas:
    levels: tuple[float, ...]


@dataclass(frozen=True)
class Noise:
    seed: int
    is_added: bool = True  # at the start. Ancestral samplers use the seed either way.


@dataclass(frozen=True)
class Sampling:
    """All that decides one run of a sampler."""

    guider: Guider
    sampler: Sampler
    sigmas: Sigmas
    noise: Noise
    latent: Latent
