"""2,000 twelve-megapixel photos and a million points: importing them, and training's memory.

    .venv/trainer/bin/python benchmarks/captures_scale.py make DIRECTORY
    .venv/bpy5.2/bin/python benchmarks/captures_scale.py import DIRECTORY    after `dev.py build`
    .venv/trainer/bin/python benchmarks/captures_scale.py train DIRECTORY

The photos are hard links to one file, so they use no disk space, but each is decoded.
"""

import os
import resource
import sys
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests"), str(ROOT / "tests" / "addon")]
PHOTO_COUNT, POINT_COUNT, PHOTO_SIZE = 2000, 1_000_000, (4000, 3000)


def write_large_capture(capture_directory: Path) -> None:
    from PIL import Image
    from synthetic_captures import write_text_model
    from synthetic_data import create_orbit_cameras

    rng = np.random.default_rng(0)
    (capture_directory / "images").mkdir(parents=True)
    names = [f"{index:04}.jpg" for index in range(PHOTO_COUNT)]
    noise_image = Image.fromarray(rng.integers(256, size=(150, 200, 3), dtype=np.uint8))
    noise_image.resize(PHOTO_SIZE).save(capture_directory / "images" / names[0], quality=90)
    for name in names[1:]:
        os.link(capture_directory / "images" / names[0], capture_directory / "images" / name)
    points = rng.uniform(-0.5, 0.5, (POINT_COUNT, 3)).tolist()
    write_text_model(
        capture_directory / "sparse/0",
        create_orbit_cameras(PHOTO_COUNT, *PHOTO_SIZE),
        names,
        points,
    )


def benchmark_import(capture_directory: Path) -> None:
    os.environ.setdefault("SPLATSMITH_ZIP", str(max((ROOT / "dist").glob("*.zip"))))
    import conftest  # noqa: F401  Installs the add-on.

    # isort: split
    import bpy
    from bl_ext.user_default.splatsmith.scene.cameras import capture_sources

    start = time.perf_counter()
    bpy.ops.splatsmith.import_capture(filepath=str(capture_directory))
    bpy.context.view_layer.update()
    import_end = time.perf_counter()
    capture = capture_sources.read_scene_capture(bpy.context).capture
    print(
        f"Import: {import_end - start:.2f} s. Reading {len(capture.photos):,} cameras for Train: "
        f"{time.perf_counter() - import_end:.2f} s. "
        f"Photos loaded: {sum(image.has_data for image in bpy.data.images)}."
    )


def benchmark_training(capture_directory: Path) -> None:
    from splatsmith.cli import main

    output_path = capture_directory / "out.ply"
    main(["train", str(capture_directory), "-o", str(output_path), "--steps", "100"])
    usage = resource.getrusage(resource.RUSAGE_SELF)
    print(f"Peak memory: {usage.ru_maxrss / 1e6:.2f} GB, in {sum(usage[:2]):.0f} core-s.")


if __name__ == "__main__":
    commands = {
        "make": write_large_capture,
        "import": benchmark_import,
        "train": benchmark_training,
    }
    commands[sys.argv[1]](Path(sys.argv[2]).resolve())
