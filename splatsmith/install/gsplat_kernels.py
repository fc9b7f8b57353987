"""Builds gsplat's CUDA extension once, and loads the cached build.

gsplat's own JIT build reports no progress, passes a flag that MSVC rejects, and needs the
compilers at every start. gsplat skips it if `gsplat.csrc` exists, so this module sets that.
"""

import importlib.metadata
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from ..core.errors import SplatsmithError
from ..jobs import lock
from ..jobs.process import get_no_console_options, terminate_child_process
from . import machine

_EXTENSION_NAME = "gsplat_cuda"
_BUILD_MARKER_FILE_NAME = "built"
_BUILD_SCRIPT = (
    "import json, sys, torch.utils.cpp_extension as e; e.load(**json.loads(sys.argv[1]))"
)

BuildProgressCallback = Callable[[float], None]


def _get_build_directory() -> Path:
    """Return the cache directory for these gsplat, torch and Python versions and GPUs."""
    import platformdirs
    import torch

    capabilities = {
        torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())
    }
    key_parts = [
        importlib.metadata.version("gsplat"),
        torch.__version__,
        sys.implementation.cache_tag,
    ]
    key_parts += [f"sm{major}{minor}" for major, minor in sorted(capabilities)]
    return platformdirs.user_cache_path("splatsmith", False) / "gsplat" / "-".join(key_parts)


def is_built() -> bool:
    return _has_bundled_kernels() or (_get_build_directory() / _BUILD_MARKER_FILE_NAME).exists()


def _has_bundled_kernels() -> bool:
    """Return whether `gsplat.csrc` exists, as it does when gsplat is installed from source."""
    import gsplat

    return hasattr(gsplat, "csrc") or importlib.util.find_spec("gsplat.csrc") is not None


def get_build_arguments() -> dict[str, Any]:
    """Return gsplat 1.5.3's arguments to `cpp_extension.load`, with this platform's flags."""
    root = Path(str(importlib.metadata.distribution("gsplat").locate_file("gsplat/cuda")))
    sources = [*sorted(root.glob("csrc/*.cu")), *sorted(root.glob("csrc/*.cpp")), root / "ext.cpp"]
    return {
        "name": _EXTENSION_NAME,
        "sources": [str(source) for source in sources],
        "extra_include_paths": [str(root / "include"), str(root / "csrc/third_party/glm")],
        "extra_cflags": ["/O2"] if sys.platform == "win32" else ["-O3", "-Wno-attributes"],
        "extra_cuda_cflags": ["-O3", "-use_fast_math"],
    }


def _get_build_environment() -> dict[str, str]:
    variables = dict(os.environ)
    if sys.platform == "win32" and not shutil.which("cl"):
        # torch runs `where cl` before it sets Visual Studio's variables itself.
        try:
            from torch.utils.cpp_extension import _get_vc_env

            variables |= {name.upper(): value for name, value in _get_vc_env("x86_amd64").items()}
        except Exception as error:  # The exception class depends on the setuptools version.
            print(f"Visual Studio was not found: {error}", file=sys.stderr)
    # ninja is in the scripts directory, which is not on PATH unless the environment is activated.
    variables["PATH"] = sysconfig.get_path("scripts") + os.pathsep + variables.get("PATH", "")
    variables.setdefault("MAX_JOBS", str(min(os.cpu_count() or 1, 6)))  # A job uses GBs of RAM.
    return variables | {"NINJA_STATUS": "[%f/%t] "}


def find_missing_tools(cuda_version: str) -> list[str]:
    """Return the missing build prerequisites for a torch built with `cuda_version`."""
    missing_tools = []
    if machine.get_toolkit_version() != int(cuda_version.split(".")[0]):
        missing_tools.append(f"NVIDIA's CUDA Toolkit {cuda_version}")
    if sys.platform == "win32":
        compiler, package = "cl", "Visual Studio's Build Tools with Desktop development with C++"
    else:
        compiler, package = os.environ.get("CXX", "c++"), "a C++ compiler (g++)"
    if not shutil.which(compiler, path=_get_build_environment()["PATH"]):
        missing_tools.append(package)
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        missing_tools.append(
            "a Python with its C headers (python.org's, or the package python3-dev)"
        )
    return missing_tools


def build_extension(
    arguments: dict[str, Any], build_directory: Path, progress_callback: BuildProgressCallback
) -> None:
    """Run `cpp_extension.load(**arguments)` in a subprocess. Progress is ninja's, from 0 to 1."""
    build_directory.mkdir(parents=True, exist_ok=True)
    lock_descriptor = lock.acquire_lock(build_directory / "building")
    if lock_descriptor is None:
        raise SplatsmithError(
            f"Another process is building gsplat's kernels in {build_directory}. "
            "Wait for it to finish."
        )
    log_path = build_directory / "build.log"
    try:
        # A killed build leaves torch's lock file, which would block the next build indefinitely.
        (build_directory / "lock").unlink(missing_ok=True)
        arguments = arguments | {"build_directory": str(build_directory), "verbose": True}
        command = [sys.executable, "-c", _BUILD_SCRIPT, json.dumps(arguments)]
        with log_path.open("wb") as log_file:
            child = subprocess.Popen(
                command,
                env=_get_build_environment(),
                stdout=log_file,
                stderr=log_file,
                **get_no_console_options(),
            )
        try:
            _track_build_progress(child, log_path, progress_callback)
        finally:
            terminate_child_process(child)
        if child.returncode:
            raise SplatsmithError(
                f"Building gsplat's kernels failed with exit status {child.returncode}. "
                f"See {log_path}."
            )
        (build_directory / _BUILD_MARKER_FILE_NAME).touch()
    finally:
        lock.release_lock(lock_descriptor)


def _track_build_progress(
    child: "subprocess.Popen[bytes]", log_path: Path, progress_callback: BuildProgressCallback
) -> None:
    while True:
        has_exited = child.poll() is not None
        step_counts = re.findall(rb"^\[(\d+)/(\d+)\] ", log_path.read_bytes(), re.MULTILINE)
        progress_callback(int(step_counts[-1][0]) / int(step_counts[-1][1]) if step_counts else 0.0)
        if has_exited:
            return
        time.sleep(0.5)


def import_extension(name: str, build_directory: Path) -> ModuleType:
    library_path = build_directory / f"{name}{'.pyd' if sys.platform == 'win32' else '.so'}"
    spec = importlib.util.spec_from_file_location(name, library_path)
    assert spec and spec.loader
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as error:
        (build_directory / _BUILD_MARKER_FILE_NAME).unlink(missing_ok=True)
        raise SplatsmithError(
            f"Cannot load gsplat's kernels from {library_path}: {error}. "
            "Test the trainer to build them again."
        ) from error
    return module


def load_kernels(progress_callback: BuildProgressCallback | None = None) -> None:
    """Set `gsplat.csrc` to the compiled extension, and build it first if it is not cached."""
    import gsplat
    import torch

    if _has_bundled_kernels():
        return
    if not is_built():
        if missing_tools := find_missing_tools(torch.version.cuda or "0"):
            raise SplatsmithError(
                f"gsplat's kernels cannot be built without {' and '.join(missing_tools)}. "
                "Install that, then test the trainer again."
            )
        if progress_callback is None:
            print("Building gsplat's kernels. This takes minutes, once.", file=sys.stderr)
        build_extension(
            get_build_arguments(), _get_build_directory(), progress_callback or (lambda _: None)
        )
    gsplat.csrc = import_extension(_EXTENSION_NAME, _get_build_directory())
