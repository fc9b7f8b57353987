"""Prunes splat files to a tenth without photos, and compares with splat-transform's two decimators.

    python benchmarks/prune_without_photos.py [--peer PROGRAM] [--capture CAPTURE] FILE...

Each result is compared with the original in 8 held-out orbit views of 640 × 640; or,
with --capture, from the cameras of that capture's held-out photos.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import numpy as np

from splatsmith import (
    captures,
    formats,
)
from splatsmith.core.cameras import Camera
from splatsmith.raster.cpu.model import CpuModel


def iter_orbit_cameras(splats):
    min_corner, max_corner = np.quantile(splats.means, [0.01, 0.99], axis=0)
    center, radius = (min_corner + max_corner) / 2, np.linalg.norm(max_corner - min_corner) / 2
    for azimuth in np.arange(8) * np.pi / 4 + 0.3:
        eye = center + 2.2 * radius * np.array([np.cos(azimuth), -0.35, np.sin(azimuth)])
        yield Camera.create_look_at(eye, center, (0, -1, 0), 800, 640, 640)


def render_images(splats_path, cameras):
    model = CpuModel.create_from_gaussians(formats.read_splats(splats_path))
    return np.array([model.render_image(camera)[..., :3].clip(0, 1) for camera in cameras])


def compare_pruners(splats_path, work_directory, peer_executable, capture_path):
    source, output = work_directory / "dense.ply", work_directory / "pruned.ply"
    splats = formats.read_splats(splats_path)
    formats.write_splats(source, splats)
    cameras = (
        [photo.camera for photo in captures.read_capture(capture_path).split_train_test(8)[1]]
        if capture_path
        else [*iter_orbit_cameras(splats)]
    )
    reference_images = render_images(source, cameras)
    commands = {
        "splatsmith": [sys.executable, "-m", "splatsmith", "prune", source, "--keep", "10%", "-o"]
    }
    for option in ("--decimate", "--decimate-adaptive") if peer_executable else ():
        commands[option] = [peer_executable, "-w", "-g", "cpu", source, option, "10%"]
    for name, command in commands.items():
        start = time.perf_counter()
        subprocess.run([*command, output], cwd=ROOT, check=True, capture_output=True)
        seconds = time.perf_counter() - start
        errors = np.square(render_images(output, cameras) - reference_images).mean(axis=(1, 2, 3))
        metrics = (
            f"{len(formats.read_splats(output)):8,} splats {-10 * np.log10(errors).mean():6.2f} dB"
        )
        print(f"{splats_path.name:22}{name:21}{metrics} {seconds:6.1f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--peer", help="the splat-transform program")
    parser.add_argument("--capture", type=Path)
    arguments = parser.parse_args()
    for path in arguments.files:
        with tempfile.TemporaryDirectory() as temporary_directory:
            compare_pruners(path, Path(temporary_directory), arguments.peer, arguments.capture)
