"""Pictures as the bytes of a file, with the text that they carry."""

import io
import zlib
from collections.abc import Mapping
from typing import Any

from PIL import ExifTags, Image, ImageOps, PngImagePlugin

LARGEST_JPEG_EXIF = 65533


def encode(image: Image.Image, format_name: str, **options: Any) -> bytes:
    image.save(buffer := io.BytesIO(), format_name, **options)
    return buffer.getvalue()


def encode_png(image: Image.Image, text: Mapping[str, str]) -> bytes:
    chunks = PngImagePlugin.PngInfo()
    for name, value in text.items():
        chunks.add_text(name, value)
    # After PNG's filters, looking only for runs packs a picture about as well as a full search, and sooner.
    return encode(image, "PNG", pnginfo=chunks, compress_type=zlib.Z_RLE)


def encode_lossy(image: Image.Image, format_name: str, text: Mapping[str, str], quality: int) -> bytes:
    """The text goes into EXIF as NAME:VALUE, where ComfyUI looks: the prompt in the Model tag, the rest below."""
    exif = Image.Exif()
    for tag, name in zip(
        range(ExifTags.Base.Model, 0, -1), sorted(text, key=lambda name: name != "prompt"), strict=False
    ):
        exif[tag] = f"{name}:{text[name]}"
    if format_name == "jpeg" and (image.mode == "RGBA" or len(exif.tobytes()) > LARGEST_JPEG_EXIF):
        raise ValueError("JPEG has no room for transparency, or for a workflow of over 64 KB; choose webp or png")
    return encode(image, format_name, exif=exif, quality=quality)


def encode_copy(image: Image.Image) -> bytes:
    """A file that reads back as this picture."""
    upright = ImageOps.exif_transpose(image)
    if image.mode in ("CMYK", "F", "I"):  # PNG has no room for these
        return encode(upright, "TIFF")
    if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B"):
        upright = upright.convert("RGBA" if image.has_transparency_data else "RGB")
    return encode(upright, "PNG", compress_level=1)
