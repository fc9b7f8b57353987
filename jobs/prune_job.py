"""Blender's side of the pruning job: starting it, and delivering its object and report."""

import json
from typing import cast

import bpy
import numpy as np

from .. import jobs, properties
from ..scene import libraries
from ..scene.cameras import capture_sources, photo_poses, visibility_cameras
from ..scene.splats import crop, object_transforms, splat_data
from ..splatsmith import formats
from ..splatsmith.core.errors import SplatsmithError
from ..splatsmith.core.goal import PruningGoal
from ..splatsmith.core.transforms import convert_to_local_space, transform_gaussians
from ..splatsmith.job_types import prune
from ..splatsmith.jobs.directory import Job
from ..splatsmith.jobs.status import JobStatus

_REPORT_KEY = "splatsmith_report"
_REPORT_IMAGE_KEY = "splatsmith_report_picture"


def _compute_region_mask(region: bpy.types.Object, points: np.ndarray) -> np.ndarray:
    box, is_empty = np.eye(4), region.type == "EMPTY"
    corners = np.array(region.bound_box)
    box[:3, :3] *= region.empty_display_size if is_empty else np.ptp(corners, axis=0) / 2
    box[:3, 3] = 0 if is_empty else corners.mean(axis=0)
    sphere = is_empty and region.empty_display_type == "SPHERE"
    return crop.compute_inside_mask(
        object_transforms.get_world_matrix(region) @ box, points, sphere
    )


def _compute_protected_mask(
    prune_settings: properties.PruningSettings, obj: bpy.types.Object, means: np.ndarray
) -> np.ndarray:
    protected = np.zeros(len(means), bool)
    if prune_settings.protect == "REGION":
        if prune_settings.region is None:
            raise SplatsmithError("No region is chosen. Choose an object, or protect nothing.")
        protected = _compute_region_mask(prune_settings.region, means)
        if not protected.any():
            raise SplatsmithError(
                f"No splat of {obj.name} lies within {prune_settings.region.name}."
            )
    elif prune_settings.protect == "SELECTION":
        # Blender stores no selection attribute while all points are selected.
        if selection := obj.data.attributes.get(".selection"):
            values = np.zeros(len(means), bool if selection.data_type == "BOOLEAN" else np.float32)
            selection.data.foreach_get("value", values)
            protected = values > 0
        if not protected.any():
            raise SplatsmithError(f"Select the splats of {obj.name} to protect, in Edit Mode.")
    return protected


def _resolve_view_source(
    context: bpy.types.Context, obj: bpy.types.Object, view_mode: str
) -> prune.ViewSource:
    if view_mode == "shot":
        return visibility_cameras.read_shot_cameras(cast(bpy.types.Scene, context.scene), obj, 1)
    if view_mode == "auto" and not _has_training_photos(context, obj):
        return view_mode
    if view_mode in ("around", "inside"):
        return view_mode
    capture = capture_sources.read_scene_capture(context).capture
    if len(capture.photos) < 2:
        raise SplatsmithError("The cameras have no photos to prune with. Set Views to Automatic.")
    return capture


def _has_training_photos(context: bpy.types.Context, obj: bpy.types.Object) -> bool:
    """Return whether the splats are still aligned with the photos that they were trained on."""
    cameras = set(capture_sources.get_camera_objects(context))
    if not cameras or not cameras <= set(photo_poses.find_photo_camera_objects(obj)):
        return False
    try:
        return len(capture_sources.read_scene_capture(context).capture.photos) > 1
    except SplatsmithError:
        return False


