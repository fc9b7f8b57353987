"""The self-test job: checks each backend on this machine, and names a remedy for each failure.

It also compiles every kernel, so that the first training does not have to.
"""

import importlib.util
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from .. import __version__
from ..core.cameras import Camera, View
from ..core.errors import SplatsmithError
from ..core.settings import Settings
from ..jobs.context import JobContext
from ..jobs.job_type import JobType

_MIN_TEST_PSNR = 25.0


class DiagnosticResult(NamedTuple):
    severity: Literal["ok", "note", "problem"]
    message: str


@dataclass(frozen=True)
class DoctorJobSpec:
    """Has no parameters."""


@dataclass(frozen=True)
class DoctorJobResult:
    findings: list[DiagnosticResult]

    @property
    def problems(self) -> list[str]:
        return [finding.message for finding in self.findings if finding.severity == "problem"]


def _find_missing_modules(*module_names: str) -> list[str]:
    return [name for name in module_names if not importlib.util.find_spec(name)]


def _run_training_smoke_test(device: str) -> float:
    """Run every stage of training on three tiny, uniform images. Returns the PSNR against them."""
    from ..training.evaluation import evaluate_gaussians
    from ..training.trainer import Trainer

    rng = np.random.default_rng(0)
    pixels = np.full((32, 32, 4), (200, 120, 40, 255), np.uint8)
    eyes = [(3, 0, 1), (0, 3, 1), (-3, 0, 1)]
    views = [
        View("", Camera.create_look_at(e, (0, 0, 0), (0, 0, 1), 40, 32, 32), pixels) for e in eyes
    ]
    points, colors = rng.uniform(-1, 1, (100, 3)), rng.integers(0, 256, (100, 3), np.uint8)
    settings = Settings(preset="draft", steps=200, splats=100, device=device)
    trainer = Trainer.create_from_points(settings, views, points, colors)
    while not trainer.is_done:
        trainer.run_step()
    psnr = evaluate_gaussians(trainer.get_gaussians(), views, device).psnr
    if not psnr >= _MIN_TEST_PSNR:
        raise SplatsmithError(
            f"a test training reaches {psnr:.1f} dB, not the expected {_MIN_TEST_PSNR:.0f} dB"
        )
    return psnr


def _check_cpu_backend(job_context: JobContext) -> DiagnosticResult:
    from ..captures import LensDistortion
    from ..captures.undistort import undistort_image
    from ..raster.devices import select_device

    job_context.report_progress("Compiling the CPU's kernels")
    name = select_device("cpu").name
    try:
        psnr = _run_training_smoke_test("cpu")
    except SplatsmithError as error:
        return DiagnosticResult("problem", f"{name} fails ({error}). Repair the trainer.")
    camera = Camera(np.eye(4), 16, 16, 8, 8, 16, 16)
    undistort_image(
        np.zeros((16, 16, 4), np.uint8), camera, LensDistortion("SIMPLE_RADIAL", (0.01,))
    )
    return DiagnosticResult("ok", f"{name}: works, and a test training reaches {psnr:.0f} dB.")


def _check_gpu_rasterizer(
    job_context: JobContext, rasterizer_name: str, build_kernels: bool
) -> DiagnosticResult:
    """Rerun the rasteriser's self-test, ignoring the cache. Device Auto uses the new result."""
    from ..raster import devices
    from .training_loop import prepare_device

    title = devices.GPU_RASTERIZERS[rasterizer_name]
    try:
        if build_kernels:
            prepare_device(job_context, rasterizer_name)
        job_context.report_progress(f"Checking {title}")
        device, self_test = devices.validate_rasterizer(rasterizer_name, ignore_cache=True)
    except SplatsmithError as error:
        return DiagnosticResult("problem", str(error))
    if self_test.failure_message:
        return DiagnosticResult("problem", f"{title} {self_test.failure_message}")
    step_ms = 1000 * self_test.step_seconds
    metrics = f"{self_test.min_psnr:.0f} dB; a test step takes {step_ms:.1f} ms"
    return DiagnosticResult("ok", f"{device.name}: works, and matches the CPU to {metrics}.")


def _check_cuda_backends(job_context: JobContext) -> list[DiagnosticResult]:
    from ..install import machine

    system = machine.detect_machine()
    if system.gpu is None:
        if driver_error := machine.detect_driver_error():
            return [DiagnosticResult("problem", driver_error)]
        return [DiagnosticResult("note", "No NVIDIA GPU was found, so training uses the CPU.")]
    fallback_message = f"Training uses the CPU and not the {system.gpu.name}"
    if not system.cuda_build:
        cause = f"its driver is older than {machine.MIN_DRIVER_VERSION}"
        return [
            DiagnosticResult(
                "problem",
                f"{fallback_message}, because {cause}. Update it, then repair the trainer.",
            )
        ]
    findings = [_check_gpu_rasterizer(job_context, "cuda", build_kernels=False)]
    if not _find_missing_modules("gsplat", "torch"):
        # gsplat's kernels take long to build, so build them only if the CUDA backend fails.
        findings.append(
            _check_gpu_rasterizer(job_context, "gsplat", build_kernels=findings[0].severity != "ok")
        )
    if all(finding.severity == "problem" for finding in findings):
        causes = " ".join(finding.message for finding in findings)
        remedy = "Update the driver and repair the trainer, or give this Python the extra [cuda]"
        return [DiagnosticResult("problem", f"{fallback_message}. {causes} {remedy}.")]
    job_context.report_progress("Training briefly on the NVIDIA GPU")
    try:
        _run_training_smoke_test("cuda")
    except (SplatsmithError, RuntimeError) as error:  # torch raises RuntimeError for CUDA errors.
        first_line = str(error).partition("\n")[0]
        return [
            DiagnosticResult(
                "problem", f"The {system.gpu.name} fails ({first_line}). Set Device to CPU."
            )
        ]
    return [f if f.severity == "ok" else DiagnosticResult("note", f.message) for f in findings]


def _run_diagnostics(job_context: JobContext) -> Iterator[DiagnosticResult]:
    yield DiagnosticResult("ok", f"Splatsmith {__version__} on Python {platform.python_version()}.")
    needed = ("numba", "platformdirs", "plyfile", "pykdtree", "PIL", "pillow_heif", "OpenImageIO")
    if missing := _find_missing_modules(*needed, "zstandard"):
        remedy = "Install the trainer, or give this Python Splatsmith's requirements"
        yield DiagnosticResult("problem", f"Training needs {', '.join(missing)}. {remedy}.")
        return
    yield _check_cpu_backend(job_context)
    yield from _check_cuda_backends(job_context)
    if missing := _find_missing_modules("pycolmap", "av"):
        remedy = "Repair the trainer, or give this Python the extra [solve]"
        yield DiagnosticResult("note", f"Solving cameras needs {' and '.join(missing)}. {remedy}.")


def run_job(job_context: JobContext, spec: DoctorJobSpec) -> DoctorJobResult:
    return DoctorJobResult(list(_run_diagnostics(job_context)))


JOB_TYPE = JobType("doctor", DoctorJobSpec, DoctorJobResult, run_job)
