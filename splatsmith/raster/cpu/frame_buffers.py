"""The buffers that the pipeline stages share, and their memory layout.

The image is divided into tiles of 32 × 32 pixels, and a tile into 64 blocks of 4 × 4, each one SIMD
vector. A pair is one splat in one tile; its 64-bit mask marks the blocks that it overlaps.
"""

from typing import NamedTuple

import numpy as np

from ..math.projection import CameraParameters
from .jit import jit_inline
from .simd import SIMD_WIDTH
from .simd_memory import allocate_aligned_zeros

TILE_SIZE = 32
BLOCKS_PER_TILE = 64
PLANE_PADDING = 8  # Zero padding around each plane, in pixels, for the SSIM window.

# A splat's record, one vector. EX, EY and FY are scaled so that α = 2^(LOG_OPACITY − e² − f²).
(
    RECORD_X,
    RECORD_Y,
    RECORD_EX,
    RECORD_EY,
    RECORD_FY,
    RECORD_LOG_OPACITY,
    RECORD_RED,
    RECORD_GREEN,
    RECORD_BLUE,
    RECORD_DEPTH,
    RECORD_TILE_X,
    RECORD_TILE_Y,
    RECORD_TILE_COUNT_X,
    RECORD_TILE_COUNT_Y,
) = range(14)
# int32: index of the splat's first pair; its tiles follow in row-major order.
RECORD_FIRST_PAIR = 14

# A pair's sums over its pixels, one vector, with p = α·∂L/∂α. See `blend_tile_backward`.
(
    PAIR_P,
    PAIR_PE,
    PAIR_PF,
    PAIR_PEE,
    PAIR_PEF,
    PAIR_PFF,
    PAIR_GRAD_RED,
    PAIR_GRAD_GREEN,
    PAIR_GRAD_BLUE,
    PAIR_SCREEN_GRADIENT,
    PAIR_BLEND_WEIGHT,
    PAIR_SENSITIVITY,
) = range(12)

# First index of each group of image planes: rendered RGB and transmittance, target RGB, the mask,
# and SSIM's three derivatives for each channel.
RENDERED_PLANE, TARGET_PLANE, MASK_PLANE, SSIM_GRADIENT_PLANE, PLANE_COUNT = 0, 4, 7, 8, 17


SCRATCH_SIZE = 16384  # Floats per thread.
RADIX_BUCKET_COUNT = 2048  # Histogram buckets per thread.


class CpuFrameBuffers(NamedTuple):
    records: np.ndarray  # float32, one vector per splat
    records_int32: np.ndarray  # The same memory as int32.
    visibility_masks: np.ndarray  # int32 per group of 16 splats: one bit per visible splat
    tile_cursors: np.ndarray  # int32 (chunks, tiles): pair counts, then write cursors
    chunk_pair_offsets: np.ndarray  # int64 (chunks + 1): pair counts, then their prefix sum
    tile_offsets: np.ndarray  # int64 (tiles + 1): each tile's first pair
    sort_keys: np.ndarray  # int64 per pair: depth bits << 32 | splat index
    block_masks: np.ndarray  # int64 per pair
    pair_gradients: np.ndarray  # float32, one vector per pair, in splat order
    planes: np.ndarray  # float32 (PLANE_COUNT, rows, row_stride), flattened
    tile_loss_sums: np.ndarray  # float32, one vector per tile
    chunk_squared_norms: np.ndarray  # float32 per chunk: squared L2 norm of the gradient
    scratch: np.ndarray  # float32 (threads, SCRATCH_SIZE)
    radix_histograms: np.ndarray  # int32 (threads, RADIX_BUCKET_COUNT)


