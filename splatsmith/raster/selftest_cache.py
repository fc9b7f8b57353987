"""On-disk cache of each GPU backend's self-test result, so that the test runs once per machine."""

import hashlib
import importlib.metadata
import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs

from ..core.atomic_files import open_atomic_writer
from ..install import machine
from . import selftest
from .gpu.cuda import compiler, driver
from .model import SplatModel

_BACKEND_PACKAGES = {"cuda": (), "gsplat": ("gsplat", "torch")}
_SELFTEST_SOURCE_FILES = ("selftest.py", "torch_model.py", "gsplat/model.py")


class SelfTestResult(NamedTuple):
    failure_message: str | None  # A predicate that follows the backend's name; None on success.
    min_psnr: float = 0.0  # The lowest PSNR against the CPU backend.
    step_seconds: float = 0.0  # Median duration of a training step.


def _get_cache_directory() -> Path:
    return platformdirs.user_cache_path("splatsmith", False) / "verdicts"


def _get_cache_path(rasterizer: str) -> Path:
    """Return the cache file, keyed by the GPU, driver, compiler, package versions and sources."""
    device = driver.get_cuda_device()
    key_parts = [
        device.name,
        device.capability,
        device.driver_version,
        machine.get_driver_version(),
    ]
    key_parts += [compiler.compute_cache_key()]
    for package in _BACKEND_PACKAGES[rasterizer]:
        with suppress(importlib.metadata.PackageNotFoundError):
            key_parts.append(importlib.metadata.version(package))
    key_parts += [(Path(__file__).parent / name).read_bytes() for name in _SELFTEST_SOURCE_FILES]
    digest = hashlib.sha256(repr(key_parts).encode()).hexdigest()[:16]
    return _get_cache_directory() / f"{rasterizer}-{digest}.json"


def load_cached_result(rasterizer: str) -> SelfTestResult | None:
    try:
        return SelfTestResult(**json.loads(_get_cache_path(rasterizer).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _run_selftest(model_class: type[SplatModel]) -> SelfTestResult:
    try:
        comparisons = selftest.compare_with_cpu(model_class)
        if failed_cases := [
            comparison.case_name for comparison in comparisons if not comparison.passed
        ]:
            return SelfTestResult(f"differs from the CPU backend on {', '.join(failed_cases)}.")
        min_psnr = min(comparison.psnr for comparison in comparisons)
        return SelfTestResult(None, min_psnr, selftest.measure_step_seconds(model_class))
    except driver.KernelFaultError as error:
        return SelfTestResult(f"failed its self-test. {error}")


def run_and_cache_selftest(rasterizer: str, model_class: type[SplatModel]) -> SelfTestResult:
    """Run the self-test and cache its result. Transient errors (out of memory) are only raised."""
    path = _get_cache_path(rasterizer)
    with suppress(OSError):  # Invalidate the previous result, even if this run raises.
        path.unlink()
    result = _run_selftest(model_class)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomic_writer(path) as stream:
            stream.write(json.dumps(result._asdict()).encode())
    return result
