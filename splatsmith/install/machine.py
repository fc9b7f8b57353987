"""Detects the GPU, its driver and the CUDA Toolkit, and selects the matching CUDA packages."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..jobs.process import get_no_console_options
from . import cuda_driver

PYTORCH_INDEX_URL = "https://download.pytorch.org/whl"
MIN_DRIVER_VERSION = 528  # The oldest that runs CUDA 12 programs on both Windows and Linux.
CUDA13_BUILD = "cu132"  # The CUDA version of the locked torch on PyPI.
GSPLAT_INSTALLED_BYTES = 5e9  # Approximate disk usage that Install gsplat adds.
_MIN_DRIVER_BY_CUDA_MAJOR = {12: MIN_DRIVER_VERSION, 13: 580}
_PCI_DEVICES_DIRECTORY = Path("/sys/bus/pci/devices")


@dataclass(frozen=True)
class GpuInfo:
    name: str
    driver_major_version: int
    compute_capability: float


@dataclass(frozen=True)
class MachineInfo:
    system: str  # As in sys.platform.
    gpu: GpuInfo | None = None
    toolkit_major_version: int | None = None  # None if no CUDA Toolkit is installed.

    @property
    def cuda_build(self) -> str | None:
        """The CUDA build of torch that matches the GPU, driver and toolkit, such as "cu126"."""
        if self.gpu is None or self.gpu.driver_major_version < MIN_DRIVER_VERSION:
            return None
        # CUDA 13 dropped GPUs before Turing; gsplat is built with a toolkit of torch's version.
        supports_cuda13 = self.gpu.driver_major_version >= _MIN_DRIVER_BY_CUDA_MAJOR[13]
        if (
            supports_cuda13
            and self.gpu.compute_capability >= 7.5
            and self.toolkit_major_version != 12
        ):
            return CUDA13_BUILD
        return "cu128" if self.gpu.compute_capability >= 10 else "cu126"

    @property
    def cuda_major(self) -> int:
        """Selects the variant of the lock file. Without a usable GPU it is the default, 13."""
        return int((self.cuda_build or CUDA13_BUILD)[2:4])

    @property
    def torch_index_url(self) -> str | None:
        """None where PyPI's torch is right (Linux with CUDA 13), or no GPU could use it."""
        if not self.cuda_build or (self.system == "linux" and self.cuda_build == CUDA13_BUILD):
            return None
        return f"{PYTORCH_INDEX_URL}/{self.cuda_build}"

    @property
    def download_bytes(self) -> float:
        """Approximate download size, without gsplat."""
        return 0.4e9 if self.cuda_build else 0.2e9

    @property
    def installed_bytes(self) -> float:
        return 1.1e9 if self.cuda_build else 0.8e9

    def describe_download(self) -> str:
        """Return the message that lists Install Trainer's downloads and their sizes."""
        packages = "Numba"
        if self.gpu and self.cuda_build:
            packages += f", numba-cuda for the {self.gpu.name}"
        return (
            f"Downloads about {self.download_bytes / 1e9:.1f} GB: uv, a private Python, "
            f"{packages}, pycolmap, and libraries for images and video. "
            f"They take about {self.installed_bytes / 1e9:.1f} GB of disk."
        )


def _get_command_output(*command: str | Path) -> str:
    """Return the standard output of `command`, or "" if it fails or times out."""
    try:
        process = subprocess.run(
            command,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=20,
            **get_no_console_options(),
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return process.stdout if process.returncode == 0 else ""


def find_nvcc() -> Path | None:
    """Search for nvcc in the directories that torch searches."""
    cuda_homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    search_paths = [f"{cuda_home}/bin" for cuda_home in cuda_homes if cuda_home]
    search_paths += [os.environ.get("PATH", ""), "/usr/local/cuda/bin"]
    nvcc_path = shutil.which("nvcc", path=os.pathsep.join(search_paths))
    return Path(nvcc_path) if nvcc_path else None


def get_toolkit_version() -> int | None:
    """Return the major version of the CUDA Toolkit, or None if nvcc is not found."""
    compiler = find_nvcc()
    release = compiler and re.search(r"release (\d+)", _get_command_output(compiler, "--version"))
    return int(release[1]) if release else None


@cache
def detect_machine() -> MachineInfo:
    output_lines = _get_command_output(
        sys.executable, "-I", "-S", cuda_driver.__file__
    ).splitlines()
    try:
        device = json.loads(output_lines[-1])
    except (IndexError, ValueError):
        device = None
    if device is None:
        return MachineInfo(sys.platform)
    # NVML may be absent, or report a kernel driver older than a forward-compatible libcuda.
    nvml_major = re.match(r"\d+", device["driver_version"])
    implied_major = _MIN_DRIVER_BY_CUDA_MAJOR.get(min(device["cuda_major"], 13), 0)
    driver_major = max(int(nvml_major[0]) if nvml_major else 0, implied_major)
    gpu = GpuInfo(device["name"], driver_major, device["compute_capability"])
    return MachineInfo(sys.platform, gpu, get_toolkit_version())


@cache
def get_driver_version() -> str:
    """Return the full driver version from NVML, or "" if NVML is unavailable."""
    return cuda_driver.query_driver_version()


def detect_driver_error() -> str | None:
    """Return an error message if an NVIDIA GPU is on the PCI bus (Linux only), or else None.

    Call this only after the driver has reported no device.
    """
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):  # The user hid every GPU.
        return None
    for vendor_path in _PCI_DEVICES_DIRECTORY.glob("*/vendor"):
        is_nvidia = vendor_path.read_text().strip() == "0x10de"
        if is_nvidia and vendor_path.with_name("class").read_text().startswith("0x03"):
            return (
                "Training uses the CPU, because the NVIDIA GPU has no working NVIDIA driver. "
                "Install one, then repair the trainer."
            )
    return None
