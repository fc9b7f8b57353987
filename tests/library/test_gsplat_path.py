"""The gsplat backend on the CPU, with torch replacements for gsplat's compiled kernels."""

import importlib
import re
from dataclasses import replace
from pathlib import Path

import gsplat
import gsplat_cpu_kernels
import numpy as np
import pytest
import torch
from gsplat.cuda import _torch_impl
from synthetic_data import create_orbit_cameras, create_random_gaussians
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from splatsmith.core import raster_constants
from splatsmith.core.cameras import View
from splatsmith.raster import columns, reference, selftest
from splatsmith.raster.cpu.model import CpuModel
from splatsmith.raster.gsplat.model import GsplatModel
from splatsmith.raster.math import projection, spherical_harmonics
from splatsmith.raster.model import StepParameters

RATES = {name: 0.02 for name in StepParameters._fields if name.endswith("_rate")}
STEP = StepParameters(
    downscale_factor=2,
    background=(0.3, 0.1, 0.9),
    l2_weight=3.0,
    record_gradient_history=True,
    **RATES,
)


@pytest.fixture(autouse=True)
def cpu_gsplat_kernels(monkeypatch):
    gsplat_cpu_kernels.install_cpu_kernels(monkeypatch)
    monkeypatch.setattr(GsplatModel, "device", torch.device("cpu"))


def get_failures(comparisons):
    return [comparison for comparison in comparisons if not comparison.passed]


def create_masked_noise_view(camera):
    rng, size = np.random.default_rng(0), (camera.height, camera.width)
    mask = np.full(size, 255, np.uint8)
    mask[8:20, 10:30] = 0
    return View("noise", camera, rng.integers(0, 256, (*size, 4), np.uint8), mask=mask)


@pytest.mark.parametrize("case", list(selftest.generate_edge_cases()), ids=lambda case: case[0])
def test_projection_and_sh_match_gsplat(case):
    _, splats, view = case
    camera = view.camera
    camera_parameters = projection.CameraParameters.create_from_camera(view.camera)
    rows = torch.tensor(columns.pack_gaussians(splats).T, dtype=torch.float64)
    means, quats, scales = rows[:3].T, rows[3:7].T, rows[7:10].T.exp()
    covariances, _ = _torch_impl._quat_scale_to_covar_preci(quats, scales, compute_preci=False)
    pose = rows.new_tensor(camera.world_to_camera)
    intrinsics = rows.new_tensor(
        [[[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]]
    )
    _, *expected_values = _torch_impl._fully_fused_projection(
        means,
        covariances,
        pose[None],
        intrinsics,
        camera.width,
        camera.height,
        calc_compensations=True,
    )
    projected = projection.project_splat(rows, camera_parameters, True)
    conics = torch.stack(
        [projected.ex**2, projected.ex * projected.ey, projected.ey**2 + projected.fy**2], dim=1
    )
    actual = (
        torch.stack([projected.x, projected.y], dim=1),
        projected.depth,
        conics,
        projected.opacity_compensation,
    )
    is_in_front = projected.depth > raster_constants.NEAR_PLANE
    assert is_in_front.sum() > 10
    for actual_value, expected_value in zip(actual, expected_values, strict=True):
        torch.testing.assert_close(
            actual_value[is_in_front], expected_value[0, is_in_front], rtol=1e-4, atol=1e-7
        )

    rays, sh = torch.stack(projected.ray, dim=1), rows[columns.SH :].T.unflatten(1, (16, 3))
    for degree in range(4):
        colors = (_torch_impl._spherical_harmonics(degree, rays, sh) + 0.5).clamp(min=0)
        torch.testing.assert_close(
            torch.stack(spherical_harmonics.evaluate_sh(rows, projected.ray, degree), dim=1), colors
        )
    torch.testing.assert_close(reference.evaluate_sh(sh, rays), colors)


def test_raster_constants_match_gsplat_kernel_sources():
    cuda_directory = Path(gsplat.__file__).parent / "cuda"
    blend_source = (cuda_directory / "csrc/RasterizeToPixels3DGSFwd.cu").read_text()
    assert float(re.search(r"alpha = min\((.+?)f,", blend_source)[1]) == raster_constants.MAX_ALPHA
    assert (
        float(re.search(r"next_T <= (.+?)f\)", blend_source)[1])
        == raster_constants.MIN_TRANSMITTANCE
    )
    assert "ALPHA_THRESHOLD (1.f / 255.f)" in (cuda_directory / "include/Common.h").read_text()
    assert (
        f"{raster_constants.MAX_EXTENT_SIGMAS}f"
        in (cuda_directory / "csrc/ProjectionEWA3DGSFused.cu").read_text()
    )


def test_gsplat_backend_matches_reference_and_cpu_on_edge_cases():
    for baseline in (reference.ReferenceModel, CpuModel):
        assert get_failures(selftest.check_edge_cases(GsplatModel, baseline)) == []


@pytest.mark.parametrize("degree", [0, 2])
def test_train_steps_match_cpu_backend(degree):
    results = []
    for model_class in (GsplatModel, CpuModel):
        model = model_class.create_from_gaussians(create_random_gaussians(30, degree, size=0.2))
        model.write_columns(columns.ADMM_RHO, np.full((10, 1), 1e-3, np.float32), np.arange(5, 15))
        model.gather_rows(np.arange(30)[::-1].copy())
        model.active_count = 27
        views = [
            create_masked_noise_view(camera) for camera in create_orbit_cameras(2, distance=1.5)
        ]
        metrics = [
            *(model.train_step(view, STEP) for view in views),
            model.evaluate_view(views[0], (1.0, 1.0, 0.5)),
        ]
        metric_values = np.concatenate(
            [np.hstack(step_metrics[:3] + step_metrics[4:]) for step_metrics in metrics]
        )
        statistics = [
            model.read_column(column) for column in (columns.VISIBLE_COUNT, columns.BLEND_WEIGHT)
        ]
        results.append(
            (
                model.read_columns(0, columns.PARAMETER_COUNT),
                model.get_max_magnitudes(),
                metric_values,
                *statistics,
            )
        )
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-4)


