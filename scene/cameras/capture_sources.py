"""Reads the scene's current cameras, photos and seed points as a capture."""

from dataclasses import dataclass, replace
from typing import cast

import bpy
import numpy as np

from ... import properties
from ...splatsmith.captures import Capture, Photo
from ...splatsmith.captures.capture import DEFAULT_POINT_GRAY, format_name_list
from ...splatsmith.core.errors import SplatsmithError
from ...splatsmith.core.gaussians import Gaussians
from ...splatsmith.core.transforms import transform_gaussians
from ..splats import splat_data
from ..splats.object_transforms import OFFSET_KEY
from . import animation, background_images, camera_conversion, motion_tracking, seed_objects
from .background_images import PendingView

MAX_VIEWS = 50_000

_NO_CAMERA_MESSAGES = {
    "SCENE": "The scene has no cameras. Import a capture, solve cameras or add a rig.",
    "COLLECTION": "The chosen collection has no cameras. Choose another under Capture.",
    "SELECTED": "No cameras are selected.",
    "ANIMATION": "The scene has no active camera to follow.",
}


@dataclass(frozen=True)
class SceneCapture:
    capture: Capture  # In the world's coordinates. It holds the photos that exist.
    pending_views: list[PendingView]
    use_surface_seeds: bool  # Whether samples of the rendered surfaces are added to the seeds.


def _get_source_objects(context: bpy.types.Context) -> list[bpy.types.Object]:
    settings = properties.get_capture_settings(context.scene)
    if settings.source == "COLLECTION":
        collection = settings.collection
        return list(collection.all_objects) if collection else []
    if settings.source == "SELECTED":
        return list(context.view_layer.objects.selected)
    return list(context.scene.objects)


def get_camera_objects(context: bpy.types.Context) -> list[bpy.types.Object]:
    """Return the source cameras, excluding those that are disabled in renders."""
    return [
        obj for obj in _get_source_objects(context) if obj.type == "CAMERA" and not obj.hide_render
    ]


def get_source_clip(scene: bpy.types.Scene) -> bpy.types.MovieClip:
    clip = properties.get_capture_settings(scene).clip or scene.active_clip
    if clip is None:
        raise SplatsmithError("No clip is chosen. Choose one that was solved in Motion Tracking.")
    return clip


def _read_static_views(
    context: bpy.types.Context, skip_reasons: dict[str, None]
) -> list[Photo | PendingView]:
    scene, objects, views = cast("bpy.types.Scene", context.scene), get_camera_objects(context), []
    with animation.evaluate_objects(scene, objects) as depsgraph:
        for obj in sorted(objects, key=lambda obj: obj.name):
            try:
                views.append(
                    background_images.read_camera_view(obj, depsgraph, scene, scene.frame_current)
                )
            except camera_conversion.UnsupportedCameraError as error:
                skip_reasons[str(error)] = None
    return views


def _read_animated_views(
    scene: bpy.types.Scene, skip_reasons: dict[str, None]
) -> list[Photo | PendingView]:
    step = properties.get_capture_settings(scene).frame_step
    if (scene.frame_end - scene.frame_start) // step >= MAX_VIEWS:
        raise SplatsmithError(
            f"Frames {scene.frame_start} to {scene.frame_end} with Step={step} exceed the limit of "
            f"{MAX_VIEWS:,} views. Increase Step or shorten the frame range."
        )
    cameras_by_frame = animation.get_cameras_by_frame(scene, step)
    views: dict[tuple[object, ...], Photo | PendingView] = {}
    with animation.create_temporary_scene(scene, set(cameras_by_frame.values())) as temporary_scene:
        for frame, obj in cameras_by_frame.items():
            temporary_scene.frame_set(frame)
            try:
                view = background_images.read_camera_view(
                    obj,
                    cast("bpy.types.Depsgraph", temporary_scene.view_layers[0].depsgraph),
                    scene,
                    frame,
                )
            except camera_conversion.UnsupportedCameraError as error:
                skip_reasons[str(error)] = None
                continue
            # Identical consecutive or repeated poses yield one view.
            key = view.camera.world_to_camera.tobytes(), *list(vars(view.camera).values())[1:]
            views.setdefault(key, replace(view, name=f"{frame:06} {obj.name}"))
    return list(views.values())


def get_seed_object(scene: bpy.types.Scene) -> bpy.types.Object | None:
    settings = properties.get_capture_settings(scene)
    if settings.seeds != "OBJECT":
        return None
    if settings.seed_object is None or settings.seed_object.name not in scene.objects:
        raise SplatsmithError("No seed object is chosen. Choose one, or set Seeds to Automatic.")
    return cast("bpy.types.Object | None", settings.seed_object)


