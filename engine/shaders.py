"""Shader interfaces and compilation, and helpers for GPU buffers, textures and state."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import gpu
import numpy as np
from gpu.types import GPUBatch, GPUShader, GPUTexture, GPUUniformBuf

from ..properties import DISPLAY_MODES
from ..splatsmith.core import harmonics, raster_constants

DATA_TEXTURE_WIDTH = 512  # Of row-major textures that store 1D arrays.
# Splats per packing pass, and per projection pass and draw call.
SPLATS_PER_CHUNK = DATA_TEXTURE_WIDTH * DATA_TEXTURE_WIDTH
QUADS_PER_INSTANCE = 512  # Per draw instance; very small instances leave GPU lanes idle.
# Added to integers that are stored in the bits of floats, so that they are never denormal.
DENORMAL_BIAS = 1 << 23
DISPLAY_MODE_INDICES = {mode[0]: index for index, mode in enumerate(DISPLAY_MODES)}

_GLSL_DEFINES = {
    **{name: value for name, value in vars(raster_constants).items() if name.isupper()},
    **{f"MODE_{name}": index for name, index in DISPLAY_MODE_INDICES.items()},
    **{f"SH_C2_{index}": value for index, value in enumerate(harmonics.C2)},
    **{f"SH_C3_{index}": value for index, value in enumerate(harmonics.C3)},
    **{
        "SH_C0": harmonics.C0,
        "SH_C1": harmonics.C1,
        "DATA_TEXTURE_WIDTH": DATA_TEXTURE_WIDTH,
        "QUADS_PER_INSTANCE": QUADS_PER_INSTANCE,
        "DENORMAL_BIAS": DENORMAL_BIAS,
    },
}


_GlslType = Literal["INT", "VEC2", "VEC3", "VEC4", "IVEC4", "UVEC4", "MAT4"]
_SamplerType = Literal["FLOAT_2D", "UINT_2D", "DEPTH_2D"]
TextureFormat = Literal["R32F", "RG32F", "RGBA16F", "RGBA32F", "DEPTH_COMPONENT32F"]
BlendMode = Literal["NONE", "ALPHA_PREMULT", "ADDITIVE_PREMULT"]
DepthTest = Literal["NONE", "ALWAYS", "LESS", "LESS_EQUAL"]


@dataclass(frozen=True)
class _ShaderInterface:
    """A shader's source files and interface. Each dictionary maps a GLSL name to its type."""

    fragment_name: str
    outputs: dict[str, _GlslType]
    samplers: dict[str, _SamplerType]
    push_constants: dict[str, _GlslType] = field(default_factory=dict)
    vertex_name: str = "fullscreen"
    inputs: dict[str, _GlslType] = field(default_factory=lambda: {"corner": "VEC2"})
    smooth_varyings: dict[str, _GlslType] = field(default_factory=dict)
    flat_varyings: dict[str, _GlslType] = field(default_factory=dict)
    uses_frame_uniforms: bool = True
    writes_depth: bool = False


def _make_float_samplers(*names: str) -> dict[str, _SamplerType]:
    return dict.fromkeys(names, "FLOAT_2D")


