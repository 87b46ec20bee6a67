"""Whole runs on a tiny model, through the Python API."""

import json
import os
import pickle
from dataclasses import replace

import numpy as np
import pytest
import standins
from helpers import IMG2IMG, SMALL, TXT2IMG, api, nodes_run, picture, plain, relative_error
from PIL import Image

import latentloom
from latentloom.engine.errors import Problem
from latentloom.engine.events import Progress

ALL = {"positive", "negative", "sampler", "decode", "save"}


def restarted(session, **changes):
    return latentloom.Session(replace(session.settings, **changes))


def test_an_editing_sitting_recomputes_only_what_changed(session):
    assert nodes_run(session) == ALL
    assert nodes_run(session, seed=1) == {"sampler", "decode", "save"}
    assert nodes_run(session, seed=1, prompt="a fox") == ALL - {"negative"}
    assert nodes_run(session, seed=1) == {"save"}
    assert nodes_run(restarted(session), seed=1) == {"save"}
    assert nodes_run(restarted(session, precision="bf16"), seed=1) == ALL


def test_hits_from_memory_and_disk_equal_a_miss(session, tmp_path):
    first = picture(session)
    assert first.std() > 1
    assert np.array_equal(picture(session), first)
    assert np.array_equal(picture(restarted(session)), first)
    assert np.array_equal(
        picture(restarted(session), seed=5), picture(restarted(session, data=tmp_path / "new"), seed=5)
    )


@pytest.mark.parametrize("name", ["checkpoints/mine.safetensors", "embeddings/mine.safetensors"])
def test_a_model_replaced_under_its_name_is_a_miss(session, tmp_path, tiny_weights, name):
    def write(name, salt):
        embedding = {"emb_params": standins.weight("embedding", (2, 64), salt)}
        standins.write(embedding if "embeddings" in name else standins.tiny_checkpoint(salt), tmp_path / "own" / name)
        os.utime(tmp_path / "own" / name, (1000, 1000))  # as an archive or `cp -p` would leave it

    session, inputs = (
        restarted(session, models=tmp_path / "own"),
        {"checkpoint": "mine.safetensors", "prompt": "embedding:mine"},
    )
    write("checkpoints/mine.safetensors", "")
    write("embeddings/mine.safetensors", "")
    before = picture(session, **inputs)
    write(name, "other")
    after = picture(session, **inputs)
    assert not np.array_equal(after, before)
    assert np.array_equal(after, picture(restarted(session, data=tmp_path / "new"), **inputs))


def test_a_model_that_was_only_touched_still_loads(session):
    before = picture(session)
    (session.settings.models / "checkpoints" / "tiny.safetensors").touch()
    assert np.array_equal(picture(session), before)


@pytest.mark.parametrize("mode", ["1", "P", "PA", "RGBX", "CMYK", "YCbCr", "HSV", "I;16", "F"])
def test_a_picture_of_any_mode_is_an_input(session, mode):
    workflow = api(load=("LoadImage", {}), save=("SaveImage", {"images": ["load", 0]}))
    assert session.run(workflow, **{"load.image": Image.new(mode, (5, 3))})[0].size == (5, 3)
    with pytest.raises(latentloom.InvalidWorkflow, match="input image"):
        session.run(workflow, **{"load.image": np.zeros((3, 5, 3))})


def test_the_default_precision_is_close_to_float32(session):
    assert relative_error(picture(restarted(session, precision="auto")), picture(session)) < 0.05


def test_models_stay_within_their_budget(session):
    tight = restarted(session, model_memory=20_000_000, disk_cache=0)
    assert np.array_equal(picture(tight), picture(session))
    (tight_runtime,), (roomy_runtime,) = tight.executor.services.values(), session.executor.services.values()
    assert 0 < tight_runtime.residency.used <= 20_000_000 < roomy_runtime.residency.used


def test_pictures_carry_a_workflow_that_makes_them_again(session, tmp_path):
    (image,) = session.run(TXT2IMG, **SMALL, seed=2**64 - 1, prompt="été 猫")
    assert json.loads(image.info["prompt"])["sampler"]["inputs"]["seed"] == 2**64 - 1
    assert str(session.settings.models) not in image.info["prompt"]
    for chunk in ("latentloom", "prompt"):
        (again,) = restarted(session, data=tmp_path / chunk).run(json.loads(image.info[chunk]))
        assert np.array_equal(again, image)


def test_a_batch_gives_different_pictures(session):
    images = session.run(TXT2IMG, **SMALL | {"batch_size": np.int64(3), "width": 72, "height": 40})
    assert [image.size for image in images] == [(72, 40)] * 3
    assert len({image.tobytes() for image in images}) == 3


def test_img2img_takes_a_path_or_a_picture(session, tmp_path):
    source = Image.effect_noise((70, 45), 60).convert("RGB")
    source.save(tmp_path / "photo.png")
    inputs = {"checkpoint": "tiny.safetensors", "steps": 2}
    (from_path,) = session.run(IMG2IMG, image=tmp_path / "photo.png", **inputs)
    (from_picture,) = session.run(IMG2IMG, image=source, **inputs)
    assert from_path.size == (64, 40)
    assert np.array_equal(from_path, from_picture)


def test_first_class_names_are_the_same_nodes(session):
    text = TXT2IMG.read_text()
    for old, new in {"LoaderSimple": "Loader", "CLIPTextEncode": "CLIPEncode", "LatentImage": "Latent"}.items():
        text = text.replace(old, new)
    assert np.array_equal(session.run(json.loads(text), **SMALL)[0], picture(session))
    skipping = session.run(json.loads(text), **SMALL | {"checkpoint.config_name": "v1-inference_clip_skip_2.yaml"})
    assert not np.array_equal(skipping[0], picture(session))


def test_cancelling_stops_within_a_step(session):
    events = []
    program = session.validate(TXT2IMG, SMALL | {"steps": 50})
    with pytest.raises(latentloom.Cancelled):
        session.execute(program, events.append, lambda: isinstance(events[-1], Progress) and events[-1].done == 2)
    assert [(event.done, event.total) for event in events if isinstance(event, Progress)] == [(0, 50), (1, 50), (2, 50)]


def test_run_follows_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("LATENTLOOM_OUTPUT", str(tmp_path))
    (image,) = latentloom.run(plain(), **{"blank.color": 0xFF8000})
    assert image.getpixel((0, 0)) == (255, 128, 0)
    assert (tmp_path / "test_00001_.png").exists()


def test_a_mistake_in_python_is_named_and_never_ignored(session):
    ours, theirs = latentloom.Workflow(), latentloom.Workflow()
    ours.EmptyImage()
    for mistake, words in (
        (lambda: ours.SaveImage(images=theirs.EmptyImage()), "belongs to another Workflow"),
        (lambda: ours.LoadImage(image=Image.new("L", (8, 8))), "cannot hold a picture"),
        (lambda: latentloom.Session(session.settings, precision="bf16"), "not both"),
        (lambda: session.run(TXT2IMG.read_text()), "JSON text"),
    ):
        with pytest.raises(latentloom.LatentloomError, match=words):
            mistake()


def test_errors_can_cross_to_another_process():
    problem = Problem("failed", "no", "a")
    for error in (
        latentloom.Cancelled(),
        latentloom.InvalidWorkflow(problem),
        latentloom.NodeFailed("a", "A", OSError("no")),
    ):
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), repr(vars(copy))) == (type(error), str(error), repr(vars(error)))
