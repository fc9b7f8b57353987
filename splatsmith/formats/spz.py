"""Niantic's SPZ: one byte stream per attribute, in gzip (versions 2, 3) or zstd (version 4)."""

import math
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..core import harmonics, parallel
from ..core.gaussians import Gaussians
from . import packing, spatial_sort, spz_streams
from .file_contents import (
    FormatError,
    SplatFileContents,
    SplatFilePart,
    compute_log_scales,
    validate_sh_degree,
)
from .spz_streams import SpzHeader

_SH_DC_STEP = np.float32(1 / (0.15 * 255))
_ROTATION_BIT_WIDTHS = (2, 10, 10, 10)
_ROTATION_STEP = np.float32(0.5**0.5 / 511)
_MAX_POSITION_CODE = 2**23 - 1
# The scales of the codes 0 and 255, and the ratio that rounding to a code can change a scale by.
_MIN_SCALE, _MAX_SCALE, _SCALE_ROUNDING_RATIO = math.exp(-10), math.exp(95 / 16), math.exp(1 / 32)
_MIN_VISIBLE_OPACITY = 0.5 / 255
_MIN_AREA_RATIO = 0.8  # A splat is enlarged if its area over its clamped area is below this.
# Clamping blurs a splat into its neighbours if the splat `_NEIGHBOR_OFFSET` rows away in Hilbert
# order, about twice the local spacing, is nearer than `_MIN_NEIGHBOR_DISTANCE`.
_NEIGHBOR_OFFSET, _MIN_NEIGHBOR_DISTANCE = 4, 12 * _MIN_SCALE
_MAX_BLURRED_FRACTION = 0.01
_COORDINATES_EXTENSION = 0xADBE0003
# The directions of x, y and z in the coordinate systems 1 to 16.
_COORDINATE_SYSTEMS = (
    *("LDB", "RDB", "LUB", "RUB", "LDF", "RDF", "LUF", "RUF"),
    *("LFD", "RFD", "LFU", "RFU", "LBD", "RBD", "LBU", "RBU"),
)
_AXIS_VECTORS = {
    "R": (1, 0, 0),
    "L": (-1, 0, 0),
    "U": (0, 1, 0),
    "D": (0, -1, 0),
    "B": (0, 0, 1),
    "F": (0, 0, -1),
}
# Writers round the SH bytes to multiples of a step, so that they compress better. Errors are
# equally visible in all bands, so one step gives a higher PSNR than the usual 5 bits for degree 1
# and 4 bits above it.
_SH_REST_STEP, _STANDARD_SH_REST_STEP = 11, 8


def read_file(path: Path) -> SplatFileContents:
    header, streams, extensions = spz_streams.read_streams(path)
    notices: list[str] = []
    sh_degree = validate_sh_degree(header.sh_degree, notices)
    positions, alphas, colors, scales, rotation_codes, sh_rest_codes = streams

    def decode_chunk(rows: slice) -> Gaussians:
        low_bytes, middle_bytes, high_bytes = packing.transpose_to_planar(
            positions[rows].reshape(-1, 3)
        )
        fixed_point = (
            high_bytes.view(np.int8).astype(np.int32) << 16
            | middle_bytes.astype(np.int32) << 8
            | low_bytes
        )
        row_count = len(fixed_point) // 3
        sh = np.empty((row_count, harmonics.count_coefficients(sh_degree), 3), np.float32)
        sh[:, 0] = (colors[rows] - np.float32(127.5)) * _SH_DC_STEP
        chunk_sh_codes = sh_rest_codes[rows, : 3 * sh.shape[1] - 3]
        sh.reshape(row_count, -1)[:, 3:] = chunk_sh_codes / np.float32(128) - 1
        return Gaussians(
            fixed_point.reshape(-1, 3) * 0.5**header.fraction_bits,
            _decode_quats(rotation_codes[rows]),
            np.exp(scales[rows] / np.float32(16) - 10),
            alphas[rows, 0] / np.float32(255),
            sh,
        )

    gaussians = Gaussians.assemble_from_chunks(
        decode_chunk, header.splat_count, sh_degree, header.antialiased
    )
    return SplatFileContents(
        f"SPZ {header.version}",
        [SplatFilePart(gaussians, _parse_coordinate_system(extensions))],
        notices,
    )


