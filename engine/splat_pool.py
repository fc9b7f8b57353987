"""Packs all splat clouds into one texture, so that one draw call can interleave them.

A splat takes 32 bytes for its geometry, plus float16 SH coefficients padded to 16-byte texels: 48
bytes at degree 0, and 128 at degree 3. pack.frag.glsl documents the layout.
"""

import zlib
from typing import cast
from weakref import WeakKeyDictionary, WeakValueDictionary

import gpu
import numpy as np
from gpu.types import GPUTexture

from ..splatsmith.core.errors import SplatsmithError
from ..splatsmith.core.gaussians import Gaussians
from .shaders import (
    SPLATS_PER_CHUNK,
    ShaderCache,
    bind_framebuffer,
    create_data_texture,
    use_gpu_state,
)

_MAX_TEXTURE_SIZE = 16384  # Supported by every GPU that Blender runs on.
_STAGING_WIDTH = 4096


class GpuSplatCloud:
    """One set of splats, shared by all of its instances."""

    def __init__(self, gaussians: Gaussians) -> None:
        self.splat_count = len(gaussians)
        self.degree = gaussians.sh_degree
        self.antialiased = gaussians.antialiased
        self.texels_per_splat = 2 + -(-3 * gaussians.sh.shape[1] // 8)
        self.texel_count = self.splat_count * self.texels_per_splat
        self.means = np.ascontiguousarray(gaussians.means.T)  # (3, N), for sorting.
        self.pending_upload: Gaussians | None = gaussians  # Dropped once it is on the GPU.


def _get_named_arrays(gaussians: Gaussians) -> dict[str, np.ndarray]:
    names = ("means", "quats", "scales", "opacities")
    return {name: getattr(gaussians, name) for name in names} | {"sh": gaussians.sh}


class SplatPool:
    """Keeps each cloud on the GPU for as long as it is referenced."""

    def __init__(self, shaders: ShaderCache) -> None:
        self.texture: GPUTexture | None = None
        self.texel_offsets: WeakKeyDictionary[GpuSplatCloud, int] = WeakKeyDictionary()
        self.uploaded_splat_count = 0  # Splats sent to the GPU so far.
        self._shaders = shaders
        self._clouds: WeakValueDictionary[tuple[object, ...], GpuSplatCloud] = WeakValueDictionary()

    def acquire_cloud(self, gaussians: Gaussians) -> GpuSplatCloud:
        """Return the cloud with these contents; the checksum key survives undo and reloading."""
        checksums = [
            zlib.crc32(array.ravel().data) for array in _get_named_arrays(gaussians).values()
        ]
        key = (gaussians.sh.shape, gaussians.antialiased, *checksums)
        cloud = self._clouds.get(key)
        if cloud is None:
            cloud = self._clouds[key] = GpuSplatCloud(gaussians)
        return cloud

    def _count_required_rows(self) -> int:
        return -(-sum(cloud.texel_count for cloud in self._clouds.values()) // _MAX_TEXTURE_SIZE)

    def trim_texture(self) -> None:
        """Shrink the texture once more than half of it is unused."""
        if self.texture and self.texture.height > 2 * (
            required_rows := self._count_required_rows()
        ):
            self._resize_texture(required_rows)

    def upload_pending_clouds(self) -> None:
        """Upload the clouds that are not yet on the GPU, growing the texture if necessary."""
        required_rows = self._count_required_rows()
        if required_rows > _MAX_TEXTURE_SIZE:
            raise SplatsmithError(
                f"The splats need {required_rows * _MAX_TEXTURE_SIZE * 16 / 2**30:.1f} GiB of GPU "
                "memory, and the limit is 4 GiB (33 million splats at degree 3). Hide or prune "
                "splat objects, or replace copies with instances."
            )
        self.trim_texture()
        for cloud in list(self._clouds.values()):
            if cloud.pending_upload is not None:
                if self._find_free_range(cloud.texel_count) is None:
                    self._resize_texture(required_rows)
                self._upload_cloud(
                    cloud, cloud.pending_upload, self._find_free_range(cloud.texel_count) or 0
                )

    def _find_free_range(self, texel_count: int) -> int | None:
        """Return the offset of the first free range of `texel_count` texels (first fit)."""
        end = self.texture.height * _MAX_TEXTURE_SIZE if self.texture else 0
        used_ranges = sorted(
            (start, cloud.texel_count) for cloud, start in self.texel_offsets.items()
        )
        free_offset = 0
        for start, length in (*used_ranges, (end, 0)):
            if start - free_offset >= texel_count:
                return free_offset
            free_offset = start + length
        return None

    def _resize_texture(self, row_count: int) -> None:
        """Compact the live clouds into a new texture of `row_count` rows, on the GPU."""
        old_texture = self.texture if self.texel_offsets else None
        self.texture = old_texture  # Free an unused texture before allocating.
        try:
            self.texture = (
                GPUTexture((_MAX_TEXTURE_SIZE, row_count), format="RGBA32UI") if row_count else None
            )
        except RuntimeError as error:
            raise SplatsmithError(
                f"Out of GPU memory allocating {row_count * _MAX_TEXTURE_SIZE * 16 / 1e6:,.0f} MB "
                "for splats. Hide or prune splat objects."
            ) from error
        free_offset = 0
        for cloud, start in list(self.texel_offsets.items()):
            self._write_texels(
                "copy_texels",
                free_offset,
                cloud.texel_count,
                pool_texture=old_texture,
                copy_range=(free_offset, cloud.texel_count, start, 0),
            )
            self.texel_offsets[cloud] = free_offset
            free_offset += cloud.texel_count

    def _upload_cloud(self, cloud: GpuSplatCloud, gaussians: Gaussians, texel_offset: int) -> None:
        for start_index in range(0, cloud.splat_count, SPLATS_PER_CHUNK):
            chunk = gaussians[start_index : start_index + SPLATS_PER_CHUNK]
            arrays = {
                name: create_data_texture(array, _STAGING_WIDTH)
                for name, array in _get_named_arrays(chunk).items()
            }
            pack_layout = (
                texel_offset + start_index * cloud.texels_per_splat,
                len(chunk),
                cloud.texels_per_splat,
                chunk.sh[0].size,
            )
            self._write_texels(
                "pack",
                pack_layout[0],
                len(chunk) * cloud.texels_per_splat,
                pack_layout=pack_layout,
                pool_width=_MAX_TEXTURE_SIZE,
                **arrays,
            )
        self.texel_offsets[cloud] = texel_offset
        self.uploaded_splat_count += cloud.splat_count
        cloud.pending_upload = None

    def _write_texels(
        self, shader_name: str, texel_offset: int, texel_count: int, **uniforms: object
    ) -> None:
        bottom, top = (
            texel_offset // _MAX_TEXTURE_SIZE,
            -(-(texel_offset + texel_count) // _MAX_TEXTURE_SIZE),
        )
        with bind_framebuffer(cast("GPUTexture", self.texture)), use_gpu_state():
            gpu.state.viewport_set(0, bottom, _MAX_TEXTURE_SIZE, top - bottom)
            self._shaders.draw_fullscreen_quad(shader_name, **uniforms)
