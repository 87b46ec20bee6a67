"""The files that people have, whole and broken."""

import argparse
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import standins
import torch
from helpers import SMALL, TXT2IMG, picture

from latentloom import LatentloomError, Session
from latentloom.diffusion import checkpoint, networks
from latentloom.diffusion.header import read_shapes
from latentloom.diffusion.values import ModelError, WeightsFile

UNET = "model.diffusion_model."


@pytest.fixture(scope="module")
def diffusers_folder(tmp_path_factory, models):
    folder = tmp_path_factory.mktemp("diffusers") / "tiny"
    parts = checkpoint.describe(models / "checkpoints" / "tiny.safetensors")
    for name, network in {
        "unet": parts[0].network,
        "text_encoder": parts[1].networks[0],
        "vae": parts[2].network,
    }.items():
        networks.load(network).save_pretrained(folder / name, variant="fp16" if name == "unet" else None)
    (folder / "scheduler").mkdir()
    (folder / "scheduler" / "scheduler_config.json").write_text(
        '{"beta_start": 0.00085, "beta_schedule": "scaled_linear"}'
    )
    (folder / "model_index.json").write_text("{}")
    return folder


def test_a_diffusers_folder_gives_the_same_picture(session, diffusers_folder):
    assert np.array_equal(picture(session, checkpoint=diffusers_folder), picture(session))


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_ckpt_gives_the_same_picture(session, tmp_path, tiny_weights, is_zip):
    contents = {"state_dict": {key: torch.tensor(value) for key, value in tiny_weights.items()}, "epoch": 3}
    if is_zip:
        contents |= {"best_score": np.float64(0.1), "arguments": argparse.Namespace(rate=1)}
    torch.save(contents, tmp_path / "tiny.ckpt", _use_new_zipfile_serialization=is_zip)
    assert np.array_equal(picture(session, checkpoint=tmp_path / "tiny.ckpt"), picture(session))


@pytest.mark.parametrize("is_zip", [True, False])
def test_code_in_a_ckpt_never_runs(session, tmp_path, is_zip):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save({"state_dict": Trap()}, tmp_path / "trap.ckpt", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(LatentloomError, match="holds code"):
        picture(session, checkpoint=tmp_path / "trap.ckpt")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:5000], "is truncated"),
        (lambda data: data[:-1], "is truncated: it has"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda data: b"<!DOCTYPE html><title>Sign in</title>", "a web page"),
        (lambda data: b'<?xml version="1.0"?><Error>AccessDenied</Error>', "perhaps an error from the site"),
        (lambda data: b"PK\x03\x04" + bytes(99), "truncated or damaged"),
    ],
)
def test_a_broken_file_is_named_as_such(session, tmp_path, models, spoil, words):
    (tmp_path / "bad.safetensors").write_bytes(spoil((models / "checkpoints" / "tiny.safetensors").read_bytes()))
    with pytest.raises(LatentloomError, match=rf"bad\.safetensors .*{words}"):
        picture(session, checkpoint=tmp_path / "bad.safetensors")


def test_a_shard_that_git_did_not_fetch_is_named_as_such(tmp_path):
    (folder := tmp_path / "clone" / "unet").mkdir(parents=True)
    (index := folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "1.safetensors"}}')
    (folder / "1.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ModelError, match=r"1\.safetensors .*Git LFS pointer"):
        read_shapes(WeightsFile.at(index))


def without(weights, part):
    return {key: value for key, value in weights.items() if part not in key}


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda w: {"lora_unet_a.lora_down.weight": np.ones(1)}, "it is a LoRA"),
        (lambda w: without(without(w, UNET), "cond_stage"), "it is a VAE"),
        (lambda w: without(w, "first_stage"), "node decode .*without a VAE"),
        (lambda w: without(w, "cond_stage"), "without a text encoder"),
        (lambda w: without(w, UNET + "out.0.bias"), "lacks out.0.bias"),
        (lambda w: w | {UNET + "extra.weight": np.ones(1)}, "has no use for .*extra.weight"),
        (lambda w: w | {UNET + "out.0.bias": np.ones(7)}, "wrong shape in .*out.0.bias"),
        (lambda w: w | {UNET + "input_blocks.0.0.weight": np.ones((32, 7, 3, 3))}, "takes 7 channels"),
        (lambda w: w | {UNET + "out.2.bias": np.full(4, np.nan)}, "node sampler .*NaN"),
        (lambda w: w | {"first_stage_model.decoder.conv_out.bias": np.full(3, np.inf)}, "node decode .*NaN"),
    ],
)
def test_wrong_weights_are_never_passed_over(session, tmp_path, tiny_weights, edit, words):
    with pytest.raises(LatentloomError, match=words):
        picture(session, checkpoint=standins.write(edit(tiny_weights), tmp_path / "odd.safetensors"))


