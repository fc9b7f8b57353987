"""Validates both CUDA rasterisers, and benchmarks our trainer against plain gsplat.

    python benchmarks/gpu.py

Needs an NVIDIA GPU, and no network, Blender or dataset. Work that would exceed ten minutes,
including gsplat's build, is skipped. The exit status is 1 if a check fails or cannot run.
"""

import argparse
import gc
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]

import numpy as np
import torch
from synthetic_data import create_orbit_cameras

from splatsmith.core import harmonics
from splatsmith.core.cameras import View
from splatsmith.core.errors import SplatsmithError
from splatsmith.core.gaussians import Gaussians
from splatsmith.core.settings import Settings
from splatsmith.install import gsplat_kernels
from splatsmith.pruning.teacher import quantize_to_uint8
from splatsmith.raster import (
    devices,
    selftest,
)
from splatsmith.raster.gpu.cuda import driver
from splatsmith.raster.model import (
    SplatModel,
    StepParameters,
)
from splatsmith.raster.reference import ReferenceModel
from splatsmith.training import (
    evaluation,
    initialization,
)
from splatsmith.training.trainer import Trainer

BUILD_TIMEOUT_SECONDS, TOTAL_TIMEOUT_SECONDS = 380, 570
START_TIME = time.monotonic()


@dataclass(frozen=True)
class GpuBenchmarkConfig:
    device: str = "cuda"
    splat_counts: tuple[int, ...] = (100_000, 1_000_000, 3_000_000)
    step_image_size: tuple[int, int] = (1600, 1064)
    repeat_count: int = 30
    training_image_size: tuple[int, int] = (960, 640)
    training_splat_count: int = 300_000
    training_view_count: int = 96
    presets: tuple[str, ...] = ("draft", "standard")
    splatsmith_step_count: int | None = None
    baseline_step_count: int = 7000
    deadline: float = START_TIME + TOTAL_TIMEOUT_SECONDS

    def get_synchronized_time(self) -> float:
        if self.device == "cuda":
            torch.cuda.synchronize()
        return time.monotonic()

    def measure_peak_memory_gb(self) -> float:
        """Return the peak GPU allocation of torch or our backend since the last call, in GB."""
        if self.device != "cuda":
            return np.nan
        gc.collect()
        cuda_device = driver.get_cuda_device()
        peak = max(torch.cuda.max_memory_allocated(), cuda_device.peak_bytes)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        cuda_device.peak_bytes = cuda_device.allocated_bytes
        return peak / 1e9


