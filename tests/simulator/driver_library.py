"""The subset of the CUDA driver API that we call. Arguments pass through ctypes' C ABI."""

import ctypes
import threading

import numpy as np

from splatsmith.raster.gpu.cuda import compiler, driver

from .interpreter import PtxProgram
from .memory import WRITTEN, SimulatedDeviceMemory

_CONTEXT_HANDLE = 0x7E00_0000_0000
_INVALID_VALUE, _INVALID_CONTEXT = 1, 201
_CONTEXT_REQUIRED_PREFIXES = ("cuMem", "cuModule", "cuLaunch")


class _SimulatedDriverFunction:
    def __init__(self, library, name):
        self._library, self._name = library, name

    def __call__(self, *arguments):
        library, exceptions = self._library, []
        library.calls.append(self._name)
        if (
            self._name.startswith(_CONTEXT_REQUIRED_PREFIXES)
            and threading.get_ident() not in library.context_thread_ids
        ):
            return _INVALID_CONTEXT

        def call_implementation(*arguments):
            try:
                return getattr(library, f"_{self._name}")(*arguments) or 0
            except BaseException as error:  # ctypes would print and swallow it.
                exceptions.append(error)
                return 0

        status = ctypes.CFUNCTYPE(self.restype, *self.argtypes)(call_implementation)(*arguments)
        if exceptions:
            raise exceptions[0]
        return status


class SimulatedCudaDriver:
    def __init__(self, compute_capability=(9, 0)):
        self.memory = SimulatedDeviceMemory()
        self.total_memory_bytes = 1 << 28
        self.compute_capability = compute_capability
        self.calls, self.context_thread_ids = [], set()
        self.programs = []
        self.patch_ptx = lambda name, ptx: ptx  # Hook for fault injection.
        self.launch_error = 0
        self._rng = np.random.default_rng(0)
        for name in driver.DRIVER_SIGNATURES:
            setattr(self, name, _SimulatedDriverFunction(self, name))

    def _cuInit(self, flags):
        assert flags == 0

    def _cuGetErrorString(self, code, text):
        text[0] = b"simulated"

    def _cuDriverGetVersion(self, version):
        version[0] = 13000

    def _cuDeviceGet(self, device, ordinal):
        device[0] = ordinal

    def _cuDeviceGetName(self, name, length, device):
        ctypes.memmove(name, b"Simulated card\0", 15)

    def _cuDeviceGetAttribute(self, value, attribute, device):
        index = (driver.CAPABILITY_MAJOR, driver.CAPABILITY_MINOR).index(attribute)
        value[0] = self.compute_capability[index]

    def _cuDeviceTotalMem_v2(self, size, device):
        size[0] = self.total_memory_bytes

    def _cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = _CONTEXT_HANDLE

    def _cuCtxSetCurrent(self, context):
        assert context == _CONTEXT_HANDLE
        self.context_thread_ids.add(threading.get_ident())

    def _cuMemAlloc_v2(self, address, size):
        if not size or sum(self.memory.allocation_sizes.values()) + size > self.total_memory_bytes:
            return driver.OUT_OF_MEMORY if size else _INVALID_VALUE
        address[0] = self.memory.allocate_buffer(size)

    def _cuMemFree_v2(self, address):
        self.memory.free_buffer(address)

    def _cuMemsetD32_v2(self, address, value, count):
        word_slice = self.memory.get_word_slice(address, 4 * count)
        self.memory.words[word_slice], self.memory.word_states[word_slice] = value, WRITTEN

    def _cuMemcpyHtoD_v2(self, address, source, size):
        word_slice = self.memory.get_word_slice(address, size)
        ctypes.memmove(self.memory.words[word_slice].ctypes.data, source, size)
        self.memory.word_states[word_slice] = WRITTEN

    def _cuMemcpyDtoH_v2(self, target, address, size):
        word_slice = self.memory.get_word_slice(address, size, WRITTEN)
        ctypes.memmove(target, self.memory.words[word_slice].ctypes.data, size)

    def _cuModuleLoadData(self, module, image):
        """Find the cached cubin with the bytes of `image`, and load the PTX beside it."""
        (path,) = [
            path
            for path in compiler.get_cache_directory(self.compute_capability).glob("*.cubin")
            if _has_byte_prefix(image, path.read_bytes())
        ]
        name = path.name.partition("-")[0]
        self.programs.append(PtxProgram(self.patch_ptx(name, path.with_suffix(".ptx").read_text())))
        module[0] = len(self.programs)

    def _cuModuleGetFunction(self, function, module, name):
        assert self.programs[module - 1].name == name.decode()
        function[0] = module

    def _cuLaunchKernel(
        self,
        function,
        grid_x,
        grid_y,
        grid_z,
        block_x,
        block_y,
        block_z,
        shared_bytes,
        stream,
        pointers,
        extra,
    ):
        program = self.programs[function - 1]
        if not (grid_x and 0 < grid_y < 1 << 16 and 0 < grid_z < 1 << 16):
            return _INVALID_VALUE
        if self.launch_error:
            return self.launch_error
        assert (block_x, block_y, block_z) == (program.threads_per_block, 1, 1)
        assert shared_bytes == 0 and stream is None and not extra
        parameters = {}
        for index, (ptx_type, name) in enumerate(program.parameters):
            size = int(ptx_type[1:]) // 8
            parameters[name] = np.frombuffer(ctypes.string_at(pointers[index], size), f"u{size}")
        with np.errstate(all="ignore"):
            program.launch_kernel(self.memory, (grid_x, grid_y, grid_z), parameters, self._rng)


def _has_byte_prefix(address, prefix):
    """Compare in 64-byte chunks, to avoid reading far beyond the end of a shorter image."""
    offsets = range(0, len(prefix), 64)
    return all(
        ctypes.string_at(address + offset, len(prefix[offset : offset + 64]))
        == prefix[offset : offset + 64]
        for offset in offsets
    )
