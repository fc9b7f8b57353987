"""The reader of seed points from a PLY point cloud."""

from pathlib import Path

import numpy as np

from ..core.errors import SplatsmithError
from .capture import DEFAULT_POINT_GRAY


def _convert_colors_to_uint8(colors: np.ndarray) -> np.ndarray:
    """Scale `colors` (N, 3) to uint8 from the range that they use: 0 to 1, 255 or 65535."""
    is_float = colors.dtype.kind == "f"
    colors = np.nan_to_num(colors, posinf=0, neginf=0)
    # Interpolated floats overshoot their range, so a value up to twice the range is clipped.
    max_value = colors.max(initial=0) / (2 if is_float else 1)
    full_scale = 1 if is_float and max_value <= 1 else 255 if max_value <= 255 else 65535
    scaled_colors: np.ndarray = np.rint(colors * (255 / full_scale)).clip(0, 255).astype(np.uint8)
    return scaled_colors


def read_seed_points(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions (N, 3) float64 and the sRGB colours (N, 3) uint8."""
    from ..formats.file_contents import FormatError
    from ..formats.ply_elements import PlyFile

    try:
        vertices = PlyFile(path).read_element("vertex")
        points = np.column_stack([vertices[axis] for axis in "xyz"]).astype(float)
    except FormatError as error:
        raise SplatsmithError(f"{path} {error}.") from None
    except (KeyError, ValueError):
        raise SplatsmithError(
            f"{path} has no readable vertex element with the properties x, y and z."
        ) from None
    for prefix in ("", "diffuse_"):
        names = [prefix + channel for channel in ("red", "green", "blue")]
        if set(names) <= set(vertices.dtype.names or ()):
            colors = np.column_stack([vertices[name] for name in names])
            return points, _convert_colors_to_uint8(colors)
    return points, np.full(points.shape, DEFAULT_POINT_GRAY, np.uint8)
