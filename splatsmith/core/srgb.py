"""The sRGB transfer function and its inverse."""

import numpy as np

LINEAR_SEGMENT_THRESHOLD = 0.0031308  # The encoding is linear below this linear value.


def convert_linear_to_srgb(linear: np.ndarray) -> np.ndarray:
    curve = 1.055 * np.maximum(linear, LINEAR_SEGMENT_THRESHOLD) ** (1 / 2.4) - 0.055
    encoded: np.ndarray = np.where(linear < LINEAR_SEGMENT_THRESHOLD, 12.92 * linear, curve)
    return encoded


def convert_srgb_to_linear(encoded: np.ndarray) -> np.ndarray:
    linear: np.ndarray = np.where(
        encoded < 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4
    )
    return linear
