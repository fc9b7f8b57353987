"""Operators that add cameras, photos and seed points to the scene, or export them."""

from pathlib import Path
from typing import cast

import bpy
from bpy.props import BoolProperty, CollectionProperty, EnumProperty, IntProperty, StringProperty

from .. import jobs, preferences, properties
from ..jobs import export_job, solve_job
from ..properties import SceneContext
from ..scene.cameras import camera_rigs, capture_import
from ..splatsmith import captures
from ..splatsmith.captures import solve
from ..splatsmith.core.errors import SplatsmithError
from .base import BLEND_RELATIVE_OPTION, BaseOperator, OperatorResult


class _FileBrowserOperator(BaseOperator):
    """Opens the file browser. Unlike Blender's ImportHelper, it accepts a directory too."""

    filepath: StringProperty(
        name="Path", subtype="FILE_PATH", options={"SKIP_SAVE", BLEND_RELATIVE_OPTION}
    )

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> OperatorResult:
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def get_selected_path(self) -> Path:
        if not self.filepath:
            raise SplatsmithError("filepath is empty. Select a file or a directory.")
        return Path(bpy.path.abspath(self.filepath)).absolute()


class ImportCapture(_FileBrowserOperator):
    bl_idname = "splatsmith.import_capture"
    bl_label = "Import Capture"
    bl_description = (
        "Add the cameras, photos and points of a COLMAP model or a transforms file. "
        "Select any file or folder of the capture"
    )
    bl_options = {"UNDO"}

    upright: BoolProperty(
        name="Stand Upright",
        description="Rotate the capture so that +Z is up. If disabled, keep the file's coordinates",
        default=True,
    )
    set_camera: BoolProperty(
        name="Set Scene Camera",
        description="Make the first camera the scene camera, and set the resolution to its photo's",
        default=True,
    )

    def run_operation(self, context: SceneContext) -> None:
        capture = captures.read_capture_cameras(self.get_selected_path())
        notices = capture_import.add_capture(
            context.scene, capture, upright=self.upright, set_camera=self.set_camera
        )
        counts = f"{len(capture.photos):,} cameras and {len(capture.points):,} points"
        self.report({"WARNING" if notices else "INFO"}, " ".join([f"Imported {counts}.", *notices]))


class SolveCameras(_FileBrowserOperator):
    bl_idname = "splatsmith.solve"
    bl_label = "Solve Cameras"
    bl_description = "Estimate the camera poses of a folder of photos, or of the frames of a video"
    bl_options = {"UNDO"}

    files: CollectionProperty(
        type=bpy.types.OperatorFileListElement, options={"HIDDEN", "SKIP_SAVE"}
    )
    filter_image: BoolProperty(default=True, options={"HIDDEN"})
    filter_movie: BoolProperty(default=True, options={"HIDDEN"})
    filter_folder: BoolProperty(default=True, options={"HIDDEN"})
    filter_glob: StringProperty(default="*.heic;*.heif", options={"HIDDEN"})
    frames: IntProperty(
        name="Video Frames",
        description="Maximum number of frames to extract from a video",
        default=solve.DEFAULT_FRAME_COUNT,
        min=solve.MIN_IMAGES,
        max=solve.MAX_IMAGES,
    )
    output: StringProperty(
        name="Save To",
        description="A new or empty folder for the capture. Leave empty for the data folder",
        options={"SKIP_SAVE"},
    )
    train: BoolProperty(name="Then Train", description="Start training if the solve succeeds")

    @classmethod
    def get_disabled_reason(cls, context: SceneContext) -> str:
        return preferences.get_trainer_error()

    def run_operation(self, context: SceneContext) -> None:
        path = self.get_selected_path()
        input_directory = path if path.is_dir() else path.parent
        input_paths = [input_directory / file.name for file in self.files if file.name] or [path]
        output_directory = Path(bpy.path.abspath(self.output)).absolute() if self.output else None
        solve_job.start_solve_job(
            context.scene, input_paths, output_directory, self.frames, self.train
        )


