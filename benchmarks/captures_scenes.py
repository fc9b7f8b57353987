"""Runs Scene to Splats on a model, and evaluates the splats on renders from held-out viewpoints.

    python3 dev.py build && .venv/bpy5.2/bin/python benchmarks/captures_scenes.py MODEL.glb OUT

The model is lit by Blender's own forest.exr and rendered with Cycles. OUT/MODEL.png shows those
renders above the splats. Rendered views are cached in OUT for the next run.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests" / "addon")]
TEST_VIEW_COUNT = 8


def configure_lighting(scene, sample_count: int) -> None:
    import bpy

    scene.render.engine = "CYCLES"
    scene.cycles.samples, scene.cycles.use_denoising = sample_count, False
    scene.world = bpy.data.worlds.new("World")
    tree = scene.world.node_tree
    sky = tree.nodes.new("ShaderNodeTexEnvironment")
    world_directory = Path(bpy.utils.system_resource("DATAFILES", path="studiolights/world"))
    sky.image = bpy.data.images.load(str(world_directory / "forest.exr"))
    tree.links.new(sky.outputs[0], tree.nodes["Background"].inputs[0])


def train_and_render_test_views(options: argparse.Namespace, output_stem: Path) -> None:
    os.environ.setdefault("SPLATSMITH_ZIP", str(max((ROOT / "dist").glob("*.zip"))))
    os.environ.setdefault("SPLATSMITH_PYTHON", str(ROOT / ".venv/trainer/bin/python"))
    import conftest  # noqa: F401  Installs the add-on.

    # isort: split
    import bpy
    from bl_ext.user_default.splatsmith.scene.splats import splat_data
    from bl_ext.user_default.splatsmith.splatsmith import formats
    from mathutils import Vector

    os.environ["SPLATSMITH_DATA"] = str(options.out / "data")
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.ops.import_scene.gltf(filepath=str(options.model))
    scene = bpy.context.scene
    configure_lighting(scene, options.samples)
    scene.splatsmith_train.preset = options.preset
    start = time.perf_counter()
    bpy.ops.splatsmith.scene_to_splats(size=options.size)
    result = splat_data.read_splats(bpy.context.object.data)
    print(f"{len(result):,} splats in {time.perf_counter() - start:.0f} s")
    formats.write_splats(output_stem.with_suffix(".ply"), result)

    rng = np.random.default_rng(1)
    for index, obj in enumerate(scene.splatsmith_capture.collection.objects[1:]):
        obj.hide_render = index >= TEST_VIEW_COUNT
        direction = Vector(rng.normal(size=3)).normalized()
        direction.z = abs(direction.z) if index % 4 else direction.z  # Mostly from above.
        obj.location = direction * obj.location.length * rng.uniform(0.9, 1.1)
        obj.rotation_quaternion = direction.to_track_quat("Z", "Y")
    scene.cycles.samples = 8 * options.samples
    shutil.rmtree(output_stem, ignore_errors=True)
    bpy.ops.splatsmith.export_capture(filepath=str(output_stem))
    subprocess.run(
        [os.environ["SPLATSMITH_PYTHON"], __file__, *sys.argv[1:], "--score"], check=True
    )


def evaluate_result(output_stem: Path) -> None:
    from PIL import Image

    from splatsmith import captures, formats, raster
    from splatsmith.captures.view_loading import load_views
    from splatsmith.training import evaluation

    gaussians = formats.read_splats(output_stem.with_suffix(".ply"))
    views = load_views(captures.read_capture(output_stem).photos, None)
    print(f"{output_stem.name}: {evaluation.evaluate_gaussians(gaussians, views)}")
    rendered_images = [
        np.uint8(raster.render_image(gaussians, camera).clip(0, 1) * 255 + 0.5)
        for camera in views.cameras
    ]
    comparison = np.vstack([np.hstack([view.pixels for view in views]), np.hstack(rendered_images)])
    Image.fromarray(comparison[..., :3]).save(output_stem.with_suffix(".png"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("out", type=lambda text: Path(text).resolve())
    parser.add_argument("--size", type=int, default=800)
    parser.add_argument("--samples", type=int, default=16)
    parser.add_argument("--preset", default="standard")
    parser.add_argument("--score", action="store_true", help="only score; in the trainer's Python")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    output_stem = arguments.out / arguments.model.stem
    evaluate_result(output_stem) if arguments.score else train_and_render_test_views(
        arguments, output_stem
    )