_PROJECTION_OUTPUTS = ("ellipse", "plane", "shading")
_SHADER_INTERFACES = {
    "pack": _ShaderInterface(
        "pack",
        {"out_texel": "UVEC4"},
        _make_float_samplers("means", "quats", "scales", "opacities", "sh"),
        {"pack_layout": "IVEC4", "pool_width": "INT"},
        uses_frame_uniforms=False,
    ),
    "copy_texels": _ShaderInterface(
        "copy_texels",
        {"out_texel": "UVEC4"},
        {"pool_texture": "UINT_2D"},
        {"copy_range": "IVEC4"},
        uses_frame_uniforms=False,
    ),
    "project": _ShaderInterface(
        "project",
        {f"out_{name}": "UVEC4" for name in _PROJECTION_OUTPUTS},
        {"pool_texture": "UINT_2D", **_make_float_samplers("order_texture", "instance_texture")},
        {"splat_count": "INT", "instance_count": "INT"},
    ),
    "splat": _ShaderInterface(
        "splat",
        {"out_color": "VEC4", "out_aux": "VEC4"},
        {f"{name}_texture": "UINT_2D" for name in _PROJECTION_OUTPUTS},
        {"splat_count": "INT"},
        vertex_name="splat",
        inputs={"corner": "VEC3"},
        smooth_varyings={"sigma_offset": "VEC2"},
        flat_varyings={"splat_color": "VEC4", "splat_parameters": "VEC4"},
    ),
    "mesh": _ShaderInterface(
        "mesh",
        {"out_color": "VEC4"},
        _make_float_samplers("base_texture"),
        {"model_view": "MAT4", "base_color": "VEC4", "shading_flags": "VEC4"},
        vertex_name="mesh",
        inputs={"position": "VEC3", "normal": "VEC3", "uv": "VEC2", "vertex_color": "VEC4"},
        smooth_varyings={"frag_normal": "VEC3", "frag_uv": "VEC2", "frag_color": "VEC4"},
    ),
    "copy_depth": _ShaderInterface(
        "copy_depth",
        {"out_color": "VEC4"},
        _make_float_samplers("depth_texture"),
        uses_frame_uniforms=False,
        writes_depth=True,
    ),
    "resolve": _ShaderInterface(
        "resolve", {"out_color": "VEC4"}, _make_float_samplers("color_texture", "aux_texture")
    ),
    "depth": _ShaderInterface(
        "depth",
        {"out_depths": "VEC4"},
        {"mesh_depth_texture": "DEPTH_2D", **_make_float_samplers("aux_texture")},
    ),
    "present": _ShaderInterface(
        "present",
        {"out_color": "VEC4"},
        _make_float_samplers("color_texture", "depth_texture"),
        {"ndc_rectangle": "VEC4"},
        vertex_name="present",
        smooth_varyings={"frag_uv": "VEC2"},
        uses_frame_uniforms=False,
        writes_depth=True,
    ),
}
_SHADER_INTERFACES["erase_overlays"] = replace(
    _SHADER_INTERFACES["present"],
    fragment_name="erase_overlays",
    samplers=_make_float_samplers("color_texture", "depth_texture", "aux_texture"),
)


def _read_glsl_source(name: str) -> str:
    return (Path(__file__).parent / "glsl" / f"{name}.glsl").read_text(encoding="utf-8")


def _compile_shader(interface: _ShaderInterface) -> GPUShader:
    info = gpu.types.GPUShaderCreateInfo()
    if interface.uses_frame_uniforms:
        info.typedef_source(_read_glsl_source("frame_uniforms"))
        info.uniform_buf(0, "FrameUniforms", "frame")
    for slot, (name, type_name) in enumerate(interface.inputs.items()):
        info.vertex_in(slot, type_name, name)
    for slot, (name, type_name) in enumerate(interface.outputs.items()):
        info.fragment_out(slot, type_name, name)
    for slot, (name, sampler_type) in enumerate(interface.samplers.items()):
        info.sampler(slot, sampler_type, name)
    for name, type_name in interface.push_constants.items():
        info.push_constant(type_name, name)
    if interface.smooth_varyings:
        stage_interface = gpu.types.GPUStageInterfaceInfo(f"{interface.vertex_name}_interface")
        for name, type_name in interface.smooth_varyings.items():
            stage_interface.smooth(type_name, name)
        for name, type_name in interface.flat_varyings.items():
            stage_interface.flat(type_name, name)
        info.vertex_out(stage_interface)
    if interface.writes_depth:
        info.depth_write("ANY")
    preamble = "".join(f"#define {name} {value!r}\n" for name, value in _GLSL_DEFINES.items())
    preamble += _read_glsl_source("metal") + _read_glsl_source("common")
    info.vertex_source(preamble + _read_glsl_source(f"{interface.vertex_name}.vert"))
    info.fragment_source(preamble + _read_glsl_source(f"{interface.fragment_name}.frag"))
    return gpu.shader.create_from_info(info)