class SingleDeviceMode(TorchDispatchMode):
    """Rejects operations on tensors of different devices; stricter than CUDA."""

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        tensors = [t for t in tree_leaves((arguments, keywords)) if torch.is_tensor(t) and t.dim()]
        if len({tensor.device for tensor in tensors}) > 1:
            raise RuntimeError(f"{function} mixes devices")
        return function(*arguments, **keywords or {})


class FakeHostCopyMode(TorchFunctionMode):
    """Makes `Tensor.cpu` return ones, because meta tensors have no data to copy."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if function is torch.Tensor.cpu:
            return torch.ones(arguments[0].shape, dtype=arguments[0].dtype)
        return function(*arguments, **keywords or {})


def call_all_model_methods(model_class):
    """Call every model method. Works on torch's meta device, whose tensors have only shapes."""
    view = create_masked_noise_view(create_orbit_cameras(1)[0])
    with FakeHostCopyMode(), SingleDeviceMode():
        model = model_class.create_from_gaussians(create_random_gaussians(30, antialiased=True))
        model.write_columns(columns.ADMM_RHO, np.ones((2, 1), np.float32), np.array([3, 4]))
        model.gather_rows(np.arange(20))
        model.train_step(view, STEP)
        model.evaluate_view(replace(view, mask=None))
        return (
            model.render_image(view.camera).shape,
            model.get_max_magnitudes().shape,
            len(model.get_gaussians()),
        )


def test_all_tensors_are_on_model_device():
    class MetaDeviceModel(GsplatModel):
        device = torch.device("meta")

    class MixedDeviceModel(MetaDeviceModel):
        def _create_tensor(self, values):
            return super()._create_tensor(values) if np.ndim(values) > 1 else torch.tensor(values)

    assert call_all_model_methods(MetaDeviceModel) == ((48, 64, 4), (20,), 20)
    with pytest.raises(RuntimeError, match="mixes devices"):
        call_all_model_methods(MixedDeviceModel)


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("gpu")


def test_gpu_benchmark_runs_with_small_config(benchmark_module, capsys):
    config = benchmark_module.GpuBenchmarkConfig(
        "cpu",
        splat_counts=(60,),
        step_image_size=(32, 24),
        repeat_count=1,
        training_image_size=(32, 24),
        training_splat_count=1000,
        training_view_count=9,
        presets=("draft",),
        splatsmith_step_count=60,
        baseline_step_count=4,
        deadline=np.inf,
    )
    benchmark_module.benchmark_steps(config, {"ours": CpuModel, "gsplat": GsplatModel}, True)
    assert benchmark_module.benchmark_training(config, CpuModel, True)
    output = capsys.readouterr().out
    assert output.count(" ms ") == 4 and "of plain gsplat's time to equal PSNR" in output


def test_baseline_trainer_resets_opacities_and_densifies(benchmark_module):
    splats = benchmark_module.create_sphere_scene(60)
    views = benchmark_module.render_orbit_views(create_random_gaussians(60), CpuModel, 2, (32, 24))
    trainer_class = importlib.import_module("gsplat_baseline").GsplatBaselineTrainer
    baseline_trainer = trainer_class(splats, views, 7000, "cpu")
    baseline_trainer.step_index = baseline_trainer.strategy.reset_every
    baseline_trainer.run_step()
    assert (
        len(baseline_trainer.get_gaussians()) != 60
        and baseline_trainer.get_gaussians().opacities.max() < 0.011
    )
    baseline_trainer.run_step()
