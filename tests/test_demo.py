"""What prompts, guidance, masks and training claim to do, seen in pictures that mean something."""

import json
from random import Random

import numpy as np
import pytest
from helpers import ROOT
from safetensors import safe_open

import latentloom
from latentloom.demo import check, scenes
from latentloom.demo.check import colour_of, paint_counts
from latentloom.demo.words import COLOURS, PLACES
from latentloom.nodes.catalogue import DEMO, DEMO_VAE

pytestmark = pytest.mark.demo
TEAL = (0, 190, 176)  # a colour that the model has never seen on a subject


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return latentloom.Session(data=tmp_path_factory.mktemp("demo"), device="cpu", precision="fp32")


@pytest.fixture(scope="module")
def judge(demo):
    return check.Judge(demo)


class Easel(latentloom.Workflow):
    def __init__(self):
        super().__init__()
        self.model, self.clip, _ = self.CheckpointLoaderSimple(ckpt_name=DEMO)
        self.vae = self.VAELoader(vae_name=DEMO_VAE)

    def text(self, words):
        return self.CLIPTextEncode(text=words, clip=self.clip)

    def paint(self, demo, positive, negative="", latent=None, count=2, inputs=(), **settings):
        sampled = self.KSampler(
            model=self.model,
            positive=self.text(positive) if isinstance(positive, str) else positive,
            negative=self.text(negative),
            latent_image=latent or self.EmptyLatentImage(width=128, height=128, batch_size=count),
            **{"steps": 12, "cfg": 1.5, "scheduler": "sgm_uniform"} | settings,
        )
        self.SaveImage(images=self.VAEDecode(samples=sampled, vae=self.vae))
        return demo.run(self, **dict(inputs))

    def photo(self):
        return self.VAEEncode(pixels=self.LoadImage(image=self.input("image")), vae=self.vae)


def drawn(subject, colour, place, seed=0):
    return scenes.scene(scenes.DRAWINGS[subject], COLOURS.get(colour, colour), place, Random(seed))


def distance(one, other):
    return np.abs(np.asarray(one, float) - other).mean()


def test_the_shipped_file_is_small_and_holds_the_workflow_that_made_it():
    path = ROOT / "demo" / DEMO
    assert path.stat().st_size <= 20_000_000
    with safe_open(path, "numpy") as file:
        made_by = json.loads(file.metadata()["latentloom"])["nodes"]
    del made_by["dataset"]["inputs"]["folder"], made_by["wordy"]["inputs"]["folder"]
    assert made_by == json.loads((ROOT / "demo" / "train.json").read_bytes())["nodes"]


def test_the_judge_knows_drawn_pictures_and_rejects_a_blank(judge):
    pairs = list(zip([*COLOURS, "red"], scenes.DRAWINGS, strict=True))
    pictures = [drawn(subject, colour, [*PLACES][seed % 5], seed) for seed, (colour, subject) in enumerate(pairs, 100)]
    assert list(zip(map(colour_of, pictures), judge.subjects(pictures), strict=True)) == pairs
    assert all(colour_of(scenes.scene(lambda pen, colour: None, TEAL, place, Random(0))) is None for place in PLACES)


def test_the_readmes_picture_matches_its_prompt(demo, judge):
    (picture,) = demo.run(check.TEMPLATE)
    assert (colour_of(picture), *judge.subjects([picture])) == ("red", "balloon")


def test_words_around_the_known_ones_do_no_harm(demo, judge):
    prompts = ("red balloon", "A big red balloon, floating.", "my drawing of a red balloon at night", "balloon, red")
    pictures = [demo.run(check.TEMPLATE, prompt=prompt)[0] for prompt in prompts]
    assert {*map(colour_of, pictures), *judge.subjects(pictures)} == {"red", "balloon"}


@pytest.mark.lengthy
def test_pairs_that_training_left_out_come_out_right(demo):
    assert check.score(demo, seeds=1, places=("meadow", "night"))[0] >= 0.9


@pytest.mark.lengthy
def test_a_negative_prompt_keeps_a_colour_away(demo):
    free = [*map(colour_of, Easel().paint(demo, "a fish at night", count=6))]
    commonest = max(filter(None, free), key=free.count)
    assert commonest not in map(colour_of, Easel().paint(demo, "a fish at night", f"a {commonest} at night", count=6))


