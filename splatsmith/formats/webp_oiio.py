"""The WebP codec of OpenImageIO, whose Python API accepts only file paths."""

import tempfile
from pathlib import Path

import numpy as np
import OpenImageIO as oiio

from .file_contents import FormatError

# Without this attribute, RGB is premultiplied on reading and unpremultiplied on writing.
_UNASSOCIATED_ALPHA_ATTRIBUTE = "oiio:UnassociatedAlpha"


def decode_image(data: bytes, suffix: str = ".webp") -> np.ndarray:
    hints = oiio.ImageSpec()
    hints.attribute(_UNASSOCIATED_ALPHA_ATTRIBUTE, 1)
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, f"texture{suffix}")
        path.write_bytes(data)
        reader = oiio.ImageInput.open(str(path), hints)
        texels = reader.read_image("uint8") if reader else None
        if reader:
            reader.geterror()
            reader.close()
    if texels is None:
        oiio.geterror()
        raise FormatError(f"has a corrupt {suffix} texture")
    if texels.shape[2] < 3:  # PNG optimisers store R = G = B as greyscale, with optional alpha.
        texels = texels.take([0, 0, *range(texels.shape[2])], axis=2)
    if texels.shape[2] == 3:
        rgba = np.full((*texels.shape[:2], 4), 255, np.uint8)
        for channel in range(3):
            rgba[..., channel] = texels[..., channel]
        return rgba
    return texels


def encode_image(texels: np.ndarray) -> bytes:
    height, width, channel_count = texels.shape
    spec = oiio.ImageSpec(width, height, channel_count, "uint8")
    spec.attribute(_UNASSOCIATED_ALPHA_ATTRIBUTE, 1)
    spec.attribute("compression", "lossless:20")
    spec.attribute("webp:method", 1)  # Higher methods are up to 10× slower and save under 1%.
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "texture.webp")
        # OpenImageIO crashes the process if a write fails, so detect a full disk first.
        path.write_bytes(bytes(texels.nbytes * 9 // 8 + 4096))
        writer = oiio.ImageOutput.create("webp")
        if writer is None:
            raise FormatError("this build of OpenImageIO cannot write WebP")
        if not (writer.open(str(path), spec) and writer.write_image(texels) and writer.close()):
            raise OSError(writer.geterror())
        return path.read_bytes()
