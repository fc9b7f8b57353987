"""Per-object appearance, activation of the render engine, and viewport lookup."""

from dataclasses import replace

import bpy
import numpy as np

from .. import properties
from ..splatsmith.core.gaussians import Gaussians
from ..splatsmith.core.harmonics import MAX_DEGREE, convert_rgb_to_sh_dc, convert_sh_dc_to_rgb
from .instances import GeometryInstance

ENGINE_ID = "SPLATSMITH"


def get_appearance(instance: GeometryInstance) -> tuple[float, ...]:
    """Return tint (3), opacity, size and SH degree, combining the source's and the instancer's."""
    red = green = blue = opacity = size = 1.0
    degree = MAX_DEGREE
    for obj in {instance.source, instance.owner}:
        settings = properties.get_appearance_settings(obj)
        tint = settings.tint
        red, green, blue = red * tint[0], green * tint[1], blue * tint[2]
        opacity, size = opacity * settings.opacity, size * settings.size
        degree = min(degree, settings.degree)
    return red, green, blue, opacity, size, degree


def bake_appearance(gaussians: Gaussians, instance: GeometryInstance) -> Gaussians:
    """Return `gaussians` with the instance's appearance settings applied to their arrays."""
    *tint, opacity, size, degree = get_appearance(instance)
    if degree < gaussians.sh_degree:
        gaussians = gaussians.convert_to_sh_degree(int(degree))
    if tint != [1, 1, 1]:
        sh = gaussians.sh * np.array(tint, np.float32)
        sh[:, 0] = convert_rgb_to_sh_dc(convert_sh_dc_to_rgb(gaussians.sh[:, 0]) * tint)
        gaussians = replace(gaussians, sh=sh)
    return replace(
        gaussians, opacities=gaussians.opacities * opacity, scales=gaussians.scales * size
    )


def activate_engine(scene: bpy.types.Scene) -> list[str]:
    """Select the engine and neutral colour management; return a description of each change."""
    view = scene.view_settings
    required_settings = (
        (scene.render, "engine", ENGINE_ID, "the render engine to Splatsmith"),
        (view, "view_transform", "Standard", "the view transform to Standard"),
        (view, "look", "None", "the look to None"),
        (scene.render, "dither_intensity", 0, "dither to 0"),
    )
    changes = []
    for owner, name, value, description in required_settings:
        if getattr(owner, name) != value:
            try:
                setattr(owner, name, value)
            except TypeError:  # A custom OCIO configuration may lack these names.
                continue
            changes.append(description)
    return changes


def find_viewport_areas() -> list[tuple[bpy.types.Window, bpy.types.Area]]:
    windows = (window for manager in bpy.data.window_managers for window in manager.windows)
    areas = ((window, area) for window in windows for area in window.screen.areas)
    return [(window, area) for window, area in areas if area.type == "VIEW_3D"]
