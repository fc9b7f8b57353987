"""A small capture on disk, and process helpers, for the library's and the add-on's job tests."""

import struct
import time
import zlib
from pathlib import Path

import numpy as np
from synthetic_data import create_orbit_cameras

from splatsmith.core.rotations import convert_matrices_to_quats

SPECIAL_CHARACTER_NAME = 'a "job" it\'s $HOME; 盆栽 é%s'
SPHERE_RADIUS = 0.7


def _compute_sphere_colors(directions):
    return np.round(128 + 110 * np.sin(4 * directions)).astype(np.uint8)


def _encode_png(pixels):
    def encode_chunk(chunk_type, body):
        return struct.pack(
            f">I4s{len(body)}sI", len(body), chunk_type, body, zlib.crc32(chunk_type + body)
        )

    header = struct.pack(">IIBBBBB", pixels.shape[1], len(pixels), 8, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    return (
        b"\x89PNG\r\n\x1a\n"
        + encode_chunk(b"IHDR", header)
        + encode_chunk(b"IDAT", rows)
        + encode_chunk(b"IEND", b"")
    )


def _render_sphere_image(camera):
    x, y = np.meshgrid(np.arange(camera.width) + 0.5, np.arange(camera.height) + 0.5)
    rays = np.dstack([(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, np.ones_like(x)])
    rays = rays @ camera.rotation / np.linalg.norm(rays, axis=2, keepdims=True)
    along = -rays @ camera.center
    inside = SPHERE_RADIUS**2 - camera.center @ camera.center + along**2
    hits = camera.center + rays * (along - np.sqrt(inside.clip(0)))[..., None]
    return _compute_sphere_colors(hits / SPHERE_RADIUS) * (inside > 0)[..., None]


def write_sphere_capture(capture_directory, camera_count=16):
    """Write a coloured sphere at the origin as a COLMAP text model with its photos."""
    (capture_directory / "images").mkdir(parents=True)
    model = capture_directory / "sparse" / "0"
    model.mkdir(parents=True)
    images = []
    for number, camera in enumerate(create_orbit_cameras(camera_count), start=1):
        (capture_directory / "images" / f"{number:02}.png").write_bytes(
            _encode_png(_render_sphere_image(camera))
        )
        pose = [*convert_matrices_to_quats(camera.rotation), *camera.world_to_camera[:3, 3]]
        images.append(f"{number} {' '.join(map(str, pose))} 1 {number:02}.png\n\n")
    (model / "images.txt").write_text("".join(images))
    lens = (camera.width, camera.height, camera.fx, camera.fy, camera.cx, camera.cy)
    (model / "cameras.txt").write_text(f"1 PINHOLE {' '.join(map(str, lens))}\n")
    directions = np.random.default_rng(0).normal(size=(200, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    points = (
        " ".join(map(str, [number, *SPHERE_RADIUS * direction, *_compute_sphere_colors(direction)]))
        + " 0.1\n"
        for number, direction in enumerate(directions, start=1)
    )
    (model / "points3D.txt").write_text("".join(points))
    return capture_directory


def wait_until(condition, timeout_seconds=300):
    """Poll until `condition()` is true. The default timeout allows for kernel compilation."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"Timed out after {timeout_seconds} s."
        time.sleep(0.01)


def list_live_processes(session_id):
    """Return the ids of the non-zombie processes in a session. Linux only."""
    process_ids = []
    for file in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, _, process_session, *_ = file.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if int(process_session) == session_id and state != "Z":
            process_ids.append(int(file.parent.name))
    return process_ids
