"""Sorts the splats of all instances together by view depth, front to back."""

from typing import cast
from weakref import ref

import numpy as np
from gpu.types import GPUTexture

from .instance_table import InstanceTable
from .render_views import RenderView
from .shaders import DENORMAL_BIAS, SPLATS_PER_CHUNK, create_data_texture

_KEY_BLOCK_SIZE = 1 << 15  # Keys are built in blocks that fit in the CPU cache.


def _compute_depth_rows(instance_table: InstanceTable, view: RenderView) -> np.ndarray:
    """Return the rows (I, 4) that map object-space (x, y, z, 1) to view depth, per instance."""
    return cast("np.ndarray", -view.world_to_view[2] @ instance_table.matrices)


def compute_sorted_keys(
    instance_table: InstanceTable, view: RenderView, splat_stride: int
) -> np.ndarray:
    """Return the sorted keys (N, 2) int32 of one splat in `splat_stride`, front to back.

    Column 0 is DENORMAL_BIAS + the splat index; column 1 is the depth as an order-preserving
    integer.
    """
    rows = _compute_depth_rows(instance_table, view).astype(np.float32)
    key_count = sum(
        -(-cloud.splat_count // splat_stride) * instance_count
        for cloud, instance_count in instance_table.cloud_groups
    )
    # Sorting 64-bit keys that embed the index is three times as fast as argsort.
    keys = np.empty((key_count, 2), np.int32)
    key_offset = group_start = 0
    for cloud, instance_count in instance_table.cloud_groups:
        means = cloud.means[:, ::splat_stride]
        instances_per_block = max(1, _KEY_BLOCK_SIZE // means.shape[1])
        for instance_index in range(group_start, group_start + instance_count, instances_per_block):
            block_rows = rows[
                instance_index : min(
                    instance_index + instances_per_block, group_start + instance_count
                )
            ]
            for start in range(0, means.shape[1], _KEY_BLOCK_SIZE):
                with np.errstate(all="ignore"):
                    depths = block_rows[:, :3] @ np.ascontiguousarray(
                        means[:, start : start + _KEY_BLOCK_SIZE]
                    )
                    depths += block_rows[:, 3:]
                bits = depths.view(np.int32).ravel()
                block = keys[key_offset : key_offset + len(bits)]
                block[:, 0] = np.arange(
                    DENORMAL_BIAS + key_offset,
                    DENORMAL_BIAS + key_offset + len(bits),
                    dtype=np.int32,
                )
                # Reverse the order of negative floats.
                block[:, 1] = bits ^ ((bits >> 31) & 0x7FFFFFFF)
                key_offset += len(bits)
        group_start += instance_count
    keys.view(np.int64).ravel().sort()
    return keys


def estimate_depth_range(instance_table: InstanceTable, view: RenderView) -> tuple[float, float]:
    """Return the 1st and 95th percentiles of the depths within the clip range."""
    depth_keys = compute_sorted_keys(
        instance_table, view, max(1, instance_table.splat_count // 10_000)
    )[:, 1]
    depths = (depth_keys ^ ((depth_keys >> 31) & 0x7FFFFFFF)).view(np.float32)
    near, far = view.clip_range
    depths = depths[(depths >= near) & (depths <= far)]
    low, high = np.percentile(depths, (1, 95)) if len(depths) else (0.0, 1.0)
    return low, max(high, low + 1e-3 * abs(low) + 1e-9)


class DepthSorter:
    """One view's sort order on the GPU, which is invariant to panning, zooming and dollying."""

    def __init__(self) -> None:
        self.chunks: list[tuple[GPUTexture, int]] = []  # Front to back: (indices, splat count).
        self.sort_count = 0
        self._cache_key: tuple[object, ...] = ()
        self._depth_rows = np.empty((0, 4))

    def update_order(
        self, instance_table: InstanceTable, view: RenderView, splat_stride: int
    ) -> None:
        cache_key = (
            splat_stride,
            *(
                (ref(cloud), instance_count)
                for cloud, instance_count in instance_table.cloud_groups
            ),
        )
        rows = _compute_depth_rows(instance_table, view)
        rows[:, 3] -= rows[:1, 3]
        # The tolerance only absorbs the rounding of Blender's float32 matrices.
        tolerance = 3e-7 * np.abs(rows[:, :3]).max(initial=0)
        if cache_key == self._cache_key and np.allclose(
            rows, self._depth_rows, rtol=0, atol=tolerance
        ):
            return
        indices = compute_sorted_keys(instance_table, view, splat_stride)[:, 0].view(np.float32)
        chunks = (
            indices[start : start + SPLATS_PER_CHUNK]
            for start in range(0, len(indices), SPLATS_PER_CHUNK)
        )
        self.chunks = [(create_data_texture(chunk), len(chunk)) for chunk in chunks]
        self._cache_key, self._depth_rows = cache_key, rows
        self.sort_count += 1
