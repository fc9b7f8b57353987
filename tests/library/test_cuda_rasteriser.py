"""Tests of the CUDA kernels, compiled for real GPUs and executed in the PTX simulator."""

import ctypes
import gc
import importlib.metadata
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import training_fixtures
from simulator import SimulatedCudaDriver, SimulatorFault
from synthetic_data import compute_psnr, create_orbit_cameras, create_random_gaussians

from splatsmith.cli import main
from splatsmith.core.cameras import View
from splatsmith.raster import columns, devices, selftest
from splatsmith.raster.cpu.model import CpuModel
from splatsmith.raster.gpu.cuda import compiler, driver, kernel_layout, model, sorting
from splatsmith.raster.gpu.cuda.model import CudaModel
from splatsmith.raster.math.projection import CameraParameters
from splatsmith.raster.model import StepParameters
from splatsmith.raster.reference import ReferenceModel
from splatsmith.training import trainer

UPDATE_STEP = StepParameters(
    **{name: 0.02 for name in StepParameters._fields if name.endswith("_rate")}
)


@pytest.fixture(autouse=True)
def simulated_driver(monkeypatch, request):
    simulated_driver = SimulatedCudaDriver(getattr(request, "param", (9, 0)))
    device = driver.CudaDevice(simulated_driver)
    monkeypatch.setattr(driver, "get_cuda_device", lambda: device)
    return simulated_driver


def create_noise_view(camera, **view_fields):
    pixels = np.random.default_rng(0).integers(0, 256, (camera.height, camera.width, 4), np.uint8)
    return View("noise", camera, pixels, **view_fields)


@pytest.mark.parametrize("capability", [(7, 5), (9, 0), (12, 0)], ids=str)
def test_kernels_compile_to_float32_without_local_memory(capability):
    for name in kernel_layout.KERNELS:
        ptx = compiler.compile_ptx(name, capability)
        assert ".target sm_{}{}".format(*capability) in ptx
        assert not re.search(r"\.f64|\.local|\bcall\b", ptx), name
        # NVVM 13.2 leaves accesses to the 64-bit sort keys in the generic address space.
        assert not re.search(r"\b(ld|st|atom|red)\.(?!global|shared|param|u64|[su]32)", ptx), name
        cubin, report = compiler.assemble_cubin(ptx, capability)
        assert cubin.startswith(b"\x7fELF")
        assert "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in report, report
        registers, shared_bytes = re.search(
            r"used (\d+) registers.* (\d+) bytes smem", report
        ).groups()
        print(f"{name}: {registers} registers, {shared_bytes} bytes of shared memory")
        assert int(registers) <= 128 and int(shared_bytes) <= 20_000, (name, report)


def test_kernel_cache_directory_depends_on_compiler_version(monkeypatch):
    assert (
        f"numba-cuda=={importlib.metadata.version('numba-cuda')}"
        in compiler.get_compiler_versions()
    )
    directory = compiler.get_cache_directory((8, 6))
    monkeypatch.setattr(compiler, "get_compiler_versions", lambda: ("nvidia-nvvm==99",))
    assert compiler.get_cache_directory((8, 6)) != directory


def test_doctor_rejects_unsupported_or_malformed_compute_capability(capsys):
    assert main(["doctor", "--compile-cuda", "99.9"]) == 1
    assert "do not compile for compute capability 99.9" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["doctor", "--compile-cuda", "sm_86"])
    assert "such as 8.6" in capsys.readouterr().err


# NVVM uses a different back end from compute capability 10.0 on.
@pytest.mark.parametrize("simulated_driver", [(9, 0), (12, 0)], indirect=True, ids=str)
def test_images_and_gradients_match_reference_on_edge_cases():
    comparisons = selftest.check_edge_cases(CudaModel, ReferenceModel)
    print(*comparisons, sep="\n")
    assert len(comparisons) >= 8 and [a for a in comparisons if not a.passed] == []


def test_stress_scene_matches_cpu():
    comparison = selftest.check_stress_scene(CudaModel, CpuModel, 700, 36)
    assert comparison.psnr > 80 and comparison.gradient_error < 1e-3


