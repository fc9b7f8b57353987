"""View and projection matrices, in Blender's convention: looking along -z, with y up."""

import math
from dataclasses import dataclass, replace
from typing import cast

import bpy
import numpy as np

from ..splatsmith.core.errors import SplatsmithError
from ..splatsmith.core.raster_constants import NEAR_PLANE

PixelRectangle = tuple[int, int, int, int]  # Left, bottom, width and height in pixels.


@dataclass(frozen=True, eq=False)
class ThinLens:
    aperture_radius: tuple[float, float]  # Horizontal and vertical, in world units.
    focus_distance: float  # View depth of the focal plane.


@dataclass(frozen=True, eq=False)
class RenderView:
    world_to_view: np.ndarray  # (4, 4) float64, rigid
    projection: np.ndarray  # (4, 4) float64, view to clip space, of the whole frame
    size: tuple[int, int]  # Of the whole frame.
    region: PixelRectangle  # The part of the frame that is drawn.
    eye_depth: float = 0.0  # View depth of the eye point for SH evaluation.
    lens: ThinLens | None = None

    @property
    def is_perspective(self) -> bool:
        return bool(self.projection[3, 2])

    @property
    def clip_range(self) -> tuple[float, float]:
        """The view depths between which a splat's centre is not culled."""
        a, b = self.projection[2, 2:]
        if self.is_perspective:
            return max(b / (a - 1), NEAR_PLANE), b / (a + 1) if a < -1 else math.inf
        return (b + 1) / a, (b - 1) / a

    def compute_region_projection(self, jitter: tuple[float, float] = (0, 0)) -> np.ndarray:
        """Return the projection (4, 4) cropped to the region, and shifted by `jitter` pixels."""
        corner, size = np.array(self.region[:2]) - jitter, np.array(self.region[2:])
        crop = np.eye(4)
        crop[[0, 1], [0, 1]] = self.size / size
        crop[:2, 3] = (self.size - 2 * corner) / size - 1
        return cast("np.ndarray", crop @ self.projection)

    def apply_aperture_offset(self, aperture_sample: np.ndarray) -> "RenderView":
        """Shear the view to a unit-disc sample (2,), preserving depths and the focal plane."""
        if self.lens is None:
            return self
        offset = aperture_sample * self.lens.aperture_radius
        shear = np.eye(4)
        shear[:2, 2], shear[:2, 3] = -offset / self.lens.focus_distance, -offset
        return replace(self, world_to_view=shear @ self.world_to_view)


def compute_border_rectangle(
    size: tuple[int, int], min_corner: tuple[float, ...], max_corner: tuple[float, ...]
) -> PixelRectangle:
    """Convert corners given as fractions of `size` to pixels, rounding as Blender does."""
    corners = np.array([min_corner, max_corner], np.float32).clip(0, 1) * np.array(size, np.float32)
    (left, bottom), (right, top) = corners.astype(int).tolist()
    return left, bottom, max(right - left, 1), max(top - bottom, 1)


def _read_thin_lens(camera: bpy.types.Object, world_to_view: np.ndarray) -> ThinLens | None:
    settings = camera.data.dof
    if not settings.use_dof:
        return None
    focus = settings.focus_distance
    if target := settings.focus_object:
        target_matrix = target.matrix_world
        if target.pose and (bone := target.pose.bones.get(settings.focus_subtarget)):
            target_matrix = target_matrix @ bone.matrix
        focus = abs(world_to_view[2] @ np.array(target_matrix)[:, 3])
    # As in Cycles, orthographic cameras have a focal length of 1 m.
    focal_length = camera.data.lens / 1000 if camera.data.type == "PERSP" else 1.0
    radius = focal_length / (2 * max(settings.aperture_fstop, 1e-5))
    return ThinLens((radius / max(settings.aperture_ratio, 0.01), radius), max(focus, 1e-5))


def create_final_view(engine: bpy.types.RenderEngine, depsgraph: bpy.types.Depsgraph) -> RenderView:
    camera = engine.camera_override.evaluated_get(depsgraph)
    if camera.type != "CAMERA" or camera.data.type not in {"PERSP", "ORTHO"}:
        raise SplatsmithError(
            f"Splatsmith renders perspective and orthographic cameras, and {camera.name} is "
            "neither. Change its type, or render with Cycles."
        )
    render = engine.render
    width, height = engine.resolution_x, engine.resolution_y
    region = (0, 0, width, height)
    if render.use_border:
        low = (render.border_min_x, render.border_min_y)
        region = compute_border_rectangle(
            (width, height), low, (render.border_max_x, render.border_max_y)
        )

    aspect = {"scale_x": render.pixel_aspect_x, "scale_y": render.pixel_aspect_y}
    projection = np.array(camera.calc_matrix_camera(depsgraph, x=width, y=height, **aspect), float)
    # The engine's own camera matrix and shift are those of the eye, in a stereo render.
    world_to_view = np.linalg.pinv(np.array(engine.camera_model_matrix(camera), float))
    if camera.data.type == "PERSP":
        shift = engine.camera_shift_x(camera) - camera.data.shift_x
        fit = camera.data.sensor_fit
        height_over_width = height * render.pixel_aspect_y / (width * render.pixel_aspect_x)
        projection[0, 2] += (
            2
            * shift
            * {"AUTO": max(height_over_width, 1), "VERTICAL": height_over_width}.get(fit, 1)
        )
    lens = _read_thin_lens(camera, world_to_view)
    return RenderView(world_to_view, projection, (width, height), region, lens=lens)


def create_viewport_view(context: bpy.types.Context, use_border: bool = False) -> RenderView:
    data, space = context.region_data, context.space_data
    size = (context.region.width, context.region.height)
    projection = np.array(data.window_matrix, float)
    region = (0, 0, *size)
    if use_border and data.view_perspective != "CAMERA" and space.use_render_border:
        low = (space.render_border_min_x, space.render_border_min_y)
        region = compute_border_rectangle(
            size, low, (space.render_border_max_x, space.render_border_max_y)
        )
    elif use_border and data.view_perspective == "CAMERA" and context.scene.render.use_border:
        region = _compute_camera_border(context, size) or region
    # An orthographic viewport's view matrix is centred on the orbit pivot, not on the eye.
    eye_depth = -data.view_distance if data.view_perspective == "ORTHO" else 0.0
    return RenderView(np.array(data.view_matrix, float), projection, size, region, eye_depth)


def _compute_camera_border(
    context: bpy.types.Context, size: tuple[int, int]
) -> PixelRectangle | None:
    """Return the scene's render border in viewport pixels, for a camera view."""
    camera, render = context.space_data.camera, context.scene.render
    if camera is None or camera.type != "CAMERA":
        return None
    window = context.region_data.window_matrix
    frame = np.array(
        [window @ corner.to_4d() for corner in camera.data.view_frame(scene=context.scene)]
    )
    corners = frame[:, :2] / frame[:, 3:] / 2 + 0.5
    low, extent = corners.min(axis=0), np.ptp(corners, axis=0)
    return compute_border_rectangle(
        size,
        tuple(low + extent * (render.border_min_x, render.border_min_y)),
        tuple(low + extent * (render.border_max_x, render.border_max_y)),
    )