def _decode_quats(codes: np.ndarray) -> np.ndarray:
    """Decode version 2 (N, 3) or smallest-three (N, 4) `codes` to wxyz quaternions (N, 4)."""
    if codes.shape[1] == 3:
        components = packing.transpose_to_planar(codes) / np.float32(127.5) - 1
        return packing.decode_smallest_three(components, np.zeros(len(codes), int))
    fields = packing.unpack_bit_fields(codes.view("<u4")[:, 0], _ROTATION_BIT_WIDTHS)
    magnitudes = (fields[1:] & 511).astype(np.float32) * _ROTATION_STEP
    components = np.where(fields[1:] > 511, -magnitudes, magnitudes)
    return np.roll(packing.decode_smallest_three(components, fields[0]), 1, axis=1)


def _parse_coordinate_system(extensions: bytes) -> np.ndarray:
    """Return the matrix (4, 4) from the file's declared axes, if any, to right-up-back.

    The specification requires readers to skip unknown extensions.
    """
    offset = 0
    while offset < len(extensions):
        extension_type, payload_size = struct.unpack_from("<II", extensions, offset)
        if extension_type == _COORDINATES_EXTENSION:
            (coordinate_system,) = struct.unpack_from("<I", extensions, offset + 8)
            if coordinate_system > len(_COORDINATE_SYSTEMS):
                raise FormatError(
                    f"uses SPZ_ADOBE_coordinate_system {coordinate_system}; only 0 to "
                    f"{len(_COORDINATE_SYSTEMS)} are defined"
                )
            if coordinate_system:
                matrix = np.eye(4)
                matrix[:3, :3] = np.transpose(
                    [_AXIS_VECTORS[letter] for letter in _COORDINATE_SYSTEMS[coordinate_system - 1]]
                )
                return matrix
        offset += 8 + payload_size
    return np.eye(4)