def create_vertex_buffer(**attributes: np.ndarray) -> gpu.types.GPUVertBuf:
    """Create a vertex buffer from float `attributes`, each (N, component_count)."""
    vertex_format = gpu.types.GPUVertFormat()
    for name, values in attributes.items():
        vertex_format.attr_add(id=name, comp_type="F32", len=values.shape[1], fetch_mode="FLOAT")
    buffer = gpu.types.GPUVertBuf(vertex_format, len(values))
    for name, values in attributes.items():
        buffer.attr_fill(name, np.ascontiguousarray(values, np.float32))  # type: ignore[arg-type]
    return buffer


def create_data_texture(
    values: np.ndarray, width: int = DATA_TEXTURE_WIDTH, channel_count: int = 1
) -> GPUTexture:
    """Create a row-major float32 texture from `values`; the last row is zero-padded."""
    flat = np.ascontiguousarray(values, np.float32).reshape(-1)
    if padding := -len(flat) % (width * channel_count):
        flat = np.concatenate([flat, np.zeros(padding, np.float32)])
    formats: dict[int, TextureFormat] = {1: "R32F", 4: "RGBA32F"}
    return GPUTexture(
        (width, len(flat) // (width * channel_count)),
        format=formats[channel_count],
        data=gpu.types.Buffer("FLOAT", len(flat), flat),  # type: ignore[arg-type]
    )


@contextmanager
def use_gpu_state(
    blend: BlendMode = "NONE", depth_test: DepthTest = "NONE", depth_mask: bool = False
) -> Iterator[None]:
    previous_state = gpu.state.blend_get(), gpu.state.depth_test_get(), gpu.state.depth_mask_get()
    gpu.state.blend_set(blend)
    gpu.state.depth_test_set(depth_test)
    gpu.state.depth_mask_set(depth_mask)
    try:
        yield
    finally:
        gpu.state.blend_set(previous_state[0])  # type: ignore[arg-type]
        gpu.state.depth_test_set(previous_state[1])  # type: ignore[arg-type]
        gpu.state.depth_mask_set(previous_state[2])


@contextmanager
def bind_framebuffer(
    *color_textures: GPUTexture, depth: GPUTexture | None = None
) -> Iterator[gpu.types.GPUFrameBuffer]:
    """Bind a new framebuffer. None is cached, because each belongs to one GPU context."""
    buffer = gpu.types.GPUFrameBuffer(color_slots=color_textures, depth_slot=depth)
    with buffer.bind():  # type: ignore[attr-defined, func-returns-value]
        yield buffer


class ShaderCache:
    """Lazily compiled shaders. An instance must not be shared between threads."""

    def __init__(self) -> None:
        self._compiled_shaders: dict[str, GPUShader] = {}
        self._fullscreen_quad = create_vertex_buffer(
            corner=np.array([(-1, -1), (1, -1), (-1, 1), (1, 1)])
        )

    def bind_shader(self, name: str, **uniforms: object) -> GPUShader:
        interface = _SHADER_INTERFACES[name]
        if name not in self._compiled_shaders:
            self._compiled_shaders[name] = _compile_shader(interface)
        shader = self._compiled_shaders[name]
        shader.bind()
        for key, value in uniforms.items():
            if isinstance(value, GPUTexture):
                shader.uniform_sampler(key, value)
            elif isinstance(value, GPUUniformBuf):
                shader.uniform_block(key, value)
            elif interface.push_constants[key].startswith("I"):
                shader.uniform_int(key, value)  # type: ignore[arg-type]
            else:
                shader.uniform_float(key, value)  # type: ignore[arg-type]
        return shader

    def draw_fullscreen_quad(self, name: str, **uniforms: object) -> None:
        """Run the fragment shader `name` over the current viewport rectangle."""
        GPUBatch(type="TRI_STRIP", buf=self._fullscreen_quad).draw(
            self.bind_shader(name, **uniforms)
        )