class CpuFrameLayout(NamedTuple):
    splat_count: int
    degree: int
    antialiased: bool
    chunk_count: int  # Each chunk is one task of the per-splat stages.
    groups_per_chunk: int  # Groups of 16 splats in a chunk.
    tile_count_x: int
    tile_count_y: int
    row_stride: int  # Floats in a plane's row.
    plane_stride: int  # Floats in a plane.

    @classmethod
    def create_for_camera(
        cls, splat_count: int, degree: int, antialiased: bool, camera: CameraParameters
    ) -> "CpuFrameLayout":
        group_count = -(-splat_count // SIMD_WIDTH)
        groups_per_chunk = max(32, -(-group_count // 128))
        tile_count_x, tile_count_y = -(-camera.width // TILE_SIZE), -(-camera.height // TILE_SIZE)
        row_stride = tile_count_x * TILE_SIZE + 2 * PLANE_PADDING
        plane_stride = row_stride * (tile_count_y * TILE_SIZE + 2 * PLANE_PADDING + 1)
        chunk_count = -(-group_count // groups_per_chunk)
        return cls(
            splat_count,
            degree,
            antialiased,
            chunk_count,
            groups_per_chunk,
            tile_count_x,
            tile_count_y,
            row_stride,
            plane_stride,
        )


@jit_inline
def get_group_range(layout: CpuFrameLayout, chunk: int) -> tuple[int, int]:
    """Return the half-open range of the 16-splat groups in `chunk`."""
    first_group = chunk * layout.groups_per_chunk
    return first_group, min(
        first_group + layout.groups_per_chunk, (layout.splat_count + SIMD_WIDTH - 1) // SIMD_WIDTH
    )


@jit_inline
def get_tile_origin(layout: CpuFrameLayout, tile: int) -> tuple[int, int, int]:
    """Return the x and y of a tile's top-left pixel, and that pixel's offset in plane 0."""
    x, y = tile % layout.tile_count_x * TILE_SIZE, tile // layout.tile_count_x * TILE_SIZE
    return x, y, (y + PLANE_PADDING) * layout.row_stride + x + PLANE_PADDING


class CpuWorkspace:
    """Reuses the frame buffers across steps, and reallocates those that are too small."""

    def __init__(self, thread_count: int) -> None:
        self._arrays: dict[str, np.ndarray] = {}
        self._scratch = allocate_aligned_zeros(thread_count * SCRATCH_SIZE).reshape(
            thread_count, -1
        )
        self._radix_histograms = np.zeros((thread_count, RADIX_BUCKET_COUNT), np.int32)
        self._plane_strides = (0, 0)
        self.pair_capacity = 1 << 16

    def _reserve_array(self, name: str, count: int, dtype: type = np.float32) -> np.ndarray:
        if name not in self._arrays or len(self._arrays[name]) < count:
            self._arrays[name] = allocate_aligned_zeros(count + count // 4, dtype)
        return self._arrays[name][:count]

    def reserve_frame_buffers(self, layout: CpuFrameLayout, is_training: bool) -> CpuFrameBuffers:
        tile_count = layout.tile_count_x * layout.tile_count_y
        group_count = -(-layout.splat_count // SIMD_WIDTH)
        records = self._reserve_array("records", group_count * SIMD_WIDTH * SIMD_WIDTH)
        planes = self._reserve_array("planes", PLANE_COUNT * layout.plane_stride)
        if self._plane_strides not in ((0, 0), (layout.row_stride, layout.plane_stride)):
            planes.fill(0)  # The padding is now at different offsets.
        self._plane_strides = (layout.row_stride, layout.plane_stride)
        return CpuFrameBuffers(
            records,
            records.view(np.int32),
            self._reserve_array("visibility_masks", group_count, np.int32),
            self._reserve_array("tile_cursors", layout.chunk_count * tile_count, np.int32).reshape(
                layout.chunk_count, tile_count
            ),
            self._reserve_array("chunk_pair_offsets", layout.chunk_count + 1, np.int64),
            self._reserve_array("tile_offsets", tile_count + 1, np.int64),
            self._reserve_array("sort_keys", self.pair_capacity, np.int64),
            self._reserve_array("block_masks", self.pair_capacity, np.int64),
            self._reserve_array("pair_gradients", self.pair_capacity * SIMD_WIDTH * is_training),
            planes,
            self._reserve_array("tile_loss_sums", tile_count * SIMD_WIDTH),
            self._reserve_array("chunk_squared_norms", layout.chunk_count),
            self._scratch,
            self._radix_histograms,
        )