def start_prune_job(context: bpy.types.Context, obj: bpy.types.Object) -> None:
    """Prune an object's splats in world space, after applying its static crops.

    Its other modifiers, and animated crops, stay live.
    """
    scene = cast(bpy.types.Scene, context.scene)
    prune_settings, world = (
        properties.get_pruning_settings(scene),
        object_transforms.get_world_matrix(obj),
    )
    if not object_transforms.is_invertible(world):
        raise SplatsmithError(f"{obj.name} has a scale of 0, so no view can see it.")
    dense = transform_gaussians(splat_data.read_splats(cast(bpy.types.PointCloud, obj.data)), world)
    goal = PruningGoal(prune_settings.keep, getattr(prune_settings, prune_settings.keep))
    protected = _compute_protected_mask(prune_settings, obj, dense.means)
    crops = crop.get_static_crops(obj)
    for modifier in crops:
        visible_mask = crop.compute_visible_mask(modifier, dense.means)
        if not visible_mask.any():
            raise SplatsmithError(f"{modifier.name} hides all the splats of {obj.name}.")
        dense, protected = dense[visible_mask], protected[visible_mask]
    inputs = prune.PruneJobInputs(
        dense, protected, _resolve_view_source(context, obj, prune_settings.views)
    )
    spec = prune.PruneJobSpec(
        goal,
        properties.read_settings(prune_settings, "prune"),
        world_matrix=world.tolist(),
        applied_crop_names=[modifier.name for modifier in crops],
    )
    inputs.validate_spec(spec)
    with jobs.submit_job(scene, JOB_TYPE.name, obj.name, spec) as job:
        inputs.save_to_job(job)


def get_report(obj: bpy.types.Object | None) -> prune.PruneJobResult | None:
    """Return the result of the pruning job that produced `obj`, if any."""
    if obj is None or obj.get(_REPORT_KEY) is None:
        return None
    return prune.JOB_TYPE.parse_result(json.loads(obj[_REPORT_KEY]))


def get_report_image(obj: bpy.types.Object | None) -> bpy.types.Image | None:
    return obj.get(_REPORT_IMAGE_KEY) if obj is not None else None


def _deliver_result(job: Job, scene: bpy.types.Scene) -> str:
    """Add the result as a copy of the original object, with its parent, animation and modifiers."""
    result, name = formats.read_splats(job.result_path), f"{job.title} Pruned"
    original: bpy.types.Object | None = scene.objects.get(job.title)
    suffix = ""
    spec = prune.JOB_TYPE.read_spec(job)
    if spec.world_matrix and original and splat_data.is_splat_object(original):
        obj = cast(bpy.types.Object, original.copy())
        cloud = bpy.data.pointclouds.new(name)
        obj.name, obj.data = name, cloud
        splat_data.write_splats(
            cloud, convert_to_local_space(result, np.eye(4), np.array(spec.world_matrix))
        )
        for material in original.data.materials:
            cloud.materials.append(material)
        collections = [each for each in original.users_collection if libraries.is_local(each)]
        for collection in collections or [scene.collection]:
            collection.objects.link(obj)
        for modifier in crop.get_crop_modifiers(obj):
            if modifier.name in (spec.applied_crop_names or ()):
                obj.modifiers.remove(modifier)
        crop.copy_shape_objects(obj, original)
        if original.mode == "OBJECT":  # The two objects would be drawn through each other.
            original.hide_render = True
            for layer in scene.view_layers:
                layer.update()
                for each in (original, *crop.get_shape_objects(original)):
                    if layer.objects.get(each.name):
                        each.hide_set(True, view_layer=layer)
            suffix = f" {original.name} is kept, hidden."
    else:
        obj = splat_data.add_splat_object(scene.collection, name, result)
    report_image = bpy.data.images.load(str(prune.REPORT_OUTPUT.get_default_path(job)))
    report_image.name = f"{job.title} Pruning Report"
    report_image.pack()
    obj[_REPORT_KEY], obj[_REPORT_IMAGE_KEY] = (
        json.dumps(JobStatus.read_from_job(job).summary),
        report_image,
    )
    if scene == bpy.context.scene and bpy.context.mode == "OBJECT":
        bpy.context.view_layer.update()
        if obj.visible_get():
            splat_data.select_only(bpy.context, [obj])
    return f"Pruned to {len(result):,} splats.{suffix}"


JOB_TYPE = jobs.BlenderJobType(
    prune.JOB_TYPE.name, _deliver_result, runs_optimizer=True, supports_preview=False
)
