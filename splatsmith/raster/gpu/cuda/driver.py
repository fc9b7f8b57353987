"""ctypes bindings of the CUDA driver API: memory and kernel launches. Needs only the driver."""

import ctypes
import functools
import struct
import sys
import threading
import weakref
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

import numpy as np

from ....core.errors import SplatsmithError
from .compiler import load_or_compile_cubin
from .kernel_layout import KERNELS, get_field_types

_HANDLE, _ADDRESS = c_void_p, c_uint64
DRIVER_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
    "cuDriverGetVersion": (POINTER(c_int),),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetName": (c_void_p, c_int, c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDeviceTotalMem_v2": (POINTER(c_size_t), c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(_HANDLE), c_int),
    "cuCtxSetCurrent": (_HANDLE,),
    "cuMemAlloc_v2": (POINTER(_ADDRESS), c_size_t),
    "cuMemFree_v2": (_ADDRESS,),
    "cuMemsetD32_v2": (_ADDRESS, c_uint, c_size_t),
    "cuMemcpyHtoD_v2": (_ADDRESS, c_void_p, c_size_t),
    "cuMemcpyDtoH_v2": (c_void_p, _ADDRESS, c_size_t),
    "cuModuleLoadData": (POINTER(_HANDLE), c_void_p),
    "cuModuleGetFunction": (POINTER(_HANDLE), _HANDLE, c_char_p),
    "cuLaunchKernel": (_HANDLE, *(c_uint,) * 7, _HANDLE, POINTER(c_void_p), POINTER(c_void_p)),
}
OUT_OF_MEMORY = 2
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76
_KERNEL_FAULT_CODES = range(700, 720)  # Illegal address, launch failure and similar.


class KernelFaultError(SplatsmithError):
    """A kernel faulted. The CUDA context is unusable for the rest of the process."""


class DeviceBuffer:
    """`size` bytes of GPU memory, freed with the last reference to the buffer or to a slice."""

    def __init__(self, address: int, size: int, parent: "DeviceBuffer | None" = None) -> None:
        self.address, self.size, self._parent = address, size, parent

    def slice_from(self, byte_offset: int) -> "DeviceBuffer":
        return DeviceBuffer(self.address + byte_offset, self.size - byte_offset, self)


NULL_BUFFER = DeviceBuffer(0, 0)


def _flatten_floats(value: Any) -> list[float]:
    return (
        [scalar for part in value for scalar in _flatten_floats(part)]
        if isinstance(value, tuple)
        else [value]
    )


class PackedArguments:
    """`KernelArguments` or `TableCopyArguments`, packed for cuLaunchKernel.

    Each scalar takes an 8-byte slot, and `pointers` holds the address of each slot.
    """

    def __init__(self, argument: Any) -> None:
        self.argument = argument  # Keeps its device buffers alive.
        struct_format = ""
        scalars: list[float] = []
        argument_type: type = type(argument)
        for (name, annotation), value in zip(get_field_types(argument_type), argument, strict=True):
            if annotation is int:
                format_code, field_scalars = "i4x", [value]
            elif isinstance(value, tuple):
                format_code, field_scalars = "f4x", _flatten_floats(value)
            elif isinstance(value, DeviceBuffer):
                format_code, field_scalars = "Q", [value.address]
            else:
                raise TypeError(
                    f"Kernel argument {name} must be a DeviceBuffer, not {type(value).__name__}."
                )
            struct_format += format_code * len(field_scalars)
            scalars += field_scalars
        self._packed_values = ctypes.create_string_buffer(
            struct.pack(f"<{struct_format}", *scalars)
        )
        base_address = ctypes.addressof(self._packed_values)
        self.pointers = (c_void_p * len(scalars))(
            *range(base_address, base_address + 8 * len(scalars), 8)
        )


