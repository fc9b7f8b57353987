"""Synthetic captures on disk, written without the code under test."""

import json

import numpy as np
from synthetic_data import create_orbit_cameras

from splatsmith.core.cameras import Camera
from splatsmith.core.rotations import convert_matrices_to_quats


def write_text_model(model_directory, cameras, names, points=(), model=None):
    """Write a COLMAP text model with one camera per image. `model` is (name, extra parameters)."""
    model_directory.mkdir(parents=True, exist_ok=True)
    model_name, extra_params = model or ("PINHOLE", ())
    camera_lines, image_lines = ["# cameras"], ["# images"]
    for record_id, (camera, image_name) in enumerate(zip(cameras, names, strict=True), start=1):
        intrinsics = (
            camera.width,
            camera.height,
            camera.fx,
            camera.fy,
            camera.cx,
            camera.cy,
            *extra_params,
        )
        camera_lines.append(" ".join(map(str, (record_id, model_name, *intrinsics))))
        pose = (*convert_matrices_to_quats(camera.rotation), *camera.world_to_camera[:3, 3])
        image_lines += [
            " ".join(map(str, (record_id, *pose, record_id, image_name))),
            "1.5 2.5 -1 3.5 4.5 -1",
        ]
    point_lines = [
        f"{record_id} {x} {y} {z} 200 100 {record_id % 256} 0.5"
        for record_id, (x, y, z) in enumerate(points, start=1)
    ]
    for stem, lines in (
        ("cameras", camera_lines),
        ("images", image_lines),
        ("points3D", point_lines),
    ):
        (model_directory / f"{stem}.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_transforms(path, cameras, names, **shared_fields):
    frames = []
    for camera, name in zip(cameras, names, strict=True):
        matrix = np.linalg.inv(camera.world_to_camera) @ np.diag([1, -1, -1, 1])
        frames.append({"file_path": name, "transform_matrix": matrix.tolist()})
    path.write_text(json.dumps({**shared_fields, "frames": frames}))


def write_image(path, pixels):
    """Write uint8 `pixels` (H, W, 3 or 4) with OpenImageIO, which both environments have."""
    import OpenImageIO

    path.parent.mkdir(parents=True, exist_ok=True)
    buffer = OpenImageIO.ImageBuf(np.ascontiguousarray(pixels))
    buffer.specmod()["oiio:UnassociatedAlpha"] = 1
    assert buffer.write(str(path))


def write_capture(
    capture_directory,
    count=8,
    image_directory_name="images",
    names=None,
    cameras=None,
    points=((0, 0, 0),),
):
    """Write a COLMAP capture with uniform grey photos, and return its cameras."""
    cameras = cameras or create_orbit_cameras(count)
    names = names or [f"photo{index}.png" for index in range(len(cameras))]
    write_text_model(capture_directory / "sparse/0", cameras, names, points)
    for camera, name in zip(cameras, names, strict=True):
        write_image(
            capture_directory / image_directory_name / name,
            np.full((camera.height, camera.width, 3), 90, np.uint8),
        )
    return cameras


def create_gaussian_spot_image(width, height, center, sigma=2.0):
    """Return a white Gaussian spot on black (H, W, 3) uint8. `center` and `sigma` are in pixels."""
    x, y = np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5)
    intensity = np.exp(-((x - center[0]) ** 2 + (y - center[1]) ** 2) / (2 * sigma**2))
    return np.rint(intensity * 255).astype(np.uint8)[..., None].repeat(3, axis=-1)


def compute_centroid(weights):
    weights = np.asarray(weights, float)
    rows, columns = np.indices(weights.shape) + 0.5
    return np.array([(weights * columns).sum(), (weights * rows).sum()]) / weights.sum()


def render_box_interior_views(count, rotation_only=False):
    """Return cameras on an arc inside a noise-textured box (+Z up), and their ray-cast images."""
    rng = np.random.default_rng(0)
    noise_textures = [rng.random((3, side + 1, side + 1)) for side in (20, 45, 90)]
    cameras, images = [], []
    for angle in np.linspace(0, 0.9, count):
        orbit_angle = 0 if rotation_only else angle
        eye = np.array([1.2 * np.cos(orbit_angle), 1.2 * np.sin(orbit_angle), 0.3])
        forward = np.array([-np.cos(angle / 2 + 0.5), -np.sin(angle / 2 + 0.5), -0.3])
        camera = Camera.create_look_at(eye, eye + forward, (0, 0, 1), 260, 280, 210)
        x, y = np.meshgrid(np.arange(280) - 139.5, np.arange(210) - 104.5)
        rays = np.stack([x / 260, y / 260, np.ones_like(x)], axis=-1) @ camera.rotation
        ray_distances = (np.sign(rays) * (2, 2, 1) - eye) / rays
        wall_axis, hit = (
            ray_distances.argmin(axis=-1),
            eye + rays * ray_distances.min(axis=-1, keepdims=True),
        )
        uv = np.take_along_axis(hit, (wall_axis[..., None] + (1, 2)) % 3, axis=-1) / 4.001 + 0.5
        intensity = 0
        for texture in noise_textures:
            cell, t = np.divmod(uv * (texture.shape[1] - 1), 1)
            (i, j), (s, t) = np.moveaxis(cell.astype(int), -1, 0), np.moveaxis(t, -1, 0)
            for a, b in np.ndindex(2, 2):
                intensity = intensity + texture[wall_axis, i + a, j + b] * (s if a else 1 - s) * (
                    t if b else 1 - t
                )
        cameras.append(camera)
        images.append(
            (intensity * 170 - 128).clip(0, 255).astype(np.uint8)[..., None].repeat(3, -1)
        )
    return cameras, images
