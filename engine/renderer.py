"""The draw path of both the viewport and final renders.

A pass draws the meshes, alpha-blends the splats back to front in sRGB, as in training, and
accumulates the result into the image as linear RGB.
"""

from collections.abc import Iterator

import gpu
import numpy as np
from gpu.types import GPUBatch, GPUIndexBuf, GPUTexture, GPUUniformBuf

from ..splatsmith.core.errors import SplatsmithError
from . import frame_uniforms, gpu_meshes
from .depsgraph_reader import RenderContent
from .depth_sort import DepthSorter, estimate_depth_range
from .frame_uniforms import RenderQuality
from .render_views import RenderView
from .shaders import (
    DATA_TEXTURE_WIDTH,
    QUADS_PER_INSTANCE,
    DepthTest,
    ShaderCache,
    TextureFormat,
    bind_framebuffer,
    create_data_texture,
    create_vertex_buffer,
    use_gpu_state,
)
from .splat_pool import SplatPool

_CLEAR_COLOR = (0.0, 0.0, 0.0, 0.0)


class RenderTargets:
    """The textures and sort orders that one region, or the final render, reuses between draws."""

    def __init__(self) -> None:
        self.sorter, self.subset_sorter = DepthSorter(), DepthSorter()
        self.textures: dict[str, GPUTexture] = {}

    def ensure_texture(
        self, name: str, size: tuple[int, ...], texture_format: TextureFormat
    ) -> GPUTexture:
        texture = self.textures.get(name)
        if (
            texture is None
            or (texture.width, texture.height) != size
            or texture.format != texture_format
        ):
            self.textures[name] = GPUTexture(size, format=texture_format)
        return self.textures[name]

    def read_pixels(self, name: str) -> np.ndarray:
        """Read the "image" (H, W, 4) or "depth" (H, W, 2) texture, bottom row first."""
        source = self.textures[name]
        # Vulkan writes all of a texture's channels, whatever channel count is requested.
        channel_count = 4 if source.format.startswith("RGBA") else 2
        pixels = np.empty((source.height, source.width, channel_count), np.float32)
        gpu_buffer = gpu.types.Buffer("FLOAT", pixels.size, pixels.ravel())  # type: ignore[arg-type]
        with bind_framebuffer(source) as buffer:
            buffer.read_color(
                0, 0, source.width, source.height, channel_count, 0, "FLOAT", data=gpu_buffer
            )
        return pixels


