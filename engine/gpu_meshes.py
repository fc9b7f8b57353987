"""Mesh buffers on the GPU, drawn with headlight shading."""

from collections.abc import Sequence
from dataclasses import dataclass

import gpu
import numpy as np
from gpu.types import GPUBatch, GPUIndexBuf, GPUTexture, GPUUniformBuf
from mathutils import Matrix

from ..scene.meshes import MaterialShading, TriangleArrays
from .render_views import RenderView
from .shaders import ShaderCache, create_vertex_buffer, use_gpu_state


class GpuMesh:
    def __init__(self, triangles: TriangleArrays) -> None:
        self.index_buffers = {
            slot: GPUIndexBuf(type="TRIS", seq=corners)  # type: ignore[arg-type]
            for slot, corners in triangles.indices_by_material.items()
        }
        if self.index_buffers:
            self.vertex_buffer = create_vertex_buffer(
                position=triangles.positions,
                normal=triangles.normals,
                uv=triangles.uvs,
                vertex_color=triangles.colors,
            )


@dataclass(frozen=True, eq=False)
class SubmeshInstance:
    """The faces of one mesh instance that share a material."""

    mesh: GpuMesh
    material_index: int
    shading: MaterialShading
    matrix: np.ndarray  # (4, 4), object to world
    is_holdout: bool


def draw_submeshes(
    submeshes: Sequence[SubmeshInstance],
    view: RenderView,
    shaders: ShaderCache,
    uniform_buffer: GPUUniformBuf,
    placeholder_texture: GPUTexture,
) -> None:
    batches: dict[tuple[GpuMesh, int], GPUBatch] = {}
    with use_gpu_state(depth_test="LESS_EQUAL", depth_mask=True):
        for submesh in submeshes:
            mesh, shading = submesh.mesh, submesh.shading
            if (mesh, submesh.material_index) not in batches:
                batch = GPUBatch(
                    type="TRIS",
                    buf=mesh.vertex_buffer,
                    elem=mesh.index_buffers[submesh.material_index],
                )
                batches[mesh, submesh.material_index] = batch
            image = shading.image if shading.image and shading.image.size[0] else None  # type: ignore[index]
            shader = shaders.bind_shader(
                "mesh",
                frame=uniform_buffer,
                base_texture=gpu.texture.from_image(image) if image else placeholder_texture,
                model_view=Matrix(view.world_to_view @ submesh.matrix),
                base_color=(*shading.base_color, not submesh.is_holdout),
                shading_flags=(
                    image is not None,
                    shading.use_color_attribute,
                    shading.use_alpha_clip,
                    shading.is_lit,
                ),
            )
            batches[mesh, submesh.material_index].draw(shader)
