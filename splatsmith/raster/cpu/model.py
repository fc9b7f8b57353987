"""The CPU backend. Its table is stored in groups of 16 splats, one SIMD vector per column."""

import math

import numpy as np

from ...core import parallel
from ...core.cameras import Camera, View
from ...core.gaussians import Gaussians
from .. import columns
from ..math.projection import CameraParameters
from ..model import (
    BLACK,
    SSIM_LOSS_SUM,
    Color,
    LossMetrics,
    SplatModel,
    StepParameters,
    validate_view_shape,
)
from . import pipeline, thread_pool
from .binning import GROUP_STRIDE
from .frame_buffers import (
    PLANE_COUNT,
    PLANE_PADDING,
    RENDERED_PLANE,
    CpuFrameBuffers,
    CpuFrameLayout,
    CpuWorkspace,
)
from .simd import SIMD_WIDTH
from .simd_memory import allocate_aligned_zeros

_MAX_PAIR_COUNT = 2**31 - 1
_EMPTY_IMAGE, _EMPTY_MASK = np.zeros((0, 0, 4), np.uint8), np.zeros((0, 0), np.uint8)


def _allocate_table(splat_count: int) -> np.ndarray:
    return allocate_aligned_zeros(-(-splat_count // SIMD_WIDTH) * GROUP_STRIDE)


def _create_read_only_view(array: np.ndarray) -> np.ndarray:
    """Return a contiguous read-only view, so that Numba compiles for a single array type."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def _copy_rows_to_groups(groups: np.ndarray, values: np.ndarray) -> None:
    """Copy `values` (N, column_count) to the start of `groups` (G, 16, column_count)."""
    full_group_count, remainder = divmod(len(values), SIMD_WIDTH)
    groups[:full_group_count] = values[: full_group_count * SIMD_WIDTH].reshape(
        full_group_count, SIMD_WIDTH, values.shape[1]
    )
    groups[full_group_count : full_group_count + 1, :remainder] = values[
        full_group_count * SIMD_WIDTH :
    ]


class CpuModel(SplatModel):
    def __init__(self, count: int, degree: int, antialiased: bool) -> None:
        super().__init__(count, degree, antialiased)
        self._table = _allocate_table(count)
        self._workspace = CpuWorkspace(thread_pool.THREAD_COUNT)

    def _get_column_view(self, first_column: int, column_count: int) -> np.ndarray:
        """Return a view (groups, 16, column_count) of the table."""
        groups = self._table.reshape(-1, columns.COLUMN_COUNT, SIMD_WIDTH)
        return groups[:, first_column : first_column + column_count].transpose(0, 2, 1)

    def get_max_magnitudes(self) -> np.ndarray:
        parameters = self._get_column_view(0, columns.PARAMETER_COUNT)
        magnitudes: np.ndarray = np.maximum(parameters.max(axis=2), -parameters.min(axis=2))
        return magnitudes.ravel()[: self.count]

    def read_columns(self, first_column: int, column_count: int) -> np.ndarray:
        return (
            self._get_column_view(first_column, column_count)
            .copy()
            .reshape(-1, column_count)[: self.count]
        )

    def write_columns(
        self, first_column: int, values: np.ndarray, rows: np.ndarray | None = None
    ) -> None:
        target = self._get_column_view(first_column, values.shape[1])
        if rows is not None:
            target[rows // SIMD_WIDTH, rows % SIMD_WIDTH] = values
            return
        _copy_rows_to_groups(target, values)

    def _load_gaussians(self, gaussians: Gaussians) -> None:
        def load_chunk(rows: slice) -> None:
            values = columns.pack_gaussians(gaussians[rows])
            _copy_rows_to_groups(
                self._get_column_view(0, values.shape[1])[rows.start // SIMD_WIDTH :], values
            )

        parallel.map_row_chunks(load_chunk, self.count, 512 * SIMD_WIDTH)

    def gather_rows(self, rows: np.ndarray) -> None:
        table = _allocate_table(len(rows))
        thread_pool.run_kernel(
            pipeline.gather_rows, self._table, _create_read_only_view(rows.astype(np.int64)), table
        )
        self._table, self.count, self.active_count = table, len(rows), len(rows)

    def _run_pipeline(
        self,
        camera: CameraParameters,
        pixels: np.ndarray,
        mask: np.ndarray | None,
        step: StepParameters,
        end_stage: int,
    ) -> tuple[CpuFrameBuffers, CpuFrameLayout]:
        """Run the stages before `end_stage`, retrying with larger buffers if the pairs overflow."""
        layout = CpuFrameLayout.create_for_camera(
            int(self.active_count), int(self.degree), bool(self.antialiased), camera
        )
        target_image = _create_read_only_view(pixels).view(np.uint32)[..., 0]
        arguments = (
            layout,
            camera,
            target_image,
            _create_read_only_view(_EMPTY_MASK if mask is None else mask),
            step,
            end_stage,
        )
        while True:
            buffers = self._workspace.reserve_frame_buffers(
                layout, is_training=end_stage == pipeline.TRAIN_END_STAGE
            )
            if thread_pool.run_kernel(pipeline.run_pipeline, self._table, buffers, *arguments):
                return buffers, layout
            self._workspace.pair_capacity = int(buffers.tile_offsets[-1]) * 5 // 4
            if self._workspace.pair_capacity > _MAX_PAIR_COUNT:
                raise MemoryError(
                    f"Too many splats overlap the {camera.width} × {camera.height} image: "
                    f"pair_capacity={self._workspace.pair_capacity:,} exceeds "
                    f"{_MAX_PAIR_COUNT:,}. Reduce the splat count or the image size."
                )

    def render_image(self, camera: Camera) -> np.ndarray:
        buffers, layout = self._run_pipeline(
            CameraParameters.create_from_camera(camera),
            _EMPTY_IMAGE,
            None,
            StepParameters(),
            pipeline.RENDER_END_STAGE,
        )
        planes = buffers.planes.reshape(PLANE_COUNT, -1, layout.row_stride)[
            :, PLANE_PADDING:, PLANE_PADDING:
        ]
        *color, transmittance = planes[
            RENDERED_PLANE : RENDERED_PLANE + 4,
            : camera.height,
            : camera.width,
        ]
        return np.stack([*color, 1 - np.abs(transmittance)], axis=-1)

    def _compute_loss_metrics(
        self, view: View, step: StepParameters, end_stage: int
    ) -> LossMetrics:
        validate_view_shape(view)
        camera = CameraParameters.create_from_camera(view.camera, step.downscale_factor)
        buffers, _ = self._run_pipeline(camera, view.pixels, view.mask, step, end_stage)
        sums = buffers.tile_loss_sums.reshape(-1, SIMD_WIDTH)[:, : SSIM_LOSS_SUM + 1].sum(
            axis=0, dtype=float
        )
        gradient_norm = (
            math.sqrt(buffers.chunk_squared_norms.sum())
            if end_stage == pipeline.TRAIN_END_STAGE
            else 0.0
        )
        return LossMetrics.create_from_means(sums / (camera.width * camera.height), gradient_norm)

    def evaluate_view(self, view: View, background: Color = BLACK) -> LossMetrics:
        return self._compute_loss_metrics(
            view, StepParameters(background=background), pipeline.EVALUATE_END_STAGE
        )

    def train_step(self, view: View, step: StepParameters) -> LossMetrics:
        return self._compute_loss_metrics(view, step, pipeline.TRAIN_END_STAGE)
