"""Copies JPEG and PNG files without identifying metadata, and without re-encoding their pixels.

Segments and chunks are allowlisted, because vendors store positions and names in private ones.
"""

import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

_JPEG_SIGNATURE = b"\xff\xd8"
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_EXIF_HEADER = b"Exif\0\0"
_APP0, _APP1, _APP2, _APP14, _APP15, _COM, _EOI = 0xE0, 0xE1, 0xE2, 0xEE, 0xEF, 0xFE, 0xD9
# A marker with a length field, or EOI. Stuffed bytes and restart markers belong to the scan data.
_JPEG_MARKER_PATTERN = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_JFIF_HEADER_SIZE = 12  # Up to the thumbnail's width and height.
_PRESERVED_PNG_CHUNKS = frozenset(
    b"IHDR PLTE IDAT IEND tRNS iCCP sRGB gAMA cHRM cICP sBIT pHYs".split()
)


def _pack_jpeg_segment(marker: int, payload: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload


def _iter_stripped_jpeg_parts(data: bytes, exif: bytes) -> Iterator[bytes]:
    """Yield the primary image. Data after its EOI (previews, motion video) is dropped."""
    yield _JPEG_SIGNATURE
    offset, is_in_scan = len(_JPEG_SIGNATURE), False
    while match := _JPEG_MARKER_PATTERN.search(data, offset):
        if is_in_scan:
            yield data[offset : match.start()]
        marker = match[0][1]
        if marker == _EOI:
            break
        offset = match.end() + int.from_bytes(data[match.end() : match.end() + 2])
        payload, is_in_scan = data[match.end() + 2 : offset], marker == 0xDA  # SOS
        if marker == _APP0 and payload.startswith(b"JFIF\0"):
            yield _pack_jpeg_segment(marker, payload[:_JFIF_HEADER_SIZE] + b"\0\0")
            continue
        if exif:
            yield _pack_jpeg_segment(_APP1, _EXIF_HEADER + exif)
            exif = b""
        if (
            not (_APP0 <= marker <= _APP15 or marker == _COM)
            or (marker == _APP2 and payload.startswith(b"ICC_PROFILE\0"))
            or (marker == _APP14 and payload.startswith(b"Adobe"))  # The colour transform.
        ):
            yield data[match.start() : offset]
    else:
        yield data[offset:] if is_in_scan else b""
    yield bytes((0xFF, _EOI))


def _iter_stripped_png_parts(data: bytes, exif: bytes) -> Iterator[bytes]:
    yield _PNG_SIGNATURE
    offset, chunk_type = len(_PNG_SIGNATURE), b""
    while offset + 8 <= len(data) and chunk_type != b"IEND":
        length, chunk_type = struct.unpack_from(">I4s", data, offset)
        if chunk_type in _PRESERVED_PNG_CHUNKS:
            yield data[offset : offset + length + 12]
        if chunk_type == b"IHDR" and exif:
            chunk = b"eXIf" + exif
            yield len(exif).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
        offset += length + 12


def copy_without_metadata(source_path: Path, output_path: Path, exif: bytes = b"") -> Path:
    """Copy the pixels and colour profile of a JPEG or PNG file, and return `output_path`.

    `exif`, if not empty, is the copy's EXIF block. Raises ValueError for any other format.
    """
    data, exif = source_path.read_bytes(), exif.removeprefix(_EXIF_HEADER)
    if data.startswith(_JPEG_SIGNATURE):
        parts = _iter_stripped_jpeg_parts(data, exif)
    elif data.startswith(_PNG_SIGNATURE):
        parts = _iter_stripped_png_parts(data, exif)
    else:
        raise ValueError(f"{source_path} has neither a JPEG nor a PNG signature.")
    with output_path.open("wb") as file:
        file.writelines(parts)
    return output_path
