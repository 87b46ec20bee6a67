"""Training every weight of a UNet, and perhaps of its text encoders."""

from dataclasses import replace

from torch import Tensor

from latentloom.diffusion.training import denoising, modules
from latentloom.diffusion.training.loop import Workshop, fit
from latentloom.diffusion.training.results import kept
from latentloom.diffusion.training.values import DatasetLatents, DatasetTexts, Losses, TrainingPlan
from latentloom.diffusion.values import Clip, Model


def train(
    model: Model, latents: DatasetLatents, texts: DatasetTexts, plan: TrainingPlan, with_text: bool, workshop: Workshop
) -> tuple[Model, Clip, Losses]:
    denoising.check(model, latents, texts)
    networks = [model.network, *(texts.clip.networks if with_text else ())]

    def run() -> tuple[dict[str, Tensor], Losses]:
        unet, *encoders = loaded = [modules.trainable(network, plan, workshop) for network in networks]
        read = denoising.live_reader(encoders, texts.clip) if with_text else denoising.cached_reader(texts)
        groups = (dict(module.named_parameters(str(index))) for index, module in enumerate(loaded))
        return fit(groups, denoising.objective(unet, model, latents, texts, read, plan), plan, workshop)

    file, losses = kept(workshop.folder, "trained-model", run)
    unet, *encoders = (
        replace(network, file=file, prefix=f"{index}.", naming="diffusers", patches=())
        for index, network in enumerate(networks)
    )
    return replace(model, network=unet), replace(texts.clip, networks=tuple(encoders) or texts.clip.networks), losses