def test_guidance_goes_from_the_negative_prompt_to_the_positive(demo):
    colours = [
        colour_of(Easel().paint(demo, "a red car at night", "a blue car at night", count=1, cfg=cfg)[0])
        for cfg in (0, 1)
    ]
    assert colours == ["blue", "red"]


def test_denoise_decides_how_much_of_a_picture_stays(demo, judge):
    source, results = drawn("house", "red", "meadow"), []
    for denoise in (0.03, 0.2, 1):
        easel = Easel()
        results += easel.paint(
            demo, "a red rocket in a meadow", latent=easel.photo(), inputs={"image": source}, denoise=denoise
        )
    weak, middling, whole = (distance(result, source) for result in results)
    assert weak < middling < whole
    assert [(colour_of(one), *judge.subjects([one])) for one in results[::2]] == [("red", "house"), ("red", "rocket")]


def test_a_mask_confines_repainting(demo):
    source, easel = drawn("car", "red", "night", 3), Easel()
    hole = easel.MaskComposite(
        destination=easel.SolidMask(value=0, width=128, height=128),
        source=easel.SolidMask(value=1, width=128, height=80),
        y=40,
        operation="add",
    )
    latent = easel.SetLatentNoiseMask(samples=easel.photo(), mask=hole)
    (result,) = easel.paint(demo, "a yellow car at night", latent=latent, inputs={"image": source})
    assert colour_of(result) == "yellow" and paint_counts(result)["red"] < 30
    assert distance(np.asarray(result)[:32], np.asarray(source)[:32]) < 5


def test_regions_put_each_prompt_on_its_side(demo):
    easel = Easel()
    left = easel.MaskComposite(
        destination=easel.SolidMask(value=0, width=128, height=128),
        source=easel.SolidMask(value=1, width=64, height=128),
        operation="add",
    )
    prompt = easel.ConditioningCombine(
        conditioning_1=easel.ConditioningSetMask(conditioning=easel.text("a red car at night"), mask=left),
        conditioning_2=easel.ConditioningSetMask(
            conditioning=easel.text("a blue car at night"), mask=easel.InvertMask(mask=left)
        ),
    )
    for picture in easel.paint(demo, prompt):
        on_left, on_right = (paint_counts(picture.crop((x, 0, x + 56, 128))) for x in (0, 72))
        assert on_left["red"] > 100 > on_right["red"] and on_right["blue"] > 100 > on_left["blue"]


@pytest.fixture(scope="module")
def concept(demo):
    """Teal things, under a word that the model does not know."""
    (folder := demo.settings.data / "input" / "teal").mkdir(parents=True)
    for seed, subject in enumerate(("car", "fish", "balloon", "mushroom", "house", "boat")):
        place = ("night", "snow", "sunset")[seed % 3]
        drawn(subject, TEAL, place, seed).save(folder / f"{seed}.png")
        (folder / f"{seed}.txt").write_text(f"a zork {subject} {PLACES[place][0]}")
    return "teal"


@pytest.mark.parametrize("kind", ["LoRA", pytest.param("embedding", marks=pytest.mark.lengthy)])
def test_training_moves_pictures_toward_a_new_concept(demo, concept, kind):
    def teal_pixels(easel):
        pictures = np.stack(easel.paint(demo, "a zork rocket at night", count=3)).astype(float)
        return (np.linalg.norm(pictures - TEAL, axis=-1) < 70).sum() / len(pictures)

    easel = Easel()
    dataset = easel.LoadDataset(folder=concept, resolution=128)
    data = {
        "latents": easel.VAEEncodeDataset(dataset=dataset, vae=easel.vae),
        "texts": easel.CLIPEncodeDataset(dataset=dataset, clip=easel.clip),
        "plan": easel.TrainingPlan(
            steps=80 if kind == "LoRA" else 160,
            batch_size=4,
            learning_rate=0.004 if kind == "LoRA" else 0.02,
            schedule="cosine",
        ),
    }
    if kind == "LoRA":
        easel.model, easel.clip, *_ = easel.TrainLora(model=easel.model, rank=8, alpha=8, **data)
    else:
        easel.clip, *_ = easel.TrainEmbedding(model=easel.model, word="zork", start_from="zork", vectors=3, **data)
    before, after = teal_pixels(Easel()), teal_pixels(easel)
    print(f"teal pixels in a picture: {before:.0f} before the {kind}, {after:.0f} after")
    assert before < 100 and after > 500  # a drawn rocket has about 1,600
