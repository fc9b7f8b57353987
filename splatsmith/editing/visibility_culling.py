"""Conservative frustum and occlusion culling of splats."""

import math
from collections.abc import Iterable

import numpy as np

from ..core import parallel, rotations
from ..core.cameras import Camera
from ..core.gaussians import Gaussians
from ..core.raster_constants import JACOBIAN_MARGIN, MAX_EXTENT_SIGMAS, NEAR_PLANE
from ..formats.packing import transpose_to_planar

_GRID_RESOLUTION = 160  # Cells along the image's longer side.
# A splat is occluded if all cells around it reach this optical depth: a transmittance of 2%.
_OPAQUE_OPTICAL_DEPTH = 4.0
_SAMPLES_PER_CELL, _MAX_SAMPLES_PER_SPLAT = 4, 1 << 16
_LOW_PASS_RADIUS_PIXELS = 2  # Extent that the rasteriser's low-pass filter adds to a splat.
_NORMAL_SAMPLES = np.random.default_rng(0).standard_normal((2, 1 << 16), np.float32)


def compute_visibility_mask(
    gaussians: Gaussians, cameras: Iterable[Camera], use_occlusion: bool
) -> np.ndarray:
    """Return which splats (N,) may be visible to any of `cameras`; uncertain ones are included."""
    axes = rotations.convert_quats_to_matrices(gaussians.quats) * gaussians.scales[:, None]
    axes = np.ascontiguousarray(axes.transpose(1, 2, 0))  # (xyz, 3 axes, N)
    means = transpose_to_planar(gaussians.means)
    is_visible = np.zeros(len(gaussians), bool)

    def find_visible_indices(camera: Camera) -> np.ndarray:
        low_pass_radius = (
            _LOW_PASS_RADIUS_PIXELS * _GRID_RESOLUTION / max(camera.width, camera.height)
        )
        grid_camera = _create_grid_camera(camera)
        parts = parallel.iter_row_chunks(
            lambda rows: _project_and_cull_to_frustum(
                means[:, rows], axes[..., rows], grid_camera, low_pass_radius, rows.start
            ),
            len(is_visible),
            4 * parallel.CHUNK_ROW_COUNT,
        )
        indices: np.ndarray
        indices, footprints = (
            np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)
        )
        if not use_occlusion or not len(indices):
            return indices
        occluder_depths = _compute_occluder_depths(
            footprints, gaussians.opacities[indices], grid_camera
        )
        is_untested = ~is_visible[indices]
        is_unoccluded = _compute_unoccluded_mask(
            footprints.compress(is_untested, axis=1), occluder_depths, low_pass_radius
        )
        visible_indices: np.ndarray = indices[is_untested][is_unoccluded]
        return visible_indices

    for camera in cameras:
        is_visible[find_visible_indices(camera)] = True
    return is_visible


def _create_grid_camera(camera: Camera) -> Camera:
    factor = _GRID_RESOLUTION / max(camera.width, camera.height)
    return camera.resize_viewport(
        math.ceil(camera.width * factor), math.ceil(camera.height * factor)
    )


