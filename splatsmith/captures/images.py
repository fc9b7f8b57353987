"""Decoding of photos and masks to 8-bit sRGB."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..core.errors import SplatsmithError
from ..core.srgb import convert_linear_to_srgb

# Formats that Pillow supports only partly or not at all; OpenImageIO reads them.
_HIGH_BIT_DEPTH_SUFFIXES = (".exr", ".hdr", ".tif", ".tiff", ".dpx")
_FLOAT_FORMATS = ("half", "float", "double")
EXIF_ORIENTATION_TAG = 0x0112
MAX_PIXELS = 250_000_000

Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's default limit is below current phone resolutions.
# Up to twice its limit Pillow only warns. `open_image` raises instead.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def _encode_srgb8(values: np.ndarray, spec: Any) -> np.ndarray:
    """Convert `values` (H, W, C) to 8-bit sRGB with straight alpha.

    `spec` is the OpenImageIO ImageSpec. Floating-point formats are treated as linear.
    """
    values = np.nan_to_num(values)
    color = values[..., :3] if spec.nchannels >= 3 else values[..., :1].repeat(3, axis=-1)
    alpha = values[..., [spec.alpha_channel]] if spec.alpha_channel >= 0 else None
    if alpha is not None and not spec.get_int_attribute("oiio:UnassociatedAlpha"):
        color = color / np.maximum(alpha, 1e-6)
    if str(spec.format) in _FLOAT_FORMATS:
        color = convert_linear_to_srgb(color.clip(0, 1))
    values = color if alpha is None else np.concatenate([color, alpha], axis=-1)
    pixels: np.ndarray = (values.clip(0, 1) * 255 + 0.5).astype(np.uint8)
    return pixels


def _open_high_bit_depth_image(path: Path) -> Image.Image:
    import OpenImageIO as oiio

    config = oiio.ImageSpec()
    config["oiio:UnassociatedAlpha"] = 1
    buffer = oiio.ImageBuf(str(path), 0, 0, config)
    spec = buffer.spec()
    if spec.full_width * spec.full_height > MAX_PIXELS:
        raise Image.DecompressionBombError
    values = None if buffer.has_error else buffer.get_pixels(oiio.FLOAT, buffer.roi_full)
    if values is None or buffer.has_error:
        raise OSError(buffer.geterror())
    bands = np.array_split(values, len(values) // 32 + 1)  # Each band fits in the CPU cache.
    image = Image.fromarray(np.concatenate([_encode_srgb8(band, spec) for band in bands]))
    icc_profile = spec.getattribute("ICCProfile")
    if icc_profile is not None and str(spec.format) not in _FLOAT_FORMATS:
        image.info["icc_profile"] = bytes(icc_profile)
    image.getexif()[EXIF_ORIENTATION_TAG] = spec.get_int_attribute("Orientation", 1)
    return image


def open_image(path: Path) -> Image.Image:
    """Open an image without applying its EXIF orientation, lazily if the format allows."""
    suffix = path.suffix.lower()
    if suffix in (".heic", ".heif"):
        import pillow_heif

        pillow_heif.register_heif_opener()
    if suffix in _HIGH_BIT_DEPTH_SUFFIXES:
        return _open_high_bit_depth_image(path)
    image = Image.open(path)
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise Image.DecompressionBombError
    return image


def convert_to_8bit(image: Image.Image) -> Image.Image:
    """Convert `image` to RGB, or to RGBA with straight alpha if any pixel is not opaque."""
    if image.mode.startswith("I"):  # 16-bit greyscale, which Pillow would clip instead of scaling.
        image = Image.fromarray((np.asarray(image) / 257 + 0.5).astype(np.uint8))
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        if image.getchannel("A").getextrema()[0] != 255:
            return image
    return image if image.mode == "RGB" else image.convert("RGB")


def create_decoding_error(name: str, error: Exception) -> SplatsmithError:
    """Convert one of `DECODING_ERRORS` to an error whose message is a clause about `name`."""
    if isinstance(error, FileNotFoundError):
        return SplatsmithError(f"{name} is missing")
    if isinstance(error, Image.DecompressionBombError):
        return SplatsmithError(f"{name} has more than {MAX_PIXELS // 10**6} megapixels")
    return SplatsmithError(f"{name} is damaged or not an image")


DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
