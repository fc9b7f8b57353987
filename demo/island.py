"""The demo's subject: mushrooms on a floating island, built from surfaces of revolution."""

import math
import random
from collections.abc import Sequence

import bpy
from mathutils import Euler, Matrix, Vector, noise

RgbColor = tuple[float, float, float]
RevolutionProfile = Sequence[tuple[float, float]]  # Radius and height, from bottom to top.

CREAM_COLOR = (0.85, 0.74, 0.55)
GRASS_COLORS = ((0.06, 0.22, 0.02), (0.14, 0.36, 0.03), (0.3, 0.48, 0.05))
PETAL_COLORS = ((0.9, 0.9, 0.85), (0.25, 0.3, 0.9), (0.95, 0.6, 0.04))
SPHERE_PROFILE = [
    (math.sin(step * math.pi / 8), -math.cos(step * math.pi / 8)) for step in range(9)
]


class MeshBuilder:
    """Accumulates shapes into one mesh with vertex colours."""

    def __init__(self) -> None:
        self.vertices: list[Vector] = []
        self.vertex_colors: list[float] = []
        self.faces: list[tuple[int, ...]] = []

    def add_revolved_surface(
        self,
        profile: RevolutionProfile,
        transform: Matrix,
        *colors: RgbColor,
        segment_count: int = 12,
        noise_amplitude: float = 0,
    ) -> None:
        """Revolve `profile` about z, interpolating `colors` from its bottom to its top."""
        for ring, (radius, height) in enumerate(profile):
            color_position = ring / (len(profile) - 1) * (len(colors) - 1)
            color = Vector(colors[int(color_position)]).lerp(
                colors[math.ceil(color_position)], color_position % 1
            )
            ring_start = len(self.vertices)
            for segment in range(segment_count):
                angle = math.tau * segment / segment_count
                point = transform @ Vector(
                    (radius * math.cos(angle), radius * math.sin(angle), height)
                )
                self.vertices.append(point + noise_amplitude * noise.noise_vector(3 * point))
                self.vertex_colors += [
                    *color * (1 + 5 * noise_amplitude * noise.noise(7 * point)),
                    1,
                ]
                vertex_index, next_index = (
                    ring_start + segment,
                    ring_start + (segment + 1) % segment_count,
                )
                if ring:
                    self.faces.append(
                        (
                            vertex_index - segment_count,
                            next_index - segment_count,
                            next_index,
                            vertex_index,
                        )
                    )

    def create_object(self, name: str) -> bpy.types.Object:
        mesh = bpy.data.meshes.new(name)
        mesh.from_pydata(self.vertices, [], self.faces, shade_flat=False)
        color_attribute = mesh.color_attributes.new("Paint", "FLOAT_COLOR", "POINT")
        color_attribute.data.foreach_set("color", self.vertex_colors)
        mesh.color_attributes.default_color_name = color_attribute.name
        mesh.materials.append(bpy.data.materials.new(name))
        tree = mesh.materials[0].node_tree
        shader = tree.nodes["Principled BSDF"]
        shader.inputs["Roughness"].default_value = 0.45
        shader.inputs["Specular IOR Level"].default_value = 0.25
        tree.links.new(tree.nodes.new("ShaderNodeVertexColor").outputs[0], shader.inputs[0])
        obj = bpy.data.objects.new(name, mesh)
        bpy.context.scene.collection.objects.link(obj)
        return obj


def _compute_ground_transform(
    x: float, y: float, scale: Sequence[float], tilt_angle: float = 0
) -> Matrix:
    """Return a transform onto the ground at (`x`, `y`), tilted away from the island's centre."""
    height = 0.12 * (1 - x * x - y * y) - 0.02
    return Matrix.LocRotScale((x, y, height), Euler((0, tilt_angle, math.atan2(y, x))), scale)


def _add_mushroom(builder: MeshBuilder, transform: Matrix, color: RgbColor) -> None:
    stem = [(0.17, -0.1), (0.19, 0.08), (0.15, 0.3), (0.115, 0.58), (0.19, 0.6), (0.11, 0.7)]
    builder.add_revolved_surface(
        [*stem, (0.11, 0.9)],
        transform,
        (0.55, 0.42, 0.25),
        CREAM_COLOR,
        CREAM_COLOR,
        segment_count=20,
    )
    cap = transform @ Matrix.LocRotScale((0, 0, 0.8), None, (0.56, 0.56, 0.38))
    builder.add_revolved_surface(
        [(0, 0.2), (0.85, -0.06), (1, 0)], cap, CREAM_COLOR, segment_count=40
    )
    dome = [(math.cos(step * math.pi / 24), math.sin(step * math.pi / 24)) for step in range(13)]
    builder.add_revolved_surface(
        dome, cap, (0.9, 0.25, 0.03), color, color, color, segment_count=40
    )
    for spot in range(22):
        spot_rotation = Euler((0, math.acos(0.98 - spot / 26), spot * 2.4)).to_matrix().to_4x4()
        size = random.uniform(0.07, 0.13)
        spot_transform = Matrix.LocRotScale((0, 0, 1), None, (size, size, 0.035))
        builder.add_revolved_surface(
            SPHERE_PROFILE, cap @ spot_rotation @ spot_transform, (0.9, 0.86, 0.76)
        )


