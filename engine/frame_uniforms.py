"""Quality settings, sample patterns, and the uniform block of each render pass."""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np
from mathutils import Color

from ..splatsmith.core.raster_constants import JACOBIAN_MARGIN
from ..splatsmith.core.srgb import convert_linear_to_srgb
from .render_views import RenderView
from .shaders import DISPLAY_MODE_INDICES

_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


@dataclass(frozen=True)
class RenderQuality:
    pass_count: int = 1  # Each pass has its own aperture sample and mesh jitter.
    splat_stride: int = 1  # One splat in `splat_stride` is drawn.
    use_half_floats: bool = False  # Blends twice as fast on a GPU, at about 60 dB PSNR.
    # The alpha from which splats contribute to the depth pass; None disables that pass.
    depth_alpha_threshold: float | None = None
    is_overlay: bool = False  # Whether the image is composited with Blender's Rec.709 overlays.


def sample_aperture(pass_index: int, pass_count: int) -> np.ndarray:
    """Return a Vogel spiral sample (2,) of the unit disc; opposite pairs make the mean 0."""
    pair_index, pair_count = pass_index // 2, -(-pass_count // 2)
    angle = pair_index * _GOLDEN_ANGLE + pass_index % 2 * math.pi
    return cast(
        "np.ndarray",
        math.sqrt((pair_index + 0.5) / pair_count) * np.array([math.cos(angle), math.sin(angle)]),
    )


def _compute_pixel_jitter(pass_index: int, pass_count: int) -> tuple[float, float]:
    """Return a subpixel offset from a rank-1 lattice: one sample per row and per column."""
    stride = next(
        candidate
        for candidate in range(int(pass_count * 0.4), 2 * pass_count)
        if math.gcd(candidate, pass_count) == 1
    )
    return (pass_index + 0.5) / pass_count - 0.5, (
        pass_index * stride % pass_count + 0.5
    ) / pass_count - 0.5


def get_working_space_matrix(quality: RenderQuality) -> np.ndarray:
    """Return the matrix (4, 4) from linear Rec.709 to the output image's colour space."""
    matrix = np.eye(4)
    if not quality.is_overlay:
        primaries = [Color(row).from_rec709_linear_to_scene_linear() for row in np.eye(3)]  # type: ignore[arg-type]
        matrix[:3, :3] = np.transpose(primaries)  # type: ignore[arg-type]
    return matrix


def encode_srgb_color(
    color: tuple[float, ...], working_space_matrix: np.ndarray
) -> tuple[float, ...]:
    """Convert a working-space `color` to sRGB, the encoding in which splats are blended."""
    return tuple(convert_linear_to_srgb(np.linalg.solve(working_space_matrix[:3, :3], color)))


def pack_frame_uniforms(
    view: RenderView,
    quality: RenderQuality,
    pass_index: int,
    display_mode: str,
    depth_range: tuple[float, float],
    working_space_matrix: np.ndarray,
) -> np.ndarray:
    """Return the FrameUniforms struct (frame_uniforms.glsl) of one pass, as float32."""
    focal, shift = np.diag(view.projection)[:2], view.projection[:2, 2]
    ndc_limit = 1 + 2 * JACOBIAN_MARGIN
    blur, focus, aperture_offset = np.zeros(2), 1.0, np.zeros(2)
    if view.lens:
        # Each pass covers 1 / pass_count of the aperture: a disc with deviation radius / 2.
        blur = np.array(view.lens.aperture_radius) / (2 * math.sqrt(quality.pass_count))
        focus, aperture_offset = (
            view.lens.focus_distance,
            sample_aperture(pass_index, quality.pass_count) * view.lens.aperture_radius,
        )
    matrices = (
        view.compute_region_projection(),
        view.compute_region_projection(_compute_pixel_jitter(pass_index, quality.pass_count)),
        working_space_matrix,
        np.linalg.inv(working_space_matrix),
    )
    fields = (
        *(matrix.T.ravel() for matrix in matrices),
        ((shift - ndc_limit) / focal, (shift + ndc_limit) / focal),
        (*blur, focus, view.eye_depth),
        (*aperture_offset, 0, 0),
        (*view.region[2:], *np.minimum(view.clip_range, 1e30)),
        (*depth_range, 1 / quality.pass_count, DISPLAY_MODE_INDICES[display_mode]),
        (quality.depth_alpha_threshold or 0, quality.is_overlay, 0, 0),
    )
    return np.concatenate([np.ravel(field) for field in fields]).astype(np.float32)
