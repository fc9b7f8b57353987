"""The property groups that the add-on stores in a .blend file, and their typed accessors.

The training and pruning groups are generated from the fields of the library's `Settings`.
"""

from dataclasses import Field
from typing import TYPE_CHECKING, Any, Literal, cast

import bpy
from bpy.props import (
    EnumProperty,
    FloatProperty,
    FloatVectorProperty,
    IntProperty,
    PointerProperty,
    StringProperty,
)

from .splatsmith.core.harmonics import MAX_DEGREE
from .splatsmith.core.settings import MAX_SPLATS, Settings, get_setting_fields, get_value_type

DISPLAY_MODES = (
    ("PICTURE", "Combined", "Alpha-blended color, as in training"),
    ("CENTRES", "Centers", "A point at the center of each splat"),
    ("OUTLINES", "Outlines", "Each splat's ellipse, at two standard deviations"),
    ("ALPHA", "Alpha", "Accumulated alpha: white where the splats are opaque"),
    ("DEPTH", "Depth", "Distance from the viewer: white is near"),
    ("OVERDRAW", "Overdraw", "Splats per pixel: blue is 1, white 1,000 or more"),
)
_ACRONYMS = {"cpu", "cuda", "gpu"}

if TYPE_CHECKING:

    class SceneContext(bpy.types.Context):
        """The context of an operator or a panel, which always has a scene."""

        scene: bpy.types.Scene
else:
    SceneContext = bpy.types.Context


def _get_automatic_sentinel(setting: Field[Any]) -> int:
    """Return the value that encodes None, which is outside the setting's range."""
    return 0 if setting.metadata["low"] > 0 else -1


def _create_property(setting: Field[Any]) -> Any:
    metadata, value_type = setting.metadata, get_value_type(setting)
    options = {
        "name": metadata["label"],
        "description": metadata["help"],
        "default": setting.default,
        "options": set(),  # Not animatable.
    }
    if "choices" in metadata:
        items = [
            (choice, choice.upper() if choice in _ACRONYMS else choice.title(), "")
            for choice in metadata["choices"]
        ]
        return bpy.props.EnumProperty(items=items, **options)
    if value_type is bool:
        return bpy.props.BoolProperty(**options)
    if value_type is str:
        return bpy.props.StringProperty(**options)
    options |= {"min": metadata["low"], "max": metadata["high"]}
    if setting.default is None:
        options["default"] = options["min"] = _get_automatic_sentinel(setting)
        options["description"] += f". {_get_automatic_sentinel(setting)} is automatic"
    if value_type is int:
        return bpy.props.IntProperty(**options)
    return bpy.props.FloatProperty(**options)


def create_setting_properties(command: str) -> dict[str, Any]:
    """Return PropertyGroup annotations for the settings of `command`, "train" or "prune"."""
    return {setting.name: _create_property(setting) for setting in get_setting_fields(command)}


def read_settings(group: bpy.types.PropertyGroup, command: str, **overrides: Any) -> Settings:
    """Convert a group that was declared by `create_setting_properties(command)` to Settings."""
    values = {}
    for setting in get_setting_fields(command):
        value = getattr(group, setting.name)
        if setting.default is None and value < setting.metadata["low"]:
            value = None
        elif isinstance(value, float):
            value = float(f"{value:.7g}")  # Recover the typed decimal from its float32.
        values[setting.name] = value
    return Settings(**values | overrides)


def get_advanced_setting_names(command: str) -> list[str]:
    """Return the names of the settings in the Advanced sub-panel, which omits research settings."""
    return [
        setting.name
        for setting in get_setting_fields(command)
        if setting.metadata["advanced"] and not setting.metadata["research"]
    ]


def _is_seed_candidate(_: object, obj: bpy.types.Object) -> bool:
    return obj.type in ("POINTCLOUD", "MESH")


class CaptureSettings(bpy.types.PropertyGroup):
    source: EnumProperty(
        name="Cameras",
        description="Cameras to train from. Those without a background image are rendered",
        items=(
            ("SCENE", "All", "Every camera in the scene"),
            ("COLLECTION", "Collection", "The cameras in a collection"),
            ("SELECTED", "Selected", "The selected cameras"),
            ("ANIMATION", "Animation", "The scene camera on each frame, following camera markers"),
            ("CLIP", "Tracked Clip", "A clip whose camera was solved in Motion Tracking"),
        ),
    )
    collection: PointerProperty(
        name="Collection", description="The collection with the cameras", type=bpy.types.Collection
    )
    clip: PointerProperty(
        name="Clip",
        description="The solved clip. Leave empty for the scene's active clip",
        type=bpy.types.MovieClip,
    )
    frame_step: IntProperty(
        name="Step", description="Use every Nth frame", default=1, min=1, soft_max=100
    )
    seeds: EnumProperty(
        name="Seeds",
        description="Source of the initial splat positions",
        items=(
            (
                "AUTO",
                "Automatic",
                "The capture's points, a clip's tracks, or the surfaces that rendered views show; "
                "random points if there are none",
            ),
            ("OBJECT", "Object", "A point cloud, a mesh's vertices, or splats to train further"),
            ("RANDOM", "Random", "Random points in the cameras' common view"),
        ),
    )
    seed_object: PointerProperty(
        name="Object",
        description="A point cloud, a mesh, or splats to train further",
        type=bpy.types.Object,
        poll=_is_seed_candidate,
    )


class TrainingSettings(bpy.types.PropertyGroup):
    __annotations__ = create_setting_properties("train")

    if TYPE_CHECKING:
        prune: bool
        splats: int