def write_file(path: Path, gaussians: Gaussians, version: int = 3) -> list[str]:
    """Write `gaussians` in Hilbert order.

    The default `version` is 3, because Blender 5.3 rejects version 4 at SH degree 0.
    """
    splat_count = len(gaussians)
    _check_max_scale(gaussians)
    order = spatial_sort.compute_hilbert_order(gaussians.means)
    gaussians, warnings = _compensate_min_scale(gaussians, order)
    fraction_bits = _choose_fraction_bits(gaussians)
    header = SpzHeader(
        version, splat_count, gaussians.sh_degree, fraction_bits, gaussians.antialiased
    )
    streams = [np.empty((splat_count, stride), np.uint8) for stride in header.stream_strides]
    positions, alphas, colors, scales, rotation_codes, sh_rest_codes = streams
    # Do not requantise SH coefficients that were read from another SPZ file.
    sample = gaussians.sh[:: splat_count // 1000 + 1, 1:] * (128 / _STANDARD_SH_REST_STEP)
    is_quantized = np.count_nonzero(abs(sample - np.rint(sample)) < 1e-3) > 0.9 * sample.size
    sh_step = _STANDARD_SH_REST_STEP if is_quantized else _SH_REST_STEP
    # The SH quantisation error masks the least significant bit of the rotation.
    rotation_step_factor = 2 if sample.size and not is_quantized else 1

    def encode_chunk(rows: slice) -> None:
        splats = gaussians[order[rows]]
        fixed_point = np.rint(splats.means * np.float32(2.0**fraction_bits)).astype("<i4")
        for byte_index in range(3):
            positions[rows].reshape(-1)[byte_index::3] = fixed_point.view(np.uint8).reshape(-1)[
                byte_index::4
            ]
        alphas[rows, 0] = packing.round_to_uint8(splats.opacities * 255)
        colors[rows] = packing.round_to_uint8(splats.sh[:, 0] / _SH_DC_STEP + 127.5)
        scales[rows] = packing.round_to_uint8((compute_log_scales(splats.scales) + 10) * 16)
        components = (
            np.rint(
                packing.encode_smallest_three(splats.quats)
                / (_ROTATION_STEP * rotation_step_factor)
            )
            * rotation_step_factor
        )
        fields = np.minimum(abs(components), 511) + (components < 0) * np.float32(512)
        rotation_codes[rows].view("<u4")[:, 0] = (
            packing.pack_bit_fields(fields, _ROTATION_BIT_WIDTHS[1:]) | 3 << 30
        )
        sh_rest = splats.sh.reshape(len(splats), -1)[:, 3:]
        sh_rest_codes[rows] = packing.round_to_uint8(
            np.rint(sh_rest * (128 / sh_step)) * sh_step + 128
        )

    parallel.map_row_chunks(encode_chunk, splat_count)
    spz_streams.write_streams(path, header, streams)
    return warnings


def _check_max_scale(gaussians: Gaussians) -> None:
    """Raise `FormatError` if a visible splat exceeds `_MAX_SCALE`: clamping would leave a hole."""
    is_oversized = abs(gaussians.scales) > _MAX_SCALE * _SCALE_ROUNDING_RATIO
    rows = np.unique(np.flatnonzero(is_oversized) // 3)
    rows = rows[gaussians.opacities[rows] >= _MIN_VISIBLE_OPACITY]
    if len(rows):
        max_scale = float(abs(gaussians.scales[rows]).max())
        raise FormatError(
            f"it has splats ({len(rows):,}) that are too large for SPZ: their scales reach "
            f"{max_scale:,.0f} units, and the maximum is {_MAX_SCALE:.0f}. Scale the scene down by "
            f"a factor of {math.ceil(max_scale / _MAX_SCALE):,}, crop it, or use another format"
        )


def _compensate_min_scale(gaussians: Gaussians, order: np.ndarray) -> tuple[Gaussians, list[str]]:
    """Return the splats to encode and the warnings, given that scales are clamped to `_MIN_SCALE`.

    An enlarged splat that is far smaller than the distance to its neighbours in Hilbert `order`
    (N,) remains below a pixel, where the screen-space filter determines its footprint. Raises
    `FormatError` if clamping would blur detail instead.
    """
    is_undersized = abs(gaussians.scales) < _MIN_SCALE / _SCALE_ROUNDING_RATIO
    rows = np.flatnonzero(is_undersized[:, 0] | is_undersized[:, 1] | is_undersized[:, 2])
    scales = abs(gaussians.scales[rows]).astype(float)
    area_ratios = _compute_rms_areas(scales) / _compute_rms_areas(np.maximum(scales, _MIN_SCALE))
    is_enlarged = np.zeros(len(gaussians), bool)
    is_enlarged[rows] = (area_ratios < _MIN_AREA_RATIO) & (
        gaussians.opacities[rows] >= _MIN_VISIBLE_OPACITY
    )
    ranks = np.flatnonzero(is_enlarged[order])
    neighbor_rows = order.take(ranks + _NEIGHBOR_OFFSET, mode="wrap")
    distances = np.linalg.norm(
        gaussians.means[order[ranks]] - gaussians.means[neighbor_rows], axis=1
    )
    blurred_rows = order[ranks[distances < _MIN_NEIGHBOR_DISTANCE]]
    if len(blurred_rows) > _MAX_BLURRED_FRACTION * len(gaussians):
        raise FormatError(
            f"it has splats ({len(blurred_rows):,}) that are too small for SPZ, whose minimum "
            f"scale is {_MIN_SCALE:.6f} units. Scale the scene up, or use another format"
        )
    if gaussians.antialiased:  # The filter preserves opacity × area, so keep that product.
        opacities = gaussians.opacities.copy()
        opacities[rows] *= area_ratios
        gaussians = replace(gaussians, opacities=opacities)
    warning = f"enlarges splats ({len(ranks):,}) to SPZ's minimum scale of {_MIN_SCALE:.6f} units"
    return gaussians, [warning] if len(ranks) else []


def _compute_rms_areas(scales: np.ndarray) -> np.ndarray:
    """Return values (N,) proportional to the projected area's RMS over all view directions."""
    areas: np.ndarray = np.linalg.norm(scales * np.roll(scales, 1, axis=1), axis=1)
    return areas


def _choose_fraction_bits(gaussians: Gaussians) -> int:
    """Return the fraction bit count: 12, more for tiny splats, or fewer for a large extent."""
    max_coordinate = max(float(gaussians.means.max()), -float(gaussians.means.min()), 1e-30)
    max_bits = int(np.floor(np.log2(_MAX_POSITION_CODE / max_coordinate)))
    sample = np.abs(gaussians.scales[:: len(gaussians) // 10_000 + 1])
    median_scale = max(float(np.median(np.median(sample, axis=1))), 1e-30)
    required_bits = int(np.ceil(np.log2(1 / median_scale)))
    if max_bits < max(0, required_bits - 1):
        raise FormatError(
            f"the scene extends {max_coordinate:,.6g} units, too far from its origin for SPZ's "
            "24-bit positions. "
            "Move it to the origin, crop it, or use another format"
        )
    return min(max(required_bits, 12), max_bits, 23)
