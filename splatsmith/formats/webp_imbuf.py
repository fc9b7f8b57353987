"""The WebP codec of Blender's imbuf module, which stores rows from bottom to top."""

import io

import imbuf
import numpy as np

from .file_contents import FormatError

_LOSSLESS_QUALITY = 100


def decode_image(data: bytes, suffix: str = ".webp") -> np.ndarray:
    try:
        image = imbuf.load_from_buffer(data)
    except ValueError as error:
        raise FormatError(f"has a corrupt {suffix} texture") from error
    with image.with_buffer() as pixels:  # type: ignore[attr-defined]
        return np.array(pixels)[::-1].copy()


def encode_image(texels: np.ndarray) -> bytes:
    height, width, channel_count = texels.shape
    image = imbuf.new((width, height), planes=8 * channel_count)
    image.file_type, image.quality = "WEBP", _LOSSLESS_QUALITY
    with image.with_buffer(write=True) as pixels:  # type: ignore[attr-defined]
        np.asarray(pixels)[::-1, :, :channel_count] = texels
    stream = io.BytesIO()
    imbuf.write_to_buffer(image, stream)
    return stream.getvalue()
