"""Finds the splat object under the mouse cursor."""

from dataclasses import replace

import bpy
import numpy as np

from . import render_views, viewport
from .frame_uniforms import RenderQuality
from .instance_table import SplatInstance
from .renderer import RenderTargets

_PICK_ALPHA_THRESHOLD = 0.2


def _compute_min_squared_distance(instance: SplatInstance, point: np.ndarray) -> float:
    """Return the squared distance from world `point` (3,) to the instance's nearest mean."""
    matrix = instance.matrix.astype(np.float32)
    offsets = matrix[:3, :3] @ instance.cloud.means + (matrix[:3, 3] - point.astype("f4"))[:, None]
    return float(np.fmin.reduce(np.einsum("in,in->n", offsets, offsets), initial=np.inf))


def pick_object(
    context: bpy.types.Context, x: int, y: int
) -> tuple[bpy.types.Object, float] | None:
    """Return the object whose splats are visible at region pixel (x, y), and their view depth."""
    region_renderer = viewport.get_region_renderer(context)
    if (
        region_renderer is None
        or region_renderer.content is None
        or not region_renderer.content.instance_table.splat_count
    ):
        return None
    content = replace(region_renderer.content, submeshes=[], display_mode="PICTURE")
    view = replace(render_views.create_viewport_view(context), region=(x, y, 1, 1))
    render_targets = RenderTargets()
    render_targets.sorter = region_renderer.render_targets.sorter
    list(
        region_renderer.renderer.render_passes(
            render_targets,
            content,
            view,
            RenderQuality(depth_alpha_threshold=_PICK_ALPHA_THRESHOLD),
        )
    )
    depth, buffer_depth = render_targets.read_pixels("depth")[0, 0].tolist()
    if buffer_depth >= 1:
        return None
    # The region is this one pixel, so its centre is at (0, 0) in clip space.
    projection = view.compute_region_projection()
    view_xy = np.linalg.solve(projection[:2, :2], projection[:2, 2:] @ (depth, -1))
    point = (np.linalg.inv(view.world_to_view) @ (*view_xy, -depth, 1))[:3]
    owner_uid = min(
        content.instance_table.instances,
        key=lambda instance: _compute_min_squared_distance(instance, point),
    ).owner_uid
    objects = context.selectable_objects
    return next(((obj, depth) for obj in objects if obj.session_uid == owner_uid), None)
