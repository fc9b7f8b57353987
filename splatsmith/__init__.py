"""Train, prune and convert 3D Gaussian splats. Nothing here imports bpy."""

__version__ = "0.1.0"
