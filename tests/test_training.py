"""The training nodes, on tiny models. test_demo.py checks that training learns something."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
import standins
import torch
import viewers
from helpers import ROOT, api, relative_error
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.numpy import load_file
from servers import Server, until
from training_graphs import saved, training, write_pictures

from latentloom import Cancelled, LatentloomError, Session
from latentloom.diffusion import checkpoint
from latentloom.diffusion.training import denoising, modules, optimizers
from latentloom.diffusion.training.batches import Buckets
from latentloom.diffusion.training.values import TrainingPlan
from latentloom.engine.events import NodeFinished, NodeStarted, Progress
from latentloom.engine.outputs import path_of
from latentloom.nodes import dataset_files


@pytest.fixture
def trainer(studio):
    write_pictures(studio.settings.data / "input" / "set")
    return studio


def sampled(session, workflow, model, clip, text="a zork"):
    sampling = api(
        prompt=("CLIPTextEncode", {"text": text, "clip": clip}),
        canvas=("EmptyLatentImage", {"width": 64, "height": 64}),
        sampler=(
            "KSampler",
            {
                "model": model,
                "positive": ["prompt", 0],
                "negative": ["prompt", 0],
                "latent_image": ["canvas", 0],
                "steps": 1,
            },
        ),
        save=("SaveLatent", {"samples": ["sampler", 0]}),
    )
    return load_file(saved(session, workflow | sampling))["latent_tensor"]


@pytest.fixture
def own_models(trainer):
    yield
    for path in trainer.settings.models.glob("*/trained.safetensors"):
        path.unlink()


@pytest.mark.parametrize("family", ["tiny", "xl"])
def test_a_saved_lora_paints_as_the_trained_one_does(trainer, own_models, family):
    workflow = training("TrainLora", {"layers": "all", "rank": 2, "train_text_encoder": True}, family)
    path = saved(trainer, workflow)
    assert {key.split("_")[1] for key, value in load_file(path).items() if "lora_up" in key and value.any()} == (
        {"unet", "te"} if family == "tiny" else {"unet", "te1", "te2"}
    )
    shutil.copy(path, trainer.settings.models / "loras" / "trained.safetensors")
    workflow |= api(
        file=("LoraLoader", {"model": ["base", 0], "clip": ["base", 1], "lora_name": "trained.safetensors"})
    )
    base, trained, from_file = (sampled(trainer, workflow, [n, 0], [n, 1]) for n in ("base", "train", "file"))
    assert np.array_equal(trained, from_file)
    assert relative_error(trained, base) > 0.01


def test_the_lora_in_the_file_is_the_one_that_was_trained():
    from latentloom.diffusion.training.low_rank import Adapted, Shape

    for layer, x in (
        (torch.nn.Linear(6, 5), torch.randn(2, 3, 6)),
        (torch.nn.Conv2d(6, 5, 3, 2, 1), torch.randn(2, 6, 7, 7)),
    ):
        adapted = Adapted(layer, Shape(2, 3, "all", False), torch.Generator().manual_seed(0), "cpu")
        adapted.up.data.normal_()
        beside = adapted(x).detach()
        layer.weight.data += 3 / 2 * (adapted.up.flatten(1) @ adapted.down.flatten(1)).view_as(layer.weight)
        assert relative_error(beside, layer(x).detach()) < 1e-5


@pytest.mark.parametrize("family", ["tiny", "xl"])
def test_a_saved_embedding_paints_as_the_learnt_word_does(trainer, own_models, family):
    workflow = training(
        "TrainEmbedding", {"word": "Zork", "vectors": 2, "start_from": "cat"}, family, learning_rate=0.3
    )
    (trainer.settings.models / "embeddings").mkdir(exist_ok=True)
    shutil.copy(saved(trainer, workflow), trainer.settings.models / "embeddings" / "trained.safetensors")
    learnt = sampled(trainer, workflow, ["base", 0], ["train", 0], "a ZORK, zorks")
    assert np.array_equal(learnt, sampled(trainer, workflow, ["base", 0], ["base", 1], "a embedding:trained, zorks"))
    assert not np.allclose(learnt, sampled(trainer, workflow, ["base", 0], ["base", 1], "a cat cat, zorks"), atol=1e-3)


def test_a_model_trained_from_scratch_saves_as_a_checkpoint(trainer, own_models):
    workflow = training("TrainModel", {"model": ["new", 0], "train_text_encoder": True}, optimizer="muon", steps=4)
    workflow |= api(new=("UntrainedModel", {"widths": "32, 64"}))
    workflow["texts"]["inputs"]["clip"] = ["new", 1]
    shutil.copy(saved(trainer, workflow), trainer.settings.models / "checkpoints" / "trained.safetensors")
    workflow |= api(file=("CheckpointLoaderSimple", {"ckpt_name": "trained.safetensors"}))
    blank, trained, from_file = (sampled(trainer, workflow, [n, 0], [n, 1]) for n in ("new", "train", "file"))
    assert relative_error(from_file, trained) < relative_error(blank, trained) / 100


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_cancelled_run_resumes_and_ends_the_same(trainer, optimizer):
    workflow = training("TrainLora", steps=4, ema_decay=0.9, accumulation=2, batch_size=1, optimizer=optimizer)
    whole, events = load_file(saved(trainer, workflow)), []
    shutil.rmtree(trainer.settings.data / "work")  # so the cached result, which names a file there, cannot be used

    def steps():
        return [event.done for event in events if isinstance(event, Progress) and event.loss]

    with pytest.raises(Cancelled):
        saved(trainer, workflow, listener=events.append, is_cancelled=lambda: len(steps()) == 1)
    (trainer.settings.data / "input" / "set" / ".DS_Store").touch()
    (trainer.settings.data / "input" / "set" / "0.png").chmod(0o600)
    resumed = load_file(saved(trainer, workflow, listener=events.append))
    assert steps() == [1, 3, 4]
    assert all(np.array_equal(resumed[key], whole[key]) for key in whole)


@pytest.mark.lengthy
def test_training_survives_a_killed_server(tmp_path, toolbox):
    write_pictures(tmp_path / "input" / "set")
    (plugins := tmp_path / "plugins").mkdir()
    (plugins / "eager.py").write_text(
        "import sys\nif 'main.py' not in sys.argv[0]:\n"
        "    from latentloom.diffusion.training import loop\n    loop.SECONDS_BETWEEN_SAVES = 0\n"
    )
    with Server(tmp_path, "--models", toolbox, "--plugins", plugins) as server:
        job_id = server.submit(training("TrainLora", steps=25, batch_size=1))
        until(lambda: list(tmp_path.glob("work/*/progress.pt")))
        server.kill()
        server.start()
        job = server.finished(job_id)
    assert job["status"] == "done"
    steps = [step for step, _ in job["nodes"]["train"]["losses"]]
    assert steps[0] > 1 and steps[-1] == 25
    assert len(np.load(next(tmp_path.glob("work/*/losses.npy")))) == 25


def test_a_second_worker_waits_for_the_same_training_and_can_be_cancelled_meanwhile(trainer):
    workflow, other, events, is_waiting, later = training("TrainLora"), Session(trainer.settings), [], Event(), []

    def is_cancelled(gives_up):
        if NodeStarted("train") in events:
            is_waiting.set()
        return gives_up and is_waiting.is_set()

    def second(gives_up):
        events.clear()
        is_waiting.clear()
        return pool.submit(saved, other, workflow, listener=events.append, is_cancelled=lambda: is_cancelled(gives_up))

    def in_mid_training(event):
        if isinstance(event, Progress) and event.loss and not later:
            assert isinstance(second(gives_up=True).exception(), Cancelled)
            assert events[-1] == NodeStarted("train")
            later.append(second(gives_up=False))
            assert is_waiting.wait(60)

    with ThreadPoolExecutor(1) as pool:
        first = load_file(saved(trainer, workflow, listener=in_mid_training))
    assert all(np.array_equal(first[name], tensor) for name, tensor in load_file(later[0].result()).items())
    assert not any(isinstance(event, Progress) and event.loss for event in events)


def test_checkpointing_changes_nothing_and_encodings_are_cached(trainer):
    plain, events = load_file(saved(trainer, training("TrainLora"))), []
    thrifty = load_file(saved(trainer, training("TrainLora", gradient_checkpointing=True), listener=events.append))
    assert all(np.allclose(plain[key], thrifty[key], atol=1e-6) for key in plain)
    assert {event.node for event in events if isinstance(event, NodeFinished)} == {"plan", "train", "save"}


def test_mixed_precision_follows_full_precision(trainer):
    mixed = type(trainer)(models=trainer.settings.models, data=trainer.settings.data, device="cpu", precision="bf16")
    losses = []
    for session in (trainer, mixed):
        events = []
        saved(session, training("TrainLora", batch_size=1), listener=events.append)
        losses.append([event.loss for event in events if isinstance(event, Progress) and event.loss])
    assert losses[0] != losses[1] and np.allclose(*losses, rtol=0.05)


def test_a_vae_learns_with_every_loss(trainer, tmp_path):
    workflow = training("TrainLora", steps=6, batch_size=1, learning_rate=2e-4)
    settings = {"adversarial_from_step": 3, "train_encoder": True, "kl_weight": 1e-4}
    workflow |= api(
        train=("TrainVAE", {"vae": ["base", 2], "dataset": ["data", 0], "plan": ["plan", 0], **settings}),
        save=("VAESave", {"vae": ["train", 0]}),
        picture=("LoadImage", {"image": "set/0.png"}),
        fitted=("ImageScale", {"image": ["picture", 0], "width": 64, "height": 64, "upscale_method": "lanczos"}),
    )
    for name, vae in (("before", ["base", 2]), ("after", ["train", 0])):
        workflow |= api(**{
            f"{name}-in": ("VAEEncode", {"pixels": ["fitted", 0], "vae": vae}),
            f"{name}-out": ("VAEDecode", {"samples": [f"{name}-in", 0], "vae": vae}),
            f"{name}-psnr": ("PSNR", {"images": [f"{name}-out", 0], "reference": ["fitted", 0]}),
            name: ("SaveText", {"text": [f"{name}-psnr", 1]}),
        })  # fmt: skip
    program = trainer.validate(
        workflow, {"train.perceptual_model": viewers.resnet(tmp_path / "resnet"), "data.resolution": 64}
    )
    files = {node: path_of(program.folders, one.files[0]) for node, one in trainer.execute(program).items()}
    before, after = (float(files[name].read_text().split()[1]) for name in ("before", "after"))
    assert after > before + 0.5
    assert load_file(files["save"]).keys() == standins.tiny("vae").keys()


@pytest.mark.parametrize(
    ("kind", "settings", "family", "complaint"),
    [
        ("TrainEmbedding", {"word": "big"}, "tiny", "2 of the captions lack the word 'big'"),
        ("TrainLora", {}, "inpaint", "inpainting or editing model"),
        ("TrainLora", {"model": ["xl", 0]}, "tiny", "by an SD 1.x text encoder, not for xl.safetensors"),
    ],
)
def test_mistakes_are_named(trainer, kind, settings, family, complaint):
    other = api(xl=("CheckpointLoaderSimple", {"ckpt_name": "xl.safetensors"}))
    with pytest.raises(LatentloomError, match=complaint):
        saved(trainer, training(kind, settings, family) | other)


@pytest.mark.parametrize(("template", "more"), [("train-lora", {}), ("train-embedding", {"word": "zork"})])
def test_the_templates_run(trainer, template, more):
    inputs = {"checkpoint": "tiny.safetensors", "dataset": "set", "prompt": "a zork", "size": 64, "steps": 1}
    pictures = trainer.run(ROOT / "workflows" / f"{template}.json", **inputs, **more, **{"sampler.steps": 1})
    assert sorted(picture.size for picture in pictures) == [(64, 64), (700, 400)]
    assert len(list(trainer.settings.output.glob("*/trained_00001_.safetensors"))) == 1


def test_noising_is_diffusers(trainer):
    from diffusers import DDPMScheduler

    from latentloom.diffusion.noise import first_noise
    from latentloom.diffusion.noise_levels import levels_of
    from latentloom.diffusion.values import Latent
    from latentloom.nodes.training import forward_diffusion

    model, _, _ = checkpoint.describe(trainer.settings.models / "checkpoints" / "tiny.safetensors")
    scheduler = DDPMScheduler(beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear")
    clean, noise = torch.randn(1, 4, 8, 8), first_noise((1, 4, 8, 8), 5)
    for timestep in torch.tensor([0, 400, 999]):
        noisy, v = denoising.noised(clean, noise, torch.tensor(levels_of(model.training).table[timestep]))
        assert relative_error(noisy, scheduler.add_noise(clean, noise, timestep)) < 1e-4
        assert relative_error(v, scheduler.get_velocity(clean, noise, timestep)) < 1e-4
        from_node, _ = forward_diffusion.function(model, Latent(clean.numpy() / 0.18215), int(timestep), 5)
        assert relative_error(from_node.samples * 0.18215, noisy) < 1e-4


def test_a_frozen_convolution_has_the_plain_gradient():
    layer, x = (
        torch.nn.Conv2d(64, 96, 3, padding=1).requires_grad_(False),
        torch.randn(2, 64, 13, 18, requires_grad=True),
    )
    plain, fast = (torch.autograd.grad(one(x).square().sum(), x)[0] for one in (layer, modules.FrozenConv(layer)))
    assert relative_error(fast, plain) < 1e-4


@given(st.integers(2, 40), st.integers(2, 40))
def test_muon_evens_out_singular_values(rows, extra):
    matrix = torch.randn(rows, 2 * rows + extra, generator=torch.Generator().manual_seed(rows)) * 1e-3
    for one in (matrix, matrix.T):
        values = torch.linalg.svdvals(optimizers.orthogonalised(one))
        assert values.min() > 0.6 and values.max() < 1.3


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_no_step_is_taken_after_an_overflow(monkeypatch, optimizer):
    step, weight = torch._fused_adamw_, torch.ones(16, 16, requires_grad=True)
    # As on MPS in torch 2.11, the kernel takes no notice of the overflow.
    monkeypatch.setattr(torch, "_fused_adamw_", lambda *args, found_inf, **options: step(*args, **options))
    descent, scaler = (
        optimizers.optimizer_for({"w": weight}, TrainingPlan(1, optimizer=optimizer)),
        torch.GradScaler("cpu"),
    )
    for factor, is_changed in ((torch.inf, False), (1, True)):
        descent.zero_grad()
        scaler.scale(weight.sum() * factor).backward()
        scaler.step(descent)
        scaler.update()
        assert weight.isfinite().all() and (weight != 1).all() == is_changed


def test_every_picture_is_drawn_equally_often():
    sizes, generator = ["wide"] * 2 + ["square"] * 7 + ["tall"], torch.Generator().manual_seed(0)
    batches = [Buckets(sizes).draw(3, generator) for _ in range(3000)]
    assert all(len({sizes[index] for index in batch}) == 1 for batch in batches)
    assert np.allclose(np.bincount(np.ravel(batches)) / 900, 1, atol=0.15)


@given(st.integers(1, 9000), st.integers(1, 9000), st.sampled_from([128, 512, 768, 1024]))
def test_buckets_keep_area_and_shape(width, height, resolution):
    across, down = dataset_files.bucket(width, height, resolution)
    assert across % 8 == down % 8 == 0
    assert 0.8 < across * down / resolution**2 < 1.2
    assert 0.8 < across / down / min(max(width / height, 0.25), 4) < 1.2


def test_captions_read_the_same_however_they_were_saved(tmp_path):
    folder = write_pictures(tmp_path / "set", [None] * 3)
    (folder / "0.txt").write_bytes("\ufeffa café,\r\nat dusk\r\n".encode())
    (folder / "1.png.txt").write_text("")
    (folder / "._2.png").write_bytes(b"what macOS leaves in a zip")
    (folder / "metadata.jsonl").write_bytes(b'\xef\xbb\xbf{"file_name": "./2.png", "caption": "a fox"}\r\n\r\n')
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (200, 50)).save(folder / "3.JPG", exif=exif)
    (folder / "more").symlink_to(write_pictures(tmp_path / "elsewhere", ["linked"] * 3))
    examples = dataset_files.read(folder, 64).examples
    assert [example.caption for example in examples] == ["a café, at dusk", "", "a fox", None, *["linked"] * 3]
    assert dataset_files.pixels(examples[3]).shape == (128, 32, 3)


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ('{"file_name": "9.png", "text": ""}', "names 9.png, which is not a picture"),
        ('{"file_name": "0.png", "text": "other"}', "0.png has captions that differ"),
        ('{"file_name": "0.png"}', "line 1 of metadata.jsonl is not of the form"),
        ('\n{"file_name" "0.png"}', "line 2, column 14"),
    ],
)
def test_a_doubtful_dataset_is_refused(tmp_path, row, complaint):
    (write_pictures(tmp_path / "set") / "metadata.jsonl").write_text(row)
    with pytest.raises(ValueError, match=complaint):
        dataset_files.read(tmp_path / "set", 64)


def test_only_missing_captions_are_written(trainer, tmp_path):
    from latentloom.nodes.datasets import caption_dataset
    from latentloom.nodes.runtime import Runtime

    class Quiet:
        counted = staticmethod(iter)

    (folder := trainer.settings.data / "input" / "set").joinpath("1.txt").unlink()
    with pytest.raises(LatentloomError, match=r"1 of the pictures have no caption, such as 1\.png"):
        saved(trainer, training("TrainLora"))
    dataset = caption_dataset.function(
        dataset=dataset_files.read(folder, 64),
        model_name=viewers.blip(tmp_path / "blip"),
        prefix="zork,",
        runtime=trainer.executor.services[Runtime],
        context=Quiet(),
    )
    assert dataset.examples[0].caption == "a zork"
    prefix, *words = dataset.examples[1].caption.split()
    assert prefix == "zork," and words and set(words) <= set(viewers.WORDS)