def _project_and_cull_to_frustum(
    means: np.ndarray,
    axes: np.ndarray,
    grid_camera: Camera,
    low_pass_radius: float,
    start_index: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices (M,) of the splats that overlap the frustum, and their footprints (6, M).

    `means` (3, N) and `axes` (3, 3, N) are in world space. A footprint is u, v, depth, and the
    screen covariance's uu, uv and vv, in grid cells.
    """
    rotation = grid_camera.rotation.astype(np.float32)
    local = np.einsum("ij,jn->in", rotation, means - grid_camera.center.astype(np.float32)[:, None])
    depths = np.maximum(local[2], NEAR_PLANE)
    local_axes = np.einsum("ij,jkn->ikn", rotation, axes)
    centers, rows, is_in_frustum = [], [], local[2] >= NEAR_PLANE
    for axis, (focal, principal_point, image_size) in enumerate(
        (
            (grid_camera.fx, grid_camera.cx, grid_camera.width),
            (grid_camera.fy, grid_camera.cy, grid_camera.height),
        )
    ):
        center = local[axis] / depths * float(focal) + float(principal_point)
        clamped = center.clip(
            -JACOBIAN_MARGIN * image_size, (1 + JACOBIAN_MARGIN) * image_size
        ) - float(principal_point)
        row = (local_axes[axis] * float(focal) - local_axes[2] * clamped) / depths
        extent = MAX_EXTENT_SIGMAS * np.sqrt(np.einsum("kn,kn->n", row, row)) + low_pass_radius
        is_in_frustum &= (center + extent > 0) & (center - extent < image_size)
        centers.append(center)
        rows.append(row)
    products = (np.einsum("kn,kn->n", rows[i], rows[j]) for i, j in ((0, 0), (0, 1), (1, 1)))
    footprints = np.array([*centers, depths, *products]).compress(is_in_frustum, axis=1)
    return start_index + np.flatnonzero(is_in_frustum), footprints


def _compute_occluder_depths(
    footprints: np.ndarray, opacities: np.ndarray, grid_camera: Camera
) -> np.ndarray:
    """Return the depth (H, W) at which each cell becomes opaque, or infinity.

    Each splat's optical depth is distributed over samples of its Gaussian, _SAMPLES_PER_CELL per
    cell.
    """
    order = footprints[2].argsort()
    u, v, depths, uu, uv, vv = footprints.take(order, axis=1)
    area = np.sqrt(np.maximum(uu * vv - uv * uv, 0)) * (2 * np.pi)
    counts = (
        np.ceil(_SAMPLES_PER_CELL * np.maximum(area, np.sqrt(uu + vv) / 2))
        .clip(1, _MAX_SAMPLES_PER_SPLAT)
        .astype(np.intp)
    )
    # The integral of -ln(1 - α) over a splat is the dilogarithm of its opacity times its area.
    alphas = opacities[order]
    sample_optical_depths = alphas * (1 + alphas / 4 + alphas**4 / 3) * np.minimum(area / counts, 1)
    cholesky_uu = np.sqrt(uu) + 1e-20
    cholesky_uv = uv / cholesky_uu
    cholesky_vv = np.sqrt(np.maximum(vv - cholesky_uv * cholesky_uv, 0))
    splat_indices = np.repeat(np.arange(len(u), dtype=np.int32), counts)
    noise_u, noise_v = (np.resize(noise, len(splat_indices)) for noise in _NORMAL_SAMPLES)
    x = u.take(splat_indices) + cholesky_uu.take(splat_indices) * noise_u
    y = (
        v.take(splat_indices)
        + cholesky_uv.take(splat_indices) * noise_u
        + cholesky_vv.take(splat_indices) * noise_v
    )
    is_in_grid = (x >= 0) & (x < grid_camera.width) & (y >= 0) & (y < grid_camera.height)
    cells = y[is_in_grid].astype(np.uint16) * grid_camera.width + x[is_in_grid].astype(np.uint16)
    splat_indices = splat_indices[is_in_grid][cells.argsort(kind="stable")]
    ends = np.bincount(cells, minlength=grid_camera.width * grid_camera.height).cumsum()
    totals = np.concatenate([[0], sample_optical_depths.take(splat_indices).cumsum(dtype=float)])
    last = totals.searchsorted(totals[np.concatenate([[0], ends[:-1]])] + _OPAQUE_OPTICAL_DEPTH) - 1
    occluder_depths = np.full(len(ends), np.inf, np.float32)
    occluder_depths[last < ends] = depths[splat_indices[last[last < ends]]]
    return occluder_depths.reshape(grid_camera.height, grid_camera.width)


def _compute_unoccluded_mask(
    footprints: np.ndarray, occluder_depths: np.ndarray, low_pass_radius: float
) -> np.ndarray:
    """Return which splats (M,) are nearer than `occluder_depths` (H, W) within their extent."""
    u, v, depths, uu, _, vv = footprints
    # Add one cell, because a cell that an edge crosses may be opaque only in part.
    extents = MAX_EXTENT_SIGMAS * np.sqrt(np.maximum(uu, vv)) + low_pass_radius + 1
    levels = np.ceil(np.log2(extents.clip(1, _GRID_RESOLUTION))).astype(np.intp)
    max_depth_pyramid = []  # Level k holds the maximum occluder depth within 2^k cells.
    for level in range(math.ceil(math.log2(_GRID_RESOLUTION)) + 1):
        for axis in (0, 1):
            cell_indices, step = np.arange(occluder_depths.shape[axis]), max(1, 2**level // 2)
            shifted = (
                occluder_depths.take(cell_indices + shift, axis, mode="clip")
                for shift in (-step, 0, step)
            )
            occluder_depths = np.maximum.reduce(list(shifted))
        max_depth_pyramid.append(occluder_depths)
    rows = v.clip(0, occluder_depths.shape[0] - 1).astype(np.intp)
    columns = u.clip(0, occluder_depths.shape[1] - 1).astype(np.intp)
    is_unoccluded: np.ndarray = depths <= np.array(max_depth_pyramid)[levels, rows, columns]
    return is_unoccluded
