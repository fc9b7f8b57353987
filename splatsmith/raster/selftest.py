"""Comparison of two backends on rasterisation edge cases and a stress scene.

An installed trainer compares a GPU backend with the CPU backend, which needs no torch. The test
suite compares every backend with the autograd reference.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import norm

from ..core.cameras import Camera, View
from ..core.gaussians import Gaussians
from . import columns
from .model import SplatModel, StepParameters

MIN_PSNR = 60.0
MAX_GRADIENT_ERROR = 1e-3
# With many low-opacity splats, rounding decides at some pixels whether α reaches MIN_ALPHA.
_MAX_STRESS_GRADIENT_ERROR = 2e-2

# With beta1 = 0, the FIRST_MOMENT columns equal the gradients.
_STEP_PARAMETERS = StepParameters(
    background=(0.2, 0.7, 0.4),
    exposure_gain=(1.1, 0.9, 1.0),
    l2_weight=2.0,
    sh_rest_rate=1.0,
    beta1=0.0,
    record_gradient_history=True,
)


@dataclass(frozen=True)
class ReferenceComparison:
    case_name: str
    psnr: float  # Of the RGBA image, against the baseline backend's.
    gradient_error: float  # The largest relative L2 error among the parameter groups' gradients.
    statistics_error: float  # The same for the statistics that densification and pruning read.
    tolerance: float = MAX_GRADIENT_ERROR

    @property
    def passed(self) -> bool:
        return self.psnr >= MIN_PSNR and all(
            error <= self.tolerance for error in (self.gradient_error, self.statistics_error)
        )


def generate_edge_cases(splat_count: int = 40) -> Iterator[tuple[str, Gaussians, View]]:
    """Yield (name, splats, view); the camera is off-centre, with partial tiles at its edges."""
    rng = np.random.default_rng(0)
    # Near the origin, where float32 resolves distances of the order of NEAR_PLANE.
    camera = Camera.create_look_at((0.03, -0.02, 0.01), (-0.3, 2, -0.4), (0, 0, 1), 80, 75, 45)
    camera = replace(camera, fy=70.0, cx=30.2, cy=27.9)
    pixels = rng.integers(0, 256, (camera.height, camera.width, 4), np.uint8)
    view = View("noise", camera, pixels, has_alpha=True)

    def sample_uniform(low: object, high: object, *shape: int) -> np.ndarray:
        samples = rng.uniform(np.asarray(low), np.asarray(high), (splat_count, *shape))
        return samples.astype(np.float32)

    def sample_camera_space_box(low: tuple[float, ...], high: tuple[float, ...]) -> np.ndarray:
        points: np.ndarray = sample_uniform(low, high, 3) @ camera.rotation + camera.center
        return points.astype(np.float32)

    def create_gaussians(antialiased: bool = False, **overrides: Any) -> Gaussians:
        sh = sample_uniform(-0.3, 0.3, 16, 3)
        sh[:, 0] *= 7
        means = sample_camera_space_box((-0.5, -0.5, 1.5), (0.5, 0.5, 2.5))
        geometry = (means, sample_uniform(-1, 1, 4), sample_uniform(0.02, 0.2, 3))
        return replace(Gaussians(*geometry, sample_uniform(0.1, 0.9), sh, antialiased), **overrides)

    cases = {
        "rotated splats": create_gaussians(),
        "elongated splats": create_gaussians(
            scales=sample_uniform((1e-5, 1e-5, 0.3), (1e-3, 1e-3, 3), 3)
        ),
        "image edges": create_gaussians(
            means=sample_camera_space_box((-1.6, -1.2, 1.5), (1.9, 1.0, 2.0))
        ),
        "near plane": create_gaussians(
            means=sample_camera_space_box((-0.01, -0.01, -0.01), (0.01, 0.01, 0.04)),
            scales=sample_uniform(3e-4, 3e-3, 3),
        ),
        "tiny opacity": create_gaussians(opacities=sample_uniform(0.002, 0.02)),
        "screen-filling splats": create_gaussians(
            scales=sample_uniform(1, 5, 3), opacities=sample_uniform(0.02, 0.3)
        ),
        "opaque layers": create_gaussians(
            scales=sample_uniform(0.2, 0.8, 3), opacities=sample_uniform(0.9, 0.9999)
        ),
        "antialiasing": create_gaussians(antialiased=True, scales=sample_uniform(0.002, 0.05, 3)),
    }
    for name, gaussians in cases.items():
        yield name, gaussians, view


def create_stress_scene(splat_count: int, width: int, height: int) -> tuple[Gaussians, View]:
    """Create small low-opacity splats at distinct depths, densest at the image centre."""
    rng = np.random.default_rng(0)
    camera = Camera(np.eye(4), width, width, width / 2, height / 2, width, height)
    depths = 1 + rng.permutation(splat_count) / splat_count
    directions = rng.normal(size=(splat_count, 2)) * rng.uniform(0, 0.3, (splat_count, 1))
    arrays = (
        np.column_stack([directions * depths[:, None], depths]),
        rng.normal(size=(splat_count, 4)),
        rng.uniform(0.2, 2, (splat_count, 3)) / width,
        rng.uniform(0.01, 0.1, splat_count),
        rng.uniform(-0.3, 0.3, (splat_count, 16, 3)),
    )
    means, quats, scales, opacities, sh = (array.astype(np.float32) for array in arrays)
    sh[:, 0] *= 5
    pixels = rng.integers(0, 256, (height, width, 4), np.uint8)
    return Gaussians(means, quats, scales, opacities, sh), View("noise", camera, pixels, True)


class _StepOutput(NamedTuple):
    image: np.ndarray  # (H, W, 4)
    gradients: list[np.ndarray]  # One array for each parameter group.
    statistics: list[np.ndarray]  # One array (N,) for each statistic.


def _run_test_step(
    model_class: type[SplatModel], gaussians: Gaussians, view: View, per_pixel_sensitivity: bool
) -> _StepOutput:
    """Render and run one training step; `per_pixel_sensitivity` selects that statistic's form."""
    model = model_class.create_from_gaussians(gaussians)
    image = model.render_image(view.camera)
    model.train_step(view, _STEP_PARAMETERS)
    gradients = np.split(
        model.read_columns(columns.FIRST_MOMENT, columns.GRADIENT_COUNT),
        [columns.GRAD_ROTATION, columns.GRAD_LOG_SCALE, columns.GRAD_LOGIT, columns.GRAD_SH_DC],
        1,
    )
    # SH above degree 0 has no moments: its update is its gradient over the DC gradient's magnitude.
    grad_sh_rest = (model.get_gaussians().sh - gaussians.sh)[:, 1:] * np.abs(gradients[-1][:, None])
    visible_count, screen_gradient, blend_weight, sensitivity = model.read_columns(
        columns.VISIBLE_COUNT, columns.STATISTIC_COUNT
    ).T
    grad_opacity = model.read_column(columns.GRADIENT_HISTORY)
    if model_class.has_per_pixel_sensitivity and not per_pixel_sensitivity:
        sensitivity = np.square(gaussians.opacities * grad_opacity)
    statistics = [visible_count, screen_gradient, blend_weight, sensitivity, grad_opacity]
    return _StepOutput(image, [*gradients, grad_sh_rest], statistics)