def read_initial_splats(scene: bpy.types.Scene) -> Gaussians | None:
    """Return the world-space splats to fine-tune, if the seed object is a splat object."""
    obj = get_seed_object(scene)
    if obj is None or not splat_data.is_splat_object(obj):
        return None
    with animation.evaluate_objects(scene, [obj]) as depsgraph:
        gaussians = splat_data.read_splats(splat_data.get_point_cloud(obj.evaluated_get(depsgraph)))
        matrix = camera_conversion.evaluate_world_matrix(obj, depsgraph)
    if not len(gaussians):
        raise SplatsmithError(f"{obj.name} has no splats to train further.")
    return transform_gaussians(gaussians, matrix)


def _find_seed_clouds(context: bpy.types.Context, camera_names: set[str]) -> list[bpy.types.Object]:
    """Return the point clouds of these cameras' captures, and those that belong to no capture."""
    objects = context.scene.objects
    roots = {obj.parent for obj in objects if obj.name in camera_names}
    clouds = [obj for obj in objects if seed_objects.is_plain_point_cloud(obj)]
    capture_clouds = [
        obj
        for obj in clouds
        if obj.parent in roots and OFFSET_KEY in (obj.parent or ())  # type: ignore[operator]
    ]
    unowned_clouds = [obj for obj in clouds if OFFSET_KEY not in (obj.parent or ())]  # type: ignore[operator]
    source_objects = set(_get_source_objects(context))
    return (
        capture_clouds + [obj for obj in unowned_clouds if obj in source_objects] or unowned_clouds
    )


def _collect_seed_points(
    context: bpy.types.Context, source_photos: list[Photo]
) -> seed_objects.SeedArrays:
    scene = cast("bpy.types.Scene", context.scene)
    settings, seed_object = properties.get_capture_settings(scene), get_seed_object(scene)
    objects = [seed_object] if seed_object else []
    if settings.seeds == "AUTO" and settings.source == "CLIP":
        points = motion_tracking.read_track_points(
            get_source_clip(scene), context.evaluated_depsgraph_get()
        )
        return points, np.full(points.shape, DEFAULT_POINT_GRAY, np.uint8)
    if settings.seeds == "AUTO" and source_photos:
        animated = settings.source == "ANIMATION"
        names = {
            photo.name.partition(" ")[2] if animated else photo.name for photo in source_photos
        }
        objects = _find_seed_clouds(context, names)
    with animation.evaluate_objects(scene, objects) as depsgraph:
        points, colors = seed_objects.read_seed_points(objects, depsgraph)
    if seed_object and not len(points):
        raise SplatsmithError(f"{seed_object.name} has no points to start from.")
    return points, colors


def _get_capture_name(scene: bpy.types.Scene) -> str:
    settings = properties.get_capture_settings(scene)
    if settings.source == "COLLECTION":
        return cast("str", settings.collection.name)
    return get_source_clip(scene).name if settings.source == "CLIP" else scene.name


def read_scene_capture(context: bpy.types.Context) -> SceneCapture:
    scene, skip_reasons = cast("bpy.types.Scene", context.scene), dict[str, None]()
    settings = properties.get_capture_settings(scene)
    views: list[Photo | PendingView]
    if settings.source == "CLIP":
        depsgraph = context.evaluated_depsgraph_get()
        views = [
            *motion_tracking.read_clip_photos(
                get_source_clip(scene), depsgraph, settings.frame_step
            )
        ]
    elif settings.source == "ANIMATION":
        views = _read_animated_views(scene, skip_reasons)
    else:
        views = _read_static_views(context, skip_reasons)
    if not views and skip_reasons:
        raise SplatsmithError(f"No camera can be used: {format_name_list([*skip_reasons], 3)}.")
    if not views:
        raise SplatsmithError(_NO_CAMERA_MESSAGES[settings.source])

    photos = [view for view in views if isinstance(view, Photo)]
    notices = tuple(f"A camera is left out: {reason}." for reason in [*skip_reasons][:10])
    if len(skip_reasons) > len(notices):
        notices += (f"{len(skip_reasons) - len(notices):,} more cameras are left out.",)
    capture = Capture(
        photos, *_collect_seed_points(context, photos), notices, _get_capture_name(scene)
    ).drop_missing_photos()
    pending_views = [view for view in views if isinstance(view, PendingView)]
    return SceneCapture(capture, pending_views, settings.seeds == "AUTO")


def format_camera_summary(context: bpy.types.Context) -> str:
    """Return a count of the static cameras; fast enough to call while drawing a panel."""
    if properties.get_capture_settings(context.scene).source in ("ANIMATION", "CLIP"):
        return ""
    objects = get_camera_objects(context)
    photo_count = sum(bool(obj.data.background_images) for obj in objects)
    counts = {"with photos": photo_count, "to render": len(objects) - photo_count}
    summary = ", ".join(f"{n:,} {label}" for label, n in counts.items() if n)
    return f"Cameras: {summary or 'none'}"
