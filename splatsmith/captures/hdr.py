"""Tone mapping of HDR video, the default on phones, to sRGB (ITU-R BT.2100 and BT.2408)."""

from functools import cache

import numpy as np
from PIL import Image, ImageFilter

from ..core.srgb import convert_linear_to_srgb

PQ, HLG = 16, 18  # Transfer characteristic codes of ITU-T H.273.
_REFERENCE_WHITE_NITS = 203.0  # BT.2408's diffuse white.
# Values above this fraction of reference white are compressed, to preserve highlight detail.
_TONE_MAP_KNEE = 0.6
_BT2020_LUMINANCE_WEIGHTS = (0.2627, 0.6780, 0.0593)
_BT2020_TO_SRGB = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
_LUT_SIZE = 65


def _convert_signal_to_nits(signal: np.ndarray, transfer_characteristic: int) -> np.ndarray:
    """Apply the PQ or HLG EOTF to the BT.2020 `signal` (..., 3), with values in [0, 1]."""
    if transfer_characteristic == PQ:
        power = signal ** (1 / 78.84375)
        ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
        pq_nits: np.ndarray = 10_000 * ratio ** (1 / 0.1593017578125)
        return pq_nits
    log_segment = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene_light = np.where(signal <= 0.5, signal**2 / 3, log_segment)
    hlg_nits: np.ndarray = (
        1000 * (scene_light @ _BT2020_LUMINANCE_WEIGHTS)[..., None] ** 0.2 * scene_light
    )
    return hlg_nits


@cache
def _build_tone_map_lut(transfer_characteristic: int) -> ImageFilter.Color3DLUT:
    signal = np.indices((_LUT_SIZE,) * 3).T / (_LUT_SIZE - 1)  # Red varies fastest.
    linear_rgb = (
        _convert_signal_to_nits(signal, transfer_characteristic)
        @ _BT2020_TO_SRGB.T
        / _REFERENCE_WHITE_NITS
    ).clip(0)
    peak = np.maximum(linear_rgb.max(axis=-1, keepdims=True), _TONE_MAP_KNEE)
    compressed_peak = _TONE_MAP_KNEE + (1 - _TONE_MAP_KNEE) * (peak - _TONE_MAP_KNEE) / (
        peak + 1 - 2 * _TONE_MAP_KNEE
    )
    return ImageFilter.Color3DLUT(
        _LUT_SIZE, convert_linear_to_srgb(linear_rgb * compressed_peak / peak).astype(np.float32)
    )


def apply_tone_mapping(image: Image.Image, transfer_characteristic: int) -> Image.Image:
    """Tone-map a PQ or HLG `image` to sRGB. Any other image is returned unchanged."""
    return (
        image.filter(_build_tone_map_lut(transfer_characteristic))
        if transfer_characteristic in (PQ, HLG)
        else image
    )
