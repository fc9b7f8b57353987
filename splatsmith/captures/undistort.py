"""Undistortion: bicubic resampling of a photo to a pinhole camera."""

from dataclasses import astuple, replace
from functools import lru_cache

import numba
import numpy as np

from ..core.cameras import Camera
from .lens_distortion import EQUIRECTANGULAR_MODEL, LensDistortion

# Nodes per side of the grid on which the distortion is evaluated, then interpolated bilinearly.
_GRID_NODE_COUNT = 129


@numba.njit(inline="always")
def _compute_catmull_rom_weights(t: np.float32) -> tuple[np.float32, ...]:
    """Return the four Catmull-Rom weights. Bilinear sampling would blur the training targets."""
    half, one = np.float32(0.5), np.float32(1)
    s = one - t
    first, last = -half * t * s * s, -half * s * t * t
    return first, s - first - first + last, t - last - last + first, last


@numba.njit(nogil=True, cache=True, fastmath=True)
def _resample_bicubic(source: np.ndarray, grid: np.ndarray, out: np.ndarray) -> None:
    """Resample premultiplied RGBA `source` (h, w, 4) into `out` (H, W, 4), both uint8.

    `grid` (n, m, 2) has normalised source coordinates at nodes that are evenly spaced from edge to
    edge of `out`.
    """
    height, width = out.shape[:2]
    source_height, source_width = source.shape[:2]
    packed = source.reshape(-1).view(np.uint32)
    grid_row = np.empty(grid.shape[1:], np.float32)
    nodes_per_pixel = np.float32((grid.shape[1] - 1) / width)
    for y in range(height):
        grid_y = (y + 0.5) * (grid.shape[0] - 1) / height
        node = int(grid_y)
        for i in range(grid.shape[1]):
            for axis, size in enumerate((source_width, source_height)):
                above, below = grid[node, i, axis], grid[node + 1, i, axis]
                grid_row[i, axis] = (above + (below - above) * (grid_y - node)) * size - 0.5
        for x in range(width):
            grid_x = (np.float32(x) + np.float32(0.5)) * nodes_per_pixel
            i = int(grid_x)
            t = grid_x - np.float32(i)
            u = grid_row[i, 0] + (grid_row[i + 1, 0] - grid_row[i, 0]) * t
            v = grid_row[i, 1] + (grid_row[i + 1, 1] - grid_row[i, 1]) * t
            left, top = np.floor(u), np.floor(v)
            horizontal, vertical = (
                _compute_catmull_rom_weights(u - left),
                _compute_catmull_rom_weights(v - top),
            )
            red = green = blue = alpha = np.float32(0.5)
            for j in range(4):
                row = min(max(int(top) + j - 1, 0), source_height - 1) * source_width
                for k in range(4):
                    pixel = packed[
                        np.uint64(row + min(max(int(left) + k - 1, 0), source_width - 1))
                    ]
                    weight = vertical[j] * horizontal[k]
                    red += weight * np.float32(pixel & 255)
                    green += weight * np.float32(pixel >> 8 & 255)
                    blue += weight * np.float32(pixel >> 16 & 255)
                    alpha += weight * np.float32(pixel >> 24)
            clamped_alpha = min(max(int(alpha), 0), 255)  # RGB is premultiplied by alpha.
            out[y, x, 0] = min(max(int(red), 0), clamped_alpha)
            out[y, x, 1] = min(max(int(green), 0), clamped_alpha)
            out[y, x, 2] = min(max(int(blue), 0), clamped_alpha)
            out[y, x, 3] = clamped_alpha


@lru_cache(maxsize=8)
def _build_undistortion_map(lens: LensDistortion, *intrinsics: float) -> tuple[Camera, np.ndarray]:
    camera = Camera(np.eye(4), *intrinsics)  # type: ignore[arg-type]
    pinhole = lens.compute_undistorted_camera(camera)
    # Longitude is discontinuous at a panorama's seam and poles, so each pixel gets its own node.
    is_panorama = lens.model == EQUIRECTANGULAR_MODEL
    node_positions = np.linspace(
        0, 1, 2 * camera.width + 1 if is_panorama else _GRID_NODE_COUNT, dtype=np.float32
    )
    x = (node_positions * camera.width - pinhole.cx) / pinhole.fx
    y = (node_positions * camera.height - pinhole.cy) / pinhole.fy
    u, v = lens.project_to_pixels(camera, *np.meshgrid(x, y))
    grid = np.stack([u / camera.width, v / camera.height], axis=-1)
    return pinhole, np.nan_to_num(grid).clip(-1, 2).astype(np.float32)


def undistort_image(
    pixels: np.ndarray, camera: Camera, lens: LensDistortion
) -> tuple[np.ndarray, Camera]:
    """Undistort uint8 `pixels` (h, w, 4) to `camera`'s size. Also returns the pinhole camera."""
    pinhole, grid = _build_undistortion_map(lens, *astuple(camera)[1:])
    out = np.empty((camera.height, camera.width, 4), np.uint8)
    _resample_bicubic(pixels, grid, out)
    return out, replace(pinhole, world_to_camera=camera.world_to_camera)
