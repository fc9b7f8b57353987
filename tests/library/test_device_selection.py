"""Backend selection and the self-test cache, on a simulated GPU."""

from types import SimpleNamespace

import pytest
from simulator import SimulatedCudaDriver

from splatsmith.core.errors import SplatsmithError
from splatsmith.install import cuda_driver, machine
from splatsmith.job_types import doctor
from splatsmith.raster import columns, devices, selftest, selftest_cache
from splatsmith.raster.cpu.model import CpuModel
from splatsmith.raster.gpu.cuda import compiler, driver
from splatsmith.raster.gpu.cuda.model import CudaModel

GPU_INFO = machine.GpuInfo("Simulated card", 580, 9.0)


class FakeGsplatModel(CpuModel):
    pass


@pytest.fixture(autouse=True)
def driver_library(monkeypatch, tmp_path):
    """Simulate the driver, shrink the self-test to two small scenes, and fix the step times."""
    driver_library = SimulatedCudaDriver()
    cuda_device = driver.CudaDevice(driver_library)
    edge_case = next(selftest.generate_edge_cases(4))
    check_stress_scene = selftest.check_stress_scene
    driver_library.step_seconds = {CudaModel: 2.0, FakeGsplatModel: 3.0}
    monkeypatch.setattr(driver, "get_cuda_device", lambda: cuda_device)
    monkeypatch.setattr(cuda_driver, "query_first_device", lambda: {"name": cuda_device.name})
    monkeypatch.setattr(machine, "get_driver_version", lambda: "580.1")
    monkeypatch.setattr(selftest_cache, "_get_cache_directory", lambda: tmp_path)
    monkeypatch.setattr(selftest, "generate_edge_cases", lambda: [edge_case])
    monkeypatch.setattr(
        selftest,
        "check_stress_scene",
        lambda *model_classes: check_stress_scene(*model_classes, 5, 16),
    )
    monkeypatch.setattr(selftest, "measure_step_seconds", driver_library.step_seconds.get)
    return driver_library


@pytest.fixture
def fake_gsplat_device(monkeypatch):
    device = devices.RasterDevice(FakeGsplatModel, "gsplat", is_gpu=True)
    monkeypatch.setattr(devices, "_create_gsplat_device", lambda build_kernels: device)


def insert_reduction_fault(driver_library):
    """Simulate a compiler fault: the warp reduction of the gradients omits a term."""
    driver_library.patch_ptx = lambda name, ptx: ptx.replace(", 4, 31, -1;", ", 2, 31, -1;")


def test_passed_selftest_is_cached_per_gpu_driver_and_source(driver_library, monkeypatch):
    assert devices.select_device() == devices.RasterDevice(CudaModel, "Simulated card", is_gpu=True)
    driver_library.calls.clear()
    assert (
        devices.select_device().model_class
        is devices.select_device("cuda").model_class
        is CudaModel
    )
    assert driver_library.calls == []
    for patch in (
        (machine, "get_driver_version", lambda: "580.2"),
        (compiler, "compute_source_digest", lambda: "other"),
        (compiler, "get_compiler_versions", lambda: ("numba-cuda==99",)),
        (driver.get_cuda_device(), "name", "Another GPU"),
    ):
        with monkeypatch.context() as patch_context:
            patch_context.setattr(*patch)
            assert selftest_cache.load_cached_result("cuda") is None
    selftest_cache._get_cache_path("cuda").write_text("{")
    assert selftest_cache.load_cached_result("cuda") is None


def test_backend_with_wrong_gradients_is_rejected(driver_library):
    insert_reduction_fault(driver_library)
    for _ in range(2):
        driver_library.calls.clear()
        device = devices.select_device()
        assert (
            device.model_class is CpuModel
            and "differs from the CPU backend on rotated" in device.notice
        )
    assert driver_library.calls == []
    with pytest.raises(SplatsmithError, match="differs from the CPU backend"):
        devices.select_device("cuda")


@pytest.mark.parametrize(
    "column",
    [columns.VISIBLE_COUNT, columns.SCREEN_GRADIENT, columns.BLEND_WEIGHT, columns.SENSITIVITY],
)
def test_explicit_backend_with_wrong_statistics_is_rejected(column, monkeypatch):
    class WrongStatisticsModel(CpuModel):
        def train_step(self, view, step):
            metrics = super().train_step(view, step)
            self.write_columns(column, self.read_columns(column, 1) * 1.1)
            return metrics

    device = devices.RasterDevice(WrongStatisticsModel, "gsplat", is_gpu=True)
    monkeypatch.setattr(devices, "_create_gsplat_device", lambda build_kernels: device)
    with pytest.raises(SplatsmithError, match="gsplat differs from the CPU backend"):
        devices.select_device("gsplat")


def test_kernel_fault_falls_back_to_gsplat_with_notice(driver_library, fake_gsplat_device):
    driver_library.launch_error = 700
    device = devices.select_device()
    assert device.model_class is FakeGsplatModel and "error 700" in device.notice
    assert "failed its self-test" in selftest_cache.load_cached_result("cuda").failure_message


def test_out_of_memory_is_not_cached(driver_library):
    driver_library.total_memory_bytes = 0
    assert "memory is full" in devices.select_device().notice
    assert selftest_cache.load_cached_result("cuda") is None


def test_fastest_passing_backend_is_selected(driver_library, fake_gsplat_device):
    assert devices.select_device("gsplat").model_class is FakeGsplatModel
    assert devices.select_device().model_class is CudaModel
    driver_library.step_seconds[FakeGsplatModel] = 1.0
    devices.validate_rasterizer("gsplat", ignore_cache=True)
    assert devices.select_device().model_class is FakeGsplatModel


def test_doctor_ignores_cached_result_and_does_not_require_gsplat(driver_library, monkeypatch):
    monkeypatch.setattr(machine, "detect_machine", lambda: machine.MachineInfo("linux", GPU_INFO))
    smoke_test_devices, job_context = [], SimpleNamespace(report_progress=lambda *_: None)
    monkeypatch.setattr(doctor, "_run_training_smoke_test", smoke_test_devices.append)
    selftest_cache._get_cache_path("cuda").write_text('{"failure_message": "failed earlier."}')
    assert devices.select_device().model_class is CpuModel
    cuda_result, gsplat_result = doctor._check_cuda_backends(job_context)
    assert (cuda_result.severity, gsplat_result.severity, smoke_test_devices) == (
        "ok",
        "note",
        ["cuda"],
    )
    assert devices.select_device().model_class is CudaModel