def test_sort_tile_keys_sorts_lists_of_any_length():
    chunk_size, device = sorting.SORT_CHUNK_SIZE, driver.get_cuda_device()
    counts = np.array([0, 1, 2, 3, 257, chunk_size, chunk_size + 1, 2 * chunk_size + 700], np.int32)
    offsets, keys = np.cumsum(counts, dtype=np.int32) - counts, np.arange(counts.sum()) << 29
    np.random.default_rng(0).shuffle(keys)
    host_arrays = {
        "tile_pair_counts": counts,
        "tile_cursors": counts,
        "tile_offsets": offsets,
        "sort_keys": keys,
    }
    empty_arguments = CudaModel(0, 0, False)._create_kernel_arguments(
        CameraParameters.create_from_camera(create_orbit_cameras(1)[0]),
        None,
        StepParameters(),
        kernel_layout.RENDER_MODE,
        0,
    )
    arguments = empty_arguments._replace(
        **{name: device.upload_array(array) for name, array in host_arrays.items()}
    )
    device.launch_grid("sort_tile_keys", driver.PackedArguments(arguments), len(counts), 1)
    expected = np.concatenate([np.sort(part) for part in np.split(keys, offsets[1:])])
    np.testing.assert_array_equal(
        device.download_array(arguments.sort_keys, np.empty_like(keys)), expected
    )


@pytest.mark.parametrize(("width", "height", "degree"), [(1, 1, 0), (3, 70, 1), (97, 33, 2)])
def test_render_image_matches_cpu_at_any_size_and_degree(width, height, degree):
    splats = create_random_gaussians(37, degree)
    camera = create_orbit_cameras(3)[1].resize_viewport(width, height)
    assert (
        compute_psnr(
            CudaModel.create_from_gaussians(splats).render_image(camera),
            CpuModel.create_from_gaussians(splats).render_image(camera),
        )
        > 80
    )


@pytest.mark.parametrize(("downscale_factor", "degree"), [(1, 2), (3, 1)])
def test_train_step_updates_table_like_cpu(downscale_factor, degree, monkeypatch):
    # With a key capacity of 0, the first step must be retried, and update the table only once.
    monkeypatch.setattr(model, "_INITIAL_PAIRS_PER_SPLAT", 0)
    splats = create_random_gaussians(45, degree, size=0.2, antialiased=downscale_factor > 1)
    splats.means[[3, 20], 2] = 30  # Outside the frustum. Splat 20 has an ADMM penalty.
    mask = np.full((35, 50), 255, np.uint8)
    mask[9:21, 21:42] = 0
    views = [
        create_noise_view(camera, mask=mask)
        for camera in create_orbit_cameras(2, 50, 35, distance=1.0)
    ]
    step = UPDATE_STEP._replace(
        downscale_factor=downscale_factor, background=(0.3, 0.1, 0.9), exposure_gain=(1.2, 1.0, 0.7)
    )
    step = step._replace(l2_weight=3.0, record_gradient_history=downscale_factor > 1)
    results = []
    for model_class in (CudaModel, CpuModel):
        splat_model = model_class.create_from_gaussians(splats)
        splat_model.write_columns(
            columns.ADMM_RHO, np.full((30, 1), 1e-3, np.float32), np.arange(15, 45)
        )
        splat_model.active_count = 32
        step_metrics = [np.hstack(splat_model.train_step(view, step)) for view in views]
        results.append(
            (
                np.hstack(
                    [*step_metrics, splat_model.evaluate_view(views[0], (1.0, 0.5, 1.0))[:3]]
                ),
                splat_model.read_columns(0, columns.COLUMN_COUNT),
            )
        )
    (metrics, table), (expected_metrics, expected_table) = results
    np.testing.assert_allclose(metrics, expected_metrics, rtol=1e-3)
    visible_counts = expected_table[:, columns.VISIBLE_COUNT]
    assert (visible_counts[:32] == 0).any() and visible_counts.max() == 2
    assert (np.abs(table - expected_table) <= 2e-3 * np.abs(expected_table).max(axis=0)).all()


