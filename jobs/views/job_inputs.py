"""The inputs of a views job: a copy of the scene, and the cameras to render."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bpy
import numpy as np

from ...splatsmith import captures
from ...splatsmith.jobs.directory import Job, write_json

if TYPE_CHECKING:
    from ...scene.cameras.background_images import PendingView

_SCENE_FILENAME = "scene.blend"
_VIEWS_FILENAME = "views.json"
_DIRTY_IMAGES_FILENAME = "paint.npz"


def get_rendered_capture_path(job: Job) -> Path:
    """Return the directory of the output capture, which includes the rendered views."""
    return job.directory / "rendered"


def write_inputs(
    job: Job, context: bpy.types.Context, capture: captures.Capture, views: list["PendingView"]
) -> None:
    for obj in context.objects_in_mode:
        obj.update_from_editmode()
    # Unlike saving a copy, this runs no handlers and takes only what the scene uses.
    bpy.data.libraries.write(
        str(job.directory / _SCENE_FILENAME),
        {context.scene},  # type: ignore[arg-type]
        path_remap="ABSOLUTE",
    )
    # Unsaved image edits are not in the .blend file.
    dirty_images = [
        i for i in bpy.data.images if i.is_dirty and i.users and i.type != "RENDER_RESULT"
    ]
    pixels = [np.empty(len(image.pixels), np.float32) for image in dirty_images]  # type: ignore[arg-type]
    for image, values in zip(dirty_images, pixels, strict=True):
        image.pixels.foreach_get(values)
    np.savez(job.directory / _DIRTY_IMAGES_FILENAME, *pixels)

    requested_views = [captures.Photo(view.name, view.camera, job.directory) for view in views]
    captures.save_capture(capture, job.capture_directory)
    captures.save_capture(captures.Capture(requested_views), job.directory / "wanted")
    manifest = {
        "scene": context.scene.name,
        "view_layer": context.view_layer.name,
        "painted": [image.name for image in dirty_images],
        "options": [{"clip": view.clip_range, "cut_out": view.film_transparent} for view in views],
    }
    write_json(job.directory / _VIEWS_FILENAME, manifest)


def open_scene(
    job: Job,
) -> tuple[bpy.types.Scene, bpy.types.ViewLayer, list[tuple[captures.Photo, dict[str, Any]]]]:
    """Open the job's scene copy; return it, its view layer, and each view with its options."""
    manifest = json.loads((job.directory / _VIEWS_FILENAME).read_bytes())
    # The frame never changes here, so drivers' saved values hold and no script needs to run.
    bpy.ops.wm.open_mainfile(
        filepath=str(job.directory / _SCENE_FILENAME), load_ui=False, use_scripts=False
    )
    with np.load(job.directory / _DIRTY_IMAGES_FILENAME) as dirty_pixels:
        for name, values in zip(manifest["painted"], dirty_pixels.values(), strict=True):
            image = bpy.data.images.get(name)
            if image and len(image.pixels) == len(values):
                image.pixels.foreach_set(values)
                image.pack()
    scene = bpy.data.scenes[manifest["scene"]]
    requested_views = zip(
        captures.load_capture(job.directory / "wanted").photos, manifest["options"], strict=True
    )
    return scene, scene.view_layers[manifest["view_layer"]], list(requested_views)


def discard_scene(job: Job) -> None:
    for name in (_SCENE_FILENAME, _DIRTY_IMAGES_FILENAME):
        (job.directory / name).unlink(missing_ok=True)


def build_blender_command(job: Job) -> list[str]:
    """Return a command for this Blender with the user's preferences (engines and devices)."""
    from ...preferences import get_data_directory

    script, arguments = (
        Path(__file__).with_name("background.py"),
        [job.directory, get_data_directory()],
    )
    if bpy.app.binary_path:
        start = [bpy.app.binary_path, "--background", "--disable-autoexec", "--python"]
    else:  # Blender as a Python module.
        start = [sys.executable, "-P"]
    return [*start, str(script), "--", *map(str, arguments)]
