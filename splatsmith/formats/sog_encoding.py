"""The encoder of SOG version 2, which every SOG viewer reads.

Values that were decoded from a SOG are recognised in any row order, and are not quantised again.
"""

import json
import math
from typing import Any

import numpy as np

from ..core import parallel, rotations
from ..core.gaussians import Gaussians
from . import packing, quantization, webp
from .file_contents import compute_log_scales
from .format_registry import MAX_PALETTE_SIZE, SOG_INDEX_FILENAME

PALETTE_COLUMN_COUNT = 64
_LOG_SCALE_RANGE = 20  # Log scales are clamped to this range below their maximum.
# The minimum step, relative to the RMS of the SH coefficients. Smaller steps waste bits.
_SH_REST_RELATIVE_STEP = 0.2
_QUAT_TIE_TOLERANCE = 0.02  # Rounding to codes changes a component's magnitude by less than this.
_QUAT_CODE_TOLERANCE = 1e-3  # A decoded quaternion's float32 error, in codes, is less than this.


def encode_sog_files(gaussians: Gaussians) -> dict[str, bytes]:
    """Return the contents of each file by name.

    The splats are not reordered; a spatially coherent order compresses best.
    """
    splat_count = len(gaussians)
    width = -(-math.isqrt(splat_count) // 4) * 4
    height = -(-splat_count // (4 * width)) * 4
    low_bytes, high_bytes, rotation_codes, scale_codes, color_codes = np.full(
        (5, height * width, 4), 255, np.uint8
    )
    low, high = (_compute_signed_log(corner) for corner in packing.compute_bounds(gaussians.means))
    high = np.where(high > low, high, low + 1)
    factor = 65535 / (high - low)
    log_scales = np.empty((splat_count, 3), np.float32)
    weights = packing.compute_importance_weights(gaussians.scales, gaussians.opacities)

    def encode_chunk(rows: slice) -> None:
        splats = gaussians[rows]
        relative_log_means = (
            _compute_signed_log(packing.transpose_to_planar(splats.means).astype(float))
            - low[:, None]
        )
        codes = np.rint(relative_log_means * factor[:, None]).astype(np.uint16)
        quat_codes = _encode_quats(splats.quats)
        for axis in range(3):
            low_bytes[rows, axis], high_bytes[rows, axis] = codes[axis] & 255, codes[axis] >> 8
            rotation_codes[rows, axis] = quat_codes[axis]
        color_codes[rows, 3] = packing.round_to_uint8(splats.opacities * 255)
        log_scales[rows] = compute_log_scales(splats.scales)

    parallel.map_row_chunks(encode_chunk, splat_count)
    rotation_codes[:, 3] = 252
    scale_codebook, scale_codes[:splat_count, :3] = _quantize_log_scales(log_scales, weights)
    sh_dc = gaussians.sh[:, 0]
    existing_sh_dc = quantization.find_existing_codebook(sh_dc)
    sh_dc_codebook, color_codes[:splat_count, :3] = existing_sh_dc or (
        quantization.quantize_scalars(sh_dc, weights[:, None])
    )
    layers = {
        "sh0": color_codes,
        "quats": rotation_codes,
        "means_l": low_bytes,
        "scales": scale_codes,
        "means_u": high_bytes,
    }
    metadata: dict[str, Any] = {
        "version": 2,
        "asset": {"generator": "Splatsmith"},
        "count": splat_count,
        **({"model": "antialiased"} if gaussians.antialiased else {}),
        "means": {
            "mins": low.tolist(),
            "maxs": high.tolist(),
            **_build_files_section("means_l", "means_u"),
        },
        "scales": {
            "codebook": _serialize_codebook(scale_codebook),
            **_build_files_section("scales"),
        },
        "quats": _build_files_section("quats"),
        "sh0": {"codebook": _serialize_codebook(sh_dc_codebook), **_build_files_section("sh0")},
    }
    textures = {}
    if gaussians.sh_degree:
        metadata["shN"], textures["shN_centroids"], labels = _encode_sh_rest(gaussians, weights)
        layers["shN_labels"] = np.full(height * width, 255 << 24, "<u4")
        layers["shN_labels"][:splat_count] |= labels.astype(np.uint32)
    textures |= {
        name: data.view(np.uint8).reshape(height, width, 4) for name, data in layers.items()
    }
    encoded = parallel.map_in_threads(webp.encode_image, textures.values())
    files = {f"{name}.webp": data for name, data in zip(textures, encoded, strict=True)}
    return files | {SOG_INDEX_FILENAME: json.dumps(metadata, separators=(",", ":")).encode()}


def _encode_quats(quats: np.ndarray) -> np.ndarray:
    """Return the uint8 codes (3, N) of x, y and z for `quats` (N, 4), with w omitted.

    In a decoded quaternion, a stored component can slightly exceed the omitted one. Omitting the
    largest would then round it again, so near a tie an exactly representable choice is preferred.
    """
    components = packing.encode_smallest_three(quats)
    largest = np.sqrt(1 - (components * components).sum(axis=0))
    rows = np.flatnonzero(abs(components).max(axis=0) > largest - _QUAT_TIE_TOLERANCE)
    codes = (components * 2**0.5 + 1) * 127.5
    w, x, y, z = rotations.normalize_quats(quats[rows]).T
    # The same ellipsoid after a 180° rotation about each principal axis, and after none.
    for omitted, *stored in ((z, -y, x, -w), (-y, -z, w, x), (-x, w, z, -y), (w, x, y, z)):
        candidates = (np.array(stored) * np.sign(omitted) * 2**0.5 + 1) * 127.5
        errors = abs(candidates - packing.round_to_uint8(candidates)).max(axis=0)
        is_exact = errors < _QUAT_CODE_TOLERANCE
        codes[:, rows[is_exact]] = candidates[:, is_exact]
    return packing.round_to_uint8(codes)


def _quantize_log_scales(
    log_scales: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the codebook (256,) and codes (N, 3) of `log_scales` (N, 3), which may be modified."""
    if existing := quantization.find_existing_codebook(log_scales):
        return existing
    np.maximum(log_scales, log_scales.max() - _LOG_SCALE_RANGE, out=log_scales)
    # An error in a log scale displaces the splat's edge in proportion to that scale.
    axis_weights = weights[:, None] * np.exp(log_scales - log_scales.max())
    return quantization.quantize_scalars(log_scales, axis_weights)


def _encode_sh_rest(
    gaussians: Gaussians, weights: np.ndarray
) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    """Return the shN section of meta.json, the palette texture (H, W, 3) and the labels (N,)."""
    sh_rest = gaussians.sh.reshape(len(gaussians), -1)[:, 3:]
    entries, labels = quantization.quantize_vectors(sh_rest, weights, MAX_PALETTE_SIZE)
    min_step = _SH_REST_RELATIVE_STEP * float(np.sqrt(np.mean(entries * entries)))
    codebook, codes = quantization.find_existing_codebook(entries) or quantization.quantize_scalars(
        entries, np.bincount(labels, weights)[:, None], min_step
    )
    padded = np.pad(codes, ((0, -len(codes) % PALETTE_COLUMN_COUNT), (0, 0)), "edge")
    section = {
        "count": len(entries),
        "bands": gaussians.sh_degree,
        "codebook": _serialize_codebook(codebook),
    }
    texture = padded.reshape(len(padded) // PALETTE_COLUMN_COUNT, -1, 3)
    return section | _build_files_section("shN_centroids", "shN_labels"), texture, labels


def _compute_signed_log(values: np.ndarray) -> np.ndarray:
    signed_log: np.ndarray = np.copysign(np.log1p(abs(values)), values)
    return signed_log


def _build_files_section(*names: str) -> dict[str, list[str]]:
    return {"files": [f"{name}.webp" for name in names]}


def _serialize_codebook(codebook: np.ndarray) -> list[float]:
    values: list[float] = codebook.astype(float).round(quantization.CODEBOOK_DECIMAL_COUNT).tolist()
    return values