def test_table_read_write_and_gather_work_across_chunks(monkeypatch):
    monkeypatch.setattr(model, "_STAGING_FLOAT_COUNT", 64 * columns.COLUMN_COUNT)
    rng = np.random.default_rng(0)
    values = rng.normal(size=(150, columns.COLUMN_COUNT)).astype("f4")
    rows = rng.integers(0, 150, 201)
    splat_model = CudaModel(150, 3, False)
    assert not splat_model.read_columns(7, 3).any()
    splat_model.write_columns(0, values)
    values[[5, 140], 2:4] = [[np.nan, 1], [-np.inf, 2]]
    splat_model.write_columns(2, values[[5, 140], 2:4], np.array([5, 140]))
    np.testing.assert_array_equal(
        splat_model.get_max_magnitudes(), np.abs(values[:, : columns.PARAMETER_COUNT]).max(axis=1)
    )
    splat_model.gather_rows(rows)
    np.testing.assert_array_equal(splat_model.read_columns(0, columns.COLUMN_COUNT), values[rows])
    with pytest.raises(IndexError):
        splat_model.gather_rows(np.array([201]))


def test_non_finite_splats_are_isolated_and_empty_model_renders_zeros():
    splats = create_random_gaussians(20)
    view = create_noise_view(create_orbit_cameras(3, 32, 24)[0])
    invalid_splats = splats[np.arange(20)]
    invalid_splats.means[0] = np.nan
    invalid_splats.scales[1] = np.inf
    invalid_splats.quats[2] = np.nan
    invalid_splats.sh[3, 5], invalid_splats.opacities[4], invalid_splats.means[5] = np.inf, 0, 1e30
    splat_model = CudaModel.create_from_gaussians(invalid_splats)
    assert (
        compute_psnr(
            splat_model.render_image(view.camera),
            CpuModel.create_from_gaussians(invalid_splats).render_image(view.camera),
        )
        > 80
    )
    splat_model.train_step(view, UPDATE_STEP)
    assert np.isfinite(splat_model.get_max_magnitudes()[4:]).all()
    empty = CudaModel.create_from_gaussians(splats[:0])
    assert (
        not empty.render_image(view.camera).any()
        and empty.train_step(view, UPDATE_STEP).gradient_norm == 0
    )


def test_train_step_synchronizes_once_and_reuses_cached_image(simulated_driver):
    splat_model = CudaModel.create_from_gaussians(create_random_gaussians(5))
    view = create_noise_view(create_orbit_cameras(3, 20, 16)[0])
    splat_model.train_step(view, UPDATE_STEP)
    simulated_driver.calls.clear()
    splat_model.train_step(replace(view, camera=create_orbit_cameras(3, 20, 16)[1]), UPDATE_STEP)
    assert simulated_driver.calls == ["cuMemsetD32_v2", *["cuLaunchKernel"] * 10, "cuMemcpyDtoH_v2"]


def test_device_memory_is_freed_with_host_images_and_model(simulated_driver):
    splat_model = CudaModel.create_from_gaussians(create_random_gaussians(5))
    camera = create_orbit_cameras(3, 20, 16)[0]
    sizes, errors = set(), set()
    for level in range(3):
        errors.add(
            splat_model.evaluate_view(View("", camera, np.full((16, 20, 4), level, "u1"))).l1_error
        )
        sizes.add(driver.get_cuda_device().allocated_bytes)
    assert len(sizes) == 1 and len(errors) == 3
    del splat_model
    gc.collect()
    assert simulated_driver.memory.allocation_sizes == {}


def test_out_of_memory_evicts_image_cache_and_preserves_table(simulated_driver):
    splat_model = CudaModel.create_from_gaussians(create_random_gaussians(5))
    views = [create_noise_view(camera) for camera in create_orbit_cameras(3, 20, 16)]
    splat_model.train_step(views[0], UPDATE_STEP)
    simulated_driver.total_memory_bytes = driver.get_cuda_device().allocated_bytes
    splat_model.train_step(views[1], UPDATE_STEP)
    expected_table = splat_model.read_columns(0, columns.COLUMN_COUNT)
    simulated_driver.total_memory_bytes = simulated_driver.total_memory_bytes - 5000
    with pytest.raises(splat_model.oom_error_type):
        splat_model.train_step(views[2], UPDATE_STEP)
    np.testing.assert_array_equal(splat_model.read_columns(0, columns.COLUMN_COUNT), expected_table)