class CudaDevice:
    """CUDA device 0. All work runs in order on its default stream."""

    def __init__(self, library: Any) -> None:
        self._functions = {name: getattr(library, name) for name in DRIVER_SIGNATURES}
        for name, function in self._functions.items():
            function.argtypes, function.restype = DRIVER_SIGNATURES[name], c_int
        self._call_driver("cuInit", 0)
        device = self._call_driver_for_value("cuDeviceGet", 0)
        name_buffer = ctypes.create_string_buffer(256)
        self._call_driver("cuDeviceGetName", name_buffer, len(name_buffer), device)
        self.name = name_buffer.value.decode(errors="replace")
        self.driver_version = self._call_driver_for_value("cuDriverGetVersion")
        self.total_memory_bytes = self._call_driver_for_value("cuDeviceTotalMem_v2", device)
        self.capability = (
            self._call_driver_for_value("cuDeviceGetAttribute", CAPABILITY_MAJOR, device),
            self._call_driver_for_value("cuDeviceGetAttribute", CAPABILITY_MINOR, device),
        )
        # The primary context is shared with torch.
        self._context = self._call_driver_for_value("cuDevicePrimaryCtxRetain", device)
        self._thread_state = threading.local()
        self._kernels: dict[str, int] = {}
        self.allocated_bytes = self.peak_bytes = 0

    def _call_driver(self, name: str, *arguments: Any) -> None:
        status = self._functions[name](*arguments)
        if status == OUT_OF_MEMORY:
            raise MemoryError(f"The GPU's memory is full: {name} returned error {status}.")
        if status:
            error_string = c_char_p()
            self._functions["cuGetErrorString"](status, byref(error_string))
            description = (error_string.value or b"unknown error").decode(errors="replace")
            error_class = KernelFaultError if status in _KERNEL_FAULT_CODES else SplatsmithError
            raise error_class(
                f"NVIDIA's driver returned error {status} from {name}: {description}."
            )

    def _call_driver_for_value(self, name: str, *arguments: Any) -> int:
        """Call a driver function whose first parameter is its output, and return that output."""
        output = DRIVER_SIGNATURES[name][0]._type_()
        self._call_driver(name, byref(output), *arguments)
        return int(output.value)

    def _bind_context(self) -> None:
        """Make the context current on the calling thread, once for each thread."""
        if not vars(self._thread_state):
            self._call_driver("cuCtxSetCurrent", self._context)
            self._thread_state.is_context_bound = True

    def allocate_buffer(self, size: int) -> DeviceBuffer:
        """Allocate `size` uninitialised bytes, rounded up to a positive multiple of 16."""
        self._bind_context()
        size = max(-(-size // 16), 1) * 16
        buffer = DeviceBuffer(self._call_driver_for_value("cuMemAlloc_v2", size), size)
        weakref.finalize(buffer, self._free_memory, buffer.address, size).atexit = False
        self.allocated_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.allocated_bytes)
        return buffer

    def _free_memory(self, address: int, size: int) -> None:
        """Free an allocation. The driver first waits for the kernels that use it.

        The status codes are ignored, because a finalizer has no caller to raise to.
        """
        self._functions["cuCtxSetCurrent"](self._context)
        self._functions["cuMemFree_v2"](address)
        self.allocated_bytes -= size

    def clear_buffer(self, buffer: DeviceBuffer) -> DeviceBuffer:
        self._bind_context()
        self._call_driver("cuMemsetD32_v2", buffer.address, 0, buffer.size // 4)
        return buffer

    def upload_array(self, array: np.ndarray, buffer: DeviceBuffer | None = None) -> DeviceBuffer:
        self._bind_context()
        array = np.ascontiguousarray(array)
        buffer = buffer or self.allocate_buffer(array.nbytes)
        if array.size:
            self._call_driver("cuMemcpyHtoD_v2", buffer.address, array.ctypes.data, array.nbytes)
        return buffer

    def download_array(self, buffer: DeviceBuffer, array: np.ndarray) -> np.ndarray:
        """Copy `buffer` into the contiguous `array`, after all launched kernels have finished."""
        self._bind_context()
        if array.size:
            self._call_driver("cuMemcpyDtoH_v2", array.ctypes.data, buffer.address, array.nbytes)
        return array

    def _load_kernel(self, name: str) -> int:
        if name not in self._kernels:
            cubin = load_or_compile_cubin(name, self.capability, self.driver_version)
            module = self._call_driver_for_value("cuModuleLoadData", cubin)
            self._kernels[name] = self._call_driver_for_value(
                "cuModuleGetFunction", module, name.encode()
            )
        return self._kernels[name]

    def launch_grid(
        self, name: str, arguments: PackedArguments, grid_x: int, grid_y: int, grid_z: int = 1
    ) -> None:
        """Launch kernel `name` on grid_x × grid_y × grid_z blocks. An empty grid is skipped."""
        self._bind_context()
        if grid_x and grid_y:
            dimensions = (grid_x, grid_y, grid_z, KERNELS[name].threads_per_block, 1, 1)
            self._call_driver(
                "cuLaunchKernel",
                self._load_kernel(name),
                *dimensions,
                0,
                None,
                arguments.pointers,
                None,
            )

    def launch_threads(self, name: str, arguments: PackedArguments, thread_count: int) -> None:
        """Launch kernel `name` on a 1D grid of at least `thread_count` threads."""
        self.launch_grid(name, arguments, -(-thread_count // KERNELS[name].threads_per_block), 1)


@functools.cache
def get_cuda_device() -> CudaDevice:
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        raise SplatsmithError("NVIDIA's driver is not installed.") from error
    return CudaDevice(library)
