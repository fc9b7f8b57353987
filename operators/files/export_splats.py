"""The operator that exports the visible or selected splats to one file."""

from pathlib import Path
from typing import cast

import bpy
from bpy.props import BoolProperty, EnumProperty, IntProperty, StringProperty

from ... import properties
from ...jobs import stream_job
from ...properties import SceneContext
from ...scene.splats import import_export, splat_data
from ...splatsmith import formats
from ...splatsmith.core.errors import SplatsmithError
from ...splatsmith.core.harmonics import MAX_DEGREE
from ...splatsmith.formats.format_registry import STREAMED_INDEX_FILENAME
from ...splatsmith.job_types.stream import MAX_LEVELS, compute_lod_counts
from ..base import BLEND_RELATIVE_OPTION, BaseOperator, OperatorResult
from . import options

_WRITABLE_FORMATS = {entry.suffix: entry for entry in formats.FORMATS if entry.writer_module}
_ANTIALIASING_OVERRIDES = {"KEEP": None, "ON": True, "OFF": False}


class ExportSplats(BaseOperator):
    """Export the evaluated splats, merged into one PLY, SOG, SPZ, .splat or glTF file"""

    bl_idname = "splatsmith.export_splats"
    bl_label = "Export Splats"
    bl_options = {"REGISTER"}

    filepath: StringProperty(subtype="FILE_PATH", options={"HIDDEN", BLEND_RELATIVE_OPTION})
    check_existing: BoolProperty(default=True, options={"HIDDEN"})
    filter_glob: options.create_filter_property()
    format: EnumProperty(
        name="Format",
        description="Sets the file extension, which determines the format",
        items=[
            (suffix, entry.display_name, entry.description)
            for suffix, entry in _WRITABLE_FORMATS.items()
        ],
    )
    # The value of `format` at the last `check`.
    named_format: StringProperty(options={"HIDDEN", "SKIP_SAVE"})
    use_selection: BoolProperty(name="Selected Only", description="Export only selected objects")
    degree: IntProperty(
        name="Harmonic Degree",
        description="Maximum spherical harmonic degree. Lower degrees make smaller files",
        default=MAX_DEGREE,
        min=0,
        max=MAX_DEGREE,
    )
    up: options.create_up_axis_property()
    antialiasing: EnumProperty(
        name="Antialiasing",
        description="Antialiasing flag to write to the file",
        items=(
            ("KEEP", "As in the Scene", "Use the flag of the objects, which must all agree"),
            (
                "ON",
                "On",
                "Mark all splats as antialiased; small ones trained without it get fainter",
            ),
            (
                "OFF",
                "Off",
                "Mark no splats as antialiased; small ones trained with it get more opaque",
            ),
        ),
    )
    spz_version: IntProperty(
        name="SPZ Version",
        description="Version 3 is more widely supported than 4",
        default=3,
        min=3,
        max=4,
    )
    levels: IntProperty(
        name="Levels",
        description="Levels of detail, each half as large. 0 is automatic, 1 needs no trainer",
        min=0,
        max=MAX_LEVELS,
    )

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> OperatorResult:
        self.filepath = self.filepath or str(Path(bpy.data.filepath or "untitled").with_suffix(""))
        self.named_format = self.format
        self.check(context)
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def check(self, context: bpy.types.Context) -> bool:
        """Update `filepath` or `format` to match the other. Return whether `filepath` changed."""
        path, previous_filepath = Path(self.filepath), self.filepath
        suffixes = [suffix for suffix in _WRITABLE_FORMATS if path.name.lower().endswith(suffix)]
        if suffixes and self.format == self.named_format:
            self.format = max(suffixes, key=len)
        elif path.name and not path.is_dir():
            # The index of a Streamed SOG has a fixed file name.
            stem = formats.get_display_name(path) if self.format.startswith(".") else ""
            self.filepath = str(path.with_name(stem + self.format))
        self.named_format = self.format
        return bool(self.filepath != previous_filepath)

    def draw(self, context: bpy.types.Context) -> None:
        layout = self.layout
        layout.use_property_split, layout.use_property_decorate = True, False
        file_format = _WRITABLE_FORMATS[self.format]
        layout.prop(self, "format")
        if file_format.suffix == ".spz":
            layout.prop(self, "spz_version", text="Version")
        if file_format.suffix == STREAMED_INDEX_FILENAME:
            layout.prop(self, "levels")
            layout.prop(properties.get_pruning_settings(context.scene), "preset")
        layout.prop(self, "use_selection")
        row = layout.row()
        row.enabled = file_format.max_sh_degree > 0
        row.prop(self, "degree", text="Degree")
        layout.prop(self, "up")
        layout.prop(self, "antialiasing")
        clouds = [
            cast(bpy.types.PointCloud, instance.data)
            for instance in import_export.get_export_instances(context, self.use_selection)
        ]
        if not clouds:
            layout.label(text="No splats to export", icon="ERROR")
            return
        splat_count = sum(len(cloud.points) for cloud in clouds)
        degree = min(self.degree, max(map(splat_data.get_sh_degree, clouds)))
        lod_counts = (
            compute_lod_counts(splat_count, self.levels)
            if file_format.suffix == STREAMED_INDEX_FILENAME
            else [splat_count]
        )
        size = sum(file_format.estimate_file_size(lod_count, degree) for lod_count in lod_counts)
        layout.label(
            text=f"{splat_count:,} splats, about {formats.format_file_size(size)}", icon="INFO"
        )

    def run_operation(self, context: SceneContext) -> None:
        path = Path(bpy.path.abspath(self.filepath))
        formats.check_output_path(path)
        file_format = formats.detect_format(path)
        instances = import_export.get_export_instances(context, self.use_selection)
        if not instances:
            scope = "selected" if self.use_selection else "visible"
            raise SplatsmithError(
                f"There are no {scope} splats to export. Select or unhide a splat object."
            )
        up = options.resolve_up_axis(self.up, path)
        gaussians = import_export.merge_instances(
            instances, up, self.degree, _ANTIALIASING_OVERRIDES[self.antialiasing]
        )
        if file_format.suffix == STREAMED_INDEX_FILENAME and self.levels != 1:
            stream_job.start_stream_job(context.scene, gaussians, path, self.levels, up)
            if not bpy.app.background:
                self.report(
                    {"INFO"}, "Generating levels of detail. The Export panel shows the progress."
                )
            return
        format_options = {"version": self.spz_version} if file_format.suffix == ".spz" else {}
        notices = formats.write_splats(path, gaussians, **format_options)
        size = formats.format_file_size(formats.measure_file_size(path))
        self.report({"INFO"}, f"Exported {len(gaussians):,} splats to {path.name} ({size}).")
        for notice in notices:
            self.report({"WARNING"}, notice)