def _compute_max_relative_error(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    pairs = zip(actual, expected, strict=True)
    # float64, because a float32 norm underflows for sensitivities.
    return float(
        np.max([norm(np.subtract(a, e, dtype=float)) / norm(e.astype(float)) for a, e in pairs])
    )


def _compare_backends(
    model_class: type[SplatModel], baseline: type[SplatModel], gaussians: Gaussians, view: View
) -> tuple[float, float, float]:
    """Return the PSNR, gradient error and statistics error of `model_class` against `baseline`."""
    actual, expected = (
        _run_test_step(backend, gaussians, view, model_class.has_per_pixel_sensitivity)
        for backend in (model_class, baseline)
    )
    squared_error = np.mean(np.square(actual.image - expected.image, dtype=float))
    return (
        float(-10 * np.log10(squared_error + 1e-20)),
        _compute_max_relative_error(actual.gradients, expected.gradients),
        _compute_max_relative_error(actual.statistics, expected.statistics),
    )


def check_edge_cases(
    model_class: type[SplatModel], baseline: type[SplatModel]
) -> list[ReferenceComparison]:
    """Compare `model_class` with `baseline` on each edge case."""
    return [
        ReferenceComparison(name, *_compare_backends(model_class, baseline, gaussians, view))
        for name, gaussians, view in generate_edge_cases()
    ]


def check_stress_scene(
    model_class: type[SplatModel],
    baseline: type[SplatModel],
    splat_count: int = 100_000,
    image_width: int = 400,
) -> ReferenceComparison:
    """Compare the backends on long tile lists at high GPU occupancy, which exposes data races."""
    errors = _compare_backends(
        model_class, baseline, *create_stress_scene(splat_count, image_width, image_width * 3 // 4)
    )
    return ReferenceComparison("the stress scene", *errors, _MAX_STRESS_GRADIENT_ERROR)


def compare_with_cpu(model_class: type[SplatModel]) -> list[ReferenceComparison]:
    """Run the whole self-test of a GPU backend."""
    from .cpu.model import CpuModel

    return [*check_edge_cases(model_class, CpuModel), check_stress_scene(model_class, CpuModel)]


def measure_step_seconds(model_class: type[SplatModel]) -> float:
    """Return the median duration of a typical training step, for ranking backends."""
    gaussians, view = create_stress_scene(200_000, 1200, 800)
    model, durations = model_class.create_from_gaussians(gaussians), []
    for _ in range(12):
        start = time.perf_counter()
        model.train_step(view, StepParameters())  # Reading the metrics synchronises the device.
        durations.append(time.perf_counter() - start)
    return float(np.median(durations))
