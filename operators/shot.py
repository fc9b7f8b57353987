"""Operators that activate the render engine and add a turntable camera."""

import math
from typing import cast

import bpy
import numpy as np
from bpy.props import BoolProperty, FloatProperty, IntProperty

from ..properties import SceneContext
from ..scene import display
from ..scene.cameras import photo_poses, turntable
from ..scene.instances import collect_splat_instances
from ..splatsmith.core import camera_orbits
from .base import BaseOperator


def _activate_engine_and_report(operator: bpy.types.Operator, scene: bpy.types.Scene) -> None:
    """Activate the Splatsmith engine, and report the settings that this changed."""
    if changes := display.activate_engine(scene):
        operator.report({"INFO"}, f"Set {', '.join(changes)}, to reproduce the trained colors.")


class UseEngine(BaseOperator):
    """Set the render engine to Splatsmith and the view transform to Standard, as in training"""

    bl_idname = "splatsmith.use_engine"
    bl_label = "Use Splatsmith Engine"

    def run_operation(self, context: SceneContext) -> None:
        _activate_engine_and_report(self, context.scene)


class AddTurntable(BaseOperator):
    """Add a camera that orbits the selected splat objects, or all of them, in a seamless loop"""

    bl_idname = "splatsmith.turntable"
    bl_label = "Make Turntable"

    frames: IntProperty(
        name="Frames",
        description="Number of frames in one revolution",
        default=120,
        min=2,
        max=100_000,
    )
    elevation: FloatProperty(
        name="Elevation",
        description="Angle of the camera above the horizon",
        default=math.radians(20),
        min=-math.pi / 2,
        max=math.pi / 2,
        subtype="ANGLE",
        options={"SKIP_SAVE"},
    )
    lens: FloatProperty(
        name="Focal Length",
        description="Focal length of the camera",
        default=50,
        min=1,
        unit="CAMERA",
        options={"SKIP_SAVE"},
    )
    follow_photos: BoolProperty(
        name="Follow Photos",
        description="For splats trained from photos in this scene, fit the orbit to their "
        "cameras, and oscillate if those cover less than a full circle",
        default=True,
    )

    def _compute_orbit(
        self, context: SceneContext, owners: set[bpy.types.Object], points: np.ndarray
    ) -> camera_orbits.Orbit:
        use_photo_cameras = self.follow_photos and len(owners) == 1
        photo_cameras = (
            photo_poses.read_photo_cameras(context, *owners) if use_photo_cameras else []
        )
        if len(photo_cameras) < 2:
            return turntable.fit_orbit(context.scene, points, self.elevation, self.lens)
        orbit = camera_orbits.fit_orbit_to_cameras(photo_cameras)
        if not self.properties.is_property_set("elevation"):
            self.elevation = orbit.elevation
        if not self.properties.is_property_set("lens"):
            self.lens = turntable.match_focal_length(context.scene, photo_cameras)
        return orbit._replace(elevation=self.elevation)

    def run_operation(self, context: SceneContext) -> None:
        instances = collect_splat_instances(context.evaluated_depsgraph_get())
        subjects = [
            instance for instance in instances if instance.owner.original.select_get()
        ] or instances
        points = turntable.sample_subject_points(subjects)
        owners = {cast(bpy.types.Object, instance.owner.original) for instance in subjects}
        orbit = self._compute_orbit(context, owners, points)
        subject_size = float(np.ptp(points, axis=0).max())
        turntable.add_turntable_rig(context.scene, orbit, self.frames, self.lens, subject_size)
        _activate_engine_and_report(self, context.scene)
        if any(marker.camera for marker in context.scene.timeline_markers):
            self.report(
                {"WARNING"}, "Timeline markers override the turntable camera. Unbind their cameras."
            )
        if context.region_data:
            context.region_data.view_perspective = "CAMERA"
