"""Time, size and PSNR of each compressed format, ours against splat-transform's.

    python benchmarks/file_formats.py SCENE [--peer COMMAND] [--capture CAPTURE] [--formats ...]

Times are of whole processes that convert a PLY, the best of a few runs. PSNR is of the written
file against that PLY: from the capture's cameras, or else from three sides at 640 × 640.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from splatsmith import (
    captures,
    formats,
    raster,
)
from splatsmith.captures.view_loading import load_views
from splatsmith.core import axes
from splatsmith.core.cameras import Camera
from splatsmith.core.gaussians import Gaussians
from splatsmith.core.transforms import transform_gaussians

FORMAT_SUFFIXES = ("compressed.ply", "3.spz", "4.spz", "sog", "splat")
# An installed package has its bytecode cached.
SUBPROCESS_ENVIRONMENT = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}


def get_evaluation_cameras(splats: Gaussians, capture_path: Path | None) -> list[Camera]:
    if capture_path:
        photos = captures.read_capture(capture_path).photos
        return load_views(photos[:: len(photos) // 4 + 1], None).cameras
    min_corner, max_corner = np.percentile(splats.means, (2, 98), axis=0)
    center, distance = (min_corner + max_corner) / 2, 1.1 * np.linalg.norm(max_corner - min_corner)
    eyes = [
        center + distance * np.array([np.cos(azimuth), -0.4, np.sin(azimuth)])
        for azimuth in (0.3, 2.4, 4.5)
    ]
    return [Camera.create_look_at(eye, center, (0, -1, 0), 800, 640, 640) for eye in eyes]


def compute_render_psnr(a: Gaussians, b: Gaussians, cameras: list[Camera]) -> float:
    images_a, images_b = (
        np.clip([raster.render_image(splats, camera, "cpu")[..., :3] for camera in cameras], 0, 1)
        for splats in (a, b)
    )
    return float(-10 * np.log10(np.mean((images_a - images_b) ** 2) + 1e-20))


def measure_command_seconds(command: list[str | Path]) -> float:
    times: list[float] = []
    while len(times) < 3 and sum(times) < 2:
        start = time.perf_counter()
        subprocess.run(
            command, check=True, capture_output=True, cwd=ROOT, env=SUBPROCESS_ENVIRONMENT
        )
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--peer", help="splat-transform's command")
    parser.add_argument("--capture", type=Path)
    parser.add_argument("--degree", type=int, default=3)
    parser.add_argument("--formats", nargs="+", choices=FORMAT_SUFFIXES, default=FORMAT_SUFFIXES)
    arguments = parser.parse_args()
    splats = formats.read_splats(arguments.scene)
    splats = splats.convert_to_sh_degree(min(splats.sh_degree, arguments.degree))
    cameras = get_evaluation_cameras(splats, arguments.capture)
    print(f"{arguments.scene.name}: {len(splats):,} splats, degree {splats.sh_degree}")
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "source.ply")
        formats.write_splats(source, splats)
        for name in arguments.formats:
            output = Path(directory, f"out.{name}")
            files = [*(["--spz-version", name[0]] if name.endswith("spz") else []), source, output]
            convert_command = [sys.executable, "-m", "splatsmith", "convert"]
            # splat-transform keeps a PLY's axes in all these formats.
            writers = {"ours": (convert_command, formats.detect_format(output).up_axis)}
            if arguments.peer:
                writers["peer"] = ([arguments.peer, "-w", "-g", "cpu"], "-Y")
            line = f"{name:<15}"
            for writer, (command, up_axis) in writers.items():
                seconds = measure_command_seconds([*command, *files])
                result = transform_gaussians(
                    formats.read_splats(output), axes.compute_axis_conversion(up_axis, "-Y")
                )
                psnr = compute_render_psnr(
                    result, splats.convert_to_sh_degree(result.sh_degree), cameras
                )
                size = output.stat().st_size / 1e6
                line += f"  {writer} {seconds:6.2f} s {size:7.3f} MB {psnr:5.1f} dB"
            print(line, flush=True)


if __name__ == "__main__":
    main()
