"""Picture files in, and the names of those that go out."""

from datetime import datetime

import numpy as np
import pytest
from helpers import plain
from PIL import Image, ImageCms, ImageOps

from latentloom.engine import outputs, picture_bytes, pictures


@pytest.fixture
def loaded(tmp_path):
    def load(image, name, **options):
        image.save(tmp_path / name, **options)
        return np.rint(pictures.read(tmp_path / name) * 255).astype(int)

    return load


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.tiff", "a.jpg"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_upright(loaded, name, orientation):
    image, exif = Image.new("RGB", (48, 32), "blue"), Image.Exif()
    image.paste("red", (0, 0, 16, 16))
    exif[0x0112] = image.getexif()[0x0112] = orientation
    (got,) = (
        loaded(image, name, exif=exif, lossless=True, quality=100, subsampling=0)
        if "tiff" not in name
        else loaded(image, name, exif=exif)
    )
    assert np.abs(got[..., :3] - ImageOps.exif_transpose(image)).max() < 8


@pytest.mark.parametrize("name", ["a.png", "a.tiff", "a.pgm"])
def test_sixteen_bit_grey_keeps_its_range(loaded, name):
    (got,) = loaded(Image.fromarray(np.arange(256, dtype=np.uint16)[None] * 257), name)
    assert got[0, :, 0].tolist() == list(range(256))


@pytest.mark.parametrize(
    ("mode", "hole", "solid", "key"),
    [
        ("P", 0, 1, 0),
        ("L", 7, 9, 7),
        ("I;16", 700, 900, 700),
        ("RGB", (1, 2, 3), (9, 9, 9), (1, 2, 3)),
        ("LA", (9, 0), (9, 255), None),
        ("RGBA", (9, 9, 9, 0), (9, 9, 9, 255), None),
    ],
)
def test_every_kind_of_transparency_is_read(loaded, mode, hole, solid, key):
    image = Image.new(mode, (2, 1), solid)
    image.putpixel((0, 0), hole)
    if mode == "P":
        image.putpalette([1, 1, 1, 9, 9, 9])
    assert loaded(image, "a.png", transparency=key)[0, 0, :, 3].tolist() == [0, 255]


@pytest.mark.parametrize("name", ["a.jpg", "a.tiff"])
def test_cmyk_becomes_rgb(loaded, name):
    assert np.abs(loaded(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), name)[0, 0, 0] - (255, 0, 0, 255)).max() < 3


def test_a_colour_profile_is_applied(loaded):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    image = Image.new("RGBA", (8, 8), (200, 100, 0, 77))
    for profile, expected in ((srgb, (200, 100, 0, 77)), (swapped, (0, 100, 200, 77)), (b"junk", (200, 100, 0, 77))):
        assert np.abs(loaded(image, "a.png", icc_profile=profile)[0, 0, 0] - expected).max() <= 1


@pytest.mark.parametrize(("name", "frames"), [("a.gif", 3), ("a.png", 3), ("a.webp", 3), ("a.tiff", 3), ("a.mpo", 1)])
def test_animations_are_batches_but_a_phones_extra_picture_is_not(loaded, name, frames):
    first, *rest = (Image.new("RGB", (16, 16), colour) for colour in ("red", "lime", "blue"))
    got = loaded(first, name, save_all=True, append_images=rest)
    assert got[:, 8, 8, :3].argmax(-1).tolist() == [0, 1, 2][:frames]


@pytest.mark.parametrize(("keep", "words"), [(0, "is empty"), (4, "not a picture"), (200, "truncated")])
def test_a_broken_picture_is_named(tmp_path, keep, words):
    (tmp_path / "a.png").write_bytes(picture_bytes.encode(Image.effect_noise((64, 64), 50), "PNG")[:keep])
    with pytest.raises(ValueError, match=rf"a\.png .*{words}"):
        pictures.read(tmp_path / "a.png")


def test_an_animation_cut_anywhere_is_read_or_named(tmp_path):
    first, *rest = (Image.new("RGB", (8, 8), colour) for colour in ("red", "lime", "blue"))
    data, refusals = picture_bytes.encode(first, "GIF", save_all=True, append_images=rest), []
    for length in range(len(data)):
        (tmp_path / "a.gif").write_bytes(data[:length])
        try:
            pictures.read(tmp_path / "a.gif")
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > len(data) / 2
    assert all(words.startswith("a.gif") for words in refusals)


def test_every_level_survives_loading_and_saving():
    image = Image.fromarray(np.arange(256, dtype=np.uint8)[None]).convert("RGBA")
    assert pictures.from_array(1 - (1 - pictures.to_array(image))).tobytes() == image.tobytes()


def test_tokens_in_a_prefix_expand():
    prefix = "%date:yyyy-MM-dd%/%date:yy.M.d_hhmmss%_%year%%month%_%width%_100%_%other%"
    assert (
        outputs.expand(prefix, datetime(2027, 1, 4, 15, 6, 7), width=8)
        == "2027-01-04/27.1.4_150607_202701_8_100%_%other%"
    )


@pytest.mark.parametrize(
    ("prefix", "stem"),
    [
        ("A: cat", "A_ cat"),
        ("a/", "a/image"),
        ("a\\b", "a/b"),
        ("", "image"),
        ("why? 10:30", "why_ 10_30"),
        ("[x]+猫", "[x]+猫"),
    ],
)
def test_saving_never_overwrites(session, prefix, stem):
    session.run(plain(1, prefix))
    (session.settings.output / f"{stem}_00002_.png").write_text("someone else's")
    session.run(plain(2, prefix))
    assert (session.settings.output / f"{stem}_00002_.png").read_text() == "someone else's"
    assert Image.open(session.settings.output / f"{stem}_00003_.png").getpixel((0, 0)) == (0, 0, 2)
