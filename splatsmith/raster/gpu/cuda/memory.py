"""A model's GPU memory apart from its table: scratch buffers, and a cache of 8-bit images."""

import weakref

import numpy as np

from .driver import CudaDevice, DeviceBuffer

_IMAGE_CACHE_FRACTION = 0.25  # Of GPU memory. Images beyond it are uploaded at each use.


class CudaWorkspace:
    def __init__(self, cuda_device: CudaDevice) -> None:
        self._cuda_device = cuda_device
        self._buffers: dict[str, DeviceBuffer] = {}
        self._image_cache: dict[int, tuple[weakref.ref[np.ndarray], DeviceBuffer]] = {}
        self._free_cache_bytes = int(cuda_device.total_memory_bytes * _IMAGE_CACHE_FRACTION)

    def reserve_buffer(self, name: str, size: int) -> DeviceBuffer:
        """Return at least `size` uninitialised bytes, reusing the buffer `name` if it fits.

        A buffer that must grow gets 25% of headroom.
        """
        if name not in self._buffers or self._buffers[name].size < size:
            is_growing = self._buffers.pop(name, None) is not None
            self._buffers[name] = self._cuda_device.allocate_buffer(size + is_growing * size // 4)
        return self._buffers[name]

    def upload_image(self, name: str, pixels: np.ndarray) -> DeviceBuffer:
        """Upload a target image or a mask, and cache it while the host array `pixels` is alive.

        If the cache is full, the scratch buffer `name` is used instead.
        """
        cached = self._image_cache.get(id(pixels))
        if cached and cached[0]() is pixels:
            return cached[1]
        for key in [key for key, (array, _) in self._image_cache.items() if array() is None]:
            self._free_cache_bytes += self._image_cache.pop(key)[1].size
        if pixels.nbytes > self._free_cache_bytes:
            return self._cuda_device.upload_array(pixels, self.reserve_buffer(name, pixels.nbytes))
        buffer = self._cuda_device.upload_array(pixels)
        self._image_cache[id(pixels)] = (weakref.ref(pixels), buffer)
        self._free_cache_bytes -= buffer.size
        return buffer

    def release_buffers(self) -> None:
        """Free all buffers and disable the image cache, after an out-of-memory error."""
        self._buffers.clear()
        self._image_cache.clear()
        self._free_cache_bytes = 0
