"""Synthetic inputs. write_<name> writes the file or directory <name>, in the trainer's Python."""

import math
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from plyfile import PlyData, PlyElement
from synthetic_captures import render_box_interior_views, write_text_model
from synthetic_data import create_orbit_cameras, create_random_gaussians

from splatsmith import formats, raster
from splatsmith.core.gaussians import Gaussians

from .measurement import INPUT_SCALE


def create_sphere_scene(splat_count: int) -> Gaussians:
    """Return textured spheres on a floor, with floaters. Overdraw is independent of the count."""
    rng = np.random.default_rng(1)
    splats = create_random_gaussians(splat_count, size=3 / math.sqrt(splat_count))
    directions = rng.normal(size=(splat_count, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    sphere_centers = np.column_stack([rng.uniform(-0.5, 0.5, (9, 2)), rng.uniform(-0.1, 0.3, 9)])
    means = sphere_centers[rng.integers(9, size=splat_count)] + 0.18 * directions
    means[::3] = splats.means[::3] * (1.8, 1.8, 0.004) - (0, 0, 0.3)
    means[::500] = 2 * splats.means[::500]
    sh = splats.sh * np.float32(0.3)
    sh[:, 0] += np.sin(14 * means + 9 * means[:, ::-1])
    return replace(splats, means=means.astype(np.float32), sh=sh)


def write_rendered_capture(
    capture_directory: Path, photo_count: int, width: int, height: int, seed_point_count: int
) -> None:
    (capture_directory / "images").mkdir(parents=True)
    subject = create_sphere_scene(20_000)
    cameras = create_orbit_cameras(photo_count, width, height, distance=2)
    names = [f"{index:04}.jpg" for index in range(photo_count)]
    for camera, name in zip(cameras, names, strict=True):
        image = raster.render_image(subject, camera, "cpu")[..., :3].clip(0, 1)
        Image.fromarray(np.uint8(255 * image)).save(capture_directory / "images" / name, quality=90)
    write_text_model(
        capture_directory / "sparse/0",
        cameras,
        names,
        create_sphere_scene(seed_point_count).means.tolist(),
    )


def write_splats() -> None:
    formats.write_splats(Path("splats.ply"), create_sphere_scene(100_000 * INPUT_SCALE))


def write_few_splats() -> None:
    formats.write_splats(Path("few_splats.ply"), create_sphere_scene(20_000 * INPUT_SCALE))


def write_points() -> None:
    rows = np.random.default_rng(1).random((100_000 * INPUT_SCALE, 3), np.float32)
    vertices = PlyElement.describe(rows.view([(axis, "f4") for axis in "xyz"])[:, 0], "vertex")
    PlyData([vertices]).write("points.ply")


def write_many_photos() -> None:
    write_rendered_capture(Path("many_photos"), 30 * INPUT_SCALE, 400, 266, 5000 * INPUT_SCALE)


def write_large_photos() -> None:
    width, height = (round(side * math.sqrt(INPUT_SCALE)) for side in (400, 266))
    write_rendered_capture(Path("large_photos"), 16, width, height, 10_000 * INPUT_SCALE)


def write_survey() -> None:
    """Write 12-megapixel photos as hard links to one file: each is read, but uses no disk space."""
    rng, image_directory = np.random.default_rng(1), Path("survey/images")
    image_directory.mkdir(parents=True)
    names = [f"{index:04}.jpg" for index in range(200 * INPUT_SCALE)]
    noise_image = Image.fromarray(rng.integers(256, size=(6, 8, 3), dtype=np.uint8))
    noise_image.resize((4000, 3000)).save(image_directory / names[0])
    for name in names[1:]:
        os.link(image_directory / names[0], image_directory / name)
    seed_points = rng.uniform(-0.5, 0.5, (100_000 * INPUT_SCALE, 3)).round(6).tolist()
    write_text_model(
        Path("survey/sparse/0"), create_orbit_cameras(len(names), 4000, 3000), names, seed_points
    )


def write_walk() -> None:
    Path("walk").mkdir()
    for index, image in enumerate(render_box_interior_views(5 * INPUT_SCALE)[1]):
        Image.fromarray(image).save(f"walk/{index:03}.jpg", quality=95)