def create_sphere_scene(splat_count: int) -> Gaussians:
    """Create 20 textured spheres, whose surface coverage is independent of `splat_count`."""
    rng = np.random.default_rng(0)
    centers, radii = rng.uniform(-0.6, 0.6, (20, 3)), rng.uniform(0.15, 0.35, (20, 1))
    sphere_indices = np.arange(splat_count) * 20 // splat_count
    normals = rng.normal(size=(splat_count, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    means = centers[sphere_indices] + radii[sphere_indices] * normals
    waves = [np.sin(means @ np.random.default_rng(k).normal(size=(3, 3)) * k) for k in (4, 15, 60)]
    sh = np.zeros((splat_count, 16, 3), np.float32)
    sh[:, 0] = harmonics.convert_rgb_to_sh_dc(
        0.5 + 0.15 * (waves[0] + np.sign(waves[1]) + waves[2])
    )
    sh[:, 1:4] = 0.15 * normals[:, :, None]
    x, y, z = normals.T
    quats = np.column_stack([1 + z, -y, x, 0 * z])  # Aligns the shortest axis with the normal.
    scales = 3 / np.sqrt(splat_count) * rng.lognormal(0, 0.4, (splat_count, 3)) * (1, 1, 0.1)
    arrays = (means, quats, scales, rng.uniform(0.2, 0.95, splat_count), sh)
    return Gaussians(*(array.astype(np.float32) for array in arrays))


def render_orbit_views(
    splats: Gaussians, model_class: type[SplatModel], view_count: int, image_size: tuple[int, int]
) -> list[View]:
    model, views = model_class.create_from_gaussians(splats), []
    for camera in create_orbit_cameras(view_count, *image_size):
        pixels = quantize_to_uint8(model.render_image(camera))
        pixels[..., 3] = 255
        views.append(View("synthetic", camera, pixels))
    return views


def check_rasterizer(rasterizer: str) -> devices.RasterDevice | None:
    """Print the errors of each self-test case. Return the device if the self-test passes."""
    device, self_test_result = devices.validate_rasterizer(rasterizer, ignore_cache=True)
    print(f"\n{devices.GPU_RASTERIZERS[rasterizer]} on {device.name}")
    for comparison in (
        *selftest.check_edge_cases(device.model_class, ReferenceModel),
        *selftest.compare_with_cpu(device.model_class),
    ):
        status = "ok" if comparison.passed else "MISMATCH"
        print(f"  {comparison.case_name:24}{comparison.psnr:7.1f} dB", end="")
        print(f"  gradients {comparison.gradient_error:8.1e}", end="")
        print(f"  statistics {comparison.statistics_error:8.1e}  {status}")
    return None if self_test_result.failure_message else device


def _measure_step_time(
    config: GpuBenchmarkConfig, create_step_function: Callable[[], Callable[[], object]]
) -> tuple[float, float]:
    """Return the milliseconds per step after a warm-up, and the peak GPU memory in GB."""
    config.measure_peak_memory_gb()
    run_step = create_step_function()
    for _ in range(1 + config.repeat_count // 4):
        run_step()
    start = config.get_synchronized_time()
    for _ in range(config.repeat_count):
        run_step()
    elapsed = config.get_synchronized_time() - start
    del run_step
    return 1000 * elapsed / config.repeat_count, config.measure_peak_memory_gb()


def benchmark_steps(
    config: GpuBenchmarkConfig, model_classes: dict[str, type[SplatModel]], include_baseline: bool
) -> None:
    views = render_orbit_views(
        create_sphere_scene(config.splat_counts[0]),
        next(iter(model_classes.values())),
        4,
        config.step_image_size,
    )
    step = StepParameters(
        mean_size_rate=1e-3, rotation_rate=1e-3, scale_rate=1e-3, sh_rest_rate=1e-4
    )

    def create_splatsmith_step(
        model_class: type[SplatModel], splats: Gaussians
    ) -> Callable[[], object]:
        model, view_cycle = model_class.create_from_gaussians(splats), cycle(views)
        return lambda: model.train_step(next(view_cycle), step)

    def create_baseline_step(ssim_weight: float, splats: Gaussians) -> Callable[[], object]:
        from gsplat_baseline import GsplatBaselineTrainer

        return partial(
            GsplatBaselineTrainer(splats, views, 30_000, config.device).run_step, 3, ssim_weight
        )

    step_factories = {
        name: partial(create_splatsmith_step, model_class)
        for name, model_class in model_classes.items()
    }
    if include_baseline:
        step_factories |= {
            "plain gsplat": partial(create_baseline_step, 0.2),
            "plain, no SSIM": partial(create_baseline_step, 0.0),
        }
    print(
        "\nA step at {} × {}, degree 3 (aim: half of plain gsplat's)".format(
            *config.step_image_size
        )
    )
    for splat_count in config.splat_counts:
        splats = create_sphere_scene(splat_count)
        for name, create_step in step_factories.items():
            if config.get_synchronized_time() < config.deadline:
                milliseconds, peak_gb = _measure_step_time(config, partial(create_step, splats))
                print(
                    f"  {splat_count:9,} splats  {name:30}{milliseconds:8.2f} ms {peak_gb:6.2f} GB"
                )


def benchmark_training(
    config: GpuBenchmarkConfig, evaluation_model_class: type[SplatModel], include_baseline: bool
) -> bool:
    """Train each preset. Return whether all reached their final count and improved the PSNR."""
    ground_truth = create_sphere_scene(config.training_splat_count)
    views = render_orbit_views(
        ground_truth, evaluation_model_class, config.training_view_count, config.training_image_size
    )
    training_views = [view for index, view in enumerate(views) if index % 8]
    held_out_views = views[::8]
    points = ground_truth.means[::20]
    colors = (harmonics.convert_sh_dc_to_rgb(ground_truth.sh[::20, 0]).clip(0, 1) * 255).astype(
        np.uint8
    )
    initial_gaussians = initialization.initialize_gaussians(points, colors)

    def compute_held_out_psnr(splats: Gaussians) -> float:
        return evaluation.QualityScore.create_from_view_scores(
            evaluation.evaluate_views(
                evaluation_model_class.create_from_gaussians(splats), held_out_views
            )
        ).psnr

    print("\nTraining at {} × {}; PSNR on held-out views".format(*config.training_image_size))
    results, passed = {}, True
    for preset in config.presets:
        config.measure_peak_memory_gb()
        start = config.get_synchronized_time()
        settings = Settings(preset, steps=config.splatsmith_step_count)
        trainer = Trainer.create_from_points(
            replace(settings, device=config.device), training_views, points, colors
        )
        while not trainer.is_done and time.monotonic() < config.deadline:
            trainer.run_step()
        splats = trainer.get_gaussians()
        seconds = config.get_synchronized_time() - start
        schedule = trainer.schedule
        device_name = trainer.device_name
        del trainer
        peak_gb, psnr = config.measure_peak_memory_gb(), compute_held_out_psnr(splats)
        results[preset] = (seconds, psnr)
        passed &= len(splats) == schedule.final_count and psnr > compute_held_out_psnr(
            initial_gaussians
        )
        print(
            f"  {preset} on {device_name}: {psnr:.2f} dB in {seconds:.1f} s, {peak_gb:.2f} GB, ",
            end="",
        )
        print(f"{schedule.max_count:,} splats pruned to {len(splats):,}")
    if not include_baseline:
        return passed

    from gsplat_baseline import GsplatBaselineTrainer

    config.measure_peak_memory_gb()
    baseline = GsplatBaselineTrainer(
        initial_gaussians, training_views, config.baseline_step_count, config.device
    )
    baseline_seconds = 0.0
    psnr_curve = []
    while (
        baseline.step_index < config.baseline_step_count
        and config.get_synchronized_time() < config.deadline
    ):
        start = config.get_synchronized_time()
        for _ in range(-(-config.baseline_step_count // 28)):
            baseline.run_step()
        baseline_seconds += config.get_synchronized_time() - start  # Excludes evaluation.
        psnr_curve.append((baseline_seconds, compute_held_out_psnr(baseline.get_gaussians())))
    best_psnr = max((psnr for _, psnr in psnr_curve), default=0)
    splat_count = len(baseline.splats["means"])
    print(f"  plain gsplat: {best_psnr:.2f} dB at best in {baseline_seconds:.1f} s, ", end="")
    print(f"{config.measure_peak_memory_gb():.2f} GB, ", end="")
    print(f"{splat_count:,} splats, {baseline.step_index:,} steps")
    for preset, (seconds, psnr) in results.items():
        seconds_to_match = next(
            (elapsed for elapsed, baseline_psnr in psnr_curve if baseline_psnr >= psnr), None
        )
        time_ratio = (
            f"{seconds / seconds_to_match:.2f}"
            if seconds_to_match
            else f"under {seconds / max(baseline_seconds, 1e-9):.2f}"
        )
        print(f"  {preset} takes {time_ratio} of plain gsplat's time to equal PSNR (aim: 0.20)")
    return passed


def _build_gsplat() -> None:
    def check_build_timeout(_: float) -> None:
        if time.monotonic() > START_TIME + BUILD_TIMEOUT_SECONDS:
            raise SplatsmithError(
                f"gsplat's build exceeded {BUILD_TIMEOUT_SECONDS} s. Run again to resume it."
            )

    os.environ.setdefault("MAX_JOBS", str(os.cpu_count()))
    gsplat_kernels.load_kernels(check_build_timeout)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--no-gsplat", action="store_true", help="neither build nor run gsplat")
    rasterizers = ["cuda"] if parser.parse_args().no_gsplat else ["cuda", "gsplat"]
    if not torch.cuda.is_available():
        print("This benchmark needs an NVIDIA GPU and a torch with CUDA.", file=sys.stderr)
        return 1
    model_classes, include_baseline = {}, False
    with ThreadPoolExecutor() as pool:  # The benchmarks start only after the build has finished.
        gsplat_build = pool.submit(_build_gsplat) if "gsplat" in rasterizers else None
        for rasterizer in rasterizers:
            try:
                if gsplat_build and rasterizer == "gsplat":
                    gsplat_build.result()
                    include_baseline = True
                if device := check_rasterizer(rasterizer):
                    model_classes[devices.GPU_RASTERIZERS[rasterizer]] = device.model_class
            except (SplatsmithError, ImportError) as error:
                print(f"\nNOT CHECKED: {error}")
    passed = len(model_classes) == len(rasterizers)
    if model_classes:
        benchmark_steps(GpuBenchmarkConfig(), model_classes, include_baseline)
        passed &= benchmark_training(
            GpuBenchmarkConfig(), next(iter(model_classes.values())), include_baseline
        )
    print(f"\n{'Passed' if passed else 'FAILED'} in {time.monotonic() - START_TIME:.0f} s.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True, errors="replace")
    sys.exit(main())
