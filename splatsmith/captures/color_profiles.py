"""Conversion of photos with an embedded ICC profile to sRGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from .images import convert_to_8bit

_MODES_BY_COLOR_SPACE = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}  # ICC's and Pillow's names.
_SRGB_TOLERANCE = 1  # In 8-bit levels. Vendors' sRGB profiles differ by their rounding.


@lru_cache(maxsize=16)
def _build_srgb_transform(icc_profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """Return the transform to sRGB, or None if `icc_profile` is sRGB or is invalid."""
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(icc_profile))
        mode = _MODES_BY_COLOR_SPACE[profile.profile.xcolor_space]
        transform = ImageCms.buildTransform(
            profile,
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            ImageCms.Intent.RELATIVE_COLORIMETRIC,
            # Without the one-pixel cache, threads can share the transform.
            ImageCms.Flags.BLACKPOINTCOMPENSATION | ImageCms.Flags.NOCACHE,
        )
    except (OSError, KeyError, ValueError, ImageCms.PyCMSError):
        return None
    color_grid = (np.indices((16, 16, 16)).reshape(3, 64, 64).T * 17).astype(np.uint8)
    probe = Image.fromarray(color_grid).convert(mode)
    difference = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(difference).max() > _SRGB_TOLERANCE else None


def convert_to_srgb(image: Image.Image) -> Image.Image:
    """Convert `image` as `convert_to_8bit` does, and apply its ICC profile if it has one."""
    icc_profile = image.info.get("icc_profile")
    transform = _build_srgb_transform(icc_profile) if icc_profile else None
    if transform is None:
        return convert_to_8bit(image)
    if transform.input_mode == image.mode and not image.has_transparency_data:
        return transform.apply(image)
    image, is_gray = convert_to_8bit(image), Image.getmodebase(image.mode) == "L"
    if transform.input_mode != "RGB" and not (transform.input_mode == "L" and is_gray):
        return image  # The profile describes another colour space than that of the pixels.
    srgb_image = transform.apply(image.convert(transform.input_mode))
    if image.mode == "RGBA":
        srgb_image.putalpha(image.getchannel("A"))
    return srgb_image
