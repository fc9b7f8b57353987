"""Backend selection. Numba, torch and CUDA are imported only when their backend is selected."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ..core.errors import SplatsmithError
from ..install import cuda_driver, machine
from .model import SplatModel

if TYPE_CHECKING:
    from .selftest_cache import SelfTestResult

GPU_RASTERIZERS = {"cuda": "Splatsmith's CUDA rasteriser", "gsplat": "gsplat"}


@dataclass(frozen=True)
class RasterDevice:
    model_class: type[SplatModel]
    name: str  # Shown to the user.
    is_gpu: bool = False
    notice: str | None = None  # Why a preferred backend was not selected.


def _create_cpu_device(notice: str | None = None) -> RasterDevice:
    from .cpu import thread_pool
    from .cpu.model import CpuModel

    thread_count = thread_pool.THREAD_COUNT
    name = f"CPU, {thread_count} thread{'s' * (thread_count > 1)}"
    return RasterDevice(CpuModel, name, notice=notice)


def _create_cuda_device() -> RasterDevice:
    from .gpu.cuda import driver
    from .gpu.cuda.model import CudaModel

    return RasterDevice(CudaModel, driver.get_cuda_device().name, is_gpu=True)


def _create_gsplat_device(build_kernels: bool) -> RasterDevice:
    import torch

    if not torch.cuda.is_available():
        cause = "finds no NVIDIA GPU" if torch.version.cuda else "was built without CUDA"
        raise SplatsmithError(f"torch {torch.__version__} {cause}.")
    from ..install import gsplat_kernels

    if not build_kernels and not gsplat_kernels.is_built():
        raise SplatsmithError("Its kernels are not built; set Device to gsplat to build them.")
    gsplat_kernels.load_kernels()
    from .gsplat.model import GsplatModel

    return RasterDevice(GsplatModel, f"{torch.cuda.get_device_name()} with gsplat", is_gpu=True)


@contextmanager
def _wrap_backend_errors(rasterizer: str) -> Iterator[None]:
    """Convert any driver or compiler exception to SplatsmithError, to allow the CPU fallback."""
    try:
        yield
    except Exception as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        if isinstance(error, ModuleNotFoundError):
            reason = f"{error.name} is missing"
        raise SplatsmithError(f"{GPU_RASTERIZERS[rasterizer]} cannot be used: {reason}.") from error


def validate_rasterizer(
    rasterizer: str, build_kernels: bool = False, ignore_cache: bool = False
) -> tuple[RasterDevice, "SelfTestResult"]:
    """Return the device and the cached or new self-test result of a key of `GPU_RASTERIZERS`."""
    from . import selftest_cache

    with _wrap_backend_errors(rasterizer):
        device = (
            _create_cuda_device() if rasterizer == "cuda" else _create_gsplat_device(build_kernels)
        )
        result = None if ignore_cache else selftest_cache.load_cached_result(rasterizer)
        if result is None and not ignore_cache:
            print(f"Running the self-test on {device.name} (first use only).", file=sys.stderr)
        return device, result or selftest_cache.run_and_cache_selftest(
            rasterizer, device.model_class
        )


def _select_fastest_gpu_device() -> RasterDevice:
    """Return the fastest GPU backend that passes its self-test.

    Importing torch is slow, so gsplat is loaded only if the CUDA backend fails or a cached result
    shows that gsplat is faster.
    """
    from . import selftest_cache

    candidates: list[tuple[float, RasterDevice]] = []
    failure_messages = []
    for rasterizer, display_name in GPU_RASTERIZERS.items():
        if candidates:
            cached_result = selftest_cache.load_cached_result(rasterizer)
            if (
                cached_result is None
                or cached_result.failure_message
                or cached_result.step_seconds >= candidates[0][0]
            ):
                break
        try:
            device, result = validate_rasterizer(rasterizer)
        except SplatsmithError as error:
            failure_messages.append(str(error))
            continue
        if result.failure_message:
            failure_messages.append(f"{display_name} {result.failure_message}")
        else:
            candidates.append(
                (result.step_seconds, replace(device, notice=" ".join(failure_messages) or None))
            )
    if not candidates:
        raise SplatsmithError(" ".join(failure_messages))
    return candidates[-1][1]


def select_device(device_name: str = "auto") -> RasterDevice:
    """Return the backend for `device_name`: "auto", "cpu", "cuda" or "gsplat".

    "auto" falls back to the CPU. A backend that fails its self-test is never returned.
    """
    if device_name == "cpu":
        return _create_cpu_device()
    if device_name == "cuda":
        return _select_fastest_gpu_device()
    if device_name == "gsplat":
        device, result = validate_rasterizer("gsplat", build_kernels=True)
        if result.failure_message:
            raise SplatsmithError(f"gsplat {result.failure_message} Set Device to auto or cpu.")
        return device
    if cuda_driver.query_first_device() is None:
        return _create_cpu_device(machine.detect_driver_error())
    try:
        return _select_fastest_gpu_device()
    except SplatsmithError as error:
        return _create_cpu_device(f"Using the CPU. {error}")
