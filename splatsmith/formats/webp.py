"""Lossless WebP as a container for bytes. PNG, which SOG also allows, is decoded too.

OpenImageIO's codec is faster and multithreaded, but Linux distributions build Blender without its
Python module. Blender's imbuf is the fallback.
"""

import struct
from importlib import import_module
from importlib.util import find_spec

import numpy as np

from .file_contents import FormatError

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_codec = import_module(".webp_oiio" if find_spec("OpenImageIO") else ".webp_imbuf", __package__)


def decode_image(data: bytes, max_pixel_count: int) -> np.ndarray:
    """Decode WebP or PNG `data` to uint8 texels (H, W, 4). Alpha is 255 if the image has none."""
    if read_pixel_count(data) > max_pixel_count:
        raise FormatError(f"is corrupt: a texture exceeds the limit of {max_pixel_count:,} pixels")
    texels: np.ndarray = _codec.decode_image(
        data, ".png" if data.startswith(_PNG_SIGNATURE) else ".webp"
    )
    return texels


def encode_image(texels: np.ndarray) -> bytes:
    """Encode uint8 `texels` (H, W, 3 or 4) losslessly, except for RGB where alpha is 0."""
    data: bytes = _codec.encode_image(texels)
    return data


def read_pixel_count(data: bytes) -> int:
    """Parse the pixel count from the header. The codecs would decode the entire image."""
    if data.startswith(_PNG_SIGNATURE):
        width, height, bit_depth = struct.unpack_from(">IIB", data, 16)  # The IHDR chunk.
        if bit_depth > 8:
            raise FormatError(f"has a PNG texture with {bit_depth} bits per channel; expected 8")
        return int(width * height)
    if data[:4] != b"RIFF" or data[8:12] != b"WEBP":
        raise FormatError("has a texture that is neither a WebP nor a PNG image")
    if int.from_bytes(data[4:8], "little") + 8 > len(data):
        raise FormatError("has a truncated texture")
    if data[12:16] == b"VP8L":
        bits = int.from_bytes(data[21:25], "little")
        return ((bits & 0x3FFF) + 1) * ((bits >> 14 & 0x3FFF) + 1)
    if data[12:16] == b"VP8X":
        width, height = (
            int.from_bytes(data[offset : offset + 3], "little") + 1 for offset in (24, 27)
        )
        return width * height
    raise FormatError("has a lossy WebP texture; splat data requires lossless WebP")