def test_training_leftovers_change_nothing(session, tmp_path, tiny_weights):
    leftovers = ["cond_stage_model.transformer.text_model.embeddings.position_ids", "model_ema.decay", "alphas_cumprod"]
    path = standins.write(tiny_weights | {key: np.ones(3) for key in leftovers}, tmp_path / "full.safetensors")
    assert np.array_equal(picture(session, checkpoint=path), picture(session))


class FakeHub:
    """Serves one repository from a folder, through huggingface_hub's own signatures."""

    def __init__(self, monkeypatch, folder):
        self.folder, self.requests = folder, []
        for name in ("hf_hub_download", "snapshot_download", "list_repo_files"):
            monkeypatch.setattr(f"huggingface_hub.{name}", getattr(self, name))

    def list_repo_files(self, repo_id):
        return [path.relative_to(self.folder).as_posix() for path in self.folder.rglob("*") if path.is_file()]

    def hf_hub_download(self, repo_id, filename, *, local_dir):
        self.requests.append((repo_id, filename))
        Path(local_dir, filename).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(self.folder / filename, Path(local_dir, filename))

    def snapshot_download(self, repo_id, *, allow_patterns, local_dir):
        for name in allow_patterns:
            self.hf_hub_download(repo_id, name, local_dir=local_dir)
        return local_dir


def test_the_templates_checkpoint_is_downloaded_once(monkeypatch, tmp_path, tiny_weights):
    name = json.loads(TXT2IMG.read_bytes())["nodes"]["checkpoint"]["inputs"]["ckpt_name"]
    hub, session = (
        FakeHub(monkeypatch, standins.write(tiny_weights, tmp_path / "hub" / name).parent),
        Session(data=tmp_path),
    )
    session.explain(session.validate(TXT2IMG))
    assert not hub.requests
    for seed in (1, 2):
        picture(session, checkpoint=name, seed=seed)
    assert hub.requests == [("Comfy-Org/stable-diffusion-v1-5-archive", name)]
    assert os.listdir(tmp_path / "models" / "checkpoints") == [name]  # noqa: PTH208


def test_a_refused_download_says_where_to_put_the_file(monkeypatch, tmp_path):
    FakeHub(monkeypatch, tmp_path / "nothing")
    with pytest.raises(LatentloomError, match=r"huggingface\.co/Comfy-Org/.* put it at .*checkpoints.v1-5"):
        Session(data=tmp_path).run(TXT2IMG)


@pytest.mark.parametrize("name", ["someone/tiny", "hf://someone/tiny/tiny.safetensors"])
def test_hub_ids_load(monkeypatch, session, tmp_path, models, diffusers_folder, name):
    FakeHub(monkeypatch, models / "checkpoints" if "://" in name else diffusers_folder)
    fresh = Session(data=tmp_path / "fresh", device="cpu", precision="fp32")
    assert np.array_equal(picture(fresh, checkpoint=name), picture(session))
    assert not fresh.validate(TXT2IMG, SMALL | {"checkpoint": name}).downloads


def test_a_misspelt_local_name_is_not_sent_to_the_hub(session):
    with pytest.raises(LatentloomError, match="there is no"):
        session.validate(TXT2IMG, {"checkpoint": "private/model.safetensors"})
