"""Textual inversion (Gal et al. 2022): learning the vectors of one new word."""

from dataclasses import replace

from torch import Tensor

from latentloom.diffusion.families import FAMILIES
from latentloom.diffusion.tokenizer import token_ids
from latentloom.diffusion.tokens import word_pattern
from latentloom.diffusion.training import denoising, modules
from latentloom.diffusion.training.loop import Workshop, fit
from latentloom.diffusion.training.results import kept
from latentloom.diffusion.training.values import DatasetLatents, DatasetTexts, Losses, TrainingPlan, Weights
from latentloom.diffusion.values import Clip, Model


def train(
    model: Model,
    latents: DatasetLatents,
    texts: DatasetTexts,
    plan: TrainingPlan,
    word: str,
    start_from: str,
    vectors: int,
    workshop: Workshop,
) -> tuple[Clip, Weights, Losses]:
    denoising.check(model, latents, texts)
    clip, word, ids = texts.clip, word.strip().lower(), token_ids(start_from)
    if not ids:
        raise ValueError("start_from is empty; give a word that is like the new one")
    if lacking := [
        p for p, text in zip(texts.paths, texts.captions, strict=True) if not word_pattern([word]).search(text.lower())
    ]:
        raise ValueError(f"{len(lacking)} of the captions lack the word {word!r}, such as that of {lacking[0]}")
    names = [encoder.name for encoder in FAMILIES[clip.family].text_encoders]
    own_plan = replace(plan, caption_dropout=0, optimizer="adamw")  # an empty caption has nothing to teach a word

    def run() -> tuple[dict[str, Tensor], Losses]:
        unet, *encoders = (modules.frozen(network, plan, workshop) for network in (model.network, *clip.networks))
        rows = [ids[place % len(ids)] for place in range(vectors)]
        learnt = {name: one.embeddings.token_embedding.weight[rows] for name, one in zip(names, encoders, strict=True)}
        read = denoising.live_reader(encoders, clip, {word: learnt})
        trained, losses = fit(
            [learnt], denoising.objective(unet, model, latents, texts, read, own_plan), own_plan, workshop
        )
        return trained if "clip_g" in trained else {"emb_params": trained[names[0]]}, losses

    file, losses = kept(workshop.folder, "trained-embedding", run)
    return replace(clip, words=(*clip.words, (word, file))), Weights(file), losses