def test_model_is_usable_from_another_thread():
    splat_model = CudaModel.create_from_gaussians(create_random_gaussians(5))
    with ThreadPoolExecutor() as pool:
        np.testing.assert_array_equal(
            pool.submit(splat_model.get_max_magnitudes).result(), splat_model.get_max_magnitudes()
        )


def test_trainer_densifies_and_prunes_like_cpu(monkeypatch):
    ground_truth = create_random_gaussians(12, 0, size=0.4)
    views = [
        training_fixtures.render_view(ground_truth, camera)
        for camera in create_orbit_cameras(4, 16, 16)
    ]
    points, colors = (part[:10] for part in training_fixtures.create_seed_points())
    statuses = []
    for model_class in (CudaModel, CpuModel):
        monkeypatch.setattr(
            trainer,
            "select_device",
            lambda _, model_class=model_class: devices.RasterDevice(model_class, ""),
        )
        settings = training_fixtures.create_settings(steps=12, splats=10)
        splat_trainer = trainer.Trainer.create_from_points(
            settings, views, points, colors, max_count=20
        )
        assert len(training_fixtures.run_to_completion(splat_trainer)) == 10
        statuses.append(splat_trainer.get_status())
    assert statuses[0].psnr == pytest.approx(statuses[1].psnr, abs=0.3)


def test_host_array_as_kernel_argument_raises(monkeypatch):
    splat_model = CudaModel.create_from_gaussians(create_random_gaussians(5))
    view = create_noise_view(create_orbit_cameras(3, 20, 16)[0])
    monkeypatch.setattr(splat_model._workspace, "upload_image", lambda _, pixels: pixels)
    with pytest.raises(TypeError, match="target_image must be a DeviceBuffer"):
        splat_model.train_step(view, UPDATE_STEP)
    host_pointer = driver.DeviceBuffer(view.pixels.ctypes.data, view.pixels.nbytes)
    monkeypatch.setattr(splat_model._workspace, "upload_image", lambda _, pixels: host_pointer)
    with pytest.raises(SimulatorFault, match=r"outside|out of bounds"):
        splat_model.train_step(view, UPDATE_STEP)


@pytest.mark.parametrize(
    ("kernel", "barrier"),
    [
        ("blend_tile", "bar.warp.sync -1;"),
        ("sort_tile_keys", "bar.sync 0;"),
        ("compute_pixel_gradients", "bar.sync 0;"),
    ],
)
def test_simulator_detects_missing_barrier(simulated_driver, kernel, barrier):
    simulated_driver.patch_ptx = lambda name, ptx: (
        ptx.replace(barrier, "") if name == kernel else ptx
    )
    with pytest.raises(SimulatorFault, match=r"race|uninitialised read"):
        CudaModel.create_from_gaussians(create_random_gaussians(9)).train_step(
            create_noise_view(create_orbit_cameras(3, 16, 16)[0]), UPDATE_STEP
        )


def test_driver_signatures_match_cuda_header():
    files = importlib.metadata.files("nvidia-cuda-runtime")
    header = next(file for file in files if file.name == "cuda.h").read_text()
    type_patterns = {
        ctypes.c_int: "int|CUdevice|CUresult|CUdevice_attribute",
        ctypes.c_uint: "unsigned int",
    }
    type_patterns[ctypes.c_uint64] = "CUdeviceptr|size_t"
    pointer_pattern = r".*\*|CUcontext|CUmodule|CUfunction|CUstream"
    for name, arguments in driver.DRIVER_SIGNATURES.items():
        base_name = name.removesuffix("_v2")
        versioned_name = re.search(rf"#define {base_name} .*({base_name}_v\d)", header)
        assert name == (versioned_name[1] if versioned_name else base_name)
        declaration = re.search(rf"CUresult CUDAAPI {base_name}\((.*?)\);", header, re.DOTALL)[1]
        for parameter, ctype in zip(declaration.split(","), arguments, strict=True):
            assert re.fullmatch(
                rf"\s*({type_patterns.get(ctype, pointer_pattern)}) ?\w+", parameter
            ), (name, parameter)
    for constant, value in {
        "CUDA_ERROR_OUT_OF_MEMORY": driver.OUT_OF_MEMORY,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": driver.CAPABILITY_MAJOR,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": driver.CAPABILITY_MINOR,
    }.items():
        assert re.search(rf"{constant} += {value},", header)
