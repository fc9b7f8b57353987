"""Queries of NVIDIA's driver libraries through ctypes.

As a script, it prints `query_first_device()` as JSON. It runs in a subprocess, because
`cuInit` cannot be undone, breaks `fork`, and can hang or crash with a faulty driver.
"""

import ctypes
import json
import os
import sys
from typing import Any

_COMPUTE_CAPABILITY_MAJOR, _COMPUTE_CAPABILITY_MINOR = 75, 76  # CUdevice_attribute in cuda.h.


def _load_library(linux_name: str, *windows_names: str) -> ctypes.CDLL | None:
    for name in windows_names if sys.platform == "win32" else [linux_name]:
        try:
            return ctypes.CDLL(os.path.expandvars(name))
        except OSError:
            continue
    return None


def query_driver_version() -> str:
    """Return the version from NVML, such as "580.95.05", or "". Does not initialise CUDA."""
    nvml = _load_library(
        "libnvidia-ml.so.1", "nvml.dll", r"%ProgramFiles%\NVIDIA Corporation\NVSMI\nvml.dll"
    )
    if nvml is None or nvml.nvmlInit_v2():
        return ""
    version = ctypes.create_string_buffer(80)
    status = nvml.nvmlSystemGetDriverVersion(version, len(version))
    nvml.nvmlShutdown()
    return "" if status else version.value.decode(errors="replace")


def query_first_device() -> dict[str, Any] | None:
    """Describe CUDA device 0, which training uses. Return None without a driver or a device."""
    cuda = _load_library("libcuda.so.1", "nvcuda.dll")
    if cuda is None:
        return None
    device, major, minor, cuda_version = (ctypes.c_int() for _ in range(4))
    name = ctypes.create_string_buffer(256)
    if (  # Each call returns a CUresult, which is 0 on success.
        cuda.cuInit(0)
        or cuda.cuDeviceGet(ctypes.byref(device), 0)
        or cuda.cuDeviceGetName(name, len(name), device)
        or cuda.cuDeviceGetAttribute(ctypes.byref(major), _COMPUTE_CAPABILITY_MAJOR, device)
        or cuda.cuDeviceGetAttribute(ctypes.byref(minor), _COMPUTE_CAPABILITY_MINOR, device)
        or cuda.cuDriverGetVersion(ctypes.byref(cuda_version))
    ):
        return None
    return {
        "name": name.value.decode(errors="replace"),
        "compute_capability": float(f"{major.value}.{minor.value}"),
        "cuda_major": cuda_version.value // 1000,
        "driver_version": query_driver_version(),
    }


if __name__ == "__main__":
    print(json.dumps(query_first_device()))
