"""Scene setup, final renders, and the same images from the reference rasteriser."""

import atexit
import os
import pickle
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import bpy
import numpy as np
from bl_ext.user_default.splatsmith.scene import display
from bl_ext.user_default.splatsmith.scene.splats import splat_data
from mathutils import Matrix, Vector

from splatsmith.core.cameras import Camera
from splatsmith.core.gaussians import Gaussians

_REFERENCE_SERVER_SCRIPT = """
import pickle, sys, torch
from splatsmith.raster import reference
torch.set_num_threads(1)
while sys.stdin.buffer.peek(1):
    pickle.dump(reference.render_image(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
    sys.stdout.buffer.flush()
"""


@cache
def _get_reference_server():
    """Start the reference rasteriser in the trainer's Python, because torch cannot load in bpy."""
    command = [os.environ["SPLATSMITH_PYTHON"], "-c", _REFERENCE_SERVER_SCRIPT]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes)
    atexit.register(process.communicate)
    return process


def configure_render_scene(width=96, height=64, eye=(1.2, -2.0, 0.8)):
    """Activate the engine, enable transparent film, and add a camera aimed at the origin."""
    scene = bpy.context.scene
    display.activate_engine(scene)
    scene.render.resolution_x, scene.render.resolution_y = width, height
    scene.render.film_transparent = True
    scene.camera = link_object(bpy.data.objects.new("Camera", bpy.data.cameras.new("Camera")))
    scene.camera.data.lens = 40
    scene.camera.location = eye
    scene.camera.rotation_euler = Vector(eye).to_track_quat("Z", "Y").to_euler()
    return scene


def link_object(obj):
    bpy.context.scene.collection.objects.link(obj)
    return obj


def add_splat_object(gaussians, matrix=None, name="Splats"):
    obj = splat_data.add_splat_object(bpy.context.scene.collection, name, gaussians)
    if matrix is not None:
        obj.matrix_world = Matrix(matrix)
    return obj


def create_isotropic_splat(center=(0, 0, 0), color=(1, 0, 0), size=0.2, opacity=1.0):
    """Return one isotropic splat of SH degree 0, with standard deviation `size`."""
    arrays = ([center], [(1, 0, 0, 0)], [(size,) * 3], [opacity], [[np.array(color) - 0.5]])
    means, quats, scales, opacities, sh = (np.array(values, np.float32) for values in arrays)
    return Gaussians(means, quats, scales, opacities, sh / np.float32(0.28209479))


def load_image_pixels(path, color_space="Non-Color"):
    """Return an image file's pixels (H, W, 4), top row first; by default unconverted."""
    image = bpy.data.images.load(str(path))
    image.colorspace_settings.name = color_space
    image.alpha_mode = "CHANNEL_PACKED"
    pixels = np.empty((image.size[1], image.size[0], 4), np.float32)
    image.pixels.foreach_get(pixels.ravel())
    bpy.data.images.remove(image)
    return pixels[::-1]


def render_linear_frame():
    """Render the current frame, and return it (H, W, 4) as premultiplied linear RGBA."""
    settings = bpy.context.scene.render.image_settings
    settings.file_format, settings.color_mode, settings.color_depth = "OPEN_EXR", "RGBA", "32"
    with tempfile.TemporaryDirectory() as output_directory:
        bpy.context.scene.render.filepath = f"{output_directory}/frame.exr"
        bpy.ops.render.render(write_still=True)
        return load_image_pixels(f"{output_directory}/frame.exr")


def encode_srgb(linear):
    return np.where(linear < 0.0031308, 12.92 * linear, 1.055 * np.abs(linear) ** (1 / 2.4) - 0.055)


def render_srgb_frame():
    """Render the current frame (H, W, 4) in the reference's format: premultiplied sRGB, alpha."""
    pixels = render_linear_frame()
    alpha = pixels[..., 3:]
    return np.dstack([encode_srgb(pixels[..., :3] / np.maximum(alpha, 1e-9)) * alpha, alpha])


def get_scene_camera():
    """Derive the scene camera from its frustum corners, not from its projection matrix."""
    bpy.context.view_layer.update()
    scene, obj = bpy.context.scene, bpy.context.scene.camera
    frame = np.array(obj.data.view_frame(scene=scene))
    corners = frame[:, :2] / (1 if obj.data.type == "ORTHO" else -frame[:, 2:])
    render = scene.render
    size = (
        np.array([render.resolution_x, render.resolution_y]) * render.resolution_percentage // 100
    )
    fx, fy = size / np.ptp(corners, axis=0)
    world_to_camera = np.diag([1, -1, -1, 1]) @ np.array(obj.matrix_world.normalized().inverted())
    return Camera(
        world_to_camera, fx, fy, -corners[:, 0].min() * fx, corners[:, 1].max() * fy, *size.tolist()
    )


def render_reference_image(gaussians, camera=None):
    """Render world-space splats with the reference rasteriser; by default from the scene camera."""
    orthographic = bpy.context.scene.camera.data.type == "ORTHO"
    pickle.dump(
        (gaussians, camera or get_scene_camera(), orthographic), _get_reference_server().stdin
    )
    _get_reference_server().stdin.flush()
    return pickle.load(_get_reference_server().stdout)


def add_plane(size=1.0, location=(0, 0, 0), color=None):
    """Add a square that faces -y, with an emission material of linear `color` if one is given."""
    bpy.ops.mesh.primitive_plane_add(size=size, location=location, rotation=(np.pi / 2, 0, 0))
    obj = bpy.context.object
    if color:
        obj.data.materials.append(bpy.data.materials.new("Flat"))
        tree = obj.active_material.node_tree
        emission = tree.nodes.new("ShaderNodeEmission")
        emission.inputs["Color"].default_value = (*color, 1)
        tree.links.new(emission.outputs[0], tree.get_output_node("ALL").inputs["Surface"])
    return obj


def set_world_background(color, strength=1.0):
    scene = bpy.context.scene
    scene.render.film_transparent = False
    scene.world = bpy.data.worlds.new("World")
    background = scene.world.node_tree.nodes["Background"]
    background.inputs["Color"].default_value = (*color, 1)
    background.inputs["Strength"].default_value = strength
