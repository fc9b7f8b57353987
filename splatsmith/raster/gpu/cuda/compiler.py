"""Compiles the kernels to PTX and cubins, and caches them. Numba is imported only to compile."""

import functools
import hashlib
import importlib.metadata
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import numpy as np
import platformdirs

from ....core.atomic_files import open_atomic_writer
from ....core.cameras import Camera
from ...math.projection import CameraParameters
from ...model import StepParameters
from .kernel_layout import KERNELS, get_field_types

ComputeCapability = tuple[int, int]
_PACKAGE_DIRECTORY = Path(__file__).parents[3]
_SOURCE_PATTERNS = (
    "raster/gpu/cuda/*.py",
    "raster/math/*.py",
    "raster/columns.py",
    "raster/model.py",
    "core/harmonics.py",
    "core/raster_constants.py",
    "core/rotations.py",
)
# The compiler's front end, NVVM and assembler, for CUDA 12 and 13.
_COMPILER_DISTRIBUTIONS = (
    "numba",
    "numba-cuda",
    "llvmlite",
    "nvidia-nvvm",
    "nvidia-nvjitlink",
    "nvidia-cuda-nvcc-cu12",
    "nvidia-nvjitlink-cu12",
)
# Instances whose nested tuple structure gives the Numba type of their class.
_PROTOTYPE_VALUES = {
    CameraParameters: CameraParameters.create_from_camera(Camera(np.eye(4), 1, 1, 0, 0, 1, 1)),
    StepParameters: StepParameters(),
}


@functools.cache
def compute_source_digest() -> str:
    """Hash the source files that the kernels are compiled from."""
    files = [
        file for pattern in _SOURCE_PATTERNS for file in sorted(_PACKAGE_DIRECTORY.glob(pattern))
    ]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


@functools.cache
def get_compiler_versions() -> tuple[str, ...]:
    """Return "name==version" of each installed compiler distribution, without importing any."""
    return tuple(
        f"{name}=={distribution.version}"
        for name in _COMPILER_DISTRIBUTIONS
        for distribution in importlib.metadata.distributions(name=name)
    )


def compute_cache_key() -> str:
    """Hash the inputs that determine a kernel's PTX: the sources and the compiler versions."""
    return hashlib.sha256(
        repr((compute_source_digest(), get_compiler_versions())).encode()
    ).hexdigest()[:16]


def _get_numba_type(argument_type: type) -> Any:
    """Return the Numba type of a kernel's argument class: int32, float32 and pointer fields."""
    from .tracing import types

    def get_float_type(value: Any) -> Any:
        if not isinstance(value, tuple):
            return types.float32
        return types.BaseTuple.from_types([get_float_type(part) for part in value], type(value))

    def get_field_type(annotation: Any) -> Any:
        if annotation in _PROTOTYPE_VALUES:
            return get_float_type(_PROTOTYPE_VALUES[annotation])
        return (
            types.int32
            if annotation is int
            else types.CPointer(getattr(types, get_args(annotation.__value__)[1]))
        )

    return types.NamedTuple(
        [get_field_type(annotation) for _, annotation in get_field_types(argument_type)],
        argument_type,
    )


def compile_ptx(kernel_name: str, capability: ComputeCapability) -> str:
    """Compile a kernel to PTX for `capability`. Needs neither a GPU nor a driver."""
    import numba_cuda  # noqa: F401  Replaces Numba's deprecated built-in CUDA target.
    from numba import cuda

    kernel = KERNELS[kernel_name]
    function = getattr(importlib.import_module(f".{kernel.module_name}", __package__), kernel_name)
    options = {
        "device": False,
        "abi": "numba",
        "debug": False,
        "launch_bounds": kernel.threads_per_block,
    }
    ptx: str
    ptx, _ = cuda.compile(  # type: ignore[attr-defined]  # mypy sees the built-in target.
        function, (_get_numba_type(kernel.argument_type),), cc=capability, **options
    )
    (mangled_name,) = re.findall(r"\.entry (\w+)", ptx)
    return ptx.replace(mangled_name, kernel_name)


def assemble_cubin(ptx: str, capability: ComputeCapability) -> tuple[bytes, str]:
    """Assemble `ptx`. Return the cubin, and nvJitLink's log of register and memory usage.

    The driver's JIT compiler is not used, because it rejects PTX from a newer toolkit.
    """
    from cuda.bindings import nvjitlink

    options = ["-arch=sm_{}{}".format(*capability), "-verbose", "-no-cache"]
    linker = nvjitlink.create(len(options), options)
    try:
        ptx_bytes = ptx.encode()
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx_bytes, len(ptx_bytes), "kernel")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        info_log = bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_info_log(linker, info_log)
    finally:
        nvjitlink.destroy(linker)
    return bytes(cubin), info_log.decode(errors="replace")


def compile_all_kernels(capability: ComputeCapability) -> Iterator[tuple[str, int]]:
    """Compile each kernel, bypassing the cache. Yields its name and its cubin's size in bytes."""
    for name in KERNELS:
        yield name, len(assemble_cubin(compile_ptx(name, capability), capability)[0])


def get_cache_directory(capability: ComputeCapability) -> Path:
    cache_root = platformdirs.user_cache_path("splatsmith", False) / "kernels"
    return cache_root / "{}-sm{}{}".format(compute_cache_key(), *capability)


def load_or_compile_cubin(
    kernel_name: str, capability: ComputeCapability, driver_version: int
) -> bytes:
    """Return a kernel's cubin from the user's cache, and compile it on a cache miss.

    The PTX is cached beside the cubin, for inspection and for the tests' simulator.
    """
    path = get_cache_directory(capability) / f"{kernel_name}-cuda{driver_version // 1000}.cubin"
    if path.exists():
        return path.read_bytes()
    ptx = compile_ptx(kernel_name, capability)
    cubin, _ = assemble_cubin(ptx, capability)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for output_path, content in ((path.with_suffix(".ptx"), ptx.encode()), (path, cubin)):
            with open_atomic_writer(output_path) as stream:
                stream.write(content)
    except OSError:  # The cache directory is not writable.
        pass
    return cubin
