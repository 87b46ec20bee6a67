"""Picture files, read as a viewer would show them."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from latentloom.engine import limits

# Not everything that Pillow knows: for EPS it would start Ghostscript on a stranger's file.
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "PPM", "TGA")
MEDIA_TYPES = {suffix: f"image/{suffix}" for suffix in ("png", "jpeg", "webp", "gif", "tiff", "bmp", "avif")} | {
    "jpg": "image/jpeg",
    "tif": "image/tiff",
}
PROFILE_MODES = {"RGB": "RGB", "CMYK": "CMYK", "GRAY": "L"}

Pixels = NDArray[np.floating[Any]]


class _File(io.BufferedReader):
    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        self._length = os.fstat(self.fileno()).st_size

    def read(self, size: int | None = -1) -> bytes:
        """No more than there is, since room is reserved first, and a damaged chunk may claim gigabytes."""
        return super().read(size and min(size, self._length))


@contextmanager
def opened(source: Path | io.BytesIO) -> Iterator[Image.Image]:
    name = source.name if isinstance(source, Path) else "the upload"
    try:
        with (
            _File(source) if isinstance(source, Path) else nullcontext(source) as file,
            Image.open(file, formats=FORMATS) as image,
        ):
            yield image
    except UnidentifiedImageError:
        is_empty = isinstance(source, Path) and not source.stat().st_size
        what = "empty" if is_empty else f"not a picture in a known format ({', '.join(FORMATS)})"
        raise ValueError(f"{name} is {what}") from None
    except Image.DecompressionBombError as error:
        raise ValueError(f"{name} is too large: {error}") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders meet damage with errors of every kind
        raise ValueError(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}") from None


def media_type(name: str) -> str:
    """By the suffix, for the formats that can hold no script."""
    return MEDIA_TYPES.get(name.rpartition(".")[2].lower(), "application/octet-stream")


def has_picture_suffix(path: Path) -> bool:
    return Image.registered_extensions().get(path.suffix.lower()) in FORMATS


def first_frame(source: Path | io.BytesIO) -> Image.Image:
    """Upright, in 8-bit sRGB with alpha."""
    with opened(source) as image:
        return from_array(to_array(image))


def text_in(path: Path | io.BytesIO) -> dict[str, str]:
    with opened(path) as image:
        if image.format != "PNG":
            tags = (text.partition(":") for text in image.getexif().values() if isinstance(text, str))
            return {name: text for name, _, text in tags if text.startswith("{")}
        # XMP may repeat the EXIF orientation, which no longer holds once the picture has been turned.
        return {
            name: text for name, text in getattr(image, "text", {}).items() if not name.startswith(("XML:", "Raw "))
        }


def size(path: Path) -> tuple[int, int]:
    """The width and height of the upright picture."""
    with opened(path) as image:
        is_on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if is_on_its_side else image.size


def check(path: Path) -> None:
    with opened(path) as image:
        _frame_count(image)


def read(path: Path) -> Pixels:
    """Every frame, upright, as frames × height × width × RGBA in sRGB and 0..1."""
    with opened(path) as image:
        arrays, sides = [], sorted(image.size)
        for index in range(_frame_count(image)):
            image.seek(index)
            # Before it is decoded, since only the first one's size was held to the limit.
            if sorted(image.size) != sides:
                raise ValueError("its pages differ in size, so they cannot be one batch")
            arrays.append(to_array(image))
        return np.stack(arrays) if len(arrays) > 1 else arrays[0][None]


def _frame_count(image: Image.Image) -> int:
    if image.format == "MPO":  # a phone's JPEG may hold a depth or gain map as a second picture
        return 1
    if _has_too_many_pages(image) or (count := getattr(image, "n_frames", 1)) > limits.FRAMES:
        raise ValueError(f"it has more than the limit of {limits.FRAMES:,} frames")
    if count * image.width * image.height > limits.PIXELS:
        raise ValueError(f"it has more than the limit of {limits.PIXELS:,} pixels")
    return count


def _has_too_many_pages(image: Image.Image) -> bool:
    """Pillow takes time by the square of their number to count them all."""
    if image.format == "TIFF":
        with suppress(EOFError):
            for page in range(1, limits.FRAMES + 1):
                image.seek(page)
            return True
        image.seek(0)
    return False


def to_array(image: Image.Image) -> Pixels:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        return _deep_grey(image)
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else 255
    rgba = _in_srgb(image)
    rgba.putalpha(alpha)
    return np.divide(np.asarray(rgba), 255, dtype=np.float32)


def _deep_grey(image: Image.Image) -> Pixels:
    """Pillow's own conversion clips these at 255. They are mostly depth maps, so the numbers are kept as they are."""
    levels = np.asarray(image)
    grey = levels.astype(np.float32) / (1 if image.mode == "F" else 65535)
    if not (grey.min() >= 0 and grey.max() <= 1):
        raise ValueError(f"its values run from {levels.min()} to {levels.max()}, so its white is unknown")
    return np.stack([grey, grey, grey, (levels != image.info.get("transparency", -1)).astype(np.float32)], -1)


def _in_srgb(image: Image.Image) -> Image.Image:
    plain = image.convert("RGBA").convert("RGB")
    if not (embedded := image.info.get("icc_profile")):
        return plain
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(embedded))
        mode = PROFILE_MODES[profile.profile.xcolor_space.strip()]
        if (mode == "CMYK") != (image.mode == "CMYK") or (mode == "L" and Image.getmodebase(image.mode) != "L"):
            return plain
        source = image if mode == "CMYK" else plain.convert(mode)
        return ImageCms.profileToProfile(source, profile, ImageCms.createProfile("sRGB"), outputMode="RGB") or plain
    except (OSError, KeyError, ValueError, TypeError, ImageCms.PyCMSError):
        return plain  # as viewers do with a profile that is broken or is for other channels


def from_array(pixels: Pixels) -> Image.Image:
    levels = pixels * 255
    return Image.fromarray(np.rint(levels, out=levels).clip(0, 255, out=levels).astype(np.uint8))


def load_own(path: Path) -> Image.Image:
    """A picture that we saved, with its file closed."""
    with Image.open(path) as image:
        image.load()
        return image
