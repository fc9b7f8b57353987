"""Operators that import splat files or seed points, from the file browser or by drag and drop."""

from pathlib import Path
from typing import cast

import bpy
import numpy as np
from bpy.props import CollectionProperty, StringProperty
from bpy_extras.io_utils import poll_file_object_drop
from mathutils import Matrix

from ...properties import SceneContext
from ...scene import libraries
from ...scene.cameras import seed_objects
from ...scene.splats import import_export, splat_data
from ...splatsmith import formats
from ...splatsmith.captures.seed_points import read_seed_points
from ...splatsmith.core import axes
from ...splatsmith.core.errors import SplatsmithError
from ...splatsmith.formats.file_contents import PlainPointCloudError
from ..base import BLEND_RELATIVE_OPTION, BaseOperator, OperatorResult
from . import options

# A fraction of the cloud's radius. Larger spheres would occlude the seed colour overlay.
_RELATIVE_POINT_RADIUS = 1e-4


class ImportSeedPoints(BaseOperator):
    """Import a PLY point cloud as seed points, from which training starts"""

    bl_idname = "splatsmith.import_seed_points"
    bl_label = "Import as Seed Points"

    filepath: StringProperty(
        subtype="FILE_PATH", options={"HIDDEN", "SKIP_SAVE", BLEND_RELATIVE_OPTION}
    )
    up: options.create_up_axis_property()

    @classmethod
    def get_disabled_reason(cls, context: SceneContext) -> str:
        return "" if context.mode == "OBJECT" else "Switch to Object Mode."

    def run_operation(self, context: SceneContext) -> None:
        path = Path(bpy.path.abspath(self.filepath))
        points, colors = read_seed_points(path)
        is_finite = np.isfinite(points).all(axis=1)
        if not is_finite.any():
            raise SplatsmithError(f"{path.name} has 0 finite points. Select another point cloud.")
        points, colors = points[is_finite], colors[is_finite]
        # Georeferenced coordinates lose precision in float32 unless they are centred.
        center = np.median(points, axis=0)
        radius = np.median(np.linalg.norm(points - center, axis=1)) * _RELATIVE_POINT_RADIUS
        matrix = axes.compute_axis_conversion(
            options.resolve_up_axis(self.up, path), axes.BLENDER_UP_AXIS
        )
        matrix[:3, 3] = matrix[:3, :3] @ center
        collection = libraries.get_target_collection(context)
        obj = seed_objects.add_seed_object(collection, path.stem, (points - center, colors), radius)
        obj.matrix_world = Matrix(matrix.tolist())
        splat_data.select_only(context, [obj])
        self.report({"INFO"}, f"Imported {len(points):,} seed points.")


class ImportSplats(BaseOperator):
    """Import Gaussian splats from PLY, SOG, SPZ, .splat or glTF files"""

    bl_idname = "splatsmith.import_splats"
    bl_label = "Import Splats"

    filepath: StringProperty(
        subtype="FILE_PATH", options={"HIDDEN", "SKIP_SAVE", BLEND_RELATIVE_OPTION}
    )
    directory: StringProperty(
        subtype="DIR_PATH", options={"HIDDEN", "SKIP_SAVE", BLEND_RELATIVE_OPTION}
    )
    files: CollectionProperty(
        type=bpy.types.OperatorFileListElement, options={"HIDDEN", "SKIP_SAVE"}
    )
    filter_glob: options.create_filter_property()
    up: options.create_up_axis_property()

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> OperatorResult:
        if self.filepath or self.directory:  # Drag and drop.
            return self.execute(context)
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def run_operation(self, context: SceneContext) -> OperatorResult:
        selected_path = Path(bpy.path.abspath(self.filepath))
        input_directory = (
            Path(bpy.path.abspath(self.directory)) if self.directory else selected_path.parent
        )
        paths = [input_directory / entry.name for entry in self.files if entry.name] or [
            selected_path
        ]
        objects: list[bpy.types.Object] = []
        error_messages = []
        for path in paths:
            try:
                objects += self._import_file(context, formats.resolve_entry_file(path))
            except PlainPointCloudError as error:
                error_messages.append(str(error))
                if context.window and not bpy.app.background and len(paths) == 1:
                    self._show_seed_import_popup(context, path)
                    return {"CANCELLED"}
            except (SplatsmithError, OSError) as error:
                error_messages.append(str(error))
        if not objects:
            raise SplatsmithError(" ".join(error_messages))
        splat_data.select_only(context, objects)
        splat_count = sum(len(cast(bpy.types.PointCloud, obj.data).points) for obj in objects)
        self.report({"INFO"}, f"Imported {splat_count:,} splats.")
        for error_message in error_messages:
            self.report({"WARNING"}, error_message)
        return {"FINISHED"}

    def _show_seed_import_popup(self, context: bpy.types.Context, path: Path) -> None:
        up = self.up  # The popup outlives this operator instance.

        def draw_popup(menu: bpy.types.UIPopupMenu, context: bpy.types.Context) -> None:
            button = menu.layout.operator(ImportSeedPoints.bl_idname)
            button.filepath, button.up = str(path), up

        title = f"{path.name} is a plain point cloud, with no opacity or scale"
        context.window_manager.popup_menu(draw_popup, title=title, icon="INFO")
        self.report({"WARNING"}, f"{title}.")

    def _import_file(self, context: bpy.types.Context, path: Path) -> list[bpy.types.Object]:
        contents = formats.load_contents(path)
        for notice in contents.notices:
            self.report({"WARNING"}, notice)
        if context.mode != "OBJECT":
            bpy.ops.object.mode_set(mode="OBJECT")
        up = options.resolve_up_axis(self.up, path)
        return import_export.add_file_contents(
            libraries.get_target_collection(context), formats.get_display_name(path), contents, up
        )


class SplatFileHandler(bpy.types.FileHandler):
    bl_idname = "SPLATSMITH_FH_splats"
    bl_label = "Gaussian Splats"
    bl_import_operator = ImportSplats.bl_idname
    bl_file_extensions = ";".join(options.FILE_EXTENSIONS)

    @classmethod
    def poll_drop(cls, context: bpy.types.Context | None) -> bool:
        return context is not None and poll_file_object_drop(context)
