"""The thread pool's kernel entry points: the render and training pipeline, and the row gather."""

import numpy as np

from .. import columns
from ..math.projection import CameraParameters
from ..model import StepParameters
from .binning import (
    GROUP_STRIDE,
    allocate_tile_ranges,
    project_chunk,
    sort_by_depth,
    write_chunk_keys,
)
from .blending import blend_tile, blend_tile_backward
from .frame_buffers import CpuFrameBuffers, CpuFrameLayout, get_tile_origin
from .jit import compile_kernel, jit_function, jit_inline
from .loss import (
    compute_pixel_errors,
    compute_pixel_gradients,
    compute_tile_ssim,
    store_rendered_tile,
)
from .optimizer_step import update_chunk
from .simd import SIMD_WIDTH
from .simd_memory import load_scalar
from .thread_pool import claim_task, finish_task

# The stages, in order. `run_pipeline` runs those before `end_stage`.
(
    _PROJECT_STAGE,
    _ALLOCATE_STAGE,
    _BIN_STAGE,
    _BLEND_STAGE,
    _SSIM_STAGE,
    _BLEND_BACKWARD_STAGE,
    _UPDATE_STAGE,
) = range(7)
RENDER_END_STAGE = _SSIM_STAGE
EVALUATE_END_STAGE = _BLEND_BACKWARD_STAGE
TRAIN_END_STAGE = _UPDATE_STAGE + 1
_GROUPS_PER_COPY_TASK = 64


@jit_inline
def _get_in_bounds_block_mask(layout: CpuFrameLayout, camera: CameraParameters, tile: int) -> int:
    left, top, _ = get_tile_origin(layout, tile)
    mask = 0
    for row in range(min(8, (camera.height - top + 3) // 4)):
        mask |= ((1 << min(8, (camera.width - left + 3) // 4)) - 1) << 8 * row
    return mask


@compile_kernel
def run_pipeline(
    task_counters: np.ndarray,
    thread_index: int,
    table: np.ndarray,
    buffers: CpuFrameBuffers,
    layout: CpuFrameLayout,
    camera: CameraParameters,
    target_image: np.ndarray,
    mask: np.ndarray,
    step: StepParameters,
    end_stage: int,
) -> bool:
    """Run the stages before `end_stage`; return False, with `table` unchanged, on pair overflow."""
    tile_count, scratch = layout.tile_count_x * layout.tile_count_y, buffers.scratch[thread_index]
    for stage in range(end_stage):
        task_count = (
            1
            if stage == _ALLOCATE_STAGE
            else tile_count
            if _BLEND_STAGE <= stage <= _BLEND_BACKWARD_STAGE
            else layout.chunk_count
        )
        if stage == _BIN_STAGE and buffers.tile_offsets[tile_count] > len(buffers.sort_keys):
            return False
        task = claim_task(task_counters, thread_index, stage, task_count)
        while task >= 0:
            if stage == _PROJECT_STAGE:
                project_chunk(table, buffers, layout, camera, step.exposure_gain, task)
            elif stage == _ALLOCATE_STAGE:
                allocate_tile_ranges(buffers)
            elif stage == _BIN_STAGE:
                write_chunk_keys(buffers, layout, task)
            elif stage == _BLEND_STAGE:
                first_pair, end_pair = buffers.tile_offsets[task], buffers.tile_offsets[task + 1]
                sort_by_depth(
                    buffers.sort_keys[first_pair:end_pair],
                    buffers.block_masks[first_pair:end_pair],
                    buffers.radix_histograms[thread_index],
                )
                blend_tile(
                    buffers, layout, task, scratch, _get_in_bounds_block_mask(layout, camera, task)
                )
                store_rendered_tile(buffers, layout, task, scratch)
                if end_stage != RENDER_END_STAGE:
                    max_color = 1.0 if end_stage == EVALUATE_END_STAGE else np.inf
                    compute_pixel_errors(
                        buffers, layout, camera, target_image, mask, step, max_color, task
                    )
            elif stage == _SSIM_STAGE:
                compute_tile_ssim(buffers, layout, camera, task, scratch)
            elif stage == _UPDATE_STAGE:
                update_chunk(table, buffers, layout, camera, step, task, scratch)
            elif buffers.tile_offsets[task + 1] > buffers.tile_offsets[task]:
                compute_pixel_gradients(buffers, layout, camera, step, task, scratch)
                blend_tile_backward(buffers, layout, task, scratch)
            task = finish_task(task_counters, thread_index, stage, task_count)
    return True


@jit_function
def _gather_group(source: np.ndarray, rows: np.ndarray, target: np.ndarray, group: int) -> None:
    for lane in range(min(SIMD_WIDTH, len(rows) - group * SIMD_WIDTH)):
        row = load_scalar(rows, group * SIMD_WIDTH + lane)
        source_offset = (row >> 4) * GROUP_STRIDE + (row & 15)
        for column in range(columns.COLUMN_COUNT):
            target_offset = np.uint64(group * GROUP_STRIDE + column * SIMD_WIDTH + lane)
            target[target_offset] = load_scalar(source, source_offset + column * SIMD_WIDTH)


@compile_kernel
def gather_rows(
    task_counters: np.ndarray,
    thread_index: int,
    source: np.ndarray,
    rows: np.ndarray,
    target: np.ndarray,
) -> None:
    """Copy the `rows` of the table `source` to consecutive rows of `target`."""
    group_count = (len(rows) + SIMD_WIDTH - 1) // SIMD_WIDTH
    task_count = (group_count + _GROUPS_PER_COPY_TASK - 1) // _GROUPS_PER_COPY_TASK
    task = claim_task(task_counters, thread_index, 0, task_count)
    while task >= 0:
        for group in range(
            task * _GROUPS_PER_COPY_TASK, min((task + 1) * _GROUPS_PER_COPY_TASK, group_count)
        ):
            _gather_group(source, rows, target, group)
        task = finish_task(task_counters, thread_index, 0, task_count)