class _RigOperator(BaseOperator):
    shape: EnumProperty(
        name="Shape",
        items=(
            (
                "DOME",
                "Dome",
                "Upper hemisphere, for objects that stand on the ground",
                "SPHERECURVE",
                0,
            ),
            ("SPHERE", "Sphere", "Full sphere, including views from below", "MESH_UVSPHERE", 1),
            ("RINGS", "Rings", "Three rings, as on a turntable", "MESH_CIRCLE", 2),
            (
                "ROOM",
                "Inside a Room",
                "Distributed through an interior, facing all directions",
                "HOME",
                3,
            ),
        ),
        default="SPHERE",
    )
    count: IntProperty(
        name="Cameras",
        description="Number of cameras in the rig",
        default=120,
        min=2,
        soft_max=500,
        max=5000,
    )
    size: IntProperty(
        name="Size",
        description="Width and height of each rendered view",
        subtype="PIXEL",
        default=800,
        min=16,
        soft_max=2048,
        max=8192,
    )
    cut_out: BoolProperty(
        name="Transparent Film",
        description="Render with transparent film, so that the world does not become splats",
        default=True,
    )

    def add_rig(self, context: SceneContext) -> bpy.types.Collection:
        return camera_rigs.add_camera_rig(context, self.shape, self.count, self.size, self.cut_out)


class AddRig(_RigOperator):
    bl_idname = "splatsmith.add_rig"
    bl_label = "Add Rig"
    bl_description = "Add cameras around the selected objects, or around all if none is selected"

    def run_operation(self, context: SceneContext) -> None:
        self.add_rig(context)


class SceneToSplats(_RigOperator):
    bl_idname = "splatsmith.scene_to_splats"
    bl_label = "Scene to Splats"
    bl_description = (
        "Render the selection from all sides with the scene's render engine, and train splats on it"
    )
    bl_options = {"UNDO"}

    @classmethod
    def get_disabled_reason(cls, context: SceneContext) -> str:
        if error_message := preferences.get_trainer_error():
            return error_message
        is_training = jobs.has_running_job(context.scene, "views", "train")
        return "A training job is already running for this scene." if is_training else ""

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> OperatorResult:
        return context.window_manager.invoke_props_dialog(self, confirm_text="Render and Train")

    def draw(self, context: bpy.types.Context) -> None:
        column = self.layout.column()
        column.use_property_split, column.use_property_decorate = True, False
        for name in ("shape", "count", "size", "cut_out"):
            column.prop(self, name)
        column.prop(properties.get_training_settings(context.scene), "preset")

    def run_operation(self, context: SceneContext) -> None:
        settings = properties.get_capture_settings(context.scene)
        previous_source = settings.source, settings.collection
        rig = self.add_rig(context)
        try:
            export_job.start_capture_job(context, "train")
        except BaseException:
            camera_rigs.remove_rig(rig)
            settings.source, settings.collection = previous_source
            raise
        camera_rigs.replace_duplicate_rigs(context.scene, rig)


class LookThroughCamera(BaseOperator):
    bl_idname = "splatsmith.look_through"
    bl_label = "Look Through Camera"
    bl_description = (
        "Make the active camera the scene camera, and set the resolution to its photo's or rig's"
    )

    @classmethod
    def get_disabled_reason(cls, context: SceneContext) -> str:
        return "" if context.object and context.object.type == "CAMERA" else "Select a camera."

    def run_operation(self, context: SceneContext) -> None:
        capture_import.set_scene_camera(context.scene, cast(bpy.types.Object, context.object))
        if context.area and context.area.type == "VIEW_3D":
            context.space_data.region_3d.view_perspective = "CAMERA"


class ExportCapture(_FileBrowserOperator):
    bl_idname = "splatsmith.export_capture"
    bl_label = "Export Capture"
    bl_description = (
        "Write the cameras, images and points into a new folder as a COLMAP capture, for other "
        "trainers. Cameras without a photo are rendered"
    )
    bl_options = set()

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> OperatorResult:
        self.filepath = (
            f"{bpy.path.display_name_from_filepath(bpy.data.filepath) or 'scene'}_capture"
        )
        return super().invoke(context, event)

    def run_operation(self, context: SceneContext) -> None:
        for notice in export_job.start_capture_job(context, "export", self.get_selected_path()):
            self.report({"WARNING"}, notice)
