"""Fine-tuning a VAE with the losses of Rombach et al. 2022, appendix G."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from latentloom.diffusion import vision
from latentloom.diffusion.training import modules
from latentloom.diffusion.training.batches import Buckets
from latentloom.diffusion.training.loop import Workshop, fit
from latentloom.diffusion.training.results import kept
from latentloom.diffusion.training.values import Dataset, Example, Losses, TrainingPlan
from latentloom.diffusion.values import Array, Vae

SMALLEST_SIDE = 32  # that the critic can judge


@dataclass(frozen=True)
class Terms:
    perceptual_model: Path
    perceptual: float
    kl: float
    adversarial: float
    adversarial_from_step: int


def train(
    vae: Vae,
    dataset: Dataset,
    pixels: Callable[[Example], Array],
    plan: TrainingPlan,
    terms: Terms,
    with_encoder: bool,
    workshop: Workshop,
) -> tuple[Vae, Losses]:
    """The reported loss is the reconstruction's: L1 and perceptual."""
    network = vae.required()
    if terms.adversarial and min(min(example.size) for example in dataset.examples) < SMALLEST_SIDE:
        raise ValueError(f"the adversarial loss needs pictures of at least {SMALLEST_SIDE} pixels a side")
    workshop = replace(workshop, device=replace(workshop.device, precision=workshop.device.dtype("vae")))
    target, buckets = workshop.device.target, Buckets([example.size for example in dataset.examples])

    def run() -> tuple[dict[str, Tensor], Losses]:
        module, critic = modules.trainable(network, plan, workshop), _critic(plan.seed).to(target)
        viewer = vision.load(terms.perceptual_model, "AutoModel", target)

        def objective(generator: torch.Generator, step: int) -> tuple[Tensor, Tensor]:
            batch = np.stack([pixels(dataset.examples[index]) for index in buckets.draw(plan.batch_size, generator)])
            real = torch.tensor(batch, device=target).permute(0, 3, 1, 2) * 2 - 1
            posterior = module.encode(real).latent_dist
            made = module.decode(posterior.sample(generator)).sample.float()
            reconstruction = (made - real).abs().mean() + terms.perceptual * _perceptual(viewer, made, real)
            # The paper sums both over a picture; its weight for KL keeps its meaning when both are divided alike.
            total = reconstruction + terms.kl * posterior.kl().mean() / real[0].numel()
            if terms.adversarial and step >= terms.adversarial_from_step:
                last_layer = module.decoder.conv_out.weight
                total = total + _adversarial(critic, made, real, reconstruction, last_layer, terms.adversarial)
            return total, reconstruction

        weights = dict(module.named_parameters())
        learning = {n: w for n, w in weights.items() if with_encoder or n.startswith(("decoder.", "post_quant_conv."))}
        trained, losses = fit([learning, dict(critic.named_parameters("critic"))], objective, plan, workshop)
        return {name: trained.get(name, weight.detach()) for name, weight in weights.items()}, losses

    file, losses = kept(workshop.folder, "trained-vae", run)
    return Vae(replace(network, file=file, prefix="", naming="diffusers", patches=())), losses


def _perceptual(viewer: vision.Viewer, made: Tensor, real: Tensor) -> Tensor:
    """LPIPS (Zhang et al. 2018) without its learnt weights: distances between unit feature vectors, at every depth."""
    mean, spread = (real.new_tensor(v).view(3, 1, 1) for v in (viewer.processor.image_mean, viewer.processor.image_std))

    def seen(pictures: Tensor) -> list[Tensor]:
        states = viewer.model(((pictures + 1) / 2 - mean) / spread, output_hidden_states=True).hidden_states
        return [functional.normalize((state if state.ndim == 4 else state.mT).float(), eps=1e-6) for state in states]

    return torch.stack([(a - b).square().sum(1).mean() for a, b in zip(seen(made), seen(real), strict=True)]).mean()


def _critic(seed: int) -> nn.Module:
    """PatchGAN (Isola et al. 2017), with a norm that works at a batch of one."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        layers: list[nn.Module] = [nn.Conv2d(3, 64, 4, 2, 1), nn.LeakyReLU(0.2)]
        for taken, given in pairwise((64, 128, 256, 512)):
            stride = 1 if given == 512 else 2
            layers += [nn.Conv2d(taken, given, 4, stride, 1, bias=False), nn.GroupNorm(32, given), nn.LeakyReLU(0.2)]
        return nn.Sequential(*layers, nn.Conv2d(512, 1, 4, 1, 1))


def _adversarial(
    critic: Any, made: Tensor, real: Tensor, reconstruction: Tensor, last: Tensor, weight: float
) -> Tensor:
    """Both players' losses in one sum. Neither's gradient reaches the other's weights."""
    fixed = {name: parameter.detach() for name, parameter in critic.named_parameters()}
    fooling = -torch.func.functional_call(critic, fixed, made).float().mean()
    # Esser et al. 2021, equation 7: the two pull equally hard on the decoder's last layer.
    own, theirs = (torch.autograd.grad(loss, last, retain_graph=True)[0].norm() for loss in (reconstruction, fooling))
    hinge = (functional.relu(1 - critic(real)).mean() + functional.relu(1 + critic(made.detach())).mean()) / 2
    return weight * (own / (theirs + 1e-4)).clamp(max=1e4) * fooling + hinge