class PruningSettings(bpy.types.PropertyGroup):
    __annotations__ = create_setting_properties("prune") | {
        "keep": EnumProperty(
            name="Keep",
            items=(
                ("percent", "Percentage", "Keep a percentage of the splats"),
                ("count", "Count", "Keep exactly this many splats"),
                ("quality", "PSNR", "Search for the fewest splats that reach a PSNR"),
            ),
            options=set(),
        ),
        "percent": FloatProperty(
            name="Keep",
            default=20,
            min=0,
            max=100,
            subtype="PERCENTAGE",
            precision=1,
            options=set(),
        ),
        "count": IntProperty(name="Splats", default=50_000, min=0, max=MAX_SPLATS, options=set()),
        "quality": FloatProperty(
            name="Min PSNR",
            description="In dB, against the photos if they are used, otherwise the original",
            default=35,
            min=10,
            max=60,
            precision=1,
            options=set(),
        ),
        "views": EnumProperty(
            name="Views",
            description="Views in which pruning minimizes the image error",
            items=(
                (
                    "auto",
                    "Automatic",
                    "The training photos if available, otherwise synthesized views",
                ),
                ("photos", "Photos", "The photos of the cameras that are set in the Capture panel"),
                ("around", "Around", "Synthesized views from all sides of an object"),
                ("inside", "Inside", "Synthesized views from within a room or a street"),
                (
                    "shot",
                    "Camera Path",
                    "The scene camera on every frame. Splats it never sees are removed",
                ),
            ),
            options=set(),
        ),
        "protect": EnumProperty(
            name="Protect",
            description="Splats that keep more detail during pruning",
            items=(
                ("NONE", "Nothing", "Treat all splats alike"),
                ("SELECTION", "Selection", "The splats that are selected in Edit Mode"),
                ("REGION", "Region", "The splats within an object's bounds, or a sphere empty"),
            ),
            options=set(),
        ),
        "region": PointerProperty(
            type=bpy.types.Object, name="Region", description="The object that marks the region"
        ),
    }

    if TYPE_CHECKING:
        keep: Literal["percent", "count", "quality"]
        views: str
        protect: str
        region: bpy.types.Object | None


def _request_depsgraph_update(settings: bpy.types.PropertyGroup, _: bpy.types.Context) -> None:
    """Tag the owner for re-evaluation; Blender does not when a script sets an add-on property."""
    datablock = settings.id_data
    datablock.update_tag(refresh={"OBJECT"} if isinstance(datablock, bpy.types.Object) else set())


class ObjectAppearanceSettings(bpy.types.PropertyGroup):
    opacity: FloatProperty(
        name="Opacity",
        description="Multiplies the opacity of every splat",
        update=_request_depsgraph_update,
        default=1,
        min=0,
        max=1,
        subtype="FACTOR",
    )
    tint: FloatVectorProperty(
        name="Tint",
        description="Multiplies the color of every splat",
        update=_request_depsgraph_update,
        default=(1, 1, 1),
        min=0,
        soft_max=1,
        subtype="COLOR_GAMMA",
    )
    size: FloatProperty(
        name="Splat Size",
        description="Scales every splat about its own center",
        update=_request_depsgraph_update,
        default=1,
        min=0,
        soft_max=2,
    )
    degree: IntProperty(
        name="Harmonic Degree",
        description="Maximum spherical harmonic degree. At 0, color is view-independent",
        update=_request_depsgraph_update,
        default=MAX_DEGREE,
        min=0,
        max=MAX_DEGREE,
    )


class SceneDisplaySettings(bpy.types.PropertyGroup):
    mode: EnumProperty(
        name="Display",
        description="How splats are displayed in the viewport and in renders",
        items=DISPLAY_MODES,
        update=_request_depsgraph_update,
    )
    lens_samples: IntProperty(
        name="Lens Samples",
        description="Number of aperture samples for depth of field in final renders",
        default=32,
        min=2,
        soft_max=256,
        max=4096,
    )


class SceneJobRecord(bpy.types.PropertyGroup):
    """Written on save: the format version of the scene's data, and its pending jobs."""

    version: IntProperty(options=set())
    jobs: StringProperty(description="Space-separated IDs of the scene's pending jobs")


# The stubs type `context.scene` and `context.object` as optional, so the accessors do too.
def get_capture_settings(scene: bpy.types.Scene | None) -> CaptureSettings:
    return cast(CaptureSettings, scene.splatsmith_capture)


def get_training_settings(scene: bpy.types.Scene | None) -> TrainingSettings:
    return cast(TrainingSettings, scene.splatsmith_train)


def get_pruning_settings(scene: bpy.types.Scene | None) -> PruningSettings:
    return cast(PruningSettings, scene.splatsmith_prune)


def get_display_settings(scene: bpy.types.Scene | None) -> SceneDisplaySettings:
    return cast(SceneDisplaySettings, scene.splatsmith_display)


def get_job_record(scene: bpy.types.Scene | None) -> SceneJobRecord:
    return cast(SceneJobRecord, scene.splatsmith_record)


def get_appearance_settings(obj: bpy.types.Object | None) -> ObjectAppearanceSettings:
    return cast(ObjectAppearanceSettings, obj.splatsmith_look)


def set_source_collection(scene: bpy.types.Scene, collection: bpy.types.Collection) -> None:
    """Make the cameras in `collection` the scene's capture."""
    settings = get_capture_settings(scene)
    settings.source, settings.collection = "COLLECTION", collection
