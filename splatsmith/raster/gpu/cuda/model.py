"""The CUDA backend's host code. A training step is ten launches and one blocking read-back."""

import math
import traceback
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from ....core.cameras import Camera, View
from ...math.projection import CameraParameters
from ...model import BLACK, Color, LossMetrics, SplatModel, StepParameters, validate_view_shape
from . import driver
from . import kernel_layout as layout
from .driver import NULL_BUFFER, DeviceBuffer, PackedArguments
from .kernel_layout import KernelArguments, TableCopyArguments
from .memory import CudaWorkspace

_MAX_PAIR_COUNT = 2**31 - 2**16  # Leaves headroom for the kernels' int32 loop counters.
_INITIAL_PAIRS_PER_SPLAT = 4  # Sizes `sort_keys` until the pair count is known.
_STAGING_FLOAT_COUNT = 1 << 24  # Maximum number of floats in one host-device copy of the table.
_TOTALS_BYTES = 4 * layout.SLOT_COUNT * layout.SLOT_SIZE
_READBACK_DTYPE = np.dtype(
    [("totals", np.float32, (layout.SLOT_COUNT, layout.SLOT_SIZE)), ("pair_count", np.int64)]
)


def _retry_on_oom(method: Callable[..., Any]) -> Any:
    """On MemoryError, release the workspace's buffers and call `method` once more.

    `method` must not modify the model before all its allocations have succeeded.
    """

    @wraps(method)
    def call_with_retry(self: "CudaModel", *arguments: Any, **keyword_arguments: Any) -> Any:
        for is_last_attempt in (False, True):
            try:
                return method(self, *arguments, **keyword_arguments)
            except MemoryError as error:
                traceback.clear_frames(error.__traceback__)  # The frames reference buffers.
                self._workspace.release_buffers()
                if is_last_attempt:
                    raise

    return call_with_retry