class SplatRenderer:
    """Shaders and the splat pool. The viewports share one; final renders have their own."""

    def __init__(self) -> None:
        self.shaders = ShaderCache()
        self.pool = SplatPool(self.shaders)
        self.placeholder_texture = create_data_texture(np.zeros(4), 1, 4)
        self._projection_textures = [
            GPUTexture((DATA_TEXTURE_WIDTH, DATA_TEXTURE_WIDTH), format="RGBA32UI")
            for _ in range(3)
        ]
        corners = [
            (x, y, quad) for quad in range(QUADS_PER_INSTANCE) for y in (-1, 1) for x in (-1, 1)
        ]
        triangles = np.arange(QUADS_PER_INSTANCE)[:, None, None] * 4 + [(0, 1, 2), (2, 1, 3)]
        self._quad_vertex_buffer = create_vertex_buffer(corner=np.array(corners))
        self._quad_index_buffer = GPUIndexBuf(
            type="TRIS",
            seq=triangles.reshape(-1, 3).astype(np.int32),  # type: ignore[arg-type]
        )

    def render_passes(
        self,
        render_targets: RenderTargets,
        content: RenderContent,
        view: RenderView,
        quality: RenderQuality,
        occluder_depth: GPUTexture | None = None,
    ) -> Iterator[int]:
        """Render the "image" and optional "depth" targets, yielding the count of completed passes.

        `occluder_depth` is the depth buffer of what Blender has drawn in the same view.
        """
        size, instance_table = view.region[2:], content.instance_table
        if max(size) > (max_size := gpu.capabilities.max_texture_size_get()):
            raise SplatsmithError(
                f"The resolution {size[0]:,} x {size[1]:,} exceeds this GPU's maximum texture size "
                f"of {max_size:,} pixels. Reduce the resolution, or render in regions."
            )
        self.pool.upload_pending_clouds()
        sorter = (
            render_targets.sorter if quality.splat_stride == 1 else render_targets.subset_sorter
        )
        sorter.update_order(instance_table, view, quality.splat_stride)
        depth_range = (
            estimate_depth_range(instance_table, view)
            if content.display_mode == "DEPTH"
            else (0.0, 1.0)
        )
        working_space_matrix = frame_uniforms.get_working_space_matrix(quality)
        background = content.background_color
        clear_color = (
            (*frame_uniforms.encode_srgb_color(background, working_space_matrix), 1.0)
            if background
            else _CLEAR_COLOR
        )

        color_format: TextureFormat = "RGBA16F" if quality.use_half_floats else "RGBA32F"
        image_texture = render_targets.ensure_texture("image", size, color_format)
        color_texture = render_targets.ensure_texture("blended_color", size, color_format)
        depth_texture = render_targets.ensure_texture("depth_buffer", size, "DEPTH_COMPONENT32F")
        # A second colour attachment doubles the blending cost, so it exists only when read.
        aux_textures = []
        if (
            quality.depth_alpha_threshold is not None
            or instance_table.has_holdout
            or content.display_mode != "PICTURE"
        ):
            aux_textures.append(render_targets.ensure_texture("aux", size, "RGBA32F"))

        for pass_index in range(quality.pass_count):
            uniform_buffer = GPUUniformBuf(
                frame_uniforms.pack_frame_uniforms(  # type: ignore[arg-type]
                    view,
                    quality,
                    pass_index,
                    content.display_mode,
                    depth_range,
                    working_space_matrix,
                )
            )
            pass_view = view.apply_aperture_offset(
                frame_uniforms.sample_aperture(pass_index, quality.pass_count)
            )
            for aux_texture in aux_textures:
                with bind_framebuffer(aux_texture) as buffer:
                    buffer.clear(color=_CLEAR_COLOR)
            with (
                bind_framebuffer(color_texture, depth=depth_texture) as buffer,
                use_gpu_state(depth_mask=True),
            ):
                buffer.clear(color=clear_color, depth=1.0)
                if occluder_depth:
                    with use_gpu_state(depth_test="ALWAYS", depth_mask=True):
                        self.shaders.draw_fullscreen_quad(
                            "copy_depth", depth_texture=occluder_depth
                        )
                gpu_meshes.draw_submeshes(
                    content.submeshes,
                    pass_view,
                    self.shaders,
                    uniform_buffer,
                    self.placeholder_texture,
                )
            if instance_table.splat_count:
                instance_texels = instance_table.pack_texels(
                    pass_view, self.pool, quality.splat_stride
                )
                use_depth_test = bool(content.submeshes or occluder_depth)
                self._draw_splats(
                    sorter,
                    instance_texels,
                    uniform_buffer,
                    [color_texture, *aux_textures],
                    depth_texture,
                    use_depth_test,
                )
            with (
                bind_framebuffer(image_texture),
                use_gpu_state("ADDITIVE_PREMULT" if pass_index else "NONE"),
            ):
                aux_texture = aux_textures[0] if aux_textures else self.placeholder_texture
                self.shaders.draw_fullscreen_quad(
                    "resolve",
                    frame=uniform_buffer,
                    color_texture=color_texture,
                    aux_texture=aux_texture,
                )
            if pass_index == 0 and quality.depth_alpha_threshold is not None:
                with (
                    bind_framebuffer(render_targets.ensure_texture("depth", size, "RG32F")),
                    use_gpu_state(),
                ):
                    self.shaders.draw_fullscreen_quad(
                        "depth",
                        frame=uniform_buffer,
                        mesh_depth_texture=depth_texture,
                        aux_texture=aux_texture,
                    )
            yield pass_index + 1

    def _draw_splats(
        self,
        sorter: DepthSorter,
        instance_texels: np.ndarray,
        uniform_buffer: GPUUniformBuf,
        color_targets: list[GPUTexture],
        depth_target: GPUTexture,
        use_depth_test: bool,
    ) -> None:
        instance_texture = create_data_texture(instance_texels, DATA_TEXTURE_WIDTH, 4)
        quads = GPUBatch(type="TRIS", buf=self._quad_vertex_buffer, elem=self._quad_index_buffer)
        ellipse_texture, plane_texture, shading_texture = self._projection_textures
        for order_texture, splat_count in reversed(sorter.chunks):
            with bind_framebuffer(*self._projection_textures), use_gpu_state():
                gpu.state.viewport_set(0, 0, DATA_TEXTURE_WIDTH, order_texture.height)
                self.shaders.draw_fullscreen_quad(
                    "project",
                    frame=uniform_buffer,
                    pool_texture=self.pool.texture,
                    order_texture=order_texture,
                    instance_texture=instance_texture,
                    splat_count=splat_count,
                    instance_count=len(instance_texels),
                )
            depth_test: DepthTest = "LESS_EQUAL" if use_depth_test else "NONE"
            with (
                bind_framebuffer(*color_targets, depth=depth_target),
                use_gpu_state("ALPHA_PREMULT", depth_test),
            ):
                shader = self.shaders.bind_shader(
                    "splat",
                    frame=uniform_buffer,
                    ellipse_texture=ellipse_texture,
                    plane_texture=plane_texture,
                    shading_texture=shading_texture,
                    splat_count=splat_count,
                )
                quads.draw_instanced(shader, instance_count=-(-splat_count // QUADS_PER_INSTANCE))
