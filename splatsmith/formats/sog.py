"""PlayCanvas's SOG: meta.json and WebP textures, bundled in a zip or unbundled in a directory."""

import errno
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..core import atomic_files, harmonics, parallel
from ..core.gaussians import Gaussians
from . import packing, spatial_sort, webp
from .file_contents import (
    FormatError,
    SplatFileContents,
    SplatFilePart,
    check_compression_ratio,
    clamp_opacities,
    resolve_referenced_file,
    validate_sh_degree,
    validate_splat_count,
)
from .format_registry import MAX_PALETTE_SIZE, SOG_INDEX_FILENAME
from .sog_encoding import PALETTE_COLUMN_COUNT, encode_sog_files

_MAX_METADATA_BYTES = 1 << 24
# A texture may have 4 texels per splat, as a power-of-two square can, and this many more.
_TEXTURE_PADDING_ALLOWANCE = 2048 * 2048

# (name, max_bytes) -> the file's contents. Raises FormatError if they exceed max_bytes.
MemberReader = Callable[[str, int], bytes]


def read_file(path: Path) -> SplatFileContents:
    if path.suffix.lower() == ".json":
        return read_unbundled_sog(path)
    try:
        with zipfile.ZipFile(path) as archive:
            # A zip archive of a directory prefixes every member with the directory's name.
            index_names = [
                name for name in archive.namelist() if name.rpartition("/")[2] == SOG_INDEX_FILENAME
            ]
            if len(index_names) != 1:
                raise FormatError(
                    f"contains {len(index_names)} files named {SOG_INDEX_FILENAME}; expected "
                    "exactly one"
                )
            name_prefix = index_names[0].removesuffix(SOG_INDEX_FILENAME)

            def read_archive_member(name: str, max_bytes: int) -> bytes:
                if name_prefix + name not in archive.namelist():
                    raise FormatError(f"lacks its texture {name}")
                entry = archive.getinfo(name_prefix + name)
                size_bytes = entry.file_size
                # zipfile decompresses the other methods without an output limit.
                if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise FormatError(
                        f"stores {name} with zip compression method {entry.compress_type}; SOG "
                        "viewers support only stored and deflated members"
                    )
                _check_member_size(name, size_bytes, max_bytes)
                check_compression_ratio(path.stat().st_size, size_bytes)
                with archive.open(name_prefix + name) as member:
                    return member.read(size_bytes)

            return _decode_sog(
                json.loads(read_archive_member(SOG_INDEX_FILENAME, _MAX_METADATA_BYTES)),
                read_archive_member,
            )
    except (zipfile.BadZipFile, NotImplementedError, RuntimeError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # EINVAL: an invalid seek.
            raise
        raise FormatError("is truncated, corrupt or not a SOG bundle") from error


def read_unbundled_sog(path: Path) -> SplatFileContents:
    """Read a SOG from the path of its meta.json. The textures must be in or below its directory."""

    def read_referenced_file(name: str, max_bytes: int) -> bytes:
        file = resolve_referenced_file(path, name)
        _check_member_size(name, file.stat().st_size, max_bytes)
        return file.read_bytes()

    _check_member_size(path.name, path.stat().st_size, _MAX_METADATA_BYTES)
    return _decode_sog(json.loads(path.read_bytes()), read_referenced_file)


def _check_member_size(name: str, size_bytes: int, max_bytes: int) -> None:
    if size_bytes > max_bytes:
        raise FormatError(
            f"has a {name} of {size_bytes:,} bytes, which exceeds the size limit of {max_bytes:,}"
        )


def _decode_sog(metadata: dict[str, Any], read_member: MemberReader) -> SplatFileContents:
    if "means" not in metadata:
        raise FormatError("is not SOG metadata: it lacks the key 'means'")
    version = metadata.get("version", 1)
    if version not in (2, 3):
        raise FormatError(f"is SOG version {version}; only versions 2 and 3 are supported")
    splat_count = validate_splat_count(metadata["count"])
    notices = _list_dropped_data(metadata)
    sh_section = metadata.get("shN")
    names = [name for key in ("means", "quats", "scales", "sh0") for name in metadata[key]["files"]]
    names += sh_section["files"][1:] if sh_section else []
    # The texels after the first `splat_count` are ignored, whatever their values.
    max_pixel_count = 4 * splat_count + _TEXTURE_PADDING_ALLOWANCE
    image_files = [read_member(name, 5 * max_pixel_count) for name in names]
    check_compression_ratio(sum(map(len, image_files)), 4 * splat_count * len(names))
    if any(webp.read_pixel_count(image_file) < splat_count for image_file in image_files):
        raise FormatError(f"is corrupt: a texture has fewer texels than its {splat_count:,} splats")
    textures = parallel.map_in_threads(
        lambda data: webp.decode_image(data, max_pixel_count).reshape(-1, 4)[:splat_count],
        image_files,
    )
    low_bytes, high_bytes, rotation_codes, scale_codes, color_codes, *label_textures = textures
    palette = (
        _read_sh_palette(sh_section, read_member, notices)
        if sh_section
        else np.zeros((1, 1, 3), np.float32)
    )
    sh_degree = round(palette.shape[1] ** 0.5) - 1
    low, high = (np.array(metadata["means"][key], float).reshape(3, 1) for key in ("mins", "maxs"))
    scale_codebook, sh_dc_codebook = (
        np.exp(_read_codebook(metadata["scales"])),
        _read_codebook(metadata["sh0"]),
    )
    levels = np.arange(256, dtype=np.float32)
    opacities = (levels / 204) ** 2 if version == 3 else levels / 255

    def decode_chunk(rows: slice) -> Gaussians:
        codes = packing.transpose_to_planar(
            high_bytes[rows].astype(np.uint16) << 8 | low_bytes[rows]
        )[:3]
        log_means = low + codes * ((high - low) / 65535)
        means = np.copysign(np.expm1(abs(log_means)), log_means).T
        labels = np.zeros(len(means), np.uint32)
        if label_textures:
            labels = label_textures[0][rows].view("<u4")[:, 0] & (
                0xFFFFFF if version == 3 else 0xFFFF
            )
        sh = palette.take(labels, axis=0, mode="clip")
        sh[:, 0] = sh_dc_codebook.take(color_codes[rows, :3])
        quats = (_decode_exponential_map_quats if version == 3 else _decode_smallest_three_quats)(
            packing.transpose_to_planar(rotation_codes[rows])
        )
        return Gaussians(
            means,
            quats,
            scale_codebook.take(scale_codes[rows, :3]),
            opacities[color_codes[rows, 3]],
            sh,
        )

    gaussians = Gaussians.assemble_from_chunks(
        decode_chunk, splat_count, sh_degree, metadata.get("model") == "antialiased"
    )
    clamp_opacities(gaussians.opacities, notices)
    return SplatFileContents(f"SOG {version}", [SplatFilePart(gaussians)], notices)


def _list_dropped_data(metadata: dict[str, Any]) -> list[str]:
    """Return notices for the version 3 data that reading, or writing version 2, discards.

    `clamp_opacities` and `validate_sh_degree` report opacities above 1 and SH degree 4.
    """
    notices = []
    if textures := metadata.get("blind"):
        names = ", ".join(field["name"] for texture in textures for field in texture["fields"])
        notices.append(f"has per-splat blind data ({names:.200}), which was dropped")
    if metadata.get("extras"):
        notices.append("has application-defined extras, which were dropped")
    if (entry_count := (metadata.get("shN") or {}).get("count", 0)) > MAX_PALETTE_SIZE:
        notices.append(
            f"has an SH palette of {entry_count:,} entries, which a SOG export reduces to "
            f"{MAX_PALETTE_SIZE:,}"
        )
    return notices


def _read_codebook(section: dict[str, Any]) -> np.ndarray:
    values = np.array(section["codebook"], np.float32).reshape(-1)
    if np.isnan(values[0]):  # JSON stores -∞, the logarithm of a zero scale, as null.
        values[0] = values[1]
    return values


def _read_sh_palette(
    section: dict[str, Any], read_member: MemberReader, notices: list[str]
) -> np.ndarray:
    """Return the SH palette (entries + 1, K, 3), with zero DC terms.

    The last entry is all zeros, and is used for out-of-range labels.
    """
    max_pixel_count = 2**18 * 24
    texels = webp.decode_image(
        read_member(section["files"][0], 5 * max_pixel_count), max_pixel_count
    )
    # Early version 2 files omit "bands" and "count"; infer both from the texture size.
    stored_coefficient_count = texels.shape[1] // PALETTE_COLUMN_COUNT
    sh_degree = validate_sh_degree(
        section.get("bands", round((stored_coefficient_count + 1) ** 0.5) - 1), notices
    )
    codes = texels.reshape(texels.shape[0] * PALETTE_COLUMN_COUNT, stored_coefficient_count, 4)[
        : section.get("count")
    ]
    palette = np.zeros((len(codes) + 1, harmonics.count_coefficients(sh_degree), 3), np.float32)
    palette[:-1, 1:] = _read_codebook(section).take(codes[:, : palette.shape[1] - 1, :3])
    return palette


def _decode_smallest_three_quats(codes: np.ndarray) -> np.ndarray:
    """Decode version 2 `codes` (4, N) to quaternions (N, 4). Alpha is 252 + the omitted index."""
    is_valid = codes[3] >= 252
    components = (codes[:3] / np.float32(127.5) - 1) * np.float32(0.5**0.5) * is_valid
    return packing.decode_smallest_three(components, (codes[3] & 3) * is_valid)


def _decode_exponential_map_quats(codes: np.ndarray) -> np.ndarray:
    """Decode version 3 `codes` (4, N) to quaternions (N, 4). RGB is axis × angle / π."""
    vectors = (codes[:3] - np.float32(128)) * np.float32(np.pi / 2 / 127)
    angles = np.sqrt((vectors * vectors).sum(axis=0))
    return np.array([np.cos(angles), *(vectors * np.sinc(angles / np.float32(np.pi)))]).T


def write_file(path: Path, gaussians: Gaussians) -> None:
    """Write a bundled version 2 SOG, with the splats in Hilbert order."""
    files = encode_sog_files(gaussians[spatial_sort.compute_hilbert_order(gaussians.means)])
    with atomic_files.open_atomic_writer(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data)
