"""The kernels' arguments, memory layout and block sizes. Importable without Numba.

The image is divided into tiles of 16 × 16 pixels. A pair is one splat in one tile.
"""

import functools
import inspect
from typing import Annotated, Any, NamedTuple

from ... import columns
from ...math.projection import CameraParameters
from ...model import StepParameters

WARP_SIZE = 32
# The table is stored in groups of 32 splats, column-major within a group, so that loads coalesce.
GROUP_STRIDE = columns.COLUMN_COUNT * WARP_SIZE
TILE_SIZE = 16
RECORD_SIZE = 12  # Floats per splat, in `records` and in `gradient_sums`.

# Indices into `planes`. ∂L/∂pixel overwrites the target; SSIM has three gradients per channel.
RENDERED_PLANE, MASK_PLANE, TARGET_PLANE, SSIM_GRADIENT_PLANE, PLANE_COUNT = 0, 3, 4, 7, 16

# Blocks spread their atomic additions to `totals` over the slots, to reduce contention.
SLOT_COUNT, SLOT_SIZE = 64, 16
GRADIENT_NORM_SUM = 9  # Index of the squared gradient norm in a slot, after `raster.model`'s sums.

RENDER_MODE, EVALUATE_MODE, TRAIN_MODE = range(3)

# A `driver.DeviceBuffer` on the host, and a pointer in a kernel.
type Float32Pointer = Annotated[Any, "float32"]
type Int32Pointer = Annotated[Any, "int32"]
type Int64Pointer = Annotated[Any, "int64"]
type Uint8Pointer = Annotated[Any, "uint8"]


class KernelArguments(NamedTuple):
    """The argument of every rasterisation kernel. `camera` and `step` are passed as float32."""

    table: Float32Pointer
    records: Float32Pointer  # (splat_count, RECORD_SIZE); see `footprint.SplatRecord`.
    gradient_sums: Float32Pointer  # (splat_count, RECORD_SIZE); see `footprint.GradientSums`.
    totals: Float32Pointer  # (SLOT_COUNT, SLOT_SIZE). It and the next three are zeroed per image.
    pair_count: Int64Pointer  # (1,)
    tile_pair_counts: Int32Pointer  # Number of pairs in each tile.
    tile_cursors: Int32Pointer  # Number of keys written so far for each tile.
    tile_offsets: Int32Pointer  # Index of each tile's first key in `sort_keys`.
    sort_keys: Int64Pointer  # For each pair: depth bits << 32 | splat index.
    planes: Float32Pointer  # (PLANE_COUNT, height, width)
    target_image: Int32Pointer  # RGBA8, before downscaling.
    mask: Uint8Pointer
    splat_count: int
    degree: int
    antialiased: int
    key_capacity: int  # Length of `sort_keys`. With more pairs, nothing is rendered or updated.
    width: int
    height: int
    tile_count_x: int
    tile_count_y: int
    target_width: int
    downscale_factor: int
    has_mask: int
    mode: int  # RENDER_MODE, EVALUATE_MODE or TRAIN_MODE
    camera: CameraParameters
    step: StepParameters


class TableCopyArguments(NamedTuple):
    """The argument of the kernels that copy parts of the table."""

    table: Float32Pointer
    buffer: Float32Pointer  # (row_count, column_count), or another table.
    row_indices: Int32Pointer
    row_count: int
    first_column: int
    column_count: int


@functools.cache
def get_field_types(argument_type: type) -> tuple[tuple[str, Any], ...]:
    """Return the (name, annotation) of each field of a kernel's argument class, in order."""
    return tuple(inspect.get_annotations(argument_type).items())


class KernelSpec(NamedTuple):
    module_name: str
    argument_type: type
    threads_per_block: int


KERNELS = {
    "project_splats": KernelSpec("binning", KernelArguments, 128),
    "count_tile_pairs": KernelSpec("binning", KernelArguments, 128),
    "allocate_tile_ranges": KernelSpec("binning", KernelArguments, 128),
    "write_tile_keys": KernelSpec("binning", KernelArguments, 128),
    "sort_tile_keys": KernelSpec("sorting", KernelArguments, 256),
    "blend_tile": KernelSpec("blending", KernelArguments, 128),
    "compute_tile_ssim": KernelSpec("loss", KernelArguments, TILE_SIZE * TILE_SIZE),
    "compute_pixel_gradients": KernelSpec("loss", KernelArguments, TILE_SIZE * TILE_SIZE),
    "blend_tile_backward": KernelSpec("blending", KernelArguments, 128),
    "update_splats": KernelSpec("optimizer_step", KernelArguments, 128),
    "read_columns": KernelSpec("table_copy", TableCopyArguments, 128),
    "write_columns": KernelSpec("table_copy", TableCopyArguments, 128),
    "gather_rows": KernelSpec("table_copy", TableCopyArguments, 128),
    "compute_max_magnitudes": KernelSpec("table_copy", TableCopyArguments, 128),
}
