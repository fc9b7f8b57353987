"""The whole workflow, through the add-on's operators. Run it with `python3 dev.py demo`."""

import math
import os
import sys
import tempfile
import time
from pathlib import Path

PROFILE_DIRECTORY = tempfile.TemporaryDirectory(
    prefix="splatsmith-demo-", ignore_cleanup_errors=True
)
os.environ["BLENDER_USER_RESOURCES"] = PROFILE_DIRECTORY.name
os.environ["SPLATSMITH_DATA"] = f"{PROFILE_DIRECTORY.name}/data"

import bpy  # noqa: E402  Blender reads BLENDER_USER_RESOURCES on import.
import island  # noqa: E402

START_TIME = time.monotonic()
VIEW_COUNT, VIEW_SIZE = 64, 480
STEP_COUNT, SPLAT_COUNT = 2500, 20_000
FRAME_COUNT = 48


def print_stage(stage: str) -> None:
    print(f"\n[{time.monotonic() - START_TIME:3.0f} s] {stage}", flush=True)


def create_scene() -> bpy.types.Object:
    bpy.ops.wm.read_homefile(use_empty=True)
    scene = bpy.context.scene
    scene.render.engine = "CYCLES"
    scene.view_settings.view_transform = "Standard"
    scene.cycles.samples, scene.cycles.max_bounces, scene.cycles.filter_width = 10, 2, 1.2
    scene.cycles.denoising_prefilter, scene.cycles.denoising_quality = "NONE", "FAST"
    subject = island.build_scene()
    subject.select_set(True)
    bpy.ops.splatsmith.add_rig(shape="SPHERE", count=VIEW_COUNT, size=VIEW_SIZE)
    return subject


def train_splats() -> None:
    settings = bpy.context.scene.splatsmith_train
    settings.steps, settings.splats = STEP_COUNT, SPLAT_COUNT
    settings.holdout, settings.exposure = 16, False
    bpy.ops.splatsmith.train()


def render_turntable(subject: bpy.types.Object, output_directory: Path) -> None:
    scene = bpy.context.scene
    subject.hide_viewport = subject.hide_render = True
    scene.splatsmith_capture.collection.hide_viewport = True
    scene.world = island.create_sky_world((0.02, 0.028, 0.045))
    scene.render.resolution_x, scene.render.resolution_y = 720, 540
    scene.render.filepath = f"//{output_directory.name}/"
    bpy.ops.splatsmith.turntable(frames=FRAME_COUNT, elevation=math.radians(14))
    bpy.ops.wm.save_as_mainfile(filepath=str(output_directory.parent / "island.blend"))
    bpy.ops.render.render(animation=True)


def main(output_directory: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    bpy.ops.extensions.package_install_files(
        filepath=os.environ["SPLATSMITH_ZIP"], repo="user_default", enable_on_install=True
    )
    bpy.context.preferences.filepaths.save_version = 0
    print_stage("Building a scene, with cameras all around it")
    subject = create_scene()
    print_stage(
        f"Rendering {VIEW_COUNT} views with Cycles, training on them, and pruning: a few minutes"
    )
    train_splats()
    print_stage("Rendering a turntable of the splats")
    render_turntable(subject, output_directory / "turntable")
    print_stage("Exporting")
    bpy.ops.splatsmith.export_splats(filepath=str(output_directory / "island.ply"))
    print_stage("Done")
    print(f"Images:       {output_directory / 'turntable'}")
    print(f"Splats:       {output_directory / 'island.ply'}")
    print(f"Blender file: {output_directory / 'island.blend'}")


if __name__ == "__main__":
    # Blender raises an operator's error report as RuntimeError.
    try:
        main(Path(sys.argv[1]).resolve())
    except RuntimeError as error:
        sys.exit(str(error).strip())