class CudaModel(SplatModel):
    def __init__(self, count: int, degree: int, antialiased: bool) -> None:
        super().__init__(count, degree, antialiased)
        self._cuda_device = driver.get_cuda_device()
        self._table = self._cuda_device.clear_buffer(self._allocate_table(count))
        self._workspace = CudaWorkspace(self._cuda_device)

    def _allocate_table(self, splat_count: int) -> DeviceBuffer:
        return self._cuda_device.allocate_buffer(
            4 * layout.GROUP_STRIDE * -(-splat_count // layout.WARP_SIZE)
        )

    def _launch_copy_kernel(self, kernel_name: str, arguments: TableCopyArguments) -> None:
        self._cuda_device.launch_threads(
            kernel_name, PackedArguments(arguments), arguments.row_count
        )

    def _upload_row_indices(self, rows: np.ndarray) -> DeviceBuffer:
        if len(rows) and not 0 <= rows.min() <= rows.max() < self.count:
            raise IndexError(
                f"rows must be in [0, {self.count}), but span [{rows.min()}, {rows.max()}]."
            )
        buffer = self._workspace.reserve_buffer("rows", 4 * len(rows))
        return self._cuda_device.upload_array(rows.astype(np.int32), buffer)

    @staticmethod
    def _split_into_chunks(row_count: int, column_count: int) -> list[slice]:
        """Split the rows into slices of whole groups that fit in the staging buffer."""
        chunk_rows = _STAGING_FLOAT_COUNT // column_count // layout.WARP_SIZE * layout.WARP_SIZE
        return [
            slice(start, min(start + chunk_rows, row_count))
            for start in range(0, row_count, chunk_rows)
        ]

    @_retry_on_oom
    def get_max_magnitudes(self) -> np.ndarray:
        staging_buffer = self._workspace.reserve_buffer("staging", 4 * self.count)
        self._launch_copy_kernel(
            "compute_max_magnitudes",
            TableCopyArguments(self._table, staging_buffer, NULL_BUFFER, self.count, 0, 1),
        )
        return self._cuda_device.download_array(staging_buffer, np.empty(self.count, np.float32))

    @_retry_on_oom
    def read_columns(self, first_column: int, column_count: int) -> np.ndarray:
        values = np.empty((self.count, column_count), np.float32)
        for chunk in self._split_into_chunks(self.count, column_count):
            staging_buffer = self._workspace.reserve_buffer("staging", values[chunk].nbytes)
            table = self._table.slice_from(
                4 * layout.GROUP_STRIDE * (chunk.start // layout.WARP_SIZE)
            )
            arguments = TableCopyArguments(
                table, staging_buffer, NULL_BUFFER, len(values[chunk]), first_column, column_count
            )
            self._launch_copy_kernel("read_columns", arguments)
            self._cuda_device.download_array(staging_buffer, values[chunk])
        return values

    @_retry_on_oom
    def write_columns(
        self, first_column: int, values: np.ndarray, rows: np.ndarray | None = None
    ) -> None:
        rows = np.arange(self.count) if rows is None else rows
        column_count = values.shape[1]
        values = np.broadcast_to(values, (len(rows), column_count))
        for chunk in self._split_into_chunks(len(rows), column_count):
            chunk_values = values[chunk].astype(np.float32, order="C", copy=False)
            staging_buffer = self._cuda_device.upload_array(
                chunk_values, self._workspace.reserve_buffer("staging", chunk_values.nbytes)
            )
            arguments = TableCopyArguments(
                self._table,
                staging_buffer,
                self._upload_row_indices(rows[chunk]),
                len(chunk_values),
                first_column,
                column_count,
            )
            self._launch_copy_kernel("write_columns", arguments)

    @_retry_on_oom
    def gather_rows(self, rows: np.ndarray) -> None:
        table = self._allocate_table(len(rows))
        self._launch_copy_kernel(
            "gather_rows",
            TableCopyArguments(self._table, table, self._upload_row_indices(rows), len(rows), 0, 0),
        )
        self._table, self.count, self.active_count = table, len(rows), len(rows)

    def _create_kernel_arguments(
        self,
        camera: CameraParameters,
        view: View | None,
        step: StepParameters,
        mode: int,
        key_capacity: int,
    ) -> KernelArguments:
        workspace, splat_count = self._workspace, int(self.active_count)
        tile_count_x = -(-camera.width // layout.TILE_SIZE)
        tile_count_y = -(-camera.height // layout.TILE_SIZE)
        plane_count = {
            layout.RENDER_MODE: 4,
            layout.EVALUATE_MODE: layout.SSIM_GRADIENT_PLANE,
            layout.TRAIN_MODE: layout.PLANE_COUNT,
        }[mode]
        accumulators = self._cuda_device.clear_buffer(
            workspace.reserve_buffer(
                "accumulators", _READBACK_DTYPE.itemsize + 8 * tile_count_x * tile_count_y
            )
        )
        tile_pair_counts = accumulators.slice_from(_READBACK_DTYPE.itemsize)
        sort_keys = workspace.reserve_buffer("sort_keys", 8 * key_capacity)
        mask = view.mask if view else None
        return KernelArguments(
            table=self._table,
            records=workspace.reserve_buffer("records", 4 * layout.RECORD_SIZE * splat_count),
            gradient_sums=workspace.reserve_buffer(
                "gradient_sums", 4 * layout.RECORD_SIZE * splat_count
            )
            if mode == layout.TRAIN_MODE
            else NULL_BUFFER,
            totals=accumulators,
            pair_count=accumulators.slice_from(_TOTALS_BYTES),
            tile_pair_counts=tile_pair_counts,
            tile_cursors=tile_pair_counts.slice_from(4 * tile_count_x * tile_count_y),
            tile_offsets=workspace.reserve_buffer("tile_offsets", 4 * tile_count_x * tile_count_y),
            sort_keys=sort_keys,
            planes=workspace.reserve_buffer(
                "planes", 4 * plane_count * camera.width * camera.height
            ),
            target_image=workspace.upload_image("target_image", view.pixels)
            if view
            else NULL_BUFFER,
            mask=NULL_BUFFER if mask is None else workspace.upload_image("mask", mask),
            splat_count=splat_count,
            degree=int(self.degree),
            antialiased=int(self.antialiased),
            key_capacity=min(sort_keys.size // 8, _MAX_PAIR_COUNT),
            width=camera.width,
            height=camera.height,
            tile_count_x=tile_count_x,
            tile_count_y=tile_count_y,
            target_width=view.camera.width if view else 0,
            downscale_factor=int(step.downscale_factor),
            has_mask=int(mask is not None),
            mode=mode,
            camera=camera,
            step=step,
        )

    def _launch_pipeline(self, kernel_arguments: KernelArguments) -> None:
        device, arguments = self._cuda_device, PackedArguments(kernel_arguments)
        tile_grid = (kernel_arguments.tile_count_x, kernel_arguments.tile_count_y)
        device.launch_threads("project_splats", arguments, kernel_arguments.splat_count)
        device.launch_threads("count_tile_pairs", arguments, kernel_arguments.splat_count)
        device.launch_threads("allocate_tile_ranges", arguments, math.prod(tile_grid))
        device.launch_threads("write_tile_keys", arguments, kernel_arguments.splat_count)
        device.launch_grid("sort_tile_keys", arguments, *tile_grid)
        device.launch_grid("blend_tile", arguments, *tile_grid)
        if kernel_arguments.mode != layout.RENDER_MODE:
            device.launch_grid("compute_tile_ssim", arguments, *tile_grid, 3)
        if kernel_arguments.mode == layout.TRAIN_MODE:
            device.launch_grid("compute_pixel_gradients", arguments, *tile_grid, 3)
            device.launch_grid("blend_tile_backward", arguments, *tile_grid)
            device.launch_threads("update_splats", arguments, kernel_arguments.splat_count)

    @_retry_on_oom
    def _run_pipeline(
        self, camera: CameraParameters, view: View | None, step: StepParameters, mode: int
    ) -> tuple[DeviceBuffer, np.ndarray]:
        """Run the kernels of `mode`. Return the planes and the totals (SLOT_SIZE,).

        An overflow of `sort_keys` is detected only at the read-back. The kernels then leave the
        table unchanged, and the pipeline runs again with a larger buffer.
        """
        key_capacity = _INITIAL_PAIRS_PER_SPLAT * int(self.active_count)
        while True:
            arguments = self._create_kernel_arguments(camera, view, step, mode, key_capacity)
            self._launch_pipeline(arguments)
            readback = self._cuda_device.download_array(
                arguments.totals, np.empty(1, _READBACK_DTYPE)
            )[0]
            if readback["pair_count"] <= arguments.key_capacity:
                return arguments.planes, readback["totals"].sum(axis=0, dtype=float)
            if readback["pair_count"] > _MAX_PAIR_COUNT:
                raise MemoryError(
                    f"Too many splats cover this image: {readback['pair_count']:,} splat-tile "
                    f"pairs exceed {_MAX_PAIR_COUNT:,}. Reduce the image size or the splat count."
                )
            key_capacity = int(readback["pair_count"])
            del arguments  # Frees the old key buffer before the larger one is allocated.

    def render_image(self, camera: Camera) -> np.ndarray:
        planes, _ = self._run_pipeline(
            CameraParameters.create_from_camera(camera), None, StepParameters(), layout.RENDER_MODE
        )
        image_planes = np.empty((4, camera.height, camera.width), np.float32)
        return np.stack(list(self._cuda_device.download_array(planes, image_planes)), axis=-1)

    def _compute_loss_metrics(self, view: View, step: StepParameters, mode: int) -> LossMetrics:
        validate_view_shape(view)
        camera = CameraParameters.create_from_camera(view.camera, step.downscale_factor)
        _, totals = self._run_pipeline(camera, view, step, mode)
        return LossMetrics.create_from_means(
            totals / (camera.width * camera.height), math.sqrt(totals[layout.GRADIENT_NORM_SUM])
        )

    def evaluate_view(self, view: View, background: Color = BLACK) -> LossMetrics:
        return self._compute_loss_metrics(
            view, StepParameters(background=background), layout.EVALUATE_MODE
        )

    def train_step(self, view: View, step: StepParameters) -> LossMetrics:
        return self._compute_loss_metrics(view, step, layout.TRAIN_MODE)
