"""Splat objects with non-trivial transforms, and the appearance of the scene's splats."""

import bpy
from bl_ext.user_default.splatsmith.scene.instances import collect_splat_instances
from bl_ext.user_default.splatsmith.scene.splats import splat_data
from render_support import add_splat_object
from splat_assertions import compute_appearance, concatenate_appearances


def add_skewed_splat_object(gaussians, x_rotation=0.7):
    """Add a rotated, non-uniformly scaled and mirrored splat object; select and activate it."""
    obj = add_splat_object(gaussians)
    obj.location = (0.1, 0.2, 0)
    obj.rotation_euler = (x_rotation, 0.4, -1)
    obj.scale = (1.4, -0.6, 0.9)
    splat_data.select_only(bpy.context, [obj])
    bpy.context.view_layer.update()
    return obj


def get_evaluated_appearance():
    """Return the world-space appearance of all evaluated splats, ordered by owner name."""
    instances = collect_splat_instances(bpy.context.evaluated_depsgraph_get())
    instances.sort(key=lambda instance: instance.owner.name)
    return concatenate_appearances(
        *(
            compute_appearance(splat_data.read_splats(instance.data), instance.matrix)
            for instance in instances
        )
    )