def _sample_annulus_point(min_radius: float, max_radius: float) -> tuple[float, float]:
    radius, angle = random.uniform(min_radius**2, max_radius**2) ** 0.5, random.uniform(0, math.tau)
    return radius * math.cos(angle), radius * math.sin(angle)


def _add_flower(builder: MeshBuilder, transform: Matrix) -> None:
    builder.add_revolved_surface(
        [(0.035, 0), (0.025, 1)], transform, GRASS_COLORS[1], segment_count=5
    )
    head = transform @ Matrix.Translation((0, 0, 1))
    builder.add_revolved_surface(
        SPHERE_PROFILE, head @ Matrix.Scale(0.1, 4), (0.9, 0.45, 0.02), segment_count=8
    )
    color = random.choice(PETAL_COLORS)
    for petal in range(6):
        rotation = Matrix.Rotation(petal * math.tau / 6, 4, "Z")
        shape = Matrix.LocRotScale((0.2, 0, 0), None, (0.15, 0.085, 0.03))
        builder.add_revolved_surface(
            SPHERE_PROFILE, head @ rotation @ shape, color, segment_count=8
        )


def _create_island_object() -> bpy.types.Object:
    builder, steps = MeshBuilder(), [step / 24 for step in range(25)]
    rock = [
        (0.9 * math.sin(fraction * math.pi / 2) ** 1.1, 0.8 * fraction - 0.85) for fraction in steps
    ]
    strata = ((0.12, 0.11, 0.13), (0.34, 0.3, 0.28), (0.2, 0.13, 0.09), (0.42, 0.24, 0.11))
    builder.add_revolved_surface(
        rock, Matrix(), *strata, (0.12, 0.06, 0.03), segment_count=96, noise_amplitude=0.1
    )
    lawn = [(1 - fraction, 0.12 * fraction * (2 - fraction)) for fraction in steps]
    builder.add_revolved_surface(
        [(0.8, -0.1), (1.02, -0.06), *lawn],
        Matrix(),
        *GRASS_COLORS,
        segment_count=96,
        noise_amplitude=0.05,
    )
    for x, y, size, tilt, color in (
        (-0.12, 0.12, 1.0, 0.1, (0.7, 0.02, 0.01)),
        (0.48, -0.2, 0.58, 0.25, (0.75, 0.04, 0.01)),
        (-0.45, -0.45, 0.36, 0.3, (0.85, 0.2, 0.01)),
        (0.25, 0.62, 0.3, 0.25, (0.85, 0.2, 0.01)),
    ):
        _add_mushroom(builder, _compute_ground_transform(x, y, (size,) * 3, tilt), color)
    for _ in range(9):
        size = random.uniform(0.06, 0.13)
        transform = _compute_ground_transform(
            *_sample_annulus_point(0.5, 0.85), (1.3 * size, size, 0.8 * size)
        )
        builder.add_revolved_surface(
            SPHERE_PROFILE,
            transform,
            (0.2, 0.2, 0.22),
            (0.42, 0.42, 0.45),
            segment_count=16,
            noise_amplitude=0.04,
        )
    for _ in range(22):
        _add_flower(
            builder,
            _compute_ground_transform(
                *_sample_annulus_point(0.45, 0.92), (random.uniform(0.15, 0.24),) * 3, 0.35
            ),
        )
    for _ in range(36):
        tuft = _compute_ground_transform(
            *_sample_annulus_point(0.25, 0.95), (random.uniform(0.12, 0.22),) * 3
        )
        for blade in range(6):
            tilt = Euler((0, random.uniform(0.1, 0.6), blade * 1.05)).to_matrix().to_4x4()
            builder.add_revolved_surface(
                [(0.07, 0), (0.06, 0.5), (0, 1)], tuft @ tilt, *GRASS_COLORS, segment_count=4
            )
    return builder.create_object("Island")


def create_sky_world(color: RgbColor) -> bpy.types.World:
    world = bpy.data.worlds.new("Sky")
    world.node_tree.nodes["Background"].inputs["Color"].default_value = (*color, 1)
    return world


def build_scene() -> bpy.types.Object:
    """Add the island and its light to the scene."""
    random.seed(4)
    noise.seed_set(4)
    scene = bpy.context.scene
    scene.world = create_sky_world((0.5, 0.58, 0.72))
    sun = bpy.data.objects.new("Sun", bpy.data.lights.new("Sun", "SUN"))
    sun.data.energy, sun.data.color, sun.data.angle = 2.6, (1, 0.9, 0.75), 0.15
    sun.rotation_euler = (0.9, 0, -0.7)
    scene.collection.objects.link(sun)
    return _create_island_object()
