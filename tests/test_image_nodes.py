"""The nodes that need no model."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from caps import capped
from helpers import ROOT, api, plain
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from latentloom import LatentloomError
from latentloom.cli import main
from latentloom.diffusion.tiling import tiled
from latentloom.diffusion.values import Latent
from latentloom.engine.node import registry_of
from latentloom.nodes import BUILT_IN

SIDES = st.integers(1, 24)


def call(name, *arguments, **options):
    return BUILT_IN[name].function(*arguments, **options)


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@given(SIDES, SIDES, st.integers(-30, 30), st.booleans())
def test_growing_a_mask_is_repeated_dilation(height, width, expand, is_tapered):
    expected = mask = noise(2, height, width) ** 4
    for _ in range(abs(expand)):
        footprint = ndimage.generate_binary_structure(2, 1 if is_tapered else 2)[None]
        expected = (ndimage.grey_dilation if expand > 0 else ndimage.grey_erosion)(expected, footprint=footprint)
    assert np.array_equal(call("GrowMask", mask, expand, is_tapered), expected)


@given(SIDES, SIDES, st.integers(4, 12), st.integers(0, 3), st.integers(1, 3))
def test_tiles_add_up_to_the_whole(height, width, tile, overlap, scale):
    def enlarge(batch):
        return batch.repeat(scale, 2).repeat(scale, 3)

    batch = noise(2, 3, height, width)
    assert np.allclose(tiled(enlarge, batch, tile, overlap, lambda *_: None), enlarge(batch), atol=1e-6)


@given(st.integers(1, 300), st.integers(4, 64), st.integers(0, 3), st.sampled_from([1, 8]))
def test_tiles_are_on_their_grid_and_waste_little(side, tile, overlap, grid):
    lengths = []

    def note(piece):
        lengths.append(piece.shape[-1] / grid)
        return piece

    tiled(note, noise(1, 1, 1, side * grid), tile * grid, overlap * grid, lambda *_: None, grid)
    assert all(length.is_integer() and length <= tile for length in lengths)
    assert sum(lengths) < side + len(lengths) * (overlap + 1)


@given(SIDES, SIDES, st.integers(0, 30), st.integers(0, 30))
def test_pasting_anywhere_changes_only_the_overlap(height, width, x, y):
    result = call(
        "ImageCompositeMasked", np.zeros((1, 16, 16, 3), np.float32), np.ones((1, height, width, 4), np.float32), x, y
    )
    assert result.sum() == 3 * max(0, min(height, 16 - y)) * max(0, min(width, 16 - x))
    latent = call(
        "LatentComposite", Latent(np.zeros((1, 4, 16, 16))), Latent(np.ones((1, 4, height, width))), 8 * x, 8 * y
    )
    assert np.array_equal(latent.samples[0, 0], result[0, ..., 0])


def test_parts_of_a_batch_keep_their_noise():
    part = call("LatentFromBatch", Latent(noise(5, 4, 2, 2), noise(2, 8, 8)), 1, 2)
    assert (part.batch_index, call("RepeatLatentBatch", part, 2).batch_index) == ((1, 2), (1, 2, 3, 4))
    assert np.array_equal(part.noise_mask, noise(2, 8, 8)[::-1])


def test_a_saved_latent_loads_again(session):
    blank = api(a=("EmptyLatent", {"width": 24}), keep=("SaveLatent", {"samples": ["a", 0], "filename_prefix": "x"}))
    session.run(blank)
    assert call("LoadLatent", session.settings.output / "x_00001_.latent").samples.shape == (1, 4, 64, 3)


def test_linked_numbers_are_held_to_the_same_limits(session):
    sides = {"width": ["n", 0], "height": ["n", 0], "batch_size": 2}
    workflow = plain() | api(n=("PrimitiveInt", {"value": 12}), blank=("EmptyImage", sides))
    assert session.run(workflow)[0].size == (12, 12)
    for value, words in ((0, "below the minimum"), (16384, "exceed the limit")):
        with pytest.raises(LatentloomError, match=f"node blank .*{words}"):
            session.run(workflow, **{"n.value": value})


@pytest.mark.parametrize("name", ["jpeg", "webp"])
def test_lossy_pictures_carry_the_workflow(session, name):
    (image,) = session.run(plain(5, "été"), **{"save.format": name, "save.quality": 100})
    texts = dict(text.split(":", 1) for text in image.getexif().values())
    assert image.format == name.upper()
    assert json.loads(texts["prompt"])["blank"]["inputs"]["color"] == 5
    assert json.loads(texts["latentloom"])["nodes"]["save"]["inputs"]["filename_prefix"] == "été"


def test_a_folder_of_mixed_pictures_runs_one_by_one(tmp_path, capsys):
    (folder := tmp_path / "photos").mkdir()
    for name, size in {"a.png": (9, 7), "c.JPG": (20, 31)}.items():
        Image.new("RGB", size).save(folder / name)
    (folder / "b.png").write_text("broken")
    (folder / "notes.txt").write_text("not a picture")
    (tmp_path / "copy.json").write_text(
        json.dumps(api(load=("LoadImage", {}), save=("SaveImage", {"images": ["load", 0]})))
    )
    assert main(["run", str(tmp_path / "copy.json"), "--each", f"load.image={folder}"]) == 1
    printed = capsys.readouterr()
    assert [Image.open(line).size for line in printed.out.splitlines()] == [(9, 7), (20, 31)]
    assert "b.png is not a picture" in printed.err and "1 of the 3 runs failed" in printed.err


def test_an_upscaling_model_enlarges(session, tmp_path):
    torch, spandrel = pytest.importorskip("torch"), pytest.importorskip("spandrel")
    from spandrel.architectures.Compact import Compact

    torch.save({"params": Compact(num_feat=8, num_conv=2, upscale=2).state_dict()}, path := tmp_path / "2x.pth")
    source = Image.fromarray((noise(20, 600, 3) * 255).astype(np.uint8))
    (result,) = session.run(ROOT / "workflows" / "upscale.json", image=source, model=path)
    whole = spandrel.ModelLoader().load_from_file(path)(
        torch.tensor(np.asarray(source) / 255).float().permute(2, 0, 1)[None]
    )
    assert np.abs(np.asarray(result) - whole[0].permute(1, 2, 0).numpy() * 255).mean() < 1


@given(st.integers(3, 400), st.integers(3, 24), st.sampled_from([3, 4]))
def test_edges_that_are_found_band_by_band_are_those_of_the_whole(height, width, channels):
    import torch
    from kornia.filters import canny

    pictures = noise(2, height, width, channels)
    _, whole = canny(torch.tensor(pictures[..., :3]).permute(0, 3, 1, 2), 0.1, 0.45)
    assert np.array_equal(call("Canny", pictures, 0.1, 0.45), whole.permute(0, 2, 3, 1).expand(-1, -1, -1, 3))


@given(st.sampled_from(["nearest-exact", "bilinear", "bicubic", "area"]), *[st.integers(1, 150)] * 4)
def test_every_quick_way_of_resizing_gives_torchs_result(method, old_height, old_width, height, width):
    import torch

    from latentloom.diffusion.resizing import resize

    planes = np.random.default_rng(0).random((2, old_height, old_width, 3), np.float32).transpose(0, 3, 1, 2)
    expected = torch.nn.functional.interpolate(torch.tensor(planes), (height, width), mode=method)
    assert np.allclose(resize(planes, width, height, method), expected, atol=1e-4)


@given(SIDES, SIDES, st.integers(1, 31), st.floats(0.1, 10))
def test_a_blur_is_scipys(height, width, radius, sigma):
    image = noise(2, height, width, 3)
    expected = ndimage.gaussian_filter(image, sigma * radius, mode="mirror", radius=radius, axes=(1, 2))
    assert np.allclose(call("ImageBlur", image, radius, sigma), expected, atol=1e-5)


def test_batches_of_other_sizes_and_channels_join():
    joined = call("ImageBatch", noise(1, 8, 6, 3), noise(2, 5, 9, 4))
    assert joined.shape == (3, 8, 6, 4) and joined[0, ..., 3].min() == 1 > joined[1, ..., 3].max()
    with pytest.raises(ValueError, match="4 and 16 channels are for different families"):
        call("LatentBatch", Latent(noise(1, 4, 8, 8)), Latent(noise(1, 16, 8, 8)))


def test_a_batch_of_masks_is_previewed(session):
    nodes = plain() | api(mask=("ImageToMask", {"image": ["blank", 0]}), save=("MaskPreview", {"mask": ["mask", 0]}))
    shown = session.run(nodes, **{"blank.color": 0x400000, "blank.batch_size": 2})
    assert [picture.getpixel((0, 0)) for picture in shown] == [(0x40, 0x40, 0x40)] * 2


def test_two_nodes_cannot_share_a_name():
    with pytest.raises(ValueError, match="already a node called ImageInvert"):
        registry_of([BUILT_IN["ImageInvert"], replace(BUILT_IN["ImageInvert"])])


def _array_inputs(kind):
    return {
        name: one.kind.socket for name, one in kind.inputs.items() if one.kind.socket in ("IMAGE", "MASK", "LATENT")
    }


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, kind in BUILT_IN.items()
        if len(_array_inputs(kind)) > 1 and not kind.provided and kind.category != "evaluation"
    ],
)
def test_a_long_batch_beside_a_large_picture_is_no_blow_up(name):
    def blank(socket, count, side):
        if socket == "LATENT":
            return Latent(np.ones((count, 4, max(1, side // 8), max(1, side // 8)), np.float32))
        return np.ones((count, side, side, 3)[: 3 + (socket == "IMAGE")], np.float32)

    inputs = _array_inputs(BUILT_IN[name])
    more = {"resize_source": True} if "resize_source" in BUILT_IN[name].inputs else {}
    for shapes in itertools.product([(4096, 1), (1, 1024)], repeat=len(inputs)):
        values = {key: blank(socket, *shape) for (key, socket), shape in zip(inputs.items(), shapes, strict=True)}
        try:
            with capped():
                call(name, **values, **more)
        except ValueError as error:
            assert "exceed the limit" in str(error)


def test_a_picture_is_encoded_in_tiles(session):
    def encoded(kind, width=200, **inputs):
        loader = ("CheckpointLoaderSimple", {"ckpt_name": "tiny.safetensors"})
        nodes = api(model=loader, encode=(kind, {"pixels": ["blank", 0], "vae": ["model", 2], **inputs}))
        nodes = plain(0x336699) | nodes | api(save=("SaveLatent", {"samples": ["encode", 0]}))
        session.run(nodes, **{"blank.width": width, "blank.height": 72})
        return call("LoadLatent", max(session.settings.output.glob("latents/*"))).samples

    whole, tiles = encoded("VAEEncode"), encoded("VAEEncodeTiled", tile_size=96, overlap=20)
    assert tiles.shape == whole.shape and np.allclose(tiles[..., :7], encoded("VAEEncode", 80)[..., :7], atol=1e-6)
    assert np.array_equal(encoded("VAEEncodeTiled", tile_size=256), whole)


def test_saving_nodes_hand_their_input_on(session):
    def chained(prefix):
        return plain(0xFF0000, prefix) | api(
            look=("PreviewImage", {"images": ["save", 0]}),
            invert=("ImageInvert", {"image": ["look", 0]}),
            name=("SaveText", {"text": "negative", "format": "md"}),
            again=("SaveImage", {"images": ["invert", 0], "filename_prefix": ["name", 0]}),
        )

    red, cyan = session.run(chained("first"))
    assert (red.getpixel((0, 0)), cyan.getpixel((0, 0))) == ((255, 0, 0), (0, 255, 255))
    assert {path.name for path in session.settings.output.iterdir()} == {
        "first_00001_.png",
        "Latentloom_00001_.md",
        "negative_00001_.png",
    }
    assert "invert" in session.executor.plan(session.validate(chained("second"))).cached


def test_a_cycle_through_a_saving_node_is_refused(session):
    with pytest.raises(LatentloomError, match="cycle"):
        session.run(api(a=("SaveImage", {"images": ["b", 0]}), b=("PreviewImage", {"images": ["a", 0]})))


@given(st.integers(1, 5), st.integers(-8, 8), st.integers(1, 6))
def test_a_part_of_a_batch_may_be_counted_from_its_end(count, index, length):
    batch, first = noise(count, 2, 2, 3), min(max(0, index + count * (index < 0)), count - 1)
    assert np.array_equal(call("ImageFromBatch", batch, index, length), batch[first : first + length])
    part = call("LatentFromBatch", Latent(batch), index, length)
    assert part.batch_index == tuple(range(count)[first : first + length])


def test_a_negative_is_as_transparent_as_its_picture():
    picture = noise(1, 3, 3, 4)
    assert np.array_equal(call("ImageInvert", picture), np.concatenate([1 - picture[..., :3], picture[..., 3:]], -1))


def test_resolutions_are_comfyuis():
    assert call("ResolutionSelector", "21:9 (Ultrawide)", 0.7, 16) == (1312, 560)
    assert call("ResolutionSelector", "2:3 (Portrait Photo)", 0.7, 16) == (704, 1056)
