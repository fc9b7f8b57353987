"""Conversion between coordinate systems with different up axes."""

import numpy as np

# Rotations from a file's coordinates to Blender's, by the file's up axis. Each maps the side that
# web viewers show first to the side that Blender's front view shows.
_ROTATIONS_TO_BLENDER = {
    "-Y": ((-1, 0, 0), (0, 0, -1), (0, -1, 0)),
    "Y": ((1, 0, 0), (0, 0, -1), (0, 1, 0)),
    "Z": ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
    "-Z": ((1, 0, 0), (0, -1, 0), (0, 0, -1)),
    "X": ((0, 0, -1), (0, 1, 0), (1, 0, 0)),
    "-X": ((0, 0, 1), (0, 1, 0), (-1, 0, 0)),
}
UP_AXES = tuple(_ROTATIONS_TO_BLENDER)
BLENDER_UP_AXIS = "Z"


def compute_axis_conversion(source_up_axis: str, target_up_axis: str) -> np.ndarray:
    """Return the rotation (4, 4) from `source_up_axis` to `target_up_axis` coordinates."""
    matrix = np.eye(4)
    matrix[:3, :3] = (
        np.transpose(_ROTATIONS_TO_BLENDER[target_up_axis]) @ _ROTATIONS_TO_BLENDER[source_up_axis]
    )
    return matrix


def get_up_vector(up_axis: str) -> np.ndarray:
    """Return the unit vector (3,) along `up_axis`."""
    return np.array(_ROTATIONS_TO_BLENDER[up_axis][2], float)


def find_nearest_up_axis(up_vector: np.ndarray) -> str:
    """Return the element of UP_AXES with the smallest angle to `up_vector` (3,)."""
    return max(UP_AXES, key=lambda up_axis: get_up_vector(up_axis) @ up_vector)
