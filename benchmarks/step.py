"""Time a CPU training step and its stages, and compare it with a lower bound.

    python benchmarks/step.py SPLATS CAPTURE

NUMBA_NUM_THREADS sets the thread count. To measure AVX2, set NUMBA_CPU_NAME=haswell and
NUMBA_CPU_FEATURES=+avx2,+fma.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numba
import numpy as np

from splatsmith import captures, formats
from splatsmith.captures.view_loading import load_views
from splatsmith.raster import columns
from splatsmith.raster.cpu import pipeline, simd, simd_memory, thread_pool
from splatsmith.raster.cpu.model import CpuModel
from splatsmith.raster.math.projection import CameraParameters
from splatsmith.raster.model import StepParameters
from splatsmith.training.normalization import NormalizedSpace, compute_morton_order

# Vector operations in the inner loops: forward and backward for a block of 16 pairs of a pixel and
# a splat, and SSIM's seven blurs and the loss for 16 pixels.
OPERATIONS_PER_BLOCK, OPERATIONS_PER_16_PIXELS = 26 + 52, 3 * (7 * 22 + 40)
STAGE_END_INDICES = {
    "project and bin": pipeline._BLEND_STAGE,
    "sort and blend": pipeline.RENDER_END_STAGE,
    "SSIM": pipeline.EVALUATE_END_STAGE,
    "backward and Adam": pipeline.TRAIN_END_STAGE,
}


@numba.njit
def run_fma_loop(values, iteration_count):
    a = b = c = d = e = f = g = h = simd_memory.load_vector(values, 0)
    k = simd.broadcast_scalar(values[16])
    b, c, d, e, f, g, h = b + 1, c + 2, d + 3, e + 4, f + 5, g + 6, h + 7
    for _ in range(iteration_count):
        a, b, c, d = a * k + k, b * k + k, c * k + k, d * k + k
        e, f, g, h = e * k + k, f * k + k, g * k + k, h * k + k
    return simd.sum_lanes(a + b + c + d + e + f + g + h)


def measure_median_seconds(function, repeat_count=3):
    def measure_once():
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    return float(np.median([measure_once() for _ in range(repeat_count)]))


def main(splats_path, capture_path):
    splats = formats.read_splats(splats_path)
    views = load_views(captures.read_capture(Path(capture_path)).split_train_test(8)[0], None)
    space = NormalizedSpace.fit_to_cameras(views.cameras, splats.means)
    views = [replace(view, camera=space.normalize_camera(view.camera)) for view in views]
    splats = space.normalize_gaussians(splats)
    model = CpuModel.create_from_gaussians(
        splats.convert_to_sh_degree(3)[compute_morton_order(splats.means)]
    )
    # Learning rates of 0 keep the scene fixed; Adam still executes every operation.
    step, counts = StepParameters(), []
    for view in views:
        buffers, _ = model._run_pipeline(
            CameraParameters.create_from_camera(view.camera),
            view.pixels,
            None,
            step,
            pipeline.TRAIN_END_STAGE,
        )
        masks = buffers.block_masks[: buffers.tile_offsets[-1]].view(np.uint64)
        counts.append(
            (len(masks), np.bitwise_count(masks).sum(), np.count_nonzero(buffers.visibility_masks))
        )
    pair_count, block_count, group_count = np.mean(counts, axis=0)

    step_seconds = measure_median_seconds(
        lambda: [model.train_step(view, step) for view in views], 5
    ) / len(views)
    print(
        f"Training step with {len(splats):,} splats on {thread_pool.THREAD_COUNT} thread(s): "
        f"{step_seconds * 1e3:.2f} ms"
    )
    previous_seconds = 0
    for name, end_index in STAGE_END_INDICES.items():

        def run_stages(end_stage=end_index):
            for view in views:
                model._run_pipeline(
                    CameraParameters.create_from_camera(view.camera),
                    view.pixels,
                    None,
                    step,
                    end_stage,
                )

        cumulative_seconds = measure_median_seconds(run_stages) / len(views)
        print(f"  {name}: {(cumulative_seconds - previous_seconds) * 1e3:.2f} ms")
        previous_seconds = cumulative_seconds

    values = np.full(32, 0.5, np.float32)
    table = np.ones((2, model.count * columns.COLUMN_COUNT), "f4")
    seconds_per_operation = measure_median_seconds(lambda: run_fma_loop(values, 10**7)) / 8e7
    seconds_per_byte = (
        measure_median_seconds(lambda: np.copyto(table[0], table[1]), 9) / table.nbytes
    )
    pixel_count = views[0].camera.width * views[0].camera.height
    operation_count = (
        block_count * OPERATIONS_PER_BLOCK + pixel_count / 16 * OPERATIONS_PER_16_PIXELS
    )
    transferred_bytes = (
        64
        * (group_count * (columns.PARAMETER_COUNT + 2 * columns.GRADIENT_HISTORY) + 4 * pair_count)
        + 136 * pixel_count
    )
    lower_bound_seconds = (
        operation_count * seconds_per_operation + transferred_bytes * seconds_per_byte
    ) / thread_pool.THREAD_COUNT
    print(
        f"{16 * block_count / 1e6:.1f} million pixel-splat pairs, "
        f"in {pair_count:,.0f} tile-splat pairs"
    )
    print(
        f"{operation_count / 1e6:.0f} million vector operations "
        f"at {1e-9 / seconds_per_operation:.1f} per nanosecond"
    )
    print(f"{transferred_bytes / 1e6:.0f} MB moved at {1e-9 / seconds_per_byte:.0f} GB/s")
    print(
        f"Lower bound {lower_bound_seconds * 1e3:.2f} ms; "
        f"the step takes {step_seconds / lower_bound_seconds:.2f} times that"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
