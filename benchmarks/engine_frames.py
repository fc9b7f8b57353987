"""Times the render engine with the bpy wheel, after `python3 dev.py build`.

    python benchmarks/engine_frames.py frame SPLATS    a warm 960×540 frame, and Cycles' on 5.3
    python benchmarks/engine_frames.py sort            depth-sorting a million splats for a new view

With SPLATSMITH_PYTHON set to the trainer's Python, frames are scored against its rasteriser.
"""

import argparse
import os
import pickle
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests"), str(ROOT / "tests" / "addon")]
os.environ.setdefault("SPLATSMITH_ZIP", str(max((ROOT / "dist").glob("*.zip"))))

import conftest  # noqa: F401  Installs the add-on in a temporary profile.

# isort: split
import bpy
import numpy as np
import render_support
from bl_ext.user_default.splatsmith.engine import (
    depth_sort,
    instance_table,
    render_views,
    splat_pool,
)
from bl_ext.user_default.splatsmith.scene.splats import splat_data
from synthetic_data import (
    compute_psnr,
    create_random_gaussians,
)

from splatsmith.core.gaussians import Gaussians
from splatsmith.core.transforms import transform_gaussians

_TRAINER_RENDER_SCRIPT = """
import pickle, sys
from splatsmith import raster
pickle.dump(raster.render_image(*pickle.load(sys.stdin.buffer), "cpu"), sys.stdout.buffer)
"""


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_next_frame() -> float:
    bpy.context.scene.frame_current += 1
    return measure_seconds(bpy.ops.render.render)


def render_with_trainer(obj: bpy.types.Object) -> np.ndarray:
    world_splats = transform_gaussians(
        Gaussians(**vars(splat_data.read_splats(obj.data))), obj.matrix_world
    )
    command = [os.environ["SPLATSMITH_PYTHON"], "-c", _TRAINER_RENDER_SCRIPT]
    request = pickle.dumps((world_splats, render_support.get_scene_camera()))
    process = subprocess.run(command, input=request, stdout=subprocess.PIPE, cwd=ROOT, check=True)
    return pickle.loads(process.stdout)


def benchmark_frame(path: str, include_cycles: bool) -> None:
    bpy.ops.splatsmith.import_splats(filepath=str(Path(path).resolve()))
    obj, scene = bpy.context.object, bpy.context.scene
    scene.render.resolution_x, scene.render.resolution_y = 960, 540
    scene.render.film_transparent = True
    bpy.ops.splatsmith.turntable()
    print(f"{len(obj.data.points):,} splats; first frame {time_next_frame():.2f} s")
    warm_seconds = statistics.median(time_next_frame() for _ in range(5))
    print(f"Splatsmith, warm, from a new viewpoint: {warm_seconds:.2f} s")
    images = {"Splatsmith": render_support.render_srgb_frame()}
    if include_cycles and bpy.app.version >= (5, 3):
        scene.render.engine = "CYCLES"
        scene.cycles.samples, scene.cycles.use_denoising = 16, False
        cycles_seconds = measure_seconds(
            lambda: images.update(Cycles=render_support.render_srgb_frame())
        )
        ratio = cycles_seconds / warm_seconds
        print(f"Cycles, 16 samples: {cycles_seconds:.1f} s, {ratio:.0f} times as long")
    if "SPLATSMITH_PYTHON" in os.environ:
        expected = render_with_trainer(obj)[..., :3]
        for name, image in images.items():
            print(f"{name}: {compute_psnr(image[..., :3], expected):.1f} dB")


def benchmark_sort() -> None:
    cloud = splat_pool.GpuSplatCloud(create_random_gaussians(1_000_000, degree=0))
    instances = instance_table.InstanceTable(
        [instance_table.SplatInstance(cloud, np.eye(4), (1,) * 6, False, 0)]
    )
    view = render_views.RenderView(
        np.array(render_support.configure_render_scene().camera.matrix_basis),
        np.eye(4),
        (1, 1),
        (0, 0, 1, 1),
    )
    seconds = statistics.median(
        measure_seconds(lambda: depth_sort.compute_sorted_keys(instances, view, 1))
        for _ in range(9)
    )
    print(f"{1000 * seconds:.1f} ms a million splats")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=("frame", "sort"))
    parser.add_argument("input", nargs="?")
    parser.add_argument("--no-cycles", action="store_true")
    arguments = parser.parse_args()
    bpy.ops.wm.read_homefile(use_empty=True)
    if arguments.benchmark == "frame":
        benchmark_frame(arguments.input, not arguments.no_cycles)
    else:
        benchmark_sort()


if __name__ == "__main__":
    main()
