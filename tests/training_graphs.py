"""A small dataset, and workflows that train on it."""

import numpy as np
from helpers import api
from PIL import Image

from latentloom.engine.outputs import path_of


def write_pictures(folder, captions=("a zork", "a (big) zork", "a zork " + "again " * 90)):
    folder.mkdir(parents=True)
    for index, (size, caption) in enumerate(zip(((70, 70), (200, 90), (64, 66)), captions, strict=True)):
        Image.fromarray(np.random.default_rng(index).integers(0, 255, (*size[::-1], 3), np.uint8)).save(
            folder / f"{index}.png"
        )
        if caption is not None:
            (folder / f"{index}.txt").write_text(caption)
    return folder


def training(kind, settings=(), checkpoint="tiny", **plan):
    nodes = api(
        base=("CheckpointLoaderSimple", {"ckpt_name": f"{checkpoint}.safetensors"}),
        data=("LoadDataset", {"folder": "set", "resolution": 64}),
        latents=("VAEEncodeDataset", {"dataset": ["data", 0], "vae": ["base", 2]}),
        texts=("CLIPEncodeDataset", {"dataset": ["data", 0], "clip": ["base", 1]}),
        plan=("TrainingPlan", {"steps": 2, "batch_size": 2, "learning_rate": 0.003, **plan}),
        train=(kind, {"model": ["base", 0], "latents": ["latents", 0], "texts": ["texts", 0], "plan": ["plan", 0]}),
    )
    nodes["train"]["inputs"] |= dict(settings)
    if kind == "TrainModel":
        return nodes | api(save=("CheckpointSave", {"model": ["train", 0], "clip": ["train", 1], "vae": ["base", 2]}))
    return nodes | api(save=("SaveWeights", {"weights": ["train", 2 if kind == "TrainLora" else 1]}))


def saved(session, workflow, node="save", **callbacks):
    program = session.validate(workflow)
    return path_of(program.folders, session.execute(program, **callbacks)[node].files[0])
